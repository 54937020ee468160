// Beside the tabs: each actor's state after the chosen event, and that event in full.

class Inspector {
  constructor(events, select) {
    Object.assign(this, { events, select });
    this.title = h("h2", { "aria-live": "polite" });
    this.states = h("ul.states", { "aria-label": "The actors' states" });
    this.fields = h(".fields");
    this.element = h("aside.card.inspector", { "aria-label": "The chosen event" },
      h(".bar", this.title), h(".scroller", { tabindex: 0 }, this.states, this.fields));
  }

  async show(index, run) {
    this.wanted = index;
    const rows = await this.events.upTo(index).catch(() => null);
    if (!rows || index !== this.wanted) return;
    // A page's first row has every actor's state, and the others only what changed.
    const states = {};
    for (const row of rows) {
      for (const [actor, changes] of Object.entries(row.states)) Object.assign((states[actor] ??= {}), changes);
    }
    const row = rows.at(-1);
    const link = run.links.findLast((one) => one.first <= index);
    fill(this.title, h("span.muted", `Event ${row.seq}`, run.links.length > 1 && ` of ${link.id}`), " ", row.type);
    fill(this.states, Object.entries(states).map(([actor, state]) =>
      h(`li.${actor === row.actor ? "acting" : ""}`, actorName(actor),
        h("div", h("b", state.phase), h("span.muted", stateDetails(state, run.times[link.first]))))));
    const cause = row.cause != null && h("button.link", { onclick: () => this.select(row.cause) },
      `event ${row.seq - (index - row.cause)}`);
    const values = [...leaves(row.fields)].filter(([, value]) => value !== null && value !== "");
    fill(this.fields, pairs([
      ["time", row.time], ["actor", row.actor], ...(cause ? [["cause", cause]] : []),
      ...values.map(([path, value]) => [path, String(value)]),
    ]));
  }
}

// A machine's times are on its own log's clock, which began at `offset`.
function stateDetails({ phase, ...state }, offset) {
  if (phase === "ended") return "";
  return Object.entries(state).flatMap(([key, value]) => {
    const name = key.replaceAll("_", " ");
    if (!value || value.length === 0) return [];
    if (key === "usage") return value.cost_usd == null ? [] : dollars(value.cost_usd);
    if (key === "deadline" || key === "last_heard") return `${name} ${clock(offset + value, 1)}`;
    if (value === true) return name;
    return `${name} ${[value].flat().join(", ").replace(/^([0-9a-f]{10})[0-9a-f]{30,}$/, "$1")}`;
  }).join(" · ");
}

function actorName(actor) {
  const known = ["supervisor", "sandbox", "expander", "agent", "fleet"].includes(actor);
  return h(`span.actor.${known ? actor : ""}`, actor);
}
