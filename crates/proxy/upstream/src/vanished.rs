//! Finds an endpoint whose node has died or is cut off. Nothing refuses or resets then, and Kubernetes needs most of a
//! minute to notice.
//!
//! It goes by the endpoint's kernel, which answers even for a process that is slow. Such an endpoint is passed over
//! until a connection of our own gets an answer, so that no request has to find out.

use std::{
    io,
    pin::pin,
    rc::{Rc, Weak},
    time::Duration,
};

use portico_http::Error;
use portico_net::{roughly_now, socket, tcp_info::Ends, until};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::{Lease, endpoint::Endpoint, failures};

/// Between two looks at a request that has no answer, and between two tries to connect.
const PERIOD: Duration = Duration::from_secs(1);
/// It allows for one packet that is lost.
const SLOW_CONNECT: Duration = Duration::from_millis(1500);
/// On a near network these take 0.6 and 3 seconds. They take longer on a far one, as they should.
const SUSPECT_RETRANSMISSIONS: u8 = 2;
const FATAL_RETRANSMISSIONS: u8 = 4;

/// Watches one request until its response begins.
pub(crate) struct Watch {
    pub next_look: Instant,
    period: Duration,
}

impl Watch {
    /// `None` if there is no other endpoint to use instead.
    pub fn begin(lease: &Lease) -> Option<Self> {
        lease.has_alternatives.then(|| Self {
            next_look: roughly_now() + PERIOD,
            period: PERIOD,
        })
    }

    /// Fails if the request must be given up.
    #[cold]
    pub fn look(&mut self, lease: &Lease, connection: Option<Ends>) -> Result<(), Error> {
        let retransmissions = connection.and_then(Ends::retransmissions).unwrap_or(0);
        if retransmissions >= SUSPECT_RETRANSMISSIONS {
            pass_over(&lease.endpoint);
        }
        if retransmissions >= FATAL_RETRANSMISSIONS {
            return Err(Error::BackendReset);
        }
        // A long poll is looked at less and less often.
        self.period = if retransmissions == 0 { self.period * 2 } else { PERIOD };
        self.next_look = Instant::now() + self.period;
        Ok(())
    }
}

/// While this takes long, other requests go elsewhere.
pub(crate) async fn watch_connecting<T>(lease: &Lease, connecting: impl Future<Output = T>) -> T {
    let mut connecting = pin!(connecting);
    let slow_at = lease.has_alternatives.then(|| Instant::now() + SLOW_CONNECT);
    if let Some(outcome) = until(slow_at, connecting.as_mut()).await {
        return outcome;
    }
    pass_over(&lease.endpoint);
    connecting.await
}

fn pass_over(endpoint: &Rc<Endpoint>) {
    if !endpoint.has_vanished.replace(true) {
        endpoint.pools.close_idle();
        tokio::task::spawn_local(await_return(Rc::downgrade(endpoint)));
    }
}

/// It ends early if the endpoint is forgotten, as one is that no backend has had for a while.
async fn await_return(endpoint: Weak<Endpoint>) {
    while let Some(address) = endpoint.upgrade().map(|endpoint| endpoint.address) {
        let next_try = Instant::now() + PERIOD;
        let has_answered = match timeout_at(next_try, socket::connect_tcp(address)).await {
            Ok(Ok(_)) => true,
            Ok(Err(error)) => error.kind() == io::ErrorKind::ConnectionRefused,
            Err(_) => false,
        };
        if has_answered {
            break;
        }
        let text = "its host does not answer, so other endpoints get its requests";
        failures::report_as(address, Error::ConnectTimeout, text, None);
        sleep_until(next_try).await;
    }
    if let Some(endpoint) = endpoint.upgrade() {
        endpoint.has_vanished.set(false);
    }
}
