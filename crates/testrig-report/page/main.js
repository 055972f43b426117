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

const THEME_KEY = "testrig-theme";

function useStorage(use) {
  try {
    use(localStorage);
  } catch {
    // A sandboxed page has none, and then forgets its theme.
  }
}

function setTheme(theme) {
  document.documentElement.style.colorScheme = theme ?? "";
}

function switchTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const current = document.documentElement.style.colorScheme || preferred;
  const theme = current === "dark" ? "light" : "dark";
  setTheme(theme);
  useStorage((storage) => storage.setItem(THEME_KEY, theme));
}

function goToSection({ target }) {
  const section = byId(target.dataset.section);
  section.scrollIntoView();
  section.querySelector(".list, .node")?.focus({ preventScroll: true });
}

byId("fallback").remove();
byId("page").hidden = false;
useStorage((storage) => setTheme(storage.getItem(THEME_KEY)));
drawOverview();
drawChanges();
drawGrids();
setUpResults();
setUpTimeline();
changes.addEventListener("selection", drawDetails);
changes.addEventListener("selection", drawGraph);
changes.addEventListener("selection", updateAddressSoon);
readAddress();
addEventListener("popstate", readAddress);
addEventListener("keydown", pressAnywhere);
byId("theme").onclick = switchTheme;
for (const button of document.querySelectorAll("[data-section]")) button.onclick = goToSection;
