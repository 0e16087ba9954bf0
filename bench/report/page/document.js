// The frame of compare.html and history.html: a verdict, the page's own charts, then the tables.

function showDocument(chartsSection) {
  const { title, lines, verdict, outcome, notes, command, sections } = data.document;
  const box = h(
    `div.finding.${{ passed: "ok", inconclusive: "caution", failed: "fault" }[outcome]}`,
    h("p.headline", verdict),
    notes.map((note) => h("p", note)),
    command && codeBlock(command),
  );
  const tables = sections.map((content, i) => section(`table-${i}`, content.title, plainTable(content)));
  const gravest = outcome === "passed" ? [] : tables.splice(0, 1);
  showPage(
    [h("h1", title), lines.map((line) => explained(line))],
    [h("section", { id: "verdict" }, box), ...gravest, chartsSection, ...tables],
  );
}

