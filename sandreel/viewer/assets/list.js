// A list of any length. Each page is a block, which has rows only while it is near the view.
//
// The list either follows its end or holds one row still. Only the user's scrolling changes which,
// so rows that grow, arrive or are drawn late never move what is being read.

class LongList {
  // `draw(item, row)` makes a row. `choose(index)` and `moved()` are told what the user does.
  constructor({ label, pages, rowHeight, draw, choose, moved, nothing }) {
    Object.assign(this, { pages, rowHeight, draw, moved, count: 0, current: -1, blocks: [], top: 0 });
    this.anchor = { at: 0, offset: 0 }; // Null while it follows.
    this.near = new Set();
    this.folds = new Map();
    this.search = null;
    this.nothing = h("p.empty", { hidden: "" }, nothing);
    this.rows = h(".rows");
    this.scroller = h(".scroller.long", { tabindex: 0, role: "group", "aria-label": label }, this.nothing, this.rows);
    this.toEnd = h("button.to-end", { hidden: "", onclick: () => this.goTo(null) });
    this.element = h(".list", this.scroller, this.toEnd);
    this.scroller.addEventListener("scroll", () => this.noteScrolling(), { passive: true });
    this.scroller.addEventListener("keydown", (key) => this.press(key, choose));
    this.scroller.addEventListener("click", (click) => {
      const row = click.target.closest("[data-index]");
      if (row && !click.target.closest("a, button")) choose(Number(row.dataset.index), true);
    }, { capture: true });
    this.observer = new IntersectionObserver(
      (changes) => changes.forEach((change) => this.move(change.target, change.isIntersecting)),
      { root: this.scroller, rootMargin: "800px 0px" },
    );
    new ResizeObserver(() => this.settle()).observe(this.scroller);
  }

  press(key, choose) {
    const step = { ArrowDown: 1, ArrowUp: -1, Home: -Infinity, End: Infinity }[key.key];
    if (key.key === "Enter" && key.target === this.scroller) this.row(this.current)?.querySelector("summary")?.click();
    if (!step || !this.count) return;
    key.preventDefault();
    this.scroller.focus({ preventScroll: true });
    choose(this.beside(step));
    if (key.key === "End") this.goTo(null);
  }

  // The row that many after the chosen one. With none chosen, it goes by what is in sight.
  beside(step) {
    const from = this.current >= 0 ? this.current : this.anchor ? this.anchor.at - Math.sign(step) : this.count;
    return clamp(from + step, 0, this.count - 1);
  }

  row(index) {
    return this.blocks[Math.floor(index / SETTINGS.page)]?.children[index % SETTINGS.page];
  }

  get atEnd() {
    const { scrollTop, clientHeight, scrollHeight } = this.scroller;
    return scrollTop + clientHeight >= scrollHeight - 4;
  }

  noteScrolling() {
    const { scrollTop, clientHeight } = this.scroller;
    if (Math.abs(scrollTop - this.top) < 1 || !clientHeight) return;
    this.top = scrollTop;
    this.anchor = this.atEnd ? null : this.firstInSight();
    this.showButton();
    this.moved();
  }

  firstInSight() {
    const edge = this.scroller.getBoundingClientRect().top;
    const reaches = (element) => element.getBoundingClientRect().bottom > edge + 1;
    const block = this.blocks.find(reaches) ?? this.blocks.at(-1);
    const { top, height } = block.getBoundingClientRect();
    const row = block.items ? [...block.children].findIndex(reaches) : Math.floor(((edge - top) / height) * block.size);
    const at = block.number * SETTINGS.page + clamp(row, 0, block.size - 1);
    return { at, offset: Math.round(-this.distanceTo(at)) };
  }

  // From the top of the view to that of a row, which is estimated if the row is not drawn.
  distanceTo(index) {
    const edge = this.scroller.getBoundingClientRect().top;
    if (this.row(index)) return this.row(index).getBoundingClientRect().top - edge;
    const block = this.blocks[Math.floor(index / SETTINGS.page)];
    const { top, height } = block.getBoundingClientRect();
    return top + (height * (index % SETTINGS.page)) / block.size - edge;
  }

  settle() {
    const { scroller, anchor } = this;
    if (!this.count || !scroller.clientHeight) return;
    const by = anchor && anchor.at < this.count ? this.distanceTo(anchor.at) + anchor.offset : scroller.scrollHeight;
    if (Math.abs(by) >= 1) scroller.scrollTop += by;
    this.top = scroller.scrollTop;
    this.showButton();
  }

  showButton() {
    this.toEnd.hidden = !this.anchor || (this.atEnd && !this.live);
    fill(this.toEnd, this.live ? "Follow" : "To the end");
  }

  // Every change to the rows goes through here.
  change(work) {
    this.noteScrolling();
    work();
    this.settle();
  }

  goTo(anchor) {
    this.change(() => (this.anchor = anchor));
    this.moved();
  }

  update(count, live) {
    this.change(() => {
      Object.assign(this, { count, live });
      this.nothing.hidden = count > 0;
      while (this.blocks.length * SETTINGS.page < count) {
        const block = h(".block");
        block.number = this.blocks.push(block) - 1;
        this.rows.append(block);
        this.observer.observe(block);
      }
      for (const block of this.blocks) {
        const size = Math.min(SETTINGS.page, count - block.number * SETTINGS.page);
        if (!block.items && block.size !== size) block.style.height = `${size * this.rowHeight}px`;
        block.size = size;
      }
    });
    this.pages.forget();
    for (const block of this.blocks) if (block.items || this.near.has(block)) this.render(block);
  }

  move(block, near) {
    if (near) {
      this.near.add(block);
      this.render(block);
      return;
    }
    if (!this.near.delete(block)) return;
    const held = this.blocks[Math.floor(this.anchor?.at / SETTINGS.page)];
    const idle = (one) => one.items && one !== held && !this.near.has(one) && !isSelected(one);
    this.change(() => {
      for (const far of this.blocks.filter(idle)) {
        far.style.height = `${far.getBoundingClientRect().height}px`;
        far.items = null;
        far.replaceChildren();
      }
    });
  }

  async render(block, wanted = false) {
    const request = (block.request = this.pages.page(block.number));
    const items = await request.catch(() => null);
    if (request !== block.request) return wanted && this.render(block, true);
    if (!items || !(wanted || block.items || this.near.has(block))) return;
    this.change(() => {
      const known = block.items ?? [];
      block.items = items.slice(0, block.size);
      block.items.forEach((item, offset) => {
        const same = item === known[offset] || JSON.stringify(item) === JSON.stringify(known[offset]);
        if (!same) this.drawRow(block.number * SETTINGS.page + offset);
      });
      block.style.height = "";
    });
  }

  async drawPlace() {
    const block = this.blocks[Math.floor(this.anchor?.at / SETTINGS.page)] ?? this.blocks.at(-1);
    if (block) await this.render(block, true);
  }

  drawRow(index) {
    const block = this.blocks[Math.floor(index / SETTINGS.page)];
    const item = block?.items?.[index % SETTINGS.page];
    if (!item) return;
    const hit = this.search?.hit?.row === index ? this.search.hit : null;
    // A fold keeps the state in which it was seen, or to which the user put it.
    const foldOf = (path, byDefault) => {
      const key = `${index}${path}`;
      if (byDefault && !this.folds.has(key)) this.folds.set(key, true);
      const toggle = (open) => this.toggle(index, key, open);
      return { key, open: this.folds.get(key) ?? false, toggle, eager: Boolean(hit), tabindex: path ? 0 : -1 }; // Arrows reach the rows.
    };
    const fresh = this.draw(item, foldOf);
    fresh.dataset.index = index;
    if (index === this.current) fresh.setAttribute("aria-current", "true");
    if (this.search?.pattern) markMatches(fresh, this.search.pattern, hit?.nth);
    const old = this.row(index);
    if (old) match(old, fresh);
    else block.append(fresh);
  }

  // Whoever opens a fold wants to read it, so the list stops following.
  toggle(index, key, open) {
    this.change(() => {
      this.anchor = { at: index, offset: -this.distanceTo(index) };
      this.folds.set(key, open);
      this.drawRow(index);
    });
    this.moved();
  }

  redraw() {
    this.change(() => {
      for (const block of this.blocks) block.items?.forEach((_, offset) => this.drawRow(block.number * SETTINGS.page + offset));
    });
  }

  mark(index) {
    this.row(this.current)?.removeAttribute("aria-current");
    this.current = index;
    this.row(index)?.setAttribute("aria-current", "true");
  }

  // Brings a row into sight, and with it the search's current match, if it has that.
  async reveal(index, { unfold = false } = {}) {
    const block = this.blocks[Math.floor(index / SETTINGS.page)];
    const mine = (this.revealing = {});
    if (!block || index >= this.count) return;
    const view = this.scroller.clientHeight;
    const [top, height] = [this.distanceTo(index), this.row(index)?.offsetHeight ?? Infinity];
    const shown = top >= 0 && top + height <= view;
    const offset = shown ? top : top > 0 && top < view + 100 && height < view ? view - height - 8 : view / 4;
    this.goTo({ at: index, offset: -Math.round(offset) });
    if (!this.row(index)) {
      // Laying out a page takes several frames, so one that is only scrubbed past is left alone.
      await pause(30);
      if (mine === this.revealing) await this.render(block, true);
      if (mine !== this.revealing || !this.row(index)) return;
    }
    this.change(() => {
      if (unfold) this.folds.set(`${index}`, true);
      this.drawRow(index);
      const found = () => this.row(index).querySelector("mark.current");
      for (let inner = found(); inner && inner !== block; inner = inner.parentNode) {
        if (inner.dataset.fold && !inner.firstChild.contains(found())) this.folds.set(inner.dataset.fold, true);
      }
      this.drawRow(index);
    });
    const found = this.row(index).querySelector("mark.current");
    if (found) scrollWithin(found, this.scroller);
    this.noteScrolling();
  }
}

// Unlike `scrollIntoView`, it leaves the page itself where it is.
function scrollWithin(element, outermost) {
  for (let box = element.parentNode; box !== outermost.parentNode; box = box.parentNode) {
    const [inner, outer] = [element.getBoundingClientRect(), box.getBoundingClientRect()];
    if (inner.top < outer.top || inner.bottom > outer.bottom) box.scrollTop += inner.top - outer.top - outer.height / 2;
    if (inner.left < outer.left || inner.right > outer.right) box.scrollLeft += inner.left - outer.left - outer.width / 2;
  }
}
