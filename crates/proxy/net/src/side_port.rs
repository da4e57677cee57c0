//! Accepts connections for a port that is not a listener's: the admin port, the config server, the webhook or the console.
//!
//! Any pod can reach these. Their connections are bounded, so the port must not wait politely for places that someone
//! is sitting on: when it is full, the oldest connection of the peer that has most gives way.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use foldhash::HashMap;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

/// A real client speaks as soon as it has connected.
const GRACE_FOR_SILENCE: Duration = Duration::from_millis(50);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    /// How long a connection that has spoken is safe from having to give way.
    pub grace: Duration,
    /// For a connection's first byte.
    pub silence: Duration,
}

/// A connection's place. Once it is dropped, the connection no longer counts, and never has to give way.
pub struct Place {
    number: u64,
    places: Arc<Places>,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.places.lock().remove(&self.number);
    }
}

/// By their numbers, so the oldest is the first.
#[derive(Default)]
struct Places(Mutex<BTreeMap<u64, Occupant>>);

struct Occupant {
    peer: IpAddr,
    since: Instant,
    has_spoken: bool,
    evict: oneshot::Sender<()>,
}

impl Places {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, Occupant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether there is a free place afterwards.
    fn make_room(&self, limits: Limits) -> bool {
        let mut occupants = self.lock();
        if occupants.len() < limits.connections {
            return true;
        }
        let Some(evicted) = choose(&occupants, limits).and_then(|number| occupants.remove(&number)) else {
            return false;
        };
        let _ = evicted.evict.send(());
        true
    }
}

fn choose(occupants: &BTreeMap<u64, Occupant>, limits: Limits) -> Option<u64> {
    let mut counts = HashMap::<IpAddr, usize>::default();
    for occupant in occupants.values() {
        *counts.entry(occupant.peer).or_default() += 1;
    }
    let most = counts.values().copied().max()?;
    // When many peers have one connection each, the port is only busy, and the newcomers can wait.
    let is_hogged = most > limits.connections / 8;
    let has_overstayed = |occupant: &Occupant| {
        if occupant.has_spoken {
            is_hogged && occupant.since.elapsed() >= limits.grace
        } else {
            occupant.since.elapsed() >= GRACE_FOR_SILENCE
        }
    };
    let is_candidate = |occupant: &Occupant| !is_hogged || counts[&occupant.peer] == most;
    let (number, _) = occupants
        .iter()
        .find(|(_, occupant)| is_candidate(occupant) && has_overstayed(occupant))?;
    Some(*number)
}

pub async fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    match TcpListener::bind(address).await {
        // The host has no IPv6.
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    }
}

/// For a connection that may carry a stream, and so has no deadline. It ends when its peer takes nothing for a minute.
pub fn limit_stalls(socket: &TcpStream) {
    let _ = socket2::SockRef::from(socket).set_tcp_user_timeout(Some(Duration::from_secs(60)));
}

/// Runs `serve` in a task of its own for each connection, once that has sent something.
pub async fn serve<F>(
    listener: TcpListener,
    limits: Limits,
    serve: impl Fn(TcpStream, SocketAddr, Place) -> F + Send + Sync + 'static,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let places = Arc::new(Places::default());
    let serve = Arc::new(serve);
    for number in 0.. {
        let Ok((socket, peer)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        while !places.make_room(limits) {
            sleep(RETRY_INTERVAL).await;
        }
        let (evict, evicted) = oneshot::channel();
        let occupant = Occupant {
            peer: peer.ip(),
            since: Instant::now(),
            has_spoken: false,
            evict,
        };
        places.lock().insert(number, occupant);
        let place = Place {
            number,
            places: places.clone(),
        };
        let serve = serve.clone();
        let serving = async move {
            if let Ok(Ok(())) = timeout(limits.silence, socket.readable()).await {
                if let Some(occupant) = place.places.lock().get_mut(&number) {
                    occupant.has_spoken = true;
                }
                serve(socket, peer, place).await;
            }
        };
        tokio::spawn(async move {
            tokio::select! {
                () = serving => {}
                Ok(()) = evicted => {}
            }
        });
    }
}
