// The player, which steps through an attempt's screens. A frame is one screen with what was said and done on it:
// `{id, title, gist, screen, steps}`. The address holds the `id`.

const STEP_MILLISECONDS = 1100;

/** A frame for each screen, if the agent worked on screens: it marked one, or had a new one for most of its replies. */
function framesByScreen({ screens, before }, replies) {
  const actedOn = screens.filter((screen) => screen.steps.some(isReply)).length;
  if (!screens.some((screen) => screen.marks.length) && 2 * actedOn <= replies.length) return [];
  return screens.map((screen, index) => ({
    id: `${index + 1}`,
    title: `Step ${index + 1} of ${screens.length}`,
    gist: gistOf(screen.steps),
    screen,
    steps: index ? screen.steps : [...before, ...screen.steps],
  }));
}

/** A step's marks, each captioned by its action. Actions are in the real screen's pixels, and marks in the picture's. */
function captionedMarks({ marks, calls }) {
  const captionOf = ({ name, arguments: { x, y, x2, y2, direction } }) => {
    const where = [[x, y], [x2, y2]].filter(isPoint).map(pixels).join(" to ") || direction;
    return where && `${name} ${where}`;
  };
  const [captions, all] = [(calls ?? []).map(captionOf).filter(Boolean), [marks ?? []].flat()];
  return all.map((mark, index) => ({ ...mark, caption: captions.length === all.length ? captions[index] : mark?.kind }));
}

/** A frame for each action, and for each screen that the agent only looked at. `numbers` has each action's step. */
function framesByAction({ screens, before }, numbers) {
  const frames = [];
  const last = [...numbers.values()].at(-1);
  let [said, done, looks] = [[], 0, 0];
  const add = (id, title, gist, screen) => frames.push({ id, title, gist, screen, steps: said.splice(0) });
  for (const screen of [{ steps: before, isAbsent: true }, ...screens]) {
    let isFresh = !screen.isAbsent;
    for (const step of screen.steps) {
      said.push(step);
      if (!numbers.has(step)) continue;
      const note = !isFresh && (screen.isAbsent ? "There is no screenshot for this step." : "The agent took no screenshot before this step. This is the last one that it took.");
      [done, looks] = [numbers.get(step), 0];
      add(`${done}`, `Step ${done} of ${last}`, gistOf([step]), { ...screen, marks: captionedMarks(step), note, isStale: !isFresh });
      isFresh = false;
    }
    if (screen.isFinal) add("end", "The end", "the screen that was scored", { ...screen, note: "The screen that was scored." });
    else if (isFresh) add(`${done}.${++looks}`, done ? `After step ${done}` : "The start", "looked at the screen", screen);
  }
  frames.at(-1)?.steps.push(...said);
  return frames;
}

/** An episode's steps are its actions. An earlier release did not number them, but gave each a result. */
function framesOf(steps, isEpisode) {
  const [found, replies] = [findScreens(steps), steps.filter(isReply)];
  const numbered = replies.filter((step) => Number.isInteger(step.step));
  if (numbered.length) return framesByAction(found, new Map(numbered.map((step) => [step, step.step])));
  if (isEpisode) return framesByAction(found, new Map(replies.filter((step) => step.results).map((step, index) => [step, index + 1])));
  return framesByScreen(found, replies);
}

/** `drawWords(frame)` goes beside the screen. `cursor.step` is the frame to start on, and `cursor.moved(id)` hears of others. */
function player(frames, drawWords, cursor) {
  const [picture, words, position] = [el("div.screen"), el("div.words"), el("span.position")];
  const still = (frame, index) => set(button([thumbnail(frame.screen), /^\d+$|end/.test(frame.id) && frame.id], () => seek(index)), { title: printable(`${frame.title}: ${frame.gist}`) });
  const filmstrip = el("div.filmstrip", frames.length > 1 && frames.map(still));
  const entry = (frame, index) => el("li", el("span", /^\d+$/.test(frame.id) && frame.id), button(frame.gist, () => seek(index)));
  const outline = el("ol.outline", frames.map(entry));
  let current = 0;
  let timer = null;

  async function draw(index) {
    const frame = frames[(current = Math.max(0, Math.min(index, frames.length - 1)))];
    fill(position, frame.title);
    for (const { children } of [outline, filmstrip]) [...children].forEach((child, at) => child.classList.toggle("current", at === current));
    const figure = await drawScreen(frame.screen);
    if (frame !== frames[current]) return;
    fill(picture, figure);
    fill(words, drawWords(frame));
    reveal(outline, outline.children[current]);
    filmstrip.scrollLeft = (filmstrip.children[current]?.offsetLeft ?? 0) - filmstrip.clientWidth / 2;
  }
  function show(index) {
    draw(index);
    cursor.moved(frames[current].id, current);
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
  const controls = el("div.controls", toggle, button("Back", () => seek(current - 1)), button("Next", () => seek(current + 1)), position);
  const node = el("div.player", frames.length > 1 && [filmstrip, controls], el("div.stage", picture, el("div.aside", frames.length > 1 && outline, words)));
  const indexOf = (id) => frames.findIndex((frame) => frame.id === id);
  /** Show the step that another player shows: the one of that number, or else the one as far along. */
  const accompany = (id, index) => {
    pause();
    draw(id !== "end" && indexOf(id) >= 0 ? indexOf(id) : index);
  };
  return Object.assign(node, { frames: frames.length, accompany, step: (by) => seek(current + by), drawn: draw(indexOf(cursor.step)) });
}
