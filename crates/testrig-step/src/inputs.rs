//! Sees to it that a Resource's later steps get the artifacts that its create got.

use crate::evidence::{Host, Kept};
use crate::memory::Memory;
use crate::step::Step;

/// For a create whose memory is saved. Returns a note for its outcome, or why it must not start.
pub(crate) async fn keep(
    step: &Step,
    memory: &mut Memory,
    host: &dyn Host,
) -> Result<Option<String>, String> {
    let kept = host.keep_inputs(step.freight.without_files()).await;
    match kept.map_err(|error| format!("Not started: {error:#}"))? {
        Kept::InPlace => {}
        Kept::In(parcel) => memory.inputs = Some(parcel),
        Kept::TooLarge => {
            let note = "Its inputs are more than the cluster stores for a Resource, so its destroy \
                        gets them only where the run's evidence is";
            return Ok(Some(note.into()));
        }
    }
    Ok(None)
}

/// For a diagnose or destroy, which goes without them rather than not at all. Returns a note if so.
pub(crate) async fn recall(
    step: &mut Step,
    memory: &Memory,
    host: &dyn Host,
    wanted: &[String],
) -> Option<String> {
    let stored = match &memory.inputs {
        Some(parcel) => host.inputs(parcel).await.ok(),
        None => None,
    };
    if stored.is_none() && step.freight.has_all(wanted) {
        return None;
    }
    let is_lost = stored.is_none();
    step.freight.replace_inputs(stored);
    is_lost
        .then(|| "The artifacts that its create got are gone, so it has no TESTRIG_INPUTS".into())
}
