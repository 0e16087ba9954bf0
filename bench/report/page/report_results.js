// The table of all results, and what a row opens to.

const statusText = (result) => result.status + (result.expected ? " (expected)" : "");
const statusOf = (result, text = statusText(result)) =>
  h("span", { class: `status ${result.expected ? "expected" : result.status}`, title: result.reason || null }, text);

const argumentsOf = (result) => `${cases[result.case].arguments} ${backends[result.series].arguments}`;
const repeatCommand = (result) => `${data.program} ${argumentsOf(result)}`;

function roundsSpec(result, width) {
  const { rounds, median, ci } = result.time_us;
  const y = { type: "quantitative", scale: { zero: false }, axis: { title: "µs", tickCount: 4 } };
  const x = { field: "round", type: "ordinal", axis: { title: "round", labelAngle: 0, labelOverlap: true } };
  const summary = { values: [{ median, low: ci[0], high: ci[1] }] };
  const values = rounds.map((us, i) => ({ round: i + 1, us, series: result.series, tip: timeText(us) }));
  const layer = [
    { data: summary, mark: { type: "rect", color: cssValue("--faint"), opacity: 0.15 }, encoding: { y: { field: "low", ...y }, y2: { field: "high" } } },
    { data: summary, mark: "rule", encoding: { y: { field: "median", ...y } } },
    { mark: "point", encoding: { x, y: { field: "us", ...y }, ...marked() } },
  ];
  return { data: { values }, ...fitted(Math.min(width, 480)), height: 110, layer };
}

function timeFacts(result) {
  const time = result.time_us ?? {};
  return factsTable([
    ["median", time.ci && `${timeText(time.median)} (${time.ci.map(timeText).join(" to ")})`],
    ["span", timeText(time.span)],
    ["host", timeText(time.host)],
    ["timer", time.timer && `${time.timer}, ${quantity(time.calls, "call")} in ${quantity(time.rounds.length, "round")}`],
    ["preparation", timeText(result.prepare_us)],
    ["clock", time.clock_mhz && `${figure(time.clock_mhz)} MHz`],
    ["energy per call", time.energy_j && `${figure(time.energy_j * 1000)} mJ`],
    ["extra memory", bytesText(result.extra_memory_bytes)],
    ...(result.cautions ?? []).map((caution) => [caution.kind, caution.detail]),
  ]);
}

function workFacts(result) {
  const { flops, counters = {}, roofline } = result;
  const over = (text, ratio, what) => text && `${text}${ratio == null ? "" : ` (${timesText(ratio)} ${what})`}`;
  return factsTable([
    ["verdict", result.verdict],
    ["roofline", roofline && `${percentText(roofline.share)} of the limit, ${timeText(roofline.limit_us)}`],
    ["dense FLOPs", countText(flops.dense)],
    ["useful FLOPs", countText(flops.useful)],
    ["executed FLOPs", over(countText(flops.executed), result.flop_waste, "useful") || counters.unavailable],
    ...Object.entries(counters.tensor_flops_by_type ?? {}).map(([type, count]) => [`tensor, ${type}`, countText(count)]),
    ["scalar", countText(flops.executed_scalar)],
    ["bytes needed", bytesText(result.bytes)],
    ["DRAM traffic", over(bytesText(counters.dram_bytes), result.byte_waste, "needed")],
    ["L2 traffic", bytesText(counters.l2_bytes)],
    ["tensor pipe busy", percentText(counters.tensor_pipe)],
    ["occupancy", percentText(counters.occupancy)],
    ...Object.entries(counters.metrics ?? {}).map(([name, value]) => [name, figure(value)]),
    ...Object.entries(counters.refused_metrics ?? {}),
  ]);
}

function noteFacts(result) {
  return factsTable([
    ["sweeps", result.sweeps.map(({ name, calls }) => (calls ? `${name} (${quantity(calls, "call")})` : name)).join(", ")],
    ["gradients repeat", { true: "bit for bit", false: "no" }[result.gradients_repeat]],
    ...Object.entries(result.notes ?? {}),
    ["tensors", result.tensors],
  ]);
}

const numberColumn = (title, value, format) => ({ title, kind: "number", value, cell: (item) => format(value(item)) });

function errorsTable(result) {
  const errors = Object.entries({ output: result.error, ...result.gradient_errors }).filter(([, error]) => error);
  const column = (title, field, format) => numberColumn(title, ([, error]) => error[field], (x) => format(x) || "not finite");
  return errors.length > 0 && table(
    [
      { title: "of", cell: ([name]) => name },
      column("relative", "relative", errorText),
      column("worst row", "worst_row", errorText),
      column("largest", "max_abs", errorText),
      column("PCC", "pcc", orNothing((pcc) => pcc.toFixed(7))),
      column("of its limit", "of_limit", percentText),
      numberColumn("over an honest kernel's", ([, error]) => error.over_honest, figure),
      column("rows checked", "rows", countText),
    ],
    errors,
  );
}

const KERNEL_COLUMNS = [
  { title: "name", kind: "long", cell: (kernel) => kernel.name },
  numberColumn("time", (kernel) => kernel.time_us, timeText),
  numberColumn("launches", (kernel) => kernel.launches, countText),
  numberColumn("grid", (kernel) => kernel.grid, (sizes) => sizes.join("×")),
  numberColumn("block", (kernel) => kernel.block, (sizes) => sizes.join("×")),
  numberColumn("registers", (kernel) => kernel.registers, countText),
  numberColumn("shared memory", (kernel) => kernel.shared_bytes, bytesText),
];

function detailOf(result) {
  const part = (title, content) => content && h("div", h("h4", title), content);
  const profilers = runOf(result).cuda ? ["nsys", "ncu"] : ["nsys"];
  return [
    part("Reason", result.reason && h("p.text", result.reason)),
    h(
      "div.columns",
      part("Rounds, with the median and its interval", result.time_us && chart((width) => roundsSpec(result, width))),
      part("Time", timeFacts(result)),
      part("Work", workFacts(result)),
      part("Notes", noteFacts(result)),
    ),
    part("Errors", errorsTable(result)),
    part("Kernels", result.kernels && table(KERNEL_COLUMNS, result.kernels)),
    part("Repeat it", codeBlock(repeatCommand(result))),
    part("Profile it", result.place && profilers.map((tool) => codeBlock(`tools/profile ${tool} ${argumentsOf(result)}`))),
  ];
}

function marksOf(result) {
  const place = ["winner", "tie"].includes(result.place) && result.place;
  const padded = result.notes?.padded !== undefined && "padded";
  const lossy = result.accuracy && `lossy (${result.accuracy})`;
  const cautions = (result.cautions ?? []).map(({ kind }) => kind).filter((kind) => !data.busy_host || kind !== "noisy");
  return [place, lossy, padded, ...cautions].filter(Boolean).join(", ");
}

function spreadOf({ time_us: time }) {
  return time && Math.max(time.ci[1] - time.median, time.median - time.ci[0]) / time.median;
}

const finite = (value) => (Number.isFinite(value) ? value : null);

const RESULT_COLUMNS = [
  { title: "sweep", value: (r) => r.sweep, cell: (r) => r.sweep },
  { title: "case", kind: "long", value: (r) => cases[r.case].id, cell: (r) => breakable(cases[r.case].id) },
  { title: "backend", kind: "whole", value: (r) => r.backend, cell: (r) => series.label(r.series) },
  { title: "status", value: statusText, cell: (r) => statusOf(r) },
  numberColumn("time", (r) => r.time_us?.median, timeText),
  numberColumn("±", spreadOf, percentText),
  numberColumn("TFLOP/s", (r) => r.tflops, figure),
  numberColumn("GB/s", (r) => r.gb_per_s, figure),
  numberColumn("roof", (r) => r.roofline?.share, percentText),
  numberColumn("waste", (r) => r.flop_waste, timesText),
  numberColumn("error", (r) => finite(errorOf(r)), errorText),
  numberColumn("speed-up", (r) => r.speedup, timesText),
  { title: "notes", value: (r) => marksOf(r) || null, cell: marksOf },
];

/** The table with its filters, and reveal(result), which shows that result alone and opens it. */
function resultsTable() {
  const grid = sortableTable(RESULT_COLUMNS.filter((column) => results.some((r) => column.value(r) != null)), detailOf);
  const count = h("span.faint");
  const search = h("input", { type: "search", placeholder: "Filter, as: fp16 causal", "aria-label": "Filter" });
  const choice = (name, values) =>
    h("select", { "aria-label": name }, h("option", `any ${name}`), values.map((value) => h("option", value)));
  const statuses = [...new Set(results.map((result) => result.status))];
  const sweep = choice("sweep", data.sweeps.map(({ name }) => name));
  const backend = choice("backend", backends.map(({ name }) => name));
  const status = choice("status", statuses);
  const isChosen = (select, test) => select.selectedIndex === 0 || test(select.selectedIndex - 1);

  function show(chosen) {
    count.replaceChildren(`${countText(chosen.length)} of ${quantity(results.length, "result")} `);
    if (chosen.length < results.length) count.append(h("button", { onclick: clear }, "Show all"));
    grid.show(chosen);
  }
  function clear() {
    search.value = "";
    for (const select of [sweep, backend, status]) select.selectedIndex = 0;
    show(results);
  }
  function filter() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const matches = (r) => {
      r.words ??= [r.sweep, cases[r.case].id, r.backend, statusText(r), r.reason, marksOf(r)].join(" ").toLowerCase();
      return words.every((word) => r.words.includes(word));
    };
    show(results.filter((r) =>
      isChosen(sweep, (i) => r.sweeps.some(({ name }) => name === data.sweeps[i].name)) &&
      isChosen(backend, (i) => r.series === i) &&
      isChosen(status, (i) => r.status === statuses[i]) &&
      matches(r),
    ));
  }
  function reveal(result) {
    clear();
    show([result]);
    grid.body.firstChild.click();
  }
  search.oninput = sweep.onchange = backend.onchange = status.onchange = filter;
  show(results);
  return { element: [h("div.bar", h("div.group", search, sweep, backend, status), count), grid.element], reveal };
}

