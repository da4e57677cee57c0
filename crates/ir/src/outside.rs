//! Which hosts beyond the cluster's Services a route or a policy may lead to.

use serde::{Deserialize, Serialize};

use crate::{Name, hostname};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum OutsideHosts {
    /// Even the proxy's own host, as in files.
    AnyAndLocal,
    Any,
    /// Names, wildcards and IP addresses.
    Listed(Vec<Name>),
}

impl OutsideHosts {
    /// `host` is in lower case. The error says what the administrator would have to set.
    pub fn check(&self, host: &str) -> Result<(), String> {
        let Self::Listed(patterns) = self else {
            return Ok(());
        };
        let host = bare_host(host);
        if is_listed_host(patterns, host) {
            return Ok(());
        }
        Err(format!(
            "{host} is not a Service, and the chart's allowedExternalHosts does not list it"
        ))
    }
}

/// What a DNS name in a cluster stands for.
pub enum Destination<'a> {
    Service {
        name: &'a str,
        namespace: Option<&'a str>,
        /// Without `.svc`, the name could be meant for an outside host.
        is_certain: bool,
    },
    Outside,
}

impl<'a> Destination<'a> {
    pub fn of(host: &'a str, cluster_domain: &str) -> Self {
        let without_suffix = host
            .trim_end_matches('.')
            .strip_suffix(&format!(".svc.{cluster_domain}"))
            .or(host.strip_suffix(".svc"));
        let (name, namespace) = match without_suffix.unwrap_or(host).split('.').collect::<Vec<_>>()[..] {
            [name] => (name, None),
            [name, namespace] if !namespace.is_empty() => (name, Some(namespace)),
            _ => return Self::Outside,
        };
        Self::Service {
            name,
            namespace,
            is_certain: without_suffix.is_some(),
        }
    }
}

/// Without an IPv6 address's brackets, and without a name's final dot.
pub fn bare_host(host: &str) -> &str {
    host.trim_matches(['[', ']']).trim_end_matches('.')
}

pub fn is_listed_host(patterns: &[Name], host: &str) -> bool {
    let host = bare_host(host);
    // A wildcard such as `*.0.2.7` must not stand for addresses.
    let is_address = host.parse::<std::net::IpAddr>().is_ok();
    patterns.iter().any(|pattern| {
        let is_wildcard_for_it = pattern.starts_with("*.") && !is_address && hostname::covers(pattern, host);
        **pattern == *host || is_wildcard_for_it
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_covers_only_names_below_it() {
        let hosts = OutsideHosts::Listed(
            ["id.example", "*.corp.example", "192.0.2.7", "*.2.8", ""]
                .map(Name::from)
                .into(),
        );
        for allowed in ["id.example", "id.example.", "a.b.corp.example", "192.0.2.7"] {
            assert_eq!(hosts.check(allowed), Ok(()));
        }
        for refused in ["a.id.example", "corp.example", "notcorp.example", "192.0.2.8"] {
            let refusal = hosts.check(refused).unwrap_err();
            assert!(refusal.starts_with(refused) && refusal.contains("allowedExternalHosts"));
        }
    }
}
