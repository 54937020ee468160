// The address chooses the page: #/ or #/run/ID/TAB/EVENT.

let leaving = new AbortController();
let runPage = null;

// A hand-typed address may hold a % that stands for nothing.
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function route() {
  leaving.abort();
  leaving = new AbortController();
  const main = document.querySelector("main");
  const [, kind, named, tab, event] = location.hash.split("/");
  const id = kind === "run" && named ? decoded(named) : !SETTINGS.served && SETTINGS.home;
  const cursor = /^\d+$/.test(event) ? Number(event) - 1 : null;
  fill(document.getElementById("notice"));
  runPage = id ? new RunPage(main, leaving.signal, id, tab, cursor) : null;
  if (!id) showOverview(main, leaving.signal);
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  document.getElementById("theme").setAttribute("aria-pressed", dark);
  window.dispatchEvent(new Event("theme"));
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const keys = document.getElementById("keys");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
document.getElementById("theme").addEventListener("click", () => setTheme(document.documentElement.dataset.theme !== "dark"));
document.getElementById("help").addEventListener("click", () => keys.showModal());
document.getElementById("close").addEventListener("click", () => keys.close());

document.addEventListener("keydown", (key) => {
  if (key.ctrlKey || key.metaKey || key.altKey || keys.open || key.target.matches("input.search")) return;
  if (key.key === "/") {
    key.preventDefault();
    document.querySelector("input.search")?.focus();
  } else if (key.key === "?") {
    keys.showModal();
  } else {
    runPage?.press(key.key);
  }
});

window.addEventListener("hashchange", () => {
  route();
  document.querySelector("main").focus({ preventScroll: true });
});
if (SETTINGS.served && SETTINGS.home && !location.hash) history.replaceState(null, "", runLink(SETTINGS.home));
setTheme(prefersDark.matches);
route();
