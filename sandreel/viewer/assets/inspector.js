// Beside the tabs, when asked for: each actor's state after the chosen event.

class Inspector {
  constructor(id, events, select) {
    Object.assign(this, { events, select, changes: new Pages(`run/${id}/states`) });
    this.show = coalesced((index, run) => this.draw(index, run));
    this.title = h("h2", { "aria-live": "polite" }, "Replaying the run…");
    this.states = h("ul.states");
    this.element = h("aside.inspector", { "aria-label": "The actors' states", hidden: "" },
      h(".bar", this.title), h(".scroller", { tabindex: 0 }, this.states));
  }

  async draw(index, run) {
    const [rows, changes] = await Promise.all([this.events.upTo(index), this.changes.upTo(index)]).catch(() => []);
    if (!rows?.length) return;
    // A page's first item has every actor's state, and the others only what changed.
    const states = {};
    for (const [actor, change] of changes.flatMap(Object.entries)) {
      if (change) Object.assign((states[actor] ??= {}), change);
      else delete states[actor];
    }
    const row = rows.at(-1);
    const link = run.links.findLast((one) => one.first <= index);
    const cause = row.cause != null && h("button.link", { onclick: () => this.select(row.cause, { jump: true }) },
      `event ${row.seq - (index - row.cause)}`);
    fill(this.title, h("span.muted", `After event ${row.seq}`, run.links.length > 1 && ` of ${link.id}`), " ", row.title);
    fill(this.states, Object.entries(states).map(([actor, state]) =>
      h(`li.${actor === row.actor ? "acting" : ""}`, actorName(actor),
        h("div", h("b", state.phase), stateDetails(state, run.times?.[link.first] ?? 0)))),
    !Object.keys(states).length && h("li", h("span"), "The states cannot be worked out from this log."),
    cause && h("li", h("span.muted", "cause"), h("div", cause)));
  }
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
