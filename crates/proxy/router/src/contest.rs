//! Why matches lose. It reads the whole table, so it is for tools and never for traffic.

use std::{cmp::Reverse, fmt, ptr, sync::Arc};

use portico_ir::{self as ir, Key, Name, Standing, hostname};
use portico_net::Id;

use crate::{
    Query, RouteTable,
    entry::{Entry, beginning},
    matcher::{Mismatch, PathKind},
};

/// One match of a rule, for one of its route's hostnames.
pub struct Contender {
    pub route: Key,
    pub rule: ir::Rule,
    pub matched: ir::Match,
    pub hostname: Name,
    /// `None` for the winner.
    pub loss: Option<String>,
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [namespace, name, kind] = self.route.route();
        write!(f, "{kind} {namespace}/{name} rules[{}]", self.rule.index)
    }
}

/// Why a match does not take a request, even with no rival.
enum Obstacle<'a> {
    Mismatch(Mismatch<'a>),
    OtherOwner(&'a str),
    OtherListener,
}

impl fmt::Display for Obstacle<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mismatch(Mismatch::Path) => write!(f, "the path does not match"),
            Self::Mismatch(Mismatch::Method) => write!(f, "the method does not match"),
            Self::Mismatch(Mismatch::Header(name)) => write!(f, "the header {name} does not match"),
            Self::Mismatch(Mismatch::Parameter(name)) => write!(f, "the query parameter {name} does not match"),
            Self::Mismatch(Mismatch::Call) => write!(f, "it is not a gRPC call that matches"),
            Self::OtherOwner(owner) => write!(f, "the host belongs to namespace {owner}"),
            Self::OtherListener => write!(f, "it is on a less specific listener"),
        }
    }
}

struct Judged<'a, T> {
    entry: &'a Entry<T>,
    obstacle: Option<Obstacle<'a>>,
}

impl<T> Judged<'_, T> {
    /// Those that match come first, and then those that have at least the right path.
    fn order(&self) -> impl Ord {
        let distance = match self.obstacle {
            None => 0,
            Some(Obstacle::Mismatch(Mismatch::Path)) => 2,
            Some(_) => 1,
        };
        (distance, self.entry.precedence())
    }
}

impl<T> RouteTable<T> {
    /// Every match whose hostname covers the host: the winner first, and then those that came closest.
    ///
    /// `other_listeners` are the less specific ones on the same port.
    pub fn contest(&self, query: &Query<'_>, other_listeners: &[Id]) -> Vec<Contender> {
        let mut all = Vec::new();
        for entry in self.entries.values().flatten() {
            if !hostname::covers(&entry.hostname, query.host) {
                continue;
            }
            if entry.listener == query.listener {
                all.push(Judged {
                    entry,
                    obstacle: entry.obstacle(query),
                });
            } else if other_listeners.contains(&entry.listener) && entry.mismatch(query).is_none() {
                all.push(Judged {
                    entry,
                    obstacle: Some(Obstacle::OtherListener),
                });
            }
        }
        all.sort_by(|a, b| a.order().cmp(&b.order()));

        let winner = match all.first() {
            Some(Judged { entry, obstacle: None }) => Some(*entry),
            _ => None,
        };
        let mut contenders = Vec::new();
        for Judged { entry, obstacle } in all {
            let loss = match (winner, obstacle) {
                (Some(winner), _) if ptr::eq(winner, entry) => None,
                // A rule is no rival of its own.
                (Some(winner), _) if Arc::ptr_eq(&winner.rule, &entry.rule) => continue,
                (_, Some(obstacle)) => Some(obstacle.to_string()),
                (winner, None) => winner.map(|winner| winner.advantage_over(entry).to_owned()),
            };
            contenders.push(entry.contender(loss));
        }
        contenders
    }
}

impl<T> Entry<T> {
    pub(crate) fn contender(&self, loss: Option<String>) -> Contender {
        Contender {
            route: self.route.key.clone(),
            rule: self.rule_spec().clone(),
            matched: self.match_spec().clone(),
            hostname: self.hostname.clone().into(),
            loss,
        }
    }

    /// The order in which [`RouteTable::find`] tries them.
    pub(crate) fn precedence(&self) -> impl Ord {
        let hostname_length = hostname::index_key(&self.hostname).len();
        (
            Reverse(hostname_length),
            self.kind,
            Reverse(self.literal.len()),
            self.rank(),
        )
    }

    fn mismatch(&self, query: &Query<'_>) -> Option<Mismatch<'_>> {
        let path = query.request.target.path();
        if beginning(&path, self.kind, self.literal.len()) != Some(&self.literal) {
            return Some(Mismatch::Path);
        }
        self.matcher().mismatch(&path, query.request)
    }

    fn obstacle<'a>(&'a self, query: &Query<'a>) -> Option<Obstacle<'a>> {
        if let Some(mismatch) = self.mismatch(query) {
            return Some(Obstacle::Mismatch(mismatch));
        }
        if self.serves(query.owner) {
            return None;
        }
        query.owner.map(Obstacle::OtherOwner)
    }

    pub(crate) fn advantage_over(&self, loser: &Self) -> &'static str {
        let own = self.match_spec();
        let other = loser.match_spec();
        let asks_for_more = self.matcher().rank() != loser.matcher().rank();
        if self.hostname != loser.hostname {
            "the winner's hostname is more specific"
        } else if self.kind != loser.kind && self.kind == PathKind::Exact {
            "an exact path comes first"
        } else if self.kind != loser.kind {
            "a regular expression comes before a prefix"
        } else if self.literal != loser.literal || (own.path != other.path && asks_for_more) {
            "the winner's path is longer"
        } else if own.grpc != other.grpc && asks_for_more {
            "the winner names the gRPC call more closely"
        } else if own.method.is_some() != other.method.is_some() {
            "the winner matches the method"
        } else if own.headers.len() != other.headers.len() {
            "the winner matches more headers"
        } else if own.query.len() != other.query.len() {
            "the winner matches more query parameters"
        } else if self.route.spec.standing != Standing::Open && loser.route.spec.standing == Standing::Open {
            "a tenant's redirect gives way"
        } else if self.route.spec.created != loser.route.spec.created {
            "the winner's route is older"
        } else if self.route.key != loser.route.key {
            "the routes are as old, and the winner's name sorts first"
        } else {
            "the winner comes earlier in the route"
        }
    }
}
