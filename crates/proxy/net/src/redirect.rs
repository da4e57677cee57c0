//! Loads the nftables rules that send a pod's connections to its sidecar. In nft's words they are:
//!
//! ```text
//! table inet portico {
//!     chain output {
//!         type nat hook output priority -100
//!         meta skuid UID return
//!         meta l4proto tcp ip daddr RANGE redirect to :PORT
//!     }
//! }
//! ```
//!
//! The messages and their numbers are those of `linux/netfilter/nf_tables.h`.

use std::{io, net::IpAddr, time::Duration};

use ipnet::IpNet;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netlink, sockopt};

const TABLE: &[u8] = b"portico\0";
const CHAIN: &[u8] = b"output\0";

const REQUEST: u16 = 0x1;
const ACK: u16 = 0x4;
const CREATE: u16 = 0x400;
const APPEND: u16 = 0x800;
const NESTED: u16 = 0x8000;

const NFTABLES: u16 = 10;
const BATCH_BEGIN: u16 = 16;
const BATCH_END: u16 = 17;
const NEW_TABLE: u16 = NFTABLES << 8;
const DELETE_TABLE: u16 = NFTABLES << 8 | 2;
const NEW_CHAIN: u16 = NFTABLES << 8 | 3;
const NEW_RULE: u16 = NFTABLES << 8 | 6;

const FAMILY_INET: u8 = 1;
const FAMILY_IPV4: u8 = 2;
const FAMILY_IPV6: u8 = 10;
const HOOK_OUTPUT: u32 = 3;
const PRIORITY_DESTINATION_NAT: i32 = -100;
const META_UID: u32 = 10;
const META_FAMILY: u32 = 15;
const META_TRANSPORT: u32 = 16;
const NETWORK_HEADER: u32 = 1;
const TCP: u8 = 6;
const VERDICT_REGISTER: u32 = 0;
const REGISTER: u32 = 1;
const RETURN: i32 = -5;

/// One message of a transaction.
struct Change {
    kind: u16,
    flags: u16,
    attributes: Vec<u8>,
}

impl Change {
    fn new(kind: u16, flags: u16, attributes: &[Vec<u8>]) -> Self {
        Self {
            kind,
            flags,
            attributes: attributes.concat(),
        }
    }
}

/// Replaces any earlier rules of ours, in one transaction. It needs `CAP_NET_ADMIN`.
pub fn install(ranges: &[IpNet], port: u16, exempt_uid: u32) -> io::Result<()> {
    let table = || attribute(1, TABLE);
    let hook = nested(4, &[number(1, HOOK_OUTPUT), number(2, PRIORITY_DESTINATION_NAT as u32)]);
    let verdict = nested(2, &[nested(2, &[number(1, RETURN as u32)])]);
    let leave = expression("immediate", &[number(1, VERDICT_REGISTER), verdict]);
    let mut changes = vec![
        // Deleting a table that does not exist would fail the transaction.
        Change::new(NEW_TABLE, CREATE, &[table()]),
        Change::new(DELETE_TABLE, 0, &[table()]),
        Change::new(NEW_TABLE, CREATE, &[table()]),
        Change::new(
            NEW_CHAIN,
            CREATE,
            &[table(), attribute(3, CHAIN), hook, attribute(7, b"nat\0")],
        ),
        rule(&[meta(META_UID), equals(&exempt_uid.to_ne_bytes()), leave]),
    ];
    for range in ranges {
        changes.push(redirection(range, port));
    }
    commit(&changes)
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(v4) => v4.octets().into(),
        IpAddr::V6(v6) => v6.octets().into(),
    }
}

fn redirection(range: &IpNet, port: u16) -> Change {
    let (family, destination_offset) = match range {
        IpNet::V4(_) => (FAMILY_IPV4, 16),
        IpNet::V6(_) => (FAMILY_IPV6, 24),
    };
    let mask = octets(range.netmask());
    let length = mask.len() as u32;
    let zeros = vec![0; mask.len()];
    rule(&[
        meta(META_TRANSPORT),
        equals(&[TCP]),
        meta(META_FAMILY),
        equals(&[family]),
        expression(
            "payload",
            &[
                number(1, REGISTER),
                number(2, NETWORK_HEADER),
                number(3, destination_offset),
                number(4, length),
            ],
        ),
        expression(
            "bitwise",
            &[
                number(1, REGISTER),
                number(2, REGISTER),
                number(3, length),
                data(4, &mask),
                data(5, &zeros),
            ],
        ),
        equals(&octets(range.network())),
        expression("immediate", &[number(1, REGISTER), data(2, &port.to_be_bytes())]),
        expression("redir", &[number(1, REGISTER)]),
    ])
}

fn rule(expressions: &[Vec<u8>]) -> Change {
    Change::new(
        NEW_RULE,
        CREATE | APPEND,
        &[attribute(1, TABLE), attribute(2, CHAIN), nested(4, expressions)],
    )
}

fn meta(key: u32) -> Vec<u8> {
    expression("meta", &[number(1, REGISTER), number(2, key)])
}

fn equals(value: &[u8]) -> Vec<u8> {
    expression("cmp", &[number(1, REGISTER), number(2, 0), data(3, value)])
}

fn expression(name: &str, fields: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[attribute(1, format!("{name}\0").as_bytes()), nested(2, fields)])
}

fn data(kind: u16, value: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, value)])
}

fn number(kind: u16, value: u32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn nested(kind: u16, fields: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | NESTED, &fields.concat())
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&(value.len() as u16 + 4).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn message(kind: u16, flags: u16, attributes: &[u8]) -> Vec<u8> {
    let length = 20 + attributes.len() as u32;
    let header = [
        &length.to_ne_bytes()[..],
        &kind.to_ne_bytes(),
        &(REQUEST | flags).to_ne_bytes(),
        &[0; 8],
    ]
    .concat();
    [&header[..], &[FAMILY_INET, 0], &NFTABLES.to_be_bytes(), attributes].concat()
}

fn commit(changes: &[Change]) -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, Some(netlink::NETFILTER))?;
    sockopt::set_socket_timeout(&socket, sockopt::Timeout::Recv, Some(Duration::from_secs(10)))?;
    let mut batch = message(BATCH_BEGIN, 0, &[]);
    for change in changes {
        batch.extend(message(change.kind, change.flags | ACK, &change.attributes));
    }
    batch.extend(message(BATCH_END, 0, &[]));
    rustix::net::send(&socket, &batch, SendFlags::empty())?;
    for _ in changes {
        // Each answer is a header of 16 bytes, and then zero or a negative errno.
        let mut answer = [0; 20];
        rustix::net::recv(&socket, &mut answer, RecvFlags::empty())?;
        let [.., a, b, c, d] = answer;
        let errno = i32::from_ne_bytes([a, b, c, d]);
        if errno != 0 {
            return Err(io::Error::from_raw_os_error(-errno));
        }
    }
    Ok(())
}
