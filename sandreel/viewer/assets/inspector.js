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
    const states = Object.assign({}, ...rows.map((row) => row.states));
    const row = rows.at(-1);
    const log = run.links.length > 1 && run.links.findLast((link) => link.first <= index).id;
    fill(this.title, h("span.muted", `After event ${row.seq}`, log && ` of ${log}`), " ", row.type);
    fill(this.states, Object.entries(states).map(([actor, { state, details }]) =>
      h(`li.${actor === row.actor ? "acting" : ""}`, actorName(actor),
        h("div", h("b", state), details && h("span.muted", details)))));
    const cause = row.cause != null && h("button.link", { onclick: () => this.select(row.cause) },
      `event ${row.seq - (index - row.cause)}`);
    const values = [...leaves(row.fields)].filter(([, value]) => value !== null && value !== "");
    fill(this.fields, pairs([
      ["time", row.time], ["actor", row.actor], ...(cause ? [["cause", cause]] : []),
      ...values.map(([path, value]) => [path, String(value)]),
    ]));
  }
}

function actorName(actor) {
  const known = ["supervisor", "sandbox", "expander", "agent", "fleet"].includes(actor);
  return h(`span.actor.${known ? actor : ""}`, actor);
}
