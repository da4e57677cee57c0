//! Which `Host` headers are answered. A web page can have its own name resolve to loopback, and then read what is there.

use std::net::IpAddr;

use http::uri::Authority;

/// Whether it is a host that no web page can own.
pub fn is_local_host(authority: &str) -> bool {
    is_allowed(authority, &[])
}

pub(crate) fn is_allowed(authority: &str, names: &[String]) -> bool {
    let Ok(parsed) = authority.parse::<Authority>() else {
        return false;
    };
    let host = parsed.host().trim_end_matches('.');
    let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let is_named = names.iter().any(|name| name.eq_ignore_ascii_case(host));
    !authority.contains('@') && (is_address || is_named || host.eq_ignore_ascii_case("localhost"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_and_given_names_pass() {
        let names = ["console.test".to_owned()];
        for host in [
            "localhost:8090",
            "LOCALHOST",
            "127.0.0.1:1",
            "[::1]:8090",
            "Console.test.:443",
        ] {
            assert!(is_allowed(host, &names), "{host}");
        }
        for host in [
            "",
            "evil.test",
            "localhost.evil.test",
            "127.0.0.1.evil.test",
            "a@localhost",
            "a.console.test",
        ] {
            assert!(!is_allowed(host, &names), "{host}");
        }
    }
}
