// Each Test's matrix as a table, in which a failure that is confined to one axis stands out.

const GRID_ROWS = 12;

function gridCell(name) {
  const object = objectNamed.get(name);
  if (!object) return el("td.muted", {}, "·");
  const properties = { type: "button", title: name, onclick: () => reveal(object) };
  const text = el("span.word", {}, word(label(object)));
  return el("td", {}, el(`button.${label(object)}`, properties, icon(object), text));
}

function grid({ name, down, across, columns, rows, confined }) {
  const hasTrouble = ({ cells }) => cells.some((it) => it && isBad(objectNamed.get(it)));
  const shown =
    rows.length > GRID_ROWS ? rows.toSorted((a, b) => hasTrouble(b) - hasTrouble(a)) : rows;
  const heading = (text, scope) => el("th", { scope }, text);
  const row = ({ values, cells }) =>
    el(
      "tr",
      {},
      values.map((value) => heading(value, "row")),
      cells.map(gridCell),
    );
  const [body, more] = paged(shown, row, GRID_ROWS, "tbody");
  const headings = [
    down.map((axis) => heading(el("span.muted", {}, axis), "col")),
    columns.map((value) => heading([el("span.muted", {}, across), " ", value], "col")),
  ];
  return el(
    "div.grid",
    {},
    el("h2", {}, name, confined && el("span.confined", {}, ` goes wrong only with ${confined}`)),
    el("table", {}, el("thead", {}, el("tr", {}, headings)), body),
    more,
  );
}

function drawGrids() {
  fill(byId("grids"), paged(run.grids, grid, 6)).hidden = run.grids.length === 0;
}
