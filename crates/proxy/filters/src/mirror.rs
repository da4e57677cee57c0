//! RequestMirror. The copy runs in a task of its own, and is abandoned rather than waited for.

use std::{cell::Cell, future::poll_fn, rc::Rc, sync::Arc};

use http::header::{CONNECTION, UPGRADE};
use portico_http::{Error, RequestBody, RequestHead};
use portico_ir::{self as ir, Name};
use portico_net::{
    Id,
    budget::{self, Charge, Pressure},
    limits,
};
use portico_upstream::{self as upstream, Backend, ForwardOptions, Upstreams};
use tokio::{sync::Notify, time::Instant};

use crate::{
    Counters, FilterContext, Phase,
    context::MirrorCopy,
    declaration::{Declaration, Declare, DryRun, Levels},
};

pub(crate) struct Mirror {
    backend: Id,
    backend_name: Name,
    numerator: u32,
    denominator: u32,
}

impl Declare for Mirror {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "RequestMirror",
            phase: Phase::Route,
            levels: Levels::EveryOneRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Skip,
        }
    }

    fn describe(&self) -> String {
        format!(
            "{} of {} to {}",
            self.numerator,
            self.denominator,
            ir::service_of(&self.backend_name)
        )
    }
}

impl Mirror {
    pub fn new(gateway: &str, spec: &ir::Mirror) -> Self {
        Self {
            backend: Id::of(gateway, &spec.backend),
            backend_name: spec.backend.clone(),
            numerator: spec.numerator,
            denominator: spec.denominator.max(1),
        }
    }

    /// Copies its share of the requests. The chain has the copies sent.
    pub fn copy(&self, context: &mut FilterContext<'_>) {
        if fastrand::u32(..self.denominator) >= self.numerator {
            return;
        }
        let mut head = context.head.clone();
        head.fields.remove(&CONNECTION);
        head.fields.remove(&UPGRADE);
        let backend = context.routing.backends.get(self.backend).cloned();
        context.mirror_copies.push(MirrorCopy {
            backend,
            head,
            body: context.body.mirror(),
        });
    }
}

/// One thread's mirrored requests.
#[derive(Clone)]
pub(crate) struct Mirrors {
    upstreams: Rc<Upstreams>,
    counters: Arc<Counters>,
    running: Rc<Cell<usize>>,
    abandoned: Rc<Notify>,
}

impl Mirrors {
    pub fn new(upstreams: Rc<Upstreams>, counters: Arc<Counters>) -> Self {
        Self {
            upstreams,
            counters,
            running: Rc::default(),
            abandoned: Rc::default(),
        }
    }

    pub fn send_all(&self, copies: &mut Vec<MirrorCopy>) {
        for copy in copies.drain(..) {
            match copy.backend {
                Some(backend) if self.has_room() => {
                    self.running.update(|count| count + 1);
                    tokio::task::spawn_local(self.clone().run(backend, copy.head, copy.body));
                }
                _ => self.counters.mirrors_dropped.increment(),
            }
        }
    }

    fn has_room(&self) -> bool {
        self.running.get() < limits::MIRRORS && budget::memory_pressure().max(budget::file_pressure()) == Pressure::Low
    }

    pub fn abandon_all(&self) {
        self.abandoned.notify_waiters();
    }

    async fn run(self, backend: Arc<Backend>, head: RequestHead, body: RequestBody) {
        let _charge = Charge::unowned(limits::REQUEST_BYTES + head.footprint());
        let is_sent = tokio::select! {
            outcome = self.send(&backend, &head, &body) => outcome.is_ok(),
            () = self.abandoned.notified() => false,
        };
        if !is_sent {
            self.counters.mirrors_dropped.increment();
        }
        self.running.update(|count| count - 1);
    }

    async fn send(&self, backend: &Backend, head: &RequestHead, body: &RequestBody) -> Result<(), Error> {
        let deadline = Some(Instant::now() + limits::MIRROR_TIMEOUT);
        let mut response = upstream::send(
            &self.upstreams,
            backend,
            head,
            body,
            deadline,
            &ForwardOptions::default(),
        )
        .await?;
        // Reading the response lets its connection be used again.
        while poll_fn(|cx| response.exchange.poll_chunk(cx)).await?.is_some() {}
        poll_fn(|cx| response.exchange.poll_finish_upload(cx)).await
    }
}
