//! Runs the requests of an access log through two configs, and counts those that would change.
//!
//! It keeps nothing of a line, so its memory depends on the configs alone.

mod blind_spots;
mod changes;
mod entrances;
mod log;
mod text;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    io::BufRead,
};

use portico_api::Name;
use portico_server::inspect::{Preview, Probe, Rivals};
use serde::Serialize;

pub use self::changes::Change;
use self::{
    blind_spots::BlindSpots,
    changes::{Changes, Trial},
    entrances::{Entrance, Entrances, Fit, fit},
    log::{Logged, Place},
};
use crate::{World, diff::Version, explain, world::Config};

/// A request that may have come in more ways is uncertain.
const MOST_ENTRANCES: usize = 64;

/// Its numbers count requests, unless they say otherwise.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replay {
    pub requests: u64,
    pub changed: u64,
    /// The most frequent first.
    pub changes: Vec<Change>,
    /// The old config has no place where they could have come.
    pub unplaced: u64,
    /// It has several, and only some of those change.
    pub uncertain: u64,
    /// The log has no host for them.
    pub inferred: u64,
    /// The log names another route than the old config's.
    pub mismatched: u64,
    /// Their hosts have rules that go by something in `lacking`.
    pub blind: u64,
    pub lacking: BTreeSet<String>,
    pub skipped_lines: u64,
}

struct Replayer<'a> {
    /// By Gateway: the old and the new.
    versions: BTreeMap<&'a Name, [Version<'a>; 2]>,
    entrances: Entrances,
    blind_spots: BlindSpots,
    changes: Changes,
    report: Replay,
}

/// A request at one entrance, and what the old config does with it.
struct Arrival {
    gateway: Name,
    probe: Probe,
    before: Preview,
}

pub fn replay(old: &World, new: &World, log: impl BufRead) -> Result<Replay, String> {
    let no_config = Config::default();
    let mut versions = BTreeMap::new();
    for (gateway, before) in &old.configs {
        let after = new.configs.get(gateway).unwrap_or(&no_config);
        versions.insert(gateway, [Version::new(old, before), Version::new(new, after)]);
    }
    let mut replayer = Replayer {
        versions,
        entrances: Entrances::new(old),
        blind_spots: BlindSpots::new([old, new]),
        changes: Changes::default(),
        report: Replay::default(),
    };
    let read = log::read(log, |line| match line {
        Some(logged) => replayer.take(&logged),
        None => replayer.report.skipped_lines += 1,
    });
    read.map_err(|error| error.to_string())?;

    let mut report = replayer.report;
    if report.requests == 0 {
        return Err(
            "it has no request. It must be plain text in Portico's JSON format, with port, host, method and path, \
                    or in ingress-nginx's default format. Pipe a compressed log through zcat, and save UTF-16 as UTF-8"
                .into(),
        );
    }
    report.changes = replayer.changes.all;
    report.changes.retain(|change| change.count > 0);
    report.changes.sort_by_key(|change| Reverse(change.count));
    Ok(report)
}

impl Replayer<'_> {
    fn take(&mut self, logged: &Logged) {
        self.report.requests += 1;
        let candidates = self.entrances.candidates(&logged.place);
        if candidates.len() > MOST_ENTRANCES && matches!(logged.place, Place::Nginx { .. }) {
            self.report.uncertain += 1;
            return;
        }
        let (fit, arrivals) = self.best_arrivals(logged, candidates);
        match (fit, &logged.place) {
            (Fit::None, _) => return self.report.unplaced += 1,
            (_, Place::Nginx { .. }) => self.report.inferred += 1,
            (Fit::Partial, Place::Portico { route: Some(_), .. }) => self.report.mismatched += 1,
            (_, Place::Portico { .. }) => {}
        }

        let mut verdicts = Vec::new();
        let mut is_blind = false;
        for Arrival { gateway, probe, before } in &arrivals {
            is_blind |= self
                .blind_spots
                .check(gateway, &probe.host, logged, &mut self.report.lacking);
            verdicts.push(self.changes.classify(&Trial {
                gateway,
                versions: self.versions[gateway].each_ref(),
                probe,
                before,
            }));
        }
        self.report.blind += u64::from(is_blind);
        if let [Some(first), ..] = verdicts[..]
            && verdicts.iter().all(Option::is_some)
        {
            self.report.changed += 1;
            self.changes.all[first].count += 1;
        } else if verdicts.iter().any(Option::is_some) {
            self.report.uncertain += 1;
        }
    }

    /// Those that agree best with the line.
    fn best_arrivals(&self, logged: &Logged, candidates: Vec<Entrance>) -> (Fit, Vec<Arrival>) {
        let mut best = Fit::None;
        let mut arrivals = Vec::new();
        for entrance in candidates {
            let Some(probe) = probe(logged, &entrance) else {
                continue;
            };
            let [old, _] = &self.versions[&entrance.gateway];
            let before = old.inspector.preview(&probe, Rivals::Skip);
            let own = fit(&logged.place, old.config, &before);
            if own > best {
                best = own;
                arrivals.clear();
            }
            if own == best {
                let gateway = entrance.gateway;
                arrivals.push(Arrival { gateway, probe, before });
            }
        }
        (best, arrivals)
    }
}

/// `None` for a request that no client could send.
fn probe(logged: &Logged, entrance: &Entrance) -> Option<Probe> {
    let scheme = if entrance.is_secure { "https" } else { "http" };
    let Entrance { host, port, .. } = entrance;
    let path = if logged.target.starts_with('/') {
        &logged.target
    } else {
        "/"
    };
    let mut headers = Vec::new();
    for (name, value) in &logged.headers {
        headers.extend(name.parse().ok().zip(value.parse().ok()));
    }
    let url = format!("{scheme}://{host}:{port}{path}");
    explain::probe(&url, logged.method.parse().ok()?, headers, logged.client).ok()
}
