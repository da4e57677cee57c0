//! Asks the kernel how much of a connection's bytes its peer has made room for.
//!
//! That is in `TCP_INFO`, which no safe interface reads, so it is asked for as `ss` does. The layouts and the numbers
//! are those of `linux/inet_diag.h` and `linux/tcp.h`.

use std::net::{IpAddr, SocketAddr};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netlink};
use tokio::net::TcpStream;

const REQUEST_BYTES: u32 = 72;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const TCP: u8 = 6;
const INET_DIAG_INFO: u16 = 2;
/// A reply's attributes follow its `nlmsghdr` and its `inet_diag_msg`.
const ATTRIBUTES_OFFSET: usize = 16 + 72;
const BYTES_ACKED_OFFSET: usize = 120;
const SEND_WINDOW_OFFSET: usize = 228;

/// The end of the peer's window, in bytes from the connection's start. It moves on as the peer reads.
///
/// It is `None` if the kernel does not say, as those before 5.4 do not.
pub(crate) fn end(socket: &TcpStream) -> Option<u64> {
    let request = request(socket.local_addr().ok()?, socket.peer_addr().ok()?);
    let kernel = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, Some(netlink::SOCK_DIAG)).ok()?;
    rustix::net::send(&kernel, &request, SendFlags::DONTWAIT).ok()?;
    // The kernel has answered by the time that sending returns.
    let mut reply = [0; 1024];
    let (length, _) = rustix::net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT).ok()?;
    let info = find_info(&reply[..length])?;
    let acknowledged = u64::from_ne_bytes(bytes_at(info, BYTES_ACKED_OFFSET)?);
    let window = u32::from_ne_bytes(bytes_at(info, SEND_WINDOW_OFFSET)?);
    Some(acknowledged + u64::from(window))
}

fn request(local: SocketAddr, peer: SocketAddr) -> Vec<u8> {
    let family = match local {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    };
    let sequence_and_sender = [0; 8];
    let wanted_attributes = 1 << (INET_DIAG_INFO - 1);
    let any_state = [0xff; 4];
    let any_interface = [0; 4];
    let any_cookie = [0xff; 8];
    let parts: [&[u8]; _] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[family.as_raw() as u8, TCP, wanted_attributes, 0],
        &any_state,
        &local.port().to_be_bytes(),
        &peer.port().to_be_bytes(),
        &padded(local.ip()),
        &padded(peer.ip()),
        &any_interface,
        &any_cookie,
    ];
    parts.concat()
}

fn padded(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(v4) => (u128::from(v4.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(v6) => v6.octets(),
    }
}

/// The `tcp_info` in a reply.
fn find_info(reply: &[u8]) -> Option<&[u8]> {
    if u16::from_ne_bytes(bytes_at(reply, 4)?) != SOCK_DIAG_BY_FAMILY {
        return None;
    }
    let mut attributes = reply.get(ATTRIBUTES_OFFSET..)?;
    loop {
        let length = usize::from(u16::from_ne_bytes(bytes_at(attributes, 0)?));
        let payload = attributes.get(4..length)?;
        if u16::from_ne_bytes(bytes_at(attributes, 2)?) == INET_DIAG_INFO {
            return Some(payload);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}
