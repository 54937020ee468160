// The lists of tasks and of runs.

const KINDS = { run: "run", fleet: "fleet", sandbox: "warm sandbox" };
// What a run is counted as, and a task: each with its words and its tone, in the order of need.
const RUN_GROUPS = {
  asks: ["asked", "warn"], wrong: ["went wrong", "bad"], running: ["running", "live"], queued: ["queued", "idle"],
  stopped: ["stopped", "warn"], unstarted: ["not started", "idle"], well: ["ended well", "good"],
};
const TASK_STATES = {
  needs_you: ["needs you", "warn"], failed: ["failed", "bad"], running: ["running", "live"],
  waiting: ["waiting", "idle"], in_review: ["in review", "info"], done: ["done", "good"],
};
const STATUS_TONES = { completed: "good", running: "live", cancelled: "warn", queued: "idle", "not started": "idle" };

// A run that is finished has an error if the signal that its prompt asked for never came.
function statusBadge({ status, error }) {
  if (error?.asks) return badge("asked", "warn");
  return badge(status, STATUS_TONES[status] ?? (status === "finished" && !error ? "info" : "bad"));
}

function nameOf(run) {
  return run.name || firstLine(run.prompt ?? "").slice(0, 70) || `Unnamed ${KINDS[run.kind]}`;
}

function sharesBar(shares) {
  const parts = Object.entries(RUN_GROUPS).filter(([group]) => shares[group]);
  return parts.length > 0 && h("span.shares",
    h("span.meter", parts.map(([group, [, tone]]) => h(`span.${tone}`, { style: { flexGrow: shares[group] } }))),
    parts.map(([group, [words]]) => `${NUMBER.format(shares[group])} ${words}`).join(", "));
}

function runTable(rows, label) {
  const columns = ["Run", "Status", "Started.wide", "Took.number.wide", "Commits.number.wide", "Cost.number"];
  return table(label, columns, rows.map((row) => h(`tr.${row.depth ? "member" : ""}`, { "data-key": row.key },
    h("td.name", runLink(row.id, nameOf(row)), row.kind !== "run" && h("span.tag", KINDS[row.kind]), row.rerun_of && h("span.tag", "re-run"),
      row.id && h("p.about", h("code", row.id), " ", row.agent && h("span", row.agent))),
    h("td.standing", statusBadge(row), standingOf(row), row.shares && sharesBar(row.shares)),
    h("td.muted.wide", row.started && DATE.format(new Date(row.started))),
    h("td.number.wide", row.id && duration(row.seconds)), h("td.number.wide", row.commits),
    h("td.number", row.id && dollars(row.cost, row)))));
}

function standingOf({ error, quiet, queue }) {
  if (queue) return h("span.reason", queue.text);
  if (error && error.kind !== "runs") return h("span.reason", { title: error.message }, prose(shortened(error.line, 130)));
  return quiet >= 5 && h("span.reason", `quiet for ${duration(quiet)}`);
}

// Newest first, but the members of a fleet or sandbox follow it in the order in which they began.
// An owner is there whenever a member is, so that a filter does not lose whose they are.
function nested(rows, keep, oldestFirst = false) {
  const ids = new Set(rows.map((row) => row.id));
  const members = new Map();
  for (const row of rows.toReversed()) {
    const owner = row.owner && ids.has(row.owner) && row.owner !== row.id ? row.owner : "";
    if (!members.has(owner)) members.set(owner, []);
    members.get(owner).push(row);
  }
  const under = (row, depth) => {
    const own = members.get(row.id) ?? [];
    const inner = [...own.filter((one) => one.id), ...own.filter((one) => !one.id)].flatMap((one) => under(one, depth + 1));
    return inner.length || keep(row) ? [{ ...row, depth }, ...inner] : [];
  };
  const top = members.get("") ?? [];
  return (oldestFirst ? top : top.toReversed()).flatMap((row) => under(row, 0));
}

function taskList(tasks) {
  return h("ul.tasks", { "aria-label": "Tasks" }, tasks.map((task) => {
    const [words, tone] = TASK_STATES[task.state];
    const facts = [
      task.pull_request ? pullRequestLink(task.pull_request) : task.branch && h("code", task.branch),
      task.runs.length > 1 && h("a", { href: addressOf(["runs"], { task: task.id }) }, plural(task.runs.length, "run")),
      task.runs.length > 0 && h("span.cost", dollars(task.cost, task)),
    ];
    return h(`li.task.${task.state}`, { "data-key": task.id },
      h(".state", badge(words, tone)),
      h(".what", h("h2", runLink(task.run, task.title || task.id), task.title && task.title !== task.id && [" ", h("code.id", task.id)]),
        task.question ? h(".question", fromTree(task.question)) : task.reason && h("p.reason", prose(task.reason)),
        task.next && command(task.next)),
      h(".facts", facts));
  }));
}
