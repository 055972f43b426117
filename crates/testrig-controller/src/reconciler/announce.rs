//! Kubernetes Events, sent in the background. Nothing depends on one arriving.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event as Announcement, EventType, Recorder, Reporter};
use testrig_core::outcome::{Action, Status};
use testrig_core::record::{Event, History, Outcome};
use testrig_kube::connection::Connection;
use testrig_kube::requests::once;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::NAME;
use crate::status::{SHORT_TEXT, clip};

const BACKLOG: usize = 2000;

pub type Announcer = mpsc::Sender<Box<(Announcement, ObjectReference)>>;

/// They go one at a time, since each request in flight takes a connection of its own.
pub fn start(connection: &Connection, identity: &str, tasks: &mut JoinSet<()>) -> Announcer {
    let reporter =
        Reporter { controller: format!("testrig.dev/{NAME}"), instance: Some(identity.into()) };
    let recorder = Recorder::new(connection.client.clone(), reporter);
    let (announcer, mut backlog): (Announcer, _) = mpsc::channel(BACKLOG);
    tasks.spawn(async move {
        while let Some(next) = backlog.recv().await {
            let _ = once(recorder.publish(&next.0, &next.1)).await;
        }
    });
    announcer
}

/// The Kubernetes Event for an event that is already part of `history`.
pub fn announcement(event: &Event, history: &History) -> Option<Announcement> {
    let action = history.steps.last().map_or(Action::Test, |step| step.action);
    let (is_bad, reason, note) = match event {
        Event::Started { action: Action::Create, .. } => (false, "Creating".into(), ""),
        Event::Started { action: Action::Destroy, .. } => (false, "Destroying".into(), ""),
        Event::Finished { outcome: Outcome { verdict, .. }, .. }
        | Event::Settled { verdict, .. } => {
            let reason = match (action, verdict.status) {
                (Action::Test, status) => format!("{status:?}"),
                (Action::Create, Status::Passed) => "Created".into(),
                (Action::Destroy, Status::Passed) => "Destroyed".into(),
                (action, _) => format!("{action:?}Failed"),
            };
            (verdict.status.is_bad(), reason, verdict.message.as_str())
        }
        Event::Abandoned { .. } => (true, "Abandoned".into(), "It may still exist"),
        _ => return None,
    };
    Some(Announcement {
        type_: if is_bad { EventType::Warning } else { EventType::Normal },
        note: Some(if note.is_empty() { reason.clone() } else { clip(note, SHORT_TEXT) }),
        reason,
        action: format!("{action:?}"),
        secondary: None,
    })
}
