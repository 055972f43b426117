// Shortens long names so that each keeps what tells it from the others.

const LONG_NAME = 60;
/** How much is kept from each place where names part, and from the last such place. */
const KEPT = 24;
const KEPT_LAST = 80;

const isInWord = (name, at) => at > 0 && /^[\p{L}\p{N}]{2}/u.test(name.slice(at - 1, at + 1));

function wordStart(name, at) {
  let start = at;
  while (isInWord(name, start) && at - start < KEPT / 2) start--;
  return start;
}

function sharedLength(a, b = "") {
  let length = 0;
  while (length < a.length && a[length] === b[length]) length++;
  return length;
}

/** Returns a function that shortens any of `names`. */
function abbreviator(names) {
  if (names.every((name) => name.length <= LONG_NAME)) return (name) => name;
  const sorted = [...new Set(names)].sort();
  const withNext = sorted.map((name, place) => sharedLength(name, sorted[place + 1]));

  /** In sorted order, what a name shares with the others only shrinks with their distance. */
  const partings = (name) => {
    const [place, found] = [sorted.indexOf(name), new Set()];
    for (const side of [withNext.slice(0, place).reverse(), withNext.slice(place, -1)]) {
      let least = Infinity;
      for (const length of side) {
        if (length < least) found.add(wordStart(name, length));
        least = Math.min(least, length);
      }
    }
    return [...found].sort((a, b) => a - b);
  };

  return (name) => {
    if (name.length <= LONG_NAME) return name;
    const starts = partings(name);
    if (starts.length === 0 || starts[0] <= KEPT) starts.unshift(0);
    const pieces = starts.map((start, place) => {
      const [end, most] =
        place + 1 < starts.length ? [starts[place + 1], KEPT] : [Infinity, KEPT_LAST];
      const piece = name.slice(start, end);
      return piece.length <= most + 8 ? piece : `${piece.slice(0, wordStart(piece, most + 4))}… `;
    });
    return `${starts[0] > 0 ? "… " : ""}${pieces.join("")}`;
  };
}
