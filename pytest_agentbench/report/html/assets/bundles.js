// Data from the folder beside the page. It comes as scripts, since a page on disk may load nothing else.

const { edition, files } = document.documentElement.dataset;
const bundleName = (id) => (typeof id === "number" ? `details-${id}` : id);
/** The page's policy lets it load only what one of these makes. */
const urlMaker = (name, createScriptURL) => window.trustedTypes?.createPolicy(name, { createScriptURL }) ?? { createScriptURL };
const bundleUrls = urlMaker("bundles", (name) => `${files}/${name.replace(/[^a-z0-9-]/g, "")}.js?${name.startsWith("details-") ? edition : Date.now()}`);
const embedded = (id) => JSON.parse(document.getElementById(id)?.textContent ?? "null");
const received = new Map();

window.receiveBundle = (id, data) => received.set(bundleName(id), data);

/** What the file holds now. */
function readBundle(name) {
  const script = el("script");
  const loading = new Promise((resolve, reject) => {
    script.onload = () => resolve(received.get(name));
    script.onerror = () => reject(new Error(`Its details are in the folder ${files}, which is not beside this page.`));
  });
  document.head.append(Object.assign(script, { src: bundleUrls.createScriptURL(name) }));
  return loading.finally(() => {
    script.remove();
    received.delete(name);
  });
}

const MOST_BUNDLES_KEPT = 20;
const bundles = new Map();

/** The details at a place. Bundle 0 is in the page itself. */
async function detailsAt([id, position]) {
  if (!bundles.has(id)) bundles.set(id, id === 0 ? embedded("first-bundle") : readBundle(bundleName(id)));
  const bundle = bundles.get(id);
  if (bundles.size > MOST_BUNDLES_KEPT) bundles.delete(bundles.keys().next().value);
  return (await bundle)[position];
}
