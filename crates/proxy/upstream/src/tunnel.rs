//! Connects to a backend for a TCPRoute or a TLSRoute.

use portico_http::Error;
use portico_net::{Stream, limits};

use crate::{Lease, Picker, vanished};

/// Tries further endpoints while connecting fails. What `is_encrypted` already is not encrypted again.
pub async fn open_tunnel(mut picker: Picker<'_>, is_encrypted: bool) -> Result<(Stream, Lease), Error> {
    loop {
        let mut lease = picker.pick().await?;
        let mut connector = picker.connector(lease.address());
        if is_encrypted {
            connector.tls = None;
        }
        let error = match vanished::watch_connecting(&lease, connector.connect()).await {
            Ok(stream) => {
                lease.succeeded();
                picker.settle(&mut lease);
                return Ok((stream, lease));
            }
            Err(Error::OutOfFiles) => return Err(Error::OutOfFiles),
            Err(error) => error,
        };
        lease.failed();
        picker.avoid(lease.address());
        if picker.has_untried() && picker.tried() <= limits::FAILOVERS as usize {
            continue;
        }
        if error == Error::BackendTls {
            return Err(error);
        }
        let is_waiting = picker.wait_again();
        if !is_waiting {
            return Err(error);
        }
    }
}
