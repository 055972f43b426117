// Links to a step's files, each given as its name, path and size.

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  if (power === 0) return `${bytes} B`;
  return `${(bytes / 1024 ** power).toFixed(1)} ${["KiB", "MiB", "GiB"][power - 1]}`;
}

function address(path) {
  // Each part is escaped, so that no file's name can make a link to anything but that file.
  const escaped = path.split("/").map(encodeURIComponent).join("/");
  return path.startsWith("/") ? `file://${escaped}` : `./${escaped}`;
}

function fileRow([name, path, bytes]) {
  return el(
    "div.row",
    {},
    el("a.name", { href: address(path), title: path }, name),
    el("span.time", {}, size(bytes)),
  );
}

function logLink([, path, bytes]) {
  return el("a.whole", { href: address(path) }, `Whole log, ${size(bytes)}`);
}

const isImage = ([name]) =>
  run.hasFilesBeside && /\.(avif|bmp|gif|jpe?g|png|svg|webp)$/i.test(name);

/** In an `img`, an SVG runs no script and loads nothing. */
function figure(file) {
  const [name, path] = file;
  const image = el("img", { loading: "lazy", alt: name, src: address(path) });
  return el("figure", {}, el("a", { href: address(path), tabIndex: -1 }, image), fileRow(file));
}
