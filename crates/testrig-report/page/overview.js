// The top of the page: the verdict, the counts, and what to type next.

const CONCLUSIONS = {
  passed: { status: "passed", word: "Passed" },
  failed: { status: "failed", word: "Failed" },
  inconclusive: { status: "other", word: "Inconclusive" },
  interrupted: { status: "other", word: "Interrupted" },
  unfinished: { status: "other", word: "Unfinished" },
};

function tally([caption, all]) {
  const counts = { ...all, skipped: all.skipped - all.known };
  const statuses = ["failed", "other", "known", "skipped", "passed"].filter((it) => counts[it] > 0);
  const noun = (status) =>
    status === "known" && counts.known > 1 ? "known failures" : word(status);
  const words = statuses.map((status) =>
    el(`span.${status}`, {}, el("b", {}, number(counts[status])), ` ${noun(status)}`),
  );
  const shares = statuses.map((status) => el(`i.${status}`, { style: `flex: ${counts[status]}` }));
  return el(
    "div.tally",
    {},
    el(
      "p",
      {},
      el("span.caption", {}, caption),
      words,
      counts.flaky > 0 && el("span.flaky", {}, `(${number(counts.flaky)} flaky)`),
    ),
    el("div.shares", {}, shares),
  );
}

function leftovers() {
  if (run.leftovers.length === 0) return undefined;
  const item = ([name, reason]) => el("li", {}, el("b", {}, name), reason && prose(`: ${reason}`));
  return el(
    "div.notice",
    { id: "leftovers" },
    el("h2", {}, "Still exists"),
    el("ul", {}, run.leftovers.map(item)),
    command("Remove with", run.deleteCommand),
  );
}

function notes() {
  const loans = Object.entries(run.borrowed).map(
    ([name, lender]) => `${name} is borrowed from the run ${lender}`,
  );
  const items = [...run.notes, ...loans].map((note) => el("li", {}, prose(note)));
  return (
    items.length > 0 && el("div.notice", { id: "notes" }, el("h2", {}, "Note"), el("ul", {}, items))
  );
}

function drawOverview() {
  const conclusion = CONCLUSIONS[run.conclusion];
  const started = new Date(run.start).toLocaleString(undefined, {
    dateStyle: "medium",
    timeStyle: "long",
  });
  const facts = [`Run ${run.id}`, run.backend, started, duration(run.duration)];
  if (run.exitCode !== null) facts.push(`exit ${run.exitCode}`);
  fill(
    byId("overview"),
    el(
      `div.verdict.${conclusion.status}`,
      {},
      icon(conclusion),
      el(
        "div",
        {},
        el("h1", {}, el("strong", {}, conclusion.word), " ", run.title),
        el("p.muted", {}, facts.join(" · ")),
        run.params && el("p.muted", { id: "params" }, run.params),
        run.conclusion !== "passed" && command("Run again what did not pass", run.rerunCommand),
      ),
    ),
    el("div.tallies", {}, run.tallies.filter(([caption]) => caption !== "Resources").map(tally)),
    run.problems.map((problem) =>
      el("div.notice", {}, el("h2", {}, "Problem"), el("span", {}, prose(problem))),
    ),
    notes(),
    leftovers(),
  );
  fill(byId("version"), `testrig ${run.version}`);
}
