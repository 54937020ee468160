// Making elements. Text only ever becomes a text node: nothing here parses markup.

// Controls, direction marks and invisible characters can hide or reorder text, so they are spelled out.
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

function inert(text) {
  return String(text).replaceAll("\r\n", "\n").replace(UNSEEN, (char) => {
    const code = char.codePointAt(0);
    if (code < 0x20) return String.fromCharCode(0x2400 + code);
    return `⟨U+${code.toString(16).toUpperCase().padStart(4, "0")}⟩`;
  });
}

function nodes(children) {
  return children.flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : inert(child)));
}

// h("a.card", {href, onclick}, "text", child, [more]). Empty children are left out.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null) continue;
    if (name.startsWith("on")) element[name] = (event) => void value(event); // A false would cancel it.
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, inert(value));
  }
  for (const child of nodes(children)) element.append(child);
  return element;
}

// The server gives Markdown, code and diffs as trees. These have nothing that loads or runs.
const TREE_TAGS = /^(div|span|p|pre|code|h[3-6]|[ou]l|li|blockquote|hr|em|strong|s|table|thead|tbody|t[rhd])(\.|$)/;

function fromTree(node) {
  if (typeof node === "string") return node;
  const [selector, ...children] = node;
  const { start, "data-gutter": gutter } = children[0]?.constructor === Object ? children.shift() : {};
  return h(TREE_TAGS.test(selector) ? selector : "span", { start, "data-gutter": gutter }, children.map(fromTree));
}

// The text of the element that `fromTree` makes.
function textOfTree(node) {
  if (typeof node === "string") return inert(node);
  return Array.isArray(node) ? node.slice(1).map(textOfTree).join("") : "";
}

// Gives the element these children. What is there already stays, and only its differences change,
// so that a live page keeps the user's selection, focus and half-made click.
function fill(element, ...children) {
  const fresh = document.createDocumentFragment();
  for (const child of nodes(children)) fresh.append(child);
  matchChildren(element, fresh);
}

// Children are paired by their `data-key`, or else by their place.
function matchChildren(element, fresh) {
  const keyOf = (node) => node.dataset?.key;
  const wanted = [...fresh.childNodes];
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const child of [...element.children].filter(keyOf)) {
    if (keys.has(keyOf(child))) keyed.set(keyOf(child), child);
    else child.remove();
  }
  let here = element.firstChild;
  const dropUpTo = (end) => {
    while (here !== end) {
      const dropped = here;
      here = here.nextSibling;
      dropped.remove();
    }
  };
  for (const node of wanted) {
    const alike = here?.nodeName === node.nodeName && !keyOf(here);
    const old = keyOf(node) ? keyed.get(keyOf(node)) : alike && here;
    keyed.delete(keyOf(node));
    // To move an element would end its use, so the others move round it.
    if (old && old !== here && old.parentNode && inUse(old)) dropUpTo(old);
    if (old && old === here) here = here.nextSibling;
    else element.insertBefore(old || node, here);
    if (old) match(old, node);
  }
  dropUpTo(null);
}

function inUse(element) {
  return element.matches(":hover, :focus-within") || isSelected(element);
}

function isSelected(element) {
  return !getSelection().isCollapsed && getSelection().containsNode(element, true);
}

function match(old, fresh) {
  if (old instanceof Text) {
    if (!fresh.data.startsWith(old.data)) old.data = fresh.data;
    else if (fresh.length > old.length) old.appendData(fresh.data.slice(old.length));
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText; // The policy forbids the attribute.
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  if (!fresh.dataset.filledApart) matchChildren(old, fresh);
}

// `body` is a function, which is called only if the fold is open or `eager`.
function fold({ open, toggle, eager = false, tabindex }, summary, body) {
  const onclick = (click) => {
    click.preventDefault();
    if (!isSelected(click.currentTarget)) toggle(!open);
  };
  return h("details", { open: open ? "" : null }, h("summary", { onclick, tabindex }, summary), (open || eager) && body());
}

function badge(text, tone = "") {
  return h(`span.badge.${tone}`, text);
}

function empty(text) {
  return h("p.empty", prose(text));
}

// Sandreel's own messages quote commands and settings in backticks.
function prose(text) {
  return text.split(/`([^`\n]+)`/).map((part, number) => (number % 2 ? h("code", part) : part));
}

function pairs(rows) {
  return h("dl.pairs", rows.map(([name, value]) => h("div", h("dt", name), h("dd", value))));
}

function figures(rows) {
  return h("dl.figures", rows.map(([name, value]) => h("div", h("dt", name), h("dd", value))));
}

let copied = null;

// What is copied is what is shown, with no control character that a terminal would act on.
function command(text) {
  const onclick = async ({ currentTarget: button }) => {
    const done = await navigator.clipboard?.writeText(inert(text)).then(() => true, () => false);
    if (!done) return getSelection().selectAllChildren(button.previousSibling);
    copied = text;
    fill(button, "Copied");
    await pause(2000);
    if (copied === text) copied = null;
    fill(button, "Copy");
  };
  return h("span.command", h("code", text), h("button", { onclick, title: "Copy the command" }, copied === text ? "Copied" : "Copy"));
}

// The server gives only an http or https address here, and never one that an agent wrote.
function pullRequestLink(url) {
  const number = /\/(\d+)\/?$/.exec(url)?.[1];
  return h("a", { href: url, target: "_blank", rel: "noopener noreferrer", title: url }, `Pull request${number ? ` #${number}` : ""}`);
}

function addedAndRemoved(added, removed) {
  return h("span.counts", h("span.ink-green", `+${NUMBER.format(added)}`), " ", h("span.ink-red", `−${NUMBER.format(removed)}`));
}
