// Everything about the selected object: its message, cases, and each step's output and artifacts.

const FIRST_PAGE = 5;
const NEXT_PAGE = 200;
const PHONE_LINES = 20;

/** Shows the first items, and a button that adds more. */
function paged(items, drawItem, firstPage = FIRST_PAGE, tag = "div") {
  const list = el(`${tag}.items`, {}, items.slice(0, firstPage).map(drawItem));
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

function stream(step, channel, name = channel) {
  const [cut, text] = step[channel];
  const whole = step.logs.find(([log]) => log === channel);
  if (!text && cut === 0 && !whole) return undefined;
  const advice = whole ? "" : "; testrig logs prints them all";
  const note = cut > 0 && `${count(cut, "earlier line")} cut${advice}`;
  const lines = text.split("\n");
  const earlier = phone.matches ? lines.length - PHONE_LINES : 0;
  const end = earlier > 0 ? lines.slice(earlier).join("\n") : text;
  const output = el("pre.output", { tabIndex: 0, role: "region", ariaLabel: name }, end);
  const onclick = ({ target }) => {
    fill(output, text);
    target.remove();
  };
  return [
    el("h3", {}, name, " ", el("span.muted", {}, note), whole && logLink(whole)),
    earlier > 0 &&
      el("button.more", { type: "button", onclick }, `Show ${count(earlier, "earlier line")}`),
    output,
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
  return [
    step.pause > 0 && `paused ${duration(step.pause)} before this retry`,
    `waited ${duration(step.start - step.ready - step.pause)}`,
    step.nodes.length > 0 ? `${ran} on ${step.nodes.join(", ")}` : ran,
    step.critical && "on the critical path",
  ]
    .filter(Boolean)
    .join(", ");
}

function evidence(step) {
  const streams = [
    stream(step, "stdout", step.merged ? "stdout and stderr, merged" : "stdout"),
    stream(step, "stderr"),
  ].filter(Boolean);
  return [
    step.notes.map((note) => el("p.notice", {}, el("span", {}, prose(note)))),
    failedCasesPart(step),
    streams.length > 0 ? streams : el("p.muted", {}, "It printed nothing."),
    artifactsPart(step),
  ];
}

/** A diagnosis that followed the object's failure, or a service that it stood on. */
function witnessPart(step) {
  const role = step.action === "diagnose" ? "Diagnosis of" : "Output of the service";
  return el(
    "section.witness",
    {},
    el("h3.role", {}, `${role} ${step.object.name}`),
    step.message && el("p.muted", {}, prose(step.message)),
    evidence(step),
  );
}

function stepPart(object, step) {
  if (!step) return undefined;
  const choice = (other) => {
    const onclick = () => {
      visit(() => select(object, other));
      byId("details").querySelector(".choices [aria-pressed=true]").focus();
    };
    const properties = { type: "button", ariaPressed: other === step, onclick };
    return el("button", properties, icon(other), stepName(other));
  };
  return [
    el(
      "div.steps",
      {},
      el("div.choices", { role: "group", ariaLabel: "Attempts" }, object.steps.map(choice)),
      el("span.muted", {}, stepTimes(step)),
    ),
    !object.message.includes(step.message) &&
      el(`pre.message.${step.status}`, {}, prose(step.message)),
    evidence(step),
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
    const empty = isFiltered() ? "Nothing matches the filter." : "Nothing ran.";
    const unknown = ["This run has no test or resource named ", el("code", {}, state.unknown), "."];
    fill(
      details,
      state.unknown ? el("p.notice", {}, el("span", {}, unknown)) : el("p.muted", {}, empty),
    );
    return;
  }
  const sameObject = details.dataset.name === object.name;
  const lists = object.lists.map(([caption, items]) => [caption, items.join("\n")]);
  const facts = [...Object.entries(object.facts), ...lists];
  const notes = [...object.remarks];
  if (object.leftover !== undefined) notes.unshift(`It still exists: ${object.leftover}`);
  const tag = el(`span.tag.${label(object)}`, {}, word(label(object)));
  fill(
    details,
    el("h2", {}, icon(object), object.title, tag),
    object.message && el(`pre.message.${label(object)}`, {}, prose(object.message)),
    notes.map((note) => el("p.notice", {}, el("span", {}, prose(note)))),
    facts.length > 0 &&
      el(
        "dl",
        {},
        facts.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
      ),
    trendPart(object),
    command("Logs", object.logsCommand),
    casesPart(object),
    stepPart(object, state.step),
    object.witnesses.map(witnessPart),
    relatives("Needs", object.needs),
    relatives("Needed by", object.neededBy),
  );
  details.dataset.name = object.name;
  if (!sameObject) details.scrollTop = 0;
  // What went wrong is mostly at the end.
  for (const output of details.querySelectorAll(".output")) output.scrollTop = output.scrollHeight;
}
