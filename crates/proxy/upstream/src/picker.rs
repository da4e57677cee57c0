//! Picks an endpoint for each attempt of a request or a connection: by session, activator and balancer.

use std::{
    cell::{Cell, RefCell},
    net::{IpAddr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use portico_http::{Error, RequestHead};
use portico_ir::{RouteTimeouts, SpiffeId};
use portico_net::{rarely, until};
use tokio::time::Instant;

use crate::{
    activator::{Candidates, Room, Ticket},
    backend::Backend,
    balance::{self, Choices},
    connector::{Connector, Way},
    delivery::Delivery,
    lease::Lease,
    preamble::Caller,
    upstreams::{Addresses, Upstreams},
};

#[derive(Clone, Copy, Default)]
pub struct PickOptions<'a> {
    /// For the whole request, to its response's last byte.
    pub deadline: Option<Instant>,
    /// The endpoint that a session is bound to.
    pub pinned: Option<SocketAddr>,
    /// For consistent hashing, as `request` is, and for a PROXY header.
    pub caller: Option<Caller>,
    pub request: Option<&'a RequestHead>,
    /// They take the place of the backend's.
    pub timeouts: RouteTimeouts,
    /// The listener's default.
    pub connect_timeout_ms: Option<u64>,
    /// Where each pick is noted, for logs and spans.
    pub attempts: Option<&'a Attempts>,
    /// Set if the backend is a sidecar's own application.
    pub delivery: Option<&'a Delivery>,
}

/// The attempts that were made to reach a backend.
#[derive(Default)]
pub struct Attempts {
    last_endpoint: Cell<Option<SocketAddr>>,
    last_identity: RefCell<Option<SpiffeId>>,
    count: Cell<u32>,
}

impl Attempts {
    pub fn last_endpoint(&self) -> Option<SocketAddr> {
        self.last_endpoint.get()
    }

    /// The one that the last endpoint had to show.
    pub fn last_identity(&self) -> Option<SpiffeId> {
        self.last_identity.borrow().clone()
    }

    pub fn note(&self, endpoint: SocketAddr, identity: Option<&SpiffeId>) {
        self.last_endpoint.set(Some(endpoint));
        self.last_identity.replace(identity.cloned());
        self.count.update(|count| count + 1);
    }

    pub fn retries(&self) -> u32 {
        self.count.get().saturating_sub(1)
    }
}

pub struct Picker<'a> {
    pub(crate) upstreams: &'a Upstreams,
    pub(crate) options: PickOptions<'a>,
    backend: &'a Backend,
    /// Set if the backend scales with demand.
    activation: Option<Box<Activation>>,
    tried: Vec<SocketAddr>,
    /// How many endpoints the last pick could choose from.
    choices: usize,
}

/// A request's way to a workload that scales.
struct Activation {
    ticket: Box<Ticket>,
    /// The backend as it was when the request last looked, since its endpoints are what it waits for.
    backend: Option<Arc<Backend>>,
    /// `None` while the request must wait.
    room: Option<Room>,
}

impl<'a> Picker<'a> {
    pub fn new(upstreams: &'a Upstreams, backend: &'a Backend, options: PickOptions<'a>) -> Self {
        let activation = backend.workload.as_ref().map(|workload| {
            Box::new(Activation {
                ticket: Box::new(Ticket::new(workload)),
                backend: None,
                room: None,
            })
        });
        Self {
            upstreams,
            options,
            backend,
            activation,
            tried: Vec::new(),
            choices: 0,
        }
    }

    /// For a caller that can hold nothing back, such as UDP. It never waits for a workload or for a permit.
    pub async fn pick_now(upstreams: &Upstreams, backend: &Backend, client: IpAddr) -> Result<Lease, Error> {
        let addresses = upstreams.healthy_addresses(backend).await;
        let choices = Choices {
            endpoints: &upstreams.endpoints,
            backend,
            addresses: &addresses,
            tried: &[],
        };
        let endpoint = upstreams
            .balancer
            .choose(&choices, balance::hash_of(backend, None, Some(client)));
        Ok(Lease::new(
            endpoint.ok_or(Error::NoEndpoints)?,
            backend.settings().ejection,
        ))
    }

    pub(crate) fn backend(&self) -> &Backend {
        match self.activation.as_deref() {
            Some(Activation {
                backend: Some(latest), ..
            }) => latest,
            _ => self.backend,
        }
    }

    /// It may wait: for a workload to start, for DNS, and for room under the backend's limit.
    pub async fn pick(&mut self) -> Result<Lease, Error> {
        let room = match &mut self.activation {
            None => Room::Anywhere,
            Some(activation) => rarely(|| activation.wait(self.upstreams, self.backend, &self.options)).await?,
        };
        let backend = self.backend();
        let addresses = match &room {
            Room::Anywhere => {
                let finding = pin!(self.upstreams.healthy_addresses(backend));
                let found = until(self.options.deadline, finding).await;
                found.ok_or(Error::RequestTimeout)?
            }
            Room::On(address) => Addresses::Listed(std::slice::from_ref(address)),
        };
        let permit = backend.acquire_permit(self.options.deadline).await?;

        let endpoints = &self.upstreams.endpoints;
        let endpoint = match self.options.pinned {
            Some(pinned)
                if self.tried.is_empty()
                    && room == Room::Anywhere
                    && !endpoints.get(backend, pinned).has_vanished.get() =>
            {
                endpoints.get(backend, pinned)
            }
            _ => {
                let other_family = self.untried_of_other_family(&addresses);
                let choices = Choices {
                    endpoints,
                    backend,
                    addresses: if other_family.is_empty() {
                        &addresses
                    } else {
                        &other_family
                    },
                    tried: &self.tried,
                };
                let client = self.options.caller.map(|caller| caller.address.ip());
                let hash = balance::hash_of(backend, self.options.request, client);
                self.upstreams
                    .balancer
                    .choose(&choices, hash)
                    .ok_or(Error::NoEndpoints)?
            }
        };
        let mut lease = Lease::new(endpoint, backend.settings().ejection);
        lease.permit = permit;
        lease.has_alternatives = addresses.len() > 1;
        lease.idle_timeout_ms = self.options.timeouts.idle_ms.or(backend.settings().idle_timeout_ms);
        if let Some(attempts) = self.options.attempts {
            attempts.note(lease.address(), backend.identity_of(lease.address()));
        }
        self.choices = addresses.len();
        Ok(lease)
    }

    /// When one of a name's addresses has failed, it may be its whole family that does not work from here.
    fn untried_of_other_family(&self, addresses: &[SocketAddr]) -> Vec<SocketAddr> {
        let (Some(last), Some(_)) = (self.tried.last(), self.backend().dns_query) else {
            return Vec::new();
        };
        let is_wanted = |address: &SocketAddr| address.is_ipv4() != last.is_ipv4() && !self.tried.contains(address);
        addresses.iter().copied().filter(is_wanted).collect()
    }

    /// Has later picks pass over this endpoint, while there are others.
    pub(crate) fn avoid(&mut self, address: SocketAddr) {
        if !self.tried.contains(&address) {
            self.tried.push(address);
        }
    }

    pub(crate) fn tried(&self) -> usize {
        self.tried.len()
    }

    pub(crate) fn has_untried(&self) -> bool {
        self.tried.len() < self.choices
    }

    /// A pod that has just started, or is just stopping, may refuse. If the backend scales, this has the next pick
    /// wait for it again, and returns true.
    pub(crate) fn wait_again(&mut self) -> bool {
        let Some(activation) = &mut self.activation else {
            return false;
        };
        let Some(room) = activation.room.take() else {
            return false;
        };
        activation.ticket.refused(room);
        self.tried.clear();
        true
    }

    /// Leaves the request's demand with the lease that serves it.
    pub(crate) fn settle(&mut self, lease: &mut Lease) {
        if let Some(activation) = self.activation.take() {
            lease.ticket = Some(activation.ticket);
        }
    }

    pub(crate) fn connector(&self, address: SocketAddr) -> Connector<'_> {
        let backend = self.backend();
        let timeout = match self.options.timeouts.connect_ms {
            Some(millis) => Duration::from_millis(millis.into()),
            None => backend.connect_timeout(self.options.connect_timeout_ms),
        };
        let mut connector = self.upstreams.connector(backend, address, self.options.caller, timeout);
        if let Some(delivery) = self.options.delivery {
            connector.way = Way::Delivery(delivery);
        }
        connector
    }
}

impl Activation {
    async fn wait(
        &mut self,
        upstreams: &Upstreams,
        original: &Backend,
        options: &PickOptions<'_>,
    ) -> Result<Room, Error> {
        loop {
            if let Some(room) = self.room {
                return Ok(room);
            }
            if let Some(latest) = upstreams.backend(original.id) {
                self.backend = Some(latest);
            }
            let backend = self.backend.as_deref().unwrap_or(original);
            let Some(scaling) = &backend.settings().scaling else {
                // It has stopped scaling meanwhile.
                self.ticket.leave_queue();
                return Ok(Room::Anywhere);
            };
            let failing = upstreams.failing(backend).unwrap_or_default();
            let candidates = Candidates {
                backend: backend.id,
                scaling,
                addresses: &backend.addresses,
                concurrency: &backend.concurrency,
                has_names: backend.dns_query.is_some(),
                failing: &failing,
                pinned: options.pinned,
            };
            self.room = self.ticket.try_enter(&candidates, options.deadline).await?;
        }
    }
}
