//! The constraints that built-in validators read. Knowing them here lets a bad one be refused
//! before anything starts.

use crate::{Constraint, Expression, Phase, Scale};

/// A constraint that a built-in validator measures against.
#[derive(Clone, Copy, Debug)]
pub struct Threshold {
    pub validator: &'static str,
    pub phase: Phase,
    pub constraint: &'static str,
    scale: Scale,
    /// Spellings of the one unit in which the validator measures.
    units: &'static [&'static str],
}

impl Threshold {
    /// Of the GPU Operator that runs.
    pub const GPU_OPERATOR_VERSION: Self = Self {
        validator: "gpu-operator-version",
        phase: Phase::Deployment,
        constraint: "Deployment.gpu-operator.version",
        scale: Scale::Versions,
        units: &[],
    };
    /// Of the driver on each GPU node.
    pub const GPU_DRIVER_VERSION: Self = Self {
        validator: "check-nvidia-smi",
        constraint: "Deployment.gpu-driver.version",
        ..Self::GPU_OPERATOR_VERSION
    };
    /// How long a pod may take to start.
    pub const POD_STARTUP_LATENCY: Self =
        Self::measured("pod-startup-latency", &["s", "sec", "second", "seconds"]);
    /// Between two pods.
    pub const NETWORK_THROUGHPUT: Self =
        Self::measured("network-throughput", &["Gbit/s", "Gb/s", "Gbps", "gbit/s", "gbps"]);

    pub(crate) const ALL: [Self; 4] = [
        Self::GPU_OPERATOR_VERSION,
        Self::GPU_DRIVER_VERSION,
        Self::POD_STARTUP_LATENCY,
        Self::NETWORK_THROUGHPUT,
    ];

    const fn measured(name: &'static str, units: &'static [&'static str]) -> Self {
        let (phase, scale) = (Phase::Performance, Scale::Decimals);
        Self { validator: name, phase, constraint: name, scale, units }
    }

    /// What `constraint` demands, or why that cannot be read.
    pub fn expression(&self, constraint: &Constraint) -> Result<Expression, String> {
        let given = constraint.unit.as_str();
        match self.units.first() {
            Some(unit) if !given.is_empty() && !self.units.contains(&given) => Err(format!(
                "`{}` is measured in {unit}, not in `{given}`; convert the value",
                self.constraint
            )),
            _ => constraint.expression(self.scale),
        }
    }
}
