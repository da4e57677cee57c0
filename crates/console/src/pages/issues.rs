//! A list of problems and warnings, each with its cause, its field and its fix.

use maud::{Markup, html};

use super::parts::{self, ROWS_PER_PAGE, link, link_with_kind, mark, sentence, with_code};
use crate::{picture::Issue, query::Query, state::View};

const ROUTES_NAMED: usize = 3;

pub(super) fn list(view: &View<'_>, query: &Query, issues: &[&Issue]) -> Markup {
    let window = query.window(issues.len(), ROWS_PER_PAGE);
    html! {
        ul.issues { @for issue in &issues[window.clone()] { (card(view, issue)) } }
        (parts::pager(query, &window, issues.len()))
    }
}

fn card(view: &View<'_>, issue: &Issue) -> Markup {
    let finding = &issue.finding;
    let entry = issue.object.as_ref().and_then(|key| view.entries.get(key));
    let place = issue.place.as_ref().or(entry.and_then(|entry| entry.place.as_ref()));
    html! {
        li.card.issue.(issue.health.class()) {
            div.subject {
                (mark(issue.health))
                span {
                    @if let Some(object) = &issue.object { (link_with_kind(object)) }
                    @if issue.object.is_some() && !issue.subject.is_empty() { span.faint { " › " } }
                    (issue.subject)
                }
                @if let Some(label) = &finding.label { span.label { (label) } }
            }
            p.cause { (sentence(&finding.cause)) }
            dl {
                @if finding.field.is_some() || place.is_some() {
                    dt { @if finding.field.is_some() { "Field" } @else { "File" } }
                    dd {
                        @if let Some(field) = &finding.field { code { (field) } " " }
                        @if let Some(place) = place { span.faint { (place.to_string()) } }
                    }
                }
                dt { "Fix" }
                dd { (with_code(&sentence(&finding.fix))) }
                @if !issue.routes.is_empty() {
                    dt { "Affects" }
                    dd {
                        @for (index, route) in issue.routes.iter().take(ROUTES_NAMED).enumerate() {
                            @if index > 0 { ", " }
                            (link(route))
                        }
                        @if issue.routes.len() > ROUTES_NAMED { " and " (issue.routes.len() - ROUTES_NAMED) " more" }
                    }
                }
            }
        }
    }
}
