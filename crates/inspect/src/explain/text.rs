//! An explanation, for people.

use super::{Backend, Explanation, Match, Outcome};
use crate::{Style, steps::Step};

const RIVALS_SHOWN: usize = 12;

impl Explanation {
    pub fn text(&self, style: Style) -> String {
        if self.passes_through {
            return "No mesh route governs this port, so the call goes to the Service as it is.".into();
        }
        let Some(gateway) = self.gateway.as_ref().filter(|_| !self.outcomes.is_empty()) else {
            return style.bad("No listener takes this port, protocol and host, so the connection fails.");
        };
        let mut lines = Vec::new();
        let mut section = |title: &str, rows: Vec<String>| {
            lines.extend(rows.iter().enumerate().map(|(at, row)| {
                format!(
                    "{}{row}",
                    style.faint(format!("{:10}", if at == 0 { title } else { "" }))
                )
            }));
        };
        let others = self
            .other_gateways
            .iter()
            .map(|other| style.faint(format!("{other} would take it too; choose with --gateway")));
        section("Gateway", [style.strong(gateway)].into_iter().chain(others).collect());
        section(
            "Listener",
            vec![
                self.listener
                    .as_ref()
                    .map_or(style.bad("none"), |name| style.strong(name)),
            ],
        );
        section(
            "Route",
            self.route.as_ref().map_or(vec![style.bad("none matches")], |route| {
                vec![style.good(route.name()), style.plain(route.terms())]
            }),
        );
        section("", self.unattached.iter().map(|route| style.faint(route)).collect());
        let rival = |one: &Match| {
            [
                style.plain(format!("{}: {}", one.name(), one.terms())),
                style.faint(format!("  lost: {}", one.lost_because.as_deref().unwrap_or_default())),
            ]
        };
        let hidden = self
            .rivals
            .len()
            .checked_sub(RIVALS_SHOWN)
            .filter(|count| *count > 0)
            .map(|count| format!("and {count} more, which -o json lists"));
        section(
            "Rivals",
            self.rivals
                .iter()
                .take(RIVALS_SHOWN)
                .flat_map(rival)
                .chain(hidden)
                .collect(),
        );
        section(
            "Steps",
            (1..)
                .zip(&self.steps)
                .map(|(at, step)| format!("{at}. {}", step.text(style)))
                .collect(),
        );
        for (at, outcome) in self.outcomes.iter().enumerate() {
            section(
                "Backend",
                self.backends
                    .get(at)
                    .map(|backend| style.strong(self.with_share(backend)))
                    .into_iter()
                    .chain(outcome.details(style))
                    .collect(),
            );
            let (first, headers) = match &outcome.request {
                Some(request) => (
                    style.plain(format!("{} {}", request.method, request.path)),
                    &request.headers,
                ),
                None if outcome.reason.is_some() => (style.bad(outcome.answer()), &outcome.headers),
                None => (style.plain(outcome.answer()), &outcome.headers),
            };
            let headers = headers
                .iter()
                .map(|(name, value)| style.plain(format!("{name}: {value}")));
            section(
                if outcome.status.is_some() { "Answer" } else { "Gets" },
                [first].into_iter().chain(headers).collect(),
            );
        }
        lines.join("\n")
    }

    /// In one line.
    pub(crate) fn summary(&self) -> String {
        let one = |(at, outcome): (usize, &Outcome)| match (self.backends.get(at), &outcome.request) {
            (Some(backend), Some(request)) => format!("{} gets {}", self.with_share(backend), request.path),
            (Some(backend), None) if outcome.status.is_none() => self.with_share(backend),
            (Some(backend), None) => format!("{}: {}", self.with_share(backend), outcome.answer()),
            (None, _) => outcome.headers.get("location").map_or(outcome.answer(), |location| {
                format!("{} to {location}", outcome.answer())
            }),
        };
        self.outcomes
            .iter()
            .enumerate()
            .map(one)
            .reduce(|all, next| all + "; " + &next)
            .unwrap_or(
                if self.passes_through {
                    "the Service itself"
                } else {
                    "no connection"
                }
                .into(),
            )
    }

    fn with_share(
        &self,
        Backend {
            name,
            namespace,
            port,
            weight,
        }: &Backend,
    ) -> String {
        let total: f64 = self.backends.iter().map(|backend| f64::from(backend.weight)).sum();
        let share = (self.backends.len() > 1)
            .then(|| format!(" ({}%)", (1000.0 * f64::from(*weight) / total.max(1.0)).round() / 10.0));
        format!(
            "{namespace}/{name}:{}{}",
            port.unwrap_or_default(),
            share.unwrap_or_default()
        )
    }
}

impl Match {
    fn name(&self) -> String {
        let name = self
            .rule_name
            .as_ref()
            .map(|name| format!(" ({name})"))
            .unwrap_or_default();
        format!(
            "{} {}/{} rules[{}]{name}",
            self.kind, self.namespace, self.name, self.rule
        )
    }

    fn terms(&self) -> String {
        if self.hostname.is_empty() {
            self.matched.clone()
        } else {
            format!("host {}, {}", self.hostname, self.matched)
        }
    }
}

impl Step {
    fn text(&self, style: Style) -> String {
        let source = self
            .policy
            .as_ref()
            .map(|policy| format!(" from FilterPolicy {policy}"))
            .unwrap_or_default();
        let note = format!("{source}{}", if self.assumed { ", taken to pass" } else { "" });
        style.plain(format!("{} {}", self.kind, self.detail).trim_end()) + &style.faint(note)
    }
}

impl Outcome {
    fn answer(&self) -> String {
        self.status.map_or("the connection's bytes".into(), |status| {
            format!("{status} {}", self.reason.unwrap_or_default())
                .trim_end()
                .into()
        })
    }

    fn details(&self, style: Style) -> impl Iterator<Item = String> {
        let more = self
            .endpoints
            .len()
            .checked_sub(4)
            .filter(|count| *count > 0)
            .map(|count| format!("{count} more"));
        let endpoints = self
            .endpoints
            .iter()
            .take(4)
            .cloned()
            .chain(more)
            .reduce(|all, next| all + ", " + &next);
        endpoints
            .map(|all| style.faint(format!("at {all}")))
            .into_iter()
            .chain(self.filters.iter().map(move |step| step.text(style)))
    }
}
