//! One object: its problems, its traffic, its place on the map, and its details.

use maud::{Markup, html};
use portico_api::{Kind, ObjectKey};
use portico_inspect::{
    facts::{Attachment, Rule},
    tree::Node,
};

use super::{
    Screen, charts, functions, issues,
    map::{self, Demands},
    parts::{self, badge, empty, link_with_kind, mark, table},
    routes,
};
use crate::{
    picture::{Health, is_route},
    query::Query,
    state::View,
};

const MOST_ROWS: usize = 200;

pub(super) fn screen(view: &View<'_>, query: &Query, key: &ObjectKey) -> Screen {
    let mut own_issues: Vec<_> = view.picture.issues.iter().collect();
    own_issues.retain(|issue| issue.object.as_ref() == Some(key) || issue.routes.contains(key));
    let branches = map::select(view, &Demands::through(key));
    let exists = view.world.has(key);
    let content = html! {
        (heading(view, key, exists))
        @if matches!(key.kind, Kind::Secret | Kind::ConfigMap) {
            (empty("Its content is never shown", "The console does not show what Secrets and ConfigMaps hold."))
        } @else if !exists {
            (empty("It does not exist", "This page shows it as soon as it does."))
        }
        @if exists && routes::has_charts(key) && view.origin.has_proxies() { (charts::panels(view.history, Some(key))) }
        @if !own_issues.is_empty() { (issues::list(view, query, &own_issues)) }
        @if key.kind == Kind::Function && exists { h2 { "State" } (functions::one(view, key)) }
        @if !branches.is_empty() { h2 { "Map" } (map::draw(view, query, branches)) }
        (rules(view, key))
        (policies(view, key))
        (endpoints(view, key))
        (conditions(view, key))
    };
    Screen {
        title: key.to_string(),
        content,
        ..Screen::default()
    }
}

fn heading(view: &View<'_>, key: &ObjectKey, exists: bool) -> Markup {
    let place = view.entries.get(key).and_then(|entry| entry.place.as_ref());
    html! {
        div.heading {
            div {
                div.kind { (key.kind.name()) }
                h1 { @if exists { (mark(view.picture.health_of(key))) } span { (parts::name(key)) } }
                @if let Some(place) = place { div.small.faint { (place.to_string()) } }
            }
            @if let Some(url) = tail_url(view, key) { a.button href=(url) { "Watch its requests" } }
        }
    }
}

fn tail_url(view: &View<'_>, key: &ObjectKey) -> Option<String> {
    let branches = view
        .picture
        .roots
        .iter()
        .filter(|root| root.kind == Kind::Gateway.name());
    let mut gateways = branches.filter(|root| leads_to(root, key));
    let gateway = gateways.next().filter(|_| view.origin.has_proxies())?;
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.append_pair("gateway", &gateway.name);
    if is_route(key) {
        query.append_pair("route", &key.name.to_string());
    } else if key.kind != Kind::Gateway {
        return None;
    }
    Some(format!("/tail?{}", query.finish()))
}

fn leads_to(node: &Node, key: &ObjectKey) -> bool {
    node.object.as_ref() == Some(key) || node.children.iter().any(|child| leads_to(child, key))
}

/// A titled table, unless it would be empty.
fn section<T>(title: &str, columns: &[&str], items: &[T], row: impl Fn(&T) -> Markup) -> Markup {
    html! {
        @if !items.is_empty() {
            h2 { (title) }
            (table(columns, html! { @for item in items.iter().take(MOST_ROWS) { tr { (row(item)) } } }))
            @if items.len() > MOST_ROWS { p.hint { "And " (items.len() - MOST_ROWS) " more." } }
        }
    }
}

fn rules(view: &View<'_>, key: &ObjectKey) -> Markup {
    let row = |rule: &Rule| {
        html! {
            td.faint data-label="Rule" {
                @if key.kind != Kind::Ingress { "rules[" (rule.index) "] " }
                (rule.name.as_deref().unwrap_or_default())
            }
            td data-label="Matches" { @for matched in &rule.matches { div { code { (matched) } } } }
            td data-label="Filters" { (rule.filters.join(", ")) }
            td data-label="Backends" {
                @for backend in &rule.backends {
                    div {
                        (backend.namespace) "/" (backend.name)
                        @if let Some(port) = backend.port { span.faint { ":" (port) } }
                        @if rule.backends.len() > 1 { span.faint { " · weight " (backend.weight) } }
                    }
                }
            }
        }
    };
    section(
        "Rules",
        &["Rule", "Matches", "Filters", "Backends"],
        &view.world.served_rules(key),
        row,
    )
}

/// A policy's targets, or the policies of any other object.
fn policies(view: &View<'_>, key: &ObjectKey) -> Markup {
    let mut attachments: Vec<_> = view.picture.attachments.values().flatten().collect();
    attachments.retain(|attachment| attachment.policy == *key || attachment.target == *key);
    let (title, column) = if key.kind.is_policy() {
        ("Targets", "Target")
    } else {
        ("Policies", "Policy")
    };
    let row = |attachment: &&Attachment| {
        let other = if attachment.policy == *key {
            &attachment.target
        } else {
            &attachment.policy
        };
        html! {
            td { (link_with_kind(other)) }
            td data-label="Section" { (attachment.section.as_deref().unwrap_or("all")) }
            td data-label="Sets" { (map::policy_fields(view, &attachment.policy)) }
        }
    };
    section(title, &[column, "Section", "Sets"], &attachments, row)
}

fn endpoints(view: &View<'_>, key: &ObjectKey) -> Markup {
    if !matches!(key.kind, Kind::Service | Kind::XBackend) {
        return Markup::default();
    }
    let endpoints = view.world.endpoints_of(key);
    section(
        "Endpoints",
        &["Address", "State", "Pod", "Zone"],
        &endpoints,
        |endpoint| {
            html! {
                td { code { (endpoint.address.to_string()) } }
                td {
                    @if endpoint.is_ready { (badge(Health::Good, "Ready")) } @else { (badge(Health::Warning, "Not ready")) }
                }
                td data-label="Pod" { (endpoint.pod.as_deref().unwrap_or_default()) }
                td data-label="Zone" { (endpoint.zone.as_deref().unwrap_or_default()) }
            }
        },
    )
}

fn conditions(view: &View<'_>, key: &ObjectKey) -> Markup {
    let conditions = view.world.conditions(key);
    section(
        "Conditions",
        &["Condition", "For", "Reason", "Message"],
        &conditions,
        |(place, condition)| {
            let health = if condition.is_problem() {
                Health::Problem
            } else {
                Health::Good
            };
            html! {
                td { (badge(health, &format!("{}={}", condition.kind, condition.status))) }
                td.faint data-label="For" { (place) }
                td data-label="Reason" { (condition.reason) }
                td { (condition.message) }
            }
        },
    )
}
