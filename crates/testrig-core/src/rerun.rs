//! What a rerun consists of.

use crate::object::Spec;
use crate::outcome::Status;
use crate::plan::{Index, Plan};
use crate::record::Record;

impl Record {
    /// The tests that did not pass and what they need, or nothing if no test went wrong.
    ///
    /// A test that passed runs again only if they use its outputs, or if it had a resource: it
    /// may have prepared that resource, and the rerun gets a new one.
    pub fn rerun_plan(&self) -> Option<Plan> {
        let status = |index: Index| self.histories[index].verdict().map(|verdict| verdict.status);
        let was_to_run = |&index: &Index| {
            let object = self.plan.object(index);
            object.is_test() && object.preset.is_none() && status(index) != Some(Status::Passed)
        };
        let roots = Vec::from_iter(self.plan.indices().filter(was_to_run));
        roots.iter().find(|&&index| status(index) != Some(Status::Skipped))?;

        let mut has_resource = vec![false; self.histories.len()];
        for &index in self.plan.order() {
            has_resource[index] = !self.plan.object(index).is_test()
                || self.plan.links(index).dependencies.iter().any(|&it| has_resource[it]);
        }
        let is_done = |index: Index| status(index) == Some(Status::Passed) && !has_resource[index];
        let mut objects = self.plan.objects().to_vec();
        for object in &mut objects {
            if let Spec::Test(test) = &mut object.spec {
                test.depends_on.retain(|name| !self.plan.find(name).is_some_and(is_done));
            }
        }
        Some(Plan::new(objects).0.narrowed(&roots, None))
    }
}
