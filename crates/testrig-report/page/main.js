// Wires the parts together, with the keys and links that belong to the whole page.

function pressAnywhere(event) {
  const search = byId("search");
  const inSearch = event.target === search;
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "/" && !inSearch) {
    search.focus();
    search.select();
  } else if (inSearch ? ["Enter", "ArrowDown"].includes(event.key) : event.key === "Escape") {
    byId("result-list").focus();
  } else {
    return;
  }
  event.preventDefault();
}

function switchTheme() {
  const { style } = document.documentElement;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || preferred) === "dark" ? "light" : "dark";
}

function goToSection({ target }) {
  const section = byId(target.dataset.section);
  section.scrollIntoView();
  section.querySelector(".list, .node")?.focus({ preventScroll: true });
}

/** The address names the selected object, so that a link to it can be passed on. */
const linkedObject = () => objectNamed.get(new URLSearchParams(location.hash.slice(1)).get("name"));

function updateAddress() {
  if (!state.selected) return;
  history.replaceState(null, "", `#${new URLSearchParams({ name: state.selected.name })}`);
}

byId("fallback").remove();
byId("page").hidden = false;
drawOverview();
setUpResults();
setUpTimeline();
changes.addEventListener("selection", drawDetails);
changes.addEventListener("selection", drawGraph);
applyFilter();
if (linkedObject()) select(linkedObject());
changes.addEventListener("selection", updateAddress);
addEventListener("hashchange", () => linkedObject() && reveal(linkedObject()));
addEventListener("keydown", pressAnywhere);
byId("theme").onclick = switchTheme;
for (const button of document.querySelectorAll("[data-section]")) button.onclick = goToSection;
