// The rows of the Transcript and Events tabs.

function transcriptRow(entry, seconds) {
  return h(`.entry.${entry.kind}.${entry.tone ?? ""}`, h("span.time", clock(seconds)), entryBody(entry));
}

function entryBody(entry) {
  switch (entry.kind) {
    case "heading":
      return h("h3", entry.text);
    case "words":
    case "note":
      return h("p", entry.text.trimEnd());
    case "stderr":
    case "output":
      return h("pre", h("span.tag", entry.kind === "output" ? "stdout" : "stderr"), entry.text.trimEnd());
    case "prompt":
      return folded([h("b", "Prompt"), h("code", firstLine(entry.text))], () => h("pre", entry.text));
  }
  const lines = entry.result ? entry.result.trimEnd().split("\n").length : 0;
  const verdict = { good: lines ? plural(lines, "line") : "done", bad: "failed" }[entry.tone] ?? "no result";
  const head = firstLine(entry.text);
  return folded([h("b", entry.title), h("code", head), h("span.verdict", verdict)], () => [
    (head !== entry.text || head.length > 60) && h("pre.call", entry.text),
    h("pre", entry.result?.trimEnd() || h("span.muted", "No output.")),
  ]);
}

function firstLine(text) {
  return text.trimStart().slice(0, 300).split("\n", 1)[0];
}

// The body is made when it is first opened.
function folded(summary, body) {
  const details = h("details", h("summary", summary));
  details.addEventListener("toggle", () => details.append(...nodes([body()])), { once: true });
  return details;
}

function eventRow(row, seconds) {
  return h(".event", h("span.seq", row.seq), h("span.time", clock(seconds, 2)), actorName(row.actor),
    h("b", row.type), h("span.muted", row.says));
}
