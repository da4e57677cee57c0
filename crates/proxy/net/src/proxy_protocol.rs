//! Writes a PROXY protocol header, of version 1 or 2, or reads one and not a byte more.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use portico_ir::ProxyProtocol;
use proxy_header::{ParseConfig, ProxiedAddress, ProxyHeader};
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::socket;

/// The length of `PROXY UNKNOWN\r\n`.
const SHORTEST: usize = 15;
const LONGEST_V1: usize = 107;
const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// Its last two bytes are the length of the rest.
const V2_FIXED_PART: usize = 16;

/// Returns the client's address, or `None` when the peer speaks for itself, as in a health check.
///
/// A header that does not parse fails with [`io::ErrorKind::InvalidData`].
pub async fn read(stream: &mut TcpStream) -> io::Result<Option<SocketAddr>> {
    let mut header = vec![0; SHORTEST];
    stream.read_exact(&mut header).await?;
    if header.starts_with(V2_SIGNATURE) {
        read_rest_of_v2(stream, &mut header).await?;
    } else if header.starts_with(b"PROXY ") {
        read_rest_of_v1(stream, &mut header).await?;
    }
    let config = ParseConfig {
        include_tlvs: false,
        ..ParseConfig::default()
    };
    let (parsed, _) = ProxyHeader::parse(&header, config).map_err(|_| io::ErrorKind::InvalidData)?;
    Ok(parsed
        .proxied_address()
        .map(|address| socket::canonical(address.source)))
}

/// Reads past a header, if the peer begins with one. It is for HTTP, in which no request begins as a header does.
pub async fn skip(stream: &mut TcpStream) -> io::Result<()> {
    let mut start = [0; 4];
    let length = stream.peek(&mut start).await?;
    if length == start.len() && (V2_SIGNATURE.starts_with(&start) || start == *b"PROX") {
        read(stream).await?;
    }
    Ok(())
}

/// `connection` is the client's address and the one that it called. Without it, the proxy speaks for itself.
pub fn encode(version: ProxyProtocol, connection: Option<(SocketAddr, SocketAddr)>) -> io::Result<Vec<u8>> {
    let header = match connection {
        None => ProxyHeader::with_local(),
        Some((source, destination)) if source.is_ipv4() == destination.is_ipv4() => {
            ProxyHeader::with_address(ProxiedAddress::stream(source, destination))
        }
        Some((source, destination)) => {
            ProxyHeader::with_address(ProxiedAddress::stream(as_ipv6(source), as_ipv6(destination)))
        }
    };
    let mut bytes = Vec::new();
    let outcome = match version {
        ProxyProtocol::V1 => header.encode_v1(&mut bytes),
        ProxyProtocol::V2 => header.encode_v2(&mut bytes),
    };
    outcome.map_err(io::Error::other)?;
    Ok(bytes)
}

/// A header has one family for both addresses.
fn as_ipv6(address: SocketAddr) -> SocketAddr {
    match address.ip() {
        IpAddr::V4(v4) => SocketAddr::new(v4.to_ipv6_mapped().into(), address.port()),
        IpAddr::V6(_) => address,
    }
}

async fn read_rest_of_v1(stream: &mut TcpStream, header: &mut Vec<u8>) -> io::Result<()> {
    while !header.ends_with(b"\n") && header.len() < LONGEST_V1 {
        let start = header.len();
        header.resize(LONGEST_V1, 0);
        let available = stream.peek(&mut header[start..]).await?;
        let count = match memchr::memchr(b'\n', &header[start..start + available]) {
            Some(end) => end + 1,
            // With nothing available the input has ended, which asking for one byte reports.
            None => available.max(1),
        };
        header.truncate(start + count);
        stream.read_exact(&mut header[start..]).await?;
    }
    Ok(())
}

async fn read_rest_of_v2(stream: &mut TcpStream, header: &mut Vec<u8>) -> io::Result<()> {
    header.push(stream.read_u8().await?);
    let rest = u16::from_be_bytes([header[V2_FIXED_PART - 2], header[V2_FIXED_PART - 1]]);
    header.resize(V2_FIXED_PART + usize::from(rest), 0);
    stream.read_exact(&mut header[V2_FIXED_PART..]).await?;
    Ok(())
}
