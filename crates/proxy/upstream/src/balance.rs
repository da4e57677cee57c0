//! Chooses among a backend's endpoints. Every balancer passes over those that are failing or were tried, while others
//! remain. It leaves the proxy's own node or zone only if none is sound there.

use std::{
    borrow::Cow,
    cell::RefCell,
    iter,
    net::{IpAddr, SocketAddr},
    rc::Rc,
};

use foldhash::HashMap;
use http::HeaderName;
use portico_http::RequestHead;
use portico_ir as ir;
use portico_net::Id;

use crate::{
    backend::Backend,
    endpoint::{Endpoint, Endpoints},
};

/// How many endpoints are looked at in search of one that is not failing.
const SEARCH_LIMIT: usize = 64;

/// One thread's balancing state.
#[derive(Default)]
pub(crate) struct Balancer {
    /// By backend, and by the number of endpoints, which tells its nearby ones from all of them.
    round_robins: RefCell<HashMap<(Id, usize), RoundRobin>>,
}

struct RoundRobin {
    next: usize,
    is_used: bool,
}

/// What one attempt may choose from.
pub(crate) struct Choices<'a> {
    pub endpoints: &'a Endpoints,
    pub backend: &'a Backend,
    pub addresses: &'a [SocketAddr],
    pub tried: &'a [SocketAddr],
}

struct Candidate {
    index: usize,
    endpoint: Rc<Endpoint>,
    faults: Faults,
}

/// The least is the best. Having been tried is the worse fault.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Faults {
    was_tried: bool,
    is_failing: bool,
    /// It is new, and this request is not of its share.
    is_warming_up: bool,
}

impl Candidate {
    fn is_sound(&self) -> bool {
        self.faults == Faults::default()
    }
}

impl Balancer {
    /// `hash` is what [`hash_of`] gave for the request.
    pub fn choose(&self, choices: &Choices<'_>, hash: Option<u64>) -> Option<Rc<Endpoint>> {
        if choices.addresses.len() < 2 {
            return Some(choices.endpoints.get(choices.backend, *choices.addresses.first()?));
        }
        if choices.backend.has_nearby
            && let Some(nearby) = self.choose_nearby(choices, hash)
        {
            return Some(nearby);
        }
        self.best(choices, hash).map(|candidate| candidate.endpoint)
    }

    fn choose_nearby(&self, choices: &Choices<'_>, hash: Option<u64>) -> Option<Rc<Endpoint>> {
        for tier in &choices.backend.spec.endpoints.nearby {
            let mut addresses = Cow::from(tier);
            // Health checks have taken some out.
            if choices.addresses.len() < choices.backend.addresses.len() {
                addresses
                    .to_mut()
                    .retain(|address| choices.addresses.binary_search(address).is_ok());
            }
            let within = Choices {
                addresses: &addresses,
                ..*choices
            };
            if let Some(candidate) = self.best(&within, hash)
                && candidate.is_sound()
            {
                return Some(candidate.endpoint);
            }
        }
        None
    }

    fn best(&self, choices: &Choices<'_>, hash: Option<u64>) -> Option<Candidate> {
        let count = choices.addresses.len();
        match (&choices.backend.settings().balancer, hash) {
            _ if count < 2 => choices.first_sound_from(0),
            (_, Some(hash)) => choices.by_hash(hash),
            (ir::Balancer::RoundRobin, None) => self.next_in_turn(choices),
            (ir::Balancer::Random, None) => choices.first_sound_from(fastrand::usize(..count)),
            (_, None) => choices.less_busy_of_two(),
        }
    }

    fn next_in_turn(&self, choices: &Choices<'_>) -> Option<Candidate> {
        let mut round_robins = self.round_robins.borrow_mut();
        let start = || RoundRobin {
            next: fastrand::usize(..choices.addresses.len()),
            is_used: true,
        };
        let round_robin = round_robins
            .entry((choices.backend.id, choices.addresses.len()))
            .or_insert_with(start);
        let chosen = choices.first_sound_from(round_robin.next)?;
        *round_robin = RoundRobin {
            next: chosen.index + 1,
            is_used: true,
        };
        Some(chosen)
    }

    pub fn sweep(&self) {
        let mut round_robins = self.round_robins.borrow_mut();
        round_robins.retain(|_, round_robin| round_robin.is_used);
        for round_robin in round_robins.values_mut() {
            round_robin.is_used = false;
        }
    }
}

impl Choices<'_> {
    /// The index wraps around.
    fn candidate(&self, index: usize) -> Candidate {
        let index = index % self.addresses.len();
        let endpoint = self.endpoints.get(self.backend, self.addresses[index]);
        let slow_start = self.backend.slow_start.as_deref();
        let faults = Faults {
            was_tried: self.tried.contains(&endpoint.address),
            is_failing: endpoint.must_be_passed_over(),
            is_warming_up: slow_start.is_some_and(|slow_start| slow_start.passes_over(endpoint.address)),
        };
        Candidate {
            index,
            endpoint,
            faults,
        }
    }

    /// The first sound one in this order, or else the least bad.
    fn first_sound(&self, order: impl Iterator<Item = usize>) -> Option<Candidate> {
        let mut best: Option<Candidate> = None;
        for index in order.take(self.addresses.len().min(SEARCH_LIMIT)) {
            let candidate = self.candidate(index);
            if candidate.is_sound() {
                return Some(candidate);
            }
            if best.as_ref().is_none_or(|best| candidate.faults < best.faults) {
                best = Some(candidate);
            }
        }
        best
    }

    fn first_sound_from(&self, start: usize) -> Option<Candidate> {
        self.first_sound(start..)
    }

    fn less_busy_of_two(&self) -> Option<Candidate> {
        let count = self.addresses.len();
        let first = fastrand::usize(..count);
        let second = first + fastrand::usize(1..count);
        let badness = |candidate: &Candidate| (candidate.faults, candidate.endpoint.load.get());
        let better = std::cmp::min_by_key(self.candidate(first), self.candidate(second), badness);
        if better.is_sound() {
            Some(better)
        } else {
            self.first_sound_from(second)
        }
    }

    /// Rendezvous hashing: every replica ranks the endpoints alike, and losing one moves only its own clients.
    fn by_hash(&self, hash: u64) -> Option<Candidate> {
        let rank = |index: &usize| affinity(hash, self.addresses[*index]);
        let indices = || 0..self.addresses.len();
        // The highest is nearly always taken, so the rest are not sorted ahead of time.
        let next_below = |above: &usize| indices().filter(|index| rank(index) < rank(above)).max_by_key(rank);
        self.first_sound(iter::successors(indices().max_by_key(rank), next_below))
    }
}

/// What a consistent hash goes by. A request that lacks it is balanced by load.
pub(crate) fn hash_of(backend: &Backend, request: Option<&RequestHead>, client: Option<IpAddr>) -> Option<u64> {
    let digest = match &backend.settings().balancer {
        ir::Balancer::HashHeader(name) => ir::digest(request?.fields.get(&name.parse::<HeaderName>().ok()?)?),
        ir::Balancer::HashCookie(name) => ir::digest(request?.fields.cookies(name).next()?),
        ir::Balancer::HashQuery(name) => {
            let mut parameters = form_urlencoded::parse(request?.target.query()?);
            let (_, value) = parameters.find(|(given, _)| **given == **name)?;
            ir::digest(value.as_bytes())
        }
        ir::Balancer::HashUri => ir::digest(request?.target.as_bytes()),
        ir::Balancer::HashAddress => ir::digest(&bits(client?).to_be_bytes()),
        ir::Balancer::LeastRequest | ir::Balancer::RoundRobin | ir::Balancer::Random => return None,
    };
    Some(digest as u64)
}

fn bits(address: IpAddr) -> u128 {
    match address.to_canonical() {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

/// It must stay the same in every release, or an upgrade would move clients.
fn affinity(hash: u64, endpoint: SocketAddr) -> u64 {
    let address = bits(endpoint.ip());
    let mut state = hash;
    for part in [(address >> 64) as u64, address as u64, endpoint.port().into()] {
        let product = u128::from(state ^ part) * 0x9e37_79b9_7f4a_7c15;
        let folded = (product >> 64) as u64 ^ product as u64;
        state = (folded ^ (folded >> 31)).wrapping_mul(0xd6e8_feb8_6659_fd93);
    }
    state
}
