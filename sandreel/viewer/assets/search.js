// Search in one of a run's lists. It reads the text as the page shows it, without colours or markup.

const PAGES_AT_ONCE = 40;

// In the order of the row's `.text` elements.
function textsOf({ title, line, parts = [], steps = [] }) {
  return [title && inert(title), line && textOfTree(["", ...line]), ...parts.map(textOfTree)]
    .filter(Boolean).concat(steps.flatMap(textsOf));
}

// Wraps each match in a mark. One that crosses colours gets several.
function markMatches(row, pattern, current) {
  let number = 0;
  for (const element of row.querySelectorAll(".text")) {
    const matches = [...element.textContent.matchAll(pattern)];
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    const pieces = [];
    while (matches.length && walker.nextNode()) pieces.push(walker.currentNode);
    let [start, next] = [0, 0];
    for (const piece of pieces) {
      const end = start + piece.length;
      const parts = [];
      let done = start;
      for (; next < matches.length && matches[next].index < end; next++) {
        const { index, 0: found } = matches[next];
        const [from, to] = [Math.max(index, start), Math.min(index + found.length, end)];
        parts.push(piece.data.slice(done - start, from - start),
          h(`mark.${number + next === current ? "current" : ""}`, piece.data.slice(from - start, to - start)));
        done = to;
        if (index + found.length > end) break;
      }
      if (parts.length) piece.replaceWith(...parts, piece.data.slice(done - start));
      start = end;
    }
    number += matches.length;
  }
}

class Search {
  // `changed()` is told whenever the results are others.
  constructor(path, changed) {
    Object.assign(this, { path, changed, query: "", pattern: null, hit: null, count: 0, settled: 0 });
    this.texts = []; // Of each row. They are kept, so that only the first search waits for them.
    this.counts = []; // Of each row's matches.
    this.read = coalesced(() => this.readRest());
  }

  get busy() {
    return this.counts.length < this.count;
  }

  // The rows from the `settled` of the last call on may have changed since.
  update(count, settled) {
    const kept = this.settled - (this.settled % SETTINGS.page);
    this.stale = Math.min(this.stale ?? Infinity, kept);
    Object.assign(this, { count, settled });
    if (this.pattern) this.read();
  }

  find(query) {
    if (query === this.query) return;
    const literal = inert(query).replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+");
    Object.assign(this, { query, hit: null, pattern: query.trim() ? new RegExp(literal, "gi") : null });
    this.counts = this.pattern ? this.texts.map((texts) => this.countIn(texts)) : [];
    if (this.pattern) this.read();
  }

  countIn(texts) {
    return texts.reduce((sum, text) => sum + (text.match(this.pattern)?.length ?? 0), 0);
  }

  async readRest() {
    let first = Math.min(this.stale ?? Infinity, this.texts.length);
    for (this.stale = null, first -= first % SETTINGS.page; first < this.count; first += PAGES_AT_ONCE * SETTINGS.page) {
      const pages = Math.min(PAGES_AT_ONCE, Math.ceil((this.count - first) / SETTINGS.page));
      const items = await loadPages(this.path, first / SETTINGS.page, pages).catch(() => null);
      if (!items) return void (this.stale = first);
      items.slice(0, this.count - first).forEach((item, offset) => {
        this.texts[first + offset] = textsOf(item);
        if (this.pattern) this.counts[first + offset] = this.countIn(this.texts[first + offset]);
      });
      this.changed();
    }
  }

  // How many matches there are before that row.
  before(row) {
    let sum = 0;
    for (let index = 0; index < Math.min(row, this.counts.length); index++) sum += this.counts[index];
    return sum;
  }

  // The match that many after the current one, round the ends.
  step(by) {
    const total = this.before(Infinity);
    if (!total) return null;
    let nth = ((this.hit ? this.before(this.hit.row) + this.hit.nth + by : Math.min(by, 0)) + total) % total;
    let row = 0;
    while (nth >= this.counts[row]) nth -= this.counts[row++];
    return { row, nth };
  }

  get status() {
    if (!this.pattern) return "";
    const total = this.before(Infinity);
    if (!total) return this.busy ? "Searching…" : "No match";
    const place = this.hit && this.counts[this.hit.row] ? `${NUMBER.format(this.before(this.hit.row) + this.hit.nth + 1)} of ` : "";
    return `${place}${NUMBER.format(total)}${this.busy ? "+" : ""}`;
  }
}
