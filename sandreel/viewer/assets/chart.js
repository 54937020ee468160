// Paints a run's lanes and its cost on a canvas. The work is bounded by the pixels, not the events.

const AXIS = 22;
const BAR = 20;
const GAP = 5;
const COST = 46;
const MOST_ROWS = 4;
const MOST_LANES = 24;
const STRIP = 18;

// A large fleet gets a lane for each call that ran at the same time, in place of one for every call.
function bySlot(spans) {
  const ends = [];
  const packed = spans.filter(([, kind]) => kind !== "wait").map(([name, kind, label, first, last]) => {
    const free = ends.findIndex((end) => end <= first);
    const slot = free < 0 ? ends.length : free;
    ends[slot] = last ?? Infinity;
    return [`Slot ${slot + 1}`, kind, `${name}: ${label}`, first, last, null];
  });
  return [ends.map((_, slot) => `Slot ${slot + 1}`), packed];
}

// Folded, a run shows its phases and any fatal silence, and a fleet a thin row for each slot.
function asStrip({ kind, spans }) {
  const shown = kind === "fleet" ? ([, look]) => look !== "wait" : ([lane, look]) => lane === "Supervisor" || look === "killed";
  const label = (lane, text) => (kind === "fleet" ? `${lane}: ${text}` : text);
  return [[""], spans.filter(shown).map(([lane, look, text, first, last]) => ["", look, label(lane, text), first, last])];
}

class Chart {
  constructor(canvas) {
    this.canvas = canvas;
    this.pen = canvas.getContext("2d");
    this.folded = true;
    this.byEvent = false;
    this.view = null; // The stretch in sight, or null for all of it.
  }

  // Bars that overlap get rows of their own, up to a few.
  load(run) {
    this.run = run;
    const [names, spans] = this.folded ? asStrip(run) : run.lanes.length > MOST_LANES ? bySlot(run.spans) : [run.lanes, run.spans];
    const mostRows = !this.folded ? MOST_ROWS : run.kind === "fleet" ? STRIP : 1;
    const lanes = new Map(names.map((name) => [name, { name, spans: [], ends: [] }]));
    for (const [name, kind, label, first, last, limit, entry] of spans) {
      const lane = lanes.get(name);
      if (!lane) continue;
      let row = lane.ends.findIndex((end) => end <= first);
      if (row < 0) row = Math.min(lane.ends.length, mostRows - 1);
      lane.ends[row] = last ?? Infinity;
      lane.spans.push({ kind, label, first, last, limit, entry, row });
    }
    this.lanes = [...lanes.values()];
    if (this.folded) {
      Object.assign(this.lanes[0], { top: 0, height: STRIP, rowHeight: STRIP / Math.max(1, this.lanes[0].ends.length) });
      this.height = STRIP;
      return;
    }
    let top = AXIS + GAP;
    for (const lane of this.lanes) {
      const rows = Math.max(1, lane.ends.length);
      lane.rowHeight = rows > 1 ? 13 : BAR;
      Object.assign(lane, { top, height: rows * lane.rowHeight });
      top += lane.height + GAP;
    }
    this.costTop = top;
    this.height = top + (run.costs.length ? COST + GAP : 0);
  }

  get end() {
    return this.byEvent ? Math.max(1, this.run.count - 1) : Math.max(0.001, this.run.seconds);
  }

  get range() {
    return this.view ?? [0, this.end];
  }

  place(index) {
    if (index == null) return this.end;
    return this.byEvent ? index : this.run.times[index];
  }

  x(place) {
    const [from, to] = this.range;
    return this.left + ((place - from) / (to - from)) * (this.right - this.left);
  }

  placeAt(x) {
    const [from, to] = this.range;
    return from + clamp((x - this.left) / (this.right - this.left), 0, 1) * (to - from);
  }

  eventAt(x) {
    const place = this.placeAt(x);
    const index = this.byEvent ? Math.round(place) : countUpTo(this.run.times, place) - 1;
    return clamp(index, 0, this.run.count - 1);
  }

  spanAt(x, y) {
    const lane = this.lanes.find((one) => y >= one.top && y < one.top + one.height);
    if (!lane || x < this.left) return null;
    const row = Math.floor((y - lane.top) / lane.rowHeight);
    const within = (slack) => (span) => span.row === row
      && this.x(this.place(span.first)) - slack <= x && x <= this.x(this.place(span.last)) + slack;
    return lane.spans.findLast(within(0)) ?? lane.spans.findLast(within(2));
  }

  seconds(span) {
    return (span.last == null ? this.run.seconds : this.run.times[span.last]) - this.run.times[span.first];
  }

  paint() {
    const { canvas, pen } = this;
    const width = canvas.clientWidth;
    const style = getComputedStyle(canvas);
    const colors = {};
    this.color = (name) => (colors[name] ??= style.getPropertyValue(`--${name}`));
    this.left = this.folded ? 0 : this.run.kind === "fleet" ? Math.min(190, width * 0.3) : 92;
    this.right = width - (this.folded ? 2 : 14);
    canvas.style.height = `${this.height}px`;
    // A browser refuses a canvas that is too tall, as a large fleet's would be.
    const density = Math.min(devicePixelRatio, 16_000 / this.height);
    canvas.width = width * density;
    canvas.height = this.height * density;
    pen.scale(density, density);
    pen.font = `500 11px ${style.fontFamily}`;
    pen.textBaseline = "middle";
    if (this.folded) return this.paintLane(this.lanes[0]);
    this.paintNames();
    this.paintAxis();
    pen.save();
    pen.beginPath();
    pen.rect(this.left, 0, this.right - this.left + 2, this.height);
    pen.clip();
    this.lanes.forEach((lane) => this.paintLane(lane));
    this.paintCost();
    this.paintResumes();
    pen.restore();
  }

  write(text, x, y, room, color) {
    const { pen } = this;
    let shown = inert(text);
    const fits = Math.floor((shown.length * room) / pen.measureText(shown).width);
    const [word] = shown.split(/[ :,]/, 1);
    if (fits < shown.length) shown = fits > word.length + 5 || (fits < word.length && fits > 7) ? `${shown.slice(0, fits - 2)}…` : word;
    if (fits < shown.length) return;
    pen.fillStyle = this.color(color);
    pen.fillText(shown, x, y, room);
  }

  paintNames() {
    const { pen, run } = this;
    for (const lane of this.lanes) {
      const inner = run.kind !== "fleet" && ["Tools", "Idle, grace"].includes(lane.name);
      const x = inner ? 22 : 14;
      this.write(lane.name, x, lane.top + lane.height / 2, this.left - x - 6, inner ? "muted" : "text");
      pen.fillStyle = this.color("track");
      pen.fillRect(this.left, lane.top, this.right - this.left, lane.height);
    }
    if (!run.costs.length) return;
    const priced = run.cost != null;
    this.write(priced ? "Cost" : "Tokens", 14, this.costTop + 15, 70, "text");
    this.write(priced ? dollars(run.cost, run) : tokens(run.tokens, run), 14, this.costTop + 31, 70, "muted");
  }

  paintAxis() {
    const { pen } = this;
    const [from, to] = this.range;
    const least = Math.max(((to - from) * 80) / (this.right - this.left), this.byEvent ? 1 : 0.001);
    const power = 10 ** Math.floor(Math.log10(least));
    const round = this.byEvent || least < 10 ? [] : [10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200];
    const step = [...round, ...[1, 2, 5, 10].map((times) => times * power)].find((one) => one >= least);
    const digits = step >= 1 ? 0 : Math.ceil(-Math.log10(step) - 1e-9);
    for (let tick = Math.ceil(from / step); tick * step <= to; tick++) {
      const x = Math.round(this.x(tick * step));
      pen.fillStyle = this.color("line");
      pen.fillRect(x, 6, 1, this.height - 6 - GAP);
      const label = this.byEvent ? NUMBER.format(tick * step) : clock(tick * step, digits);
      if (x < this.right - 40) this.write(label, x + 5, 12, 74, "muted");
    }
  }

  paintLane(lane) {
    const { pen } = this;
    const height = lane.rowHeight - (lane.rowHeight < STRIP && lane.rowHeight > 3 ? 1 : 0);
    const painted = [];
    const urgent = [];
    const paint = (span, x, width) => {
      const top = lane.top + span.row * lane.rowHeight;
      if (span.limit != null) return this.paintSilence(span, x, width, top, height);
      const fill = span.kind === "grace" ? this.hatching("grace") : this.color(`bar-${span.kind}`);
      pen.fillStyle = fill;
      if (width < 6) return pen.fillRect(x, top, width, height);
      pen.beginPath();
      pen.roundRect(x, top, width - 1, height, 3);
      pen.fill();
      const start = Math.max(x, this.left) + (width < 40 ? 2 : 6);
      const room = Math.min(x + width, this.right) - start - 2;
      if (room > 16 && height >= 12) this.write(span.label, start, top + height / 2 + 0.5, room, "text");
    };
    for (const span of lane.spans) {
      const x = this.x(this.place(span.first));
      const width = Math.max(2, this.x(this.place(span.last)) - x);
      if (x > this.right || x + width < this.left) continue;
      // Of the bars that share a pixel one is painted, and a failure goes on top.
      const failed = span.kind === "bad" || span.kind === "killed";
      const slot = span.row + (failed ? STRIP : 0);
      if (x + width < painted[slot] + 1) continue;
      painted[slot] = x + width;
      if (failed) urgent.push([span, x, width]);
      else paint(span, x, width);
    }
    urgent.forEach((bar) => paint(...bar));
  }

  // A silence is a ramp, which reaches the lane's top when the agent is killed for it.
  paintSilence(span, x, width, top, height) {
    const { pen } = this;
    const killed = span.kind === "killed";
    const share = killed ? 1 : clamp(this.seconds(span) / span.limit, 0.1, 1);
    if (killed) {
      pen.fillStyle = this.hatching("bad");
      pen.fillRect(x, top, width, height);
    }
    pen.fillStyle = this.color(killed ? "bar-bad" : "bar-wait");
    pen.beginPath();
    pen.moveTo(x, top + height);
    pen.lineTo(x + width, top + height * (1 - share));
    pen.lineTo(x + width, top + height);
    pen.fill();
    const start = Math.max(x, this.left) + 6;
    if (killed && x + width - start > 30) this.write(span.label, start, top + height / 2, x + width - start - 5, "text");
  }

  hatching(kind) {
    const tile = new OffscreenCanvas(8, 8).getContext("2d");
    tile.fillStyle = tile.strokeStyle = this.color(`bar-${kind}`);
    tile.globalAlpha = 0.4;
    tile.fillRect(0, 0, 8, 8);
    tile.globalAlpha = 0.9;
    tile.lineWidth = 2;
    for (const shift of [-8, 0, 8]) tile.stroke(new Path2D(`M${shift - 1} 9L${shift + 9} -1`));
    return this.pen.createPattern(tile.canvas, "repeat");
  }

  // A model with no known price has tokens only, so both are drawn.
  paintCost() {
    const { pen, run } = this;
    const floor = this.costTop + COST;
    for (const [column, color] of [[2, "muted"], [1, "accent"]]) {
      const most = run.costs.reduce((peak, point) => Math.max(peak, point[column] ?? 0), 0);
      if (!most) continue;
      const line = new Path2D();
      let [lastX, y] = [this.left - 2, floor];
      line.moveTo(lastX, y);
      for (const point of run.costs) {
        const x = clamp(this.x(this.place(point[0])), this.left - 2, this.right + 4);
        const moved = x - lastX >= 0.5;
        if (moved) line.lineTo((lastX = x), y);
        y = floor - ((point[column] ?? 0) / most) * (COST - 4);
        if (moved) line.lineTo(x, y);
      }
      line.lineTo(lastX, y);
      line.lineTo(this.right + 4, y);
      pen.strokeStyle = pen.fillStyle = this.color(color);
      pen.lineWidth = column === 1 ? 1.5 : 1;
      pen.setLineDash(column === 1 ? [] : [2, 3]);
      pen.stroke(line);
      line.lineTo(this.right + 4, floor);
      pen.globalAlpha = column === 1 ? 0.12 : 0;
      pen.fill(line);
      pen.globalAlpha = 1;
    }
  }

  paintResumes() {
    const { pen } = this;
    pen.strokeStyle = this.color("text");
    pen.lineWidth = 1;
    pen.setLineDash([4, 3]);
    for (const link of this.run.links.slice(1)) {
      const x = Math.round(this.x(this.place(link.first))) + 0.5;
      pen.stroke(new Path2D(`M${x} ${AXIS}V${this.height}`));
    }
  }
}
