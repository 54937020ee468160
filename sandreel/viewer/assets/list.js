// A list of any length. Each page is a block, which has rows only while it is near the view.

class LongList {
  // `draw(item, index)` makes a row, and `choose(index)` is told when the user picks one.
  constructor({ label, pages, rowHeight, draw, choose, nothing }) {
    Object.assign(this, { pages, rowHeight, draw, count: 0, current: -1, blocks: [] });
    this.near = new Set();
    this.show = coalesced((...given) => this.mark(...given));
    this.nothing = empty(nothing);
    this.element = h(".scroller.long", { tabindex: 0, role: "group", "aria-label": label }, this.nothing);
    this.element.addEventListener("keydown", (key) => {
      const step = { ArrowDown: 1, ArrowUp: -1, Home: -Infinity, End: Infinity }[key.key];
      if (key.key === "Enter" && key.target === this.element) this.element.querySelector("[aria-current] summary")?.click();
      if (!step || !this.count) return;
      key.preventDefault();
      this.element.focus({ preventScroll: true });
      choose(clamp(this.current + step, 0, this.count - 1));
    });
    this.element.addEventListener("click", (click) => {
      const row = click.target.closest("[data-index]");
      if (row) choose(Number(row.dataset.index), true);
    });
    this.observer = new IntersectionObserver(
      (changes) => changes.forEach((change) => this.move(change.target, change.isIntersecting)),
      { root: this.element, rootMargin: "600px 0px" },
    );
  }

  get atEnd() {
    const { scrollTop, clientHeight, scrollHeight } = this.element;
    return scrollTop + clientHeight >= scrollHeight - 40;
  }

  resize(count) {
    this.count = count;
    this.nothing.hidden = count > 0;
    while (this.blocks.length * SETTINGS.page < count) {
      const block = h(".block");
      block.number = this.blocks.push(block) - 1;
      this.element.append(block);
      this.observer.observe(block);
    }
    for (const block of this.blocks) {
      const rows = Math.min(SETTINGS.page, count - block.number * SETTINGS.page);
      if (!block.content && block.rows !== rows) block.style.height = `${rows * this.rowHeight}px`;
      block.rows = rows;
    }
    for (const block of this.near) this.render(block);
  }

  move(block, near) {
    if (near) {
      this.near.add(block);
      this.render(block);
    } else if (block.offsetHeight) {
      this.near.delete(block);
      if (block.content && !block.contains(document.activeElement)) this.clear(block);
    }
  }

  clear(block) {
    block.style.height = `${block.offsetHeight}px`;
    block.content = null;
    block.replaceChildren();
  }

  // Only rows that have changed are made again, so a live run does not close what is open.
  async render(block, wanted = false) {
    const items = await this.pages.page(block.number).catch(() => null);
    if (!items || !(wanted || this.near.has(block))) return;
    const before = block.getBoundingClientRect();
    const wasBlank = !block.content;
    const content = items.map((item) => JSON.stringify(item));
    items.forEach((item, offset) => {
      if (block.content?.[offset] === content[offset]) return;
      const index = block.number * SETTINGS.page + offset;
      const row = this.draw(item, index);
      row.dataset.index = index;
      row.querySelector("summary")?.setAttribute("tabindex", -1); // The list is one stop for Tab.
      if (index === this.marked) row.setAttribute("aria-current", "true");
      if (block.children[offset]) block.children[offset].replaceWith(row);
      else block.append(row);
    });
    block.content = content;
    block.style.height = "";
    // Its height was a guess. What is in sight below it must not jump.
    const view = this.element.getBoundingClientRect();
    if (wasBlank && before.top < view.top && before.bottom < view.bottom) {
      this.element.scrollTop += block.getBoundingClientRect().bottom - before.bottom;
    }
  }

  select(index, scroll, unfold = false) {
    this.current = index;
    this.show(index, scroll, unfold);
  }

  async mark(index, scroll, unfold) {
    const block = this.blocks[Math.floor(index / SETTINGS.page)];
    if (block && scroll && !block.content?.[index % SETTINGS.page]) {
      // Laying out a page takes several frames, so one that is only scrubbed past is left alone.
      await pause(50);
      if (index !== this.current) return;
      await this.render(block, true);
      // Should it never come into view, it must still be cleared.
      this.observer.unobserve(block);
      this.observer.observe(block);
    }
    this.element.querySelector("[aria-current]")?.removeAttribute("aria-current");
    this.marked = index;
    const row = block?.children[index % SETTINGS.page];
    row?.setAttribute("aria-current", "true");
    if (unfold) row?.querySelector("details")?.setAttribute("open", "");
    if (row && scroll) this.reveal(row);
  }

  reveal(row) {
    const view = this.element.getBoundingClientRect();
    const box = row.getBoundingClientRect();
    if (box.top >= view.top && box.bottom <= view.bottom) return;
    this.element.scrollTop += box.top - view.top - Math.max(0, (view.height - box.height) / 2);
  }
}
