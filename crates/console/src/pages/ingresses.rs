//! Ingresses, with the verdict on each.

use std::cmp::Reverse;

use maud::{Markup, html};
use portico_api::{
    Kind, ObjectKey,
    ingress::{IngressStatus, Verdict},
};

use super::{
    Screen,
    parts::{badge, empty, heading_with_filter, link, mark, paged_table},
};
use crate::{picture::Health, query::Query, state::View};

const NOTES_SHOWN: usize = 4;

pub(super) fn screen(view: &View<'_>, query: &Query) -> Screen {
    let search = query.search();
    let mut ingresses: Vec<_> = view.world.ingress_statuses().collect();
    ingresses.retain(|(key, _)| key.kind == Kind::Ingress);
    let content = if ingresses.is_empty() {
        let advice = "They are read with the chart's `ingress.enabled`, or from files with `--ingress CLASS`.";
        empty("No Ingress is served", advice)
    } else {
        let hosts = |key| view.world.ingress_hosts(key).join(", ");
        ingresses.retain(|(key, status)| search.finds(|| format!("{} {} {}", key.name, hosts(key), status.verdict())));
        ingresses.sort_by_key(|(_, status)| Reverse(status.verdict()));
        let columns = ["Ingress", "Verdict", "Notes"];
        paged_table(query, &columns, &ingresses, |(key, status)| {
            row(view, key, &hosts(key), status)
        })
    };
    Screen {
        title: "Ingresses".into(),
        controls: heading_with_filter("Ingresses", query, Markup::default()),
        content,
    }
}

fn row(view: &View<'_>, key: &ObjectKey, hosts: &str, status: &IngressStatus) -> Markup {
    let verdict = status.verdict();
    let (health, meaning) = match verdict {
        Verdict::Exact => (Health::Good, "Served as written"),
        Verdict::Differs => (Health::Warning, "Served, with a difference"),
        Verdict::Closed => (Health::Problem, "Some paths answer 503"),
    };
    html! {
        tr {
            td { div.named { (mark(view.picture.health_of(key))) div { (link(key)) div.small.faint { (hosts) } } } }
            td { (badge(health, &verdict.to_string())) div.small.faint { (meaning) } }
            td {
                @for note in status.notes.iter().take(NOTES_SHOWN) {
                    div { @if !note.subject.is_empty() { code { (note.subject) } " " } (note.message) }
                }
                @if status.notes.len() > NOTES_SHOWN { div.faint { "and " (status.notes.len() - NOTES_SHOWN) " more" } }
            }
        }
    }
}
