//! An explanation, for people.

use super::{Backend, Explanation, Match, Outcome, Verdict};
use crate::{Style, steps::Step};

const RIVALS_SHOWN: usize = 12;

/// Lines in two columns: a title, and the rows that stand under it.
struct Page {
    style: Style,
    lines: Vec<String>,
}

impl Page {
    fn section(&mut self, mut title: &str, rows: Vec<String>) {
        for row in rows {
            let margin = self.style.faint(format!("{title:10}"));
            self.lines.push(format!("{margin}{row}"));
            title = "";
        }
    }

    fn verdicts(&mut self, verdicts: &[Verdict]) {
        let style = self.style;
        for verdict in verdicts {
            let caller = match &verdict.source {
                Some(source) => style.plain(format!("called by {source}, with mutual TLS")),
                None => {
                    style.plain("called in plain text, with no identity")
                        + &style.faint("; --from names a caller in the mesh")
                }
            };
            let mut rows = vec![style.strong(&verdict.service), caller];
            for (index, step) in verdict.steps.iter().enumerate() {
                rows.push(format!("{}. {}", index + 1, step.text(style)));
            }
            self.section("Sidecar", rows);
            let reason = verdict.reason.unwrap_or_default();
            let outcome = match verdict.status {
                _ if verdict.is_allowed => style.good("allowed"),
                Some(status) => style.bad(format!("{status} {reason}").trim_end()),
                None => style.bad(format!("the connection is reset: {reason}")),
            };
            self.section("Verdict", vec![outcome]);
        }
    }
}

impl Explanation {
    pub fn text(&self, style: Style) -> String {
        let mut page = Page {
            style,
            lines: Vec::new(),
        };
        if self.passes_through {
            page.lines
                .push("No mesh route governs this port, so the call goes to the Service as it is.".into());
            page.section("Notes", self.notes.iter().map(|note| style.plain(note)).collect());
            page.verdicts(&self.verdicts);
            return page.lines.join("\n");
        }
        let Some(gateway) = self.gateway.as_ref().filter(|_| !self.outcomes.is_empty()) else {
            return style.bad("No listener takes this port, protocol and host, so the connection fails.");
        };
        let mut gateways = vec![style.strong(gateway)];
        for other in &self.other_gateways {
            gateways.push(style.faint(format!("{other} would take it too; choose with --gateway")));
        }
        page.section("Gateway", gateways);
        let listener = match &self.listener {
            Some(name) => style.strong(name),
            None => style.bad("none"),
        };
        page.section("Listener", vec![listener]);
        page.section("Route", self.route_rows(style));
        page.section("Notes", self.notes.iter().map(|note| style.plain(note)).collect());
        page.section("Rivals", self.rival_rows(style));
        let mut steps = Vec::new();
        for (index, step) in self.steps.iter().enumerate() {
            steps.push(format!("{}. {}", index + 1, step.text(style)));
        }
        page.section("Steps", steps);

        for (index, outcome) in self.outcomes.iter().enumerate() {
            let mut rows = Vec::new();
            if let Some(backend) = self.backends.get(index) {
                rows.push(style.strong(self.with_share(backend)));
            }
            rows.extend(outcome.details(style));
            page.section("Backend", rows);
            let title = if outcome.status.is_some() { "Answer" } else { "Gets" };
            page.section(title, message_rows(outcome, style));
        }
        page.verdicts(&self.verdicts);
        page.lines.join("\n")
    }

    fn route_rows(&self, style: Style) -> Vec<String> {
        let mut rows = match &self.route {
            Some(route) => vec![style.good(route.name()), style.plain(route.terms())],
            None => vec![style.bad("none matches")],
        };
        for route in &self.unattached {
            rows.push(style.faint(route));
        }
        rows
    }

    fn rival_rows(&self, style: Style) -> Vec<String> {
        let mut rows = Vec::new();
        for rival in self.rivals.iter().take(RIVALS_SHOWN) {
            let cause = rival.lost_because.as_deref().unwrap_or_default();
            rows.push(style.plain(format!("{}: {}", rival.name(), rival.terms())));
            rows.push(style.faint(format!("  lost: {cause}")));
        }
        if self.rivals.len() > RIVALS_SHOWN {
            let hidden = self.rivals.len() - RIVALS_SHOWN;
            rows.push(format!("and {hidden} more, which -o json lists"));
        }
        rows
    }

    /// In one line.
    pub(crate) fn summary(&self) -> String {
        if self.passes_through {
            return "the Service itself".into();
        }
        if self.outcomes.is_empty() {
            return "no connection".into();
        }
        let mut parts = Vec::new();
        for (index, outcome) in self.outcomes.iter().enumerate() {
            parts.push(match (self.backends.get(index), &outcome.request) {
                (Some(backend), Some(request)) => format!("{} gets {}", self.with_share(backend), request.path),
                (Some(backend), None) if outcome.status.is_none() => self.with_share(backend),
                (Some(backend), None) => format!("{}: {}", self.with_share(backend), outcome.answer()),
                (None, _) => match outcome.headers.get("location") {
                    Some(location) => format!("{} to {location}", outcome.answer()),
                    None => outcome.answer(),
                },
            });
        }
        parts.join("; ")
    }

    pub fn with_share(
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

/// The request that the backend gets, or else the proxy's own answer.
fn message_rows(outcome: &Outcome, style: Style) -> Vec<String> {
    let first = match &outcome.request {
        Some(request) => style.plain(format!("{} {}", request.method, request.path)),
        None if outcome.reason.is_some() => style.bad(outcome.answer()),
        None => style.plain(outcome.answer()),
    };
    let headers = outcome.request.as_ref().map_or(&outcome.headers, |own| &own.headers);
    let mut rows = vec![first];
    for (name, value) in headers {
        rows.push(style.plain(format!("{name}: {value}")));
    }
    rows
}

impl Match {
    pub fn name(&self) -> String {
        // The rules that an Ingress is lowered to are not the ones that its author wrote.
        if self.kind == portico_api::Kind::Ingress.name() {
            let remark = if self.rule_name.is_some() {
                ", for the paths that nobody declares"
            } else {
                ""
            };
            return format!("Ingress {}/{}{remark}", self.namespace, self.name);
        }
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

    pub fn terms(&self) -> String {
        if self.hostname.is_empty() {
            self.matched.clone()
        } else {
            format!("host {}, {}", self.hostname, self.matched)
        }
    }
}

impl Step {
    /// Where it is from, and whether it is taken to pass.
    pub fn remark(&self) -> String {
        let source = match &self.policy {
            Some(policy) => format!(" from FilterPolicy {policy}"),
            None if self.annotations.is_empty() => String::new(),
            None => format!(" from {}", self.annotations.join(", ")),
        };
        format!("{source}{}", if self.assumed { ", taken to pass" } else { "" })
    }

    fn text(&self, style: Style) -> String {
        style.plain(format!("{} {}", self.kind, self.detail).trim_end()) + &style.faint(self.remark())
    }
}

impl Outcome {
    pub fn answer(&self) -> String {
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
