// The report of a run in progress: the rows of the attempts that end, and the latest step of those that are running.

const attemptAt = ([suite, task, number]) => lists.find((list) => list.suite === suite).tasks.get(task).attempts[number - 1];
let [rowsRead, running, hasStarted] = [0, [], false];

/** The rows of the attempts that have ended since the last time. */
async function readRows(total) {
  const rows = [];
  while (rowsRead + rows.length < total) {
    const [sheet, from] = [Math.floor((rowsRead + rows.length) / live.sheet), (rowsRead + rows.length) % live.sheet];
    const more = (await readBundle(`live-rows-${sheet}`)).slice(from, total - sheet * live.sheet);
    if (!more.length) break; // a resume has begun the sheets again
    rows.push(...more);
  }
  return rows;
}

function takeIn(rows, works) {
  for (const [key, row] of rows) Object.assign(attemptAt(key), { row, words: undefined }, fieldsOf(row));
  rowsRead += rows.length;
  for (const attempt of running) Object.assign(attempt, fieldsOf(attempt.row), { work: null });
  for (const work of works) work.content = JSON.stringify(work.steps); // before drawing adds to them
  running = works.map((work) => Object.assign(attemptAt(work.key), { work, goal: work.goal, outcome: "running", status: "RUNNING", cause: "", message: "" }));
}

/** Draw the list again, with the chosen row where it was on the screen. */
function redrawList(list) {
  const top = () => list.rows.querySelector(".selected")?.offsetTop;
  const [before, scrolled] = [top(), list.box.scrollTop];
  list.filters.count();
  list.arrange();
  list.drawPage(list.page);
  list.box.scrollTop = scrolled + ((scrolled && top() - before) || 0);
}

const contentOf = (attempt) => attempt?.work?.content ?? attempt?.row;

async function redrawAttempt(list) {
  const [place, height, attempt] = [placeIn(list.detail), list.detail.offsetHeight, list.selected];
  list.open(attempt, list.cursor.step);
  list.detail.style.minHeight = `${height}px`; // or the page would shrink and jump while the screen loads
  await list.drawn;
  if (list.selected === attempt) returnTo(list.detail, place);
}

function drawProgress(list, cost) {
  const total = (outcome) => list.all.filter((a) => a.outcome === outcome).length;
  const awaiting = total("awaiting");
  const { score, share, bar, done } = progressOf({ planned: list.all.length, passed: total("passed") + awaiting, unsolved: total("unsolved"), errors: total("error") });
  return [
    el("div.score.incomplete", score),
    el("p.headline", share && `Running score: ${share}`),
    bar,
    el("p.done", done, awaiting > 0 && `; ${awaiting} awaiting review`),
    el("p.muted", cost > 0 && `The run has cost ${dollars(cost)} so far.`),
  ];
}

function drawWorks(list, time) {
  const drawWork = (attempt) => {
    const { step, doing, since } = attempt.work;
    const name = button(attempt.name, () => list.bringIntoView(list.choose(attempt, true)));
    const facts = dotted(time - since < 120 ? `${Math.round(time - since)} s` : seconds(time - since), step && `step ${step}`, doing);
    return set(el("li", name, el("span.muted", facts)), { "data-key": attempt.name });
  };
  const rows = running.filter((attempt) => list.tasks.get(attempt.task.id) === attempt.task).map(drawWork);
  return rows.length ? rows : el("li.muted", "Nothing");
}

async function onNews(now, isSilent) {
  const [rows, works] = [await readRows(now?.rows ?? 0), isSilent ? [] : now.running];
  await whenReleased();
  const hasMoved = rows.length || JSON.stringify(works.map((work) => work.key)) !== JSON.stringify(running.map(({ work }) => work.key));
  const shown = lists.map((list) => contentOf(list.selected));
  takeIn(rows, works);
  lists.forEach((list, index) => {
    update(list.section.querySelector(".progress"), drawProgress(list, now?.cost));
    update(list.section.querySelector(".works"), drawWorks(list, now?.time));
    if (!hasStarted) return list.filters.count();
    if (hasMoved) redrawList(list);
    if (contentOf(list.selected) !== shown[index]) redrawAttempt(list);
    else if (list.selected) update(list.detail.querySelector(".about"), factsOf(list.selected));
  });
  fill(document.querySelector(".stopping"), !isSilent && now.stopped && `Stopping: ${now.stopped}`);
  if (!hasStarted) await start().then(() => (hasStarted = true));
}

// Until it has started, the page has no choices of its own to pass on.
if (lists.length) keepCurrent(roots, () => (hasStarted ? choices() : (placeBeforeReload?.choices ?? [{ address: location.hash }])), onNews);
