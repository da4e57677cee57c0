//! The small pieces that several screens have.

use std::ops::Range;

use maud::{Markup, html};
use portico_api::ObjectKey;

use crate::{links::url_of, picture::Health, query::Query};

pub(super) const ROWS_PER_PAGE: usize = 50;

impl Health {
    pub(super) fn class(self) -> &'static str {
        match self {
            Self::Problem => "problem",
            Self::Warning => "warning",
            Self::Good => "good",
        }
    }
}

/// Its shape differs too, for those who cannot tell the colours apart.
pub(super) fn mark(health: Health) -> Markup {
    let label = match health {
        Health::Problem => "Has a problem",
        Health::Warning => "Has a warning",
        Health::Good => "No problem",
    };
    html! { span.mark.(health.class()) role="img" aria-label=(label) title=(label) {} }
}

pub(super) fn badge(health: Health, text: &str) -> Markup {
    html! { span.badge.(health.class()) { (text) } }
}

/// With its namespace in a fainter colour.
pub(super) fn name(key: &ObjectKey) -> Markup {
    html! {
        @if !key.name.namespace.is_empty() { span.faint { (key.name.namespace) "/" } wbr; }
        (key.name.name)
    }
}

pub(super) fn link(key: &ObjectKey) -> Markup {
    html! { a href=(url_of(key)) { (name(key)) } }
}

pub(super) fn link_with_kind(key: &ObjectKey) -> Markup {
    html! { span.faint { (key.kind.name()) " " } (link(key)) }
}

pub(super) fn empty(title: &str, advice: &str) -> Markup {
    html! { div.empty { strong { (title) } p { (with_code(advice)) } } }
}

pub(super) fn nothing_found() -> Markup {
    empty("Nothing matches", "Try fewer words, or another filter.")
}

/// For our own sentences, in which commands stand between backticks.
pub(super) fn with_code(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

/// A screen's title, and a form that narrows the screen as the user types.
pub(super) fn heading_with_filter(title: &str, query: &Query, more: Markup) -> Markup {
    html! {
        div.heading {
            h1 { (title) }
            form data-instant {
                input type="search" name="q" value=(query.get("q")) placeholder="Filter" aria-label="Filter"
                    autocomplete="off";
                (more)
            }
        }
    }
}

pub(super) fn table(columns: &[&str], rows: Markup) -> Markup {
    html! {
        div.card {
            table {
                thead { tr { @for column in columns { th scope="col" { (column) } } } }
                tbody { (rows) }
            }
        }
    }
}

/// A table of the items that are on the page that the query asks for.
pub(super) fn paged_table<T>(query: &Query, columns: &[&str], items: &[T], row: impl Fn(&T) -> Markup) -> Markup {
    if items.is_empty() {
        return nothing_found();
    }
    let window = query.window(items.len(), ROWS_PER_PAGE);
    html! {
        (table(columns, html! { @for item in &items[window.clone()] { (row(item)) } }))
        (pager(query, &window, items.len()))
    }
}

pub(super) fn pager(query: &Query, window: &Range<usize>, total: usize) -> Markup {
    let page = window.start / ROWS_PER_PAGE + 1;
    html! {
        @if total > ROWS_PER_PAGE {
            nav.pager aria-label="Pages" {
                span.faint { (window.start + 1) " to " (window.end) " of " (total) }
                @if page > 1 { a.button rel="prev" href=(query.with("page", &(page - 1).to_string())) { "Previous" } }
                @if window.end < total {
                    a.button rel="next" href=(query.with("page", &(page + 1).to_string())) { "Next" }
                }
            }
        }
    }
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    let ending = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// Our causes and fixes are written to follow a colon.
pub(super) fn sentence(text: &str) -> String {
    let mut characters = text.chars();
    let mut sentence: String = characters.next().into_iter().flat_map(char::to_uppercase).collect();
    let first_word = text.split(' ').next().unwrap_or_default();
    // A name or a value keeps its case.
    if !first_word.chars().all(|character| character.is_ascii_lowercase()) {
        return text.into();
    }
    sentence += characters.as_str();
    sentence
}
