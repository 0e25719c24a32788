// The leaderboard of an experiment in progress. The variants keep their order, since a running score ranks nothing.

function stateOf({ isStored, isSettled, stopped, running }, isDone, isSilent) {
  const held = running.find(([, isHeld]) => isHeld);
  if (isStored) return ["unrun", "stored", "It does not run this time."];
  if (isSettled && !isDone) return ["unrun", "settled", "More attempts would not change its verdict."];
  if (stopped && !isDone) return ["error", "stopped", stopped];
  if (isDone && !running.length) return ["passed", "finished"];
  if (isSilent) return ["error", "silent"];
  if (held) return ["error", "held up", held[0]];
  return running.length ? ["running", "running", `${plural(running.length, "attempt")} under way`] : ["unrun", "waiting", "for its turn"];
}

function drawVariant(variant, isSilent) {
  const { score, share, bar, done, isDone } = progressOf(variant);
  const [tone, state, more] = stateOf(variant, isDone, isSilent);
  const link = set(el("a", variant.name), { href: `${encodeURIComponent(variant.name)}/report.html` });
  const cells = [
    el("td.who-ran", el("b", link)),
    el("td.state", el(`span.badge.${tone}`, state), " ", el("span.muted", more)),
    el("td.done", bar, el("div.facts", done)),
    set(el("td.figure.result", score), { title: share || "", "data-label": "running score" }),
    set(el("td.figure", variant.cost > 0 && dollars(variant.cost)), { "data-label": "cost" }),
  ];
  return set(el("tr", cells), { "data-key": variant.name });
}

let hasStarted = false;

async function onNews(now, isSilent) {
  if (now) update(document.querySelector(".variants tbody"), now.variants.map((variant) => drawVariant(variant, isSilent)));
  if (placeBeforeReload && !hasStarted) returnAfterReload([]);
  hasStarted = true;
}

keepCurrent([], () => [], onNews);
