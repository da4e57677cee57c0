//! Chooses an endpoint. Every balancer passes over those that are failing or were tried, while others remain.

use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;
use portico_ir::Balancer;

use super::{Lease, Upstreams};
use crate::{http::headers::cookies, snapshot::Backend};

/// How many endpoints are looked at in search of one that is not failing.
const SEARCH: usize = 64;

/// What a consistent hash goes by. A request that lacks it is balanced by load.
pub(crate) fn hash(backend: &Backend, headers: Option<&HeaderMap>, client: Option<IpAddr>) -> Option<u64> {
    let digest = match &backend.settings().balancer {
        Balancer::HashHeader(name) => portico_ir::digest(headers?.get(&**name)?.as_bytes()),
        Balancer::HashCookie(name) => portico_ir::digest(cookies(headers?, name).next()?),
        Balancer::HashAddress => portico_ir::digest(&bits(client?).to_be_bytes()),
        _ => return None,
    };
    Some(digest as u64)
}

fn bits(address: IpAddr) -> u128 {
    match address.to_canonical() {
        IpAddr::V4(v4) => v4.to_bits().into(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

/// Rendezvous hashing: every replica ranks the endpoints alike, and losing one moves only its own clients.
fn affinity(hash: u64, endpoint: SocketAddr) -> u64 {
    let address = bits(endpoint.ip());
    [(address >> 64) as u64, address as u64, endpoint.port().into()]
        .into_iter()
        .fold(hash, |state, part| {
            let product = u128::from(state ^ part) * 0x9e37_79b9_7f4a_7c15;
            let folded = (product >> 64) as u64 ^ product as u64;
            (folded ^ (folded >> 31)).wrapping_mul(0xd6e8_feb8_6659_fd93)
        })
}

impl Upstreams {
    pub(super) fn lease(&self, backend: &Backend, address: SocketAddr) -> Lease {
        Lease::new(self.endpoint(backend, address), backend.settings().ejection)
    }

    pub fn pick(
        &self,
        backend: &Backend,
        addresses: &[SocketAddr],
        tried: &[SocketAddr],
        hash: Option<u64>,
    ) -> Option<Lease> {
        let count = addresses.len();
        if count < 2 {
            return Some(self.lease(backend, *addresses.first()?));
        }
        let judge = |at: usize| {
            let endpoint = self.endpoint(backend, addresses[at % count]);
            (
                (tried.contains(&endpoint.address), endpoint.is_failing()),
                at % count,
                endpoint,
            )
        };
        let is_sound = |faults| faults == (false, false);
        // The first sound one of these, or else the least bad.
        let search = |order: &mut dyn Iterator<Item = usize>| {
            let mut best = judge(order.next()?);
            while let Some(at) = (!is_sound(best.0)).then(|| order.next()).flatten() {
                best = std::cmp::min_by_key(best, judge(at), |(faults, ..)| *faults);
            }
            Some(best)
        };
        let from = |start: usize| search(&mut (start..).take(count.min(SEARCH)));
        let (_, _, endpoint) = match (&backend.settings().balancer, hash) {
            (_, Some(hash)) => {
                let rank = |at: &usize| affinity(hash, addresses[*at]);
                let below = |previous: &usize| (0..count).filter(|at| rank(at) < rank(previous)).max_by_key(rank);
                let mut next = (0..count).max_by_key(rank);
                let mut is_first = true;
                let ranked = std::iter::from_fn(|| {
                    next = if std::mem::take(&mut is_first) {
                        next
                    } else {
                        below(&next?)
                    };
                    next
                });
                search(&mut ranked.take(SEARCH))?
            }
            (Balancer::RoundRobin, _) => {
                let mut turns = self.turns.borrow_mut();
                let (next, is_used) = turns
                    .entry(backend.id)
                    .or_insert_with(|| (fastrand::usize(..count), true));
                let chosen = from(*next)?;
                (*next, *is_used) = (chosen.1 + 1, true);
                chosen
            }
            (Balancer::Random, _) => from(fastrand::usize(..count))?,
            _ => {
                let first = fastrand::usize(..count);
                let second = first + fastrand::usize(1..count);
                let better = std::cmp::min_by_key(judge(first), judge(second), |(faults, _, endpoint)| {
                    (*faults, endpoint.load())
                });
                if is_sound(better.0) { better } else { from(second)? }
            }
        };
        Some(Lease::new(endpoint, backend.settings().ejection))
    }
}
