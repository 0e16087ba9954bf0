// The sections of report.html, in their order.

const allResults = resultsTable();
const linkTo = (result, content) => h("a", { href: "#results", onclick: () => allResults.reveal(result) }, content);

function standingCard([title, href, standing]) {
  return h(
    "div.card",
    h("p", h("a", { href }, title)),
    h("p.headline", standing ? [standing.winners.map(series.mark), standing.headline] : "No backend has a time"),
    h("p", standing?.margin),
    h("p.faint", standing?.detail),
  );
}

function findingBox({ kind, title, python, items, groups = [] }) {
  function itemOf({ subject, text, result }) {
    const brief = text.length > 300 ? `${text.slice(0, 120)} … ${text.slice(-160)}` : text;
    return h("li", result === undefined ? subject : linkTo(results[result], subject), text && `: ${brief}`);
  }
  function listOf(count) {
    const list = h("ul");
    return [list, firstOf(items, count, itemOf, list)];
  }
  const groupOf = (group) => [h("p.text", h("b", group.title), " ", group.text), codeBlock(group.command)];
  const heading = [h("span.kind", kind), h("b", title)];
  const isFolded = items.length > 0 && kind !== "fault" && items[0].result !== undefined;
  return h(
    `div.finding.${kind}`,
    isFolded ? fold(heading, () => listOf(10)) : [heading, groups.map(groupOf), items.length > 0 && listOf(kind === "fault" ? 3 : 8)],
    python && codeBlock(python),
  );
}

function recommendationBox({ headline, python, gains, remarks }) {
  return h("div.recommendation", h("p.headline", headline), python && codeBlock(python), plainTable(gains), remarks.map((remark) => explained(remark)));
}

function verdictSection() {
  const standings = [
    ...data.programs.map((standing) => [standing.title, "#totals", standing]),
    ...data.sweeps.flatMap(({ name, standings }, i) =>
      standings.length ? standings.map((standing) => [name, `#sweep-${i}`, standing]) : [[name, "#support"]],
    ),
  ];
  const cards = h("div.cards");
  const findings = h("div");
  const lossy = results.some((r) => r.accuracy) ? ", the lossy ones within the accuracy that they declare" : "";
  const sound = `Every result that ran matches the float64 reference${lossy}, and nothing crashed.`;
  return h(
    "section",
    { id: "verdict" },
    results.length > 0 && !results.some((r) => r.status === "ok") &&
      findingBox({ kind: "fault", title: "No backend gave a right result, so nothing is ranked", items: [] }),
    formatsBox(),
    data.recommendation && recommendationBox(data.recommendation),
    ranked.length > 0 && [cards, firstOf(standings, 12, standingCard, cards)],
    data.verified && h("div.finding.ok", h("span.kind", "verified"), sound),
    findings,
    firstOf(data.findings, 30, findingBox, findings),
  );
}

/** A large sweep is drawn a page at a time: so many panels of lines, or so many cases. */
function pagesOf(sweep) {
  const timed = sweep.cases.filter((c) => resultsOfCase.get(c.case)[0].place);
  const units = [...groupBy(timed, (c) => (sweep.x_axis ? c.facet : c.case)).values()];
  const size = sweep.x_axis ? 12 : 60;
  return Array.from({ length: Math.ceil(units.length / size) }, (_, i) => units.slice(i * size, (i + 1) * size).flat());
}

function sweepBlock(sweep, index) {
  const pages = pagesOf(sweep);
  let [metric, page] = [METRICS[sweep.metric], 0];
  const plot = chart((width) => sweepSpec(sweep, pages[page], metric, width), results.length > MOST_SVG_ROWS);
  const buttons = Object.values(METRICS).map((choice) => {
    const button = h("button", { "aria-pressed": String(choice === metric) }, choice.button);
    button.onclick = () => {
      metric = choice;
      for (const other of buttons) other.ariaPressed = String(other === button);
      draw(plot);
    };
    return button;
  });
  const pager = h("select", { "aria-label": "page" }, pages.map((_, i) => h("option", `page ${i + 1} of ${pages.length}`)));
  pager.onchange = () => {
    page = pager.selectedIndex;
    draw(plot);
  };
  const shown = sweep.cases.flatMap((c) => resultsOfCase.get(c.case).filter((result) => result.place));
  return h(
    "div.sweep",
    { id: `sweep-${index}` },
    h("h3", sweep.name),
    explained(sweep.fixed),
    h("div.bar", series.legend(shown), h("div.group", pages.length > 1 && pager, buttons)),
    plot,
  );
}

function sweepsSection() {
  const blocks = data.sweeps.map((sweep, i) => sweep.standings.length > 0 && sweepBlock(sweep, i));
  const unlike = !data.comparable && explained("These results were measured under unlike conditions, so their order here is no ranking.");
  return section("speed", "Speed", unlike, blocks.some((block) => block) && h("div.sweeps", blocks));
}

function modelsSection() {
  return section("models", "Models", data.models.rows.length > 0 && [
    explained("Each kind of attention layer, as it was read. A sweep's own keys win over these, and dropout applies only in training."),
    plainTable(data.models),
  ]);
}

function totalsSection() {
  return section("totals", "Whole step", data.totals.rows.length > 0 && [
    explained("The attention of all layers or captured calls of one step, for each backend that ran them all."),
    plainTable(data.totals, backendLabel),
  ]);
}

function costsSection() {
  return section("costs", "Feature costs", data.costs.length > 0 && [
    explained("From pairs of cases that differ in one feature alone: the geometric mean, and the range over the pairs."),
    series.legend(data.costs),
    chart(costsSpec),
  ]);
}

function sweepMatrix(sweep) {
  const numbers = new Map();
  sweep.refusals.forEach((refusal, i) => {
    for (const c of refusal.cases) for (const b of refusal.backends) numbers.set(`${sweep.cases[c].case} ${b}`, i + 1);
  });
  const columns = backends.map((_, i) => ({
    title: series.label(i),
    cell(c) {
      const result = resultsOfCase.get(c.case).find((r) => r.series === i);
      const number = numbers.get(`${c.case} ${i}`);
      return result && linkTo(result, statusOf(result, result.text.status + (number ? ` [${number}]` : "")));
    },
  }));
  return table([{ title: "case", cell: (c) => c.label || sweep.fixed }, ...columns], sweep.cases);
}

function supportSection() {
  const columns = backends.map((_, i) => ({
    title: series.label(i),
    cell(sweep) {
      const own = sweep.cases.flatMap((c) => resultsOfCase.get(c.case).filter((r) => r.series === i));
      return [...groupBy(own, (r) => r.text.status)].map(([text, alike]) => h("div", statusOf(alike[0], `${alike.length} ${text}`)));
    },
  }));
  function detail(sweep) {
    const reasons = h("ol.faint");
    const more = firstOf(sweep.refusals, 6, ({ text }) => h("li", text), reasons);
    return [fold(`${sweep.name}, case by case`, () => sweepMatrix(sweep), !data.timed && cases.length <= 100), reasons, more];
  }
  const details = h("div");
  return section("support", "Support", results.length > 0 && [
    table([{ title: "sweep", cell: (sweep) => sweep.name }, ...columns], data.sweeps),
    h("h4", "Each case, and the reasons for refusals"),
    details,
    firstOf(data.sweeps, 20, (sweep) => h("div", detail(sweep)), details),
  ]);
}

function accuracySection() {
  const chosen = ranked.filter(hasErrorAndSpeed);
  return section("accuracy", "Error against speed", chosen.length > 0 && [
    explained("The relative error against the float64 reference, of the output or the worst gradient. Lower right is better."),
    series.legend(chosen),
    chart((width) => errorSpec(chosen, Math.min(width, 840)), chosen.length > MOST_SVG_ROWS),
  ]);
}

function rooflineSection() {
  const chosen = ranked.filter((result) => result.roofline && result.tflops > 0);
  const panels = groupBy(chosen, (r) => [data.runs.length > 1 && `@${runOf(r).label}`, r.peak].filter(Boolean).join(" "));
  const panelOf = ([title, own]) =>
    h("div", h("h4", title), chart((width) => rooflineSpec(own, Math.min(width, 840)), chosen.length > MOST_SVG_ROWS));
  return section("roofline", "Roofline", chosen.length > 0 && [
    explained("Against peaks measured in this run. The solid roof is main memory's; a dashed one is the cache's, for warm cases that fit in it."),
    series.legend(chosen),
    h("div.columns", [...panels].map(panelOf)),
  ]);
}

function flopsSection() {
  const MOST_CHARTED = 40;
  const wasteOf = (index) => Math.max(0, ...resultsOfCase.get(index).map((result) => result.flop_waste ?? 0));
  const wasteful = [...cases.keys()].filter((index) => wasteOf(index) > 0).sort((a, b) => wasteOf(b) - wasteOf(a));
  return section("flops", "FLOPs", ranked.length > 0 && [
    explained("Dense counts every query-key pair, and useful the visible ones. Executed is what the hardware counted, with --counters."),
    plainTable(data.flops),
    wasteful.length > 0 && [
      h("h4", `Executed (points) and dense (ticks), in the ${quantity(Math.min(MOST_CHARTED, wasteful.length), "case")} with the most waste`),
      series.legend(results.filter((result) => result.flop_waste > 0)),
      chart((width) => flopsSpec(wasteful.slice(0, MOST_CHARTED), width)),
    ],
  ]);
}

function runFacts({ label, started, environment, measure, text }) {
  const peaks = Object.entries(text?.tflops ?? {}).map(([dtype, tflops]) => [`peak ${dtype}`, `${tflops} TFLOP/s`]);
  const limits = [...peaks, ["memory", text?.memory], ["cache", text?.cache], ["shortest launch", text?.launch]];
  return [
    data.runs.length > 1 && h("h3", `@${label}`),
    h(
      "div.columns",
      h("div", h("h4", "Machine"), factsTable([["started", started], ...Object.entries(environment), ...limits])),
      h("div", h("h4", "Conditions"), factsTable(Object.entries(measure).map(([key, value]) => [key, String(value)]))),
    ),
  ];
}

const METHOD = [
  "Each result is checked row by row against a float64 reference before it is timed. Only those that pass are ranked.",
  "Backends take turns, a round each in random order. A time is the median of its rounds, with a 95% interval; under six rounds, their whole range.",
  "Two results tie when the interval of their ratio, round by round, includes 1, or when they are within 1%.",
  "A sweep's margin is the geometric mean over the cases that both backends ran.",
  "TFLOP/s counts useful FLOPs, and GB/s the bytes that a case must read and write.",
];

function environmentSection() {
  const listed = (facts) => Object.entries(facts ?? {}).map(([key, value]) => `${key}=${value}`).join(", ");
  const columns = [
    { title: "backend", kind: "whole", cell: (info) => series.label(backends.indexOf(info)) },
    { title: "what it is", kind: "long", cell: (info) => [info.unavailable || info.description, info.use !== info.name && h("div.faint", info.use)] },
    { title: "options and versions", kind: "long", cell: (info) => listed({ ...info.options, ...info.notes }) },
    { title: "SHA-256", cell: (info) => h("span", { title: info.hash }, info.hash.slice(0, 12)) },
  ];
  return section("environment", "Environment and method",
    data.runs.map(runFacts), h("h4", "Backends"), table(columns, backends),
    h("h4", "Method"), h("ul", METHOD.map((sentence) => h("li", sentence))),
  );
}

showPage(
  [h("h1", data.title), data.settings.map((line) => h("p", line)), explained(data.tally)],
  [
    verdictSection(), cachesSection(), sweepsSection(), modelsSection(), totalsSection(), costsSection(), supportSection(),
    accuracySection(), rooflineSection(), flopsSection(),
    section("results", "All results", results.length > 0 && allResults.element),
    environmentSection(),
  ],
);
