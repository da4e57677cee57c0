//! Live requests, as server-sent events. Each event's data is JSON.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use portico_api::running::TailLine;
use portico_ir::tail::Filter;
use serde_json::{Value, json};
use tokio::{
    sync::{Semaphore, mpsc},
    task::JoinHandle,
    time::{sleep, timeout},
};

use crate::{pages, query::Query};

const MOST_TAILS: usize = 8;
/// These two bound what a browser has to draw. The proxies drop the rest, and say so.
const ROWS_AT_ONCE: usize = 100;
const PACE: Duration = Duration::from_millis(100);
const HEARTBEAT: Duration = Duration::from_secs(2);

/// Sends a Gateway's requests until the receiver is dropped, or says why it cannot.
pub type Tailer = Box<dyn Fn(Filter, mpsc::Sender<TailLine>) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

pub(crate) struct Tails {
    tailer: Tailer,
    places: Arc<Semaphore>,
}

struct Following {
    lines: mpsc::Receiver<TailLine>,
    task: JoinHandle<Result<(), String>>,
    /// With whether each is being watched.
    proxies: BTreeMap<String, bool>,
}

impl Following {
    fn update(&mut self, lines: &[TailLine]) -> Value {
        for line in lines {
            match line {
                TailLine::Watching { proxy } => self.proxies.insert(proxy.clone(), true),
                TailLine::NotWatching { proxy, .. } => self.proxies.insert(proxy.clone(), false),
                TailLine::Gone { proxy } => self.proxies.remove(proxy),
                _ => None,
            };
        }
        let watched = self.proxies.values().filter(|is_watched| **is_watched).count();
        let state = match (watched, self.proxies.len()) {
            (0, _) => "No proxy is being watched".into(),
            (1, 1) => "Live, from 1 proxy".into(),
            (_, all) if watched == all => format!("Live, from {all} proxies"),
            (_, all) => format!("Live, from only {watched} of {all} proxies"),
        };
        let is_whole = watched > 0 && watched == self.proxies.len();
        json!({"rows": pages::tail_rows(lines), "state": state, "isWhole": is_whole})
    }
}

impl Tails {
    pub fn new(tailer: Tailer) -> Self {
        Self {
            tailer,
            places: Arc::new(Semaphore::new(MOST_TAILS)),
        }
    }

    /// The events are `update`, with some rows of HTML or none, and `failed`, which is the last and has the cause.
    pub fn events(&self, query: &Query) -> BoxStream<'static, String> {
        match self.start(query) {
            Ok(following) => stream::unfold(Some(following), next_event).boxed(),
            Err(cause) => stream::iter([event("failed", cause.into())]).boxed(),
        }
    }

    fn start(&self, query: &Query) -> Result<Following, String> {
        let text = |name| query.given(name).map(String::from);
        let status = query.given("status").map(str::parse).transpose();
        let filter = Filter {
            gateway: text("gateway"),
            route: text("route"),
            host: text("host"),
            status: status.map_err(|advice| format!("For the status, {advice}."))?,
            ..Filter::default()
        };
        let place = self.places.clone().try_acquire_owned();
        let place = place.map_err(|_| "Too many pages of this console are watching requests.")?;
        let (sender, lines) = mpsc::channel(ROWS_AT_ONCE);
        let tail = (self.tailer)(filter, sender);
        // It outlives the stream by a moment, to clean up.
        let task = tokio::spawn(async move {
            let _place = place;
            tail.await
        });
        Ok(Following {
            lines,
            task,
            proxies: BTreeMap::new(),
        })
    }
}

async fn next_event(following: Option<Following>) -> Option<(String, Option<Following>)> {
    let mut following = following?;
    sleep(PACE).await;
    let mut lines = Vec::new();
    if timeout(HEARTBEAT, following.lines.recv_many(&mut lines, ROWS_AT_ONCE)).await == Ok(0) {
        let cause = following.task.await.ok().and_then(Result::err);
        return Some((event("failed", cause.unwrap_or("It has ended.".into()).into()), None));
    }
    Some((event("update", following.update(&lines)), Some(following)))
}

fn event(name: &str, data: Value) -> String {
    format!("event: {name}\ndata: {data}\n\n")
}
