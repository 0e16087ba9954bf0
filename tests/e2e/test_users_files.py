"""No file of the user's is replaced or removed, and reports do not tell who made them."""

import json
import os
import shlex
import shutil
import socket
import subprocess

import made_up
import pytest
from conftest import PROGRAM, ROOT, TEST_PLUGINS, execute

RUN = ("--device", "cpu", "--quick", "--set", "warmup=1ms", "--dtype", "fp32", "--backend", "flash")
CASE = ("--shape", "1,2,13,8")
STORED = ROOT / "tests/fixtures/format-1/results.json"
REPORTS = ["results.json", "results.csv", "benchmark.json", "report.md", "report.html"]
LEDGER = "sdpa-bench.sha256"
MINE = '{"mine": true}\n'


def tree(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def put(folder, name):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(MINE)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    plugin = ("--backend", f"bad={TEST_PLUGINS}/misbehaving.so", "--option", "bad.fault=chatter")
    assert execute(*RUN, *CASE, *plugin, "--save-tensors", "--trace", folder=folder).status == 0
    return folder


@pytest.fixture
def earlier(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.mark.parametrize("force", [[], ["--force"], ["--resume"]])
@pytest.mark.parametrize("name", [*REPORTS, "journal.jsonl", "logs", "logs/flash.log"])
def test_a_run_refuses_to_replace(tmp_path, name, force):
    put(tmp_path, name)
    before = tree(tmp_path)
    outcome = execute(*RUN, *CASE, *force, folder=tmp_path)
    assert outcome.status == 2 and f"{name} was not written by sdpa-bench" in outcome.stderr
    assert tree(tmp_path) == before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *[(["report", STORED, "--force"], name) for name in REPORTS],
        *[(["compare", STORED, STORED], f"compare.{end}") for end in ("json", "md", "xml", "html")],
        *[(["history", STORED], f"history.{end}") for end in ("json", "md", "html")],
    ],
)
def test_other_commands_refuse_to_replace(tmp_path, command, name):
    put(tmp_path, name)
    outcome = execute(*command, folder=tmp_path)
    assert outcome.status == 2 and name in outcome.stderr
    assert tree(tmp_path) == {name: MINE.encode()}


@pytest.mark.parametrize(
    "command", [["report", STORED], ["compare", STORED, STORED], ["history", STORED]]
)
def test_our_own_files_are_known_without_the_ledger(tmp_path, command):
    first = execute(*command, folder=tmp_path)
    (tmp_path / LEDGER).unlink()
    assert execute(*command, folder=tmp_path).status == first.status != 2


def test_an_edited_report_is_the_users(earlier):
    report = earlier / "report.md"
    report.write_text(report.read_text().replace("###", "My notes\n###", 1))
    before = tree(earlier)
    for command in (["report", earlier], [*RUN, *CASE, "--force"]):
        outcome = execute(*command, folder=earlier)
        assert outcome.status == 2 and "report.md has changed" in outcome.stderr
        assert tree(earlier) == before


def test_without_the_ledger_an_imitation_or_a_later_edit_is_the_users(earlier, tmp_path):
    (tmp_path / "mine").mkdir()
    shutil.copy(earlier / "results.csv", tmp_path / "mine")
    assert execute(*RUN, *CASE, folder=tmp_path / "mine").status == 2
    (earlier / LEDGER).unlink()
    later = (earlier / "report.html").stat().st_mtime + 60
    os.utime(earlier / "report.md", (later, later))
    assert execute("report", earlier).status == 2


@pytest.mark.parametrize("command", [["report", "."], [*RUN, *CASE, "--force"]])
def test_an_edit_outlives_a_copy_that_resets_the_times(earlier, tmp_path, command):
    report, copy = earlier / "report.md", tmp_path / "copy"
    report.write_text(report.read_text().replace("###", "My notes\n###", 1))
    copy.mkdir()
    subprocess.run("cp -r run/* copy", shell=True, cwd=tmp_path, check=True)
    assert execute(*command, folder=".", cwd=copy).status == 2
    (copy / LEDGER).unlink()
    outcome = execute(*command, folder=".", cwd=copy)
    assert outcome.status == 0 and "report.md is kept in replaced/" in outcome.stderr
    assert [kept.read_text() for kept in copy.glob("replaced/*report.md")] == [report.read_text()]


def test_resume_keeps_a_copy_of_edited_results(tmp_path):
    run = execute(*RUN, *CASE, folder=tmp_path).run
    (tmp_path / "results.json").write_text(json.dumps(run | {"mine": 1}))
    assert execute(*RUN, *CASE, "--resume", folder=tmp_path).status == 0
    assert [json.loads(kept.read_text())["mine"] for kept in tmp_path.glob("replaced/*")] == [1]


def test_a_link_of_the_users_stays(tmp_path):
    assert execute(*RUN, *CASE, cwd=tmp_path).status == 0
    (latest,) = tmp_path.glob("reports/*/latest")
    (tmp_path / "mine").mkdir()
    latest.unlink()
    latest.symlink_to(tmp_path / "mine")
    assert execute(*RUN, *CASE, "--resume", cwd=tmp_path).status == 0
    assert latest.readlink() == tmp_path / "mine" and not tree(latest)


def test_report_leaves_its_own_input_as_it_is(earlier):
    text = json.dumps(json.loads((earlier / "results.json").read_text()) | {"mine": 1})
    (earlier / "results.json").write_text(text)
    assert execute("report", earlier).status == 0
    assert (earlier / "results.json").read_text() == text


@pytest.mark.parametrize("command", [[*RUN, *CASE], ["report", STORED]])
def test_force_removes_the_old_run_and_nothing_else(earlier, command):
    saved = next(earlier.glob("tensors/*/flash.safetensors"))
    copy = str(shutil.copy(saved, saved.with_name("kept.safetensors")).relative_to(earlier))
    mine = ["logs/train.log", "compare.md", "tensors/a/b.safetensors", "notes.txt"]
    for name in mine:
        put(earlier, name)
    shutil.copy(earlier / "logs/bad.log", earlier / "logs/kept.log")
    assert execute(*command, "--force", folder=earlier).status in (0, 1)
    files = {name for name, content in tree(earlier).items() if content}
    assert files - {"journal.jsonl", LEDGER} == {
        *REPORTS,
        *mine,
        copy,
        "logs/kept.log",
    }


def test_force_removes_the_tensors_of_a_killed_run(earlier):
    (earlier / "results.json").unlink()
    assert execute(*RUN, *CASE, "--force", folder=earlier).status == 0
    assert not (earlier / "tensors").exists() and not (earlier / "logs").exists()


def test_tensors_that_are_inputs_or_the_users_stay(earlier):
    saved = next(earlier.glob("tensors/*/flash.safetensors"))
    outcome = execute(*RUN, "--inputs", saved, "--force", folder=earlier)
    assert outcome.status == 2 and "would be replaced" in outcome.stderr
    (earlier / "results.json").unlink()
    saved.write_text(MINE)
    assert execute(*RUN, *CASE, "--save-tensors", "--force", folder=earlier).status == 2
    assert saved.read_text() == MINE


@pytest.mark.parametrize("closing", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_streams_spoil_no_file(tmp_path, closing):
    command = shlex.join(map(str, [PROGRAM, *RUN, *CASE, "--out", tmp_path]))
    assert subprocess.run(f"{command} {closing}", shell=True, capture_output=True).returncode == 0
    lines = (tmp_path / "journal.jsonl").read_text().splitlines()
    assert len([json.loads(line) for line in lines]) == 2
    assert execute(*RUN, *CASE, "--resume", folder=tmp_path).status == 0


@pytest.fixture
def at_home(original, tmp_path):
    """A wrong plugin and stored inputs in a home folder."""
    home = tmp_path / "secret-user"
    home.mkdir()
    shutil.copy(TEST_PLUGINS / "misbehaving.so", home / "mine.so")
    shutil.copy(next(original.glob("tensors/*/flash.safetensors")), home / "in.safetensors")
    flags = [*RUN, "--backend", f"mine={home}/mine.so", "--option", "mine.fault=nudge"]
    flags += ["--inputs", home / "in.safetensors", "--option", f"mine.starts={home}/starts"]
    return lambda *more: execute(*flags, *more, folder=tmp_path / "out", env={"HOME": str(home)})


def test_reports_name_no_host_and_no_home(at_home, tmp_path):
    outcome = at_home("--trace")
    texts = [outcome.stdout.encode(), *filter(None, tree(outcome.folder).values())]
    for secret in ("secret-user", f'"{socket.gethostname()}"'):
        assert not any(secret.encode() in text for text in texts)
    assert outcome.run["environment"]["host"].startswith("host-")
    assert at_home("--trace", "--resume").results == outcome.results

    markdown = (outcome.folder / "report.md").read_text()
    command = shlex.split(markdown.split("```sh\n")[1].split("\n")[0])
    again = execute(
        *command[1:], folder=tmp_path / "again", env={"HOME": f"{tmp_path}/secret-user"}
    )
    assert [result["status"] for result in again.results] == ["wrong"]


def test_names_are_kept_on_request(at_home):
    run = at_home("--with-names").run
    assert run["environment"]["host"] == socket.gethostname()
    assert "secret-user" in run["backends"][1]["use"]


def test_stored_names_stay_out_of_new_reports_but_tell_machines_apart(tmp_path):
    runs = [made_up.run([made_up.result("a", status="crashed")]) for _ in range(2)]
    for run, host in zip(runs, ("secret-one", "secret-two"), strict=True):
        run["environment"]["host"] = f"{host}.example"
        run["results"][0]["notes"] = {"where": f"{host}.example"}
        run["backends"][0]["use"] = "/home/secret-user/a.so"
        run["results"][0]["reason"] = f'File "/home/secret-user/a.py" on {host}.'
    paths = made_up.save(tmp_path, *runs)
    for command in ("report", "compare", "history"):
        assert "secret" not in execute(command, *paths, folder=tmp_path / "out").stdout
    files = tree(tmp_path / "out")
    assert [name for name, text in files.items() if b"secret-" in text] == ["results.json"]
    assert [d["what"] for d in json.loads(files["compare.json"])["environment"]] == ["host"]
