//! The promises of `Runner`, `Create` and `Destroy`, through the harness.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::testing::{Harness, Step};
use crate::*;

struct Script(fn(&Context) -> Result<Outcome>);

impl Runner for Script {
    type Config = ();

    fn run(&self, (): (), context: &Context) -> Result<Outcome> {
        self.0(context)
    }
}

fn harness(body: fn(&Context) -> Result<Outcome>) -> Harness {
    Harness::new(Agent::test(Script(body))).unwrap()
}

fn cases<const N: usize>(cases: [Case; N]) -> Result<Outcome> {
    Ok(Outcome::Cases(cases.into()))
}

#[track_caller]
fn assert_ended(step: Result<Step>, status: Status, message: &str) {
    let step = step.unwrap();
    assert_eq!((step.status, step.message.as_str()), (status, message));
}

#[test]
fn the_verdict_follows_the_cases() {
    let passes = harness(|_| cases([Case::passed("a"), Case::skipped("b", "no GPU")]));
    assert_eq!(passes.test().unwrap().cases, [Case::passed("a"), Case::skipped("b", "no GPU")]);
    assert_ended(passes.test(), Status::Passed, "");
    let fails = harness(|_| cases([Case::passed("a"), Case::failed("b", "too slow")]));
    assert_ended(fails.test(), Status::Failed, "1 of 2 cases failed; b: too slow");
    let skips = harness(|_| cases([Case::skipped("a", "no GPU")]));
    assert_ended(skips.test(), Status::Skipped, "every case was skipped");
    assert_ended(harness(|_| cases([])).test(), Status::Failed, "the test returned no case");
}

#[test]
fn a_skip_needs_a_reason() {
    let reasoned = harness(|_| Ok(Outcome::Skipped("no GPU".into())));
    assert_ended(reasoned.test(), Status::Skipped, "no GPU");
    let silent = harness(|_| Ok(Outcome::Skipped(" ".into())));
    assert_ended(silent.test(), Status::Failed, "the test skipped itself without a reason");
}

#[test]
fn a_panic_is_a_failure_with_its_message() {
    assert_ended(harness(|_| panic!("plain")).test(), Status::Failed, "panicked: plain");
    let one_case = harness(|context| {
        let doomed = Case::run::<()>("a", || panic!("attempt {}", context.attempt()));
        cases([doomed, Case::passed("b")])
    });
    assert_ended(one_case.test(), Status::Failed, "1 of 2 cases failed; a: panicked: attempt 1");
}

#[test]
fn a_retry_learns_which_cases_failed() {
    let harness = harness(|context| {
        let needed = ["a", "b c"].into_iter().filter(|name| context.should_run(name));
        Ok(Outcome::Cases(needed.map(Case::passed).collect()))
    });
    assert_eq!(harness.test().unwrap().cases.len(), 2);
    let harness = harness.failed_cases(&["b c"]).unwrap();
    assert_eq!(harness.test().unwrap().cases, [Case::passed("b c")]);
    assert_eq!(harness.failed_cases(&[]).unwrap().test().unwrap().cases.len(), 2);
}

#[test]
fn a_cancelled_test_wakes_and_cannot_pass() {
    let sleeps = harness(|context| {
        context.sleep(Duration::MAX)?;
        cases([])
    });
    assert_ended(sleeps.cancelled(true).test(), Status::Failed, "the step was cancelled");
    let ignores = harness(|_| cases([Case::passed("a")])).cancelled(true).test().unwrap();
    assert_eq!((ignores.status, ignores.cases.len()), (Status::Failed, 1));
}

#[test]
fn the_context_gives_secrets_progress_and_outputs() {
    let harness = harness(|context| {
        assert!(context.secret("other").is_none());
        let api = context.secret("api").unwrap();
        context.progress("two\nlines");
        context.mark_sensitive("token")?;
        context.set_output("token", api.get("token")?)?;
        api.get("absent").map(Outcome::Skipped)
    });
    let step = harness.secret("api", "token", "\u{feff}a b \r\n").unwrap().test().unwrap();
    assert_eq!(step.message, "the secret api has no key absent");
    assert_eq!(step.progress, ["two lines"]);
    assert_eq!(json!(step.outputs), json!({"token": "a b ", "testrigSensitive": ["token"]}));
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    sizes: Vec<u8>,
    fails_at: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Outputs {
    host: String,
    port: u16,
}

type Given = (Option<u8>, Option<Outputs>);
type Destroys = Rc<RefCell<Vec<Given>>>;

struct Server<const MEMO_FIRST: bool>(Destroys);

impl<const MEMO_FIRST: bool> Create for Server<MEMO_FIRST> {
    type Config = Config;
    type Memo = u8;
    type Outputs = Outputs;
    const SAVES_MEMO_FIRST: bool = MEMO_FIRST;

    fn create(&self, config: Config, memo: &Memo<u8>, context: &Context) -> Result<Outputs> {
        ensure!(config.fails_at != "start", "no tool");
        config.sizes.iter().try_for_each(|size| memo.save(size))?;
        context.set_output("host", "h")?;
        ensure!(config.fails_at != "middle", "no quota");
        assert!(config.fails_at != "panic", "halfway");
        Ok(Outputs { host: "h".into(), port: 80 })
    }
}

impl<const MEMO_FIRST: bool> Destroy for Server<MEMO_FIRST> {
    fn destroy(
        &self,
        _: Config,
        memo: Option<u8>,
        out: Option<Outputs>,
        _: &Context,
    ) -> Result<()> {
        self.0.borrow_mut().push((memo, out));
        Ok(())
    }
}

/// The create's message, and what each call of `destroy` was given.
fn lifecycle<const MEMO_FIRST: bool>(config: serde_json::Value) -> (String, Vec<Given>) {
    let destroys = Destroys::default();
    let agent = Agent::resource(Server::<MEMO_FIRST>(destroys.clone()));
    let harness = Harness::new(agent).unwrap().config(config).unwrap();
    let message = harness.create().unwrap().message;
    assert_ended(harness.destroy(), Status::Passed, "");
    (message, destroys.take())
}

#[test]
fn destroy_gets_the_last_memo_and_only_complete_outputs() {
    let outputs = Outputs { host: "h".into(), port: 80 };
    let finished = lifecycle::<true>(json!({"sizes": [1, 2]}));
    assert_eq!(finished, (String::new(), vec![(Some(2), Some(outputs))]));
    let failed = lifecycle::<true>(json!({"sizes": [1], "failsAt": "middle"}));
    assert_eq!(failed, ("no quota".into(), vec![(Some(1), None)]));
    let panicked = lifecycle::<true>(json!({"sizes": [1], "failsAt": "panic"}));
    assert_eq!(panicked, ("panicked: halfway".into(), vec![(Some(1), None)]));
}

#[test]
fn destroy_is_spared_only_when_nothing_can_have_been_made() {
    let early = json!({"failsAt": "start"});
    assert_eq!(lifecycle::<false>(early.clone()).1, [(None, None)]);
    assert_eq!(lifecycle::<true>(early).1, []);
}

#[test]
fn a_mismatch_names_the_field_and_leaves_no_debt() {
    let (message, destroys) = lifecycle::<false>(json!({"sizes": [1, "big"]}));
    assert_eq!(message, "configuration.sizes[1]: invalid type: string \"big\", expected u8");
    assert_eq!(destroys, []);
}

#[test]
fn an_agent_refuses_the_other_kind_of_step() {
    let message = "this agent is for a Test, and cannot create a Resource";
    assert_ended(harness(|_| cases([])).create(), Status::Failed, message);
}

impl<const MEMO_FIRST: bool> crate::Diagnose for Server<MEMO_FIRST> {
    fn diagnose(
        &self,
        _: Config,
        memo: Option<u8>,
        out: Option<Outputs>,
        context: &Context,
    ) -> Result<()> {
        context.progress(format!("{memo:?} {:?}", out.map(|it| it.port)));
        Ok(())
    }
}

#[test]
fn a_diagnose_is_never_taken_for_a_create_or_a_destroy() {
    let destroys = Destroys::default();
    let server = || Server::<true>(destroys.clone());
    let diagnosed = |agent| {
        let harness = Harness::new(agent).unwrap().config(json!({"sizes": [7]})).unwrap();
        let created = harness.create().unwrap();
        let step = harness.diagnose().unwrap();
        assert_eq!(step.outputs, created.outputs);
        step
    };
    let step = diagnosed(Agent::diagnosing_resource(server()));
    assert_eq!((step.status, step.progress), (Status::Passed, vec!["Some(7) Some(80)".into()]));
    let step = diagnosed(Agent::resource(server()));
    assert!(step.status == Status::Failed && step.message.ends_with("the action diagnose"));
    assert!(destroys.borrow().is_empty());
}
