//! The engine's rules, on small cases and on random graphs with random outcomes.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use testrig_core::engine::{Decision, Engine, Options};
use testrig_core::instance::Instance;
use testrig_core::manifest::DestructionPolicy::{self, *};
use testrig_core::manifest::{Agent, ResourceSpec, TestSpec};
use testrig_core::object::{Object, Spec};
use testrig_core::outcome::{Action, Status, Verdict};
use testrig_core::plan::{Index, Plan};
use testrig_core::record::{Event, Header, ObjectEvent, Record, RunEvent, Stop};
use testrig_core::sparse::Sparse;
use testrig_core::state::Phase;

fn agent() -> Agent {
    Agent { command: vec!["true".into()].into(), ..Agent::default() }
}

fn names(list: &[&str]) -> Sparse<Vec<String>> {
    list.iter().map(|&name| name.into()).collect()
}

fn test(name: &str, resources: &[&str], depends_on: &[&str]) -> Object {
    let (resources, depends_on) = (names(resources), names(depends_on));
    let spec = TestSpec { agent: agent(), resources, depends_on, ..TestSpec::default() };
    Object::new(name, Spec::Test(spec))
}

fn resource(name: &str, policy: DestructionPolicy, on: &[&str], conflicts: &[&str]) -> Object {
    let spec = ResourceSpec {
        agent: agent(),
        depends_on: names(on),
        conflicts_with: names(conflicts),
        destruction_policy: policy,
        ..ResourceSpec::default()
    };
    Object::new(name, Spec::Resource(spec))
}

fn changed(mut object: Object, change: impl FnOnce(&mut ResourceSpec)) -> Object {
    if let Spec::Resource(spec) = &mut object.spec {
        change(spec);
    }
    object
}

fn locking(mut object: Object, locks: &[&str]) -> Object {
    if let Spec::Test(spec) = &mut object.spec {
        spec.locks = names(locks);
    }
    object
}

/// As an instance of `name`, whose `maxParallel` is `limit`.
fn bounded(mut object: Object, name: &str, limit: u32) -> Object {
    let max_parallel = limit.try_into().ok();
    let instance = Some(Instance { of: name.into(), max_parallel, ..Instance::default() });
    match &mut object.spec {
        Spec::Test(spec) => spec.instance = instance.map(Box::new),
        Spec::Resource(spec) => spec.instance = instance.map(Box::new),
    }
    object
}

/// A driver whose steps end when and as it is told, and which checks every decision.
struct Simulation {
    record: Record,
    engine: Engine,
    /// Builds a new engine after every event, as the controller does.
    forgetful: bool,
    running: Vec<(Index, Action)>,
    log: Vec<String>,
}

impl Simulation {
    fn new(plan: Plan, options: Options) -> Self {
        let record = Record::new(Header { options, ..Header::default() }, Arc::new(plan));
        let (running, log) = Default::default();
        Self { engine: record.engine(), record, forgetful: false, running, log }
    }

    fn apply(&mut self, event: Event) {
        match self.record.apply(&event) {
            Some(index) if !self.forgetful => {
                self.engine.update(index, self.record.histories[index].state);
            }
            _ => self.engine = self.record.engine(),
        }
    }

    fn decide(&mut self) {
        let plan = self.record.plan.clone();
        let name = |index| plan.object(index).name.clone();
        while let Some(decision) = self.engine.decide() {
            match decision {
                Decision::Start(index, action) => {
                    self.check_start(index, action);
                    if action == Action::Diagnose {
                        let failures = self.engine.failures(index);
                        let covered = ObjectEvent::Covered { failures }.of(name(index));
                        self.record.apply(&covered);
                    }
                    self.log.push(format!("{action} {}", name(index)));
                    self.running.push((index, action));
                    self.apply(ObjectEvent::Started { at: 0, action }.of(name(index)));
                }
                Decision::Settle(index, verdict) => {
                    self.apply(ObjectEvent::Settled { at: 0, verdict }.of(name(index)));
                }
                Decision::Cancel(index, _) => {
                    assert!(!self.running.contains(&(index, Action::Destroy)));
                }
            }
        }
    }

    fn check_start(&self, index: Index, action: Action) {
        let (plan, state) = (&self.record.plan, |index: Index| self.record.histories[index].state);
        let links = plan.links(index);
        assert!(self.running.len() < self.record.header.options.jobs);
        assert!(state(index).running().is_none());
        let is_due_a_diagnose = self.record.stop.is_none()
            && plan.object(index).diagnoses()
            && !state(index).is_stuck()
            && self.failures(index) > state(index).diagnosed;
        assert_eq!(action == Action::Diagnose, is_due_a_diagnose, "{action}");
        if action == Action::Diagnose {
            return assert!(state(index).stands());
        } else if action == Action::Destroy {
            assert!(state(index).exists() && plan.object(index).policy() != Never);
            let in_use = |&it: &Index| state(it).exists() || state(it).phase == Phase::Testing;
            assert!(!links.dependents.iter().any(in_use), "destroyed while in use");
            return;
        }
        assert!(self.record.stop.is_none() && !state(index).exists());
        assert!(!links.conflicts.iter().any(|&it| state(it).exists()), "conflicts coexist");
        for bound in plan.bounds().containing(index).iter().map(|&it| &plan.bounds().all[it]) {
            let is_present = |&&it: &&Index| state(it).exists() || state(it).running().is_some();
            assert!(
                bound.members.iter().filter(is_present).count() < bound.limit,
                "over its bound"
            );
        }
        for &dependency in &links.dependencies {
            let passed = state(dependency) == state(dependency).settled(Status::Passed);
            assert!(passed || state(dependency).is_ready(), "started too early");
        }
    }

    /// Counted from the steps, and not as the engine does.
    fn failures(&self, index: Index) -> u32 {
        let (plan, histories) = (&self.record.plan, &self.record.histories);
        let creates = histories[index].steps.iter().filter(|step| step.action == Action::Create);
        let creates =
            creates.flat_map(|it| &it.outcome).filter(|it| it.verdict.status != Status::Passed);
        let tests = plan.indices().filter(|&test| {
            histories[test].verdict().is_some_and(|it| it.status.is_bad())
                && !histories[test].steps.is_empty()
                && plan.resources_under(test).contains(&index)
        });
        (creates.count() + tests.count()) as u32
    }

    /// `choose` picks which of the running steps ends next, and how.
    fn run(&mut self, mut choose: impl FnMut(&Self) -> (usize, Status), stop_after: Option<usize>) {
        for ended in 0.. {
            assert!(ended < 5000, "the run does not end");
            if stop_after == Some(ended) {
                self.apply(RunEvent::Stopped { at: 0, reason: Stop::Interrupted }.into());
            }
            self.decide();
            if self.running.is_empty() {
                return;
            }
            let (which, status) = choose(self);
            let (index, _) = self.running.remove(which % self.running.len());
            let name = self.record.plan.object(index).name.clone();
            let outcome = Verdict { status, message: String::new() }.into();
            self.apply(ObjectEvent::Finished { at: 0, outcome }.of(name));
        }
    }

    fn verdict(&self, name: &str) -> Option<(Status, &str)> {
        let verdict = self.record.histories[self.record.plan.find(name)?].verdict()?;
        Some((verdict.status, &verdict.message))
    }

    fn existing(&self) -> Vec<&str> {
        self.record.existing().keys().map(|&it| self.record.plan.object(it).name.as_str()).collect()
    }
}

/// The steps in the order of their starts, if the oldest always ends first.
fn order(objects: Vec<Object>, jobs: usize) -> String {
    let mut simulation =
        Simulation::new(Plan::new(objects).0, Options { jobs, ..Options::default() });
    simulation.run(|_| (0, Status::Passed), None);
    simulation.log.join(", ").replace("test ", "")
}

#[test]
fn the_longest_path_goes_first_unless_steps_run_one_at_a_time() {
    let suite = |usual: [Option<u64>; 4]| {
        let tests =
            [test("a", &[], &[]), test("b", &[], &[]), test("c", &[], &[]), test("d", &[], &["c"])];
        tests.into_iter().zip(usual).map(|(test, usual_ms)| Object { usual_ms, ..test }).collect()
    };
    assert_eq!(order(suite([None; 4]), 2), "c, a, b, d");
    assert_eq!(order(suite([Some(1), Some(90), Some(5), Some(5)]), 2), "b, c, a, d");
    assert_eq!(order(suite([Some(1), Some(9), Some(5), Some(5)]), 2), "c, b, d, a");
    assert_eq!(order(suite([Some(1), Some(90), Some(5), Some(5)]), 1), "a, b, c, d");
}

#[test]
fn resources_are_not_all_made_before_the_first_is_used() {
    let pair =
        |it| [resource(it, OnTestCompletion, &[], &[]), test(&format!("on-{it}"), &[it], &[])];
    let order = order(["a", "b", "c"].map(pair).concat(), 2);
    assert!(order.starts_with("create a, create b, on-a, on-b"), "{order}");
}

/// Runs steps one at a time. Those listed in `failing`, as `ACTION NAME`, fail.
fn simulate(objects: Vec<Object>, options: Options, failing: &[&str]) -> Simulation {
    let (plan, flaws) = Plan::new(objects);
    assert_eq!(flaws, []);
    let mut simulation = Simulation::new(plan, Options { jobs: 1, ..options });
    let choose = |it: &Simulation| match it.log.last().is_some_and(|it| failing.contains(&&**it)) {
        true => (0, Status::Failed),
        false => (0, Status::Passed),
    };
    simulation.run(choose, None);
    simulation
}

#[test]
fn resources_live_only_as_long_as_they_are_needed() {
    let objects = vec![
        resource("a", OnTestCompletion, &[], &[]),
        resource("b", OnTestCompletion, &[], &[]),
        resource("unused", OnTestSuccess, &[], &[]),
        test("ta", &["a"], &[]),
        test("tb", &["b"], &[]),
    ];
    let log = simulate(objects, Options::default(), &[]).log;
    assert_eq!(log, ["create a", "test ta", "destroy a", "create b", "test tb", "destroy b"]);
}

#[test]
fn a_resource_makes_way_for_its_rival_and_comes_back() {
    let objects = vec![
        resource("a", OnTestCompletion, &[], &["b"]),
        resource("b", OnTestCompletion, &[], &[]),
        test("first", &["a"], &[]),
        test("second", &["b"], &["first"]),
        test("third", &["a"], &["second"]),
    ];
    let log = simulate(objects, Options::default(), &[]).log;
    assert_eq!(log.iter().filter(|step| *step == "create a").count(), 2);
    assert_eq!(log[log.len() - 2..], ["test third", "destroy a"]);
}

#[test]
fn a_lasting_resource_waits_for_its_rivals_and_then_blocks() {
    let objects = vec![
        resource("kept", OnDeletion, &[], &["b"]),
        resource("b", OnTestCompletion, &[], &[]),
        test("uses-kept", &["kept"], &[]),
        test("before", &["b"], &[]),
        test("after", &["b"], &["uses-kept"]),
    ];
    let run = simulate(objects, Options::default(), &[]);
    assert_eq!(run.verdict("before"), Some((Status::Passed, "")));
    let blocked = "Resource b conflicts with kept, which is kept";
    assert_eq!(run.verdict("after"), Some((Status::Other, blocked)));
}

#[test]
fn policies_decide_what_is_kept_with_all_that_it_stands_on() {
    for (policy, failing, kept) in [
        (OnTestCompletion, "test t", false),
        (OnTestSuccess, "", false),
        (OnTestSuccess, "test t", true),
        (OnDeletion, "", true),
        (OnDeletion, "create top", false),
        (Never, "", true),
    ] {
        let objects = vec![
            resource("base", OnTestCompletion, &[], &[]),
            resource("top", policy, &["base"], &[]),
            test("t", &["top"], &[]),
        ];
        let run = simulate(objects, Options::default(), &[failing]);
        assert_eq!(run.existing(), ["base", "top"][..if kept { 2 } else { 0 }], "{policy:?}");
        assert_eq!(run.record.debts().len(), if kept && policy != Never { 2 } else { 0 });
    }
}

#[test]
fn a_destroy_is_tried_three_times_and_keeps_its_base() {
    let objects = vec![
        resource("base", OnTestCompletion, &[], &[]),
        resource("top", OnTestCompletion, &["base"], &[]),
        test("t", &["top"], &[]),
    ];
    let run = simulate(objects, Options::default(), &["destroy top"]);
    assert_eq!(run.log[3..], ["destroy top"; 3]);
    assert_eq!(run.existing(), ["base", "top"]);
}

#[test]
fn what_cannot_run_names_its_cause() {
    let objects = vec![
        resource("base", OnTestCompletion, &[], &[]),
        resource("top", OnTestCompletion, &["base"], &[]),
        test("needy", &["top"], &[]),
        test("bad", &[], &[]),
        test("next", &[], &["bad"]),
    ];
    let run = simulate(objects, Options::default(), &["create base", "test bad"]);
    assert_eq!(run.verdict("needy"), Some((Status::Other, "Resource base could not be created")));
    assert_eq!(run.verdict("next"), Some((Status::Skipped, "Depends on bad, which failed")));
    assert!(run.log.contains(&"destroy base".to_owned()));
}

#[test]
fn a_bad_stage_skips_later_ones_unless_told_to_keep_going() {
    for (keep_going, expected) in [(false, Status::Skipped), (true, Status::Passed)] {
        let objects = [("late", 2), ("bad", 1), ("beside", 1)]
            .map(|(name, stage)| Object { stage, ..test(name, &[], &[]) });
        let options = Options { keep_going, ..Options::default() };
        let run = simulate(objects.into(), options, &["test bad"]);
        assert_eq!(run.log[..2], ["test bad", "test beside"]);
        assert_eq!(run.verdict("late").map(|(status, _)| status), Some(expected));
    }
}

#[test]
fn fail_fast_skips_the_rest() {
    let objects = vec![test("bad", &[], &[]), test("later", &[], &[])];
    let run = simulate(objects, Options { fail_fast: true, ..Options::default() }, &["test bad"]);
    let skipped = (Status::Skipped, "Stopped by --fail-fast: bad failed");
    assert_eq!(run.verdict("later"), Some(skipped));
}

#[test]
fn tests_with_one_lock_take_turns_and_a_failure_skips_nothing() {
    let objects = [("a", &["db"][..]), ("b", &["db", "gpu"]), ("c", &["gpu"]), ("free", &[])];
    let objects = objects.map(|(name, locks)| locking(test(name, &[], &[]), locks));
    let mut run = Simulation::new(Plan::new(objects.into()).0, Options::default());
    run.decide();
    assert_eq!(run.log, ["test a", "test c", "test free"]);
    assert_eq!(run.engine.waiting_for(1).as_deref(), Some("its turn under the lock db"));
    run.run(|_| (0, Status::Failed), None);
    assert_eq!(run.verdict("b"), Some((Status::Failed, "")));
}

#[test]
fn a_failed_create_is_diagnosed_and_destroyed_before_it_is_tried_again() {
    let retried =
        |it: &mut ResourceSpec| (it.retries, it.agent.diagnose) = (1, Some("look".into()).into());
    for (policy, no_cleanup) in [(OnTestCompletion, false), (OnDeletion, true)] {
        let objects =
            vec![changed(resource("r", policy, &[], &[]), retried), test("t", &["r"], &[])];
        let run = simulate(objects, Options { no_cleanup, ..Options::default() }, &["create r"]);
        assert_eq!(run.log[..5], ["create r", "diagnose r", "destroy r", "create r", "diagnose r"]);
        assert_eq!(run.log[5..], ["destroy r"][..usize::from(!no_cleanup)]);
        assert_eq!(run.verdict("t"), Some((Status::Other, "Resource r could not be created")));
    }
}

#[test]
fn one_diagnose_covers_the_failures_so_far_of_all_that_stands_on_a_resource() {
    let objects = vec![
        changed(resource("base", OnTestCompletion, &[], &[]), |it| {
            it.agent.diagnose = Some("look".into()).into()
        }),
        resource("top", OnTestCompletion, &["base"], &[]),
        test("a", &["top"], &[]),
        test("b", &["top"], &[]),
        test("c", &["top"], &[]),
    ];
    let mut run = Simulation::new(Plan::new(objects).0, Options::default());
    run.run(
        |it| (0, if it.running[0].1 == Action::Test { Status::Failed } else { Status::Passed }),
        None,
    );
    assert_eq!(run.log.iter().filter(|step| *step == "diagnose base").count(), 2, "{:?}", run.log);
    assert_eq!(run.log.last().unwrap(), "destroy base");
}

#[test]
fn a_resource_waits_for_a_test_and_is_not_made_if_that_fails() {
    let objects = || {
        let site = resource("site", OnTestCompletion, &["build"], &[]);
        vec![site, test("check", &["site"], &[]), test("build", &[], &[])]
    };
    let log = simulate(objects(), Options::default(), &[]).log;
    assert_eq!(log, ["test build", "create site", "test check", "destroy site"]);
    let run = simulate(objects(), Options::default(), &["test build"]);
    assert_eq!(run.log, ["test build"]);
    assert_eq!(run.verdict("check"), Some((Status::Skipped, "Depends on build, which failed")));
}

#[test]
fn bounded_resources_are_used_up_before_they_make_way_and_kept_ones_keep_their_place() {
    let objects = |policy| {
        let clusters = ["c1", "c2"].map(|it| bounded(resource(it, policy, &[], &[]), "c", 1));
        let tests = [("a1", "c1"), ("a2", "c2"), ("b1", "c1"), ("b2", "c2")];
        Vec::from_iter(clusters.into_iter().chain(tests.map(|(name, on)| test(name, &[on], &[]))))
    };
    let log = simulate(objects(OnTestCompletion), Options::default(), &[]).log;
    assert_eq!(log[..5], ["create c1", "test a1", "test b1", "destroy c1", "create c2"]);
    let run = simulate(objects(OnTestSuccess), Options::default(), &["test a1"]);
    let no_room = "The instances that are kept leave no room under the maxParallel of c";
    assert_eq!(run.verdict("a2"), Some((Status::Other, no_room)));

    let (_, flaws) =
        Plan::new([objects(OnTestSuccess), vec![test("all", &["c1", "c2"], &[])]].concat());
    assert!(flaws[0].message.contains("more instances at once than the maxParallel of c"));
}

#[test]
fn a_long_chain_needs_no_stack() {
    let name = |index: usize| format!("r{index}");
    let mut objects = vec![test("t", &[&name(0)], &[]), resource(&name(2000), Never, &[], &[])];
    objects.extend((0..2000).map(|i| resource(&name(i), OnTestSuccess, &[&name(i + 1)], &[])));
    assert_eq!(simulate(objects, Options::default(), &[]).log.len(), 2001 + 1 + 2000);
}

/// Objects depend only on earlier ones, so there is no cycle. Impossible objects lose their links.
fn random_plan(policies: &'static [DestructionPolicy]) -> impl Strategy<Value = Plan> {
    let picks = |most| prop::collection::vec(any::<usize>(), 0..=most);
    let extras = (prop::bool::weighted(0.3), prop::option::weighted(0.5, 1..4u32), 0..8usize);
    let object =
        (any::<bool>(), prop::sample::select(policies), 0..3u32, picks(3), picks(1), extras);
    prop::collection::vec(object, 1..16).prop_map(|drafts| {
        let mut objects: Vec<Object> = Vec::new();
        for (index, draft) in drafts.into_iter().enumerate() {
            let (is_test, policy, retries, needs, rivals, (diagnoses, limit, locks)) = draft;
            let earlier = |picks: &[usize], tests: bool| -> Vec<&str> {
                let picked = picks.iter().filter_map(|pick| objects.get(pick % index.max(1)));
                picked.filter(|it| it.is_test() == tests).map(|it| it.name.as_str()).collect()
            };
            let name = format!("o{index}");
            let (resources, tests) = (earlier(&needs, false), earlier(&needs, true));
            let mut object = match is_test {
                true => test(&name, &resources, &tests),
                false => resource(&name, policy, &resources, &earlier(&rivals, false)),
            };
            match &mut object.spec {
                Spec::Test(spec) => {
                    let all = ["a", "b"];
                    spec.locks = names(all.get(locks / 2..=locks.div_ceil(2)).unwrap_or_default());
                    spec.retries = retries;
                }
                Spec::Resource(spec) => {
                    spec.retries = if policy == Never { 0 } else { retries };
                    spec.agent.diagnose = diagnoses.then(|| "look".into()).into();
                    spec.agent.args = tests.iter().map(|test| format!("${{{test}.x}}")).collect();
                }
            }
            objects.push(match limit {
                Some(limit) => bounded(object, &format!("of-{limit}"), limit),
                None => object,
            });
            if !Plan::new(objects.clone()).1.is_empty() {
                objects[index] = test(&name, &[], &[]);
            }
        }
        Plan::new(objects).0
    })
}

fn random_endings() -> impl Strategy<Value = Vec<(usize, Status)>> {
    let status = prop_oneof![
        7 => Just(Status::Passed),
        2 => Just(Status::Failed),
        1 => Just(Status::Other),
        1 => Just(Status::Skipped),
    ];
    prop::collection::vec((any::<usize>(), status), 1..60)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_run_ends_in_order_and_leaks_nothing(
        plan in random_plan(&[OnTestCompletion, OnTestCompletion, OnTestSuccess, OnDeletion, Never]),
        endings in random_endings(),
        jobs in 1..5usize,
        (forgetful, fail_fast, no_cleanup) in (any::<bool>(), prop::bool::weighted(0.2), prop::bool::weighted(0.1)),
        stop_after in prop::option::weighted(0.3, 0..20usize),
    ) {
        let mut run = Simulation::new(plan, Options { jobs, fail_fast, no_cleanup, ..Options::default() });
        run.forgetful = forgetful;
        let mut endings = endings.into_iter().cycle();
        run.run(|_| endings.next().unwrap(), stop_after);

        let plan = run.record.plan.clone();
        for (object, history) in plan.objects().iter().zip(&run.record.histories) {
            if object.is_test() {
                prop_assert!(history.verdict().is_some(), "{} has no verdict", object.name);
                prop_assert!(history.state.attempts <= object.retries() + 1);
            }
        }
        prop_assert!(run.record.existing().values().all(Option::is_some), "a resource has leaked");

        run.apply(RunEvent::Stopped { at: 0, reason: Stop::Deleted }.into());
        run.run(|_| (0, Status::Passed), None);
        let existing = run.record.existing();
        let permanent = existing.keys().copied().filter(|&it| plan.object(it).policy() == Never);
        let pinned = plan.needed_by(permanent);
        prop_assert!(existing.keys().all(|&it| pinned[it]), "deletion has left a debt");
    }

    #[test]
    fn conflicts_and_bounds_alone_never_keep_a_test_from_running(
        plan in random_plan(&[OnTestCompletion, OnTestSuccess]),
        order in prop::collection::vec(any::<usize>(), 1..40),
        jobs in 1..5usize,
        forgetful in any::<bool>(),
    ) {
        let mut run = Simulation::new(plan, Options { jobs, ..Options::default() });
        run.forgetful = forgetful;
        let mut order = order.into_iter().cycle();
        run.run(|_| (order.next().unwrap(), Status::Passed), None);
        for test in run.record.plan.objects().iter().filter(|object| object.is_test()) {
            prop_assert_eq!(run.verdict(&test.name), Some((Status::Passed, "")));
        }
        prop_assert_eq!(run.existing(), [""; 0]);
    }
}
