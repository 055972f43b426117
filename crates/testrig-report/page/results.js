// The filters, and the list of tests and resources, worst first.

/** What went wrong comes before what merely could not run because of it. */
const ranked = run.objects.toSorted(
  (a, b) =>
    b.hasNewFailure - a.hasNewFailure ||
    worstFirst(a, b) ||
    (a.steps.length === 0) - (b.steps.length === 0) ||
    (isBad(a) ? b.resource - a.resource : a.resource - b.resource),
);

const isFiltered = () => state.words.length > 0 || state.status !== "all";

const hasStatus = (item) =>
  state.status === "wrong" ? isBad(item) : [item.status, label(item), "all"].includes(state.status);

function hasWords(name) {
  const lowerCase = name.toLowerCase();
  return state.words.every((it) => lowerCase.includes(it));
}

/** The objects that the search finds, each with the cases that it does. An exact name is first. */
function search() {
  const text = state.words.join(" ");
  const [exact, rest] = [[], []];
  for (const object of ranked) {
    const cases = object.cases.filter((it) => hasWords(`${object.title} ${it.name}`));
    if (cases.length === 0 && !hasWords(object.title)) continue;
    (object.name.toLowerCase() === text ? exact : rest).push([object, cases]);
  }
  return { exact: exact[0]?.[0], found: [...exact, ...rest] };
}

function chooseStatus(status) {
  visit(() => {
    state.status = status;
    applyFilter();
  });
}

function applyFilter() {
  state.words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const { exact, found } = search();
  // A test is listed by its own status. Its cases are narrowed too, unless none would be left.
  const narrow = ([object, cases]) => [
    object,
    cases.some(hasStatus) ? cases.filter(hasStatus) : cases,
  ];
  state.matches = new Map(found.filter(([object]) => hasStatus(object)).map(narrow));
  for (const button of byId("statuses").children) {
    button.ariaPressed = button.value === state.status;
  }
  const cases = sum([...state.matches.values()], (matching) => matching.length);
  const shown = `${number(state.matches.size)} of ${number(ranked.length)}`;
  const hidden = state.words.length > 0 ? found.length - state.matches.size : 0;
  const showAll = { type: "button", onclick: () => chooseStatus("all") };
  fill(
    byId("matches"),
    isFiltered() && [shown, cases > 0 && `, with ${count(cases, "case")}`],
    hidden > 0 && el("button.more", showAll, `${number(hidden)} more hidden by the status filter`),
  );
  announce("filter");
  const chosen = [exact, state.selected].find((it) => state.matches.has(it));
  if (chosen && chosen === state.selected) select(chosen, state.step);
  else select(chosen ?? state.matches.keys().next().value);
}

function caseCount(object) {
  if (object.cases.length === 0) return "";
  const all = count(object.cases.length, "case");
  return isFiltered() ? `${number(state.matches.get(object).length)} of ${all}` : all;
}

function resultRow(object) {
  // A test that passed in the end has no message, but its failed attempt has.
  const message =
    object.message || object.remarks[0] || object.steps.findLast(isBad)?.message || "";
  const onclick = () => {
    visit(() => select(object));
    if (phone.matches) showDetails();
  };
  const remark = isFiltered() ? caseCount(object) || message : message || caseCount(object);
  return el(
    "div.row",
    { onclick, title: object.title },
    icon(object),
    el("span.name", {}, object.title),
    object.leftover === undefined
      ? object.resource && el("span.tag", {}, "resource")
      : el("span.tag.exists", {}, word("exists")),
    object.hasNewFailure && el("span.tag.failed", {}, "new failure"),
    el("span.remark", {}, prose(remark.slice(0, 200))),
    object.trend && strip(object.trend, 10),
    el("span.time", {}, object.steps.length > 0 && duration(runningTime(object.steps))),
  );
}

function setUpResults() {
  const list = new ObjectList(byId("result-list"), 32, resultRow);
  changes.addEventListener("filter", () => list.show([...state.matches.keys()]));

  const present = new Set(
    run.objects.flatMap((it) => [it.status, label(it), isBad(it) && "wrong"]),
  );
  const choice = (status) => {
    const onclick = () => chooseStatus(state.status === status ? "all" : status);
    return el(
      `button.${status}`,
      { type: "button", value: status, title: MEANINGS[status] ?? "", onclick },
      word(status),
    );
  };
  fill(
    byId("statuses"),
    ["all", ...["wrong", ...LABELS].filter((status) => present.has(status))].map(choice),
  );
  byId("search").addEventListener("input", applyFilter);
}
