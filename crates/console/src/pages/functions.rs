//! Functions, with their state and the events that wait for them.

use maud::{Markup, html};
use portico_api::{
    Kind, ObjectKey,
    function::{
        status::{FunctionStatus, Stage, State},
        trigger::{TriggerState, TriggerStatus},
    },
};
use portico_inspect::facts::Function;

use super::{
    Screen,
    parts::{badge, counted, empty, heading_with_filter, link, paged_table, table},
};
use crate::{picture::Health, query::Query, state::View};

const COLUMNS: [&str; 5] = ["Function", "State", "Build", "Backlog", "Address"];

pub(super) fn screen(view: &View<'_>, query: &Query) -> Screen {
    let search = query.search();
    let mut keys: Vec<_> = view.world.written_keys().collect();
    keys.retain(|key| key.kind == Kind::Function);
    let content = if keys.is_empty() {
        empty(
            "There are no functions",
            "A Function runs code that scales to zero, on requests, timers and queues.",
        )
    } else {
        keys.retain(|key| search.finds(|| key.name.to_string()));
        paged_table(query, &COLUMNS, &keys, |key| row(key, &view.world.function(key)))
    };
    Screen {
        title: "Functions".into(),
        controls: heading_with_filter("Functions", query, Markup::default()),
        content,
    }
}

pub(super) fn one(view: &View<'_>, key: &ObjectKey) -> Markup {
    table(&COLUMNS, row(key, &view.world.function(key)))
}

fn row(key: &ObjectKey, function: &Function) -> Markup {
    let Some(status) = &function.status else {
        return html! { tr { td { (link(key)) } td.faint colspan="4" { "Functions run only in a cluster." } } };
    };
    html! {
        tr {
            td { (link(key)) }
            td { (serving(status, function.ready_pods)) }
            td data-label="Build" { @if let Some(build) = &status.build { (stage(build)) } }
            td data-label="Backlog" { @for own in &status.triggers { (trigger(own)) } }
            td data-label="Address" { @for address in &status.addresses { div { code { (address.value) } } } }
        }
    }
}

fn serving(status: &FunctionStatus, ready_pods: usize) -> Markup {
    match &status.serving {
        Some(serving) if serving.progress.state != State::Running => stage(serving),
        Some(_) if ready_pods == 0 => html! { span.badge { "Asleep" } },
        Some(_) => badge(Health::Good, &format!("Running on {}", counted(ready_pods, "pod"))),
        None => html! { span.badge { "Waiting" } },
    }
}

fn stage(stage: &Stage) -> Markup {
    let state = stage.progress.state;
    match state {
        State::Failed | State::Timeout => badge(Health::Problem, state.name()),
        State::Succeeded | State::Running => badge(Health::Good, state.name()),
        _ => html! { span.badge { (state.name()) } },
    }
}

fn trigger(trigger: &TriggerStatus) -> Markup {
    html! {
        div {
            span.faint { (trigger.name) " " }
            @if let Some(backlog) = trigger.backlog { strong { (backlog) } " waiting " }
            @if let Some(next) = &trigger.next_tick { "next at " (next) " " }
            @match trigger.state {
                TriggerState::Ready => {}
                TriggerState::Starting => { span.badge { "Starting" } }
                TriggerState::Unknown => { (badge(Health::Warning, "Unknown")) }
                TriggerState::Disconnected => { (badge(Health::Problem, "Disconnected")) }
                TriggerState::Refused => { (badge(Health::Problem, "Refused")) }
            }
        }
    }
}
