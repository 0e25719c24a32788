// The whole of leaderboard.html: each suite's chart and pair, and its table of tasks by run.

const TASKS_SHOWN = 20;
const suites = embedded("listings").map((suite) => ({
  ...suite,
  name: suite.runs[0].suite,
  runs: suite.runs.map((run, index) => ({ ...run, number: index + 1, tasks: tasksOf(run) })),
}));

/** A task with its best and its worst run, in which it opens. Its `disagreement` is the variance of the runs' rates. */
function contrast(suite, task) {
  const having = suite.runs.filter((run) => run.tasks.has(task));
  const ranked = having.map((run) => [run, rateOf(attemptsAt(run, task))]).filter(([, rate]) => rate >= 0).sort((a, b) => b[1] - a[1]);
  const left = ranked[0]?.[0] ?? having[0];
  const right = [ranked.at(-1)?.[0], ...having, ...suite.runs].find((run) => run && run !== left) ?? left;
  const middle = mean(ranked.map(([, rate]) => rate));
  const goal = having.flatMap((run) => attemptsAt(run, task)).find((attempt) => attempt.goal)?.goal ?? "";
  return { task, goal, left, right, disagreement: +mean(ranked.map(([, rate]) => (rate - middle) ** 2)).toFixed(9) || 0 };
}

function drawCell(attempts) {
  const rate = rateOf(attempts);
  if (Number.isNaN(rate)) return set(el("td.cell.unrun", "-"), { title: "no score" });
  const causes = causesOf(attempts).map(([cause]) => cause);
  return set(el(`td.cell.${rate === 1 ? "passed" : rate ? "mixed" : "unsolved"}`, passesOf(attempts)), { title: printable(causes.join(", ")) });
}

function showTasks(suite, card, searched = "") {
  const tasks = new Set(suite.runs.flatMap((run) => [...run.tasks.keys()]));
  const all = [...tasks].map((task) => contrast(suite, task)).sort((a, b) => b.disagreement - a.disagreement);
  const search = set(el("input"), { type: "search", placeholder: "Search tasks and goals", "aria-label": "Search tasks", autocomplete: "off", value: searched });
  const [body, counted, foot] = [el("tbody"), el("span.muted"), el("div")];
  const drawRow = ({ task, goal, left, right }) => el("tr", el("td", taskLink(suite, task, left, right, task), " ", el("span.muted", goal)), suite.runs.map((run) => drawCell(attemptsAt(run, task))));
  search.oninput = () => {
    const wanted = wordsIn(search.value);
    const found = all.filter(({ task, goal }) => wanted.every((word) => `${task} ${goal}`.toLowerCase().includes(word)));
    fill(foot, drawSome(body, found, drawRow, TASKS_SHOWN));
    fill(counted, `${plural(found.length, "task")}, those on which the runs disagree most first`);
  };
  card.querySelector("table").append(body);
  card.querySelector(".needs-scripts").replaceWith(el("div.choices", search, counted));
  card.append(foot);
  search.oninput();
  return search;
}

const sections = [...document.querySelectorAll(".leaderboard")];
const views = sections.map((section, index) => {
  const [suite, card] = [suites[index], (name) => section.querySelector(name)];
  const { labels, searched } = placeBeforeReload?.choices[index] ?? {};
  if (card(".costs")) showChart(suite, card(".costs"));
  return { pair: card(".pair-of-runs") && showPair(suite, card(".pair-of-runs"), labels), search: showTasks(suite, card(".tasks"), searched) };
});

Object.assign(window, { onhashchange: followAddress, onmessage: onMessage });
if (placeBeforeReload) returnAfterReload(sections);
followAddress();
keepCurrent(sections, () => views.map(({ pair, search }) => ({ labels: [pair?.before.label, pair?.after.label], searched: search.value })));
