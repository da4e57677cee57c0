//! Finds the rule for a request by hashing: first the host, then those beginnings of the path that some match names.
//!
//! The maps are flat and keyed by hashes, which keeps lookups free of allocation and edits small. Each entry is
//! compared in full, so a collision cannot misroute.

use std::{cmp::Reverse, hash::BuildHasher, sync::Arc};

use portico_ir::{Name, Standing, hostname};

use super::{Id, Map, Matcher, Rule, matcher::PathKind, rule::Route};

#[derive(Clone, Default)]
pub(super) struct Table {
    hasher: foldhash::quality::RandomState,
    /// For a listener and hostname: the kinds and lengths of its literals, in order of precedence, each with a count.
    probes: Map<u64, Arc<Vec<(Probe, u32)>>>,
    /// For a listener, hostname, kind and literal: the matches, in order of precedence.
    entries: Map<u64, Arc<Vec<Entry>>>,
}

type Probe = (PathKind, Reverse<usize>);

#[derive(Clone)]
struct Entry {
    route: Arc<Route>,
    rule: u32,
    matcher: u32,
    listener: Id,
    hostname: Name,
}

impl Entry {
    fn all(route: &Arc<Route>) -> impl Iterator<Item = Entry> {
        let hosts = route.spec.attachments.iter().flat_map(|attachment| {
            let listener = Id::of(&route.key.gateway, &attachment.listener);
            attachment.hostnames.iter().map(move |hostname| (listener, hostname))
        });
        hosts.flat_map(move |(listener, hostname)| {
            let places = (0..)
                .zip(&route.rules)
                .flat_map(|(rule, spec)| (0..spec.matchers.len() as u32).map(move |at| (rule, at)));
            places.map(move |(rule, matcher)| Entry {
                route: route.clone(),
                rule,
                matcher,
                listener,
                hostname: hostname.clone(),
            })
        })
    }

    fn get(&self) -> (&Rule, &Matcher) {
        let rule = &self.route.rules[self.rule as usize];
        (rule, &rule.matchers[self.matcher as usize])
    }

    fn rank(&self) -> impl Ord {
        // On a tenant's Gateway, only the redirect is open to all hosts, and it gives way.
        (
            self.get().1.rank(),
            self.route.spec.standing == Standing::Open,
            &self.route.spec.created,
            &self.route.key,
            self.rule,
            self.matcher,
        )
    }
}

impl Table {
    pub fn find(
        &self,
        listener: Id,
        (host, owner): (&str, Option<&str>),
        path: &str,
        accepts: impl Fn(&Matcher) -> bool,
    ) -> Option<(&Rule, &Matcher)> {
        hostname::candidates(host).find_map(|host| {
            let host_slot = self.hasher.hash_one((listener, host));
            self.probes.get(&host_slot)?.iter().find_map(|&((kind, Reverse(length)), _)| {
                let literal = match path.split_at_checked(length)? {
                    (literal, "") => literal,
                    (literal, rest) if kind != PathKind::Exact && rest.starts_with('/') => literal,
                    _ => return None,
                };
                self.entries.get(&self.hasher.hash_one((host_slot, kind, literal)))?.iter().find_map(|entry| {
                    let (rule, matcher) = entry.get();
                    let is_it = (entry.listener, hostname::index_key(&entry.hostname), matcher.kind, &*matcher.literal)
                        == (listener, host, kind, literal);
                    let may_have_it = !matches!(&entry.route.spec.standing, Standing::Owner(own) if owner.is_some_and(|owner| *owner != **own));
(is_it && may_have_it && accepts(matcher)).then_some((rule, matcher))
                })
            })
        })
    }

    fn place(&self, entry: &Entry) -> (u64, Probe, u64) {
        let Matcher { kind, literal, .. } = entry.get().1;
        let host_slot = self.hasher.hash_one((entry.listener, hostname::index_key(&entry.hostname)));
        (host_slot, (*kind, Reverse(literal.len())), self.hasher.hash_one((host_slot, *kind, &**literal)))
    }

    pub fn insert(&mut self, route: &Arc<Route>) {
        for entry in Entry::all(route) {
            let (host_slot, probe, slot) = self.place(&entry);
            edit(&mut self.probes, host_slot, |probes| match probes.binary_search_by_key(&probe, |known| known.0) {
                Ok(at) => probes[at].1 += 1,
                Err(at) => probes.insert(at, (probe, 1)),
            });
            edit(&mut self.entries, slot, |entries| {
                entries.insert(entries.partition_point(|earlier| earlier.rank() < entry.rank()), entry.clone());
            });
        }
    }

    pub fn remove(&mut self, route: &Arc<Route>) {
        for entry in Entry::all(route) {
            let (host_slot, probe, slot) = self.place(&entry);
            edit(&mut self.probes, host_slot, |probes| {
                probes.iter_mut().filter(|known| known.0 == probe).for_each(|known| known.1 -= 1);
                probes.retain(|known| known.1 > 0);
            });
            edit(&mut self.entries, slot, |entries| entries.retain(|known| !Arc::ptr_eq(&known.route, route)));
        }
    }
}

/// Copies the list only if an older snapshot shares it, and drops it once it is empty.
fn edit<T: Clone>(map: &mut Map<u64, Arc<Vec<T>>>, slot: u64, change: impl FnOnce(&mut Vec<T>)) {
    let list = Arc::make_mut(map.entry(slot).or_insert_with(|| Vec::with_capacity(1).into()));
    change(list);
    if list.is_empty() {
        map.remove(&slot);
    }
}
