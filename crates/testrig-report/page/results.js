// The filters, and the list of tests and resources, worst first.

/** What went wrong comes before what merely could not run because of it. */
const ranked = run.objects.toSorted(
  (a, b) =>
    worstFirst(a, b) ||
    (a.steps.length === 0) - (b.steps.length === 0) ||
    (isBad(a) ? b.resource - a.resource : a.resource - b.resource),
);

const isFiltered = () => state.words.length > 0 || state.status !== "all";

function passesFilter(item, name) {
  if (![item.status, label(item), "all"].includes(state.status)) return false;
  const lowerCase = name.toLowerCase();
  return state.words.every((word) => lowerCase.includes(word));
}

function applyFilter() {
  state.words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  state.matches = new Map();
  for (const object of ranked) {
    const cases = object.cases.filter((it) => passesFilter(it, `${object.title} ${it.name}`));
    if (cases.length > 0 || passesFilter(object, object.title)) state.matches.set(object, cases);
  }
  for (const button of byId("statuses").children) {
    button.ariaPressed = button.value === state.status;
  }
  const cases = sum([...state.matches.values()], (matching) => matching.length);
  const shown = `${number(state.matches.size)} of ${number(ranked.length)}`;
  fill(byId("matches"), isFiltered() && [shown, cases > 0 && `, with ${count(cases, "case")}`]);
  announce("filter");
  if (state.matches.has(state.selected)) select(state.selected, state.step);
  else select(state.matches.keys().next().value);
}

function caseCount(object) {
  if (object.cases.length === 0) return "";
  const all = count(object.cases.length, "case");
  return isFiltered() ? `${number(state.matches.get(object).length)} of ${all}` : all;
}

function resultRow(object) {
  // A test that passed in the end has no message, but its failed attempt has.
  const message = object.message || object.steps.findLast(isBad)?.message || "";
  const remark = isFiltered() ? caseCount(object) || message : message || caseCount(object);
  return el(
    "div.row",
    { onclick: () => select(object), title: object.title },
    icon(object),
    el("span.name", {}, object.title),
    object.resource && el("span.tag", {}, "resource"),
    el("span.remark", {}, remark.slice(0, 200)),
    object.steps.length > 0 && el("span.time", {}, duration(runningTime(object.steps))),
  );
}

function setUpResults() {
  const list = new ObjectList(byId("result-list"), 32, resultRow);
  changes.addEventListener("filter", () => list.show([...state.matches.keys()]));

  const items = run.objects.flatMap((object) => [object, ...object.cases]);
  const present = new Set(items.flatMap((item) => [item.status, label(item)]));
  const choice = (status) => {
    const onclick = () => {
      state.status = state.status === status ? "all" : status;
      applyFilter();
    };
    return el(
      `button.${status}`,
      { type: "button", value: status, title: MEANINGS[status] ?? "", onclick },
      status,
    );
  };
  fill(byId("statuses"), ["all", ...LABELS.filter((status) => present.has(status))].map(choice));
  byId("search").addEventListener("input", applyFilter);
}
