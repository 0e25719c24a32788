"use strict";
// Building elements. Data only ever becomes text nodes, never markup.

const TERMINAL_COLOURS = /\x1b\[[0-9;?]{0,40}[A-Za-z]/g;
const UNPRINTABLE = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\u202a-\u202e\u2066-\u2069]/g;

function printable(value) {
  const escaped = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return String(value).replace(TERMINAL_COLOURS, "").replace(UNPRINTABLE, escaped);
}

/** Replace a node's children. Lists are flattened, and null, undefined, false and "" are left out. */
function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) node.append(child instanceof Node ? child : printable(child));
  }
  return node;
}

/** As `fill`, but what has not changed stays, with its focus and its selection. `data-key` tells list items apart. */
function update(node, ...children) {
  const keyOf = (child) => child?.dataset?.key ?? child?.nodeName;
  const merge = (old, fresh) => {
    if (old instanceof Text) return old.data !== fresh.data && (old.data = fresh.data);
    for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
    const wanted = [...fresh.childNodes];
    const keys = new Set(wanted.map(keyOf));
    for (const child of [...old.childNodes]) if (!keys.has(keyOf(child))) child.remove();
    wanted.forEach((child, index) => {
      const held = old.childNodes[index] ?? null;
      keyOf(held) === keyOf(child) ? merge(held, child) : old.insertBefore(child, held);
    });
    while (old.childNodes.length > wanted.length) old.lastChild.remove();
  };
  merge(node, fill(document.createElement(node.tagName), children));
}

/** `el("p.muted", "text")` */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  return fill(node, children);
}

function set(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

function svg(tag, attributes, ...children) {
  return fill(set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), children);
}

function button(label, onclick) {
  return Object.assign(el("button", label), { onclick });
}

/** A section that opens. `build` runs when it first does. */
function fold(title, build, open = false) {
  const node = el("details", el("summary", title));
  const expand = () => node.children.length === 1 && node.append(el("div", build()));
  node.ontoggle = expand;
  node.open = open;
  if (open) expand();
  return node;
}

/** Scroll a box until a row of it shows. `scrollIntoView` would move the page too. */
function reveal(box, row) {
  const least = row.offsetTop + row.offsetHeight - box.clientHeight;
  box.scrollTop = Math.min(Math.max(box.scrollTop, least), row.offsetTop - row.offsetHeight);
}

/** Scroll the page, if need be, until a node is wholly in view. `scrollIntoView` would move a page around a frame too. */
function bringIntoView(node, margin = 0) {
  const { top, bottom } = node.getBoundingClientRect();
  scrollBy(0, Math.min(top, Math.max(bottom + margin - innerHeight, 0)));
}

/** A link to a file of the run, which opens beside the report. */
const fileLink = (label, href) => set(el("a", label), { href, target: "_blank" });

const seconds = (value) => (value === null ? "" : value < 120 ? `${value.toFixed(value < 10 ? 2 : 1)} s` : `${(value / 60).toFixed(1)} min`);
const dollars = (value) => (value === null ? "" : `$${value >= 0.0995 || !value ? value.toFixed(2) : value.toLocaleString("en", { maximumSignificantDigits: 3 })}`);
const percent = (rate) => `${(100 * rate).toFixed(1)}%`;
const dotted = (...parts) => parts.flat().filter(Boolean).join(" \u00b7 ");
const plural = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
