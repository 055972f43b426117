//! A validation's reports in the cluster.

use serde_json::json;
use testrig_kube::connection::Connection;
use testrig_kube::{labels, validation};
use testrig_report::ctrf;
use testrig_report::model::Report;
use testrig_validation::Phase;
use testrig_validation::contract::{CONFIG_MAP_BYTES, REPORT_KEY, report_config_map};

/// The CTRF of one phase or of all, shortened to fit a ConfigMap.
pub fn shortened(report: &Report, phase: Option<Phase>) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    ctrf::write_within(report, phase.map(Phase::name), CONFIG_MAP_BYTES, &mut bytes)?;
    Ok(String::from_utf8(bytes)?)
}

pub async fn store(
    connection: &Connection,
    report: &Report,
    phases: &[Phase],
) -> anyhow::Result<()> {
    let manifest = |&phase: &Phase| {
        anyhow::Ok(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": report_config_map(&report.run_id, phase),
                "labels": {
                    labels::MANAGED_BY: labels::TESTRIG,
                    labels::RUN: report.run_id,
                    labels::REPORT: phase.name(),
                },
            },
            "data": {REPORT_KEY: shortened(report, Some(phase))?},
        }))
    };
    let manifests = phases.iter().map(manifest).collect::<Result<Vec<_>, _>>()?;
    validation::apply(connection, &manifests).await
}
