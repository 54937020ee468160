// The Changes tab: each commit's files with their counts, and a fold with each file's diff.

const OPEN_COMMITS = 30;
const OPEN_FILE = 400; // Changed lines.
const OPEN_IN_ALL = 2000;

class ChangesPanel {
  constructor(id) {
    this.path = `run/${id}/commit`;
    this.loaded = new Map();
    this.folds = new Map();
    this.index = h("nav.scroller.files", { "aria-label": "The changed files" });
    this.body = h(".scroller.commits", { tabindex: 0, role: "group", "aria-label": "The diffs" });
    this.element = h(".changes", this.index, this.body);
  }

  // A document, or undefined until it has come.
  document(key) {
    if (!this.loaded.has(key)) {
      this.loaded.set(key, undefined);
      load(`${this.path}/${key}`).catch((error) => ({ note: error.message, files: [], message: "" })).then((found) => {
        this.loaded.set(key, found);
        this.frame ??= setTimeout(() => this.show(), 20);
      });
    }
    return this.loaded.get(key);
  }

  state(key, byDefault) {
    const toggle = (open) => {
      this.folds.set(key, open);
      this.show();
    };
    return { open: this.folds.get(key) ?? byDefault, toggle };
  }

  // Opens a file, by its key or else by the end of a path.
  seek(wanted, offset = -8) {
    Object.assign(this, { wanted, offset });
    this.show();
  }

  // The first file in sight, and how far it is scrolled.
  get place() {
    const edge = this.body.getBoundingClientRect().top;
    const file = [...this.body.querySelectorAll(".changed")].find((one) => one.getBoundingClientRect().bottom > edge);
    return file && this.body.scrollTop > 0 ? { key: file.dataset.key, offset: edge - file.getBoundingClientRect().top } : null;
  }

  show(changes = this.changes) {
    Object.assign(this, { changes, frame: null });
    let room = OPEN_IN_ALL;
    const commits = changes.map((change, number) => {
      const state = this.state(change.commit, number < OPEN_COMMITS);
      const commit = state.open || this.loaded.has(change.commit) ? this.document(change.commit) : undefined;
      const files = (commit?.files ?? []).map((file) => {
        const key = `${change.commit}/${file.number}`;
        if (this.wanted && (this.wanted === key || `/${this.wanted}`.endsWith(`/${file.path}`))) {
          this.folds.set(key, true).set(change.commit, (state.open = true));
          [this.wanted, this.sought] = [null, key];
        }
        const lines = file.added + file.removed + 10;
        const small = !file.generated && lines <= Math.min(OPEN_FILE, room);
        if (small) room -= lines;
        return { ...file, key, state: this.state(key, small) };
      });
      const subject = change.uncommitted ? "What the agent left uncommitted" : firstLine(commit?.message ?? "");
      return { change, commit, state, files, subject };
    });
    this.index.hidden = !commits.some(({ files }) => files.length);
    fill(this.index, commits.map((one) => this.listing(one)));
    fill(this.body, commits.length ? commits.map((one) => this.section(one)) : empty("There are no commits, and no uncommitted changes."));
    this.placePatches();
    if (this.sought) this.scrollToSought();
  }

  listing({ change, files, subject }) {
    return files.length > 0 && h("section", { "data-key": change.commit }, h("h3", subject), h("ul", files.map((file) =>
      h("li", h("button", { onclick: () => this.seek(file.key), title: file.path }, h("span.path", h("bdi", file.path)), fileCounts(file))))));
  }

  section({ change, commit, state, files, subject }) {
    const standing = change.uncommitted ? "uncommitted" : change.landed ? "landed" : "not landed";
    const sum = (name) => files.reduce((total, file) => total + file[name], 0);
    const summary = [
      h("b.preview", subject), h("code.muted", change.commit.slice(0, 10)),
      files.length > 0 && h("span.verdict", plural(files.length, "file"), addedAndRemoved(sum("added"), sum("removed"))),
      badge(standing, change.landed ? "good" : "warn"),
    ];
    const message = !change.uncommitted && commit?.message.split("\n").slice(1).join("\n").trim();
    return h("section.commit", { "data-key": change.commit }, fold(state, summary, () => [
      message && h("pre.message", message), files.map((file) => this.file(file)),
      (!commit || commit.note) && h("p.remark", prose(commit?.note ?? "Loading…")),
    ]));
  }

  file(file) {
    const summary = [
      h("code.line", file.was && `${file.was} → `, file.path),
      h("span.verdict", file.generated && h("span.tag", "generated"), fileCounts(file)),
    ];
    return h(".changed", { "data-key": file.key }, fold(file.state, summary, () => {
      const diff = this.document(file.key);
      const note = !diff ? "Loading…" : diff.note ?? (!diff.patch && "No line has changed.");
      return [h(".slot", { "data-filled-apart": file.key }), note && h("p.remark", prose(note))];
    }));
  }

  // A diff never changes, so it is built once and not compared again.
  placePatches() {
    for (const slot of this.body.querySelectorAll(".slot:empty")) {
      const patch = this.loaded.get(slot.dataset.filledApart)?.patch;
      if (patch) slot.append(fromTree(patch));
    }
  }

  // It stays sought while diffs arrive, since those above it move it.
  scrollToSought() {
    const element = [...this.body.querySelectorAll(".changed")].find((one) => one.dataset.key === this.sought);
    if (element) this.body.scrollTop += element.getBoundingClientRect().top - this.body.getBoundingClientRect().top + this.offset;
    if (![...this.loaded.values()].includes(undefined)) this.sought = null;
  }
}

function fileCounts({ added, removed }) {
  return added == null ? h("span.counts.muted", "binary") : addedAndRemoved(added, removed);
}
