//! Sorts requests by how they change. Comparing two outcomes in full is slow, so it is done once for each kind.

use std::collections::HashMap;

use portico_api::Name;
use portico_ir::{Key, tail::without_parameters};
use portico_server::inspect::{Outcome, Preview, Probe, Rivals};
use serde::Serialize;

use crate::diff::{Example, RequestChange, Version};

/// Past it, they are worked out again.
const MOST_KINDS: usize = 50_000;

#[derive(Serialize)]
pub struct Change {
    pub count: u64,
    /// The first request that changes so.
    #[serde(flatten)]
    pub first: RequestChange,
}

/// Where one config sends a request, and what comes of it there.
#[derive(PartialEq, Eq, Hash)]
struct Fate {
    listener: Option<Key>,
    rule: Option<(Key, u16)>,
    /// The proxy's own status and reason, for each backendRef.
    answers: Vec<Option<(u16, &'static str)>>,
}

/// Requests of one kind change in the same respects.
#[derive(PartialEq, Eq, Hash)]
struct Kind {
    fates: [Fate; 2],
    /// Whether the backends get the same request, or the client the same headers.
    are_alike: Vec<bool>,
}

/// Requests that share it are reported together.
#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    gateway: Name,
    rules: [Option<(Key, u16)>; 2],
    changed: Vec<&'static str>,
}

#[derive(Default)]
pub(super) struct Changes {
    /// There is one for each pair of rules and set of aspects, so the configs bound their number.
    pub all: Vec<Change>,
    by_likeness: HashMap<Likeness, usize>,
    by_kind: HashMap<Kind, Option<usize>>,
}

pub(super) struct Trial<'a> {
    pub gateway: &'a Name,
    pub versions: [&'a Version<'a>; 2],
    pub probe: &'a Probe,
    pub before: &'a Preview,
}

impl Changes {
    /// The index in `all` of how the request changes, if it does.
    pub fn classify(&mut self, trial: &Trial<'_>) -> Option<usize> {
        let after = trial.versions[1].inspector.preview(trial.probe, Rivals::Skip);
        let kind = Kind::new(trial.before, &after);
        if let Some(known) = self.by_kind.get(&kind) {
            return *known;
        }
        if self.by_kind.len() == MOST_KINDS {
            self.by_kind.clear();
        }
        let index = self.compare(trial, [trial.before.rule.clone(), after.rule]);
        self.by_kind.insert(kind, index);
        index
    }

    fn compare(&mut self, trial: &Trial<'_>, rules: [Option<(Key, u16)>; 2]) -> Option<usize> {
        let [before, after] = trial.versions.map(|version| version.outcome(trial.probe));
        let changed = before.changes_to(&after);
        if changed.is_empty() {
            return None;
        }
        let likeness = Likeness {
            gateway: trial.gateway.clone(),
            rules,
            changed: changed.clone(),
        };
        let index = *self.by_likeness.entry(likeness).or_insert(self.all.len());
        if index == self.all.len() {
            let mut first = RequestChange::new(trial.gateway, example(trial.probe), changed, before, after);
            hide_secrets(&mut first, trial.probe);
            self.all.push(Change { count: 0, first });
        }
        Some(index)
    }
}

impl Kind {
    fn new(before: &Preview, after: &Preview) -> Self {
        let mut are_alike = Vec::new();
        for (index, branch) in after.branches.iter().enumerate() {
            let earlier = before.branches.get(index).or(before.branches.first());
            are_alike.push(earlier.is_some_and(|earlier| is_alike(&earlier.outcome, &branch.outcome)));
        }
        Self {
            fates: [before, after].map(Fate::new),
            are_alike,
        }
    }
}

impl Fate {
    fn new(preview: &Preview) -> Self {
        let answers = preview.branches.iter().map(|branch| match &branch.outcome {
            Outcome::Forwarded(_) => None,
            Outcome::Answered { status, .. } => Some((status.as_u16(), "")),
            Outcome::Failed(error, status) => Some((status.as_u16(), error.reason())),
            Outcome::Reset(error) => Some((0, error.reason())),
        });
        Self {
            listener: preview.listener.clone(),
            rule: preview.rule.clone(),
            answers: answers.collect(),
        }
    }
}

fn is_alike(before: &Outcome, after: &Outcome) -> bool {
    match (before, after) {
        (Outcome::Forwarded(Some(before)), Outcome::Forwarded(Some(after))) => {
            before.method == after.method
                && before.target == after.target
                && before.fields.iter().eq(after.fields.iter())
        }
        (Outcome::Answered { fields: before, .. }, Outcome::Answered { fields: after, .. }) => {
            before.iter().eq(after.iter())
        }
        _ => true,
    }
}

fn example(probe: &Probe) -> Example {
    let origin = match (probe.is_secure, probe.port.number) {
        (false, 80) => format!("http://{}", probe.host),
        (true, 443) => format!("https://{}", probe.host),
        (false, port) => format!("http://{}:{port}", probe.host),
        (true, port) => format!("https://{}:{port}", probe.host),
    };
    Example {
        method: probe.head.method.to_string(),
        url: origin + &without_parameters(&probe.head.target.path()),
        headers: Default::default(),
    }
}

/// A query and a path's parameters often hold secrets, and a report is often shared. A redirect may have them in any spelling.
fn hide_secrets(change: &mut RequestChange, probe: &Probe) {
    let target = &probe.head.target;
    if target.query().is_none() && !target.path().contains(';') {
        return;
    }
    let summaries = [&mut change.old.summary, &mut change.new.summary];
    for text in summaries.into_iter().chain(&mut change.details) {
        let words = text.split(' ').map(|word| match word.split_once('?') {
            Some((path, _)) => format!("{}?...", without_parameters(path)),
            None if word.contains('/') && !word.ends_with(';') => without_parameters(word),
            None => word.to_owned(),
        });
        *text = words.collect::<Vec<_>>().join(" ");
    }
}
