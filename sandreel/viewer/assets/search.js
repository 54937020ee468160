// Search through a run's transcript and events, a few pages at a time, so typing stays smooth.

const HOW_TO_SEARCH = "Type in the box to search the transcript and every event.";
const MOST_HITS = 200;
const PAGES_AT_ONCE = 20;

class Search {
  // `jump(tab, event, entry)` shows a hit.
  constructor(jump) {
    this.jump = jump;
    this.status = h("p.empty", { role: "status" }, HOW_TO_SEARCH);
    this.hits = h("ul.hits");
    this.element = h(".scroller", this.status, this.hits);
  }

  async find(run, words) {
    const search = (this.latest = {});
    this.hits.replaceChildren();
    if (!words) return fill(this.status, HOW_TO_SEARCH);
    const pattern = new RegExp(words.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
    const full = () => this.hits.children.length >= MOST_HITS;
    fill(this.status, "Searching…");
    for (const [tab, length] of [["transcript", run.anchors.length], ["events", run.count]]) {
      const pages = Math.ceil(length / SETTINGS.page);
      for (let page = 0; page < pages && !full(); page += PAGES_AT_ONCE) {
        const items = await loadPages(`run/${run.id}/${tab}`, page, Math.min(PAGES_AT_ONCE, pages - page))
          .catch((error) => fill(this.status, error.message));
        if (!items || search !== this.latest) return;
        items.forEach((item, offset) => full() || this.test(run, pattern, tab, item, page * SETTINGS.page + offset));
      }
    }
    const count = this.hits.children.length;
    fill(this.status, full() ? `The first ${count} results.` : `${plural(count, "result")}.`);
  }

  test(run, pattern, tab, item, index) {
    const isEvent = tab === "events";
    const at = isEvent ? index : item.at;
    if (at >= run.count) return;
    const texts = isEvent
      ? [item.type, ...[...leaves(item.fields)].map(([, value]) => value)]
      : [item.text, item.result, item.title];
    const found = pattern.exec(texts.find((text) => typeof text === "string" && pattern.test(text)) ?? "");
    if (!found) return;
    const end = found.index + found[0].length;
    this.hits.append(h("li", h("button", { onclick: () => this.jump(tab, at, isEvent ? null : index) },
      h("span.time", clock(run.times[at])),
      h("b", isEvent ? item.type : item.title || item.kind),
      h("code", found.input.slice(Math.max(0, found.index - 40), found.index), h("mark", found[0]),
        found.input.slice(end, end + 160)))));
  }
}
