//! Suits a finished pod to its namespace and its platform.

use serde_json::{Value, json};
use testrig_core::cluster_names::BUILT_IN_ANNOTATION;
use testrig_core::object::Profile;

use super::{Blueprint, COLLECTOR, INSTALLER, Shape};
use crate::tenancy::{DEFAULT_USER, UNDISTURBED};

impl Blueprint<'_> {
    /// The annotations that a pod has before its `podTemplate`.
    pub(super) fn annotations(&self) -> Value {
        let default = ("kubectl.kubernetes.io/default-container", Shape::of(self.step).container);
        UNDISTURBED.into_iter().filter(|_| !self.plain).chain([default]).collect()
    }

    pub(super) fn suit_to_platform(&self, pod: &mut Value) {
        let is_built_in = self.step.profile == Profile::Validator
            || pod["metadata"]["annotations"][BUILT_IN_ANNOTATION].is_string();
        let step = Shape::of(self.step).container;
        self.choose_own_user(pod, is_built_in);
        for_containers(pod, &[COLLECTOR, INSTALLER], |own| self.tenancy.fit(own));
        if is_built_in {
            for_containers(pod, &[step], |step| self.tenancy.fit(step));
        }
        if is_built_in && self.plain {
            remove(pod, "/spec", "tolerations");
            let preference = "preferredDuringSchedulingIgnoredDuringExecution";
            remove(pod, "/spec/affinity/nodeAffinity", preference);
        }
    }

    /// testrig's containers run as the step's user where that is known, so that they can read all
    /// its files, but never as root.
    fn choose_own_user(&self, pod: &mut Value, is_built_in: bool) {
        let user_of = |it: &Value| it["securityContext"]["runAsUser"].as_u64();
        let set = |it: &mut Value, user: u64| it["securityContext"]["runAsUser"] = json!(user);
        let (own, mut of_step) = (self.tenancy.user.unwrap_or(DEFAULT_USER), None);
        for_containers(pod, &[Shape::of(self.step).container], |step| {
            if is_built_in && user_of(step) == Some(DEFAULT_USER) {
                set(step, own);
            }
            of_step = user_of(step);
        });
        let of_step = of_step.or(user_of(&pod["spec"]));
        for_containers(pod, &[COLLECTOR, INSTALLER], |container| {
            let is_default = user_of(container).is_none_or(|user| user == DEFAULT_USER);
            match of_step.or(self.tenancy.user.filter(|_| is_default)) {
                Some(0) => set(container, own),
                Some(user) => set(container, user),
                None => {}
            }
        });
    }
}

fn for_containers(pod: &mut Value, names: &[&str], mut change: impl FnMut(&mut Value)) {
    for list in ["/spec/initContainers", "/spec/containers"] {
        let containers = pod.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        // A `podTemplate` may have put anything here, which is refused when the Job is read.
        let is_sound = |it: &Value| {
            let maps =
                ["/securityContext", "/resources", "/resources/requests", "/resources/limits"];
            maps.iter().filter_map(|path| it.pointer(path)).all(Value::is_object)
        };
        containers
            .filter(|it| names.iter().any(|name| it["name"] == *name) && is_sound(it))
            .for_each(&mut change);
    }
}

fn remove(pod: &mut Value, parent: &str, key: &str) {
    if let Some(Value::Object(parent)) = pod.pointer_mut(parent) {
        parent.remove(key);
    }
}
