//! Finds the rule for a request by hashing: first the host, then those beginnings of the path that some match names.
//!
//! The maps are flat and keyed by hashes, which keeps lookups free of allocation and edits small. Each entry is
//! compared in full, so a collision cannot misroute.

mod contest;

use std::{cmp::Reverse, hash::BuildHasher, sync::Arc};

use portico_ir::{Standing, hostname};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::{Id, Lengths, Map, Matcher, Rule, matcher::PathKind, rule::Route};

#[derive(Clone, Default)]
pub(super) struct Table {
    hasher: foldhash::quality::RandomState,
    lengths: Lengths,
    /// For a listener and hostname: the kinds and lengths of its literals, in order of precedence, each with a count.
    probes: Map<u64, List<(Probe, u32)>>,
    /// For a listener, hostname, kind and literal: the matches, in order of precedence.
    entries: Map<u64, List<Entry>>,
}

type List<T> = SmallVec<[T; 1]>;
type Probe = (PathKind, Reverse<u32>);

/// The prefix `/`. Every path has it, so it is tried last, and is not listed.
const ROOT: Probe = (PathKind::Prefix, Reverse(0));

/// It repeats what a lookup needs, since with thousands of routes each pointer that is followed misses the cache.
#[derive(Clone)]
struct Entry {
    route: Arc<Route>,
    rule: Arc<Rule>,
    /// The indices of the rule, and of the match in it.
    position: (u16, u16),
    listener: Id,
    hostname: SmolStr,
    kind: PathKind,
    literal: SmolStr,
    /// Whether the hostname and the literal are all that it asks for.
    is_plain: bool,
}

impl Entry {
    fn all(route: &Arc<Route>) -> impl Iterator<Item = Entry> {
        let hosts = route.spec.attachments.iter().flat_map(|attachment| {
            let listener = Id::of(&route.counters.key.gateway, &attachment.listener);
            attachment.hostnames.iter().map(move |hostname| (listener, hostname))
        });
        hosts.flat_map(move |(listener, hostname)| {
            (0..=u16::MAX).zip(&route.rules).flat_map(move |(index, rule)| {
                (0..=u16::MAX).zip(&rule.matchers).map(move |(at, matcher)| Entry {
                    route: route.clone(),
                    rule: rule.clone(),
                    position: (index, at),
                    listener,
                    hostname: hostname.clone().into(),
                    kind: matcher.kind,
                    literal: matcher.literal.clone().into(),
                    is_plain: matcher.is_plain(),
                })
            })
        })
    }

    fn matcher(&self) -> &Matcher {
        &self.rule.matchers[usize::from(self.position.1)]
    }

    fn is_for(&self, owner: Option<&str>) -> bool {
        owner.is_none_or(|owner| !matches!(&self.route.spec.standing, Standing::Owner(own) if *owner != **own))
    }

    fn rank(&self) -> impl Ord {
        let Route { counters, spec, .. } = &*self.route;
        // On a tenant's Gateway, only the redirect is open to all hosts, and it gives way.
        (
            self.matcher().rank(),
            spec.standing == Standing::Open,
            &spec.created,
            &counters.key,
            self.position,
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
    ) -> Option<(&Arc<Rule>, &str)> {
        self.lengths.candidates(host).find_map(|host| {
            let host_slot = self.hasher.hash_one((listener, host));
            let listed = self.probes.get(&host_slot).map_or(&[][..], |probes| probes);
            listed
                .iter()
                .map(|(probe, _)| *probe)
                .chain([ROOT])
                .find_map(|(kind, Reverse(length))| {
                    let literal = beginning(path, kind, length as usize)?;
                    let found = self
                        .entries
                        .get(&self.hasher.hash_one((host_slot, kind, literal)))?
                        .iter()
                        .find(|entry| {
                            (
                                entry.listener,
                                hostname::index_key(&entry.hostname),
                                entry.kind,
                                &*entry.literal,
                            ) == (listener, host, kind, literal)
                                && entry.is_for(owner)
                                && (entry.is_plain || accepts(entry.matcher()))
                        })?;
                    Some((&found.rule, &*found.literal))
                })
        })
    }

    fn place(
        &self,
        Entry {
            listener,
            hostname,
            kind,
            literal,
            ..
        }: &Entry,
    ) -> (u64, Probe, u64) {
        let host_slot = self.hasher.hash_one((*listener, hostname::index_key(hostname)));
        (
            host_slot,
            (*kind, Reverse(literal.len() as u32)),
            self.hasher.hash_one((host_slot, *kind, &**literal)),
        )
    }

    pub fn insert(&mut self, route: &Arc<Route>) {
        for entry in Entry::all(route) {
            let (host_slot, probe, slot) = self.place(&entry);
            self.lengths.add(&entry.hostname);
            edit(&mut self.probes, host_slot, |probes| {
                match probes.binary_search_by_key(&probe, |known| known.0) {
                    _ if probe == ROOT => {}
                    Ok(at) => probes[at].1 += 1,
                    Err(at) => probes.insert(at, (probe, 1)),
                }
            });
            edit(&mut self.entries, slot, |entries| {
                entries.insert(
                    entries.partition_point(|earlier| earlier.rank() < entry.rank()),
                    entry.clone(),
                );
            });
        }
    }

    pub fn remove(&mut self, route: &Arc<Route>) {
        for entry in Entry::all(route) {
            let (host_slot, probe, slot) = self.place(&entry);
            edit(&mut self.probes, host_slot, |probes| {
                probes
                    .iter_mut()
                    .filter(|known| known.0 == probe)
                    .for_each(|known| known.1 -= 1);
                probes.retain(|known| known.1 > 0);
            });
            edit(&mut self.entries, slot, |entries| {
                entries.retain(|known| !Arc::ptr_eq(&known.route, route))
            });
        }
    }
}

/// So much of the path, if a match of this kind may end there.
fn beginning(path: &str, kind: PathKind, length: usize) -> Option<&str> {
    let (literal, rest) = path.split_at_checked(length)?;
    (rest.is_empty() || (kind != PathKind::Exact && rest.starts_with('/'))).then_some(literal)
}

/// Drops the list once it is empty.
fn edit<T: Clone>(map: &mut Map<u64, List<T>>, slot: u64, change: impl FnOnce(&mut List<T>)) {
    let list = map.shard_mut(&slot).entry(slot).or_default();
    change(list);
    if list.is_empty() {
        map.remove(&slot);
    }
}
