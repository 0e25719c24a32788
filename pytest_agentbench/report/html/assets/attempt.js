// One attempt: its goal, trajectory, checks, details and files. Nothing here knows a benchmark by name.

function drawDiff(text) {
  let inHunk = false;
  const kindOf = (line) => {
    if (line.startsWith("@@")) inHunk = true;
    else if (line.startsWith("diff ")) inHunk = false;
    return inHunk ? ({ "@": "hunk", "+": "added", "-": "removed" }[line[0]] ?? "same") : "file";
  };
  return el("pre.diff", el("div", text.trimEnd().split("\n").map((line) => el(`div.${kindOf(line)}`, line || " "))));
}

function drawArtifact({ name, bytes, diff, image, text, whole }, isOpen) {
  const title = [name.replace("artifacts/", ""), el("span.muted", ` ${plural(bytes, "byte")}`)];
  if (image) return fold(title, () => screenHolder({ url: image, marks: [] }));
  if (!text) return el("p.unopened", title, bytes > 0 && el("span.muted", ", in the attempt's folder"));
  return fold(title, () => [diff ? drawDiff(text) : el("pre.output.log", text), drawWhole(whole, "file")], diff && isOpen);
}

const folderOf = (artifact) => artifact.name.split("/").slice(1, -1)[0];

/** The harness's own trials, such as a solution check. Each has a folder of files, and details of that name with a status. */
const trialsOf = (details, artifacts) => [...new Set(artifacts.map(folderOf))].filter((folder) => typeof details[folder]?.status === "string");

function drawFiles(details, artifacts, unlisted) {
  const trials = trialsOf(details, artifacts);
  const own = artifacts.filter((artifact) => !trials.includes(folderOf(artifact)));
  const drawTrial = (folder) => {
    const inside = artifacts.filter((artifact) => folderOf(artifact) === folder);
    return fold(`${folder}: ${details[folder].status}`, () => el("div.trial", drawValue(withoutBlanks(details[folder])), inside.map((artifact) => drawArtifact(artifact, false))));
  };
  return [
    own.length > 0 && [el("h4", "Files"), own.map((artifact) => drawArtifact(artifact, true))],
    unlisted > 0 && el("p.muted", `and ${unlisted} more`),
    trials.length > 0 && [el("h4", "Checks of the task, which the harness ran"), trials.map(drawTrial)],
  ];
}

const areChecks = (checks) => isRecord(checks) && Object.keys(checks).length > 0 && Object.values(checks).every((check) => Number.isFinite(check?.score));

/** Those that failed come first. A constraint's `factor` applies only if it is broken. */
function drawChecks(checks) {
  const rows = Object.entries(checks).map(([name, { score, passed = score >= 1, note, component, factor, ...others }]) => {
    const role = factor === undefined ? component : passed ? "constraint, kept" : `constraint, broken: the score is multiplied by ${factor}`;
    const facts = [role, score % 1 !== 0 && `score ${+score.toFixed(4)}`, ...Object.entries(others).map(([key, value]) => `${key} ${inline(value)}`)];
    const about = el("div", el("b", name), " ", el("span.muted", dotted(facts)), note && el("p", inline(note)));
    return el(passed ? "li.met" : "li.unmet", el("span.badge", passed ? "met" : "not met"), about);
  });
  const unmet = rows.filter((row) => row.matches(".unmet"));
  const title = unmet.length ? `Checks: ${unmet.length} of ${rows.length} not met` : "Checks: all met";
  return [el("h4", title), el("ul.checks", unmet, rows.filter((row) => !unmet.includes(row)))];
}

/** Why an episode ended, and what came of it. */
function endingOf({ ended, max_steps: limit }, { outcome, review }) {
  const endings = new Map([
    ["complete", "The agent said that the task was done"],
    ["infeasible", "The agent said that the task cannot be done"],
    ["out_of_steps", limit ? `The agent used all ${limit} of its steps` : "The agent ran out of steps"],
    ["stopped", "The agent stopped without saying that it was done"],
  ]);
  const why = endings.get(ended) ?? `The agent's turn was cut short (${ended.replaceAll("_", " ")})`;
  if (outcome === "error" || review) return `${why}.`;
  const isUnsolved = outcome === "unsolved";
  return `${why}, ${isUnsolved === (ended === "complete") ? "but" : "and"} the task's check was ${isUnsolved ? "not met" : "met"}.`;
}

/** The message, less the goal and the ending's code word, which the page gives in full. */
function reasonOf(attempt, goal, ending) {
  if (!ending || attempt.outcome !== "unsolved") return attempt.message;
  const rest = attempt.message.replace(/\(ended: \w+\)$/, "").replace(goal.replace(/\s+/g, " ").trim(), "").trim();
  return `${rest} ${ending}`.trim();
}

const drawReason = ({ outcome }, reason) => reason && el(`p.reason.${outcome}`, reason);
const drawGoal = (goal) => goal && el(goal.length > 300 ? "div.goal.long" : "div.goal", goal);

function drawPlayer(frames, goal, ending, cursor) {
  const isSaid = (step) => !step.final && !(step.source === "user" && step.text === goal);
  const close = (frame) => ending && frame === frames.at(-1) && el("p.ending", ending, frame.id !== "end" && " The screen that was scored was not kept.");
  return player(frames, (frame) => [frame.steps.filter(isSaid).map((step) => drawStep(step)), close(frame)], cursor);
}

/** What the page says of an attempt above its steps. The search knows the same words. */
function storyOf(attempt, { steps, details }) {
  const goal = [details?.goal, details?.instruction, steps.find((step) => step.source === "user")?.text].find((text) => typeof text === "string") ?? "";
  const ending = typeof details?.ended === "string" && endingOf(details, attempt);
  return { goal, ending, reason: reasonOf(attempt, goal, ending) };
}

function drawStored(attempt, stored, cursor) {
  if (stored.problem) return [drawReason(attempt, attempt.message), el("p.warning", stored.problem)];
  const { steps, artifacts, unlisted } = stored;
  const details = isRecord(stored.details) ? stored.details : {};
  const { goal, ending, reason } = storyOf(attempt, stored);
  const frames = framesOf(steps, Boolean(ending));
  const texts = new Set([goal, ...steps.map((step) => step.text)]);
  const shownElsewhere = ["categories", ...(ending && frames.length ? ["ended", "steps"] : []), areChecks(details.checks) && "checks", ...trialsOf(details, artifacts)];
  const facts = withoutBlanks(Object.fromEntries(Object.entries(details).filter(([key, value]) => !shownElsewhere.includes(key) && !texts.has(value))));
  return [
    drawReason(attempt, reason),
    drawGoal(goal),
    frames.length > 0 && drawPlayer(frames, goal, ending, cursor),
    areChecks(details.checks) && drawChecks(details.checks),
    Object.keys(facts).length > 0 && [el("h4", "Details"), drawValue(facts)],
    !frames.length && steps.length > 0 && [el("h4", "Trajectory"), drawTimeline(steps)],
    drawFiles(details, artifacts, unlisted),
  ];
}

/** The latest step of an attempt that is running. */
function drawLatest({ goal, step, steps }, cursor) {
  const frame = framesOf(steps, false).at(-1);
  cursor.step = step ? `${step}` : null;
  if (!steps.length) return el("p.muted", "It has recorded no step yet.");
  return [drawGoal(goal), el("h4", step ? `The latest step: ${step}` : "So far"), frame ? drawPlayer([frame], goal, false, cursor) : drawTimeline(steps)];
}

function drawReview({ verdict, evidence, decisions }, flagLabels) {
  const drawFlag = ([flag, lines]) => [el("p.strong", flagLabels.get(flag) ?? flag), lines.length > 0 && el("pre.output", lines.join("\n"))];
  const drawDecision = ({ state, reason, by, time }) => el("li", `${state}${by ? ` by ${by}` : ""} on ${time.slice(0, 16).replace("T", " ")} UTC: ${reason}`);
  const history = decisions.length ? el("ol", decisions.map(drawDecision)) : el("p.warning", "No gate counts this pass until it is accepted with agentbench review.");
  return el("div.review", el("h4", "Review"), el("p.muted", `The benchmark's verdict: ${verdict.status}`), Object.entries(evidence).map(drawFlag), history);
}

async function drawBody(attempt, cursor) {
  const without = (why) => [drawReason(attempt, attempt.message), why];
  if (attempt.work) return drawLatest(attempt.work, cursor);
  if (attempt.outcome === "unrun") return without(el("p.muted", "This attempt has not run."));
  if (!attempt.place) return without(el("p.muted", "No details: this report was made without the attempt's folder."));
  try {
    return drawStored(attempt, await detailsAt(attempt.place), cursor);
  } catch (problem) {
    return without(el("p.warning", `This attempt cannot be shown. ${problem.message}`));
  }
}

function factsOf(attempt) {
  const score = attempt.score !== null && `score ${+attempt.score.toFixed(4)}`;
  const figures = attempt.work ? [attempt.work.doing] : [score, seconds(attempt.seconds), dollars(attempt.cost)];
  return dotted(figures, attempt.reruns && plural(attempt.reruns, "rerun"), attempt.categories.join(", "));
}

/** Resolves once the attempt is drawn in `pane`, its first screen included. `choose(other)` goes to another repeat. */
async function drawAttempt(pane, attempt, flagLabels, cursor, choose) {
  const body = el("div.stored");
  fill(
    pane,
    el("div.title", el("h3", attempt.name, " ", drawBadge(attempt), " ", drawCause(attempt)), drawRepeats(attempt, choose)),
    el("p.muted.about", factsOf(attempt)),
    attempt.flags.map((flag) => el("p.muted", `Flag: ${flagLabels.get(flag) ?? flag}`)),
    attempt.review && drawReview(attempt.review, flagLabels),
    body,
  );
  await fill(body, await drawBody(attempt, cursor)).querySelector(".player")?.drawn;
}
