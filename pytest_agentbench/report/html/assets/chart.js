// The chart of score against cost. Each dot bears its run's number, which the key below names, since long names cannot
// stand beside close dots. It takes nothing from the page's styles, so a saved copy looks the same.

const RADIUS = 9;
const LINE_HEIGHT = 20;
const LOGARITHMIC_FROM = 10; // the dearest run's cost over the cheapest's
const SAVED_WIDTH = 760; // at which the key has room for the longest name of a variant
const [FRONTIER_COLOUR, OTHER_COLOUR] = ["#3466e0", "#6f798b"];

/** `at(cost)` is from 0 to 1. On a logarithmic axis, free runs have a place of their own at the left. */
function costAxis(costs, mostTicks) {
  const paid = costs.filter((cost) => cost > 0);
  const [low, high] = paid.length ? [Math.min(...paid), Math.max(...paid)] : [1, 1];
  if (high < LOGARITHMIC_FROM * low) {
    const least = high / (mostTicks - 1);
    const step = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(least))).find((size) => size >= least);
    const steps = Math.ceil(high / step);
    return { at: (cost) => cost / (step * steps), ticks: Array.from({ length: steps + 1 }, (_, index) => index * step) };
  }
  const [first, last] = [Math.log10(low) - 0.2, Math.log10(high) + 0.2];
  const free = paid.length < costs.length ? [0] : [];
  const start = free.length / Math.min(mostTicks, 7);
  const powers = Array.from({ length: Math.ceil(last) - Math.floor(first) }, (_, index) => 10 ** (Math.floor(first) + index));
  const round = powers.flatMap((power) => (last - first < 2.5 ? [power, 3 * power] : [power])).filter((cost) => Math.log10(cost) >= first && Math.log10(cost) <= last);
  const ticks = round.filter((_, index) => index % Math.ceil(round.length / (mostTicks - free.length)) === 0);
  return { at: (cost) => cost && start + ((1 - start) * (Math.log10(cost) - first)) / (last - first), ticks: [...free, ...ticks], isLogarithmic: true };
}

/** Whole tenths, around every score and interval. */
function scoreAxis(dots) {
  const ends = dots.flatMap(({ rate, interval }) => [rate, ...(interval ?? [])]);
  const low = Math.min(Math.floor(10 * Math.min(...ends)), 9);
  const high = Math.max(Math.ceil(10 * Math.max(...ends)), low + 1);
  return { at: (rate) => (10 * rate - low) / (high - low), ticks: Array.from({ length: high - low + 1 }, (_, index) => (low + index) / 10) };
}

/** The nearest point to (x, y), within the box, at which a dot covers none of the others. */
function freeSpot([x, y], taken, [left, top, right, bottom]) {
  for (let turn = 0; turn < 3000; turn++) {
    const distance = turn / 8; // along a spiral
    const spot = [x + distance * Math.cos(turn), y + distance * Math.sin(turn)];
    const isInside = !turn || (spot[0] >= left && spot[0] <= right && spot[1] >= top && spot[1] <= bottom);
    if (isInside && taken.every(([a, b]) => Math.hypot(a - spot[0], b - spot[1]) > 2 * RADIUS + 1)) return spot;
  }
  return [x, y];
}

const words = (x, y, text, more) => svg("text", { x, y, dy: "0.35em", fill: "currentColor", ...more }, text);
const rule = ([x1, y1], [x2, y2], more) => svg("line", { x1, y1, x2, y2, stroke: "currentColor", ...more });

function numbered([x, y], { number, colour }) {
  return [svg("circle", { cx: x, cy: y, r: RADIUS, fill: colour }), words(x, y, number, { fill: "#fff", "text-anchor": "middle", "font-size": 11, "font-weight": 700 })];
}

/** Cut the middle out of a name until it fits. Models' names differ at both ends. */
function fitted(name, room) {
  const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: "12px sans-serif" });
  const letters = [...name];
  for (let kept = Math.min(letters.length >> 1, 60); kept > 2 && ruler.measureText(name).width > room; kept--) name = [...letters.slice(0, kept), "\u2026", ...letters.slice(-kept)].join("");
  return name;
}

function drawKey(dots, width, top) {
  const columns = width >= 1100 ? 2 : 1;
  const [rows, room] = [Math.ceil(dots.length / columns), width / columns];
  const drawEntry = (dot, index) => {
    const [x, y] = [room * Math.floor(index / rows) + RADIUS + 2, top + LINE_HEIGHT * (index % rows)];
    const figures = width < 480 ? "" : dot.figures;
    return svg("g", { class: "entry" }, numbered([x, y], dot), words(x + 16, y, fitted(dot.label, room - 46 - 7 * figures.length)), words(x + room - 24, y, figures, { "text-anchor": "end", opacity: 0.7 }));
  };
  return { entries: dots.map(drawEntry), bottom: top + LINE_HEIGHT * rows };
}

function drawChart(suite, width) {
  const dots = suite.runs.filter((run) => run.dot).map(({ label, number, dot }) => {
    const colour = suite.frontier.includes(label) ? FRONTIER_COLOUR : OTHER_COLOUR;
    return { label, number, colour, ...dot, figures: `${percent(dot.rate)} at ${dot.isLowerBound ? "\u2265 " : ""}${dollars(dot.cost)}` };
  });
  const box = [54, 32, width - 30, 32 + Math.max(220, width * 0.42)];
  const [left, top, right, bottom] = box;
  const [across, up] = [costAxis(dots.map((dot) => dot.cost), Math.max(Math.floor(width / 90), 3)), scoreAxis(dots)];
  const at = (cost, rate) => [left + across.at(cost) * (right - left), bottom - up.at(rate) * (bottom - top)];
  const [faint, taken] = [{ opacity: 0.15 }, []];
  const drawDot = (dot) => {
    const [truly, spot] = [at(dot.cost, dot.rate), freeSpot(at(dot.cost, dot.rate), taken, box)];
    taken.push(spot);
    return svg("g", { class: "dot" }, svg("title", {}, `${dot.label}: ${dot.figures}`), rule(truly, spot, { stroke: dot.colour }), numbered(spot, dot));
  };
  const edge = suite.frontier.map((label) => dots.find((dot) => dot.label === label)).map((dot) => at(dot.cost, dot.rate));
  const key = drawKey(dots, width, bottom + 68);
  return svg(
    "svg",
    { class: "chart", width, height: key.bottom, role: "img", "aria-label": "pass@1 against the cost of an attempt", "font-family": "sans-serif", "font-size": 12 },
    words(0, 9, "pass@1, with its 95% interval", { opacity: 0.7 }),
    up.ticks.map((rate) => [rule([left, at(0, rate)[1]], [right, at(0, rate)[1]], faint), words(left - 14, at(0, rate)[1], `${Math.round(100 * rate)}%`, { "text-anchor": "end", opacity: 0.7 })]),
    across.ticks.map((cost) => [rule([at(cost, 0)[0], top], [at(cost, 0)[0], bottom], faint), words(at(cost, 0)[0], bottom + 19, cost ? dollars(cost) : "free", { class: "cost", "text-anchor": "middle", opacity: 0.7 })]),
    words((left + right) / 2, bottom + 39, `Cost of an attempt${across.isLogarithmic ? ", on a logarithmic scale" : ""}`, { "text-anchor": "middle", opacity: 0.7 }),
    dots.map(({ cost, interval, colour }) => interval && rule(at(cost, interval[0]), at(cost, interval[1]), { stroke: colour, "stroke-width": 3, opacity: 0.35 })),
    svg("polyline", { points: edge.join(" "), fill: "none", stroke: FRONTIER_COLOUR, "stroke-width": 2 }),
    dots.map(drawDot),
    key.entries,
  );
}

function saveChart(suite) {
  const chart = drawChart(suite, SAVED_WIDTH);
  chart.prepend(svg("rect", { width: "100%", height: "100%", fill: "#fff" }));
  const href = URL.createObjectURL(new Blob([new XMLSerializer().serializeToString(chart)], { type: "image/svg+xml" }));
  set(el("a"), { href, download: "score-against-cost.svg" }).click();
}

/** Draw the chart in its card, and again whenever the card's width changes. */
function showChart(suite, card) {
  const holder = card.querySelector(".plotted");
  const draw = () => holder.firstElementChild?.getAttribute("width") !== `${holder.clientWidth}` && fill(holder, drawChart(suite, holder.clientWidth));
  card.querySelector("button").onclick = () => saveChart(suite);
  addEventListener("resize", draw);
  draw();
}
