//! One match of one rule, for one hostname on one listener: a row of the route table.

use std::sync::{Arc, LazyLock};

use portico_ir::{self as ir, Name, Standing};
use portico_net::Id;
use smol_str::SmolStr;

use crate::{
    matcher::{Matcher, PathKind},
    route::{Route, Rule},
};

/// It repeats what a lookup needs, since with thousands of routes each pointer that is followed misses the cache.
pub(crate) struct Entry<T> {
    pub route: Arc<Route<T>>,
    pub rule: Arc<Rule<T>>,
    pub rule_index: u16,
    match_index: u16,
    pub listener: Id,
    pub hostname: SmolStr,
    pub kind: PathKind,
    pub literal: SmolStr,
    /// Whether the hostname and the literal are all that it asks for.
    pub is_plain: bool,
}

impl<T> Clone for Entry<T> {
    fn clone(&self) -> Self {
        Self {
            route: self.route.clone(),
            rule: self.rule.clone(),
            hostname: self.hostname.clone(),
            literal: self.literal.clone(),
            ..*self
        }
    }
}

impl<T> Entry<T> {
    pub fn all(route: &Arc<Route<T>>) -> Vec<Self> {
        let mut entries = Vec::new();
        for attachment in &route.spec.attachments {
            let listener = Id::of(&route.key.gateway, &attachment.listener);
            for hostname in &attachment.hostnames {
                Self::push_for_hostname(route, listener, hostname, &mut entries);
            }
        }
        entries
    }

    fn push_for_hostname(route: &Arc<Route<T>>, listener: Id, hostname: &Name, entries: &mut Vec<Self>) {
        for (rule_index, rule) in (0..=u16::MAX).zip(&route.rules) {
            for (match_index, matcher) in (0..=u16::MAX).zip(&rule.matchers) {
                entries.push(Self {
                    route: route.clone(),
                    rule: rule.clone(),
                    rule_index,
                    match_index,
                    listener,
                    hostname: hostname.clone().into(),
                    kind: matcher.kind,
                    literal: matcher.literal.clone().into(),
                    is_plain: matcher.is_plain(),
                });
            }
        }
    }

    pub fn matcher(&self) -> &Matcher {
        &self.rule.matchers[usize::from(self.match_index)]
    }

    pub fn rule_spec(&self) -> &ir::Rule {
        &self.route.spec.rules[usize::from(self.rule_index)]
    }

    pub fn match_spec(&self) -> &ir::Match {
        static EVERYTHING: LazyLock<ir::Match> = LazyLock::new(Default::default);
        self.rule_spec()
            .matches
            .get(usize::from(self.match_index))
            .unwrap_or(&EVERYTHING)
    }

    /// Whether the route may serve a host that belongs to `owner`.
    pub fn serves(&self, owner: Option<&str>) -> bool {
        let Some(owner) = owner else {
            return true;
        };
        match &self.route.spec.standing {
            Standing::Owner(own) => **own == *owner,
            Standing::Open | Standing::Challenge => true,
        }
    }

    /// Among the entries of one hostname, kind and literal, the least comes first.
    pub fn rank(&self) -> impl Ord {
        let Route { key, spec, .. } = &*self.route;
        // On a tenant's Gateway, only the redirect is open to all hosts, and it gives way.
        let gives_way = spec.standing == Standing::Open;
        (
            self.matcher().rank(),
            self.rule_spec().is_last_resort,
            gives_way,
            &spec.created,
            key,
            self.rule_index,
            self.match_index,
        )
    }
}

/// The first `length` bytes of the path, if a match of this kind may end there.
pub(crate) fn beginning(path: &str, kind: PathKind, length: usize) -> Option<&str> {
    let (literal, rest) = path.split_at_checked(length)?;
    let may_end = rest.is_empty() || (kind != PathKind::Exact && rest.starts_with('/'));
    may_end.then_some(literal)
}
