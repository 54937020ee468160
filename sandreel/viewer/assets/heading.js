// The top of a run's page: what it is, how it ended and why, where its work is, and what to type.

function runHeading(run) {
  const about = [
    h("code", run.id), run.kind !== "run" && KINDS[run.kind], ...run.about, DATE.format(new Date(run.started)),
    run.owner && ["in ", runLink(run.owner)], run.forked_from && ["forked from ", runLink(run.forked_from)],
    run.links.length > 1 && `resumed ${plural(run.links.length - 1, "time")}`,
  ];
  // A file cannot check itself, so it only tells what was found when it was written.
  const seal = badge(run.seal.label + (SETTINGS.served ? "" : ", at export"), `${run.seal.tone}.seal`);
  seal.title = inert(run.seal.text);
  const runs = Object.values(run.shares ?? {}).reduce((sum, count) => sum + count, 0);
  return [
    h(".name", h(".title", h("h1", nameOf(run)), statusBadge(run), seal),
      h("p.about", about.filter(Boolean).map((part) => [h("span", part), " "]))),
    figures([
      ["Took", duration(run.seconds)], run.kind === "run" ? ["Iterations", run.iterations] : ["Runs", runs],
      ["Commits", run.commits], ["Tokens", tokens(run.tokens, run)], ["Cost", dollars(run.cost, run)],
    ]),
  ];
}

// `why` comes later than the rest. `open(tab, row)` shows a tab.
function runOutcome(run, why, open) {
  const { error, rerun } = run;
  const more = (tab, text) => h("button.link", { onclick: () => open(tab) }, text);
  const line = (name, ...content) => h(".fact", { "data-key": name }, h("dt", name), h("dd", content));
  const work = run.work ?? (run.status !== "running" && why?.work);
  const queued = run.members.filter((one) => one.queue).sort((a, b) => (a.queue.position ?? 1e9) - (b.queue.position ?? 1e9));
  const lines = [
    rerun && line("Re-run", "Of ", runLink(rerun.of), rerun.verdict ? `: ${rerun.verdict}.` : ".",
      rerun.where && [` They part at ${rerun.where}. `, rerun.parted != null && h("button.link", { onclick: () => open("comparison", rerun.parted) }, "Compare them")],
      !rerun.at_hand && " The log that it repeats is not beside this one, so it is shown alone."),
    run.problems.length > 0 && line("The record", run.problems.map((text) => h("p.cause", prose(text)))),
    error && line(error.asks ? "It asks" : error.kind === "runs" ? "Outcome" : inWords(error.kind), h(".cause", prose(error.summary), " ",
      run.count > 0 && !error.asks && more("why", "See why"), error.body && fromTree(error.body))),
    run.shares && line("Runs", sharesBar(run.shares) || "none"),
    run.queue && line("Queue", `It is ${run.queue.text}.`),
    queued.length > 0 && line("Queue", h("ol.cause", queued.map((one) => h("li", runLink(one.id, nameOf(one)), ` is ${one.queue.text}.`)))),
    run.refused.length > 0 && line("Refused", h("code", run.refused.slice(0, 4).join(", ")), run.refused.length > 4 && ", and more", " ", more("hosts", "See the hosts")),
    work && line("Work", run.pull_request && [pullRequestLink(run.pull_request), ": "], prose(work.replaceAll("\n", "; ")), " ", run.changes.length > 0 && more("changes", "See the changes")),
    run.status !== "running" && why?.next.length > 0 && line("Next", command(why.next[0])),
  ].filter(Boolean);
  const tone = error?.asks || run.status === "cancelled" ? "warn" : error || run.problems.length ? "bad" : "";
  return lines.length > 0 && h(`dl.outcome.${tone}`, lines);
}
