//! Exit codes, and the errors that lead to them.

use std::process::ExitCode;

use testrig_core::problem::Problem;
use testrig_core::record::Record;
use testrig_report::model::Conclusion;

use crate::terminal::say;

pub const PASSED: u8 = 0;
pub const FAILED: u8 = 1;
const BAD_INPUT: u8 = 2;
pub const INCONCLUSIVE: u8 = 3;
pub const INTERRUPTED: u8 = 130;
const PROBLEMS_SHOWN: usize = 200;

pub fn code_of(conclusion: Conclusion) -> Option<u8> {
    match conclusion {
        Conclusion::Passed => Some(PASSED),
        Conclusion::Failed => Some(FAILED),
        Conclusion::Inconclusive => Some(INCONCLUSIVE),
        Conclusion::Interrupted => Some(INTERRUPTED),
        Conclusion::Unfinished => None,
    }
}

/// The same, unless the run was asked to exit 0 whatever its verdicts.
pub fn code_of_run(record: &Record) -> Option<u8> {
    let conclusion = record.conclusion();
    let has_verdicts = matches!(conclusion, Conclusion::Failed | Conclusion::Inconclusive);
    let is_forgiven = record.header.lenient && has_verdicts && record.problems().is_empty();
    code_of(if is_forgiven { Conclusion::Passed } else { conclusion })
}

pub type Exit = Result<ExitCode, Failure>;

pub enum Failure {
    /// The user's input or usage, a message for each mistake. Nothing was started.
    BadInput(Vec<String>),
    Trouble(anyhow::Error),
}

impl Failure {
    pub fn bad_input(message: impl std::fmt::Display) -> Self {
        Self::BadInput(vec![format!("{message:#}")])
    }

    pub fn report(self) -> ExitCode {
        match self {
            Self::BadInput(messages) => {
                for message in messages.iter().take(PROBLEMS_SHOWN) {
                    say(&format!("error: {message}"));
                }
                if messages.len() > PROBLEMS_SHOWN {
                    say(&format!("error: and {} more", messages.len() - PROBLEMS_SHOWN));
                }
                BAD_INPUT.into()
            }
            // Whoever read the output, such as `head`, has had enough.
            Self::Trouble(error) if is_closed_pipe(&error) => INCONCLUSIVE.into(),
            Self::Trouble(error) => {
                say(&format!("error: {error:#}"));
                INCONCLUSIVE.into()
            }
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let io = error.downcast_ref::<std::io::Error>();
    io.is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Trouble(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Trouble(error.into())
    }
}

impl From<Vec<Problem>> for Failure {
    fn from(problems: Vec<Problem>) -> Self {
        Self::BadInput(problems.iter().map(ToString::to_string).collect())
    }
}
