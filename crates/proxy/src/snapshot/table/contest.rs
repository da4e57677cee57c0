//! Why matches lose. It reads the whole table, so it is for tools and never for traffic.

use std::{cmp::Reverse, collections::BTreeMap};

use http::request::Parts;
use portico_ir::{self as ir, PathMatch, hostname};

use super::{Entry, Id, PathKind, Table, beginning};
use crate::{inspect::Contender, snapshot::matcher::Mismatch};

impl Entry {
    fn spec(&self) -> &ir::Match {
        static UNUSABLE: std::sync::LazyLock<ir::Match> = std::sync::LazyLock::new(Default::default);
        self.route.spec.rules[usize::from(self.position.0)]
            .matches
            .get(usize::from(self.position.1))
            .unwrap_or(&UNUSABLE)
    }

    fn contender(&self, loss: Option<String>) -> Contender {
        let rule = self.route.spec.rules[usize::from(self.position.0)].clone();
        Contender {
            route: self.route.counters.key.clone(),
            rule,
            matched: self.spec().clone(),
            hostname: self.hostname.clone().into(),
            loss,
        }
    }

    /// The order in which [`Table::find`] tries them.
    fn precedence(&self) -> impl Ord {
        (
            Reverse(hostname::index_key(&self.hostname).len()),
            self.kind,
            Reverse(self.literal.len()),
            self.rank(),
        )
    }

    fn mismatch(&self, owner: Option<&str>, request: &Parts) -> Option<String> {
        let has_literal = beginning(request.uri.path(), self.kind, self.literal.len()) == Some(&self.literal);
        Some(
            match if has_literal {
                self.matcher().mismatch(request)
            } else {
                Some(Mismatch::Path)
            } {
                Some(Mismatch::Path) => "the path does not match".into(),
                Some(Mismatch::Method) => "the method does not match".into(),
                Some(Mismatch::Header(name)) => format!("the header {name} does not match"),
                Some(Mismatch::Parameter(name)) => format!("the query parameter {name} does not match"),
                Some(Mismatch::Call) => "it is not a gRPC call that matches".into(),
                None => format!(
                    "the host belongs to namespace {}",
                    owner.filter(|_| !self.is_for(owner))?
                ),
            },
        )
    }

    fn advantage_over(&self, loser: &Entry) -> &'static str {
        let (own, other) = (self.spec(), loser.spec());
        match () {
            () if self.hostname != loser.hostname => "the winner's hostname is more specific",
            () if self.kind == PathKind::Exact && self.kind != loser.kind => "an exact path comes first",
            () if self.kind != loser.kind => "a regular expression comes before a prefix",
            () if self.literal != loser.literal
                || (own.path != other.path && self.matcher().rank() != loser.matcher().rank()) =>
            {
                "the winner's path is longer"
            }
            () if own.grpc != other.grpc && self.matcher().rank() != loser.matcher().rank() => {
                "the winner names the gRPC call more closely"
            }
            () if own.method.is_some() != other.method.is_some() => "the winner matches the method",
            () if own.headers.len() != other.headers.len() => "the winner matches more headers",
            () if own.query.len() != other.query.len() => "the winner matches more query parameters",
            () if self.route.spec.standing != loser.route.spec.standing
                && loser.route.spec.standing == ir::Standing::Open =>
            {
                "a tenant's redirect gives way"
            }
            () if self.route.spec.created != loser.route.spec.created => "the winner's route is older",
            () if self.route.counters.key != loser.route.counters.key => {
                "the routes are as old, and the winner's name sorts first"
            }
            () => "the winner comes earlier in the route",
        }
    }

    /// What every path begins with that it takes, if it takes all of those whatever else the request has.
    fn catch_all(&self) -> Option<&str> {
        let ir::Match {
            path: path @ PathMatch::Regex(pattern),
            ..
        } = self.spec()
        else {
            return None;
        };
        let start = pattern
            .trim_start_matches('^')
            .trim_end_matches('$')
            .strip_suffix(".*")?;
        let is_plain = start
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"/-_~".contains(&byte));
        (is_plain
            && *self.spec()
                == ir::Match {
                    path: path.clone(),
                    ..ir::Match::default()
                })
        .then_some(start)
    }

    fn lacks_slash(&self) -> bool {
        let PathMatch::Regex(pattern) = &self.spec().path else {
            return false;
        };
        let start = pattern.trim_start_matches('^').as_bytes();
        !pattern.contains('|')
            && start.first().is_some_and(u8::is_ascii_alphanumeric)
            && !matches!(start.get(1), Some(b'?' | b'*' | b'{'))
    }
}

impl Table {
    /// The winner comes first, and then those that came closest.
    pub fn contest(
        &self,
        (listener, is_on_port): (Id, impl Fn(Id) -> bool),
        (host, owner): (&str, Option<&str>),
        request: &Parts,
    ) -> Vec<Contender> {
        let covering = self
            .entries
            .values()
            .flatten()
            .filter(|entry| hostname::covers(&entry.hostname, host));
        let judge = |entry: &Entry| match entry.listener == listener {
            true => Some(entry.mismatch(owner, request)),
            false => (entry.mismatch(None, request).is_none() && is_on_port(entry.listener))
                .then(|| Some("it is on a less specific listener".into())),
        };
        let mut all: Vec<_> = covering.filter_map(|entry| Some((entry, judge(entry)?))).collect();
        let distance = |loss: &Option<String>| loss.as_ref().map(|loss| loss.starts_with("the path"));
        all.sort_by(|(a, a_loss), (b, b_loss)| {
            (distance(a_loss), a.precedence()).cmp(&(distance(b_loss), b.precedence()))
        });
        let winner = all.first().filter(|(_, loss)| loss.is_none()).map(|(entry, _)| *entry);
        let is_rival = |entry: &Entry| {
            winner
                .is_none_or(|winner| std::ptr::eq(winner, entry) || !std::sync::Arc::ptr_eq(&winner.rule, &entry.rule))
        };
        let outranked = |entry: &Entry| {
            winner
                .filter(|winner| !std::ptr::eq(*winner, entry))
                .map(|winner| winner.advantage_over(entry).into())
        };
        all.into_iter()
            .filter(|(entry, _)| is_rival(entry))
            .map(|(entry, loss)| entry.contender(loss.or_else(|| outranked(entry))))
            .collect()
    }

    /// The rules that no request can reach, through any of their matches, hostnames or listeners.
    pub fn dead_rules(&self) -> Vec<(Contender, String)> {
        let mut catch_alls = foldhash::HashMap::<_, Vec<_>>::default();
        for (entry, start) in self
            .entries
            .values()
            .flatten()
            .filter_map(|entry| Some((entry, entry.catch_all()?)))
        {
            catch_alls
                .entry((entry.listener, &entry.hostname))
                .or_default()
                .push((entry, start));
        }
        let mut rules = BTreeMap::new();
        for list in self.entries.values() {
            let mut first_of = BTreeMap::new();
            for entry in list {
                let mut tests = entry.spec().clone();
                [&mut tests.headers, &mut tests.query]
                    .into_iter()
                    .for_each(|tests| tests.sort_by(|a, b| a.0.cmp(&b.0)));
                let twin = *first_of
                    .entry(format!("{:?}", (tests, &entry.route.spec.standing)))
                    .or_insert(entry);
                let takes_all = |(other, start): &&(&Entry, &str)| {
                    entry.kind == PathKind::Prefix
                        && other.route.spec.standing == entry.route.spec.standing
                        && (entry.literal.starts_with(start) || *start == "/")
                };
                let catch_all = catch_alls
                    .get(&(entry.listener, &entry.hostname))
                    .into_iter()
                    .flatten()
                    .filter(takes_all)
                    .map(|(other, _)| *other)
                    .min_by_key(|other| other.precedence());
                let cause = match catch_all.or(Some(twin).filter(|twin| !std::ptr::eq(*twin, entry))) {
                    _ if entry.lacks_slash() => {
                        Some("a regular expression must match the whole path, which begins with /".into())
                    }
                    Some(winner) => Some(format!(
                        "{} takes its requests: {}",
                        winner.contender(None),
                        winner.advantage_over(entry)
                    )),
                    None => None,
                };
                let (_, known) = rules
                    .entry((&entry.route.counters.key.name, entry.position.0))
                    .or_insert((entry, cause.clone()));
                *known = known
                    .take()
                    .zip(cause)
                    .map(|(one, other): (String, String)| one.min(other));
            }
        }
        rules
            .into_values()
            .filter_map(|(entry, cause)| Some((entry.contender(None), cause?)))
            .collect()
    }
}
