// The section on quantised caches: for each shape a table of its formats, and time against loss.

const LOSS_CHART_HEIGHT = 230;

/** Moves each label up or down from its point until it covers no other label, point or dashed line. In pixels. */
function placeLabels(points, width) {
  const LINE = 12;
  const boxes = points.map(({ x, y, is_baseline }) => ({ left: x - 5, right: is_baseline ? width : x + 5, y }));
  return points.map(({ x, y, label }) => {
    const length = 6.2 * label.length;
    const isLeft = x + 8 + length > width;
    const left = isLeft ? x - 8 - length : x + 8;
    const isFree = (at) =>
      at > 0 && at < LOSS_CHART_HEIGHT - 5 &&
      !boxes.some((box) => box.left < left + length && left < box.right && Math.abs(box.y - at) < LINE);
    const steps = Array.from({ length: 48 }, (_, i) => y + (i % 2 ? -3 : 3) * Math.ceil(i / 2));
    const box = { left, right: left + length, y: steps.find(isFree) ?? y };
    boxes.push(box);
    return { isLeft, y: box.y };
  });
}

/** From 0 to past the greatest loss, in steps of 1, 2 and 5, but for those that would crowd the one to their right. */
function lossTicks(greatest, width) {
  const LEAST_GAP = 40;
  const steps = [0.001];
  for (let i = 1; steps.at(-1) < 1.1 * greatest; i++) steps.push(Number(`${[1, 2, 5][i % 3]}e${Math.floor(i / 3) - 3}`));
  const place = (tick) => width * Math.sqrt(tick / steps.at(-1));
  const ticks = [steps.at(-1)];
  for (const tick of steps.toReversed()) {
    if (Math.min(place(tick), place(ticks[0]) - place(tick)) >= LEAST_GAP) ticks.unshift(tick);
  }
  return [0, ...ticks];
}

/** The unquantised cache has no loss, so the scale is the square root's, which has a place for 0. */
function lossSpec(points, width) {
  const inner = Math.min(width, 620) - 85;
  const longest = Math.max(...points.map((point) => results[point.result].time_us.median));
  const [unit, perUs] = longest >= 2000 ? ["ms", 1e-3] : ["µs", 1];
  const top = 1.25 * longest * perUs;
  const ticks = lossTicks(Math.max(...points.map((point) => point.loss)), inner);
  const right = ticks.at(-1);
  const rows = points.map(({ result: index, label, loss, text, is_baseline }) => {
    const result = results[index];
    const [time, low, high] = [result.time_us.median, ...result.time_us.ci].map((us) => Math.min(top, us * perUs));
    return rowOf(result, { label, loss, time, low, high, is_baseline, tip: { cache: label, loss: text, ...tooltipOf(result) } });
  });
  const pixels = rows.map(({ label, loss, time, is_baseline }) => ({ label, is_baseline, x: inner * Math.sqrt(loss / right), y: LOSS_CHART_HEIGHT * (1 - time / top) }));
  for (const [i, { isLeft, y }] of placeLabels(pixels, inner).entries()) {
    const beside = right * ((pixels[i].x + (isLeft ? -7 : 7)) / inner) ** 2;
    Object.assign(rows[i], { isLeft, beside, labelled: top * (1 - y / LOSS_CHART_HEIGHT) });
  }

  const labelExpr = "datum.value ? format(datum.value, '.0e') : '0'";
  const axis = { title: "loss, on a square-root scale", labelExpr, values: ticks, labelOverlap: false, labelFlush: false };
  const xScale = { type: "quantitative", scale: { type: "sqrt", domain: [0, right], nice: false }, axis };
  const yScale = { type: "quantitative", scale: { domain: [0, top], nice: false }, axis: { title: `time in ${unit}`, tickCount: 5 } };
  const x = { field: "loss", ...xScale };
  const y = { field: "time", ...yScale };
  const align = { expr: "datum.isLeft ? 'right' : 'left'" };
  const layer = [
    { transform: [{ filter: "datum.is_baseline" }], mark: { type: "rule", strokeDash: [4, 3] }, encoding: { y } },
    { mark: { type: "rule", opacity: 0.5 }, encoding: { x, y, x2: { field: "beside" }, y2: { field: "labelled" } } },
    { mark: { type: "rule", strokeWidth: 2 }, encoding: { x, y: { field: "low", ...yScale }, y2: { field: "high" }, color: series.colour() } },
    { mark: "point", encoding: { x, y, ...marked() } },
    {
      mark: { type: "text", align, color: cssValue("--text") },
      encoding: { x: { field: "beside", ...xScale }, y: { field: "labelled", ...yScale }, text: { field: "label" } },
    },
  ];
  return { data: { values: rows }, width: inner, height: LOSS_CHART_HEIGHT, layer };
}

function shapeBlock({ sweep, id, setting, notes, formats, own, points }) {
  return h(
    "div.shape",
    h("h3", sweep),
    h("p.faint", breakable(id), setting && ` on ${setting}`),
    h("div.beside", h("div", plainTable(formats, backendLabel)), points.length > 1 && chart((width) => lossSpec(points, width))),
    notes.map((note) => h("p", note)),
    own.rows.length > 0 && fold(data.caches.own_title, () => plainTable(own)),
  );
}

/** The summary, or the table of the only shape, and how to read it. */
function formatsOverview() {
  const { legend, notes, summary, shapes } = data.caches;
  return [plainTable(shapes.length > 1 ? summary : shapes[0].formats, backendLabel), notes.map((note) => h("p", note)), explained(legend)];
}

const formatsBox = () => data.caches.headline && h("div.formats", h("p.headline", data.caches.headline), formatsOverview());

function cachesSection() {
  const { title, headline, legend, shapes } = data.caches;
  const blocks = h("div");
  const plotted = shapes.flatMap(({ points }) => (points.length > 1 ? points : []));
  const lossy = plotted.some((point) => results[point.result].accuracy) ? " A lossy kernel's point includes its own error." : "";
  return section("caches", title, shapes.length > 0 && [
    !headline && (shapes.length > 1 ? formatsOverview() : explained(legend)),
    plotted.length > 0 && explained(`Error is the kernel's own. In the plots, lower left is better, and a point above the dashed line took longer than the unquantised cache.${lossy}`),
    blocks,
    firstOf(shapes, 12, shapeBlock, blocks),
  ]);
}
