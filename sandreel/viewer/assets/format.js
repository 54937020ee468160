// Numbers, times and events in words.

const NUMBER = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

function plural(count, noun) {
  return `${NUMBER.format(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function clock(seconds, digits = 0) {
  const scale = 10 ** digits;
  const rounded = Math.round(seconds * scale) / scale;
  const minutes = Math.floor(rounded / 60);
  const rest = (rounded % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0");
  if (minutes < 60) return `${minutes}:${rest}`;
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${rest}`;
}

function duration(seconds) {
  if (seconds == null) return "–";
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 1 ? 2 : seconds < 10 ? 1 : 0)} s`;
  const whole = Math.round(seconds);
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
}

// Unknown is a dash, never a made-up zero. "~" marks an estimate, and "+" a sum that may lack something.
function dollars(cost, { partial, estimated } = {}) {
  if (cost == null) return "–";
  return `${estimated ? "~" : ""}$${cost.toFixed(cost && cost < 0.1 ? 4 : 2)}${partial ? "+" : ""}`;
}

function tokens(count, { partial } = {}) {
  return count ? COMPACT.format(count) + (partial ? "+" : "") : "–";
}

function bytes(count) {
  if (count < 1000) return count ? `${count} B` : "–";
  return count < 1e6 ? `${(count / 1e3).toFixed(1)} kB` : `${(count / 1e6).toFixed(1)} MB`;
}

function firstLine(text) {
  return text.trimStart().slice(0, 300).split("\n", 1)[0];
}

function shortened(text, most) {
  if (text.length <= most) return text;
  const start = text.slice(0, most).replace(/\s+\S*$/, "");
  return `${start.split("`").length % 2 ? start : start.replace(/\s*`[^`]*$/, "")} …`; // Never half a command.
}

function inWords(name) {
  return name.replaceAll("_", " ");
}

// How many of the ascending `values` are at most `limit`.
function countUpTo(values, limit) {
  let low = 0;
  for (let high = values.length; low < high; ) {
    const middle = (low + high) >> 1;
    if (values[middle] <= limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}
