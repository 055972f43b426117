//! What the messages of the API server and the kubelet mean. They have no codes for this.

/// Whether a refusal ends once a quota has room. Requests that race to count against one conflict.
pub fn is_quota(message: &str) -> bool {
    let signs = ["exceeded quota", "status unknown for quota", "be fulfilled on resourcequotas"];
    has_any(message, &signs)
}

/// Whether an admission webhook could not be asked, so that nothing has been judged yet.
pub fn is_webhook_outage(message: &str) -> bool {
    message.contains("failed calling webhook")
}

/// Whether a webhook or an admission policy has said no.
pub fn is_denial(message: &str) -> bool {
    has_any(message, &["denied the request", "denied request"])
}

/// Whether the API server has judged a request, rather than been away or not ready for it.
pub fn is_refusal(message: &str) -> bool {
    // One that has just started refuses everyone until it has loaded its roles.
    let unready = ["cannot create resource", "cannot get resource", "not yet ready to handle"];
    is_denial(message)
        || has_any(message, &["is forbidden", "is invalid", "webhook"])
            && !has_any(message, &unready)
            && !is_webhook_outage(message)
}

/// Whether the kubelet has refused the API server, which has no bearing on the user's rights.
pub(crate) fn is_kubelets_refusal(message: &str) -> bool {
    message.contains("Forbidden (user=") && message.contains("resource=nodes")
}

/// Whether a pull failed because the node or the registry was overloaded or slow.
pub fn is_throttled_pull(message: &str) -> bool {
    // Statuses go by their words, since a digest may hold any number.
    let signs = [
        "pull qps exceeded",
        "too many requests",
        "toomanyrequests",
        "internal server error",
        "bad gateway",
        "service unavailable",
        "gateway timeout",
        "gateway time-out",
        "i/o timeout",
        "handshake timeout",
        "timeout exceeded",
        "timeout awaiting",
        "timed out",
        "deadline exceeded",
    ];
    let words = Vec::from_iter(message.split_whitespace());
    let is_server_error = |pair: &[&str]| {
        pair[0].ends_with(':') && pair[1].parse().is_ok_and(|code: u16| (500..600).contains(&code))
    };
    has_any(&message.to_lowercase(), &signs) || words.windows(2).any(is_server_error)
}

/// Whether the kubelet failed only because it, the runtime or the API server was slow.
pub(crate) fn is_slowness(message: &str) -> bool {
    has_any(message, &["failed to sync", "deadline exceeded", "failed to reserve container name"])
}

/// Whether the kernel would not run a program, as when it is for another processor.
pub(crate) fn is_foreign_program(message: &str) -> bool {
    message.to_lowercase().contains("exec format error")
}

fn has_any(message: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| message.contains(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_by_the_kubelet_is_not_the_api_servers() {
        let kubelets = "Forbidden (user=kube-apiserver-kubelet-client, verb=get, resource=nodes, \
            subresource(s)=[proxy])\n ( pods/log a)";
        assert!(is_kubelets_refusal(kubelets) && !is_refusal(kubelets));
        let servers = r#"pods "a" is forbidden: User "u" cannot get resource "pods/log""#;
        assert!(!is_kubelets_refusal(servers));
    }

    #[test]
    fn only_an_overloaded_or_slow_pull_is_throttled() {
        let status = "unexpected status from HEAD request to https://r/v2/a/manifests/1:";
        for (message, expected) in [
            ("pull QPS exceeded".to_owned(), true),
            (format!("{status} 429 Too Many Requests"), true),
            (format!("{status} 503 Service Unavailable"), true),
            (format!("{status} 520 "), true),
            ("toomanyrequests: You have reached your pull rate limit".into(), true),
            ("dial tcp 10.0.0.1:443: i/o timeout".into(), true),
            ("net/http: TLS handshake timeout".into(), true),
            (format!("{status} 401 Unauthorized"), false),
            ("r/a@sha256:429503: not found".into(), false),
            ("dial tcp 127.0.0.1:500: connect: connection refused".into(), false),
        ] {
            assert_eq!(is_throttled_pull(&message), expected, "{message}");
        }
    }
}
