//! A backend, ready to be connected to.

use std::{
    net::SocketAddr,
    sync::{Arc, LazyLock, atomic::AtomicU32},
    time::Duration,
};

use portico_ir::{self as ir, BackendProtocol};
use smallvec::SmallVec;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use super::{Id, Lasting};
use crate::{
    error::Error,
    gate::{Gate, Gates},
    http::Session,
    limits,
    tls::Connector,
};

pub(crate) struct Backend {
    pub id: Id,
    pub protocol: BackendProtocol,
    pub tls: Option<Arc<Connector>>,
    pub spec: Arc<ir::Backend>,
    /// These two are copied from the spec, which saves a request two cache misses.
    pub addresses: SmallVec<[SocketAddr; 1]>,
    settings: Option<Arc<ir::BackendSettings>>,
    /// Stands for the endpoints, if some are names.
    pub query: Option<Id>,
    pub session: Option<Box<Session>>,
    capacity: Option<Arc<Capacity>>,
    pub gate: Option<Arc<Gate>>,
    /// How many requests each of the addresses has, if that is capped.
    pub seats: Box<[Arc<AtomicU32>]>,
}

/// Shared by all threads.
pub(crate) struct Capacity {
    active: Arc<Semaphore>,
    pending: Semaphore,
}

impl Backend {
    pub(super) fn new(
        id: Id,
        spec: &Arc<ir::Backend>,
        tls: Option<Arc<Connector>>,
        capacities: &mut Lasting<Capacity>,
    ) -> Option<Self> {
        let mut backend = Self::plain(id, spec.clone(), tls);
        if let Some(session) = &backend.settings().session {
            backend.session = Some(Session::new(session)?.into());
        }
        backend.capacity = backend.settings().capacity.map(|limit| {
            let make = || Capacity {
                active: Semaphore::new(limit.active as usize).into(),
                pending: Semaphore::new(limit.pending as usize),
            };
            capacities.get(id.with(limit), make)
        });
        Some(backend)
    }

    pub(super) fn open_gate(&mut self, gates: &Gates, seats: &mut Lasting<AtomicU32>) {
        let Some(scaling) = self.settings().scaling.clone() else {
            return;
        };
        let seat = |address: &SocketAddr| {
            seats.get(
                Id::digest(scaling.workload.as_bytes()).with(address),
                AtomicU32::default,
            )
        };
        self.seats = self
            .spec
            .endpoints
            .addresses
            .iter()
            .filter(|_| scaling.max_concurrency.is_some())
            .map(seat)
            .collect();
        self.gate = Some(gates.get(&scaling.workload));
    }

    /// A Service's own address, for Kubernetes to balance.
    pub fn direct(address: SocketAddr) -> Self {
        let (protocol, endpoints) = (
            BackendProtocol::SameHttp,
            ir::Endpoints {
                addresses: vec![address],
                ..Default::default()
            },
        );
        Self::plain(
            Id([0; 2]),
            ir::Backend {
                protocol,
                tls: None,
                endpoints,
                settings: None,
            }
            .into(),
            None,
        )
    }

    /// The same backend, for a health check that speaks another protocol.
    pub fn speaking(&self, protocol: BackendProtocol) -> Self {
        Self {
            protocol,
            ..Self::plain(self.id, self.spec.clone(), self.tls.clone())
        }
    }

    fn plain(id: Id, spec: Arc<ir::Backend>, tls: Option<Arc<Connector>>) -> Self {
        Self {
            id,
            protocol: spec.protocol,
            tls,
            addresses: spec.endpoints.addresses[..].into(),
            settings: spec.settings.clone(),
            query: (!spec.endpoints.names.is_empty()).then(|| id.with(&spec.endpoints)),
            spec,
            session: None,
            capacity: None,
            gate: None,
            seats: Box::default(),
        }
    }

    pub fn settings(&self) -> &ir::BackendSettings {
        static DEFAULT: LazyLock<ir::BackendSettings> = LazyLock::new(Default::default);
        self.settings.as_deref().unwrap_or(&DEFAULT)
    }

    pub fn connect_timeout(&self, default_ms: Option<u64>) -> Duration {
        self.settings()
            .timeouts
            .connect_ms
            .or(default_ms)
            .map_or(limits::CONNECT_TIMEOUT, Duration::from_millis)
    }

    /// `None` at once for a backend with no limit.
    pub async fn wait_for_turn(&self, deadline: Option<Instant>) -> Result<Option<OwnedSemaphorePermit>, Error> {
        let Some(Capacity { active, pending }) = self.capacity.as_deref() else {
            return Ok(None);
        };
        if let Ok(turn) = active.clone().try_acquire_owned() {
            return Ok(Some(turn));
        }
        let _place = pending.try_acquire().map_err(|_| Error::Overloaded)?;
        let deadline = deadline.unwrap_or_else(|| Instant::now() + limits::PENDING_TIMEOUT);
        let turn = Box::pin(timeout_at(deadline, active.clone().acquire_owned())).await;
        turn.ok().and_then(Result::ok).map(Some).ok_or(Error::Overloaded)
    }
}
