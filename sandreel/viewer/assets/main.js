// Starts the page that the address names: #/tasks, #/runs or #/run/ID.

let leaving = new AbortController();
let page = null;

function route(anew = false) {
  const address = readAddress();
  if (!anew && page?.shows(address)) return page.visit(address);
  leaving.abort();
  leaving = new AbortController();
  const main = document.querySelector("main");
  const id = (address.path[0] === "run" && address.path[1]) || (!SETTINGS.served && SETTINGS.home);
  fill(document.getElementById("notice"));
  if (page) main.focus({ preventScroll: true });
  page = id ? new RunPage(main, leaving.signal, id) : new Overview(main, leaving.signal);
}

function showSection(name, title) {
  document.title = `${inert(title)} · Sandreel`;
  for (const link of document.querySelectorAll("body > header nav a")) link.ariaCurrent = link.hash === `#/${name}` ? "page" : null;
}

// A browser may refuse storage, as to a file. The choice then lasts as long as the page.
function storedTheme(choice) {
  try {
    if (choice) localStorage.setItem("sandreel-theme", choice);
    return localStorage.getItem("sandreel-theme");
  } catch {
    return choice;
  }
}

function setTheme(choice) {
  const dark = (storedTheme(choice) ?? (prefersDark.matches && "dark")) === "dark";
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  document.getElementById("theme").setAttribute("aria-pressed", dark);
  window.dispatchEvent(new Event("theme"));
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const keys = document.getElementById("keys");
prefersDark.addEventListener("change", () => setTheme());
document.getElementById("theme").addEventListener("click", () => setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark"));
document.getElementById("help").addEventListener("click", () => keys.showModal());
document.getElementById("close").addEventListener("click", () => keys.close());

document.addEventListener("keydown", (key) => {
  if (key.ctrlKey || key.metaKey || key.altKey || keys.open || key.target.matches("input.search")) return;
  if (key.key === "/") {
    key.preventDefault();
    document.querySelector("input.search")?.select();
    document.querySelector("input.search")?.focus();
  } else if (key.key === "?") {
    keys.showModal();
  } else {
    page.press(key.key);
  }
});

history.scrollRestoration = "manual";
window.addEventListener("popstate", () => route());
if (SETTINGS.served && SETTINGS.home && !location.hash) history.replaceState(null, "", addressOf(["run", SETTINGS.home]));
setTheme();
route();
