//! The forms that a step's pod takes.

use testrig_core::cluster_names::VALIDATOR_CONTAINER;
use testrig_core::object::Profile;
use testrig_step::step::{Program, Step};

/// How a step's pod is put together.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// The container that decides the verdict.
    pub container: &'static str,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// testrig runs the step's command, so it keeps the streams apart and enforces the timeout.
    Wrapped,
    /// The image's entrypoint runs, with the collector beside it for the contract's files.
    Entrypoint,
    /// A validator's image runs alone.
    Bare,
}

impl Shape {
    pub fn of(step: &Step) -> Self {
        let (container, unwrapped) = match step.profile {
            Profile::Agent => ("agent", Form::Entrypoint),
            Profile::Validator => (VALIDATOR_CONTAINER, Form::Bare),
        };
        let is_known = !matches!(step.program(), Program::Entrypoint);
        Self { container, form: if is_known { Form::Wrapped } else { unwrapped } }
    }

    pub fn is_wrapped(self) -> bool {
        self.form == Form::Wrapped
    }
}
