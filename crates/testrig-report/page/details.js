// Everything about the selected object: its message, cases, and each step's output and artifacts.

const FIRST_PAGE = 5;
const NEXT_PAGE = 200;

/** Shows the first items, and a button that adds more. */
function paged(items, drawItem, firstPage = FIRST_PAGE) {
  const list = el("div.items", {}, items.slice(0, firstPage).map(drawItem));
  if (items.length <= firstPage) return [list];
  const more = el("button.more", { type: "button" });
  const update = () => {
    const left = items.length - list.children.length;
    more.hidden = left === 0;
    fill(
      more,
      `Show ${number(Math.min(left, NEXT_PAGE))} more`,
      left > NEXT_PAGE && ` of ${number(left)}`,
    );
  };
  more.onclick = () => {
    const shown = list.children.length;
    const added = items.slice(shown, shown + NEXT_PAGE).map(drawItem);
    list.append(...added);
    update();
    // Reading goes on at the first new item, also by keyboard.
    Object.assign(added[0], { tabIndex: -1 }).focus();
  };
  update();
  return [list, more];
}

function caseItem(item, position) {
  const line = [
    icon(item),
    el("span.name", { title: item.name }, item.name),
    el("span.remark", {}, item.message.slice(0, 200)),
    el("span.time", {}, duration(item.duration)),
  ];
  if (!item.message && !item.trace) return el("div.case", {}, el("div.row", {}, line));
  const text = item.trace.includes(item.message) ? item.trace : `${item.message}\n\n${item.trace}`;
  return el(
    "details.case",
    { open: position === 0 && isBad(item) },
    el("summary.row", {}, line),
    el("pre", { tabIndex: 0 }, text.trim()),
  );
}

function casesPart(object) {
  if (object.cases.length === 0) return undefined;
  const cases = state.matches.get(object) ?? object.cases;
  const total = number(object.cases.length);
  const amount = cases.length < object.cases.length ? `${number(cases.length)} of ${total}` : total;
  return [
    el("h3", {}, "Cases ", el("span.muted", {}, amount)),
    el("div", { id: "cases" }, paged(cases, caseItem, isFiltered() ? 50 : FIRST_PAGE)),
  ];
}

function stream(step, channel, name = channel) {
  const [cut, text] = step[channel];
  const whole = step.logs.find(([log]) => log === channel);
  if (!text && cut === 0 && !whole) return undefined;
  const advice = whole ? "" : "; testrig logs prints them all";
  const note = cut > 0 && `${count(cut, "earlier line")} cut${advice}`;
  return [
    el("h3", {}, name, " ", el("span.muted", {}, note), whole && logLink(whole)),
    el("pre.output", { tabIndex: 0, role: "region", ariaLabel: name }, text),
  ];
}

function artifactsPart({ artifacts }) {
  if (artifacts.length === 0) return undefined;
  const images = artifacts.filter(isImage);
  const others = artifacts.filter((file) => !isImage(file));
  return [
    el("h3", {}, "Artifacts"),
    images.length > 0 && el("div.gallery", {}, paged(images, figure, 6)),
    ...paged(others, fileRow),
  ];
}

function stepTimes(step) {
  const ran = step.started ? `ran ${duration(step.stop - step.start)}` : "never started";
  const waited = `waited ${duration(step.start - step.ready)}`;
  return [waited, ran, step.critical && "on the critical path"].filter(Boolean).join(", ");
}

function stepPart(object, step) {
  if (!step) return undefined;
  const choice = (other) => {
    const onclick = () => {
      select(object, other);
      byId("details").querySelector(".choices [aria-pressed=true]").focus();
    };
    const properties = { type: "button", ariaPressed: other === step, onclick };
    return el("button", properties, icon(other), stepName(other));
  };
  const streams = [
    stream(step, "stdout", step.merged ? "stdout and stderr, merged" : "stdout"),
    stream(step, "stderr"),
  ].filter(Boolean);
  return [
    el(
      "div.steps",
      {},
      el("div.choices", { role: "group", ariaLabel: "Attempts" }, object.steps.map(choice)),
      el("span.muted", {}, stepTimes(step)),
    ),
    !object.message.includes(step.message) && el(`pre.message.${step.status}`, {}, step.message),
    step.notes.map((note) => el("p.notice", {}, note)),
    streams.length > 0 ? streams.flat() : el("p.muted", {}, "It printed nothing."),
    artifactsPart(step),
  ];
}

function relatives(caption, objects) {
  if (objects.length === 0) return undefined;
  const link = (object) =>
    el("button", { type: "button", onclick: () => reveal(object) }, icon(object), object.name);
  return [el("h3", {}, caption), el("div.relatives", {}, paged(objects, link, 12))];
}

function drawDetails() {
  const [details, object] = [byId("details"), state.selected];
  if (!object) {
    fill(details, el("p.muted", {}, isFiltered() ? "Nothing matches the filter." : "Nothing ran."));
    return;
  }
  const sameObject = details.dataset.name === object.name;
  const facts = Object.entries(object.facts);
  fill(
    details,
    el("h2", {}, icon(object), object.title, el(`span.tag.${label(object)}`, {}, label(object))),
    object.message && el(`pre.message.${label(object)}`, {}, object.message),
    facts.length > 0 &&
      el(
        "dl",
        {},
        facts.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
      ),
    command("Logs", object.logsCommand),
    casesPart(object),
    stepPart(object, state.step),
    relatives("Needs", object.needs),
    relatives("Needed by", object.neededBy),
  );
  details.dataset.name = object.name;
  if (!sameObject) details.scrollTop = 0;
  // What went wrong is mostly at the end.
  for (const output of details.querySelectorAll(".output")) output.scrollTop = output.scrollHeight;
}
