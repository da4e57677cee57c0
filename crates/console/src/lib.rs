//! The web console: read-only pages about a config, its problems and its traffic.
//!
//! It reads nothing itself. Its owner sends it [`Update`]s, from files or from a cluster. Every page is rendered here,
//! and `assets/console.js` fetches the open one again twice a second.

// Each uses only those above it.
mod history;
mod hosts;
mod links;
mod picture;
mod query;
mod state;

mod pages;
mod server;
mod tail;

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use http::Uri;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot, watch},
};

pub use self::{
    hosts::is_local_host,
    state::{Config, Entry, Origin, Update},
    tail::Tailer,
};
use self::{pages::Page, state::State};

/// The proxies are asked for this long after the last page, so that the charts survive a short look elsewhere.
const ATTENTION: Duration = Duration::from_secs(300);
const WAITING_MESSAGES: usize = 64;

pub struct Options {
    pub origin: Origin,
    /// The names that a request may have as its host, beside `localhost` and IP addresses.
    pub hosts: Vec<String>,
    /// `None` if there are no proxies to watch.
    pub tailer: Option<Tailer>,
}

enum Message {
    Update(Update),
    Render(Uri, oneshot::Sender<Page>),
}

#[derive(Clone)]
pub struct Console {
    messages: mpsc::Sender<Message>,
    last_view: watch::Receiver<Option<Instant>>,
}

impl Console {
    pub fn start(listener: TcpListener, options: Options) -> io::Result<Self> {
        let (messages, inbox) = mpsc::channel(WAITING_MESSAGES);
        let (views, last_view) = watch::channel(None);
        let origin = options.origin;
        // Translating a large config takes a while, and its result cannot move between threads.
        std::thread::Builder::new()
            .name("console".into())
            .spawn(move || run(State::new(origin), inbox, &views))?;
        let server = server::Server::new(messages.clone(), options.hosts, options.tailer);
        tokio::spawn(Arc::new(server).serve(listener));
        Ok(Self { messages, last_view })
    }

    pub async fn update(&self, update: Update) {
        let _ = self.messages.send(Message::Update(update)).await;
    }

    /// Returns at once if someone has had a page open lately.
    pub async fn until_viewed(&self) {
        let _ = self.last_view.clone().wait_for(is_recent).await;
    }
}

fn is_recent(view: &Option<Instant>) -> bool {
    view.is_some_and(|time| time.elapsed() < ATTENTION)
}

fn run(mut state: State, mut inbox: mpsc::Receiver<Message>, views: &watch::Sender<Option<Instant>>) {
    while let Some(message) = inbox.blocking_recv() {
        match message {
            Message::Update(update) => state.apply(update),
            Message::Render(_, reply) if reply.is_closed() => {}
            Message::Render(uri, reply) => {
                if !is_recent(&views.send_replace(Some(Instant::now()))) {
                    state.forget_proxies();
                }
                let _ = reply.send(pages::render(state.view(), &uri));
            }
        }
    }
}
