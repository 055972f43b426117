//! What a seed stands for: a suite, what its processes do, and what goes wrong around them.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use testrig_core::duration::Period;
use testrig_core::engine::Options;
use testrig_core::instance::Instance;
use testrig_core::loan::Loan;
use testrig_core::manifest::{DestructionPolicy, ResourceSpec, TestSpec};
use testrig_core::object::{Object, Spec};
use testrig_core::outcome::Status;
use testrig_core::plan::{Index, Plan};
use testrig_core::record::{Header, Record};

/// Where a run is recorded, and so what follows the loss of its driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// As by the CLI: events on one machine. The next driver deletes the run.
    Journal,
    /// As by the controller: a history in each object. The next driver goes on.
    Statuses,
}

/// A fault of release 0.1.1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Bug {
    UnfencedDriver,
    LingeringStream,
    MissingTestLeftOut,
    VanishedReadAsDestroyed,
    CancelledEntrypointUnstarted,
    ReleasedBeforeRecorded,
    LatePatchWins,
    /// No release has had this one: a destroy does not look for borrowers.
    BorrowerOverlooked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash,
    /// A crash that also loses what a journal has not synced.
    PowerCut,
    /// The driver stands still for so many seconds, and another takes over.
    Pause(u64),
    Interrupt,
    DiskFull,
    DeletePod,
    /// As with kubectl, which waits for the finalizer.
    DeleteObject(Index),
    /// Its finalizer is removed by hand.
    RemoveObject(Index),
}

/// What an object's processes do.
#[derive(Debug)]
pub struct Script {
    /// Whether its pod waits for Go. An entrypoint's does not.
    pub is_gated: bool,
    pub millis: u64,
    /// Of a test's attempts in turn. Creates end as the first, unless they are retried.
    pub endings: [Status; 2],
    /// How many destroys fail before one works.
    pub failing_destroys: u32,
}

pub struct Scenario {
    pub seed: u64,
    pub bug: Option<Bug>,
    pub record: Record,
    pub scripts: Vec<Script>,
    /// Each strikes when the drivers have touched the world so many times.
    pub faults: Vec<(u32, Fault)>,
    /// One write in so many is lost, late or unanswered.
    pub mishaps: Option<u32>,
    /// The deletion at the end gives up on what cannot be destroyed.
    pub abandons: bool,
    /// The run is reaped before it is deleted.
    pub reaps: bool,
    /// So many milliseconds after its first driver is done, another run borrows for so many.
    pub borrower: Option<(u64, u64)>,
}

impl Scenario {
    pub fn draw(seed: u64, bug: Option<Bug>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let plan = loop {
            let (plan, flaws) = Plan::new(objects(&mut rng));
            if flaws.is_empty() && !plan.is_idle() {
                break plan;
            }
        };
        let size = plan.objects().len();
        let fault = |rng: &mut Rng| match rng.u8(..13) {
            0..=3 => Fault::Crash,
            4 => Fault::PowerCut,
            5 | 6 => Fault::Pause(rng.u64(60..65)),
            7 => Fault::Pause(u64::MAX),
            8 => [Fault::Interrupt, Fault::DiskFull][rng.usize(..2)],
            9 => Fault::DeletePod,
            10 | 11 => Fault::DeleteObject(rng.usize(..size)),
            _ => Fault::RemoveObject(rng.usize(..size)),
        };
        let faults = (0..rng.u8(..4)).map(|_| (rng.u32(..18 * size as u32), fault(&mut rng)));
        let faults = Vec::from_iter(faults);
        let options = Options {
            jobs: rng.usize(1..=4),
            fail_fast: rng.u8(..8) == 0,
            keep: rng.u8(..5) == 0,
            warm: (seed % 3) as usize,
            ..Options::default()
        };
        let header = Header { id: "run".into(), options, ..Header::default() };
        Self {
            seed,
            bug,
            record: Record::new(header, Arc::new(plan)),
            scripts: (0..size).map(|_| script(&mut rng)).collect(),
            faults,
            mishaps: rng.bool().then(|| rng.u32(4..20)),
            abandons: rng.bool(),
            reaps: rng.u8(..3) == 0,
            borrower: (rng.u8(..3) == 0).then(|| (rng.u64(..40), rng.u64(..100_000))),
        }
    }

    /// Whether the verdicts are the same in whichever order the steps happen to end.
    pub fn is_orderless(&self) -> bool {
        let plan = &self.record.plan;
        let may_stay = |index: Index| {
            plan.object(index).policy() != DestructionPolicy::OnTestCompletion
                || self.record.header.options.keep
                || self.scripts[index].failing_destroys > 0
        };
        let has_conflicts = plan
            .indices()
            .any(|it| !plan.links(it).conflicts.is_empty() || plan.object(it).group().is_some());
        !(self.record.header.options.fail_fast || has_conflicts && plan.indices().any(may_stay))
    }
}

fn objects(rng: &mut Rng) -> Vec<Object> {
    use DestructionPolicy::*;
    let (resources, tests) = (rng.usize(..=2), rng.usize(1..=3));
    let some = |rng: &mut Rng, prefix: &str, below: usize, odds: u8| {
        Vec::from_iter((0..below).filter(|_| rng.u8(..odds) == 0).map(|it| format!("{prefix}{it}")))
    };
    let mut objects = Vec::new();
    let one_at_a_time =
        Instance { of: "r".into(), max_parallel: Some(NonZeroU32::MIN), ..Instance::default() };
    let instance = (rng.u8(..4) == 0).then_some(one_at_a_time);
    for number in 0..resources {
        let mut spec = ResourceSpec {
            depends_on: some(rng, "r", number, 2).into(),
            conflicts_with: some(rng, "r", number, 2).into(),
            destruction_policy: *[OnTestSuccess, OnDeletion, Never]
                .get(rng.usize(..8))
                .unwrap_or(&OnTestCompletion),
            retries: u32::from(rng.u8(..4) == 0),
            expires_after: [50, 100_000_000]
                .get(rng.usize(..4))
                .map(|&it| Period(Duration::from_millis(it))),
            instance: instance.clone().map(Box::new),
            service: (rng.u8(..4) == 0).then(Default::default),
            ..Default::default()
        };
        // A cycle that this makes has the suite drawn again.
        spec.depends_on.extend(some(rng, "t", tests, 10));
        spec.agent.diagnose = (rng.u8(..3) == 0).then(|| "look".into()).into();
        match spec.service {
            Some(_) => spec.agent.script = Some("serve".into()),
            None => {
                spec.agent.create = Some("up".into()).into();
                spec.agent.destroy = Some("down".into()).into();
            }
        }
        let loan =
            (rng.u8(..10) == 0).then(|| Loan { run: "lender".into(), generation: 1, handle: None });
        objects.push(Object {
            loan: loan.map(Box::new),
            ..Object::new(format!("r{number}"), Spec::Resource(spec))
        });
    }
    for number in 0..tests {
        let mut spec = TestSpec {
            resources: some(rng, "r", resources, 2).into(),
            depends_on: some(rng, "t", number, 3).into(),
            locks: some(rng, "lock", 1, 3).into(),
            retries: rng.u32(..2),
            ..Default::default()
        };
        spec.agent.script = Some("check".into());
        objects.push(Object::new(format!("t{number}"), Spec::Test(spec)));
    }
    objects
}

fn script(rng: &mut Rng) -> Script {
    let bad = [Status::Failed, Status::Failed, Status::Skipped, Status::Other];
    Script {
        is_gated: rng.u8(..4) > 0,
        millis: rng.u64(..60),
        endings: [(); 2].map(|()| *bad.get(rng.usize(..16)).unwrap_or(&Status::Passed)),
        failing_destroys: *[1, u32::MAX].get(rng.usize(..12)).unwrap_or(&0),
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (plan, options) = (&self.record.plan, &self.record.header.options);
        writeln!(f, "{:?}", plan.bounds().all)?;
        for (index, (object, script)) in plan.objects().iter().zip(&self.scripts).enumerate() {
            let (name, policy, links) = (&object.name, object.policy(), plan.links(index));
            writeln!(f, "{index} {name}: {policy}, {} retries, {links:?}", object.retries())?;
            let (is_service, diagnoses) = (object.service().is_some(), object.diagnoses());
            let lifespan = object.resource().and_then(|it| it.expires_after);
            writeln!(f, "     {script:?}, service {is_service}, diagnose {diagnoses}")?;
            writeln!(f, "     expires after {lifespan:?}, {:?}", object.loan)?;
        }
        writeln!(f, "{options:?}\nfaults {:?}, mishaps {:?}", self.faults, self.mishaps)
    }
}
