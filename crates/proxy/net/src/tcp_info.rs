//! Asks the kernel how much of a connection's bytes its peer has made room for, and whether it acknowledges them.
//!
//! That is in `TCP_INFO`, which no safe interface reads, so it is asked for as `ss` does. The layouts and the numbers
//! are those of `linux/inet_diag.h` and `linux/tcp.h`.

use std::{
    cell::Cell,
    net::{IpAddr, SocketAddr},
    os::fd::OwnedFd,
};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netlink};
use tokio::net::TcpStream;

const REQUEST_BYTES: u32 = 72;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const TCP: u8 = 6;
const INET_DIAG_INFO: u16 = 2;
/// A reply's attributes follow its `nlmsghdr` and its `inet_diag_msg`.
const ATTRIBUTES_OFFSET: usize = 16 + 72;
const RETRANSMITS_OFFSET: usize = 2;
const BYTES_ACKED_OFFSET: usize = 120;
const SEND_WINDOW_OFFSET: usize = 228;
/// A kernel that lacks the module looks for it at each question, which holds the thread up.
const MOST_FAILURES: u32 = 8;

thread_local! {
    /// In a row.
    static FAILURES: Cell<u32> = const { Cell::new(0) };
}

/// Allows one more question, in case the failures have passed.
pub fn sweep() {
    FAILURES.set(FAILURES.get().min(MOST_FAILURES - 1));
}

/// The two addresses of a connection.
#[derive(Clone, Copy)]
pub struct Ends {
    local: SocketAddr,
    peer: SocketAddr,
}

impl Ends {
    pub(crate) fn of(socket: &TcpStream) -> Option<Self> {
        Some(Self {
            local: socket.local_addr().ok()?,
            peer: socket.peer_addr().ok()?,
        })
    }

    /// How often in a row the same bytes have been sent again. A peer that is merely slow acknowledges them anyway.
    ///
    /// A connection's first bytes do not count. A listener whose queue is full drops those, until it has room.
    pub fn retransmissions(self) -> Option<u8> {
        self.read(|info| {
            let acknowledged = u64::from_ne_bytes(bytes_at(info, BYTES_ACKED_OFFSET)?);
            // The SYN counts as one byte.
            if acknowledged <= 1 {
                return Some(0);
            }
            info.get(RETRANSMITS_OFFSET).copied()
        })
    }

    fn read<T>(self, field: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        if FAILURES.get() == MOST_FAILURES {
            return None;
        }
        let kernel = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, Some(netlink::SOCK_DIAG)).ok()?;
        let mut reply = [0; 1024];
        let value = ask(&kernel, &request(self), &mut reply).and_then(field);
        FAILURES.set(if value.is_some() { 0 } else { FAILURES.get() + 1 });
        value
    }
}

/// The end of the peer's window, in bytes from the connection's start. It moves on as the peer reads.
///
/// It is `None` if the kernel does not say, as those before 5.4 do not.
pub(crate) fn window_end(socket: &TcpStream) -> Option<u64> {
    Ends::of(socket)?.read(|info| {
        let acknowledged = u64::from_ne_bytes(bytes_at(info, BYTES_ACKED_OFFSET)?);
        let window = u32::from_ne_bytes(bytes_at(info, SEND_WINDOW_OFFSET)?);
        Some(acknowledged + u64::from(window))
    })
}

fn ask<'a>(kernel: &OwnedFd, request: &[u8], reply: &'a mut [u8]) -> Option<&'a [u8]> {
    rustix::net::send(kernel, request, SendFlags::DONTWAIT).ok()?;
    // The kernel has answered by the time that sending returns.
    let (length, _) = rustix::net::recv(kernel, &mut *reply, RecvFlags::DONTWAIT).ok()?;
    find_info(&reply[..length])
}

fn request(Ends { local, peer }: Ends) -> Vec<u8> {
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

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpListener,
    };

    use super::*;

    #[tokio::test]
    async fn the_window_moves_on_in_either_family() {
        const SENT: usize = 16 << 20;
        for address in ["127.0.0.1:0", "[::1]:0", "[::ffff:127.0.0.1]:0"] {
            let listener = TcpListener::bind(address).await.unwrap();
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let (mut server, _) = listener.accept().await.unwrap();
            assert!(window_end(&server).unwrap() < SENT as u64 / 2, "{address}");
            let [sent, mut received] = [vec![0; SENT], vec![0; SENT]];
            tokio::try_join!(server.write_all(&sent), client.read_exact(&mut received)).unwrap();
            assert!(window_end(&server).unwrap() >= SENT as u64, "{address}");
        }
    }
}
