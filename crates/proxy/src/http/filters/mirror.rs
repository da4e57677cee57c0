//! RequestMirror. The copy runs in a task of its own, and is abandoned rather than waited for.

use std::future::poll_fn;

use http::header::{CONNECTION, UPGRADE};
use portico_ir as ir;
use tokio::time::Instant;

use super::Call;
use crate::{
    error::Error,
    limits,
    snapshot::Id,
    upstream::{self, Policy},
};

pub(super) struct Mirror {
    backend: Id,
    numerator: u32,
    denominator: u32,
}

impl Mirror {
    pub fn new(gateway: &str, spec: &ir::Mirror) -> Self {
        Self {
            backend: Id::of(gateway, &spec.backend),
            numerator: spec.numerator,
            denominator: spec.denominator.max(1),
        }
    }

    pub fn start(&self, call: &Call) {
        if fastrand::u32(..self.denominator) >= self.numerator {
            return;
        }
        let worker = call.client.worker.clone();
        let Some(backend) = call
            .snapshot
            .backend(self.backend)
            .filter(|_| worker.mirrors.get() < limits::MIRRORS)
            .cloned()
        else {
            return worker.counters.mirrors_dropped.increment();
        };
        let (mut head, body) = (call.head.clone(), call.body.mirror());
        [CONNECTION, UPGRADE]
            .iter()
            .for_each(|name| drop(head.headers.remove(name)));
        worker.mirrors.update(|count| count + 1);
        tokio::task::spawn_local(async move {
            let policy = Policy {
                deadline: Some(Instant::now() + limits::MIRROR_TIMEOUT),
                ..Policy::default()
            };
            let mirrored = async {
                let mut exchange = upstream::send(&worker, &backend, &head, &body, &policy)
                    .await?
                    .into_body();
                while poll_fn(|cx| exchange.poll_frame(cx)).await?.is_some() {}
                Ok::<_, Error>(())
            };
            if mirrored.await.is_err() {
                worker.counters.mirrors_dropped.increment();
            }
            worker.mirrors.update(|count| count - 1);
        });
    }
}
