// The Why and Hosts tabs.

function whyPanel(why, select) {
  const step = ({ at, time, seq, text }) => h("li",
    h("span.time", at != null && clock(time, 1)), h("p", text),
    at == null ? h("span.muted", `event ${seq}`) : h("button.link", { onclick: () => select(at) }, `event ${seq}`));
  const group = ({ kind, message, runs }) => h(".group", badge(inWords(kind), "bad"),
    runs.map(({ id, name }) => runLink(id?.split(".")[0], name, "why")), h("p.muted", prose(message)));
  const facts = why.facts.map(([name, text]) => [name, text.map(fromTree)]);
  return [
    h("p.summary", why.headline), why.groups.map(group),
    h("ol.chain", { "aria-label": "The chain of causes" }, why.steps.map(step)),
    pairs(why.next.length ? [...facts, ["To continue", why.next.map((text) => h("div", command(text)))]] : facts),
  ];
}

const HOST_REASONS = {
  allow_hosts: "it is in `allow_hosts`", model: "the model", set_up: "set-up", expression: "a prompt's expression",
  not_allowed: "it is not in `allow_hosts`", no_network: "the sandbox has no network",
  model_host: "the model is reached only through the Gateway", local_address: "it has a local address",
};

function hostsPanel({ access, rows }) {
  const row = ({ host, allowed, reason, count, sent, received }) => h("tr",
    h("td.name", h("code", host)),
    h("td", badge(allowed ? "reached" : "refused", allowed ? "good" : "bad"), h("span.reason", prose(HOST_REASONS[reason] ?? inWords(reason)))),
    h("td.number", NUMBER.format(count)), h("td.number.wide", bytes(sent)), h("td.number.wide", bytes(received)));
  return [
    access.length > 0 && h("ul.access", access.map((line) => h("li", line))),
    rows.length ? table("Hosts", ["Host", "Verdict", "Times.number", "Sent.number.wide", "Received.number.wide"], rows.map(row))
      : empty("The Gateway saw no connection and no request to a model."),
  ];
}

// A column is its heading, and then its classes.
function table(label, columns, rows) {
  const heading = ([name, ...classes]) => h(["th", ...classes].join("."), { scope: "col" }, name);
  return h("table.table", { "aria-label": label }, h("thead", h("tr", columns.map((column) => heading(column.split("."))))), h("tbody", rows));
}
