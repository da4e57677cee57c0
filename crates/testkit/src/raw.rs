//! Peers that speak bytes, for what a well-behaved client or backend would never do.

use std::net::SocketAddr;

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
};

use crate::soon;

/// Runs `script` for each connection, with the number of those before it.
pub async fn serve<F: Future<Output: Send> + Send + 'static>(
    script: impl Fn(TcpStream, usize) -> F + Send + 'static,
) -> SocketAddr {
    serve_on("127.0.0.1:0", script).await
}

pub async fn serve_on<F: Future<Output: Send> + Send + 'static>(
    address: &str,
    script: impl Fn(TcpStream, usize) -> F + Send + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind(address).await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        for earlier in 0.. {
            let Ok((stream, _)) = listener.accept().await else {
                return;
            };
            stream.set_nodelay(true).unwrap();
            tokio::spawn(script(stream, earlier));
        }
    });
    address
}

/// An address that refuses connections for as long as the socket lives.
pub fn refusing() -> (SocketAddr, TcpSocket) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    (socket.local_addr().unwrap(), socket)
}

/// Reads one head and no more. `None` if the stream ends first.
pub async fn read_head(stream: &mut TcpStream) -> Option<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.ok()?);
    }
    String::from_utf8(head).ok()
}

/// Sends the bytes, and returns all that comes back before the connection closes.
pub async fn exchange(address: SocketAddr, bytes: impl AsRef<[u8]>) -> String {
    let (mut stream, mut received) = (TcpStream::connect(address).await.unwrap(), Vec::new());
    let _ = stream.write_all(bytes.as_ref()).await;
    let _ = soon(stream.read_to_end(&mut received)).await;
    String::from_utf8_lossy(&received).into()
}
