// The run, what the reader has chosen, and small helpers. The files of this folder are joined into
// one module. Text from the run reaches the page only as text nodes and attribute values.

const byId = (id) => document.getElementById(id);
const run = JSON.parse(byId("run").textContent);

const isBad = ({ status }) => status === "failed" || status === "other";

/** The status to show for an object or a case. */
function label({ status, flaky, warning, known, leftover }) {
  if (warning) return "warning";
  if (known) return "known";
  if (leftover !== undefined && status === "passed") return "exists";
  return flaky ? "flaky" : status;
}

const LABELS = ["failed", "other", "exists", "warning", "known", "flaky", "passed", "skipped"];
const ICONS = { failed: "✕", exists: "●", known: "✕", flaky: "↻", passed: "✓", skipped: "–" };
const WORDS = { wrong: "went wrong", exists: "still exists", known: "known failure" };
const word = (name) => WORDS[name] ?? name;
const MEANINGS = {
  wrong: "failed or other",
  other: "other: inconclusive, since testrig or the platform ended it or it could not run",
  flaky: "flaky: passed after an attempt that did not",
  warning: "warning: not met, but it does not block",
};
const worstFirst = (a, b) => LABELS.indexOf(label(a)) - LABELS.indexOf(label(b));

const isNewFailure = ({ trend }) => trend?.changes[0]?.[0] === "newFailure";

const objectNamed = new Map(run.objects.map((object) => [object.name, object]));
for (const object of run.objects) {
  object.steps = object.steps.map((position) => run.steps[position]);
  object.witnesses = object.witnesses.map((position) => run.steps[position]);
  for (const step of object.steps) step.object = object;
  object.needs = object.needs.map((name) => objectNamed.get(name)).filter(Boolean);
  object.title = [...object.suite, object.name].join(" › ");
  object.cases.sort((a, b) => isNewFailure(b) - isNewFailure(a) || worstFirst(a, b));
  object.neededBy = [];
}
for (const object of run.objects) {
  for (const need of object.needs) need.neededBy.push(object);
}

for (const [name, reason] of run.leftovers) {
  const object = objectNamed.get(name);
  if (object?.resource) object.leftover = reason;
}

for (const [name, lender] of Object.entries(run.borrowed)) {
  objectNamed.get(name)?.remarks.push(`Borrowed from the run ${lender}`);
}

/** As in the style sheets. There the parts lie below each other, and only the page scrolls. */
const phone = matchMedia("(max-width: 800px)");

const state = {
  /** Lower-case words that a name must all contain. */
  words: [],
  /** A label, "wrong" or "all". */
  status: "all",
  /** The objects that pass the filter, each with its cases that do. */
  matches: new Map(),
  selected: undefined,
  /** One of the selected object's steps. */
  step: undefined,
  /** A name in the address that the run does not have. */
  unknown: undefined,
};

const changes = new EventTarget();
const announce = (change) => changes.dispatchEvent(new Event(change));

/** A destroy that worked has little to say. */
const firstShownStep = ({ steps }) =>
  steps.findLast(isBad) ?? steps.findLast((step) => step.action === "create") ?? steps.at(-1);

function select(object, step = object && firstShownStep(object), unknown = undefined) {
  Object.assign(state, { selected: object, step, unknown });
  announce("selection");
}

function showDetails() {
  if (phone.matches) byId("details").scrollIntoView();
  else byId("results").scrollIntoView({ block: "nearest" });
}

/** Selects an object, as a new page in the browser's history, and takes the reader to its details. */
function reveal(object, step) {
  visit(() => select(object, step));
  showDetails();
  byId("details").focus({ preventScroll: true });
}

/** Makes an element from `tag.class.class`. Children that are false, empty or absent are dropped. */
function el(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  if (classes.length > 0) element.classList.add(...classes);
  return fill(element, ...children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

function icon(item) {
  const name = label(item);
  return el(
    `span.icon.${name}`,
    { role: "img", ariaLabel: word(name), title: MEANINGS[name] ?? word(name) },
    ICONS[name] ?? "!",
  );
}

/** A message, with what it has between backticks as code. */
const prose = (text) =>
  text.split(/`([^`\n]+)`/).map((part, place) => (place % 2 ? el("code", {}, part) : part));

function command(caption, text) {
  if (!text) return undefined;
  const code = el("code", {}, text);
  const copy = el("button.copy", { type: "button", ariaLabel: `Copy ${text}` }, "Copy");
  copy.onclick = async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      fill(copy, "Copied");
    } catch {
      // A page that is served over plain HTTP, or in a frame, gets no clipboard.
      fill(copy, "Selected: copy it yourself");
    }
    copy.onblur = () => fill(copy, "Copy");
  };
  return el("p.command", {}, el("span", {}, caption), code, copy);
}

const number = (value) => value.toLocaleString("en");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const sum = (items, measure) => items.reduce((total, item) => total + measure(item), 0);
const runningTime = (steps) => sum(steps, (step) => step.stop - step.start);

function duration(millis) {
  const seconds = Math.floor(millis / 1000);
  const padded = (value) => String(Math.floor(value)).padStart(2, "0");
  if (seconds === 0) return `${millis}ms`;
  if (seconds < 60) return `${(Math.floor(millis / 100) / 10).toFixed(1)}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${padded(seconds % 60)}s`;
  return `${Math.floor(seconds / 3600)}h ${padded((seconds % 3600) / 60)}m`;
}

function stepName({ action, attempt }) {
  if (action === "test") return `attempt ${attempt}`;
  return attempt > 1 ? `${action}, attempt ${attempt}` : action;
}
