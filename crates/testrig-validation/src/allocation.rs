//! How pods are given whole GPUs: AICR's `gpuAllocationPolicy`.

use std::fmt;
use std::str::FromStr;

use crate::Recipe;
use crate::components::DRA_DRIVER;

/// The mechanism that a recipe's cluster is meant to serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuAllocation {
    Claim,
    DevicePlugin,
}

impl GpuAllocation {
    fn name(self) -> &'static str {
        match self {
            Self::Claim => "dra-resource-claim",
            Self::DevicePlugin => "device-plugin-extended-resource",
        }
    }

    /// Nothing if it is left to Helm values that the recipe only refers to.
    pub(crate) fn of(recipe: &Recipe) -> Option<Self> {
        let Some(driver) = recipe.component(DRA_DRIVER) else {
            return recipe.gpu_operator().map(|_| Self::DevicePlugin);
        };
        let claims = driver.overrides.get("resources")?["gpus"]["enabled"].as_bool()?;
        Some(if claims { Self::Claim } else { Self::DevicePlugin })
    }
}

impl fmt::Display for GpuAllocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for GpuAllocation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let all @ [claim, plugin] = [Self::Claim, Self::DevicePlugin];
        let found = all.into_iter().find(|policy| policy.name() == text);
        found.ok_or_else(|| format!("`{text}` is not a policy; use {claim} or {plugin}"))
    }
}
