// Screenshots with their marks, and the player that steps through an episode.

const STEP_MILLISECONDS = 1100;
const isPoint = (point) => Array.isArray(point) && point.length === 2 && point.every(Number.isFinite);
const isMark = (mark) => Array.isArray(mark?.points) && mark.points.length > 0 && mark.points.every(isPoint);
const place = (point) => `(${point.map(Math.round).join(", ")})`;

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

/** The part of the screen around the target, if the target is too small to judge a near miss by. */
function closeUp([width, height], marks) {
  const target = marks.find((mark) => mark.kind === "target");
  if (!target) return null;
  const [left, top, right, bottom] = bounds(target.points);
  const wide = Math.max(width / 6, 2 * (right - left), 4 * (bottom - top));
  const start = (middle, length, limit) => Math.max(0, Math.min(middle - length / 2, limit - length));
  return wide > width * 0.6 ? null : [start((left + right) / 2, wide, width), start((top + bottom) / 2, wide / 2, height), wide, wide / 2];
}

function legend({ kind, points }, size) {
  if (kind === "target") return el("span.key.target", "target");
  const outside = size && points.some(([x, y]) => x < 0 || y < 0 || x > size[0] || y > size[1]);
  return el("span.key.click", `${kind} ${points.map(place).join(" to ")}`, outside && ", outside the image");
}

/** Resolves to a figure, once the picture has loaded or proved missing. */
async function drawScreen(screen) {
  const image = new Image();
  const loaded = screen.url && (await new Promise((done) => Object.assign(image, { onload: () => done(true), onerror: () => done(false), src: screen.url })));
  const url = loaded ? screen.url : null;
  const size = isPoint(screen.size) ? screen.size : loaded ? [image.naturalWidth, image.naturalHeight] : null;
  const marks = screen.marks.filter(isMark);
  const whole = size && view(url, size, marks);
  const box = size && closeUp(size, marks);
  const missing = !url && el("span", "The screenshot is not on this machine.");
  return el(
    size && size[1] > size[0] ? "figure.tall" : "figure.wide",
    url ? set(el("a", whole), { href: url, target: "_blank", title: "Open at full size" }) : whole,
    box && el("div.close-up", view(url, size, marks, box)),
    el("figcaption", marks.map((mark) => legend(mark, size)), missing),
  );
}

function screenHolder(screen) {
  const holder = el("div.screen");
  drawScreen(screen).then((figure) => fill(holder, figure));
  return holder;
}

/** `frames` are `{screen, gist, words}`: what was said and done on that screen, in a line and in full. */
function player(frames) {
  const [picture, words, position] = [el("div.screen"), el("div.words"), el("span.position")];
  const slider = set(el("input"), { type: "range", min: 0, max: frames.length - 1, "aria-label": "Step" });
  const outline = el("ol.outline", frames.map((frame, index) => el("li", button(frame.gist, () => seek(index)))));
  let current = 0;
  let timer = null;

  function show(index) {
    const frame = frames[(current = Math.max(0, Math.min(index, frames.length - 1)))];
    slider.value = current;
    fill(position, `Step ${current + 1} of ${frames.length}`);
    outline.querySelector(".current")?.classList.remove("current");
    outline.children[current].classList.add("current");
    reveal(outline, outline.children[current]);
    drawScreen(frame.screen).then((figure) => {
      if (frame !== frames[current]) return;
      fill(picture, figure);
      fill(words, frame.words());
    });
  }
  function pause() {
    clearInterval(timer);
    timer = null;
    fill(toggle, "Play");
  }
  function play() {
    if (current === frames.length - 1) show(0);
    fill(toggle, "Pause");
    timer = setInterval(() => (current < frames.length - 1 && picture.isConnected ? show(current + 1) : pause()), STEP_MILLISECONDS);
  }
  function seek(index) {
    pause();
    show(index);
  }

  const toggle = button("Play", () => (timer ? pause() : play()));
  slider.oninput = () => seek(slider.valueAsNumber);
  const controls = el("div.controls", toggle, button("Back", () => seek(current - 1)), button("Next", () => seek(current + 1)), slider, position);
  show(0);
  const node = el("div.player", frames.length > 1 && controls, el("div.stage", picture, el("div.aside", frames.length > 1 && outline, words)));
  return Object.assign(node, { step: (by) => seek(current + by) });
}
