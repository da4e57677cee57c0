//! The screens. Each is a function from the view and the query to HTML, which maud escapes.

mod certificates;
mod charts;
mod explain;
mod functions;
mod ingresses;
mod issues;
mod layout;
mod map;
mod object;
mod overview;
mod parts;
mod routes;
mod tail;

use http::{StatusCode, Uri};
use maud::Markup;

pub(crate) use self::tail::rows as tail_rows;
use crate::{links, query::Query, state::View};

pub(crate) struct Page {
    pub status: StatusCode,
    pub html: String,
}

/// One screen's part of a page.
#[derive(Default)]
struct Screen {
    title: String,
    /// What the user types into. It is left alone when the page is refreshed.
    controls: Markup,
    content: Markup,
}

pub(crate) fn render(view: View<'_>, uri: &Uri) -> Page {
    let query = Query::parse(uri.query());
    let screen = match uri.path() {
        "/" => Some(overview::screen(&view, &query)),
        "/map" => Some(map::screen(&view, &query)),
        "/routes" => Some(routes::screen(&view, &query)),
        "/tail" => Some(tail::screen(&view, &query)),
        "/explain" => Some(explain::screen(&view, &query)),
        "/certificates" => Some(certificates::screen(&view, &query)),
        "/functions" => Some(functions::screen(&view, &query)),
        "/ingresses" => Some(ingresses::screen(&view, &query)),
        // An object that does not exist has a page too, which follows it when it comes.
        path => links::object_at(path).map(|key| object::screen(&view, &query, &key)),
    };
    let status = if screen.is_some() {
        StatusCode::OK
    } else {
        StatusCode::NOT_FOUND
    };
    let screen = screen.unwrap_or_else(|| Screen {
        title: "Not found".into(),
        content: parts::empty(
            "There is no such page",
            "Choose a screen above, or search for an object.",
        ),
        ..Screen::default()
    });
    Page {
        status,
        html: layout::page(&view, uri.path(), screen).into_string(),
    }
}
