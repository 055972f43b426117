// One row for each object that ran, in the order of their starts.

const timeSpan = run.steps.reduce((end, step) => Math.max(end, step.stop), run.duration) || 1;
const percent = (millis) => `${(100 * millis) / timeSpan}%`;
const stretch = (from, to) => `left: ${percent(from)}; width: ${percent(to - from)}`;

/** From each create to the destroy that worked, or to the end. */
function lifetimes({ steps }) {
  const gone = steps.filter((step) => step.action === "destroy" && step.status === "passed");
  return steps
    .filter((step) => step.action === "create")
    .map(({ stop }) => {
      const end = gone.find((destroy) => destroy.start >= stop)?.start ?? timeSpan;
      return el("i.lifetime", { style: stretch(stop, end) });
    });
}

function timelineRow(object) {
  const describe = (step) => `${stepName(step)}: ${step.status}, ${stepTimes(step)}`;
  const bars = (step) => {
    const onclick = (event) => {
      event.stopPropagation();
      reveal(object, step);
    };
    const paused = step.ready + step.pause;
    const shared = { title: describe(step), onclick };
    const bar = `i.bar.${step.status}.${step.action}${step.critical ? ".critical" : ""}`;
    return [
      step.pause > 0 && el("i.pause", { ...shared, style: stretch(step.ready, paused) }),
      el("i.wait", { ...shared, style: stretch(paused, step.start) }),
      el(bar, { ...shared, style: stretch(step.start, step.stop) }),
    ];
  };
  const waited = sum(object.steps, (step) => step.start - step.ready - step.pause);
  const ariaDescription = object.steps.map(describe).join("; ");
  return el(
    "div.row",
    { ariaDescription, onclick: () => reveal(object) },
    el("span.label", { title: object.title }, icon(object), el("span.name", {}, object.name)),
    el("span.track", {}, lifetimes(object), object.steps.map(bars)),
    el("span.time", {}, duration(waited)),
    el("span.time", {}, duration(runningTime(object.steps))),
  );
}

function drawAxis() {
  const [second, minute, hour] = [1000, 60_000, 3_600_000];
  const units = { h: hour, m: minute, s: second, ms: 1 };
  const intervals = [
    ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
    ...[second, minute].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((times) => times * unit)),
  ];
  const ticks = phone.matches ? 3 : 8;
  const interval =
    intervals.find((it) => timeSpan / it <= ticks) ?? Math.ceil(timeSpan / ticks / hour) * hour;
  const [suffix, unit] = Object.entries(units).find(([, it]) => it <= interval);
  const tick = (_, position) => {
    const at = position * interval;
    const text = at >= unit * 60 && unit > 1 ? duration(at) : `${at / unit}${suffix}`;
    return el("span", { style: `left: ${percent(at)}` }, position === 0 ? "0" : text);
  };
  fill(
    byId("axis"),
    el(
      "div.row",
      {},
      el("span.label"),
      el("span.track", {}, Array.from({ length: Math.ceil((0.95 * timeSpan) / interval) }, tick)),
      el("span.time", {}, "waited"),
      el("span.time", {}, "ran"),
    ),
  );
  byId("timeline").style.setProperty("--interval", percent(interval));
}

function setUpTimeline() {
  const path = run.steps.filter((step) => step.critical);
  const running = runningTime(path);
  fill(
    byId("critical-path"),
    path.length === 0
      ? "No step ran."
      : `The critical path has ${count(path.length, "step")}: ` +
          `${duration(running)} running and ${duration(Math.max(0, timeSpan - running))} waiting.`,
  );
  byId("timeline").classList.toggle("empty", run.steps.length === 0);
  byId("pause-key").hidden = !run.steps.some((step) => step.pause > 0);
  drawAxis();

  const list = new ObjectList(byId("timeline-list"), 24, timelineRow);
  const onlyCritical = byId("only-critical");
  const started = run.objects
    .filter((object) => object.steps.length > 0)
    .sort((a, b) => a.steps[0].start - b.steps[0].start);
  const isShown = (object) =>
    state.matches.has(object) && (!onlyCritical.checked || object.steps.some((it) => it.critical));
  const update = () => list.show(started.filter(isShown));
  changes.addEventListener("filter", update);
  onlyCritical.addEventListener("change", update);
  onlyCritical.addEventListener("change", updateAddressSoon);
}
