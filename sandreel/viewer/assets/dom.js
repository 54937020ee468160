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
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, inert(value));
  }
  element.append(...nodes(children));
  return element;
}

// Leaves the element alone if nothing would change, and else keeps the keyboard's place in it.
function fill(element, ...children) {
  const fresh = element.cloneNode(false);
  fresh.append(...nodes(children));
  if (fresh.isEqualNode(element)) return;
  const stops = () => [...element.querySelectorAll("a, button, summary")];
  const focused = document.activeElement;
  const place = stops().indexOf(focused);
  element.replaceChildren(...fresh.childNodes);
  if (place < 0) return;
  const same = focused.href && stops().find((stop) => stop.href === focused.href);
  (same || stops()[place] || stops().at(-1))?.focus({ preventScroll: true });
}

const TONES = {
  completed: "good", finished: "info", running: "live", failed: "bad", damaged: "bad",
  crashed: "bad", cancelled: "warn", "without signal": "bad",
};

// A run that is finished has an error if the signal that its prompt asked for never came.
function toneOf({ status, error }) {
  return status === "finished" && error ? "bad" : TONES[status] ?? "";
}

const KINDS = { run: "run", fleet: "fleet", sandbox: "warm sandbox" };

function badge(text, tone = TONES[text] ?? "") {
  return h(`span.badge.${tone}`, text);
}

function empty(text) {
  return h("p.empty", text);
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

function runLink(id) {
  return `#/run/${encodeURIComponent(id)}`;
}
