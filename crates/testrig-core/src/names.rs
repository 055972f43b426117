//! Names that Kubernetes and DNS accept.

use sha2::{Digest, Sha256};

/// The most characters in a label's value or a Job's name.
pub const LABEL_LIMIT: usize = 63;
const HASH_DIGITS: usize = 10;

/// As in RFC 1123, so also safe as the name of a folder.
pub fn is_dns_label(name: &str) -> bool {
    (1..=LABEL_LIMIT).contains(&name.len())
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !name.starts_with('-')
        && !name.ends_with('-')
}

/// Whether it may name a Secret or a ServiceAccount.
pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_dns_label)
}

/// Whether Kubernetes takes it as a label's key: a name, which may follow a domain and `/`.
pub fn is_label_key(key: &str) -> bool {
    let (domain, name) = key.split_once('/').map_or((None, key), |(it, name)| (Some(it), name));
    domain.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

/// Whether Kubernetes takes it as a label's value, which may be empty.
pub fn is_label_value(value: &str) -> bool {
    let is_mark = |c: char| "-_.".contains(c);
    value.len() <= LABEL_LIMIT
        && value.chars().all(|c| c.is_ascii_alphanumeric() || is_mark(c))
        && !value.starts_with(is_mark)
        && !value.ends_with(is_mark)
}

/// A DNS label of at most `limit` characters: as much of `readable` as fits, then a hash that
/// keeps it apart from every label with another `identity`.
pub fn derive(readable: &str, identity: &str, limit: usize) -> String {
    let start: String = readable
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
        .take(limit.saturating_sub(HASH_DIGITS + 1))
        .collect();
    let digest = Sha256::digest(identity);
    let hash: String = digest.iter().take(HASH_DIGITS / 2).map(|b| format!("{b:02x}")).collect();
    format!("{}-{hash}", start.trim_matches('-')).trim_start_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_that_differ_at_the_end_stay_apart() {
        let [a, b] = ["a", "b"].map(|end| "x".repeat(62) + end).map(|it| derive(&it, &it, 63));
        assert_ne!(a, b);
        assert!(is_dns_label(&a) && is_dns_label(&b));
        assert!(is_dns_label(&derive("_/Ü", "x", 63)));
    }
}
