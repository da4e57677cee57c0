//! Finds the rules that no request can reach. It reads the whole table, so it is for tools and never for traffic.

use std::{collections::BTreeMap, ptr};

use foldhash::HashMap;
use portico_ir::{self as ir, PathMatch};
use portico_net::Id;

use crate::{
    Contender, RouteTable,
    entry::Entry,
    matcher::{PathKind, is_literal},
};

pub struct DeadRule {
    pub rule: Contender,
    pub cause: String,
}

/// A pattern such as `/api/.*`, which takes every path with some beginning whatever else the request has.
struct CatchAll<'a, T> {
    entry: &'a Entry<T>,
    beginning: &'a str,
}

/// What is known of a rule from those of its entries that have been looked at.
enum Reach<'a, T> {
    Reachable,
    Dead { entry: &'a Entry<T>, cause: String },
}

impl<T> RouteTable<T> {
    /// The rules that no request can reach, through any of their matches, hostnames or listeners.
    pub fn dead_rules(&self) -> Vec<DeadRule> {
        let catch_alls = self.catch_alls();
        let mut rules = BTreeMap::new();
        for list in self.entries.values() {
            let mut first_with_tests = HashMap::default();
            for entry in list {
                let twin = *first_with_tests.entry(entry.tests_id()).or_insert(entry);
                let nearby = catch_alls
                    .get(&(entry.listener, &*entry.hostname))
                    .map_or(&[][..], Vec::as_slice);
                let key = (&entry.route.key.name, entry.rule_index);
                match (entry.cause_of_death(twin, nearby), rules.get(&key)) {
                    (Some(_), Some(Reach::Reachable)) => {}
                    // The table has no order, so the least cause is kept to make the result the same each time.
                    (Some(cause), Some(Reach::Dead { cause: known, .. })) if *known <= cause => {}
                    (Some(cause), _) => {
                        rules.insert(key, Reach::Dead { entry, cause });
                    }
                    (None, _) => {
                        rules.insert(key, Reach::Reachable);
                    }
                }
            }
        }
        let mut dead = Vec::new();
        for reach in rules.into_values() {
            if let Reach::Dead { entry, cause } = reach {
                dead.push(DeadRule {
                    rule: entry.contender(None),
                    cause,
                });
            }
        }
        dead
    }

    /// By listener and hostname.
    fn catch_alls(&self) -> HashMap<(Id, &str), Vec<CatchAll<'_, T>>> {
        let mut all: HashMap<_, Vec<_>> = HashMap::default();
        for entry in self.entries.values().flatten() {
            if let Some(beginning) = entry.catch_all_beginning() {
                all.entry((entry.listener, &*entry.hostname))
                    .or_default()
                    .push(CatchAll { entry, beginning });
            }
        }
        all
    }
}

impl<T> CatchAll<'_, T> {
    fn hides(&self, entry: &Entry<T>) -> bool {
        entry.kind == PathKind::Prefix
            && self.entry.route.spec.standing == entry.route.spec.standing
            && (entry.literal.starts_with(self.beginning) || self.beginning == "/")
    }
}

impl<T> Entry<T> {
    /// Equal for entries that take the same requests.
    fn tests_id(&self) -> Id {
        let mut tests = self.match_spec().clone();
        tests.headers.sort_by(|a, b| a.0.cmp(&b.0));
        tests.query.sort_by(|a, b| a.0.cmp(&b.0));
        Id::of_settings(&(tests, &self.route.spec.standing))
    }

    /// `twin` is the first entry with the same tests, which may be this one.
    fn cause_of_death(&self, twin: &Self, catch_alls: &[CatchAll<'_, T>]) -> Option<String> {
        if self.lacks_slash() {
            return Some("a regular expression must match the whole path, which begins with /".into());
        }
        let hiding = catch_alls.iter().filter(|catch_all| catch_all.hides(self));
        let winner = match hiding.min_by_key(|catch_all| catch_all.entry.precedence()) {
            Some(catch_all) => catch_all.entry,
            None if ptr::eq(twin, self) => return None,
            None => twin,
        };
        Some(format!(
            "{} takes its requests: {}",
            winner.contender(None),
            winner.advantage_over(self)
        ))
    }

    fn catch_all_beginning(&self) -> Option<&str> {
        let spec = self.match_spec();
        let PathMatch::Regex(pattern) = &spec.path else {
            return None;
        };
        let beginning = pattern
            .trim_start_matches('^')
            .trim_end_matches('$')
            .strip_suffix(".*")?;
        let has_only_a_path = *spec
            == ir::Match {
                path: spec.path.clone(),
                ..ir::Match::default()
            };
        (has_only_a_path && beginning.chars().all(is_literal)).then_some(beginning)
    }

    fn lacks_slash(&self) -> bool {
        let PathMatch::Regex(pattern) = &self.match_spec().path else {
            return false;
        };
        let start = pattern.trim_start_matches('^').as_bytes();
        !pattern.contains('|')
            && start.first().is_some_and(u8::is_ascii_alphanumeric)
            && !matches!(start.get(1), Some(b'?' | b'*' | b'{'))
    }
}
