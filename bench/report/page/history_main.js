// history.html: a chart for each series, those that changed first.

const styles = seriesStyles([...new Set(data.series.map((series) => series.backend))]);
const changesOf = groupBy(data.changes, (change) => data.series[change.series]);
const ordered = [...changesOf.keys(), ...data.series.filter((series) => !changesOf.has(series))];

// The conditions that tell series apart.
const varying = [...new Set(data.series.flatMap((series) => Object.keys(series.conditions)))].filter((key) =>
  data.series.some((series) => series.conditions[key] !== data.series[0].conditions[key]),
);
const subjectOf = (series) => [series.id, ...varying.map((key) => `${key} ${series.conditions[key] ?? "none"}`)].join(", ");

function trendSpec(series, width) {
  const values = series.runs.map((run, i) => {
    const { started, commit, label } = data.runs[run];
    const us = series.median_us[i];
    return { run: run + 1, us, series: styles.indexOf(series.backend), tip: { run: run + 1, time: series.texts[i], started, commit, label } };
  });
  const changes = (changesOf.get(series) ?? []).map((change) => ({
    from: change.last_before + 1, to: change.first_after + 1, text: change.text, slower: change.ratio > 1,
  }));
  const x = {
    type: "quantitative",
    scale: { domain: [1, Math.max(2, data.runs.length)], nice: false, padding: 8 },
    axis: { title: "run", tickMinStep: 1, format: "d", grid: false },
  };
  // At least 5% either way, so that noise does not look like a trend.
  const middle = series.median_us.toSorted((a, b) => a - b)[series.median_us.length >> 1];
  const scale = { zero: false, domain: [Math.min(middle / 1.05, ...series.median_us), Math.max(middle * 1.05, ...series.median_us)], nice: true };
  const y = { field: "us", type: "quantitative", scale, axis: { title: "µs", tickCount: 4 } };
  const color = { condition: { test: "datum.slower", value: cssValue("--fault") }, value: cssValue("--good") };
  const marks = !changes.length ? [] : [
    { mark: { type: "rect", opacity: 0.2 }, encoding: { x: { field: "from", ...x }, x2: { field: "to" }, color } },
    { mark: { type: "text", align: "right", dy: -7, fontWeight: 600 }, encoding: { x: { field: "to", ...x }, y: { value: 0 }, text: { field: "text" }, color } },
  ];
  const position = { x: { field: "run", ...x }, y, color: styles.colour() };
  const layer = [
    ...marks.map((mark) => ({ data: { values: changes }, ...mark })),
    { mark: { type: "line", strokeWidth: 1 }, encoding: position },
    { mark: { type: "point", size: values.length > 60 ? 10 : 30 }, encoding: { ...position, tooltip: { field: "tip" } } },
  ];
  return { data: { values }, ...fitted(width), height: 120, layer };
}

function trendsSection() {
  const panel = (series) => h("div", h("h4", styles.label(styles.indexOf(series.backend)), " ", breakable(subjectOf(series))), chart((width) => trendSpec(series, width)));
  const search = h("input", { type: "search", placeholder: "Filter, as: flash causal", "aria-label": "Filter" });
  const body = h("div");
  search.oninput = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    const matches = (series) => words.every((word) => `${series.backend} ${subjectOf(series)}`.toLowerCase().includes(word));
    const grid = h("div.columns");
    body.replaceChildren(grid, firstOf(ordered.filter(matches), 24, panel, grid));
  };
  search.oninput();
  return section("trends", "Trends", ordered.length > 0 && [h("div.bar", search), body]);
}

showDocument(trendsSection());
