// Any two runs of a leaderboard: the verdict, the tasks that one broke or fixed, and how the causes moved.

const attemptsAt = (run, task) => run.tasks.get(task)?.attempts ?? [];
const rateOf = (attempts) => attempts.filter(isPass).length / attempts.filter(isScored).length; // NaN with no score
const passesOf = (attempts) => `${attempts.filter(isPass).length}/${attempts.filter(isScored).length}`;
const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
const addressOf = (place) => `#${new URLSearchParams(place)}`;
const taskLink = (suite, task, left, right, text) => set(el("a", text), { href: addressOf({ suite: suite.name, task, left: left.label, right: right.label }) });
const drawNumber = ({ number, label }) => set(el("span.number", number), { title: printable(label) });

function runMenu(suite, label, chosen, onchange) {
  const options = suite.runs.map((run) => new Option(printable(`${run.number}. ${run.label}`), run.label, false, run === chosen));
  const select = set(el("select", options), { "aria-label": label, autocomplete: "off" });
  return Object.assign(select, { onchange: () => onchange(suite.runs[select.selectedIndex]) });
}

/** Fill `holder` with the first items, and keep a button that shows twice as many. */
function drawSome(holder, items, draw, most) {
  const more = button("Show more", () => drawMost(2 * holder.children.length));
  const drawMost = (number) => {
    fill(holder, items.slice(0, number).map(draw));
    more.hidden = items.length <= number;
  };
  drawMost(most);
  return more;
}

/** Each task that both runs have a score at, with its two pass rates. */
function changesOf(before, after) {
  const changes = [...before.tasks.values()].map((task) => ({ task, was: rateOf(task.attempts), is: rateOf(attemptsAt(after, task.id)) }));
  return changes.filter(({ was, is }) => was >= 0 && is >= 0);
}

/** The largest changes come first, each with the causes in the run that did worse. */
function drawChanged(suite, title, changes, before, after) {
  const drawOne = ({ task, was, is }) => {
    const [old, now] = [task.attempts, attemptsAt(after, task.id)];
    const passes = old.length + now.length > 2 ? ` (${passesOf(old)} to ${passesOf(now)})` : "";
    const causes = causesOf(is < was ? now : old).map(([cause]) => cause);
    return el("li", taskLink(suite, task.id, before, after, task.id + passes), " ", el("span.muted", causes.join(", ")));
  };
  const list = el("ul.changed");
  const more = drawSome(list, changes.sort((a, b) => Math.abs(b.is - b.was) - Math.abs(a.is - a.was)), drawOne, 6);
  return el(`div.${title.toLowerCase()}`, el("h3", `${title} (${changes.length})`), list, more);
}

/** Each cause's attempts at the tasks that both runs have a score at, and the change in its share of all attempts there. */
function drawCauses(changes, before, after) {
  const scored = [before, after].map((run) => changes.flatMap(({ task }) => attemptsAt(run, task.id).filter(isScored)));
  const [old, now] = scored.map((attempts) => new Map(causesOf(attempts)));
  const rowOf = (cause, was = old.get(cause) ?? 0, is = now.get(cause) ?? 0) => ({ cause, was, is, points: 100 * (is / scored[1].length - was / scored[0].length) });
  const rows = [...new Set([...old.keys(), ...now.keys()])].map((cause) => rowOf(cause)).sort((a, b) => b.points - a.points);
  const drawRow = ({ cause, was, is, points }) => el("tr", el("td", cause), [was, is, `${points > 0 ? "+" : ""}${points.toFixed(1)}`].map((figure) => el("td.figure", figure)));
  const head = el("tr", el("th", "cause"), [drawNumber(before), drawNumber(after), "points"].map((title) => el("th.figure", title)));
  return rows.length > 0 && el("table.shifts", head, rows.map(drawRow));
}

function drawPair(suite, before, after) {
  if (before === after) return el("p.muted", "Choose two different runs.");
  const [, , verdicts] = suite.verdicts.find(([one, other]) => one === before.label && other === after.label);
  const changes = changesOf(before, after);
  return [
    verdicts.map(({ text, tone }) => el(`p.verdict.${tone}`, text)),
    el("div.changes", drawChanged(suite, "Broken", changes.filter(({ was, is }) => is < was), before, after), drawChanged(suite, "Fixed", changes.filter(({ was, is }) => is > was), before, after)),
    drawCauses(changes, before, after),
  ];
}

/** It starts on the baseline and the best of the other runs. Returns the pair, which it keeps current. */
function showPair(suite, card, labels = []) {
  const named = (label) => suite.runs.find((run) => run.label === label);
  const before = named(labels[0]) ?? named(suite.baseline);
  const pair = { before, after: named(labels[1]) ?? suite.runs.find((run) => run !== before) };
  const body = el("div");
  const draw = () => fill(body, drawPair(suite, pair.before, pair.after));
  const menu = (side, label) => runMenu(suite, label, pair[side], (run) => draw((pair[side] = run)));
  card.lastElementChild.replaceWith(el("div.choices", menu("after", "Run"), "against", menu("before", "Baseline")), draw());
  return pair;
}
