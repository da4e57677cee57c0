//! The form that says where a request goes, as `portico explain` does.

use http::Method;
use maud::{Markup, html};
use portico_api::NamespacedName;
use portico_inspect::{
    Step,
    conceal::HIDDEN,
    explain::{self, Explanation, Match, Outcome, Verdict},
};

use super::{
    Screen,
    parts::{badge, empty, sentence},
};
use crate::{
    links::{kind_named, url_of},
    picture::Health,
    query::Query,
    state::View,
};

const RIVALS_SHOWN: usize = 12;
const DETAILS: [(&str, &str, &str); 3] = [
    ("gateway", "Gateway", "namespace/name"),
    ("client", "Client's address", "127.0.0.1"),
    ("from", "Caller in the mesh", "namespace/serviceaccount"),
];

pub(super) fn screen(view: &View<'_>, query: &Query) -> Screen {
    let content = match query.given("url").map(|url| ask(view, query, url)) {
        None => empty(
            "Where does a request go?",
            "Give a URL with the listener's port. No request is sent.",
        ),
        Some(Ok(explanation)) => answer(&explanation),
        Some(Err(cause)) => html! { p.banner.problem role="alert" { (sentence(&cause)) } },
    };
    Screen {
        title: "Explain".into(),
        controls: form(query),
        content,
    }
}

fn form(query: &Query) -> Markup {
    let has_details = query.given("headers").is_some() || DETAILS.iter().any(|(name, ..)| query.given(name).is_some());
    html! {
        div.heading { h1 { "Explain" } }
        form.card.form {
            div.fields {
                label.short { "Method" input name="method" value=(query.given("method").unwrap_or("GET")); }
                label.long {
                    "URL"
                    input name="url" value=(query.get("url")) placeholder="https://shop.example/cart" required
                        spellcheck="false" autofocus[query.given("url").is_none()];
                }
                button type="submit" { "Explain" }
            }
            details open[has_details] {
                summary { "Headers, Gateway and caller" }
                label {
                    "Headers, one on each line"
                    textarea name="headers" rows="2" placeholder="x-version: green" spellcheck="false" { (query.get("headers")) }
                }
                div.fields {
                    @for (name, label, example) in DETAILS {
                        label { (label) input name=(name) value=(query.get(name)) placeholder=(example); }
                    }
                }
            }
        }
    }
}

fn ask(view: &View<'_>, query: &Query, url: &str) -> Result<Explanation, String> {
    let method = query.given("method").unwrap_or("GET").to_ascii_uppercase();
    let method: Method = method.parse().map_err(|_| "that is not a method")?;
    let client = query.given("client").unwrap_or("127.0.0.1").parse();
    let client = client.map_err(|_| "the client's address is not an IP address")?;
    let mut headers = Vec::new();
    for (index, line) in query.get("headers").lines().enumerate() {
        if !line.trim().is_empty() {
            let header = explain::parse_header(line.trim());
            headers.push(header.map_err(|advice| format!("line {} of the headers: {advice}", index + 1))?);
        }
    }
    let probe = explain::probe(url, method, headers, client)?;
    let mut explanation = explain::explain(view.world, &probe, query.given("gateway"), query.get("from"))?;
    explanation.conceal();
    Ok(explanation)
}

fn stage(title: &str, health: Health, content: Markup) -> Markup {
    html! { li.(health.class()) { div.kind { (title) } div { (content) } } }
}

fn answer(explanation: &Explanation) -> Markup {
    if !explanation.passes_through && explanation.outcomes.is_empty() {
        return empty(
            "The connection fails",
            "No listener takes this port, protocol and host.",
        );
    }
    let stages = html! {
        @if explanation.passes_through {
            (stage("Mesh", Health::Good, html! { "No mesh route governs this port, so the call goes to the Service as it is." }))
        } @else {
            (routing(explanation))
        }
        @if !explanation.notes.is_empty() {
            (stage("Notes", Health::Warning, html! { @for note in &explanation.notes { div { (note) } } }))
        }
        @if !explanation.steps.is_empty() { (stage("Steps", Health::Good, steps(&explanation.steps))) }
        @for (index, own) in explanation.outcomes.iter().enumerate() {
            (outcome(own, explanation.backends.get(index).map(|backend| explanation.with_share(backend))))
        }
        @for own in &explanation.verdicts { (verdict(own)) }
    };
    html! {
        ol.card.stages { (stages) }
        @if stages.0.contains(HIDDEN) {
            p.hint { "Values that may be credentials are hidden. " code { "portico explain" } " prints them." }
        }
    }
}

fn routing(explanation: &Explanation) -> Markup {
    let health_of = |is_found| if is_found { Health::Good } else { Health::Problem };
    let gateway = html! {
        strong { (explanation.gateway.as_deref().unwrap_or_default()) }
        @for other in &explanation.other_gateways { div.small.faint { (other) " would take it too." } }
    };
    let listener = html! { strong { (explanation.listener.as_deref().unwrap_or("None takes this host.")) } };
    let route = html! {
        @match &explanation.route {
            Some(route) => { (matched(route)) }
            None => { strong { "None matches." } }
        }
        @for unattached in &explanation.unattached { div.faint { (unattached) } }
        @if !explanation.rivals.is_empty() { (rivals(&explanation.rivals)) }
    };
    html! {
        (stage("Gateway", Health::Good, gateway))
        (stage("Listener", health_of(explanation.listener.is_some()), listener))
        (stage("Route", health_of(explanation.route.is_some()), route))
    }
}

fn matched(one: &Match) -> Markup {
    let name = NamespacedName::new(one.namespace.clone(), one.name.clone());
    let url = kind_named(one.kind).map(|kind| url_of(&name.of_kind(kind)));
    html! { a href=[url] { (one.name()) } " " code { (one.terms()) } }
}

fn rivals(rivals: &[Match]) -> Markup {
    html! {
        ul.rivals.small {
            @for rival in rivals.iter().take(RIVALS_SHOWN) {
                li { (matched(rival)) span.faint { " lost: " (rival.lost_because.as_deref().unwrap_or_default()) } }
            }
            @if rivals.len() > RIVALS_SHOWN { li.faint { "and " (rivals.len() - RIVALS_SHOWN) " more" } }
        }
    }
}

fn steps(steps: &[Step]) -> Markup {
    html! {
        ol.steps {
            @for step in steps { li { strong { (step.kind) } " " (step.detail) span.faint { (step.remark()) } } }
        }
    }
}

fn outcome(outcome: &Outcome, backend: Option<String>) -> Markup {
    let health = if outcome.reason.is_some() {
        Health::Problem
    } else {
        Health::Good
    };
    let headers = outcome
        .request
        .as_ref()
        .map_or(&outcome.headers, |request| &request.headers);
    let title = if backend.is_some() { "Backend" } else { "Answer" };
    let content = html! {
        @if let Some(backend) = backend { strong { (backend) } }
        @if let Some(first) = outcome.endpoints.first() {
            span.faint {
                " at " (first)
                @if outcome.endpoints.len() > 1 { " and " (outcome.endpoints.len() - 1) " more" }
            }
        }
        @if !outcome.filters.is_empty() { (steps(&outcome.filters)) }
        pre {
            @match &outcome.request {
                Some(request) => { strong { (request.method) " " (request.path) } }
                None => { strong { (outcome.answer()) } }
            }
            @for (name, value) in headers { "\n" span.faint { (name) ": " } (value) }
        }
    };
    stage(title, health, content)
}

fn verdict(verdict: &Verdict) -> Markup {
    let (health, text) = match (verdict.is_allowed, verdict.status) {
        (true, _) => (Health::Good, "Allowed".into()),
        (false, Some(status)) => (
            Health::Problem,
            format!("{status} {}", verdict.reason.unwrap_or_default()),
        ),
        (false, None) => (
            Health::Problem,
            format!("Reset: {}", verdict.reason.unwrap_or_default()),
        ),
    };
    let content = html! {
        strong { (verdict.service) } " " (badge(health, &text))
        div.faint {
            @match &verdict.source {
                Some(source) => { "Called by " (source.as_str()) ", with mutual TLS." }
                None => { "Called in plain text, with no identity." }
            }
        }
        (steps(&verdict.steps))
    };
    stage("Sidecar", health, content)
}
