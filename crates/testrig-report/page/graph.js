// The dependency graph. A large one is drawn only around the selected object.

const WHOLE_GRAPH_LIMIT = 80;
const NEIGHBOURHOOD = 15;

const connected = run.objects.filter((it) => it.needs.length + it.neededBy.length > 0);
const isWholeGraph = connected.length <= WHOLE_GRAPH_LIMIT;

/** The objects nearest to `centre`, the worst first among equally near ones. */
function neighbourhood(centre) {
  const found = new Set([centre]);
  for (const object of found) {
    for (const other of [...object.needs, ...object.neededBy.toSorted(worstFirst)]) {
      if (found.size === NEIGHBOURHOOD) return [...found];
      found.add(other);
    }
  }
  return [...found];
}

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function edge(from, to) {
  const [left, middle] = [from.x + BOX.width, to.x - BOX.gapX / 2];
  const curve = `M${left},${from.y} C${middle},${from.y} ${middle},${to.y} ${to.x - 6},${to.y}`;
  const end = to.object ? "h6 m-5,-3.5 l5,3.5 l-5,3.5" : `H${to.x + BOX.width}`;
  const touchesSelection = [from.source, to.object].includes(state.selected);
  return svg("path", { d: `${curve} ${end}`, class: touchesSelection ? "near" : "" });
}

function graphNode({ object, x, y }) {
  const style = `left: ${x}px; top: ${y - BOX.height / 2}px; width: ${BOX.width}px; height: ${BOX.height}px`;
  const title = `${object.resource ? "Resource" : "Test"} ${object.title}`;
  const node = el(
    `button.node.${label(object)}`,
    { type: "button", style, title, ariaPressed: object === state.selected },
    icon(object),
    el("span.name", {}, object.name),
  );
  node.onclick = () => reveal(object);
  node.classList.toggle("resource", object.resource);
  node.classList.toggle("faded", !state.matches.has(object));
  return node;
}

function graphNote(objects) {
  if (connected.length === 0) return "Nothing depends on anything else.";
  if (!isWholeGraph) {
    const all = number(run.objects.length);
    return `The ${objects.length} of ${all} objects nearest to the selected one. Select another to move.`;
  }
  const alone = run.objects.length - connected.length;
  const rest = alone > 0 ? ` Not drawn: ${number(alone)} with no dependencies.` : "";
  return `Arrows point to what comes after. Resources have round ends.${rest}`;
}

function drawGraph() {
  const around = state.selected ? neighbourhood(state.selected) : [];
  const objects = isWholeGraph ? connected : around;
  fill(byId("graph-note"), graphNote(objects));
  if (objects.length === 0) {
    fill(byId("graph-view"));
    return;
  }
  const { slots, width, height } = layOut(objects);
  const edges = slots.flatMap((slot) => slot.from.map((from) => edge(from, slot)));
  const canvas = el(
    "div.canvas",
    { style: `width: ${width}px; height: ${height}px` },
    fill(svg("svg", { width, height, "aria-hidden": true }), edges),
    slots.filter((slot) => slot.object).map(graphNode),
  );
  const frame = fill(byId("graph-view"), canvas);
  const chosen = slots.find((slot) => slot.object && slot.object === state.selected);
  if (!chosen) return;
  frame.scrollTo(chosen.x - (frame.clientWidth - BOX.width) / 2, chosen.y - frame.clientHeight / 2);
}
