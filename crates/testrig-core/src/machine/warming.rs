//! Which steps have their places readied before their turn. Nothing of that is saved: a warm place
//! runs nothing of the user's, and does not outlive its driver.

use std::collections::BTreeSet;

use super::course::Course;
use super::{Effect, Key, RunMachine};

#[derive(Default)]
pub(super) struct Warming {
    /// From [`Effect::Warm`] until [`Effect::Cool`].
    warm: BTreeSet<Key>,
    /// The steps whose turn has come, and that have no handle yet. They get the room first.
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
            && self.warming.unlaunched.is_empty()
            && self.unsaved.is_settled()
            && !self.unsaved.delays_decisions();
        if !(has_room && is_calm && self.goes_on()) {
            return None;
        }
        let mut upcoming = self.engine.upcoming().map(|index| self.keys[index]);
        upcoming.find(|&key| self.warming.warm.insert(key))
    }
}
