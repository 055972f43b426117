// What has changed since the baseline, and each test's last results.

const MARKS = { F: "failed", O: "other", K: "known", R: "flaky", ".": "passed", s: "skipped" };
const TONES = {
  newFailure: "failed",
  missing: "other",
  stillFailing: "failed",
  flaky: "flaky",
  slower: "other",
  fixed: "passed",
  new: "skipped",
};
const PLOT = { width: 220, height: 48, margin: 4 };

/** A bar for each of the last `most` runs. A result that is not a pass is taller, too. */
function strip({ marks }, most = marks.length) {
  const results = [...marks].map((mark, place) => [
    MARKS[mark] ?? "absent",
    run.history.runs[place],
  ]);
  const shown = results.slice(-most);
  const bar = ([name, when]) => el(`i.${name}`, { title: `${when}: ${word(name)}` });
  const ariaLabel = `Last results: ${shown.map(([name]) => word(name)).join(", ")}`;
  return el("span.strip", { role: "img", ariaLabel }, shown.map(bar));
}

const changeTag = ([change, name, note]) => el(`span.tag.${TONES[change]}`, { title: note }, name);

function plot(caption, values, marks, format) {
  const present = values.filter((value) => value !== null);
  if (present.length < 2) return undefined;
  const [least, most] = [Math.min(...present), Math.max(...present)];
  // From zero, so that noise looks like noise.
  const [bottom, top] = [Math.min(0, least), Math.max(0, most)];
  const { width, height, margin } = PLOT;
  const points = values.flatMap((value, place) => {
    const cx = margin + ((width - 2 * margin) * place) / (values.length - 1);
    const cy = height - margin - ((height - 2 * margin) * (value - bottom)) / (top - bottom || 1);
    return value === null ? [] : { cx, cy, value, place };
  });
  const dot = ({ cx, cy, value, place }) =>
    fill(
      svg("circle", {
        cx,
        cy,
        r: place === values.length - 1 ? 3.5 : 2,
        class: MARKS[marks[place]],
      }),
      fill(svg("title", {}), `${run.history.runs[place]}: ${format(value)}`),
    );
  const line = svg("polyline", { points: points.map(({ cx, cy }) => `${cx},${cy}`).join(" ") });
  const range = `${format(least)} to ${format(most)}`;
  return el(
    "figure.plot",
    {},
    el("figcaption", {}, caption, " ", el("span.muted", {}, range)),
    fill(
      svg("svg", { width, height, role: "img", "aria-label": `${caption}: ${range}` }),
      line,
      points.map(dot),
    ),
  );
}

function trendPart({ trend }) {
  if (!trend) return undefined;
  const { marks, changes, durations, measures } = trend;
  const change = (it) => el("p", {}, changeTag(it), " ", el("span.muted", {}, it[2]));
  return el(
    "div.trend",
    {},
    el(
      "div",
      {},
      el("p", {}, `Last ${count(marks.length, "run")}`),
      strip(trend),
      changes.map(change),
    ),
    plot("Duration", durations, marks, duration),
    measures.map(([key, values]) => plot(key, values, marks, String)),
  );
}

function changeKind({ change, caption, findings, unlisted }) {
  const item = ([name, note, owner]) => {
    const object = objectNamed.get(owner);
    const text = el("span", {}, name, " ", el("span.muted", {}, note));
    if (!object) return el("p", {}, text);
    return el("button", { type: "button", onclick: () => reveal(object) }, text);
  };
  return el(
    `div.kind.${TONES[change]}`,
    { id: `change-${change}` },
    el("h3", {}, caption),
    paged(findings, item, 3),
    unlisted > 0 && el("p.muted", {}, `${number(unlisted)} more are in the CTRF report.`),
  );
}

function drawChanges() {
  if (!run.history) return;
  const { baseline, kinds } = run.history;
  const against = `Against ${baseline}${kinds.length === 0 ? ": nothing has changed" : ""}`;
  fill(
    byId("changes"),
    el("header", {}, el("h2", {}, "Changes"), el("p", {}, against)),
    el("div.kinds", {}, kinds.map(changeKind)),
  ).hidden = false;
}
