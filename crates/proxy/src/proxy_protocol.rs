//! Reads a PROXY protocol header, of version 1 or 2, and not a byte more.

use std::{io, net::SocketAddr};

use proxy_header::{ParseConfig, ProxyHeader};
use tokio::{io::AsyncReadExt, net::TcpStream};

/// `PROXY UNKNOWN\r\n`.
const SHORTEST: usize = 15;
const LONGEST_V1: usize = 107;

/// `None` when the peer speaks for itself, as in a health check.
pub(crate) async fn read(stream: &mut TcpStream) -> io::Result<Option<SocketAddr>> {
    let mut header = vec![0; SHORTEST];
    stream.read_exact(&mut header).await?;
    if header.starts_with(b"\r\n\r\n\0\r\nQUIT\n") {
        header.push(stream.read_u8().await?);
        header.resize(16 + usize::from(u16::from_be_bytes([header[14], header[15]])), 0);
        stream.read_exact(&mut header[16..]).await?;
    }
    while header.starts_with(b"PROXY ") && !header.ends_with(b"\n") && header.len() < LONGEST_V1 {
        let start = header.len();
        header.resize(LONGEST_V1, 0);
        let seen = stream.peek(&mut header[start..]).await?;
        let count = memchr::memchr(b'\n', &header[start..start + seen]).map_or(seen.max(1), |end| end + 1);
        header.truncate(start + count);
        stream.read_exact(&mut header[start..]).await?;
    }
    let config = ParseConfig {
        include_tlvs: false,
        ..ParseConfig::default()
    };
    let (parsed, _) = ProxyHeader::parse(&header, config).map_err(|_| io::ErrorKind::InvalidData)?;
    Ok(parsed
        .proxied_address()
        .map(|address| SocketAddr::new(address.source.ip().to_canonical(), address.source.port())))
}
