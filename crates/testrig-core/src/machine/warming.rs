//! Which steps have their places readied before their turn. Nothing of that is saved: a warm place
//! runs nothing of the user's, and does not outlive its driver.

use std::collections::BTreeSet;

use super::course::Course;
use super::{Effect, Key, RunMachine};

#[derive(Default)]
pub(super) struct Warming {
    /// From [`Effect::Warm`] until [`Effect::Cool`].
    warm: BTreeSet<Key>,
    /// The steps whose turn has come, and that have no handle yet. They get the room first, unless
    /// they are warm and so have theirs.
    pub unlaunched: BTreeSet<Key>,
}

impl RunMachine {
    /// Asks for one place to be given up or readied, if there is any.
    pub(super) fn warm(&mut self) -> bool {
        let effect = self.next_to_cool().map(Effect::Cool);
        let effect = effect.or_else(|| self.next_to_warm().map(Effect::Warm));
        self.effects.extend(effect);
        !self.effects.is_empty()
    }

    fn goes_on(&self) -> bool {
        self.course == Course::Driving && !self.discharged
    }

    fn is_running(&self, key: Key) -> bool {
        self.history(key).is_some_and(|history| history.state.running().is_some())
    }

    /// A step that has its turn may yet be refused, so its place is given up only after its end.
    fn next_to_cool(&mut self) -> Option<Key> {
        let waiting = self.warming.warm.iter().filter(|&&key| !self.is_running(key));
        let waiting = Vec::from_iter(waiting.map(|&key| (key, self.index(key))));
        let goes_on = self.goes_on();
        let (key, _) = waiting.into_iter().find(|(_, index)| {
            !goes_on || index.is_none_or(|index| !self.engine.is_upcoming(index))
        })?;
        self.warming.warm.take(&key)
    }

    fn next_to_warm(&mut self) -> Option<Key> {
        let most = self.record.header.options.warm;
        let has_room = self.warming.warm.iter().filter(|&&it| !self.is_running(it)).count() < most;
        let is_calm = self.engine.running() > 0
            && self.warming.unlaunched.is_subset(&self.warming.warm)
            && self.unsaved.is_settled()
            && !self.unsaved.delays_decisions();
        if !(has_room && is_calm && self.goes_on()) {
            return None;
        }
        let mut upcoming = self.engine.upcoming().map(|index| self.keys[index]);
        upcoming.find(|&key| self.warming.warm.insert(key))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::engine::Options;
    use crate::machine::{Input, Lifetime, Saved};
    use crate::manifest::TestSpec;
    use crate::object::{Object, Spec};
    use crate::outcome::Verdict;
    use crate::plan::Plan;
    use crate::record::{Header, Record};

    /// Lets it go on, with every save taken, and returns what it warms.
    fn warmed(machine: &mut RunMachine) -> Vec<Key> {
        let mut keys = Vec::new();
        while let Some(effect) = machine.next_effect(0) {
            match effect {
                Effect::Save(_) => machine.handle(Input::Saved(Saved::ALL), 0),
                Effect::Warm(key) => keys.push(key),
                _ => {}
            }
        }
        keys
    }

    #[test]
    fn warming_waits_for_a_step_that_has_no_place_but_not_for_one_whose_place_is_slow() {
        let test = |number: usize| {
            let depends_on = number.checked_sub(1).iter().map(|it| format!("t{it}")).collect();
            let spec = TestSpec { depends_on, ..TestSpec::default() };
            Object::new(format!("t{number}"), Spec::Test(spec))
        };
        let plan = Arc::new(Plan::new((0..4).map(test).collect()).0);
        let options = Options { warm: 1, ..Options::default() };
        let record = Record::new(Header { options, ..Header::default() }, plan);
        let mut machine = RunMachine::new(record, Lifetime::UntilEnded);
        assert_eq!(warmed(&mut machine), []);

        machine.handle(Input::Launched(Key(0), "job".into()), 0);
        assert_eq!(warmed(&mut machine), [Key(1)]);

        machine.handle(Input::Ended(Key(0), Box::new(Verdict::passed().into()), false), 0);
        assert_eq!(warmed(&mut machine), [Key(2)]);
    }
}
