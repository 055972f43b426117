//! Tells of what a test could not remove. A Test has no destroy, so nothing else will.

use anyhow::{Error, Result, anyhow};
use testrig_agent::{Case, Outcome, Status};

use super::tool::log;

/// The outcome of a test whose clean-up ended with `leftovers`. With any, it does not pass.
pub fn conclude(
    cases: Result<Vec<Case>>,
    leftovers: impl IntoIterator<Item = Error>,
) -> Result<Outcome> {
    let leftovers = leftovers.into_iter().map(|error| format!("{error:#}"));
    let leftovers = Vec::from_iter(leftovers).join("; and ");
    match cases {
        cases if leftovers.is_empty() => cases.map(Outcome::Cases),
        // An error would keep the failed cases out of the report.
        Ok(cases) if cases.iter().any(|case| case.status == Status::Failed) => {
            log(leftovers);
            Ok(Outcome::Cases(cases))
        }
        Ok(_) => Err(anyhow!(leftovers)),
        Err(error) => Err(anyhow!("{error:#}; and {leftovers}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leftovers_fail_a_test_and_hide_neither_its_error_nor_its_failed_cases() {
        let left = || [anyhow!("a is left"), anyhow!("b is left")];
        let message = |cases| conclude(cases, left()).unwrap_err().to_string();
        assert_eq!(message(Ok(vec![Case::passed("x")])), "a is left; and b is left");
        assert_eq!(message(Err(anyhow!("cancelled"))), "cancelled; and a is left; and b is left");
        let failed = vec![Case::failed("x", "why")];
        assert_eq!(conclude(Ok(failed.clone()), left()).unwrap(), Outcome::Cases(failed));
    }
}
