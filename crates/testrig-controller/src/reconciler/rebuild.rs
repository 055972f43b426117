//! Builds a group's plan and engine again, after users have added, changed or deleted objects.

use std::collections::HashMap;
use std::sync::Arc;

use testrig_builtins::agents;
use testrig_core::plan::Flaw;
use testrig_core::record::{Record, Stop};
use testrig_step::clock::now;

use super::group::{Group, Run};
use crate::custom;

impl Group {
    pub fn rebuild(&mut self) {
        let mut customs = Vec::from_iter(self.members.values().map(|member| &member.custom));
        customs.sort_by_cached_key(|custom| custom.place());
        let (plan, mut flaws) = custom::plan_of(&customs);
        for (index, object) in plan.objects().iter().enumerate() {
            flaws.extend(agents::flaws(index, object));
            let objection = agents::objection_to_pods(object);
            flaws.extend(objection.map(|it| Flaw::new(index, "spec.agent.uses", it)));
            flaws.extend(customs[index].unreadable.as_ref().map(|it| Flaw::new(index, "spec", it)));
        }
        self.order = customs.iter().map(|custom| custom.uid().to_owned()).collect();
        self.plan = Arc::new(plan);
        // There is no need to wait for a Resource that only stands in the way.
        flaws.retain(|flaw| flaw.missing.is_none() || !flaw.path.contains(&"conflictsWith".into()));
        // Of an object's flaws, the last is shown: the one that waiting cannot mend.
        flaws.sort_by_key(|flaw| flaw.missing.is_none());
        let mut flaws: HashMap<_, _> = flaws.into_iter().map(|flaw| (flaw.object, flaw)).collect();
        for (index, uid) in self.order.iter().enumerate() {
            if let Some(member) = self.members.get_mut(uid) {
                (member.index, member.flaw) = (index, flaws.remove(&index));
            }
        }
        self.heed_requests();

        let members = || self.order.iter().map(|uid| &self.members[uid]);
        let mut record = self.states_as_record();
        self.run.iter().for_each(|run| run.status.copy_into(&mut record));
        // `kubectl delete` cannot be told of a failure, so the destroy goes on being tried.
        if members().any(|member| member.custom.is_deleted()) {
            record.header.options.destroy_tries = u32::MAX;
        }
        self.engine = record.engine();
        for member in members() {
            if member.custom.is_deleted() {
                self.engine.delete(member.index);
            }
            // What exists no longer needs the tests that it was made from.
            if member.flaw.is_some() && !member.history.state.exists() {
                self.engine.hold(member.index);
            }
        }
        self.active.extend(self.order.iter().cloned());
        self.unrecorded
            .extend(members().filter(|it| it.has_finalizer).map(|it| it.custom.uid().into()));
        (self.is_stale, self.has_stale_messages) = (false, true);
    }

    /// Enough of a record for the engine: its histories have only their states.
    pub fn states_as_record(&self) -> Record {
        let mut record = Record::new(self.header.clone(), self.plan.clone());
        for (history, uid) in record.histories.iter_mut().zip(&self.order) {
            history.state = self.members[uid].history.state;
        }
        record
    }

    /// Takes up what users ask of a run, by annotation or by deleting its objects.
    fn heed_requests(&mut self) {
        let Some(run) = &self.run else { return };
        let members = || self.order.iter().map(|uid| &self.members[uid]);
        let deletion = members().find_map(|member| member.custom.asks_to_delete.clone());
        let deletion =
            deletion.filter(|it| !run.is_closing && Some(it) != run.status.deletion.as_ref());
        let is_cut = self.order.len() < run.size || members().any(|it| it.custom.is_deleted());
        let flawed = members().find_map(|it| Some((&it.custom.object.name, it.flaw.as_ref()?)));
        let reasons = [
            members().any(|member| member.custom.asks_to_stop).then_some(Stop::Interrupted),
            deletion.is_some().then_some(Stop::Deleted),
            is_cut.then(|| Stop::Broken("one of the run's objects was deleted".into())),
            flawed.map(|(name, flaw)| Stop::Broken(format!("{name}: {}", flaw.message))),
        ];
        reasons.into_iter().flatten().for_each(|reason| self.stop(reason));

        let Some(Run { status, .. }) = &mut self.run else { return };
        if status.began == 0 {
            status.began = now();
        }
        if deletion.is_some() {
            (status.deletion, status.at_rest) = (deletion, false);
            for (uid, member) in &mut self.members {
                let state = member.history.state.at_deletion();
                if std::mem::replace(&mut member.history.state, state) != state {
                    self.unrecorded.insert(uid.clone());
                }
            }
        }
        self.unrecorded.extend(self.order.first().cloned());
    }
}
