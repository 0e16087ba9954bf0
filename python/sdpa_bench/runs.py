"""A finished run, in Python and in a notebook."""

import json
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any

_MOST_ROWS = 200  # that a notebook shows


def _table_html(table: Mapping[str, Any], rows: list[list[str]]) -> str:
    def line(tag: str, texts: list[str]) -> str:
        sides = ("right" if column["numeric"] else "left" for column in table["columns"])
        cells = zip(sides, map(escape, texts), strict=True)
        return "".join(f'<{tag} style="text-align:{side}">{text}</{tag}>' for side, text in cells)

    lines = [line("th", [column["title"] for column in table["columns"]])]
    lines += [line("td", row) for row in rows]
    title = f"<p>{escape(table['title'])}</p>" if table["title"] else ""
    return f"{title}<table>{''.join(f'<tr>{each}</tr>' for each in lines)}</table>"


class Run:
    """It is true only if it has passed. Printing it gives what the terminal would show."""

    def __init__(self, verdict: dict[str, Any]) -> None:
        folder = Path(verdict["folder"]).absolute()
        file = folder / "results.json" if folder.is_dir() else folder
        self.folder: Path = file.parent
        self.verdict: dict[str, Any] = verdict  # as `sdpa-bench verdict --json` prints it
        self.data: dict[str, Any] = json.loads(file.read_bytes())  # all of results.json
        self.results: list[dict[str, Any]] = self.data["results"]

    @property
    def passed(self) -> bool:
        """Whether the command would have exited with 0."""
        return self.verdict["outcome"] == "passed"

    def __bool__(self) -> bool:
        return self.passed

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return self.verdict["screen"].rstrip()

    def _repr_html_(self) -> str:
        verdict = self.verdict
        parts = [f"<p><b>FAULT: {escape(fault)}</b></p>" for fault in verdict["faults"]]
        if answer := verdict["cache_answer"]:
            parts.append(f"<p><b>{escape(answer['headline'])}</b></p>")
            parts += [f"<p>{escape(note)}</p>" for note in answer["notes"]]
        if recommendation := verdict["recommendation"]:
            parts.append(f"<p><b>{escape(recommendation['headline'])}</b></p>")
            if recommendation["python"]:
                parts.append(f"<pre>{escape(recommendation['python'])}</pre>")
            parts += [f"<p>{escape(remark)}</p>" for remark in recommendation["remarks"]]
        room = _MOST_ROWS
        for table in verdict["tables"]:
            if room > 0:
                parts.append(_table_html(table, table["rows"][:room]))
            room -= len(table["rows"])
        more = "These are the first rows. " if room < 0 else ""
        report = self.folder / "report.html"
        ending = f"{verdict['tally']}: {verdict['outcome']}. {more}The report is {report}."
        parts.append(f"<p>{escape(ending)}</p>")
        # The classes keep a notebook from reading dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
