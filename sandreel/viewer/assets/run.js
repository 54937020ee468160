// One run, warm sandbox or fleet: #/run/ID/TAB, with the search, the chosen event and the place.

const TABS = {
  runs: "Runs", comparison: "Comparison", transcript: "Transcript", changes: "Changes", why: "Why", hosts: "Hosts",
  events: "Events", details: "Details",
};

class RunPage {
  constructor(main, signal, id) {
    Object.assign(this, { main, id, signal, cursor: null, opened: new Set() });
    this.address = new AddressKeeper(() => this.describe(), signal);
    const select = (...given) => this.select(...given);
    const events = new Pages(`run/${id}/events`);
    this.timeline = new Timeline({ select, folded: (folded) => this.arrange({ folded }) }, signal);
    this.inspector = new Inspector(id, events, select);
    this.changes = new ChangesPanel(id);
    const fileLink = (path) => h("button.link", { onclick: () => this.showFile(path) }, `See ${path.split("/").at(-1)} under Changes`);
    const moved = () => this.address.replace();
    this.lists = {
      transcript: new LongList({
        label: "Transcript", pages: new Pages(`run/${id}/transcript`), rowHeight: 32, nothing: "Nothing has been said.", moved,
        draw: (entry, foldOf) => transcriptRow(entry, foldOf, fileLink),
        choose: (entry, clicked) => this.chooseEntry(entry, !clicked),
      }),
      comparison: new LongList({
        label: "Comparison", pages: new Pages(`run/${id}/comparison`), rowHeight: 110, nothing: "There is nothing to compare.", moved,
        draw: (pair, foldOf) => comparisonRow(pair, foldOf, fileLink),
        choose: (index, clicked) => this.choosePair(index, !clicked),
      }),
      events: new LongList({
        label: "Events", pages: events, rowHeight: 26, nothing: "There are no events.", moved, draw: eventRow,
        choose: (index, clicked) => this.select(index, { scroll: !clicked }),
      }),
    };
    for (const [name, list] of Object.entries(this.lists)) {
      const source = name === "transcript" && SETTINGS.served ? "text" : name;
      list.search = new Search(`run/${id}/${source}`, () => this.showResults());
    }
    this.loadTimeline = coalesced(() => this.fetchTimeline());
    this.loadWhy = coalesced(() => this.fetchWhy());
    this.loadHosts = coalesced(async () => fill(this.panels.hosts, await load(`run/${id}/hosts`).then(hostsPanel, (error) => empty(error.message))));
    this.build();
    main.replaceChildren(h(".page.loading", empty("Reading the log…")));
    showSection("runs", id);
    scrollTo(0, 0);
    watch(`run/${id}`, signal, (run) => this.load(run));
  }

  build() {
    const panel = (kind) => h(`.scroller.${kind}`, { tabindex: 0 }, empty("Loading…"));
    this.panels = {
      runs: panel("members"), comparison: this.lists.comparison.element, transcript: this.lists.transcript.element,
      changes: this.changes.element, why: panel("why"), hosts: panel("hosts"), events: this.lists.events.element, details: panel("details"),
    };
    this.panels.comparison.prepend(h(".sides.side-names", h("b", "The original"), h("b", "This re-run")));
    this.tabs = {};
    for (const [name, element] of Object.entries(this.panels)) {
      this.tabs[name] = h("button", { role: "tab", id: `tab-${name}`, "aria-controls": `panel-${name}`, onclick: () => this.goToTab(name) });
      element.id = `panel-${name}`;
      element.setAttribute("role", "tabpanel");
      element.setAttribute("aria-labelledby", `tab-${name}`);
    }
    this.box = h("input.search", {
      type: "search", placeholder: "Search  /", "aria-label": "Search this run", oninput: () => this.typed(),
      onkeydown: (key) => key.key === "Enter" && this.goToMatch(key.shiftKey ? -1 : 1),
    });
    this.results = h("span.results");
    this.statesButton = h("button", { title: "The actors' states", onclick: () => this.arrange({ states: this.inspector.element.hidden }) }, "States");
    [this.head, this.outcome] = [h(".head"), h(".outcome-place")];
    this.stack = h(".stack");
    this.stack.addEventListener("scroll", () => this.address.replace(), { capture: true, passive: true });
    this.card = h("section.card.review",
      h(".bar", h(".tabs", { role: "tablist", onkeydown: (key) => this.walkTabs(key) }, Object.values(this.tabs)),
        h(".finder", this.results, this.box, h(".buttons", this.statesButton))),
      this.timeline.element, h(".split", this.stack, this.inspector.element));
    this.element = h(".page.run", this.head, this.outcome, this.card);
  }

  // The list that is shown, if a list is.
  get list() {
    return this.lists[this.tab];
  }

  get tabNames() {
    return Object.keys(TABS).filter((name) => !this.tabs[name].hidden);
  }

  shows({ path }) {
    return path[0] === "run" ? path[1] === this.id : !SETTINGS.served && SETTINGS.home === this.id;
  }

  describe() {
    const { anchor, search } = this.list ?? {};
    const file = this.tab === "changes" ? this.changes.place : null;
    const settings = {
      q: this.query, hit: search?.hit && `${search.hit.row + 1}.${search.hit.nth + 1}`,
      event: this.cursor != null && this.cursor + 1, entry: this.lists.transcript.current + 1 || null,
      at: this.list ? (anchor ? anchor.at + 1 : "end") : file?.key,
      timeline: !this.timeline.chart.folded && "open", states: !this.inspector.element.hidden && "open",
    };
    return { path: ["run", this.id, this.tab], settings, offset: (anchor ?? file)?.offset ?? this.panels[this.tab].scrollTop };
  }

  // Puts the page as an address says: at first, and after Back or Forward.
  visit({ path, settings, offset }) {
    if (!this.run?.count) return;
    const index = (text) => (/^[1-9]\d*$/.test(text) ? text - 1 : null);
    this.box.value = this.query = settings.q ?? "";
    this.seeking = !settings.hit && !settings.at;
    this.open(this.tabNames.includes(path[2]) ? path[2] : this.tabNames[0]);
    this.arrange({ folded: !settings.timeline, states: Boolean(settings.states) });
    const at = index(settings.at);
    const placed = at != null || settings.at === "end";
    if (placed) this.list?.goTo(at == null ? null : { at, offset });
    if (this.tab === "changes" && settings.at) this.changes.seek(settings.at, offset);
    else if (!this.list) this.panels[this.tab].scrollTop = offset;
    const [row, nth] = (settings.hit ?? "").split(".").map(index);
    if (this.list?.search.pattern) this.list.search.hit = row != null && nth != null ? { row, nth } : null;
    this.list?.redraw();
    this.select(index(settings.event), { entry: index(settings.entry), scroll: false });
    // A long log may not have been read that far yet.
    this.unrevealed = { placed };
    this.revealVisited();
    this.showResults();
  }

  revealVisited() {
    const { list, unrevealed } = this;
    if (!unrevealed || this.run.reading || !this.run.anchors) return;
    this.unrevealed = null;
    this.select(this.cursor, { entry: this.lists.transcript.current < 0 ? null : this.lists.transcript.current, scroll: !unrevealed.placed });
    const hit = list?.search.hit;
    const near = !unrevealed.placed || Math.abs(hit?.row - (list?.anchor?.at ?? list?.count)) < 40;
    if (hit && near) list.reveal(hit.row);
  }

  load(head) {
    const before = this.run;
    if (head.count < before?.count) return head.reading ? null : route(true); // The log was cut or changed.
    const { times, anchors } = before ?? {};
    const run = (this.run = { ...head, times, anchors });
    showSection("runs", nameOf(run));
    fill(this.head, runHeading(run));
    this.showOutcome();
    if (!run.count) return this.main.replaceChildren(h(".page", this.head, this.outcome));
    if (!this.element.isConnected) {
      this.element.prepend(this.head, this.outcome);
      this.main.replaceChildren(this.element);
    }
    const counts = { runs: run.members.length, changes: run.changes.length, events: run.count };
    for (const [name, tab] of Object.entries(this.tabs)) {
      fill(tab, TABS[name], counts[name] > 0 && h("span.count", NUMBER.format(counts[name])));
      tab.hidden = { runs: run.kind === "run", comparison: !run.rerun, changes: run.kind === "fleet" }[name] ?? false;
    }
    if (!before?.count) {
      // What went wrong, or goes on, is at the end. A run that ended well is read from its start.
      if (run.status === "running" || run.error || run.problems.length) Object.values(this.lists).forEach((list) => (list.anchor = null));
      this.visit(readAddress());
    }
    // While a run is silent only its clock moves.
    const grown = ["count", "status", "reading"].some((name) => run[name] !== before?.[name]);
    if (before?.count) for (const name of this.opened) if (grown || name === "runs") this.refresh(name);
    // The server reads on only when asked, and what is in sight is not to wait behind that.
    if (run.reading) return this.list?.drawPlace();
    if (!grown) return this.drawTimeline();
    this.loadTimeline();
    if (run.status !== "running" && (run.error || run.problems.length)) this.loadWhy(); // For the next command.
    this.inspector.changes.forget();
    this.lists.events.pages.forget();
    this.showStates();
  }

  showOutcome() {
    const why = this.why?.status === this.run.status ? this.why : null;
    fill(this.outcome, runOutcome(this.run, why, (name, pair) => {
      this.goToTab(name);
      if (pair != null) this.choosePair(pair, true);
    }));
  }

  async fetchTimeline() {
    const began = performance.now();
    this.bars = await load(`run/${this.id}/timeline`).catch(() => this.bars);
    if (!this.bars || this.signal.aborted) return;
    Object.assign(this.run, { times: this.bars.times, anchors: this.bars.anchors });
    this.drawTimeline();
    this.revealVisited();
    if (this.run.status === "running") await pause(4 * (performance.now() - began));
  }

  drawTimeline() {
    if (this.bars) this.timeline.load({ ...this.run, ...this.bars, count: this.bars.times.length });
  }

  async fetchWhy() {
    const { status } = this.run;
    const why = await load(`run/${this.id}/why`).catch((error) => fill(this.panels.why, empty(error.message)));
    if (!why) return;
    this.why = { ...why, status };
    fill(this.panels.why, whyPanel(why, (at) => this.select(at, { tab: "transcript", jump: true })));
    this.showOutcome();
  }

  refresh(name) {
    const { run, panels } = this;
    const list = this.lists[name];
    if (list) {
      const [count, settled] = { events: [run.count, run.count], transcript: [run.entries, run.settled] }[name] ?? [run.rerun.pairs, 0];
      list.update(count, run.status === "running");
      list.search.update(count, settled);
    }
    if (name === "runs") {
      const rows = nested(run.members, matcher(LISTS.runs, this.query), true);
      fill(panels.runs, rows.length ? runTable(rows, "Its runs") : empty(run.members.length ? "Nothing matches." : "It has no runs."));
    }
    if (name === "changes") this.changes.show(run.changes);
    if (name === "details") fill(panels.details, pairs(run.details));
    // These read the whole log again, so they are asked for only while they are shown.
    if (name !== this.tab || run.reading) return;
    if (name === "why") this.loadWhy();
    if (name === "hosts") this.loadHosts();
  }

  // A tab that has been opened stays laid out beneath the others, and so keeps its place.
  open(name) {
    const first = !this.opened.has(name);
    this.tab = name;
    this.opened.add(name);
    if (first) this.stack.append(this.panels[name]);
    for (const [other, tab] of Object.entries(this.tabs)) {
      tab.setAttribute("aria-selected", other === name);
      tab.tabIndex = other === name ? 0 : -1;
      this.panels[other].inert = other !== name;
    }
    if (first || !this.list) this.refresh(name);
    if (this.list && this.list.search.query !== this.query) {
      this.list.search.find(this.query);
      this.list.redraw();
    }
    this.showResults();
  }

  goToTab(name) {
    this.address.step(() => {
      this.open(name);
      // The chosen event is shown if it was chosen elsewhere since this list was last in sight.
      if (this.list?.behind) this.revealChosen();
    });
    this.bringIntoSight();
  }

  // On a phone the tabs begin below the outcome, so a change in them might not be seen.
  bringIntoSight() {
    if (this.card.getBoundingClientRect().bottom > innerHeight + 1) this.card.scrollIntoView();
  }

  walkTabs(key) {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[key.key];
    if (!step) return;
    key.preventDefault();
    const names = this.tabNames;
    this.goToTab(names.at((names.indexOf(this.tab) + step) % names.length));
    this.tabs[this.tab].focus();
  }

  showFile(path) {
    this.goToTab("changes");
    this.changes.seek(path);
  }

  arrange({ folded = this.timeline.chart.folded, states = !this.inspector.element.hidden }) {
    this.timeline.fold(folded);
    this.inspector.element.hidden = !states;
    this.statesButton.setAttribute("aria-pressed", states);
    this.showStates();
    this.address.replace();
  }

  showStates() {
    const last = this.run.count - 1;
    if (!this.inspector.element.hidden && !this.run.reading) this.inspector.show(Math.min(this.cursor ?? last, last), this.run);
  }

  chooseEntry(entry, scroll) {
    this.select(this.run.anchors?.[entry] ?? null, { entry, scroll });
  }

  choosePair(index, scroll) {
    this.lists.comparison.mark(index);
    if (scroll) this.revealChosen();
  }

  // Chooses an event, or with null none. A `jump` opens its entry, and Back undoes it.
  select(index, { entry = null, scroll = true, jump = false, tab = this.tab } = {}) {
    const choose = () => {
      const { anchors, reading, count } = this.run;
      this.cursor = index == null ? null : clamp(index, 0, reading ? Infinity : count - 1);
      this.lists.events.mark(this.cursor ?? -1);
      this.lists.transcript.mark(entry ?? (index != null && anchors ? Math.max(0, countUpTo(anchors, this.cursor) - 1) : -1));
      this.timeline.moveTo(this.cursor);
      this.showStates();
      for (const list of Object.values(this.lists)) list.behind = list !== this.list && list.current >= 0;
      if (jump) this.open(tab === "events" ? tab : "transcript");
      if (scroll) this.revealChosen(jump);
    };
    if (jump) this.address.step(choose);
    else choose();
    if (jump) this.bringIntoSight();
    this.address.replace();
  }

  revealChosen(unfold = false) {
    const { list } = this;
    if (!list || list.current < 0) return;
    list.behind = false;
    list.reveal(list.current, { unfold });
  }

  // The first letter is a step, so Back returns to where the reader was before the search.
  typed() {
    const searches = this.list || this.tab === "runs";
    const find = () => {
      Object.assign(this, { query: this.box.value, seeking: true });
      this.open(searches ? this.tab : "transcript");
    };
    if (this.query && searches) find();
    else this.address.step(find);
    this.address.replace();
  }

  showResults() {
    const search = this.list?.search;
    if (this.seeking && search?.pattern && !search.hit && search.step(0)) return this.goToMatch(0);
    const none = search?.pattern && !search.busy && !search.step(0);
    const button = (text, name, by) => h("button", { "aria-label": name, title: name, onclick: () => this.goToMatch(by) }, text);
    const inEvents = () => {
      this.seeking = true;
      this.goToTab("events");
    };
    fill(this.results, h("span.muted", { role: "status" }, search?.status),
      none ? this.tab === "transcript" && h("button.link", { onclick: inEvents }, "Try the events")
        : search?.pattern && h("span.buttons", button("↑", "Previous match", -1), button("↓", "Next match", 1)));
  }

  goToMatch(by) {
    const { list } = this;
    const hit = list?.search.pattern && list.search.step(by);
    if (!hit) return;
    const left = list.search.hit;
    this.seeking = false;
    list.search.hit = hit;
    if (left) list.change(() => list.drawRow(left.row));
    if (this.tab === "events") this.select(hit.row, { scroll: false });
    else if (this.tab === "transcript") this.chooseEntry(hit.row, false);
    else this.choosePair(hit.row, false);
    list.reveal(hit.row);
    this.bringIntoSight();
    this.showResults();
  }

  press(key) {
    if (!this.run?.count) return;
    const { transcript } = this.lists;
    const stepEntry = (step) => transcript.count && this.chooseEntry(transcript.beside(step), true);
    ({
      j: () => this.select((this.cursor ?? -1) + 1),
      k: () => this.select((this.cursor ?? this.run.count) - 1),
      n: () => stepEntry(1),
      p: () => stepEntry(-1),
      f: () => this.list?.goTo(null),
      s: () => this.statesButton.click(),
      t: () => this.timeline.opener.click(),
      "+": () => this.timeline.zoom(0.5),
      "-": () => this.timeline.zoom(2),
      0: () => this.timeline.zoom(Infinity),
    })[key]?.();
  }
}
