// The two lists with which the viewer opens: the tasks, and the runs. Each count is a filter.

const ROWS_AT_FIRST = 200;

const LISTS = {
  tasks: {
    title: "Tasks", states: TASK_STATES, items: ({ tasks }) => tasks, stateOf: (task) => task.state, keyOf: (task) => task.id,
    words: (task) => [task.id, task.title, task.reason, task.branch, task.pull_request, TASK_STATES[task.state][0], ...task.runs],
    arrange: (tasks, keep) => tasks.filter(keep), draw: taskList,
    nothing: "No tasks yet. `sandreel start` and `sandreel fleet` report theirs here.",
  },
  runs: {
    title: "Runs", states: RUN_GROUPS, items: ({ rows }) => rows, stateOf: (row) => row.group, keyOf: (row) => row.key,
    words: (row) => [row.id, row.name, row.prompt, row.kind, row.status, row.agent, row.error?.kind, row.error?.message],
    arrange: nested, draw: (rows) => runTable(rows, "Runs"),
    nothing: "No runs yet. Start one with `sandreel run`.",
  },
};

// A row matches if it has all the words, in any order.
function matcher(list, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  return (item) => {
    const text = words.length && list.words(item).join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
}

class Overview {
  constructor(main, signal) {
    this.address = new AddressKeeper(() => this.describe(), signal);
    [this.head, this.counts, this.rows] = [h(".head"), h(".filters", { role: "group", "aria-label": "Show only" }), h(".rows")];
    this.box = h("input.search", {
      type: "search", placeholder: "Search  /", "aria-label": "Search names and causes",
      oninput: () => {
        this.draw();
        this.address.replace();
      },
    });
    this.element = h(".page", this.head, h("section.card", h(".bar", this.counts, this.box), this.rows));
    window.addEventListener("scroll", () => this.data && this.address.replace(), { signal, passive: true });
    main.replaceChildren(h(".page.loading", empty("Reading the logs…")));
    watch("overview", signal, (data) => {
      const first = !this.data;
      this.data = data;
      if (first) main.replaceChildren(this.element);
      if (first) this.visit(readAddress());
      else this.draw();
    });
  }

  shows({ path }) {
    return path[0] !== "run";
  }

  // It opens on the tasks, unless there are none.
  visit({ path, settings, offset }) {
    if (!this.data) return;
    this.name = Object.hasOwn(LISTS, path[0]) ? path[0] : this.data.tasks.length ? "tasks" : "runs";
    Object.assign(this, { state: settings.state, task: settings.task, most: ROWS_AT_FIRST });
    this.box.value = settings.q ?? "";
    this.draw(settings.at);
    const row = this.rowElements.find((one) => one.dataset.key === settings.at);
    scrollTo(0, row ? scrollY + row.getBoundingClientRect().top + offset : 0);
  }

  get rowElements() {
    return [...this.rows.querySelectorAll("[data-key]")];
  }

  describe() {
    const top = scrollY > 0 && this.rowElements.find((row) => row.getBoundingClientRect().bottom > 0);
    const settings = { state: this.state, task: this.task, q: this.box.value, at: top && top.dataset.key };
    return { path: [this.name], settings, offset: top && -top.getBoundingClientRect().top };
  }

  filter(settings) {
    this.address.step(() => {
      Object.assign(this, settings);
      this.draw();
    });
  }

  draw(needed) {
    const { data } = this;
    const list = LISTS[this.name];
    const items = list.items(data);
    const matches = matcher(list, this.box.value);
    const ofTask = this.task && (data.tasks.find((task) => task.id === this.task)?.runs ?? []);
    const shown = list.arrange(items, (item) =>
      (!this.state || list.stateOf(item) === this.state) && (!ofTask || ofTask.includes(item.id)) && matches(item));
    const place = shown.findIndex((item) => list.keyOf(item) === needed);
    while (this.most < place + 50) this.most *= 2;
    const more = () => {
      this.most *= 2;
      this.draw();
    };
    showSection(this.name, `${list.title} · ${SETTINGS.title}`);
    fill(this.head, h("h1", list.title), figures([["Commits landed", NUMBER.format(data.commits)], ["Cost of all runs", dollars(data.spent.cost, data.spent)]]));
    fill(this.counts, this.filters(list, items));
    fill(this.rows, shown.length ? list.draw(shown.slice(0, this.most)) : empty(items.length ? "Nothing matches." : list.nothing),
      shown.length > this.most && h("button.more", { onclick: more }, `Show more of the ${NUMBER.format(shown.length)}`));
  }

  filters(list, items) {
    const counted = items.map(list.stateOf).filter(Boolean);
    const button = (state, words, tone, count) => h(`button.${tone}`, {
      "data-key": state ?? "all", "aria-pressed": (this.state ?? null) === state,
      onclick: () => this.filter({ state: this.state === state ? null : state }),
    }, h("b", NUMBER.format(count)), ` ${words}`);
    return [
      button(null, "in all", "", counted.length),
      Object.entries(list.states).map(([state, [words, tone]]) => {
        const count = counted.filter((one) => one === state).length;
        return (count > 0 || state === this.state) && button(state, words, tone, count);
      }),
      this.task && h("button", { "aria-pressed": true, onclick: () => this.filter({ task: null }) }, `Task ${this.task} ✕`),
    ];
  }

  press() {}
}
