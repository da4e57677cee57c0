//! What every page has around its screen. The elements with `data-live` are the ones that are refreshed.

use maud::{DOCTYPE, Markup, html};

use super::{Screen, parts::with_code};
use crate::{
    picture::Health,
    state::{Origin, View},
};

const SCREENS: [(&str, &str); 8] = [
    ("/", "Overview"),
    ("/map", "Map"),
    ("/routes", "Routes"),
    ("/tail", "Requests"),
    ("/explain", "Explain"),
    ("/certificates", "Certificates"),
    ("/functions", "Functions"),
    ("/ingresses", "Ingresses"),
];

pub(super) fn page(view: &View<'_>, path: &str, screen: Screen) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (screen.title) " · Portico" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                script src="/console.js" {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                (header(view, path))
                div #offline .banner.problem role="alert" hidden {
                    strong { "The console does not answer. " }
                    "What you see is out of date. This page keeps trying."
                }
                div #banners data-live role="status" { (banners(view)) }
                main #main tabindex="-1" {
                    (screen.controls)
                    div #content data-live .stale[view.outage.is_some()] { (screen.content) }
                }
            }
        }
    }
}

fn header(view: &View<'_>, path: &str) -> Markup {
    let problems = view.picture.count(Health::Problem);
    let origin = match view.origin {
        Origin::Cluster => "Cluster",
        Origin::Files { name, .. } => name,
    };
    html! {
        header {
            div.bar {
                a.brand href="/" { img src="/icon.svg" alt="" width="26" height="26"; "Portico" }
                span.origin title=(origin) { (origin) }
                form role="search" action="/map" {
                    input #search type="search" name="q" placeholder="Search ( / )" aria-label="Search all objects"
                        autocomplete="off";
                }
                button #theme .quiet type="button" aria-label="Switch between the light and the dark theme" { "◐" }
            }
            nav #screens data-live aria-label="Screens" {
                @for (url, name) in SCREENS {
                    a href=(url) aria-current=[(url == path).then_some("page")] {
                        (name)
                        @if url == "/" && problems > 0 { span.count { (problems) } }
                    }
                }
            }
        }
    }
}

fn banners(view: &View<'_>) -> Markup {
    html! {
        @if let Some(outage) = view.outage {
            div.banner.problem { strong { "What you see may be out of date. " } (with_code(outage)) }
        } @else {
            @for warning in &view.warnings {
                div.banner.warning { strong { "Not everything could be read: " } (warning) }
            }
        }
    }
}
