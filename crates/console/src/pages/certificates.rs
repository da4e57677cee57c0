//! The certificates that listeners serve, with the one that expires first on top.

use jiff::Timestamp;
use maud::{Markup, html};
use portico_inspect::{certificates::Age, facts::ServedCertificate};

use super::{
    Screen,
    parts::{badge, counted, empty, heading_with_filter, link, paged_table},
};
use crate::{picture::Health, query::Query, state::View};

const NAMED: usize = 3;
const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

pub(super) fn screen(view: &View<'_>, query: &Query) -> Screen {
    let search = query.search();
    let mut certificates: Vec<_> = view.picture.certificates.iter().collect();
    certificates
        .retain(|certificate| search.finds(|| format!("{} {}", certificate.secret, certificate.names.join(" "))));
    let content = if view.picture.certificates.is_empty() {
        let advice = "A certificate is listed once a listener serves it. The overview shows those that are missing.";
        empty("There are no certificates", advice)
    } else {
        let now = Timestamp::now().as_second();
        let columns = ["Names", "Expiry", "Secret", "Listeners"];
        paged_table(query, &columns, &certificates, |certificate| row(certificate, now))
    };
    Screen {
        title: "Certificates".into(),
        controls: heading_with_filter("Certificates", query, Markup::default()),
        content,
    }
}

fn span(seconds: u64) -> String {
    match seconds {
        ..HOUR => counted((seconds / 60) as usize, "minute"),
        _ if seconds < 2 * DAY => counted((seconds / HOUR) as usize, "hour"),
        _ => counted((seconds / DAY) as usize, "day"),
    }
}

fn row(certificate: &ServedCertificate, now: i64) -> Markup {
    let validity = certificate.validity;
    let left = span(validity.not_after.abs_diff(now));
    let (health, state) = match certificate.age {
        Age::Good => (Health::Good, format!("In {left}")),
        Age::Expiring => (Health::Warning, format!("In {left}")),
        Age::Expired => (Health::Problem, format!("Expired {left} ago")),
        Age::NotYetValid => (Health::Problem, "Not valid yet".into()),
    };
    let end = Timestamp::from_second(validity.not_after).map(|end| end.strftime("%F %R UTC").to_string());
    html! {
        tr {
            td {
                @for name in certificate.names.iter().take(NAMED) { div { strong { (name) } } }
                @if certificate.names.len() > NAMED { div.small.faint { "and " (certificate.names.len() - NAMED) " more" } }
                @if certificate.names.is_empty() { span.faint { "It has no DNS name." } }
            }
            td { (badge(health, &state)) div.small.faint { (end.unwrap_or_default()) } }
            td data-label="Secret" { (certificate.secret) }
            td data-label="Listeners" {
                @for (gateway, listener) in certificate.listeners.iter().take(NAMED) {
                    div { (link(gateway)) span.faint { " › " (listener) } }
                }
                @if certificate.listeners.len() > NAMED {
                    div.small.faint { "and " (certificate.listeners.len() - NAMED) " more" }
                }
            }
        }
    }
}
