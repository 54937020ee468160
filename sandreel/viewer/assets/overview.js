// All the runs, with each fleet's under it.

const ROWS_AT_FIRST = 200;

function runTable(rows, label) {
  const columns = ["Run", "Status", "Agent", "Started", "Took", "Iterations", "Commits", "Cost"];
  const cell = (column, ...content) => h(`td.column-${column}`, ...content);
  return h("table.runs", { "aria-label": label },
    h("thead", h("tr", columns.map((name, column) => h(`th.column-${column}`, { scope: "col" }, name)))),
    h("tbody", rows.map((row) => h(`tr.${row.depth ? "member" : ""}`,
      cell(0,
        h("a", { href: runLink(row.id) }, row.name || firstLine(row.prompt).slice(0, 70) || `Unnamed ${KINDS[row.kind]}`),
        row.name && row.kind !== "run" && h("span.tag", KINDS[row.kind]), h("code", row.id)),
      cell(1, badge(row.status, toneOf(row)), standing(row)),
      cell(2, row.agent), cell(3, row.started && DATE.format(new Date(row.started))),
      cell(4, duration(row.seconds)), cell(5, row.iterations), cell(6, row.commits),
      cell(7, dollars(row.cost, row))))));
}

function standing({ status, error, members, quiet }) {
  if (status === "damaged") return h("span.reason", error?.message);
  const reason = error && !["runs", status].includes(error.kind) && h("span.reason", { title: error.message }, error.kind.replaceAll("_", " "));
  if (!members) return quiet >= 5 ? h("span.reason", `quiet for ${duration(quiet)}`) : reason;
  const counts = new Map();
  for (const member of members) {
    const name = member.error?.kind === "no_signal" ? "without signal" : member.status;
    counts.set(name, (counts.get(name) ?? 0) + 1);
  }
  const shares = [...counts].sort();
  const meter = h("span.meter", shares.map(([name, count]) => {
    const part = h(`span.${TONES[name] ?? ""}`);
    part.style.flexGrow = count;
    return part;
  }));
  return [reason, meter, h("span.reason", shares.map(([name, count]) => `${count} ${name}`).join(", "))];
}

// Newest first, but the members of a fleet or sandbox follow it in the order in which they began.
function nested(rows, oldestFirst = false) {
  const ids = new Set(rows.map((row) => row.id));
  const members = new Map();
  for (const row of rows.toReversed()) {
    const owner = ids.has(row.owner) && row.owner !== row.id ? row.owner : null;
    if (!members.has(owner)) members.set(owner, []);
    members.get(owner).push(row);
  }
  const under = (row, depth) =>
    [{ ...row, depth, members: members.get(row.id) }, ...(members.get(row.id) ?? []).flatMap((one) => under(one, depth + 1))];
  const top = members.get(null) ?? [];
  return (oldestFirst ? top : top.toReversed()).flatMap((row) => under(row, 0));
}

function showOverview(main, signal) {
  let [rows, most] = [[], ROWS_AT_FIRST];
  const totals = h("div");
  const table = h(".table", empty("Loading…"));
  const filter = h("input.search", {
    type: "search", placeholder: "Filter  /", "aria-label": "Filter the runs", oninput: draw,
  });
  document.title = `${inert(SETTINGS.title)} · Sandreel`;
  main.replaceChildren(h(".page",
    h(".head", h(".name", h("h1", "Runs"), h("p.muted", "Updates by itself.")), totals),
    h("section.card", h(".bar", h("h2", "Newest first"), filter), table)));

  function draw() {
    const words = filter.value.toLowerCase().split(/\s+/);
    const shown = nested(rows.filter((row) => {
      const text = [row.id, row.name, row.prompt, row.kind, row.status, row.agent, row.error?.kind].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    }));
    const more = () => {
      most *= 2;
      draw();
    };
    const nothing = rows.length ? "No run matches." : "No runs yet. Start one with `sandreel run`.";
    fill(table, shown.length ? runTable(shown.slice(0, most), "Runs") : empty(prose(nothing)),
      shown.length > most && h("button.more", { onclick: more }, `Show more of the ${NUMBER.format(shown.length)}`));
  }

  watch("overview", signal, (overview) => {
    rows = overview.rows;
    // A fleet's or a warm sandbox's figures are the sums of its runs', which are counted already.
    const runs = rows.filter((row) => row.kind === "run");
    const count = (...statuses) => NUMBER.format(runs.filter((row) => statuses.includes(row.status)).length);
    const well = runs.filter((row) => ["completed", "finished"].includes(row.status) && !row.error);
    const wrong = rows.filter((row) => toneOf(row) === "bad" && row.error?.kind !== "runs");
    fill(totals, figures([
      ["Running", count("running")], ["Ended well", NUMBER.format(well.length)],
      ["Need a look", NUMBER.format(wrong.length)],
      ["Commits", NUMBER.format(overview.commits)],
      ["Cost", dollars(total(runs.map((row) => row.cost)), {
        partial: runs.some((row) => row.partial || (row.tokens && row.cost == null)),
        estimated: runs.some((row) => row.estimated),
      })],
    ]));
    draw();
  });
}
