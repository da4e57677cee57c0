//! Lets a proxy on the host's network share its ports with the one that replaces it, and with no other.
//!
//! The kernel lets all of one user's processes share a port, and every Gateway's proxies have the same user. So each
//! proxy marks a port as its fleet's with an abstract socket, which the whole network namespace sees and which ends with it.

use std::{
    io,
    net::IpAddr,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixDatagram},
    },
    time::Duration,
};

use portico_ir::{Port, Transport};
use socket2::{SockFilter, Socket};

use crate::socket;

/// How many of a fleet's proxies may have one port at once.
const MOST_HOLDERS: usize = 16;
/// For the handshakes that have begun. It is less than the second after which a client sends its SYN again.
pub const TIME_FOR_HANDSHAKES: Duration = Duration::from_millis(400);

/// In classic BPF: drop a segment that has SYN and no ACK, and keep any other.
const DROP_SYN: [SockFilter; 5] = [
    // Load the byte with TCP's flags, and mask SYN and ACK.
    SockFilter::new(0x30, 0, 0, 13),
    SockFilter::new(0x54, 0, 0, 0x12),
    // If only SYN is left, keep no bytes. Otherwise keep all.
    SockFilter::new(0x15, 0, 1, 0x02),
    SockFilter::new(0x06, 0, 0, 0),
    SockFilter::new(0x06, 0, 0, u32::MAX),
];

/// This proxy's part in a port.
pub struct Share {
    _mark: UnixDatagram,
    /// Copies of the listening sockets.
    listeners: Vec<Socket>,
}

/// Like [`socket::bind`], but it joins any other proxy of `fleet` that has the port.
pub fn bind(fleet: &str, address: Option<IpAddr>, port: Port, count: usize) -> io::Result<(Vec<Socket>, Share)> {
    let fleet = portico_ir::digest(fleet.as_bytes());
    let mut free_marks = Vec::new();
    for slot in 0..MOST_HOLDERS {
        let name = SocketAddr::from_abstract_name(format!("portico/{fleet:032x}/{port}/{slot}"))?;
        match UnixDatagram::bind_addr(&name) {
            Ok(mark) => free_marks.push(mark),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            Err(error) => return Err(error),
        }
    }
    if free_marks.len() == MOST_HOLDERS {
        // No proxy of the fleet has it, so nothing else may.
        drop(socket::bind(address, port, 1)?);
    }
    let mark = free_marks.into_iter().next().ok_or(io::ErrorKind::AddrInUse)?;
    let sockets = socket::bind_shared(address, port, count)?;
    let mut listeners = Vec::new();
    if port.transport == Transport::Tcp {
        for socket in &sockets {
            listeners.push(socket.try_clone()?);
        }
    }
    Ok((sockets, Share { _mark: mark, listeners }))
}

impl Share {
    /// Closing a socket resets the clients that are in the middle of a handshake with it. After this none begins one, and
    /// those that the kernel sends here try again and reach the successor.
    pub fn take_no_more(&mut self) {
        for listener in self.listeners.drain(..) {
            if let Err(error) = listener.attach_filter(&DROP_SYN) {
                tracing::warn!(%error, "cannot turn new clients away, so closing the port may reset a few");
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, TcpListener, TcpStream};

    use super::*;

    const LOOPBACK: Option<IpAddr> = Some(IpAddr::V4(Ipv4Addr::LOCALHOST));

    fn free_port() -> Port {
        Port {
            number: TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port(),
            transport: Transport::Tcp,
        }
    }

    #[test]
    fn a_port_is_shared_within_a_fleet_and_with_no_other() {
        let port = free_port();
        let first = bind("a/edge", LOOPBACK, port, 1).unwrap();
        let second = bind("a/edge", LOOPBACK, port, 2).unwrap();
        drop(first);
        let refusal = bind("b/edge", LOOPBACK, port, 1).err().unwrap();
        assert_eq!(refusal.kind(), io::ErrorKind::AddrInUse);
        let third = bind("a/edge", LOOPBACK, port, 1).unwrap();
        drop((second, third));
        assert!(bind("b/edge", LOOPBACK, port, 1).is_ok());
    }

    #[test]
    fn a_port_that_takes_no_more_neither_accepts_nor_refuses() {
        let port = free_port();
        let (_sockets, mut share) = bind("a/edge", LOOPBACK, port, 1).unwrap();
        let address = (Ipv4Addr::LOCALHOST, port.number).into();
        assert!(TcpStream::connect_timeout(&address, Duration::from_secs(30)).is_ok());
        share.take_no_more();
        let outcome = TcpStream::connect_timeout(&address, Duration::from_millis(20));
        assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
