//! The first screen: whether all is well, and what is not.

use maud::{Markup, html};
use portico_api::Kind;

use super::{
    Screen, charts, issues,
    parts::{counted, empty},
};
use crate::{picture::Health, query::Query, state::View};

pub(super) fn screen(view: &View<'_>, query: &Query) -> Screen {
    let all: Vec<_> = view.picture.issues.iter().collect();
    let content = html! {
        div.overview {
            (verdict(view))
            @if view.origin.has_proxies() { (charts::panels(view.history, None)) }
            @if !all.is_empty() {
                (issues::list(view, query, &all))
            } @else if view.picture.roots.is_empty() && view.outage.is_none() {
                (empty("There are no Gateways or routes", "They appear here as soon as they exist."))
            }
        }
    };
    Screen {
        title: "Overview".into(),
        content,
        ..Screen::default()
    }
}

/// It is green only if everything has been checked, and just now.
fn verdict(view: &View<'_>) -> Markup {
    let problems = view.picture.count(Health::Problem);
    let warnings = view.picture.count(Health::Warning);
    let (class, headline) = match (problems, warnings) {
        _ if view.outage.is_some() => ("unknown", "The state is unknown".into()),
        (1.., 0) => ("problem", counted(problems, "problem")),
        (1.., _) => (
            "problem",
            format!("{} and {}", counted(problems, "problem"), counted(warnings, "warning")),
        ),
        (0, 1..) => ("warning", counted(warnings, "warning")),
        _ if view.awaits_proxies => ("unknown", "Asking the proxies".into()),
        _ if !view.warnings.is_empty() => ("unknown", "No problems in what could be read".into()),
        _ if view.picture.roots.is_empty() => ("unknown", "Nothing is served".into()),
        _ if !view.origin.has_proxies() => ("good", "No problems in these files".into()),
        _ => ("good", "Everything is in order".into()),
    };
    let gateways = view
        .picture
        .roots
        .iter()
        .filter(|root| root.kind == Kind::Gateway.name());
    let policies = view.world.written_keys().filter(|key| key.kind.is_policy()).count();
    html! {
        div #verdict .verdict {
            span.mark.(class) {}
            div {
                h1 { (headline) }
                p.faint {
                    a href="/map" { (counted(gateways.count(), "Gateway")) } " · "
                    a href="/routes" { (counted(view.picture.routes.len(), "route")) } " · "
                    a href="/map?q=policy" { (policies) @if policies == 1 { " policy" } @else { " policies" } }
                }
            }
        }
    }
}
