// The table of all results, and what a row opens to.

const statusOf = (result, text = result.text.status) =>
  h("span", { class: `status ${result.expected ? "expected" : result.status}`, title: result.reason || null }, text);

const argumentsOf = (result) => `${cases[result.case].arguments} ${backends[result.series].arguments}`;
const reproCommand = (result) => `${data.program} ${argumentsOf(result)}`;

function roundsSpec(result, width) {
  const { rounds, median, ci } = result.time_us;
  const y = { type: "quantitative", scale: { zero: false }, axis: { title: "µs", tickCount: 4 } };
  const x = { field: "round", type: "ordinal", axis: { title: "round", labelAngle: 0, labelOverlap: true } };
  const summary = { values: [{ median, low: ci[0], high: ci[1] }] };
  const values = rounds.map((us, i) => ({ round: i + 1, us, series: result.series, tip: result.text.rounds[i] }));
  const layer = [
    { data: summary, mark: { type: "rect", color: cssValue("--faint"), opacity: 0.15 }, encoding: { y: { field: "low", ...y }, y2: { field: "high" } } },
    { data: summary, mark: "rule", encoding: { y: { field: "median", ...y } } },
    { mark: "point", encoding: { x, y: { field: "us", ...y }, ...marked() } },
  ];
  return { data: { values }, ...fitted(Math.min(width, 480)), height: 110, layer };
}

function timeFacts({ time_us: time, text, cautions = [] }) {
  return factsTable([
    ["median", time && `${text.time} (${text.low} to ${text.high})`],
    ["span", text.span],
    ["host", text.host],
    ["timer", time && `${time.timer}, ${quantity(time.calls, "call")} in ${quantity(time.rounds.length, "round")}`],
    ["preparation", text.prepare],
    ["clock", text.clock],
    ["energy per call", text.energy],
    ["extra memory", text.extra_memory],
    ...cautions.map((caution) => [caution.kind, caution.detail]),
  ]);
}

function workFacts({ verdict, flops, counters = {}, text }) {
  const over = (amount, ratio, what) => amount && (ratio ? `${amount} (${ratio} ${what})` : amount);
  return factsTable([
    ["verdict", verdict],
    ["roofline", text.roof && `${text.roof} of the limit, ${text.limit}`],
    ["dense FLOPs", countText(flops.dense)],
    ["useful FLOPs", countText(flops.useful)],
    ["executed FLOPs", over(countText(flops.executed), text.flop_waste, "useful") || counters.unavailable],
    ...Object.entries(counters.tensor_flops_by_type ?? {}).map(([type, count]) => [`tensor, ${type}`, countText(count)]),
    ["scalar", countText(flops.executed_scalar)],
    ["bytes needed", text.bytes],
    ["DRAM traffic", over(text.dram, text.byte_waste, "needed")],
    ["L2 traffic", text.l2],
    ["tensor pipe busy", text.tensor_pipe],
    ["occupancy", text.occupancy],
    ...Object.entries(text.metrics ?? {}),
    ...Object.entries(counters.refused_metrics ?? {}),
  ]);
}

function noteFacts(result) {
  return factsTable([
    ["sweeps", result.sweeps.map(({ name, calls }) => (calls ? `${name} (${quantity(calls, "call")})` : name)).join(", ")],
    ["the format's loss", result.text.errors?.output?.quantisation],
    ["gradients repeat", { true: "bit for bit", false: "no" }[result.gradients_repeat]],
    ...Object.entries(result.notes ?? {}),
    ["tensors", result.tensors],
  ]);
}

const numberColumn = (title, cell, value) => ({ title, kind: "number", cell, value });
const errorColumn = (title, field) => numberColumn(title, ([, error]) => error[field] ?? "not finite");

const ERROR_COLUMNS = [
  { title: "of", cell: ([name]) => name },
  errorColumn("relative", "relative"),
  errorColumn("worst row", "worst_row"),
  errorColumn("largest", "max_abs"),
  errorColumn("PCC", "pcc"),
  errorColumn("of its limit", "of_limit"),
  numberColumn("over an honest kernel's", ([, error]) => error.over_honest),
  numberColumn("rows checked", ([, error]) => countText(error.rows)),
];

const KERNEL_COLUMNS = [
  { title: "name", kind: "long", cell: (kernel) => kernel.name },
  numberColumn("time", (kernel) => kernel.text.time),
  numberColumn("launches", (kernel) => countText(kernel.launches)),
  numberColumn("grid", (kernel) => kernel.grid.join("×")),
  numberColumn("block", (kernel) => kernel.block.join("×")),
  numberColumn("registers", (kernel) => countText(kernel.registers)),
  numberColumn("shared memory", (kernel) => kernel.text.shared),
];

function detailOf(result) {
  const part = (title, content) => content && h("div", h("h4", title), content);
  const kernels = result.kernels?.map((kernel, i) => ({ ...kernel, text: result.text.kernels[i] }));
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
    part("Errors", result.text.errors && table(ERROR_COLUMNS, Object.entries(result.text.errors))),
    part("Kernels", kernels && table(KERNEL_COLUMNS, kernels)),
    part("Repeat it", codeBlock(reproCommand(result))),
    part("Profile it", result.place && profilers.map((tool) => codeBlock(`tools/profile ${tool} ${argumentsOf(result)}`))),
  ];
}

function marksOf(result) {
  const place = ["winner", "tie"].includes(result.place) && result.place;
  const padded = result.notes?.padded !== undefined && "padded";
  const asMask = result.notes?.as_mask !== undefined && "as mask";
  const dequantises = result.notes?.dequantised !== undefined && "dequantises";
  const lossy = result.accuracy && `lossy (${result.accuracy})`;
  const cautions = (result.cautions ?? []).map(({ kind }) => kind).filter((kind) => !data.busy_host || kind !== "noisy");
  return [place, lossy, padded, asMask, dequantises, ...cautions].filter(Boolean).join(", ");
}

const measuredColumn = (title, field, value = (r) => r[field]) => numberColumn(title, (r) => r.text[field], value);

const RESULT_COLUMNS = [
  { title: "sweep", value: (r) => r.sweep, cell: (r) => r.sweep },
  { title: "case", kind: "long", value: (r) => cases[r.case].id, cell: (r) => breakable(cases[r.case].id) },
  { title: "backend", kind: "whole", value: (r) => r.backend, cell: (r) => series.label(r.series) },
  { title: "status", value: (r) => r.text.status, cell: (r) => statusOf(r) },
  measuredColumn("time", "time", (r) => r.time_us?.median),
  measuredColumn("±", "spread"),
  measuredColumn("TFLOP/s", "tflops"),
  measuredColumn("GB/s", "gb_per_s"),
  measuredColumn("roof", "roof", (r) => r.roofline?.share),
  measuredColumn("waste", "flop_waste"),
  measuredColumn("error", "error", (r) => r.worst_error),
  measuredColumn("speed-up", "speedup"),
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
      r.words ??= [r.sweep, cases[r.case].id, r.backend, r.text.status, r.reason, marksOf(r)].join(" ").toLowerCase();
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

