// The address holds the page, its filter or search, and the place in it: #/PATH?NAME=VALUE.

// A hand-typed address may hold a % that stands for nothing.
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

// `offset` is the pixels by which the row `at` is scrolled, which are too fine for an address.
function readAddress() {
  const [path, query] = location.hash.split(/\?(.*)/s);
  const settings = Object.fromEntries(new URLSearchParams(query));
  return { path: path.split("/").slice(1).map(decoded), settings, offset: history.state?.offset ?? 0 };
}

function addressOf(path, settings = {}) {
  const given = Object.entries(settings).filter(([, value]) => value || value === 0);
  const query = new URLSearchParams(given).toString();
  return `#/${path.map(encodeURIComponent).join("/")}${query && `?${query}`}`;
}

// A file has only some runs, and a link must not lead to any other.
function runLink(id, text = id, ...path) {
  const present = id && (SETTINGS.served || document.getElementById(`data:run/${id}`));
  return present ? h("a", { href: addressOf(["run", id, ...path]) }, text) : h("span", text);
}

// Keeps the address in step with a page. `describe()` gives {path, settings, offset}.
class AddressKeeper {
  constructor(describe, signal) {
    this.describe = describe;
    // Before a link is followed, so that Back returns to this very place.
    document.addEventListener("click", () => this.flush(), { capture: true, signal });
    window.addEventListener("popstate", () => this.drop(), { capture: true, signal });
    signal.addEventListener("abort", () => this.drop());
  }

  // Browsers limit how often the address may change, so it follows a little later.
  replace() {
    this.timer ??= setTimeout(() => this.flush(), 350);
  }

  flush() {
    if (this.timer != null) this.write("replaceState");
  }

  // Makes a change that Back undoes.
  step(change) {
    this.write("replaceState");
    change();
    this.write("pushState");
  }

  drop() {
    clearTimeout(this.timer);
    this.timer = null;
  }

  write(how) {
    this.drop();
    const { path, settings, offset } = this.describe();
    const address = addressOf(path, settings);
    history[address === location.hash ? "replaceState" : how]({ offset }, "", address);
  }
}
