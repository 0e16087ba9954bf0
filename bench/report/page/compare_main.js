// compare.html: each ratio with its interval, against the threshold.

const MOST_CHARTED = 60;
const timed = data.changes.filter((change) => change.ratio !== null);
const TONES = { slower: "--fault", inconclusive: "--caution", faster: "--good", unchanged: "--faint" };

function ratiosSpec(width) {
  const rows = timed.slice(0, MOST_CHARTED).map(({ id, backend, verdict, ratio, text, interval: [low, high] }) => ({
    label: inLines(`${backend} ${id.replaceAll("/", " ")}`, Math.min(380, width * 0.45)),
    verdict, ratio, low, high,
    tip: { backend, case: id, verdict, ...text },
  }));
  // A very wide interval is cut, so that the ratios stay apart.
  const reach = Math.max(1 + 2 * data.threshold, 1.02, ...rows.map(({ ratio }) => Math.max(ratio, 1 / ratio))) ** 1.6;
  const step = [0.01, 0.02, 0.05, 0.1, 0.25, 0.5].find((size) => 5 * size > reach - 1);
  const ticks = Array.from({ length: 15 }, (_, i) => (step ? 1 + step * (i - 7) : 2 ** (i - 7))).filter((tick) => tick > 1 / reach && tick < reach);
  const x = {
    type: "quantitative",
    scale: { type: "log", domain: [1 / reach, reach], nice: false, clamp: true },
    axis: { title: "change in time", values: ticks, labelExpr: "format(datum.value - 1, '+~%')", labelOverlap: "greedy", orient: "top" },
  };
  const y = categoryAxis("label", width);
  const color = { field: "verdict", scale: { domain: Object.keys(TONES), range: Object.values(TONES).map(cssValue) }, legend: null };
  const line = (at, strokeDash) => ({ data: { values: [{ at }] }, mark: { type: "rule", strokeDash }, encoding: { x: { field: "at", ...x } } });
  const layer = [
    line(1, [1, 0]),
    line(1 + data.threshold, [4, 3]),
    { mark: { type: "rule", strokeWidth: 2 }, encoding: { x: { field: "low", ...x }, x2: { field: "high" }, y, color } },
    { mark: "point", encoding: { x: { field: "ratio", ...x }, y, color, tooltip: { field: "tip" } } },
  ];
  const lines = Math.max(...rows.map((row) => row.label.split("\n").length));
  return { data: { values: rows }, ...fitted(Math.min(width, 1000)), height: rows.length * (13 * lines + 7), layer };
}

showDocument(
  section("ratios", "Ratios", timed.length > 0 && [
    explained(
      "A result fails when its point is right of the dashed threshold and its whole interval is right of zero." +
        (timed.length > MOST_CHARTED ? ` These are the gravest ${MOST_CHARTED} of ${timed.length}.` : ""),
    ),
    chart(ratiosSpec),
  ]),
);
