// The charts of report.html.

const { results, cases, backends } = data;
const series = seriesStyles(backends.map((backend) => backend.name));
const resultsOfCase = groupBy(results, (result) => result.case);
const ranked = results.filter((result) => result.place);
const runOf = (result) => data.runs[backends[result.series].run];
const backendLabel = (name) => (series.indexOf(name) < 0 ? name : series.label(series.indexOf(name)));

function tooltipOf(result) {
  const facts = [
    ["backend", result.backend],
    ["case", cases[result.case].id],
    ["time", result.text.time],
    ["TFLOP/s", result.text.tflops],
    ["GB/s", result.text.gb_per_s],
    ["error", result.text.error],
    ["lossy", result.accuracy],
    ["verdict", result.verdict],
    ["cautions", result.cautions?.map((caution) => caution.kind).join(", ")],
  ];
  return Object.fromEntries(facts.filter(([, value]) => value));
}

const marked = () => ({ color: series.colour(), shape: series.shape(), tooltip: { field: "tip" } });
const rowOf = (result, fields) => ({ series: result.series, tip: tooltipOf(result), ...fields });

const METRICS = {
  tflops: { button: "TFLOP/s", title: "useful TFLOP/s", text: "tflops", of: (r, us) => r.flops.useful / us / 1e6 },
  gb_per_s: { button: "GB/s", title: "GB/s of needed bytes", text: "gb_per_s", of: (r, us) => r.bytes / us / 1e3 },
  time: { button: "time", title: "time in µs (lower is better)", text: "time", of: (_, us) => us },
};

function sweepRows(sweepCases, metric) {
  return sweepCases.flatMap(({ case: index, label, facet, x }) =>
    resultsOfCase.get(index).filter((result) => result.place).map((result) => {
      const [low, high] = result.time_us.ci.map((us) => metric.of(result, us)).sort((a, b) => a - b);
      const value = metric.of(result, result.time_us.median);
      return rowOf(result, { label, facet, x, value, low, high, text: result.text[metric.text] + (result.accuracy ? " (lossy)" : ""), name: result.backend });
    }),
  );
}

function valueAxis(rows, metric) {
  if (metric === METRICS.time) return logAxis(rows.flatMap((row) => [row.low, row.high]), metric.title, ",~r");
  return { type: "quantitative", axis: { title: metric.title, tickCount: 5 } };
}

/** A line per backend against a size, with a panel for each combination of the other axes. */
function linesSpec(rows, metric, xTitle, width) {
  const facets = new Set(rows.map((row) => row.facet)).size;
  const columns = Math.max(1, Math.min(facets, Math.floor((width - 50) / 270)));
  const panel = Math.min(620, (width - 66) / columns - 26);
  const sizes = [...new Set(rows.map((row) => row.x))].sort((a, b) => a - b);
  const labelExpr = "datum.value >= 1024 && datum.value % 1024 == 0 ? datum.value / 1024 + 'k' : datum.value";
  const x = {
    field: "x",
    type: "quantitative",
    scale: { type: "log", nice: false, padding: 12 },
    axis: { title: xTitle, values: sizes, labelExpr, labelOverlap: "greedy", labelSeparation: 6, grid: false },
  };
  const y = valueAxis(rows, metric);
  const color = series.colour();
  const layer = [
    { mark: { type: "area", opacity: 0.2 }, encoding: { x, y: { field: "low", ...y }, y2: { field: "high" }, color } },
    { mark: { type: "line", strokeWidth: 2 }, encoding: { x, y: { field: "value", ...y }, color } },
    { mark: "point", encoding: { x, y: { field: "value", ...y }, ...marked() } },
  ];
  const spec = { width: panel, height: facets > 1 ? 170 : 230, layer };
  if (facets === 1) return { data: { values: rows }, ...spec };
  const values = rows.map((row) => ({ ...row, facet: inLines(row.facet, panel * 0.9) }));
  const header = { labelExpr: "split(datum.value, '\\n')", labelLimit: panel };
  const facet = { field: "facet", sort: [...new Set(values.map((row) => row.facet))], header };
  return { data: { values }, facet, columns, spec, resolve: { axis: { x: "independent" } } };
}

/** A row for each label, with a point and an interval for each backend. */
function dotsSpec(rows, x, width, reference) {
  const values = rows.map((row) => ({ ...row, label: inLines(row.label, Math.min(380, width * 0.45)) }));
  const lines = values.reduce((most, row) => Math.max(most, row.label.split("\n").length), 1);
  const y = categoryAxis("label", width);
  y.axis.grid = true;
  y.axis.tickBand = "extent";
  const yOffset = { field: "series", type: "nominal", scale: { padding: 0.6 } };
  const count = new Set(rows.map((row) => row.series)).size;
  const layer = [
    { mark: { type: "rule", strokeWidth: 2 }, encoding: { x: { field: "low", ...x }, x2: { field: "high" }, y, yOffset, color: series.colour() } },
    { mark: "point", encoding: { x: { field: "value", ...x }, y, yOffset, ...marked() } },
  ];
  if (reference) {
    layer.unshift({ data: { values: [{ value: reference }] }, mark: { type: "rule", strokeDash: [4, 3] }, encoding: { x: { field: "value", ...x } } });
  }
  const step = Math.max(13 * lines + 8, Math.min(44, 20 + 3 * count));
  const height = step * new Set(values.map((row) => row.label)).size;
  return { data: { values }, ...fitted(Math.min(width, 1000)), height, layer };
}

/** One case: a bar for each backend, with its interval and its value. */
function barsSpec(rows, metric, width) {
  const y = categoryAxis("name", width);
  const top = rows.reduce((most, row) => Math.max(most, row.high), 0);
  const x = { type: "quantitative", scale: { domainMax: top * 1.2, nice: false }, axis: { title: metric.title, tickCount: 5 } };
  const layer = [
    { mark: { type: "bar", height: 16 }, encoding: { x: { field: "value", ...x }, y, color: series.colour(), tooltip: { field: "tip" } } },
    { mark: { type: "rule", color: cssValue("--text") }, encoding: { x: { field: "low", ...x }, x2: { field: "high" }, y } },
    { mark: { type: "text", align: "left", dx: 5 }, encoding: { x: { field: "high", ...x }, y, text: { field: "text" } } },
  ];
  return { data: { values: rows }, ...fitted(Math.min(width, 720)), height: 24 * rows.length, layer };
}

function sweepSpec(sweep, sweepCases, metric, width) {
  const rows = sweepRows(sweepCases, metric);
  if (sweep.cases.length === 1) return barsSpec(rows, metric, width);
  if (sweep.x_axis) return linesSpec(rows, metric, sweep.x_axis, width);
  return dotsSpec(rows, valueAxis(rows, metric), width);
}

function costsSpec(width) {
  const rows = data.costs.map((cost) => ({
    series: cost.series, label: cost.feature, value: cost.ratio, low: cost.least, high: cost.most,
    tip: { backend: backends[cost.series].name, feature: cost.feature, time: cost.text, pairs: cost.pairs },
  }));
  const x = logAxis([1, ...rows.flatMap((row) => [row.low, row.high])], "time with it ÷ time without it");
  x.axis.labelExpr = "datum.label + '×'";
  return dotsSpec(rows, x, width, 1);
}

function scatterSpec(rows, x, y, width, under = []) {
  const size = rows.length > MOST_SVG_ROWS ? 12 : 45;
  const points = { mark: { type: "point", size, opacity: 0.8 }, encoding: { x: { field: "x", ...x }, y: { field: "y", ...y }, ...marked() } };
  return { data: { values: rows }, ...fitted(width), height: 280, layer: [...under, points] };
}

const hasErrorAndSpeed = (result) => result.worst_error > 0 && result.tflops > 0;

function errorSpec(chosen, width) {
  const rows = chosen.map((result) => rowOf(result, { x: result.tflops, y: result.worst_error }));
  const x = logAxis(rows.map((row) => row.x), METRICS.tflops.title);
  return scatterSpec(rows, x, logAxis(rows.map((row) => row.y), "relative error", ".1~e"), width);
}

/** The results of one run and dtype under the roofs of memory, of the cache, and of compute. */
function rooflineSpec(chosen, width) {
  const { peaks, measure, text } = runOf(chosen[0]);
  const dtype = chosen[0].peak;
  const peak = peaks.flops_per_s[dtype] / 1e12;
  const rows = chosen.map((result) => rowOf(result, { x: result.flops.useful / result.bytes, y: result.tflops }));
  const slopes = [["memory", peaks.bytes_per_s / 1e12]];
  if (measure.cache !== "cold" && peaks.cached_bytes_per_s > 0) slopes.push(["cache", peaks.cached_bytes_per_s / 1e12]);
  const ridges = slopes.flatMap(([, slope]) => [peak / slope / 3, (peak / slope) * 3]);
  const x = logAxis([...ridges, ...rows.map((row) => row.x)], "useful FLOPs per byte needed");
  const [left, right] = x.scale.domain;
  const roofs = slopes.flatMap(([roof, slope]) =>
    [left, peak / slope, right].map((at) => ({ roof, x: at, y: Math.min(peak, at * slope) })),
  );
  const y = logAxis([peak * 1.3, ...roofs.map((p) => p.y), ...rows.map((row) => row.y)], METRICS.tflops.title);
  const position = { x: { field: "x", ...x }, y: { field: "y", ...y } };
  const strokeDash = { field: "roof", scale: { domain: ["memory", "cache"], range: [[1, 0], [4, 3]] }, legend: null };
  const caption = [{ x: right, y: peak, text: `peak ${text.tflops[dtype]}` }];
  return scatterSpec(rows, x, y, width, [
    { data: { values: roofs }, mark: { type: "line", color: cssValue("--faint"), strokeWidth: 1.5 }, encoding: { ...position, strokeDash } },
    { data: { values: caption }, mark: { type: "text", align: "right", dy: -8 }, encoding: { ...position, text: { field: "text" } } },
  ]);
}

/** Dense and executed FLOPs of each case, as multiples of its useful ones. */
function flopsSpec(indices, width) {
  const multiples = indices.flatMap((index) => {
    const all = resultsOfCase.get(index);
    const label = cases[index].id.replaceAll("/", " ");
    return all.filter((result) => result.flop_waste > 0).map((result) => {
      const value = result.flop_waste;
      return { ...rowOf(result, { label, value, low: value, high: value }), dense: all[0].flops.dense / all[0].flops.useful };
    });
  });
  const x = logAxis([1, ...multiples.flatMap((row) => [row.value, row.dense])], "FLOPs ÷ useful FLOPs");
  x.axis.labelExpr = "datum.label + '×'";
  const spec = dotsSpec(multiples, x, width, 1);
  const { y } = spec.layer.at(-1).encoding;
  spec.layer.push({ mark: { type: "tick", thickness: 2, color: cssValue("--faint") }, encoding: { x: { field: "dense", ...x }, y } });
  return spec;
}

