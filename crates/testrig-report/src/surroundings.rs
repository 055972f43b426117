//! Entries of a report that are no test case: a suite's own failure, a hook, a module that could
//! not be loaded. Tools list them only when they fail, so they can never be seen to pass.

use testrig_core::outcome::Case;

/// The readers' own, then those of JUnit and Gradle.
const NAMES: [&str; 6] =
    ["", "(suite)", "(summary)", "initializationError", "executionError", "classMethod"];
/// Mocha's and jest-junit's.
const PHRASES: [&str; 6] = [
    "\"before all\" hook",
    "\"before each\" hook",
    "\"after all\" hook",
    "\"after each\" hook",
    "Test suite failed to run",
    "Test execution failure: could be caused by test hooks",
];
const GINKGO: [&str; 4] = ["BeforeSuite", "AfterSuite", "DeferCleanup", "ReportAfterSuite"];
const UNITTEST: [&str; 4] = ["setUpClass", "setUpModule", "tearDownClass", "tearDownModule"];

/// Where the cases are that such an entry may have kept from running.
pub struct Surroundings<'a> {
    suite: &'a [String],
    /// A dotted name that their class is, or lies in.
    module: Option<String>,
}

impl<'a> Surroundings<'a> {
    /// Nothing for a test case.
    pub fn of(case: &'a Case) -> Option<Self> {
        let (name, class) = (case.name.trim(), case.class());
        let outside_class = &case.suite[..case.suite.len() - usize::from(case.has_class)];
        let in_module = |module: String| Some(Self { suite: outside_class, module: Some(module) });
        let has_phrase = |text: &str| PHRASES.iter().any(|phrase| text.contains(phrase));
        let fixture = name.strip_suffix(')').and_then(|it| it.split_once(" ("));
        let node = name.trim_start_matches('[').trim_start_matches("Synchronized");
        let node = node.split([']', ' ']).next().unwrap_or_default();
        if case.status.is_bad() && case.message.lines().last() == Some("collection failure") {
            in_module(if class.is_empty() { name.into() } else { format!("{class}.{name}") })
        } else if let Some((_, module)) = fixture.filter(|(hook, _)| UNITTEST.contains(hook)) {
            in_module(module.into())
        } else if has_phrase(class) || (class, name) == ("pytest", "internal") {
            Some(Self { suite: outside_class, module: None })
        } else {
            // Surefire names a class's own failure after it, and jest-junit every case's class.
            let is_class = name == class && name.contains('.') && !name.contains(' ');
            let is_hook = has_phrase(name) || GINKGO.contains(&node);
            let is_go_package = name == "TestMain" && class.is_empty();
            (NAMES.contains(&name) || is_hook || is_go_package || is_class && case.status.is_bad())
                .then_some(Self { suite: &case.suite, module: None })
        }
    }

    /// Whether `case` lies there.
    pub fn hold(&self, case: &Case) -> bool {
        let is_inside = |module: &str| {
            let rest = case.class().strip_prefix(module);
            module.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        case.suite.starts_with(self.suite) && self.module.as_deref().is_none_or(is_inside)
    }
}

/// Whether a tool could be asked to run it.
pub fn is_test_case(case: &Case) -> bool {
    Surroundings::of(case).is_none()
}
