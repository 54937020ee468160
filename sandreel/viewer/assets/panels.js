// The Prompts, Changes and Why tabs.

// Adds a fold for each item that has none yet, or whose summary has changed.
function growFolds(element, items, nothing, make) {
  const old = new Map([...element.children].map((child) => [child.key, child]));
  const folds = items.map((item, number) => {
    const key = JSON.stringify(item);
    return old.get(key) ?? Object.assign(make(item, number), { key });
  });
  if (folds.length && folds.every((fold, number) => fold === element.children[number])) {
    while (element.children.length > folds.length) element.lastChild.remove();
  } else {
    element.replaceChildren(...(folds.length ? folds : [empty(nothing)]));
  }
}

function later(promise, draw) {
  const place = h("div", empty("Loading…"));
  promise.then((found) => fill(place, draw(found)), (error) => fill(place, empty(error.message)));
  return place;
}

function showPrompts(element, run, transcript) {
  growFolds(element, run.prompts, "No prompt was given to an agent.", (prompt, number) => {
    const summary = [h("b", prompt.title), h("span.verdict", plural(prompt.length, "character"))];
    const fold = folded(summary, () => later(transcript.item(prompt.entry), (entry) => h("pre", entry.text)));
    fold.open = number === 0;
    return fold;
  });
}

const OPEN_DIFFS = 5;
const NAMED_DIFFS = 40;

function showChanges(element, run) {
  growFolds(element, run.changes, "There are no commits, and no uncommitted changes.", (change, number) => {
    const subject = h("span.subject", change.uncommitted && "What the agent left uncommitted");
    const state = change.uncommitted ? "uncommitted" : change.landed ? "landed" : "not landed";
    let fetched = null;
    const fetchDiff = () => (fetched ??= load(`run/${run.id}/diff/${change.commit}`).then((diff) => {
      if (!change.uncommitted) fill(subject, firstLine(diff.message));
      return diff;
    }));
    const summary = [h("b", change.commit.slice(0, 10)), subject, badge(state, change.landed ? "good" : "warn")];
    const fold = folded(summary, () => later(fetchDiff(), (diff) => {
      const body = !change.uncommitted && diff.message.split("\n").slice(1).join("\n").trim();
      return [body && h("pre", body), patch(diff.lines), diff.note && h("p.remark", prose(diff.note))];
    }));
    fold.open = number < OPEN_DIFFS;
    if (number < NAMED_DIFFS) fetchDiff().catch(() => {}); // Its fold shows any error.
    return fold;
  });
}

function patch(lines) {
  const rows = [];
  let [inHunk, before, after] = [false, 0, 0];
  for (const line of lines) {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (line.startsWith("diff --git ")) {
      inHunk = false;
      rows.push(h(".file", /^diff --git a\/(.*) b\/\1$/.exec(line)?.[1] ?? line.slice(11)));
    } else if (hunk) {
      [inHunk, before, after] = [true, Number(hunk[1]), Number(hunk[2])];
      rows.push(h(".hunk", line));
    } else if (inHunk && /^[-+ ]/.test(line)) {
      const kind = { "+": "added", "-": "removed", " ": "same" }[line[0]];
      rows.push(h(`.line.${kind}`, h("span.number", kind !== "added" && before++),
        h("span.number", kind !== "removed" && after++), h("span", line)));
    } else if (!/^(index|---|\+\+\+) /.test(line)) {
      rows.push(h(".hunk", line));
    }
  }
  return rows.length > 0 && h(".patch", rows);
}

async function showWhy(element, run, select) {
  if (!element.hasChildNodes()) fill(element, empty("Following the causes…"));
  const why = await load(`run/${run.id}/why`).catch((error) => fill(element, empty(error.message)));
  if (!why) return;
  const step = ({ at, seq, text }) => h("li",
    h("span.time", at != null && clock(run.times[at], 1)), h("p", text),
    at == null ? h("span.muted", `event ${seq}`) : h("button.link", { onclick: () => select(at) }, `event ${seq}`));
  const group = ({ kind, message, runs }) => h(".group", badge(kind.replaceAll("_", " "), "bad"),
    runs.map(({ id, name }) => (id ? h("a", { href: `${runLink(id.split(".")[0])}/why` }, name) : h("span", name))),
    h("p.muted", prose(message)));
  fill(element, h("p.summary", why.headline), why.groups.map(group),
    h("ol.chain", { "aria-label": "The chain of causes" }, why.steps.map(step)),
    pairs(why.facts.map(([name, text]) => [name, name === "To continue" ? h("code", text) : name === "The work" ? prose(text) : text])));
}
