//! Opens listening sockets, one for each thread, so that the kernel spreads the clients.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use portico_ir::{Port, Transport};
use rustix::process::{Resource, getrlimit, setrlimit};
use socket2::{Domain, Socket, TcpKeepalive, Type};

/// Finds peers that vanished, within about two minutes.
pub(crate) const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(45))
    .with_interval(Duration::from_secs(10));

pub(crate) fn bind(address: Option<IpAddr>, port: Port, count: usize) -> io::Result<Vec<Socket>> {
    let has_ipv6 = || Socket::new(Domain::IPV6, Type::STREAM, None).is_ok();
    let address = address.unwrap_or_else(|| {
        if has_ipv6() {
            Ipv6Addr::UNSPECIFIED.into()
        } else {
            Ipv4Addr::UNSPECIFIED.into()
        }
    });
    let address = SocketAddr::new(address, port.number);
    // Sharing a port would hide that another process has it already.
    let exclusive = open(address, port.transport, false)?;
    if count == 1 {
        return Ok(vec![exclusive]);
    }
    drop(exclusive);
    (0..count).map(|_| open(address, port.transport, true)).collect()
}

fn open(address: SocketAddr, transport: Transport, shared: bool) -> io::Result<Socket> {
    let is_tcp = transport == Transport::Tcp;
    let socket = Socket::new(
        Domain::for_address(address),
        if is_tcp { Type::STREAM } else { Type::DGRAM },
        None,
    )?;
    socket.set_nonblocking(true)?;
    socket.set_reuse_port(shared)?;
    socket.set_reuse_address(is_tcp)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    if is_tcp {
        // Accepted sockets inherit these.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&KEEPALIVE)?;
        socket.listen(4096)?;
    }
    Ok(socket)
}

/// The usual soft limit of 1,024 exists for `select`, and would cap the proxy at 500 clients.
pub(crate) fn raise_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::debug!(%error, "the limit on open files stays as it is");
    }
}
