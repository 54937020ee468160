// The timeline's controls: the scrubber, zooming, and what the pointer is over.

const LEGENDS = {
  run: { landing: "landing", wait: "waiting or silent", grace: "grace", bad: "failed" },
  fleet: { wait: "queued or asked", landing: "completed", bad: "failed" },
  sandbox: { landing: "completed or landing", bad: "failed" },
};

class Timeline {
  // `select(event, {entry, jump})` is told of the user's choice, and `folded()` of a fold.
  constructor({ select, folded }, signal) {
    this.select = select;
    const label = "The run's work over time. The transcript and the Events tab give the same as text.";
    this.canvas = h("canvas", { role: "img", "aria-label": label });
    this.chart = new Chart(this.canvas);
    this.legend = h("ul.legend");
    this.needle = h(".needle", { hidden: "" });
    this.tip = h(".tip", { hidden: "" });
    this.where = h("span.where");
    this.scrubber = h("input.scrubber", {
      type: "range", min: 0, "aria-label": "Event", oninput: () => select(this.scrubber.valueAsNumber),
    });
    const button = (text, name, onclick) => h("button", { "aria-label": name, title: name, onclick }, text);
    this.axis = h("button", { "aria-pressed": false, onclick: () => this.switchAxis() }, "By event");
    this.opener = h("button.opener", { onclick: () => folded(!this.chart.folded) }, "Timeline");
    this.element = h("section.timeline", { "aria-label": "Timeline" },
      this.opener,
      h(".tools", this.legend,
        h(".buttons", this.axis,
          button("−", "Zoom out", () => this.zoom(2)),
          button("+", "Zoom in", () => this.zoom(0.5)),
          button("Fit", "Fit the whole run", () => this.zoom(Infinity)))),
      h(".lanes", { tabindex: -1 }, h(".stage", this.canvas, this.needle)),
      h(".scrub",
        h(".buttons",
          button("‹", "Previous event", () => select((this.cursor ?? Infinity) - 1)),
          button("›", "Next event", () => select((this.cursor ?? -1) + 1))),
        this.scrubber, this.where),
      this.tip);
    this.listen(signal);
  }

  fold(folded) {
    Object.assign(this.chart, { folded, view: folded ? null : this.chart.view });
    this.element.classList.toggle("folded", folded);
    this.opener.setAttribute("aria-expanded", !folded);
    if (this.chart.run) this.load(this.chart.run);
  }

  listen(signal) {
    const { canvas, chart } = this;
    // A click on a bar chooses what the bar stands for. A drag goes by the time.
    let pressedAt = null;
    canvas.addEventListener("pointerdown", (event) => {
      if (!chart.run || event.button) return;
      canvas.setPointerCapture(event.pointerId);
      pressedAt = event.offsetX;
      const span = chart.spanAt(event.offsetX, event.offsetY);
      const whole = span && (span.entry != null || span.kind === "killed");
      this.select(whole ? span.first : chart.eventAt(event.offsetX), { entry: span?.entry, jump: true });
    });
    canvas.addEventListener("pointermove", (event) => {
      if (!chart.run) return;
      if (canvas.hasPointerCapture(event.pointerId) && !(Math.abs(event.offsetX - pressedAt) < 4)) {
        pressedAt = NaN;
        this.select(chart.eventAt(event.offsetX));
      }
      this.explain(event.buttons ? null : chart.spanAt(event.offsetX, event.offsetY), event);
    });
    canvas.addEventListener("pointerleave", () => this.explain(null));
    canvas.addEventListener("wheel", (event) => {
      if (!chart.run || chart.folded) return;
      const [from, to] = chart.range;
      if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(event.deltaY / 200), chart.placeAt(event.offsetX));
      else if (event.deltaX && chart.view) this.look(from + ((to - from) * event.deltaX) / canvas.clientWidth, to - from);
      else return;
      event.preventDefault();
    }, { passive: false });
    const sizes = new ResizeObserver(() => this.repaint());
    sizes.observe(this.element);
    signal.addEventListener("abort", () => sizes.disconnect());
    window.addEventListener("theme", () => this.repaint(), { signal });
  }

  load(run) {
    this.chart.load(run);
    const legend = {
      ...LEGENDS[run.kind],
      ...(run.costs.length && { cost: run.cost > 0 && "cost", tokens: run.tokens > 0 && "tokens" }),
    };
    fill(this.legend, Object.entries(legend).map(([kind, text]) => text && h(`li.${kind}`, text)));
    this.scrubber.max = run.count - 1;
    this.describe();
    this.paint();
  }

  repaint() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.paint();
    });
  }

  paint() {
    if (!this.chart.run || !this.canvas.clientWidth) return;
    this.chart.paint();
    this.placeNeedle();
  }

  // `cursor` is null while no event is chosen.
  moveTo(cursor) {
    const { chart } = this;
    this.cursor = cursor;
    if (!chart.run) return;
    this.describe();
    const [from, to] = chart.range;
    const place = chart.place(cursor);
    if (cursor != null && (place < from || place > to)) this.look(place - (to - from) / 2, to - from);
    this.placeNeedle();
  }

  describe() {
    const { count, times, costs } = this.chart.run;
    const at = (this.scrubber.value = Math.min(this.cursor ?? Infinity, count - 1));
    const where = `${NUMBER.format(at + 1)} of ${NUMBER.format(count)}`;
    const [, cost, , partial, estimated] = costs.findLast((point) => point[0] <= at) ?? [];
    fill(this.where, `${where} · ${clock(times[at], 2)}`, cost != null && ` · ${dollars(cost, { partial, estimated })}`);
    this.scrubber.setAttribute("aria-valuetext", `Event ${where}, at ${duration(times[at])}`);
  }

  placeNeedle() {
    const x = this.chart.x(this.chart.place(this.cursor));
    this.needle.hidden = this.cursor == null || !(x >= this.chart.left - 1 && x <= this.chart.right + 1);
    this.needle.style.transform = `translateX(${x}px)`;
  }

  look(from, length) {
    const { end } = this.chart;
    const start = clamp(from, 0, end - length);
    this.chart.view = length >= end ? null : [start, start + length];
    this.repaint();
  }

  zoom(factor, around) {
    if (!this.chart.run || this.chart.folded) return;
    around ??= this.chart.place(this.cursor);
    const [from, to] = this.chart.range;
    const length = clamp((to - from) * factor, this.chart.byEvent ? 8 : 0.01, this.chart.end);
    this.look(around - ((around - from) / (to - from)) * length, length);
  }

  switchAxis() {
    this.chart.byEvent = !this.chart.byEvent;
    this.axis.setAttribute("aria-pressed", this.chart.byEvent);
    this.zoom(Infinity, 0);
  }

  explain(span, event) {
    this.tip.hidden = !span;
    if (!span) return;
    const allowed = span.limit == null ? "" : ` of ${duration(span.limit)} allowed`;
    fill(this.tip, h("b", span.label), ` ${duration(this.chart.seconds(span))}${allowed}`);
    const x = clamp(event.clientX + 12, 0, innerWidth - this.tip.offsetWidth - 8);
    this.tip.style.transform = `translate(${x}px, ${event.clientY + 16}px)`;
  }
}
