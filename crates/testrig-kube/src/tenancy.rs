//! What a namespace and its platform expect of the containers that testrig itself brings.

use k8s_openapi::api::core::v1::{LimitRange, LimitRangeItem, Namespace};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use testrig_core::quantity::Quantity;

use crate::requests::once;

/// Whom testrig's containers run as, unless the namespace or the user names another.
pub const DEFAULT_USER: u64 = 65532;
/// The annotations that keep Karpenter and Cluster Autoscaler from removing a pod's node.
pub const UNDISTURBED: [(&str, &str); 2] = [
    ("karpenter.sh/do-not-disrupt", "true"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
];
/// The node selector that keeps a pod off Windows nodes.
pub const LINUX: (&str, &str) = ("kubernetes.io/os", "linux");
/// OpenShift admits only users from this range.
const USER_RANGE: &str = "openshift.io/sa.scc.uid-range";

/// The rules of one namespace.
#[derive(Clone, Debug, Default)]
pub struct Tenancy {
    /// Whom testrig's containers must run as, if it matters.
    pub user: Option<u64>,
    limits: Vec<LimitRangeItem>,
}

impl Tenancy {
    /// As much as the user's rights let one see.
    pub async fn read(client: &Client, namespace: &str) -> Self {
        Self::try_read(client, namespace).await.unwrap_or_default()
    }

    /// Nothing if the cluster has not answered, so that asking again may tell more.
    pub(crate) async fn try_read(client: &Client, namespace: &str) -> Option<Self> {
        let (namespaces, all) = (Api::<Namespace>::all(client.clone()), ListParams::default());
        let ranges = Api::<LimitRange>::namespaced(client.clone(), namespace);
        let (own, ranges) =
            tokio::join!(once(namespaces.get_metadata(namespace)), once(ranges.list(&all)));
        let user = if_readable(own)?.and_then(|it| first_user(it.annotations().get(USER_RANGE)?));
        let specs = if_readable(ranges)?.into_iter().flatten().filter_map(|range| range.spec);
        Some(Self { user, limits: specs.flat_map(|spec| spec.limits).collect() })
    }

    /// The same, with a `user` that overrides the namespace's.
    #[must_use]
    pub fn run_as(self, user: Option<u32>) -> Self {
        Self { user: user.map(u64::from).or(self.user), ..self }
    }

    /// Moves a container's requests and limits as little as the LimitRanges allow.
    pub fn fit(&self, container: &mut Value) {
        for (resource, unit, suffix) in [("cpu", 0.001, "m"), ("memory", 1.0, "")] {
            let stated = |side: &str| {
                let quantity = container["resources"][side][resource].as_str()?;
                Some(whole_units(quantity.parse::<Quantity>().ok()?.value(), unit))
            };
            let (request, limit) = (stated("requests"), stated("limits"));
            let fitted = self.bounds(resource, unit).fit(request, limit);
            for (side, old, new) in [("requests", request, fitted.0), ("limits", limit, fitted.1)] {
                if let Some(amount) = new.filter(|_| new != old) {
                    container["resources"][side][resource] = json!(format!("{amount}{suffix}"));
                }
            }
        }
    }

    fn bounds(&self, resource: &str, unit: f64) -> Bounds {
        let amounts = |field: &'static str| {
            let items = self.limits.iter().filter(|item| item.type_ == "Container");
            items.filter_map(move |item| {
                Some(json!(item)[field][resource].as_str()?.parse::<Quantity>().ok()?.value())
            })
        };
        Bounds {
            least: amounts("min").map(|it| whole_units(it, unit)).max(),
            most: amounts("max").map(|it| whole_units(it, unit)).min(),
            ratio: amounts("maxLimitRequestRatio").filter(|&it| it >= 1.0).reduce(f64::min),
            default_limit: amounts("default").map(|it| whole_units(it, unit)).min(),
        }
    }
}

fn if_readable<T>(response: kube::Result<T>) -> Option<Option<T>> {
    match response {
        Err(error) if !matches!(crate::requests::code(&error), Some(403 | 404)) => None,
        response => Some(response.ok()),
    }
}

/// Of `1000620000/10000` or `1000620000-1000629999`.
fn first_user(range: &str) -> Option<u64> {
    range.split(['/', '-']).next()?.trim().parse().ok().filter(|&user| user > 0)
}

fn whole_units(amount: f64, unit: f64) -> u64 {
    (amount / unit).round() as u64
}

/// What the LimitRanges allow of one resource, in millicores or bytes.
struct Bounds {
    least: Option<u64>,
    most: Option<u64>,
    ratio: Option<f64>,
    /// What a container that states no limit is given.
    default_limit: Option<u64>,
}

impl Bounds {
    /// The ratio is met by asking for more, since a lower limit could get the container killed.
    fn fit(&self, request: Option<u64>, limit: Option<u64>) -> (Option<u64>, Option<u64>) {
        let Some(request) = request.or(limit) else { return (None, None) };
        let within =
            |amount: u64| amount.max(self.least.unwrap_or(0)).min(self.most.unwrap_or(u64::MAX));
        let request = within(request);
        // A ratio is refused without a limit.
        let by_ratio = self.ratio.map(|ratio| (request as f64 * ratio) as u64);
        let limit = limit.or(self.default_limit).or(by_ratio).map(|it| within(it).max(request));
        let needed = limit.zip(self.ratio).map(|(limit, ratio)| (limit as f64 / ratio).ceil());
        (Some(request.max(needed.unwrap_or(0.0) as u64)), limit)
    }
}

#[cfg(test)]
impl Tenancy {
    pub(crate) fn with_limits(limits: Value) -> Self {
        Self { user: None, limits: serde_json::from_value(limits).unwrap() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_user_of_a_range_is_taken() {
        let users = ["1000620000/10000", "5-9", "0/10", "many"].map(first_user);
        assert_eq!(users, [Some(1_000_620_000), Some(5), None, None]);
    }

    #[test]
    fn a_container_moves_only_as_far_as_it_must() {
        for (mut item, given, expected) in [
            (json!({}), ("1m", Some("1")), ("1m", Some("1"))),
            (json!({"min": {"cpu": "50m"}}), ("1m", Some("1")), ("50m", Some("1"))),
            (json!({"min": {"cpu": "2"}}), ("1m", Some("1")), ("2000m", Some("2000m"))),
            (json!({"max": {"cpu": "500m"}}), ("1", Some("1")), ("500m", Some("500m"))),
            (json!({"maxLimitRequestRatio": {"cpu": "3"}}), ("1m", Some("1")), ("334m", Some("1"))),
            (json!({"maxLimitRequestRatio": {"cpu": "4"}}), ("10m", None), ("10m", Some("40m"))),
            (json!({"default": {"cpu": "5m"}}), ("10m", None), ("10m", Some("10m"))),
            (json!({"min": {"cpu": "50m"}}), ("10m", None), ("50m", None)),
        ] {
            let container = |(request, limit): (&str, Option<&str>)| json!({"resources": {"requests": {"cpu": request}, "limits": {"cpu": limit}}});
            item["type"] = "Container".into();
            let mut fitted = container(given);
            Tenancy::with_limits(json!([item])).fit(&mut fitted);
            assert_eq!(fitted, container(expected), "{item}");
        }
    }

    #[test]
    fn the_strictest_of_several_ranges_decides() {
        let range = |kind, most| json!({"type": kind, "max": {"memory": most}});
        let ranges = [("Container", "1Gi"), ("Container", "2Ki"), ("PersistentVolumeClaim", "1")];
        let tenancy = Tenancy::with_limits(ranges.iter().map(|it| range(it.0, it.1)).collect());
        let mut container = json!({"resources": {"limits": {"memory": "1Mi"}}});
        tenancy.fit(&mut container);
        assert_eq!(container["resources"]["limits"]["memory"], "2048");
    }
}
