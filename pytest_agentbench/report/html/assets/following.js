// Keeping an open page current. `now.js` beside the page names the edition on disk, and has the news of a run in
// progress. When a run ends, is resumed or is reviewed, the edition changes, and the page reloads in the reader's place.

const live = embedded("live");
const POLL_MILLISECONDS = live || location.protocol === "file:" ? 1000 : 30000;
const { place: placeBeforeReload, reloadedFor } = history.state ?? {};

const boxesIn = (root) => [...root.querySelectorAll("pre, .scroll, .timeline, .aside, .goal")];
const topOf = (node) => node.getBoundingClientRect().top;

/** What is unfolded in a part of the page, and how far each box there is scrolled. */
function placeIn(root) {
  return { open: [...root.querySelectorAll("details")].map((node) => node.open), scrolled: boxesIn(root).map((box) => box.scrollTop) };
}

function returnTo(root, { open, scrolled }) {
  open.forEach((isOpen, index) => {
    const node = root.querySelectorAll("details")[index]; // anew, since one that opens may bring more
    if (node) node.open = isOpen;
    if (node?.open) node.ontoggle?.();
  });
  boxesIn(root).forEach((box, index) => (box.scrollTop = scrolled[index] ?? 0));
}

/** What is above the `parts` changes in height, so a reader who has scrolled to one of them is placed by that one. */
function reloadInPlace(next, parts, choices) {
  const anchor = parts.findLastIndex((part) => scrollY && topOf(part) < Math.min(scrollY, innerHeight / 2));
  const place = { choices, anchor, top: topOf(parts[anchor] ?? document.body), parts: parts.map(placeIn), focus: document.activeElement.ariaLabel };
  history.scrollRestoration = "manual";
  history.replaceState({ place, reloadedFor: next }, "");
  location.reload();
}

function returnAfterReload(parts) {
  const place = placeBeforeReload;
  history.replaceState({ reloadedFor, isVisited: true }, "");
  parts.forEach((part, index) => place.parts[index] && returnTo(part, place.parts[index]));
  scrollBy(0, topOf(parts[place.anchor] ?? document.body) - place.top);
  [...document.querySelectorAll("[aria-label]")].find((node) => node.ariaLabel === place.focus)?.focus({ preventScroll: true });
  // Not at once, or a browser that is still loading the page would go back to where it was scrolled before.
  for (const event of ["pointerdown", "keydown", "wheel"]) addEventListener(event, () => (history.scrollRestoration = "auto"), { once: true });
}

/** Resolves once no button is held down. A click is lost if what it began on is moved or replaced before it ends. */
async function whenReleased() {
  while (document.documentElement.matches(":active")) await new Promise((resolve) => setTimeout(resolve, 50));
}

function showSilence(isSilent) {
  document.querySelector(".silence").hidden = !isSilent;
  for (const badge of document.querySelectorAll("header .badge")) badge.hidden = isSilent;
}

/** `choices()` gives what the next edition needs to show the same. A live page's `onNews(now, isSilent)` gets null without news. */
async function keepCurrent(parts, choices, onNews) {
  for (let wasHeard = false; edition; await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS))) {
    const now = await readBundle("now").catch(() => null);
    await whenReleased();
    // A stale copy of the page must not reload for ever.
    if (now && ![edition, reloadedFor].includes(now.edition)) return reloadInPlace(now.edition, parts, choices());
    if (!(wasHeard ||= Boolean(now)) && !live) return; // the page was sent on without its folder
    if (!live) continue;
    const news = now?.edition === edition && now.time ? now : null;
    const isSilent = !now || Date.now() - (news ? 1000 * news.time : performance.timeOrigin) > 1000 * live.silence;
    if (news || isSilent) await onNews(news, isSilent).catch(console.warn);
    showSilence(isSilent);
  }
}

/** A run's running score and its progress, from its counts. */
function progressOf({ planned, passed, unsolved, errors }) {
  const [scored, done] = [passed + unsolved, passed + unsolved + errors];
  return {
    score: scored ? percent(passed / scored) : "No score yet",
    share: scored > 0 && `${passed}/${scored} of the attempts scored so far`,
    bar: set(el("progress"), { value: done, max: planned }),
    done: `${done}/${planned} done: ${passed} passed, ${unsolved} unsolved, ${plural(errors, "infra error")}`,
    isDone: done >= planned,
  };
}
