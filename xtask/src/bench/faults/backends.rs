//! A backend of each version of HTTP. The end of a request's path says how it behaves.

use std::{future::poll_fn, net::SocketAddr, sync::LazyLock, time::Duration};

use bytes::Bytes;
use portico_testkit::{
    client::Result,
    http2::{self, Call},
    raw,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    time::{sleep, timeout},
};

/// The pause between two steps of whatever is slow.
pub const PACE: Duration = Duration::from_millis(250);
/// The peers stand for other machines, so their buffers must not use up this one's memory for sockets.
const SOCKET_BUFFER_BYTES: u32 = 64 << 10;
/// A backend that does not read cannot tell that the proxy has left.
const LONGEST_FAULT: Duration = Duration::from_secs(70);
const LARGE_PIECES: usize = 16;

/// Letters, which compress by about half.
pub static PIECE: LazyLock<Bytes> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(1);
    (0..64 << 10).map(|_| random.u8(b'a'..=b'p')).collect()
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Habit {
    /// Sends the request's body back.
    Sound,
    /// Sends 1 MiB as fast as it can.
    Large,
    /// Sends ten bytes at a time, without end.
    Trickling,
    /// Reads the upload slowly.
    Slow,
    /// Neither reads nor answers.
    Paused,
    /// Resets the connection or the stream in the middle of its response.
    Resetting,
}

impl Habit {
    fn of_path(path: &str) -> Self {
        let faults = [Self::Large, Self::Trickling, Self::Slow, Self::Paused, Self::Resetting];
        let named = faults.into_iter().find(|habit| path.ends_with(&format!("{habit:?}")));
        named.unwrap_or(Self::Sound)
    }
}

pub struct Backends {
    pub http1: SocketAddr,
    pub http2: SocketAddr,
}

pub fn small_socket() -> std::io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

impl Backends {
    pub async fn start() -> std::io::Result<Self> {
        let socket = small_socket()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let listener = socket.listen(4096)?;
        let http1 = listener.local_addr()?;
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve_http1(stream));
            }
        });
        let scripted = http2::Scripted::start().await;
        let http2 = scripted.address;
        tokio::spawn(async move {
            loop {
                tokio::spawn(timeout(LONGEST_FAULT, serve_http2(scripted.next_call().await)));
            }
        });
        Ok(Self { http1, http2 })
    }
}

async fn serve_http1(mut stream: TcpStream) -> Result<()> {
    while let Some(head) = raw::read_head(&mut stream).await {
        let habit = Habit::of_path(head.split(' ').nth(1).unwrap_or_default());
        if habit != Habit::Sound {
            return timeout(LONGEST_FAULT, misbehave_http1(stream, habit)).await?;
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap_or("0").parse()?];
        stream.read_exact(&mut body).await?;
        let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len());
        stream.write_all(&[head.as_bytes(), &body].concat()).await?;
    }
    Ok(())
}

async fn misbehave_http1(mut stream: TcpStream, habit: Habit) -> Result<()> {
    const HEAD: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\n\r\n";
    match habit {
        Habit::Large => {
            stream.write_all(HEAD).await?;
            for _ in 0..LARGE_PIECES {
                stream.write_all(&PIECE).await?;
            }
        }
        Habit::Trickling => {
            stream.write_all(HEAD).await?;
            loop {
                stream.write_all(&PIECE[..10]).await?;
                sleep(PACE).await;
            }
        }
        Habit::Slow => {
            while stream.read(&mut [0; 1024]).await? > 0 {
                sleep(PACE).await;
            }
        }
        Habit::Resetting => {
            stream.write_all(&[HEAD, &PIECE].concat()).await?;
            sleep(PACE).await;
            stream.set_zero_linger()?;
        }
        Habit::Paused | Habit::Sound => {
            while !stream.ready(tokio::io::Interest::READABLE).await?.is_read_closed() {
                sleep(4 * PACE).await;
            }
        }
    }
    Ok(())
}

async fn serve_http2(mut call: Call) -> Result<()> {
    match Habit::of_path(call.request.uri().path()) {
        Habit::Sound => {
            let body = http2::read_all(call.request.body_mut()).await?;
            call.begin_response()?.send_data(body.into(), true)?;
        }
        Habit::Large => {
            let mut stream = call.begin_response()?;
            for _ in 0..LARGE_PIECES {
                http2::send_all(&mut stream, PIECE.clone()).await?;
            }
            stream.send_data(Bytes::new(), true)?;
        }
        Habit::Trickling => {
            let mut stream = call.begin_response()?;
            loop {
                http2::send_all(&mut stream, PIECE.slice(..10)).await?;
                sleep(PACE).await;
            }
        }
        Habit::Slow => {
            let body = call.request.body_mut();
            while let Some(data) = body.data().await.transpose()? {
                sleep(PACE * (1 + data.len() as u32 / 1024)).await;
                body.flow_control().release_capacity(data.len())?;
            }
        }
        Habit::Paused => {
            poll_fn(|cx| call.respond.poll_reset(cx)).await?;
        }
        Habit::Resetting => {
            let mut stream = call.begin_response()?;
            http2::send_all(&mut stream, PIECE.clone()).await?;
            sleep(PACE).await;
        }
    }
    Ok(())
}
