//! Requests as they happen. The script adds the rows that `/tail/events` sends.

use maud::{Markup, html};
use portico_api::{Kind, NamespacedName, running::TailLine};
use portico_inspect::requests;
use portico_ir::tail::Request;
use portico_manifest::printable;

use super::{
    Screen,
    parts::{badge, link},
    routes,
};
use crate::{
    links::kind_named,
    picture::Health,
    query::Query,
    state::{Origin, View},
};

const LONGEST_TARGET: usize = 120;
const COLUMNS: [&str; 7] = ["Time (UTC)", "Status", "Request", "Route", "Endpoint", "Client", "Took"];
const FILTERS: [(&str, &str, &str); 3] = [
    ("route", "Route", "namespace/name"),
    ("host", "Host", "*.shop.example"),
    ("status", "Status", "404,5xx"),
];

pub(super) fn screen(view: &View<'_>, query: &Query) -> Screen {
    let is_of_files = matches!(view.origin, Origin::Files { .. });
    // In a cluster, watching creates an object, so it waits until the user asks.
    let is_started = is_of_files || query.given("gateway").is_some();
    let controls = html! {
        div.heading { h1 { "Requests" } }
        @if view.origin.has_proxies() {
            (form(view, query, is_of_files))
            @if is_started { (live_table()) }
        } @else {
            (routes::how_to_see_traffic())
        }
    };
    Screen {
        title: "Requests".into(),
        controls,
        ..Screen::default()
    }
}

fn form(view: &View<'_>, query: &Query, may_be_any: bool) -> Markup {
    let gateways = view
        .picture
        .roots
        .iter()
        .filter(|root| root.kind == Kind::Gateway.name());
    html! {
        form.card.form {
            div.fields {
                label {
                    "Gateway"
                    select name="gateway" {
                        @if may_be_any { option value="" { "Any" } }
                        @for gateway in gateways { option selected[query.get("gateway") == gateway.name] { (gateway.name) } }
                    }
                }
                @for (name, label, example) in FILTERS {
                    label { (label) input name=(name) value=(query.get(name)) placeholder=(example) spellcheck="false"; }
                }
                button type="submit" { "Watch" }
            }
        }
    }
}

fn live_table() -> Markup {
    html! {
        div.toolbar {
            span #tail-state role="status" { "Connecting" }
            button #tail-pause .quiet type="button" aria-pressed="false" { "Pause" }
        }
        div.card {
            table.requests {
                thead { tr { @for column in COLUMNS { th scope="col" { (column) } } } }
                tbody #tail-rows {}
            }
        }
    }
}

/// The newest comes first.
pub(crate) fn rows(lines: &[TailLine]) -> String {
    let rows = html! {
        @for line in lines.iter().rev() {
            @match line {
                TailLine::Request { proxy, request } => { (row(proxy, request)) }
                _ => {
                    @let is_routine = matches!(line, TailLine::Watching { .. } | TailLine::Gone { .. });
                    tr.note.warning[!is_routine] { td colspan=(COLUMNS.len()) { (line.note().unwrap_or_default()) } }
                }
            }
        }
    };
    rows.into_string()
}

fn row(proxy: &str, request: &Request) -> Markup {
    let health = match (request.status, &request.reason) {
        (Some(500..), _) | (None, Some(_)) => Health::Problem,
        (Some(400..), _) | (_, Some(_)) => Health::Warning,
        _ => Health::Good,
    };
    let target = printable(&requests::target(request));
    let status = request.status.map_or("–".into(), |status| status.to_string());
    let route = request
        .route
        .as_ref()
        .and_then(|route| Some(NamespacedName::new(&*route.namespace, &*route.name).of_kind(kind_named(&route.kind)?)));
    html! {
        tr {
            td.faint title={ "On " (proxy) } { (requests::clock_time(request)) }
            td { (badge(health, &status)) }
            td.target {
                span.faint { (request.method.as_deref().unwrap_or_default()) " " }
                bdi title=(target) {
                    (target.chars().take(LONGEST_TARGET).collect::<String>())
                    @if target.chars().count() > LONGEST_TARGET { "…" }
                }
                @if let Some(reason) = &request.reason { " " span.reason.(health.class()) { (reason) } }
                @if request.retries > 0 { span.faint { " · retries: " (request.retries) } }
            }
            td { @if let Some(route) = &route { (link(route)) } }
            td.faint { @if let Some(endpoint) = request.endpoint { (endpoint.to_string()) } }
            td.faint { (request.client.to_string()) }
            td { (requests::duration(request.duration_ms)) }
        }
    }
}
