// One run, warm sandbox or fleet. Everything on the page follows one chosen event, the cursor.

const TABS = {
  runs: "Runs", transcript: "Transcript", events: "Events", prompts: "Prompts", changes: "Changes",
  why: "Why", details: "Details", search: "Search",
};

class RunPage {
  constructor(main, signal, id, tab, cursor) {
    Object.assign(this, { main, id, tab, cursor });
    const select = (index) => this.select(index);
    this.events = new Pages(`run/${id}/events`);
    this.entries = new Pages(`run/${id}/transcript`);
    this.timeline = new Timeline(select, signal);
    this.inspector = new Inspector(this.events, select);
    this.search = new Search((name, at, entry) => {
      this.open(name);
      this.select(at, { entry, unfold: true });
      this.panels[name].focus();
    });
    const seconds = (index) => this.run.times[index] ?? this.run.seconds;
    this.eventList = new LongList({
      label: "Events", pages: this.events, rowHeight: 26, nothing: "There are no events.",
      draw: (row, index) => eventRow(row, seconds(index)),
      choose: (index, clicked) => this.select(index, { scroll: !clicked }),
    });
    this.entryList = new LongList({
      label: "Transcript", pages: this.entries, rowHeight: 36, nothing: "Nothing has been said.",
      draw: (entry) => transcriptRow(entry, seconds(entry.at)),
      choose: (entry, clicked) => this.select(this.run.anchors[entry] ?? Infinity, { entry, scroll: !clicked }),
    });
    this.build();
    main.replaceChildren(h(".page.loading", empty("Reading the log…")));
    signal.addEventListener("abort", () => clearTimeout(this.remembering));
    watch(`run/${id}`, signal, (run) => this.load(run));
  }

  build() {
    const panel = (kind) => h(`.scroller.${kind}`, { tabindex: 0 });
    this.panels = {
      runs: panel("table"), transcript: this.entryList.element, events: this.eventList.element,
      prompts: panel("folds"), changes: panel("folds"), why: panel("why"), details: panel("details"),
      search: this.search.element,
    };
    this.tabs = {};
    for (const [name, element] of Object.entries(this.panels)) {
      this.tabs[name] = h("button", {
        role: "tab", id: `tab-${name}`, "aria-controls": `panel-${name}`, onclick: () => this.open(name),
      });
      element.id = `panel-${name}`;
      element.setAttribute("role", "tabpanel");
      element.setAttribute("aria-labelledby", `tab-${name}`);
    }
    const box = h("input.search", {
      type: "search", placeholder: "Search  /", "aria-label": "Search this run",
      oninput: () => {
        this.open("search");
        this.search.find(this.run, box.value);
      },
      onkeydown: (key) => key.key === "Enter" && this.search.hits.querySelector("button")?.focus(),
    });
    const tablist = h(".tabs", { role: "tablist", onkeydown: (key) => this.walkTabs(key) }, Object.values(this.tabs));
    this.head = h(".head");
    this.alerts = h(".alerts");
    this.element = h(".page.run", this.head, this.alerts, this.timeline.element,
      h(".split", h("section.card.panels", h(".bar", tablist, box), Object.values(this.panels)), this.inspector.element));
  }

  get tabNames() {
    return Object.keys(TABS).filter((name) => !this.tabs[name].hidden);
  }

  walkTabs(key) {
    const step = { ArrowRight: 1, ArrowLeft: -1 }[key.key];
    if (!step) return;
    key.preventDefault();
    const names = this.tabNames;
    this.open(names.at((names.indexOf(this.tab) + step) % names.length));
    this.tabs[this.tab].focus();
  }

  load(run) {
    const before = this.run;
    if (run.count < before?.count) return route(); // The log was cut or changed meanwhile.
    this.run = run;
    document.title = `${inert(run.name || run.id)} · Sandreel`;
    fill(this.head, runHeading(run));
    fill(this.alerts, runAlerts(run, () => this.open("why")));
    if (!run.count) return this.main.replaceChildren(h(".page", this.head, this.alerts));
    if (!this.element.isConnected) {
      this.element.prepend(this.head, this.alerts);
      this.main.replaceChildren(this.element);
    }
    // While a run is silent only its clock moves.
    const grown = run.count !== before?.count || run.status !== before.status;
    const reading = !(this.tab === "events" ? this.eventList : this.entryList).atEnd;
    this.timeline.load(run);
    if (grown) {
      this.events.forget();
      this.entries.forget();
      this.eventList.resize(run.count);
      this.entryList.resize(run.anchors.length);
    }
    const counts = { runs: run.members.length, events: run.count, prompts: run.prompts.length, changes: run.changes.length };
    for (const [name, tab] of Object.entries(this.tabs)) {
      fill(tab, TABS[name], counts[name] > 0 && h("span.count", NUMBER.format(counts[name])));
      tab.hidden = name === "runs" ? !counts.runs : run.kind !== "run" && counts[name] === 0;
    }
    if (!this.tabNames.includes(this.tab)) this.tab = this.tabNames[0];
    // The cursor follows a live run for as long as it is left at the end.
    const atEnd = before ? this.cursor >= before.count - 1 : this.cursor == null;
    if (!before || (atEnd && grown)) this.select(atEnd ? Infinity : this.cursor, { scroll: !before || !reading });
    else this.timeline.moveTo(this.cursor);
    if (grown || this.tab !== "why") this.open(this.tab, !before);
  }

  open(name, scroll = true) {
    const { run, panels } = this;
    this.tab = name;
    for (const [other, tab] of Object.entries(this.tabs)) {
      tab.setAttribute("aria-selected", other === name);
      tab.tabIndex = other === name ? 0 : -1;
      panels[other].hidden = other !== name;
    }
    if (name === "runs") fill(panels.runs, runTable(nested(run.members, true), "Its runs"));
    if (name === "prompts") showPrompts(panels.prompts, run, this.entries);
    if (name === "changes") showChanges(panels.changes, run);
    if (name === "why") showWhy(panels.why, run, (index) => this.select(index));
    if (name === "details") fill(panels.details, pairs(run.details));
    if (scroll) this.follow(true);
  }

  select(index, { entry = null, scroll = true, unfold = false } = {}) {
    this.cursor = clamp(index, 0, this.run.count - 1);
    this.entry = entry ?? countUpTo(this.run.anchors, this.cursor) - 1;
    this.timeline.moveTo(this.cursor);
    this.inspector.show(this.cursor, this.run);
    this.follow(scroll, unfold);
  }

  follow(scroll, unfold = false) {
    if (this.tab === "events") this.eventList.select(this.cursor, scroll);
    if (this.tab === "transcript") this.entryList.select(this.entry, scroll, unfold);
    // Browsers limit how often the address may change.
    clearTimeout(this.remembering);
    const at = this.cursor < this.run.count - 1 ? `/${this.cursor + 1}` : "";
    const address = `${runLink(this.id)}/${this.tab}${at}`;
    this.remembering = setTimeout(() => history.replaceState(null, "", address), 200);
  }

  press(key) {
    if (!this.run?.count) return;
    const { anchors } = this.run;
    const goToEntry = (entry) => entry in anchors && this.select(anchors[entry], { entry });
    ({
      j: () => this.select(this.cursor + 1),
      k: () => this.select(this.cursor - 1),
      n: () => goToEntry(this.entry + 1),
      p: () => goToEntry(this.entry - 1),
      "+": () => this.timeline.zoom(0.5),
      "-": () => this.timeline.zoom(2),
      0: () => this.timeline.zoom(Infinity),
    })[key]?.();
  }
}
