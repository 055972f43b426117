//! What a rerun consists of.

use crate::object::{Object, Spec};
use crate::outcome::Status;
use crate::plan::{Index, Plan};
use crate::record::Record;

impl Record {
    /// The tests that did not pass and what they need, or nothing if no test went wrong.
    pub fn rerun_plan(&self) -> Option<Plan> {
        self.rerun_plan_of(&self.plan)
    }

    /// The same, of the run's suite as it is `defined` with other parameters.
    ///
    /// A test that passed runs again only if they use its outputs, if it is now defined otherwise,
    /// or if it had a resource: it may have prepared that resource, and the rerun gets a new one.
    pub fn rerun_plan_of(&self, defined: &Plan) -> Option<Plan> {
        let status = |index: Index| self.histories[index].verdict().map(|verdict| verdict.status);
        let again = self.to_run_again();
        again.iter().find(|&&index| status(index) != Some(Status::Skipped))?;
        let roots = again.iter().filter_map(|&index| defined.find(&self.plan.object(index).name));

        let mut is_repeated = vec![false; defined.objects().len()];
        let mut is_done = is_repeated.clone();
        for &index in defined.order() {
            let object = defined.object(index);
            let before =
                self.plan.find(&object.name).filter(|&it| self.plan.object(it).spec == object.spec);
            is_repeated[index] = !object.is_test()
                || before.is_none()
                || defined.links(index).dependencies.iter().any(|&it| is_repeated[it]);
            is_done[index] = !is_repeated[index] && before.and_then(status) == Some(Status::Passed);
        }
        let mut objects = defined.objects().to_vec();
        for object in &mut objects {
            // The node may be back.
            if object.lacks_its_node() {
                object.preset = None;
            }
            if let Spec::Test(test) = &mut object.spec {
                test.depends_on.retain(|name| !defined.find(name).is_some_and(|it| is_done[it]));
            }
        }
        Some(Plan::new(objects).0.narrowed(&Vec::from_iter(roots), |_| None))
    }

    /// The tests that were to run, and did not pass.
    pub fn to_run_again(&self) -> Vec<Index> {
        let has_passed =
            |it: Index| self.histories[it].verdict().is_some_and(|it| it.status == Status::Passed);
        let was_to_run = |object: &Object| {
            object.is_test() && object.preset.is_none() || object.lacks_its_node()
        };
        self.plan
            .indices()
            .filter(|&it| was_to_run(self.plan.object(it)) && !has_passed(it))
            .collect()
    }
}
