// The address holds what the reader has chosen, so that a view can be sent, reloaded and gone back to.

/** Safari refuses more than 100 changes of the address in 30 seconds. */
const ADDRESS_DELAY = 400;
let addressTimer;
/** The view of an address without a hash. */
let homeView;

function view() {
  const { selected, step } = state;
  const isChosen = step && step !== firstShownStep(selected);
  const fields = {
    name: state.unknown ?? selected?.name,
    step: isChosen && `${step.action}-${step.attempt}`,
    status: state.status !== "all" && state.status,
    search: byId("search").value,
    critical: byId("only-critical").checked && "only",
  };
  return `#${new URLSearchParams(Object.entries(fields).filter(([, value]) => value))}`;
}

function writeAddress(method) {
  clearTimeout(addressTimer);
  if (view() !== (location.hash || homeView)) history[method](null, "", view());
}

/** For changes that come in bursts, such as typing: they replace the address, once they pause. */
function updateAddressSoon() {
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => writeAddress("replaceState"), ADDRESS_DELAY);
}

/** Makes a change that Back undoes. */
function visit(change) {
  writeAddress("replaceState");
  change();
  writeAddress("pushState");
}

function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const [name, status] = [fields.get("name"), fields.get("status")];
  byId("search").value = fields.get("search") ?? "";
  byId("only-critical").checked = fields.has("critical");
  state.status = ["wrong", ...LABELS].includes(status) ? status : "all";
  state.selected = undefined;
  applyFilter();
  if (name) {
    // The name in a manifest means the worst of its instances.
    const object = objectNamed.get(name) ?? ranked.find((it) => it.families.includes(name));
    const step = object?.steps.find((it) => `${it.action}-${it.attempt}` === fields.get("step"));
    select(object, step, object ? undefined : name);
  }
  clearTimeout(addressTimer);
  if (!location.hash) homeView = view();
  if (name && phone.matches) showDetails();
}
