use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Result, bail};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::resource::{run_create, run_sequel};
use crate::runner::run_test;
use crate::{Context, Destroy, Diagnose, Runner, Status, contract};

/// How a step ended, other than by failing.
pub(crate) enum Ending {
    Passed,
    Skipped(String),
}

type Perform = dyn Fn(&Context) -> Result<Ending>;

/// Speaks testrig's contract for a test or a resource: reads the step's variables and files, and
/// writes its outputs, cases, message and exit code.
pub struct Agent(Box<Perform>);

impl Agent {
    /// An agent for a Test.
    pub fn test(runner: impl Runner + 'static) -> Self {
        Self(Box::new(move |context| match context.action.as_str() {
            "test" => run_test(&runner, context),
            other => bail!("this agent is for a Test, and cannot {other} a Resource"),
        }))
    }

    /// An agent for a Resource. It refuses the action `diagnose`.
    pub fn resource(resource: impl Destroy + 'static) -> Self {
        Self(Box::new(move |context| {
            create_or_destroy(&resource, context).map(|()| Ending::Passed)
        }))
    }

    /// An agent for a Resource that can also diagnose it. The manifest asks for that by giving this
    /// program as its `diagnose`.
    pub fn diagnosing_resource(resource: impl Destroy + Diagnose + 'static) -> Self {
        Self(Box::new(move |context| {
            match context.action.as_str() {
                "diagnose" => run_sequel(&resource, Diagnose::diagnose, context)?,
                _ => create_or_destroy(&resource, context)?,
            }
            Ok(Ending::Passed)
        }))
    }

    /// Runs the step that the environment describes. Return the result from `main`.
    ///
    /// From here on, SIGTERM and SIGINT do not end the process; they cancel its [`Context`].
    #[must_use = "the exit code is the step's verdict"]
    pub fn run(self) -> ExitCode {
        let status = match context_of_this_process() {
            Ok(context) => self.perform(&context),
            Err(error) => {
                let _ = writeln!(io::stderr(), "{error:#}");
                Status::Failed
            }
        };
        match status {
            Status::Passed => ExitCode::SUCCESS,
            Status::Failed => ExitCode::FAILURE,
            Status::Skipped => ExitCode::from(contract::SKIP_EXIT_CODE as u8),
        }
    }

    pub(crate) fn perform(&self, context: &Context) -> Status {
        let (status, message) = match catch_panic(|| self.0(context)) {
            Ok(Ending::Passed) => return Status::Passed,
            Ok(Ending::Skipped(reason)) => (Status::Skipped, reason),
            Err(error) => (Status::Failed, format!("{error:#}")),
        };
        let _ = writeln!(io::stderr(), "{message}");
        // A skip counts only with its reason.
        fs::write(&context.message, message).map_or(Status::Failed, |()| status)
    }
}

fn create_or_destroy(resource: &impl Destroy, context: &Context) -> Result<()> {
    match context.action.as_str() {
        "create" => run_create(resource, context),
        "destroy" => run_sequel(resource, Destroy::destroy, context),
        other => bail!("this agent is for a Resource, and cannot run the action {other}"),
    }
}

fn context_of_this_process() -> Result<Context> {
    let context = Context::from_variables(|name| env::var_os(name))?;
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register(signal, context.cancelled.clone())?;
    }
    Ok(context)
}

pub(crate) fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| payload.downcast_ref::<&str>().copied());
        bail!("panicked: {}", message.unwrap_or("no message"))
    })
}
