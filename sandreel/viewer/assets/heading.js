// The top of a run's page: what it is, how it stands, and what is wrong.

function runHeading(run) {
  const link = (id) => (SETTINGS.served || document.getElementById(`data:run/${id}`) ? h("a", { href: runLink(id) }, id) : id);
  const about = [
    h("code", run.id), run.kind !== "run" && KINDS[run.kind], ...run.about, DATE.format(new Date(run.started)),
    run.owner && ["in ", link(run.owner)], run.forked_from && ["forked from ", link(run.forked_from)],
    run.links.length > 1 && `resumed ${plural(run.links.length - 1, "time")}`,
  ];
  // A file cannot check itself, so it only tells what was found when it was written.
  const seal = badge(run.seal.label + (SETTINGS.served ? "" : ", at export"), run.seal.tone);
  seal.title = inert(run.seal.text);
  seal.classList.add("seal");
  return [
    h(".name", h(".title", h("h1", run.name || run.id), badge(run.status, toneOf(run)), seal),
      h("p.about", about.filter(Boolean).map((part) => h("span", part)))),
    figures([
      ["Took", duration(run.seconds)],
      run.kind === "run" ? ["Iterations", run.iterations] : ["Runs", run.members.length],
      ["Commits", run.commits], ["Tokens", tokens(run.tokens, run)], ["Cost", dollars(run.cost, run)],
    ]),
  ];
}

function runAlerts(run, openWhy) {
  const why = run.count > 0 && h("button.link", { onclick: openWhy }, "See why");
  const alert = (tone, title, text, ...more) => h(`.alert.${tone}`, h("b", title), h("p", prose(text)), more);
  return [
    run.problems.map((text) => alert("bad", "The record", text)),
    run.error && alert(run.status === "cancelled" ? "warn" : "bad", run.error.kind.replaceAll("_", " "), run.error.message, why),
    run.status === "crashed"
      && alert("bad", "crashed", "The log has no end, and nothing is writing it.", why),
  ];
}
