// The whole of report.html: its lists, its address, its keys, and what it tells a leaderboard that frames it.

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const roots = [...document.querySelectorAll(".attempts")];
const lists = embedded("listings").map((listing, index) => new AttemptList(roots[index], listing, writeAddress));
const isFramed = window.name === "attempt"; // by a leaderboard, which wants the attempt alone
document.body.classList.toggle("framed", isFramed);
let active = lists[0]; // the list that the address and the keys are about

const playerNow = () => active.detail.querySelector(".player");
const tellLeaderboard = (message) => isFramed && parent.postMessage(message, "*");

function writeAddress(list, isVisit) {
  active = list;
  const isNew = isVisit && list.address() !== location.hash;
  history[isNew ? "pushState" : "replaceState"]({ isVisited: true }, "", list.address());
  tellLeaderboard({ step: list.cursor.step, index: list.cursor.index });
}

async function followAddress() {
  const [suite] = new URLSearchParams(location.hash.slice(1)).keys();
  active = lists.find((list) => list.suite === suite) ?? lists[0];
  for (const list of lists) if (list === active || !list.shown) list.follow(list === active ? location.hash : "");
  active.section.classList.add("active");
  // After Back, the browser puts the page where it was.
  if (suite && !isFramed && !history.state?.isVisited) await active.bringIntoView();
}

const choices = () => lists.map((list) => ({ address: list.address(), page: list.page, isActive: list === active }));

async function followChoices(chosen) {
  lists.forEach((list, index) => {
    list.follow(chosen[index]?.address ?? "");
    list.drawPage(chosen[index]?.page ?? 0);
    if (chosen[index]?.isActive) active = list;
  });
  active.section.classList.add("active");
  await Promise.all(lists.map((list) => list.drawn));
  returnAfterReload(roots);
}

const scrollsAcross = (node) => node.scrollWidth > node.clientWidth && getComputedStyle(node).overflowX === "auto";
const scrollsDown = (node) => node.scrollHeight > node.clientHeight && getComputedStyle(node).overflowY === "auto";

/** The arrows move between attempts and steps, except where the reader is typing, or reading something that scrolls. */
function onKey(event) {
  const [[across, down], { target }] = [ARROWS[event.key] ?? [], event];
  if (event.altKey || event.metaKey || event.ctrlKey || event.shiftKey || target.closest("input, select, dialog")) return;
  if (event.key === "Escape") tellLeaderboard({ isClosing: true });
  const list = lists.find((one) => one.root.contains(target)) ?? active;
  const episode = across && (!scrollsAcross(target) || target.matches(".filmstrip")) && list.detail.querySelector(".player");
  const isReading = list.detail.contains(target) && !target.closest(".controls, .filmstrip");
  if (episode) episode.step(across);
  else if (!down || isReading || isFramed || !list.move(down)) return;
  event.preventDefault();
  if (topOf(list.root) > innerHeight * 0.6) list.root.scrollIntoView();
}

/** Let a click give the focus to the box that it lands in, so that the arrows scroll that box. */
function onPress({ target }) {
  let box = target.closest(".detail *");
  while (box && !scrollsDown(box) && !scrollsAcross(box)) box = box.parentElement.closest(".detail *");
  if (box) box.tabIndex = 0;
}

/** A leaderboard passes on the steps of the player beside this one, and the arrow keys. */
function onMessage({ source, data }) {
  if (!isFramed || source !== parent) return;
  if (data.by) playerNow()?.step(data.by);
  else playerNow()?.accompany(data.step, data.index);
}

async function start() {
  Object.assign(window, { onhashchange: followAddress, onkeydown: onKey, onpointerdown: onPress, onmessage: onMessage });
  await (placeBeforeReload ? followChoices(placeBeforeReload.choices) : followAddress());
  tellLeaderboard({ outcome: active.selected?.outcome ?? "absent", frames: playerNow()?.frames ?? 0 });
}

if (lists.length && !live) start().then(() => keepCurrent(roots, choices));
