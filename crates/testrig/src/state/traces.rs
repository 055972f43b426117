//! Any trace of a create is a debt, also in a journal from which a damaged line was removed.

use testrig_core::outcome::{Action, Millis};
use testrig_core::plan::Index;
use testrig_core::record::{Backend, Event, ObjectEvent, Record};
use testrig_core::state::Phase;
use testrig_step::store::StepFolder;

use super::RunFolder;
use super::vault::Vault;

fn begin_create(record: &mut Record, index: Index, at: Millis) {
    record.histories[index].apply(&ObjectEvent::Started { at, action: Action::Create }, 0);
}

/// Begins the create that `event` must belong to, if the record has none.
pub(super) fn before_event(record: &mut Record, event: &Event) {
    let Event::Object { name, event } = event else { return };
    let (ObjectEvent::Launched { at, .. }
    | ObjectEvent::Finished { at, .. }
    | ObjectEvent::Started { at, action: Action::Destroy | Action::Diagnose }) = *event
    else {
        return;
    };
    let resource = record.plan.find(name).filter(|&it| !record.plan.object(it).is_test());
    if let Some(index) = resource.filter(|&it| !record.histories[it].state.exists()) {
        begin_create(record, index, at);
    }
}

/// The same for a create of which only a memory or evidence is left.
pub(super) fn in_folder(record: &mut Record, folder: &RunFolder) {
    // The controller's copy may have evidence that is newer than its record.
    if record.header.backend == Backend::Controller {
        return;
    }
    for index in record.plan.indices() {
        let (object, state) = (record.plan.object(index), record.histories[index].state);
        if object.is_test() || !matches!(state.phase, Phase::Waiting | Phase::Destroyed) {
            continue;
        }
        let next = StepFolder::new(
            &folder.steps(),
            &object.name,
            Action::Create,
            state.attempts.saturating_add(1),
        );
        if next.path().exists() || state.attempts == 0 && Vault::of(folder).has(&object.name) {
            let started = record.header.started;
            begin_create(record, index, started);
            record.at_rest = false;
        }
    }
}
