"use strict";
// Names and content only ever become text nodes.

const $ = (selector) => document.querySelector(selector);

function having(made, attributes) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function shape(tag, attributes, ...children) {
  const made = having(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  made.append(...children);
  return made;
}

const keyed = (key, made) => having(made, { "data-key": key });

// Changes the nodes that are there and keeps them, so that the focus, a selection and a click
// that has begun all survive a poll. A node stays with its key; the others match in order.
function fill(parent, children) {
  const kind = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const spare = [...parent.childNodes];
  const kept = children.map((child) => {
    const index = spare.findIndex((old) => kind(old) === kind(child));
    return index < 0 ? child : update(spare.splice(index, 1)[0], child);
  });
  spare.forEach((old) => old.remove());
  const focused = document.activeElement;
  kept.forEach((node, i) => {
    if (parent.childNodes[i] !== node) parent.insertBefore(node, parent.childNodes[i] ?? null);
  });
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
}

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old.nodeType === Node.TEXT_NODE) return Object.assign(old, { data: fresh.data });
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  fill(old, [...fresh.childNodes]);
  return old;
}

const UNKNOWN = "unknown";
const count = (n) => (n === null ? UNKNOWN : Math.round(n).toLocaleString("en"));

function size(bytes) {
  if (bytes === null) return UNKNOWN;
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

const duration = (seconds) => (seconds === null ? UNKNOWN : `${count(Math.ceil(seconds))} s`);
