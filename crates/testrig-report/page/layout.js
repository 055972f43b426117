// Lays a graph out in columns, each object to the right of all that it needs.

/** Wide enough for most names, such as those of a matrix's instances. */
const longestName = run.objects.reduce((most, { name }) => Math.max(most, name.length), 0);
const BOX = {
  width: Math.min(280, Math.max(184, 48 + 8 * longestName)),
  height: phone.matches ? 40 : 30,
  gapX: 48,
  gapY: 10,
};

/** Each object's direct needs among `objects`, less those that another need implies. */
function essentialNeeds(objects) {
  const included = new Set(objects);
  const needs = (object) => object.needs.filter((need) => included.has(need));
  const known = new Map();
  const ancestors = (object) => {
    if (!known.has(object)) {
      known.set(object, new Set(needs(object).flatMap((need) => [need, ...ancestors(need)])));
    }
    return known.get(object);
  };
  const essential = (all) => all.filter((need) => !all.some((other) => ancestors(other).has(need)));
  return new Map(objects.map((object) => [object, essential(needs(object))]));
}

/**
 * Gives columns of slots. A slot holds an object, or carries a long edge past the objects of its
 * column. `from` has the slots of the column before that lead to it.
 */
function columnsOf(objects) {
  const needs = essentialNeeds(objects);
  const columns = [];
  const add = (slot) => {
    columns[slot.column] ??= [];
    columns[slot.column].push(slot);
    return slot;
  };
  const carry = (slot, column) => {
    if (slot.column === column) return slot;
    slot.next ??= add({ source: slot.source, column: slot.column + 1, from: [slot], height: 0 });
    return carry(slot.next, column);
  };
  const slots = new Map();
  const place = (object) => {
    if (!slots.has(object)) {
      const sources = needs.get(object).map(place);
      const column = Math.max(0, ...sources.map((source) => source.column + 1));
      const from = sources.map((source) => carry(source, column - 1));
      slots.set(object, add({ object, source: object, column, from, height: BOX.height }));
    }
    return slots.get(object);
  };
  objects.forEach(place);
  return columns;
}

/** Puts each slot as near to its wish as it can go without covering another. */
function stack(column, wish) {
  const wishes = new Map(column.map((slot) => [slot, wish(slot)]));
  column.sort((a, b) => wishes.get(a) - wishes.get(b));
  let bottom = -Infinity;
  for (const slot of column) {
    slot.y = Math.max(wishes.get(slot), bottom + slot.height / 2);
    bottom = slot.y + slot.height / 2 + BOX.gapY;
  }
  const drift = sum(column, (slot) => slot.y - wishes.get(slot)) / column.length;
  for (const slot of column) slot.y -= drift;
}

/** Gives the slots, each with its left edge `x` and its middle `y`, and the size of the whole. */
function layOut(objects) {
  const columns = columnsOf(objects);
  const middle = (slots) => sum(slots, (slot) => slot.y) / (slots.length || 1);
  const forward = () => {
    for (const column of columns.slice(1)) stack(column, (slot) => middle(slot.from));
  };
  // Placing the first column by what follows it undoes most crossings.
  stack(columns[0], () => 0);
  forward();
  stack(columns[0], (slot) => middle(columns[1]?.filter((it) => it.from.includes(slot)) ?? []));
  forward();

  const slots = columns.flat();
  const top = Math.min(...slots.map((slot) => slot.y)) - BOX.height / 2;
  for (const slot of slots) {
    slot.x = slot.column * (BOX.width + BOX.gapX);
    slot.y -= top;
  }
  const height = Math.max(...slots.map((slot) => slot.y)) + BOX.height / 2;
  return { slots, height, width: columns.length * (BOX.width + BOX.gapX) - BOX.gapX };
}
