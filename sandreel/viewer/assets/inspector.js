// Beside the tabs: each actor's state after the chosen event, and that event in full.

class Inspector {
  constructor(events, select) {
    Object.assign(this, { events, select });
    this.show = coalesced((index, run) => this.draw(index, run));
    this.title = h("h2", { "aria-live": "polite" });
    this.states = h("ul.states", { "aria-label": "The actors' states" });
    this.fields = h(".fields");
    this.element = h("aside.card.inspector", { "aria-label": "The chosen event" },
      h(".bar", this.title), h(".scroller", { tabindex: 0 }, this.states, this.fields));
  }

  async draw(index, run) {
    const rows = await this.events.upTo(index).catch(() => null);
    if (!rows) return;
    // A page's first row has every actor's state, and the others only what changed.
    const states = {};
    for (const row of rows) {
      for (const [actor, changes] of Object.entries(row.states)) {
        if (changes) Object.assign((states[actor] ??= {}), changes);
        else delete states[actor];
      }
    }
    const row = rows.at(-1);
    const link = run.links.findLast((one) => one.first <= index);
    fill(this.title, h("span.muted", `Event ${row.seq}`, run.links.length > 1 && ` of ${link.id}`), " ", row.type);
    fill(this.states, Object.entries(states).map(([actor, state]) =>
      h(`li.${actor === row.actor ? "acting" : ""}`, actorName(actor),
        h("div", h("b", state.phase), stateDetails(state, run.times[link.first])))));
    if (!this.states.hasChildNodes()) fill(this.states, empty("The states cannot be worked out from this log."));
    const cause = row.cause != null && h("button.link", { onclick: () => this.select(row.cause) },
      `event ${row.seq - (index - row.cause)}`);
    fill(this.fields, tree({ time: row.time, actor: row.actor, cause: cause || null, ...row.fields }));
  }
}

// A JSON value as nested lists, without what is empty.
function tree(value) {
  const rows = Object.entries(value).map(([key, item]) => {
    if (item === null || item === "") return null;
    if (typeof item !== "object" || item instanceof Node) {
      return h("li", h("span.muted", key), " ", item instanceof Node ? item : String(item));
    }
    const inner = tree(item);
    return inner && h("li", h("span.muted", key), inner);
  });
  return rows.some(Boolean) && h("ul", rows);
}

// These come first, in this order. What the header or the phase says already is left out.
const LEADING = ["iteration", "attempt", "open_tools", "running", "signal", "deadline", "stopping", "usage"];
const UNTOLD = ["agent", "iterations_done"];

// A machine's times are on its own log's clock, which began at `offset`.
function stateDetails({ phase, ...state }, offset) {
  if (phase === "ended") return null;
  const keys = new Set([...LEADING, ...Object.keys(state).sort()]);
  return h("p.facts", [...keys].map((key) => {
    let value = key === "usage" ? state.usage?.cost_usd : state[key];
    if (!value || value.length === 0 || UNTOLD.includes(key)) return null;
    if (key === "usage") value = dollars(value, state.usage);
    if (key === "deadline" || key === "last_heard") value = clock(offset + value, 1);
    if (typeof value === "number") value = NUMBER.format(value);
    const text = value === true ? "yes" : [value].flat().join(", ").replace(/^([0-9a-f]{10})[0-9a-f]{30,}$/, "$1");
    return h("span", h("span.muted", key.replaceAll("_", " ")), ` ${text}`);
  }));
}

function actorName(actor) {
  const known = ["supervisor", "sandbox", "landing", "expander", "agent", "gateway", "fleet"].includes(actor);
  return h(`span.actor.${known ? actor : ""}`, actor);
}
