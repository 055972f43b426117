// Lists of cases. One that is open shows its whole name, its message and its trace.

function caseItem(item, shortName, open) {
  const line = [
    icon(item),
    el("span.name", { title: item.name }, shortName),
    shortName !== item.name && el("span.whole-name", {}, item.name),
    item.trend?.changes.slice(0, 1).map(changeTag),
    el("span.remark", {}, item.message.slice(0, 200)),
    el("span.time", {}, duration(item.duration)),
  ];
  const text = item.trace.includes(item.message) ? item.trace : `${item.message}\n\n${item.trace}`;
  if (!text && !item.trend && shortName === item.name)
    return el("div.case", {}, el("div.row", {}, line));
  return el(
    "details.case",
    { open },
    el("summary.row", {}, line),
    text && el("pre", { tabIndex: 0 }, text.trim()),
    trendPart(item),
  );
}

function caseList(cases, firstPage) {
  const shorten = abbreviator(cases.map((item) => item.name));
  const draw = (item) =>
    caseItem(
      { message: "", trace: "", ...item },
      shorten(item.name),
      item === cases[0] && isBad(item),
    );
  return paged(cases, draw, firstPage);
}

function casesPart(object) {
  if (object.cases.length === 0) return undefined;
  const cases = state.matches.get(object) ?? object.cases;
  const total = number(object.cases.length);
  const amount = cases.length < object.cases.length ? `${number(cases.length)} of ${total}` : total;
  return [
    el("h3", {}, "Cases ", el("span.muted", {}, amount)),
    el("div", { id: "cases" }, caseList(cases, isFiltered() ? 50 : FIRST_PAGE)),
  ];
}

function failedCasesPart({ cases }) {
  if (cases.length === 0) return undefined;
  return [
    el("h3", {}, "Cases that went wrong in this attempt"),
    el("div", { id: "attempt-cases" }, caseList(cases)),
  ];
}
