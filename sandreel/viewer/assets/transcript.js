// The rows of the Transcript and Events tabs. What a search reads is in elements of the class `text`.

function searchable(tree) {
  const element = fromTree(tree);
  element.classList.add("text");
  return element;
}

// `foldOf(path, openByDefault)` gives a fold's state. `fileLink(path)` leads to a file's changes.
function transcriptRow(entry, foldOf, fileLink, path = "") {
  return h(`.entry.${entry.kind}.${entry.tone ?? ""}.${entry.state ?? ""}`,
    h("span.time", entry.kind !== "turn" && clock(entry.time)), h(".body", entryBody(entry, foldOf, fileLink, path)));
}

function entryBody(entry, foldOf, fileLink, path) {
  const parts = () => (entry.parts ?? []).map(searchable);
  switch (entry.kind) {
    case "turn":
      return turnLine(entry.turn);
    case "message":
      return [h("p.sender", "Told by ", h("b.text", entry.title)), parts()];
    case "stdout":
    case "stderr":
      return [h("span.tag", entry.kind), parts()];
    case "heading":
    case "words":
    case "plain":
    case "note":
      return parts();
  }
  const summary = [
    h("b.text", entry.title),
    entry.line ? h("code.line.text", entry.line.map(fromTree)) : h(`${entry.state ? "code" : "span"}.preview`, entry.preview),
    h("span.verdict", entry.counts && addedAndRemoved(...entry.counts), verdictOf(entry)),
  ];
  return folded(foldOf(path, entry.open), summary, () => [
    parts(),
    entry.steps?.map((step, number) => transcriptRow(step, foldOf, fileLink, `${path}/${number}`)),
    entry.files && h("p.remark", "The agent's stream does not say how this changed. ", entry.files.map(fileLink)),
    entry.state && !entry.lines && !entry.counts && !entry.files && h("p.remark", noOutput(entry)),
  ]);
}

function noOutput({ kind, title, state }) {
  if (kind === "command" && title === "shell") return "What a person types and sees in a shell is not logged.";
  return { running: "No output yet.", cut: "It never returned, and the log has no output of it." }[state] ?? "No output.";
}

function verdictOf({ verdict, state, lines, counts, files }) {
  const done = !counts && (lines ? plural(lines, "line") : files ? "edited" : "done");
  return verdict ?? { ok: done, failed: "failed", running: "running", cut: "never returned" }[state];
}

function folded(state, summary, body) {
  const element = fold(state, summary, body);
  element.dataset.fold = state.key;
  return element;
}

function turnLine({ number, model, problem, usage }) {
  const read = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens;
  const cached = usage.cache_read_tokens > 0 ? ` (${Math.round((100 * usage.cache_read_tokens) / read)}% cached)` : "";
  return h("p.turn-line", h("span", number ? `Turn ${number}` : "Request"),
    model && h("span.model", model), problem && h("span.ink-red", problem),
    read > 0 && h("span", `${tokens(read)} in`, h("span.model", cached), `, ${tokens(usage.output_tokens)} out`),
    usage.cost_usd != null && h("b", dollars(usage.cost_usd, usage)));
}

// One turn of the model, in the original and in its re-run.
function comparisonRow({ title, parts, steps, recorded }, foldOf, fileLink) {
  const rows = steps.map((step, number) => transcriptRow(step, foldOf, fileLink, `/${number}`));
  const side = (name, own) => h(".side", { "data-name": name }, own.length ? own : h("p.remark", "Nothing at this turn."));
  return h(`.pair.${parts.length ? "differs" : ""}`,
    h("h3", h("span.text", title), parts.length > 0 && badge("a result differs", "warn")), parts.map(searchable),
    h(".sides", side("The original", rows.slice(0, recorded)), side("This re-run", rows.slice(recorded))));
}

function eventRow(row, foldOf) {
  return h(".event", folded(foldOf(""), [
    h("span.seq", row.seq), h("span.time", clock(row.time, 2)), actorName(row.actor),
    h("b.text", row.title), h("span.preview", row.preview),
  ], () => row.parts.map(searchable)));
}
