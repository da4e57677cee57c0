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
    String::from_utf8(read_head_bytes(stream).await?).ok()
}

pub async fn read_head_bytes(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(stream.read_u8().await.ok()?);
    }
    Some(head)
}

/// Connects, and sends the bytes.
pub async fn send(address: SocketAddr, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(bytes.as_ref()).await.unwrap();
    stream
}

/// Its kernel takes little, and takes no more as time passes.
pub async fn connect_with_small_buffer(address: SocketAddr) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    socket.connect(address).await.unwrap()
}

/// All that comes before the connection closes.
pub async fn read_rest(stream: &mut TcpStream) -> String {
    let mut received = Vec::new();
    let _ = soon(stream.read_to_end(&mut received)).await;
    String::from_utf8_lossy(&received).into()
}

/// Writes until the connection fails.
pub async fn flood(stream: &mut (impl AsyncWriteExt + Unpin)) {
    static BYTES: [u8; 1 << 16] = [b'x'; 1 << 16];
    while stream.write_all(&BYTES).await.is_ok() {}
}

/// A backend that the test itself plays.
pub struct Scripted {
    pub address: SocketAddr,
    listener: TcpListener,
}

impl Scripted {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self {
            address: listener.local_addr().unwrap(),
            listener,
        }
    }

    pub async fn accept_unread(&self) -> TcpStream {
        soon(self.listener.accept()).await.unwrap().0
    }

    /// The next connection, and its first head with all but printable ASCII escaped.
    pub async fn accept(&self) -> (TcpStream, String) {
        let mut stream = self.accept_unread().await;
        let head = soon(read_head_bytes(&mut stream)).await.unwrap();
        (stream, head.escape_ascii().to_string())
    }

    /// Takes the next connection's first head, answers it and closes. Returns the head as [`Self::accept`] does.
    pub async fn answer(&self, response: impl AsRef<[u8]>) -> String {
        let (mut stream, head) = self.accept().await;
        stream.write_all(response.as_ref()).await.unwrap();
        head
    }
}

/// Sends the bytes, and returns all that comes back before the connection closes.
pub async fn exchange(address: SocketAddr, bytes: impl AsRef<[u8]>) -> String {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let _ = stream.write_all(bytes.as_ref()).await;
    read_rest(&mut stream).await
}
