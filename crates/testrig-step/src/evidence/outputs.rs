//! Gets what can be had from an outputs file, also from one that a dying step left unfinished.

use testrig_agent::contract::OUTPUTS_LIMIT;
use testrig_agent::outputs;
use testrig_core::template::Outputs;

pub(super) fn parse(text: &str) -> Result<Outputs, String> {
    if text.len() > OUTPUTS_LIMIT {
        return Err("it is over the limit of 512 KiB; put large data in TESTRIG_RESULTS".into());
    }
    outputs::parse(text).map_err(|error| error.to_string())
}

/// The whole lines that make sense by themselves: destroy may need them.
pub(super) fn salvage(text: &str) -> Outputs {
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.filter_map(|line| outputs::parse(line).ok()).flatten().collect()
}

/// In a malformed file there is no telling which text is the secret.
pub(super) fn every_possible_value(text: &str) -> Vec<Vec<u8>> {
    let after_key = text.lines().map(|line| line.split_once('=').map_or(line, |(_, value)| value));
    let quoted = text.split('"').skip(1).step_by(2);
    let unkeyed = text.lines().filter(|line| line.ends_with('='));
    after_key.chain(quoted).chain(unkeyed).filter(|it| it.len() > 3).map(Vec::from).collect()
}
