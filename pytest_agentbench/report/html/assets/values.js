// Any JSON value, as lists and tables. Small ones are shown at once, and large ones on request.

const MOST_ENTRIES = 500;
const MOST_COLUMNS = 8;
const isNested = (value) => typeof value === "object" && value !== null;
const isRecord = (value) => isNested(value) && !Array.isArray(value);
const inline = (value) => (isNested(value) ? JSON.stringify(value, null, 1).replace(/([[{])\n *|\n *(?=[\]}])/g, "$1").replace(/\n */g, " ") : String(value));

/** A record without the fields that say nothing, at any depth. */
function withoutBlanks(record) {
  const entries = Object.entries(record).map(([key, value]) => [key, isRecord(value) ? withoutBlanks(value) : value]);
  return Object.fromEntries(entries.filter(([, value]) => value !== null && value !== "" && !(isNested(value) && !Object.keys(value).length)));
}

function drawValue(value, depth = 0) {
  if (!isNested(value)) return el("span.value", String(value));
  const [entries, isList, json] = [Object.entries(value), Array.isArray(value), JSON.stringify(value)];
  if (!entries.length || (isList && json.length < 70 && !/["{]/.test(json))) return el("span.value", inline(value));
  if (depth && !isList && json.length < 120 && entries.every(([, item]) => typeof item === "number")) {
    return entries.map(([key, item]) => el("span.pair", el("span.muted", key), ` ${item}`));
  }
  const shown = entries.slice(0, MOST_ENTRIES);
  const build = () => [(depth && drawRecords(shown, isList)) || drawEntries(shown, isList, depth + 1), entries.length > shown.length && `and ${entries.length - shown.length} more`];
  const room = isList && entries.some(([, item]) => isNested(item)) ? 300 : 4000;
  return depth === 0 || json.length < room ? build() : fold(plural(entries.length, "item"), build);
}

function drawEntries(entries, isList, depth) {
  if (isList) return el("ul", entries.map(([, item]) => el("li", drawValue(item, depth))));
  return el("dl", entries.map(([key, item]) => [el("dt", key), el("dd", drawValue(item, depth))]));
}

/** A table, if the entries are records with few fields between them. Else null. */
function drawRecords(entries, isList) {
  const columns = entries.every(([, item]) => isRecord(item)) ? [...new Set(entries.flatMap(([, item]) => Object.keys(item)))] : [];
  if (!columns.length || columns.length > MOST_COLUMNS) return null;
  const row = ([key, item]) => el("tr", !isList && el("td", key), columns.map((name) => set(el("td", inline(item[name] ?? "")), { "data-label": name })));
  return el("div.scroll", el("table", el("tr", !isList && el("th"), columns.map((name) => el("th", name))), entries.map(row)));
}
