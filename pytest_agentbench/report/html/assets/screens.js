// Screenshots with their marks.

const WIDEST_CLOSE_UP = 0.6; // of the screen
const isPoint = (point) => Array.isArray(point) && point.length === 2 && point.every(Number.isFinite);
const isMark = (mark) => Array.isArray(mark?.points) && mark.points.length > 0 && mark.points.every(isPoint);
const pixels = (point) => `(${point.map(Math.round).join(", ")})`;

function bounds(points) {
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
}

/** `unit` is a length that looks the same at any zoom. A white copy underneath keeps a mark visible on any screen. */
function drawMark({ kind, points }, unit) {
  const [[x, y], [endX, endY]] = [points[0], points.at(-1)];
  const shapes = () => {
    if (kind === "target") return svg("polygon", { points: points.join(" ") });
    const dot = svg("circle", { cx: x, cy: y, r: unit / 8 });
    if (kind !== "drag") return [svg("circle", { cx: x, cy: y, r: unit }), dot];
    const angle = Math.atan2(endY - y, endX - x);
    const barb = (turn) => [endX - 1.5 * unit * Math.cos(angle + turn), endY - 1.5 * unit * Math.sin(angle + turn)];
    return [dot, svg("path", { d: `M${x},${y}L${endX},${endY}M${barb(0.5)}L${endX},${endY}L${barb(-0.5)}` })];
  };
  const name = ["target", "drag"].includes(kind) ? kind : "click";
  return [svg("g", { class: "halo" }, shapes()), svg("g", { class: `mark ${name}` }, shapes())];
}

function view(url, [width, height], marks, box = [0, 0, width, height]) {
  const ground = url ? svg("image", { href: url, width, height, preserveAspectRatio: "none" }) : svg("rect", { class: "blank", width, height });
  const unit = Math.max(box[2], box[3]) / (box[2] < width ? 32 : 60);
  return svg("svg", { viewBox: box.join(" "), role: "img", "aria-label": "Screenshot" }, ground, marks.map((mark) => drawMark(mark, unit)));
}

/** The smallest close-up that has these points well inside it, or null if that is most of the screen. */
function around(points, [width, height]) {
  const [left, top, right, bottom] = bounds(points);
  const wide = Math.max(width / 6, 1.5 * (right - left), 3 * (bottom - top));
  const start = (low, high, length, limit) => {
    const centred = (low + high - length) / 2;
    return low < 0 || high > limit ? centred : Math.max(Math.min(0, low - wide / 20), Math.min(centred, Math.max(limit, high + wide / 20) - length));
  };
  return wide > width * WIDEST_CLOSE_UP ? null : [start(left, right, wide, width), start(top, bottom, wide / 2, height), wide, wide / 2];
}

/** The part of the screen around a small target, with every click that is near enough to share it. */
function closeUp(size, marks) {
  const target = marks.find((mark) => mark.kind === "target");
  if (!target) return null;
  const distance = ([x, y]) => Math.hypot(x - target.points[0][0], y - target.points[0][1]);
  const clicks = marks.flatMap((mark) => (mark === target ? [] : mark.points)).sort((a, b) => distance(a) - distance(b));
  return around(clicks.reduce((points, click) => (around([...points, click], size) ? [...points, click] : points), target.points), size);
}

/** A mark's `caption` says where it is on the real screen, of which the picture may be a smaller copy. */
function legend({ kind, points, caption }, size) {
  if (kind === "target") return el("span.key.target", "target");
  const outside = size && points.some(([x, y]) => x < 0 || y < 0 || x > size[0] || y > size[1]);
  return el("span.key.click", caption ?? `${kind} ${points.map(pixels).join(" to ")}`, outside && ", outside the image");
}

function openAtFullSize(url, size, marks) {
  const whole = set(view(url, size, marks), { width: size[0], height: size[1] });
  const dialog = el("dialog", el("div.controls", button("Close", () => dialog.close()), marks.map((mark) => legend(mark, size))), set(el("div.scroll", whole), { tabindex: 0 }));
  dialog.onclose = () => dialog.remove();
  dialog.onclick = (event) => event.target === dialog && dialog.close();
  document.body.append(dialog);
  dialog.showModal();
  whole.querySelector(".mark")?.scrollIntoView({ block: "center", inline: "center" });
}

/** Resolves once the picture has loaded or proved missing. */
async function loadScreen(screen) {
  const image = new Image();
  const loaded = screen.url && (await new Promise((done) => Object.assign(image, { onload: () => done(true), onerror: () => done(false), src: screen.url })));
  const size = isPoint(screen.size) ? screen.size : loaded ? [image.naturalWidth, image.naturalHeight] : null;
  return { url: loaded ? screen.url : null, size, marks: screen.marks.filter(isMark) };
}

function thumbnail(screen) {
  const holder = el(screen.isStale ? "span.thumbnail.stale" : "span.thumbnail");
  loadScreen(screen).then(({ url, size, marks }) => size && fill(holder, view(url, size, marks)));
  return holder;
}

async function drawScreen(screen) {
  const { url, size, marks } = await loadScreen(screen);
  const whole = size && view(url, size, marks);
  const box = size && closeUp(size, marks);
  const enlarge = () => set(button(whole, () => openAtFullSize(url, size, marks)), { title: "Open at full size" });
  const figure = el(
    size && size[1] > size[0] ? "figure.tall" : "figure.wide",
    url ? enlarge() : whole,
    box && el("div.close-up", view(url, size, marks, box)),
    el("figcaption", marks.map((mark) => legend(mark, size)), screen.note ? el("span", screen.note) : !url && el("span", "The screenshot is not on this machine.")),
  );
  if (size) figure.style.setProperty("--shape", size[0] / size[1]); // with which the style fits it to the window's height
  figure.classList.toggle("stale", Boolean(screen.isStale));
  return figure;
}

function screenHolder(screen) {
  const holder = el("div.screen");
  drawScreen(screen).then((figure) => fill(holder, figure));
  return holder;
}
