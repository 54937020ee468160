// Where documents come from: the server, or the page itself if it is a single file.

const SETTINGS = JSON.parse(document.getElementById("settings").textContent);
const TOKEN = new URLSearchParams(location.search).get("token");
const PAGES_KEPT = 40;

function unpack(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

// Gives a document and its version. The document is null if `known` is still the version.
async function request(path, known) {
  if (!SETTINGS.served) {
    const embedded = document.getElementById(`data:${path}`);
    if (!embedded) throw new Error("That is not in this file.");
    return [await (embedded.type === "application/gzip" ? unpack : JSON.parse)(embedded.textContent), null];
  }
  const url = `/api/${path.split("/").map(encodeURIComponent).join("/")}?token=${encodeURIComponent(TOKEN)}`;
  const response = await fetch(url, { headers: known ? { "If-None-Match": known } : {} }).catch(() => {
    throw new Error("The viewer's server does not answer. Start `sandreel ui` again.");
  });
  if (response.status === 304) return [null, known];
  if (!response.ok) throw new Error(await response.text());
  return [await response.json(), response.headers.get("ETag")];
}

async function load(path) {
  return (await request(path))[0];
}

// The items of `count` pages, in one request if there is a server.
async function loadPages(path, first, count) {
  if (SETTINGS.served) return load(`${path}/${first}/${count}`);
  await pause(0); // Lets the page answer the user between batches.
  return (await Promise.all(Array.from({ length: count }, (_, n) => load(`${path}/${first + n}`)))).flat();
}

function pause(milliseconds) {
  return new Promise((wake) => setTimeout(wake, milliseconds));
}

// Shows a document, and then each new version of it, until `signal` aborts.
async function watch(path, signal, show) {
  const notice = document.getElementById("notice");
  let version = null;
  while (!signal.aborted) {
    const began = performance.now();
    try {
      const [found, latest] = version && document.hidden ? [null, version] : await request(path, version);
      if (signal.aborted) return;
      version = latest;
      fill(notice);
      if (found) await show(found);
      if (found?.reading && SETTINGS.served) continue; // Each request has the server read more of a long log.
    } catch (error) {
      if (signal.aborted) return;
      fill(notice, prose(error.message));
      document.querySelector(".loading")?.remove();
    }
    if (!SETTINGS.served) return;
    // A large document is asked for less often, so that watching never takes over the machine.
    await pause(clamp(4 * (performance.now() - began), 1000, 10_000));
  }
}

// Runs `work` one call at a time. Of the calls that come meanwhile, only the last is made.
function coalesced(work) {
  let [waiting, busy] = [null, false];
  return async (...given) => {
    waiting = given;
    if (busy) return;
    busy = true;
    try {
      while (waiting) {
        const taken = waiting;
        waiting = null;
        await work(...taken);
      }
    } finally {
      busy = false;
    }
  };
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

  forget() {
    this.kept.clear();
  }
}
