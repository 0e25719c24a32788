// The search. The rows are in the page, and the first search reads every attempt's details for the rest of its words.

/** The goal, the reason, the checks' notes and all that the agent wrote. Prompts and output would match too much. */
function storedWords(attempt, stored) {
  if (stored.problem) return "";
  const replies = stored.steps.filter(isReply).map((step) => [step.text, step.reasoning, (step.calls ?? []).map((call) => [call.name, argumentsOf(call)])]);
  const checks = areChecks(stored.details?.checks) ? Object.entries(stored.details.checks).map(([name, check]) => [name, check.note]) : [];
  const texts = [Object.values(storyOf(attempt, stored)), replies, checks].flat(Infinity).filter(Boolean);
  return [...new Set(wordsIn(texts.join(" ")))].join(" ");
}

/** Give each attempt its `words`. In the order of their bundles, so that each is read once and can then be dropped. */
async function readWords(attempts) {
  const unread = attempts.filter((attempt) => attempt.place && attempt.words === undefined);
  const bundleOf = ({ place: [id] }) => Number(/\d+$/.exec(id));
  for (const attempt of unread.sort((a, b) => bundleOf(a) - bundleOf(b))) {
    attempt.words = await detailsAt(attempt.place ?? []).then((stored) => storedWords(attempt, stored)).catch(() => "");
  }
  return unread.length > 0;
}

function hasWords(attempt, words) {
  if (!words.length) return true;
  const decisions = attempt.review?.decisions.map(({ reason }) => reason);
  const text = [attempt.name, attempt.status, attempt.cause, attempt.message, attempt.goal, attempt.categories, decisions].join(" ").toLowerCase();
  return words.every((word) => text.includes(word) || attempt.words?.includes(word));
}
