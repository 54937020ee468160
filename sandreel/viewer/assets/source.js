// Where documents come from: the server, or the page itself if it is a single file.

const SETTINGS = JSON.parse(document.getElementById("settings").textContent);
const TOKEN = new URLSearchParams(location.search).get("token");
const PAGES_KEPT = 40;

// With `have`, gives null if that version is still the current one.
async function load(path, have = "") {
  if (!SETTINGS.served) {
    const embedded = document.getElementById(`data:${path}`);
    if (!embedded) throw new Error("That is not in this file.");
    return JSON.parse(embedded.textContent);
  }
  const query = new URLSearchParams({ token: TOKEN, have });
  const url = `/api/${path.split("/").map(encodeURIComponent).join("/")}?${query}`;
  const response = await fetch(url).catch(() => {
    throw new Error("The viewer's server does not answer. Start `sandreel ui` again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.status === 204 ? null : response.json();
}

// Shows a document, and then each new version of it, until `signal` aborts.
async function watch(path, signal, show) {
  const notice = document.getElementById("notice");
  let version = "";
  while (!signal.aborted) {
    const began = performance.now();
    try {
      const found = version && document.hidden ? null : await load(path, version);
      if (signal.aborted) return;
      fill(notice);
      if (found) {
        version = found.version;
        show(found);
      }
    } catch (error) {
      if (!signal.aborted) fill(notice, error.message);
    }
    if (!SETTINGS.served) return;
    // A large document is asked for less often, so that watching never takes over the machine.
    const pause = clamp(4 * (performance.now() - began), 1000, 10_000);
    await new Promise((wake) => setTimeout(wake, pause));
  }
}

// A long list that is fetched a page at a time. The pages used last are kept.
class Pages {
  constructor(path) {
    this.path = path;
    this.kept = new Map();
  }

  page(number) {
    const page = this.kept.get(number) ?? load(`${this.path}/${number}`);
    this.kept.delete(number);
    this.kept.set(number, page);
    page.catch(() => this.kept.delete(number));
    if (this.kept.size > PAGES_KEPT) this.kept.delete(this.kept.keys().next().value);
    return page;
  }

  // The page that holds an item, up to and including it.
  async upTo(index) {
    const page = await this.page(Math.floor(index / SETTINGS.page));
    return page.slice(0, (index % SETTINGS.page) + 1);
  }

  async item(index) {
    return (await this.upTo(index)).at(-1);
  }

  forget() {
    this.kept.clear();
  }
}
