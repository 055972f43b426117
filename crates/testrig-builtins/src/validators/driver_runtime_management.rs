//! `driver-runtime-management`: an image with nothing of NVIDIA's is given the advertised driver.

use anyhow::{Context as _, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use testrig_core::outcome::Verdict;
use testrig_validation::contract::env;

use super::context::optional;
use super::workloads::{Program, node_of};
use super::{Context, dra, gpu_pod};
use crate::snapshot::smi;

const IMAGE: &str = "docker.io/library/ubuntu:22.04";
const ATTRIBUTE: &str = "driverVersion";
const LABEL: &str = "nvidia.com/cuda.driver-version.full";
/// From older releases of GPU Feature Discovery.
const OLD_LABELS: [&str; 3] =
    ["nvidia.com/cuda.driver.major", "nvidia.com/cuda.driver.minor", "nvidia.com/cuda.driver.rev"];

pub(super) async fn check(context: &Context) -> Result<Verdict> {
    let image = optional(env::PLAIN_IMAGE).unwrap_or(IMAGE.into());
    let script = smi::script(smi::DRIVER_QUERY);
    let program = Program::Script { image: &image, script: &script };
    let (draft, _) = gpu_pod::draft(context, context.gpu_allocation, program).await?;
    let (ended, output) = context.workloads.run(draft).await?;
    println!("{}", output.trim_end());
    let name = node_of(&ended.pod).unwrap_or_default();
    let actual = output.lines().next().unwrap_or_default().trim();
    ensure!(
        ended.exit_code == 0 && actual.starts_with(|c: char| c.is_ascii_digit()),
        "In {image} on {name}, nvidia-smi exited {} with `{actual}`. See the container toolkit",
        ended.exit_code
    );

    let node = context.nodes().await?.into_iter().find(|node| node.name_any() == name);
    let node = node.with_context(|| format!("Node {name} is gone"))?;
    let found = format!("nvidia-smi on {name} reports the driver {actual}");
    let Some((source, advertised)) = advertised(context, &node).await? else {
        let message =
            format!("Warning: {found}, but neither {ATTRIBUTE} nor {LABEL} advertises one");
        return Ok(Verdict { message, ..Verdict::passed() });
    };
    Ok(match agree(actual, &advertised) {
        true => Verdict { message: format!("{found}, as {source} says"), ..Verdict::passed() },
        false => Verdict::failed(format!("{found}, but {source} says {advertised}")),
    })
}

async fn advertised(context: &Context, node: &Node) -> Result<Option<(&'static str, String)>> {
    let devices = dra::devices(&dra::slices(context).await?);
    let mut gpus = devices.iter().filter(|it| it.is_free_whole_gpu() && it.is_on(node));
    let attribute = gpus.find_map(|gpu| Some((ATTRIBUTE, gpu.attribute(ATTRIBUTE)?.to_owned())));
    let label = |key: &str| node.labels().get(key).filter(|it| !it.is_empty()).cloned();
    let in_parts = || {
        let parts = OLD_LABELS.iter().map_while(|key| label(key));
        Some((OLD_LABELS[0], Vec::from_iter(parts).join("."))).filter(|it| !it.1.is_empty())
    };
    Ok(attribute.or_else(|| Some((LABEL, label(LABEL)?))).or_else(in_parts))
}

/// As far as both go, and by number: the attribute is a semantic version, without leading zeros.
fn agree(actual: &str, advertised: &str) -> bool {
    let mut pairs = actual.split('.').zip(advertised.split('.'));
    pairs.all(|(a, b)| a.parse::<u64>().is_ok_and(|number| b.parse() == Ok(number)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_agree_by_number_and_as_far_as_both_go() {
        let agrees = |advertised| agree("580.65.06", advertised);
        assert_eq!(["580.65.06", "580.65.6", "580.65"].map(agrees), [true; 3]);
        assert_eq!(["580.65.7", "580.6", "", "latest"].map(agrees), [false; 4]);
    }
}
