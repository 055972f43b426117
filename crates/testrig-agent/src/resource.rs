use std::marker::PhantomData;

use anyhow::{Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::context::typed;
use crate::{Context, contract, outputs};

/// The output that holds the memo. Mark it sensitive if the memo holds a secret.
pub const MEMO_KEY: &str = "testrigMemo";

/// Set by a create that is known to have made nothing, so that what stopped it (a bad
/// configuration, a missing tool) does not also fail the destroy and leave a false debt.
const NOTHING_CREATED_KEY: &str = "testrigNothingCreated";

/// Makes a resource.
///
/// # What testrig promises
///
/// - The debt is recorded before `create` starts. [`Destroy::destroy`] follows whether `create`
///   succeeded, failed, panicked or was killed, unless the `destructionPolicy` keeps the resource.
/// - `create` is not retried under the same [`Context::id`].
///
/// # What the agent owes
///
/// - To save a [`Memo`] *before* each side effect, saying what is about to exist. It may be killed
///   between any two instructions, so a memo saved afterwards may never be written.
/// - To name or tag what it makes with [`Context::id`] where the platform allows. That still works
///   when a machine is lost with the last memo on it.
/// - To return only when the resource is ready for use.
pub trait Create {
    /// The manifest's `agent.configuration`, with its templates filled in. `()` if there is none.
    type Config: DeserializeOwned;
    /// What destroy needs to know of a create that did not finish.
    type Memo: Serialize + DeserializeOwned;
    /// A struct or map, whose fields other steps read as `${NAME.FIELD}`. `()` if there are none.
    type Outputs: Serialize + DeserializeOwned;

    /// Set this if `create` never has a side effect before its first memo. When it then returns an
    /// error without having saved one, `destroy` is not called.
    const SAVES_MEMO_FIRST: bool = false;

    /// Makes the resource.
    fn create(
        &self,
        config: Self::Config,
        memo: &Memo<Self::Memo>,
        context: &Context,
    ) -> Result<Self::Outputs>;
}

/// Removes what [`Create`] made.
///
/// # What testrig promises
///
/// - `destroy` gets the same configuration, secrets and [`Context::id`] as `create`. It runs in
///   another process, perhaps days later and on another machine.
/// - It runs after everything that depends on the resource, and before what the resource depends on.
/// - After an error it is tried again, and then the resource is listed as still existing.
///
/// # What the agent owes
///
/// - To be safe to run twice, and after any part of `create`: what is absent counts as destroyed.
/// - To leave alone what was there before `create`.
/// - To return `Ok` only when the resource is gone. That is what pays the debt.
pub trait Destroy: Create {
    /// Removes the resource. `memo` is the last one that reached testrig, and `outputs` are there
    /// if `create` succeeded.
    fn destroy(
        &self,
        config: Self::Config,
        memo: Option<Self::Memo>,
        outputs: Option<Self::Outputs>,
        context: &Context,
    ) -> Result<()>;
}

/// Collects what a person would ask for first about a failure, before the resource is destroyed.
///
/// # What testrig promises
///
/// - `diagnose` gets what [`Destroy::destroy`] gets, and ends before that starts. It follows a
///   create that failed, or a failed test that needed the resource.
/// - What it prints and leaves in [`Context::results_dir`] is shown with those failures.
/// - It has five minutes, and changes no verdict and no output.
///
/// # What the agent owes
///
/// - To change nothing, since other tests may still be using the resource.
pub trait Diagnose: Create {
    /// Describes the resource, or whatever part of it exists.
    fn diagnose(
        &self,
        config: Self::Config,
        memo: Option<Self::Memo>,
        outputs: Option<Self::Outputs>,
        context: &Context,
    ) -> Result<()>;
}

/// Where [`Create::create`] leaves a note for [`Destroy::destroy`].
#[derive(Debug)]
pub struct Memo<'a, T> {
    context: &'a Context,
    content: PhantomData<fn(&T)>,
}

impl<T: Serialize> Memo<'_, T> {
    /// Replaces the note. It is on disk when this returns, and counts towards
    /// [`contract::OUTPUTS_LIMIT`].
    pub fn save(&self, memo: &T) -> Result<()> {
        self.context.set_output(MEMO_KEY, memo)
    }
}

pub(crate) fn run_create<A: Create>(agent: &A, context: &Context) -> Result<()> {
    let nothing_created = || context.set_output(NOTHING_CREATED_KEY, true);
    let config = match context.config() {
        Ok(config) => config,
        Err(error) => return nothing_created().and(Err(error)),
    };
    let created = agent.create(config, &Memo { context, content: PhantomData }, context);
    if A::SAVES_MEMO_FIRST
        && created.is_err()
        && !outputs::read(&context.outputs)?.contains_key(MEMO_KEY)
    {
        nothing_created()?;
    }
    match serde_json::to_value(created?)? {
        Value::Null => Ok(()),
        Value::Object(fields) => Ok(outputs::update(&context.outputs, |all| all.extend(fields))?),
        _ => bail!("the agent's outputs must be a struct or a map"),
    }
}

/// A destroy or a diagnose of the agent `A`.
type Sequel<A> = fn(
    &A,
    <A as Create>::Config,
    Option<<A as Create>::Memo>,
    Option<<A as Create>::Outputs>,
    &Context,
) -> Result<()>;

/// Gives `sequel` what the create left, unless that is known to have made nothing.
pub(crate) fn run_sequel<A: Create>(agent: &A, sequel: Sequel<A>, context: &Context) -> Result<()> {
    let mut saved = outputs::read(&context.outputs)?;
    if saved.get(NOTHING_CREATED_KEY) == Some(&Value::Bool(true)) {
        return Ok(());
    }
    saved.remove(contract::SENSITIVE_KEYS);
    let memo = saved.remove(MEMO_KEY).map(|memo| typed(MEMO_KEY, memo)).transpose()?;
    // A create that died may have set only some outputs, which must not stop the destroy.
    let outputs = (!saved.is_empty()).then(|| typed("outputs", saved.into()).ok()).flatten();
    sequel(agent, context.config()?, memo, outputs, context)
}
