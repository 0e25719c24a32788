// One task in two runs, side by side. Each side frames its run's own report, and the two players are kept in step.
// The address says what is open.

const dialog = document.querySelector(".beside");
const reportUrls = urlMaker("reports", (url) => `./${url}`);
const framesNow = () => [...dialog.querySelectorAll("object")];

/** What stands in for the report. An `object` shows its children if its file cannot be loaded. */
const drawAbsence = (attempt, why) => el("div.absent", el("p.warning", why), el("p", drawBadge(attempt), " ", drawCause(attempt)), el("p.goal", attempt.goal), el("p", attempt.message));

function drawFramed(suite, run, attempt) {
  const report = run.reports[attempt.place];
  if (!report) return drawAbsence(attempt, "This run has no report.html, so its steps cannot be shown.");
  const url = report + addressOf([[suite.name, attempt.name]]);
  const absence = drawAbsence(attempt, `Its steps are in ${report}, which is not there. Keep this page together with the folders of its runs.`);
  const frame = set(el("object", absence), { name: "attempt", type: "text/html", data: reportUrls.createScriptURL(url), "aria-label": printable(`${attempt.name} in ${run.label}`) });
  const link = fileLink("Open in its report", url);
  return [el("p.outdated"), Object.assign(frame, { attempt, onerror: () => link.remove() }), el("p.facts", link)];
}

/** `which` is "left" or "right". Unless the address names an attempt, it shows the first that is typical of the run. */
function drawSide(suite, place, which) {
  const side = el("div.card.side");
  const choose = (changes, focused) => {
    history.replaceState(null, "", addressOf(Object.assign(place, changes)));
    draw().querySelector(focused).focus();
  };
  const draw = () => {
    const run = suite.runs.find(({ label }) => label === place[which]);
    const attempts = attemptsAt(run, place.task);
    const typical = Math.round(rateOf(attempts));
    const shown = attempts[place[`${which}-run`] - 1] ?? attempts.find((one) => rateOf([one]) === typical) ?? attempts[0];
    const menu = runMenu(suite, `The ${which} run`, run, ({ label }) => choose({ [which]: label, [`${which}-run`]: "" }, "select"));
    const repeats = shown && drawRepeats(shown, (other) => choose({ [`${which}-run`]: attempts.indexOf(other) + 1 }, "[aria-pressed=true]"));
    return fill(side, el("div.choices", menu, repeats), shown ? drawFramed(suite, run, shown) : el("p.muted", "This run does not have the task."));
  };
  return draw();
}

function followAddress() {
  const place = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if (!place.task) return dialog.close();
  const suite = suites.find(({ name }) => name === place.suite);
  const has = (label) => suite.runs.some((run) => run.label === label);
  const isKnown = suite?.runs.some((run) => run.tasks.has(place.task)) && has(place.left) && has(place.right);
  const sides = isKnown ? el("div.sides", ["left", "right"].map((which) => drawSide(suite, place, which))) : el("p.warning", "This leaderboard has no such suite, task or run.");
  fill(dialog, el("header", el("h2", place.task), button("Close", () => dialog.close())), sides);
  if (!dialog.open) dialog.showModal();
}

/** A framed report says what it shows, each step that its reader takes, and when Escape is pressed in it. */
function onMessage({ source, data }) {
  const frame = framesNow().find((one) => one.contentWindow === source);
  if (!frame) return;
  if (data.isClosing) dialog.close();
  if (data.step) for (const other of framesNow()) if (other !== frame) other.contentWindow?.postMessage(data, "*");
  if (!data.outcome) return;
  frame.steps = data.frames;
  const isOutdated = data.outcome !== frame.attempt.outcome;
  fill(frame.previousSibling, isOutdated && "This attempt has changed since the leaderboard was made. Run agentbench compare again.").classList.toggle("warning", isOutdated);
}

/** The arrows move the longer episode, and the other follows it. */
dialog.onkeydown = (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const [longest] = framesNow().sort((a, b) => (b.steps ?? 0) - (a.steps ?? 0));
  if (by && !event.altKey && !event.metaKey && !event.target.closest("select")) longest?.contentWindow?.postMessage({ by }, "*");
};

dialog.onclose = () => {
  if (dialog.open) return; // the event comes late, and another task may have been opened
  fill(dialog);
  history.replaceState(null, "", location.href.split("#")[0]);
};
