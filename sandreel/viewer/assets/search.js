// Search through a run's transcript and events, a few pages at a time, so typing stays smooth.

const MOST_HITS = 200;
const PAGES_AT_ONCE = 4;

class Search {
  // `jump(tab, event, entry)` shows a hit.
  constructor(jump) {
    this.jump = jump;
    this.status = h("p.empty", { role: "status" }, "Type in the box to search the transcript and every event.");
    this.hits = h("ul.hits");
    this.element = h(".scroller", this.status, this.hits);
  }

  async find(run, words) {
    const search = (this.latest = {});
    this.hits.replaceChildren();
    if (!words) return fill(this.status, "Type in the box to search the transcript and every event.");
    const pattern = new RegExp(words.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "i");
    const paths = [["transcript", run.anchors.length], ["events", run.count]].flatMap(([tab, count]) =>
      Array.from({ length: Math.ceil(count / SETTINGS.page) }, (_, number) => [tab, number]));
    const full = () => this.hits.children.length >= MOST_HITS;
    for (let done = 0; done < paths.length && !full(); done += PAGES_AT_ONCE) {
      fill(this.status, "Searching…");
      const batch = paths.slice(done, done + PAGES_AT_ONCE);
      const pages = await Promise.all(batch.map(([tab, number]) => load(`run/${run.id}/${tab}/${number}`)))
        .catch((error) => fill(this.status, error.message));
      await new Promise((wake) => setTimeout(wake));
      if (!pages || search !== this.latest) return;
      batch.forEach(([tab, number], place) => pages[place].forEach((item, offset) => {
        if (!full()) this.test(run, pattern, tab, item, number * SETTINGS.page + offset);
      }));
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
