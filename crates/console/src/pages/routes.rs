//! Every route and Ingress, with its charts.

use std::cmp::Reverse;

use maud::{Markup, html};
use portico_api::{Kind, ObjectKey};

use super::{
    Screen, charts,
    parts::{empty, heading_with_filter, link, mark, paged_table, with_code},
};
use crate::{picture::RouteSummary, query::Query, state::View};

const ORDERS: [(&str, &str); 3] = [("", "By name"), ("rate", "Busiest first"), ("errors", "Most 5xx first")];

pub(super) fn screen(view: &View<'_>, query: &Query) -> Screen {
    let order = html! {
        select name="sort" aria-label="Order" {
            @for (value, label) in ORDERS { option value=(value) selected[query.get("sort") == value] { (label) } }
        }
    };
    Screen {
        title: "Routes".into(),
        controls: heading_with_filter("Routes", query, order),
        content: content(view, query),
    }
}

fn content(view: &View<'_>, query: &Query) -> Markup {
    if view.picture.routes.is_empty() {
        return empty(
            "There are no routes",
            "HTTPRoutes, the other kinds of route and Ingresses are listed here.",
        );
    }
    let search = query.search();
    let mut routes: Vec<_> = view.picture.routes.iter().collect();
    routes.retain(|(key, route)| search.finds(|| format!("{key} {}", route.hostnames)));
    routes.sort_by_key(|(key, _)| &key.name);
    if let Some(order) = query.given("sort") {
        let totals = view.history.totals();
        routes.sort_by_key(|(key, _)| {
            let (responses, errors) = totals.get(key).copied().unwrap_or_default();
            Reverse(if order == "errors" { errors } else { responses })
        });
    }
    let columns: &[&str] = if view.origin.has_proxies() {
        &["Route", "Requests", "Errors", "Latency"]
    } else {
        &["Route"]
    };
    html! {
        @if !view.origin.has_proxies() { (how_to_see_traffic()) }
        (paged_table(query, columns, &routes, |(key, route)| row(view, key, route)))
    }
}

pub(super) fn how_to_see_traffic() -> Markup {
    let advice = "To see traffic, give `portico run` and `portico ui` the same `--admin 127.0.0.1:19100`.";
    html! { p.hint { (with_code(advice)) } }
}

/// Proxies count responses, and the other kinds carry none.
pub(super) fn has_charts(key: &ObjectKey) -> bool {
    matches!(key.kind, Kind::HttpRoute | Kind::GrpcRoute | Kind::Ingress)
}

fn row(view: &View<'_>, key: &ObjectKey, route: &RouteSummary) -> Markup {
    html! {
        tr {
            td {
                div.named {
                    (mark(route.health))
                    div {
                        (link(key))
                        div.small.faint { (key.kind.name()) @if !route.hostnames.is_empty() { " · " (route.hostnames) } }
                    }
                }
            }
            @if view.origin.has_proxies() {
                @if has_charts(key) {
                    (charts::cells(view.history, key))
                } @else {
                    td.faint colspan="3" { "Connections are not counted by route." }
                }
            }
        }
    }
}
