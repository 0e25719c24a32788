// Tasks and their attempts, as both pages embed them.

const OUTCOMES = { running: "Running", awaiting: "Awaits review", unsolved: "Unsolved", error: "Infra error", unrun: "Not run", passed: "Passed" };
const isPass = ({ outcome }) => outcome === "passed" || outcome === "awaiting";
const isScored = (attempt) => isPass(attempt) || attempt.outcome === "unsolved";

function fieldsOf([outcome, status, score, seconds, cost, reruns, message, flags, place, review, cause, steps, goal]) {
  return { outcome, status, score, seconds, cost, reruns, message, flags, place, review, cause, steps, goal };
}

/** A listing's tasks, by ID. */
function tasksOf(listing) {
  const taskOf = ([id, categories, rows]) => {
    const task = { id, categories };
    task.attempts = rows.map((row, index) => ({ task, row, name: index ? `${id}-run${index + 1}` : id, categories, ...fieldsOf(row) }));
    return [id, task];
  };
  return new Map(listing.tasks.map(taskOf));
}

/** Each cause with its number of attempts, commonest first. */
function causesOf(attempts) {
  const counts = new Map();
  for (const { cause } of attempts) if (cause) counts.set(cause, (counts.get(cause) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}

const wordsIn = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);
const drawBadge = ({ outcome, status }) => el(`span.badge.${outcome}`, outcome === "awaiting" ? "AWAITS REVIEW" : status);
const drawCause = ({ cause }) => cause && el("span.cause", cause);

/** A button for each repeat of the attempt's task, in the colour of its outcome. */
function drawRepeats(shown, choose) {
  const drawOne = (attempt, index) => {
    const attributes = { class: attempt.outcome, title: printable(dotted(attempt.status, attempt.cause)), "aria-label": `Repeat ${index + 1}`, "aria-pressed": attempt === shown };
    return set(button([index + 1, isScored(attempt) && (isPass(attempt) ? " \u2713" : " \u2717")], () => choose(attempt)), attributes);
  };
  return shown.task.attempts.length > 1 && el("div.repeats", shown.task.attempts.map(drawOne));
}
