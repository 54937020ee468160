// The timeline's controls: the scrubber, zooming, and what the pointer is over.

const LEGENDS = {
  run: { landing: "landing", wait: "waiting or silent", grace: "grace", bad: "failed" },
  fleet: { wait: "queued", landing: "completed", bad: "failed" },
  sandbox: { landing: "completed or landing", bad: "failed" },
};

class Timeline {
  constructor(select, signal) {
    this.select = select;
    const label = "Each actor's work over time. The scrubber and the Events tab give the same as text.";
    this.canvas = h("canvas", { role: "img", "aria-label": label });
    this.chart = new Chart(this.canvas);
    this.legend = h("ul.legend");
    this.needle = h(".needle");
    this.tip = h(".tip", { hidden: "" });
    this.where = h("span.where");
    this.scrubber = h("input.scrubber", {
      type: "range", min: 0, "aria-label": "Event", oninput: () => select(this.scrubber.valueAsNumber),
    });
    const button = (text, name, onclick) => h("button", { "aria-label": name, title: name, onclick }, text);
    this.axis = h("button", { "aria-pressed": false, onclick: () => this.switchAxis() }, "By event");
    this.element = h("section.card.timeline", { "aria-label": "Timeline" },
      h(".bar",
        h("h2", "Timeline"),
        this.legend,
        h(".buttons", this.axis,
          button("−", "Zoom out", () => this.zoom(2)),
          button("+", "Zoom in", () => this.zoom(0.5)),
          button("Fit", "Fit the whole run", () => this.zoom(Infinity)))),
      h(".lanes", { tabindex: -1 }, h(".stage", this.canvas, this.needle, this.tip)),
      h(".bar.scrub",
        h(".buttons",
          button("‹", "Previous event", () => select(this.cursor - 1)),
          button("›", "Next event", () => select(this.cursor + 1))),
        this.scrubber, this.where));
    this.listen(signal);
  }

  listen(signal) {
    const { canvas, chart } = this;
    const point = (event) => {
      if (event.buttons & 1 && canvas.hasPointerCapture(event.pointerId)) this.select(chart.eventAt(event.offsetX));
      this.explain(event.buttons ? null : chart.spanAt(event.offsetX, event.offsetY), event);
    };
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      point(event);
    });
    canvas.addEventListener("pointermove", point);
    canvas.addEventListener("pointerleave", () => this.explain(null));
    canvas.addEventListener("wheel", (event) => {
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

  moveTo(cursor) {
    const { chart } = this;
    const { count, times, costs } = chart.run;
    this.cursor = this.scrubber.value = cursor;
    const where = `${NUMBER.format(cursor + 1)} of ${NUMBER.format(count)}`;
    const [, cost, , partial, estimated] = costs.findLast((point) => point[0] <= cursor) ?? [];
    fill(this.where, `${where} · ${clock(times[cursor], 2)}`, cost != null && ` · ${dollars(cost, { partial, estimated })}`);
    this.scrubber.setAttribute("aria-valuetext", `Event ${where}, at ${duration(times[cursor])}`);
    const [from, to] = chart.range;
    const place = chart.place(cursor);
    if (place < from || place > to) this.look(place - (to - from) / 2, to - from);
    this.placeNeedle();
  }

  placeNeedle() {
    const x = this.chart.x(this.chart.place(this.cursor));
    this.needle.hidden = !(x >= this.chart.left - 1 && x <= this.chart.right + 1);
    this.needle.style.transform = `translateX(${x}px)`;
  }

  look(from, length) {
    const { end } = this.chart;
    const start = clamp(from, 0, end - length);
    this.chart.view = length >= end ? null : [start, start + length];
    this.repaint();
  }

  zoom(factor, around = this.chart.place(this.cursor)) {
    const [from, to] = this.chart.range;
    const length = clamp((to - from) * factor, this.chart.byEvent ? 8 : 0.01, this.chart.end);
    this.look(around - ((around - from) / (to - from)) * length, length);
  }

  switchAxis() {
    this.chart.byEvent = !this.chart.byEvent;
    this.axis.setAttribute("aria-pressed", this.chart.byEvent);
    this.look(0, Infinity);
  }

  explain(span, event) {
    this.tip.hidden = !span;
    if (!span) return;
    const allowed = span.limit == null ? "" : ` of ${duration(span.limit)} allowed`;
    fill(this.tip, h("b", span.label), ` ${duration(this.chart.seconds(span))}${allowed}`);
    const x = clamp(event.offsetX + 12, 0, this.canvas.clientWidth - this.tip.offsetWidth - 8);
    this.tip.style.transform = `translate(${x}px, ${Math.max(0, event.offsetY - 34)}px)`;
  }
}
