//! A sidecar's connections. They follow the routes of the address that they were made to, or go on as they are.

use std::{net::SocketAddr, time::Duration};

use bytes::{Bytes, BytesMut};
use socket2::SockRef;
use tokio::{io::AsyncReadExt, net::TcpStream, time::timeout};

use crate::{Stream, accept::Accepted, error::Error, http, limits, relay, upstream};

/// How long a client may stay silent before the server is given the chance to speak first.
const HEAD_START: Duration = Duration::from_millis(50);
/// How long the rest of what looks like a request line may take.
const REST_OF_LINE: Duration = Duration::from_secs(1);

pub(crate) async fn serve(mut accepted: Accepted, mut client: TcpStream) {
    let Some(destination) = original_destination(&client) else {
        return accepted.worker.counters.connections_refused.increment();
    };
    let needs_sniffing = accepted
        .worker
        .snapshot()
        .frontend(destination)
        .map(|listener| listener.needs_sniffing);
    let (mut start, mut server) = (BytesMut::new(), None);
    let connect = || upstream::connect(&accepted.worker, destination, None, limits::CONNECT_TIMEOUT);
    let is_http = match needs_sniffing {
        None => false,
        Some(false) => true,
        Some(true) => {
            // Silence alone decides nothing, or a client that connects ahead of time would escape its routes.
            let server_speaks = async {
                tokio::time::sleep(HEAD_START).await;
                match server.insert(connect().await) {
                    Ok(Stream::Left(stream)) => drop(timeout(limits::PASSTHROUGH_IDLE, stream.peek(&mut [0])).await),
                    _ => tokio::time::sleep(accepted.settings.header_timeout).await,
                }
            };
            start.reserve(1024);
            tokio::select! {
                _ = client.read_buf(&mut start) => sniff(&mut client, &mut start).await,
                () = server_speaks => false,
            }
        }
    };
    if is_http {
        drop(server);
        (accepted.destination, accepted.port.number) = (Some(destination), destination.port());
        return http::serve(accepted, (Stream::Left(client), start), None).await;
    }
    let server: Result<_, Error> = match server {
        Some(server) => server,
        None => connect().await,
    };
    match server {
        Ok(server) => {
            relay::run(
                (Stream::Left(client), start.freeze()),
                (server, Bytes::new()),
                limits::PASSTHROUGH_IDLE,
            )
            .await
        }
        Err(error) => {
            accepted.worker.report(error, accepted.peer.ip());
            // A reset is the nearest thing to the refusal that the client would have got.
            let _ = SockRef::from(&client).set_linger(Some(Duration::ZERO));
        }
    }
}

/// `None` for a connection that was not redirected: serving it would make a loop, or a relay for other pods.
fn original_destination(stream: &TcpStream) -> Option<SocketAddr> {
    let (socket, local) = (SockRef::from(stream), stream.local_addr().ok()?.ip().to_canonical());
    let original = if local.is_ipv4() {
        socket.original_dst_v4()
    } else {
        socket.original_dst_v6()
    };
    let original = original.ok()?.as_socket()?;
    (local.is_loopback() && !original.ip().is_loopback()).then(|| SocketAddr::new(original.ip(), original.port()))
}

async fn sniff(client: &mut TcpStream, start: &mut BytesMut) -> bool {
    let read = async {
        loop {
            if let Some(verdict) = is_request_line(start) {
                return verdict;
            }
            if !matches!(client.read_buf(start).await, Ok(1..)) {
                return false;
            }
        }
    };
    timeout(REST_OF_LINE, read).await.unwrap_or(false)
}

/// `None` while it could still become one. HTTP/2's preface begins with such a line too.
pub(crate) fn is_request_line(start: &[u8]) -> Option<bool> {
    let line = memchr::memchr(b'\n', start).map(|end| start[..end].trim_ascii_end());
    let mut parts = line.unwrap_or(start).splitn(3, |byte| *byte == b' ');
    let (method, target) = (parts.next()?, parts.next().unwrap_or_default());
    if method.len() > 32
        || !method
            .iter()
            .all(|byte| byte.is_ascii_uppercase() || matches!(byte, b'-' | b'_'))
        || target.iter().any(u8::is_ascii_control)
    {
        return Some(false);
    }
    match line {
        Some(_) => Some(
            parts
                .next()
                .is_some_and(|version| matches!(version, b"HTTP/1.0" | b"HTTP/1.1" | b"HTTP/2.0")),
        ),
        None => (start.len() > limits::HEADER_BYTES).then_some(true),
    }
}

#[cfg(test)]
mod tests {
    use super::is_request_line;

    #[test]
    fn only_a_whole_request_line_is_http() {
        for http in [
            "GET /a?b HTTP/1.1\r\nhost",
            "PRI * HTTP/2.0\r\n\r\nSM",
            "M-SEARCH * HTTP/1.0\n",
        ] {
            assert_eq!(is_request_line(http.as_bytes()), Some(true), "{http}");
        }
        for other in [
            "\x16\x03\x01",
            "*1\r\n$4",
            "GET key\r\n",
            "get key",
            "SSH-2.0-x",
            "OPTIONS * RTSP/1.0\r\n",
        ] {
            assert_eq!(is_request_line(other.as_bytes()), Some(false), "{other}");
        }
        for partial in ["", "GE", "GET /a HTTP/1.1\r"] {
            assert_eq!(is_request_line(partial.as_bytes()), None, "{partial}");
        }
    }
}
