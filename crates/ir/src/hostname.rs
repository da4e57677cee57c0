//! Hostname patterns: `shop.example`, `*.example` for one or more labels, or the empty string for any host.

/// Whether every host that `inner` matches is matched by `outer` too.
pub fn covers(outer: &str, inner: &str) -> bool {
    outer.is_empty()
        || outer == inner
        || outer
            .strip_prefix('*')
            .is_some_and(|suffix| inner.len() > suffix.len() && inner.ends_with(suffix))
}

pub fn intersect(a: &str, b: &str) -> bool {
    covers(a, b) || covers(b, a)
}

/// In a certificate, unlike in a route, a wildcard stands for exactly one label.
pub fn certifies(name: &str, host: &str) -> bool {
    name == host
        || name
            .strip_prefix("*.")
            .is_some_and(|domain| host.split_once('.').is_some_and(|(_, rest)| rest == domain))
}

/// The form in which a pattern is indexed: a wildcard loses its `*`, so that it is a suffix of its hosts.
pub fn index_key(pattern: &str) -> &str {
    pattern.strip_prefix('*').unwrap_or(pattern)
}

/// The [`index_key`]s of all the patterns that match `host`, the most specific first.
pub fn candidates(host: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(host), |name| {
        let (_, rest) = name.as_bytes().split_first()?;
        Some(
            rest.iter()
                .position(|byte| *byte == b'.')
                .map_or("", |dot| &name[dot + 1..]),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_needs_at_least_one_label() {
        assert!(covers("*.shop.test", "a.b.shop.test") && covers("*.test", "*.shop.test") && covers("", "a"));
        assert!(!covers("*.shop.test", "shop.test") && !covers("*.shop.test", "myshop.test") && !covers("a", ""));
    }

    #[test]
    fn candidates_run_from_exact_to_any() {
        assert_eq!(
            candidates("eu.shop.test").collect::<Vec<_>>(),
            ["eu.shop.test", ".shop.test", ".test", ""]
        );
        assert_eq!(candidates("").collect::<Vec<_>>(), [""]);
    }
}
