//! A group as its driver's observer: Kubernetes Events, metrics, and what steps say of themselves.
//! Nothing depends on an Event arriving.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event as Announcement, EventType, Recorder, Reporter};
use testrig_core::machine::{Key, RunMachine};
use testrig_core::manifest::API_VERSION;
use testrig_core::outcome::{Action, Status};
use testrig_core::record::{History, ObjectEvent, Outcome, RunEvent};
use testrig_driver::{Listener, Observer};
use testrig_kube::connection::Connection;
use testrig_kube::requests::once;
use testrig_step::evidence::Notice;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::group::{Group, Message};
use super::member::{Glimpse, Member};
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

/// Sends the Events of what a member's status now shows.
pub fn send(announcer: &Announcer, member: &mut Member) {
    let custom = &member.custom;
    let object = ObjectReference {
        api_version: Some(API_VERSION.into()),
        kind: Some(custom.kind.name().into()),
        name: custom.meta.name.clone(),
        namespace: custom.meta.namespace.clone(),
        uid: custom.meta.uid.clone(),
        ..Default::default()
    };
    for announcement in std::mem::take(&mut member.announcements) {
        tracing::info!("{} {}: {}", custom.kind.name(), custom.name(), announcement.reason);
        let _ = announcer.try_send(Box::new((announcement, object.clone())));
    }
}

impl Observer for Group {
    fn event(&mut self, machine: &RunMachine, key: Key, event: &ObjectEvent) {
        self.write_at_leisure();
        let Some((member, history)) = self.members.get_mut(&key).zip(machine.history(key)) else {
            return;
        };
        member.announcements.extend(announcement(event, history));
        match (event, history.steps.last()) {
            (ObjectEvent::Started { action, .. }, _) => {
                (member.step, member.written_at) = (Glimpse::default(), Instant::now());
                member.outputs.retain(|_, _| matches!(action, Action::Destroy | Action::Diagnose));
            }
            (ObjectEvent::Finished { outcome, .. }, Some(step)) => {
                member.step = Glimpse::default();
                member.unwritten_excerpts.push((step.action, step.attempt));
                // A service's evidence is its create's, and has grown until now.
                if step.action == Action::Destroy && member.custom.object.service().is_some() {
                    member.unwritten_excerpts.push((Action::Create, history.state.attempts));
                }
                self.world.monitor.count_step(step.action, outcome.verdict.status);
            }
            _ => {}
        }
    }

    fn event_of_run(&mut self, _: &RunMachine, _: &RunEvent) {
        self.write_at_leisure();
    }

    fn listener(&self, _: &RunMachine, key: Key) -> Listener {
        let group = self.sender.clone();
        Box::new(move |notice| {
            let change: Box<dyn FnOnce(&mut Glimpse) + Send> = match notice {
                Notice::Starting(text) | Notice::Waiting(text) => {
                    let (stall, is_obstacle) =
                        (clip(text, SHORT_TEXT), matches!(notice, Notice::Waiting(_)));
                    Box::new(move |it| {
                        (it.stall, it.is_eventful) = (stall, it.is_eventful || is_obstacle)
                    })
                }
                Notice::Running => Box::new(|it| {
                    (it.stall, it.running_since) = (String::new(), Some(Instant::now()))
                }),
                Notice::Progress(line) => {
                    let line = clip(line, SHORT_TEXT);
                    Box::new(|it| (it.progress, it.is_eventful) = (line, true))
                }
                Notice::StoreFailed(cause) => return tracing::error!("{cause}"),
                Notice::Launched(_) | Notice::Printed(..) => return,
            };
            let _ = group.send(Message::Glimpsed(key, change));
        })
    }
}

/// The Kubernetes Event for an event that is already part of `history`.
fn announcement(event: &ObjectEvent, history: &History) -> Option<Announcement> {
    let action = history.steps.last().map_or(Action::Test, |step| step.action);
    let (is_bad, reason, note) = match event {
        ObjectEvent::Started { action: Action::Create, .. } => (false, "Creating".into(), ""),
        ObjectEvent::Started { action: Action::Destroy, .. } => (false, "Destroying".into(), ""),
        ObjectEvent::Finished { outcome: Outcome { verdict, .. }, .. }
        | ObjectEvent::Settled { verdict, .. } => {
            let reason = match (action, verdict.status) {
                (Action::Test, status) => format!("{status:?}"),
                (Action::Create, Status::Passed) => "Created".into(),
                (Action::Destroy, Status::Passed) => "Destroyed".into(),
                (Action::Diagnose, Status::Passed) => "Diagnosed".into(),
                (action, _) => format!("{action:?}Failed"),
            };
            (verdict.status.is_bad(), reason, verdict.message.as_str())
        }
        ObjectEvent::Abandoned { .. } => (true, "Abandoned".into(), "It may still exist"),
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
