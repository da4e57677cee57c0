//! Large cleartext replies, which pass through pipes that a thread's connections share.

use std::net::SocketAddr;

use futures::future::join_all;
use portico_testkit::{manifests::*, raw, soon};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
};

use crate::harness::Portico;

/// More than the sockets on the way hold.
const HUGE: usize = 12 << 20;

/// Each length has other bytes.
fn content(length: usize) -> Vec<u8> {
    let mut block = vec![0; 4099];
    fastrand::Rng::with_seed(length as u64).fill(&mut block);
    let mut content = block.repeat(length / block.len() + 1);
    content.truncate(length);
    content
}

/// Its backend answers `/LENGTH/THEN` with that many bytes. `cut` and `hang` promise more, and `extra` fewer.
async fn start(rule: &str) -> Portico {
    let backend = raw::serve(async |mut stream, _| {
        loop {
            let head = raw::read_head(&mut stream).await?;
            let mut words = head.split(['/', ' ']).skip(2);
            let length = words.next()?.parse::<usize>().ok()?;
            let then = words.next()?;
            let promised = if matches!(then, "cut" | "hang") {
                2 * length
            } else {
                length
            };
            let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {promised}\r\n\r\n");
            let extra = if then == "extra" {
                "HTTP/1.1 418 Extra\r\ncontent-length: 0\r\n\r\n"
            } else {
                ""
            };
            stream
                .write_all(&[head.as_bytes(), &content(length), extra.as_bytes()].concat())
                .await
                .ok()?;
            if then == "cut" {
                return Some(());
            }
        }
    });
    Portico::http(&[
        http_route("app", &format!("{{{rule}{}}}", to("web"))),
        service("web", &[backend.await]),
    ])
    .await
}

/// The client's buffer is small, so that it soon holds the proxy up.
async fn ask(address: SocketAddr, targets: &[(usize, &str)]) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(128 << 10).unwrap();
    let mut stream = socket.connect(address).await.unwrap();
    let requests = targets
        .iter()
        .map(|(length, then)| format!("GET /{length}/{then} HTTP/1.1\r\nhost: a\r\n\r\n"));
    stream.write_all(requests.collect::<String>().as_bytes()).await.unwrap();
    stream
}

async fn expect_reply(stream: &mut TcpStream, length: usize) {
    let head = soon(raw::read_head(stream)).await.unwrap();
    let mut body = vec![0; length];
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    soon(stream.read_exact(&mut body)).await.unwrap();
    assert!(body == content(length), "the reply of {length} bytes differs");
}

fn pipe_ends(portico: &Portico) -> usize {
    let files = std::fs::read_dir(format!("/proc/{}/fd", portico.program.process.id().unwrap())).unwrap();
    let targets = files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok());
    targets
        .filter(|target| target.to_string_lossy().starts_with("pipe:"))
        .count()
}

#[tokio::test]
async fn replies_of_all_sizes_follow_each_other_on_one_connection() {
    let portico = start("").await;
    let lengths = [HUGE, 1, 32 << 10, 40_000, 0, 1 << 20, (1 << 20) + 1, 5, 300_000];
    let mut stream = ask(portico.address, &lengths.map(|length| (length, "keep"))).await;
    for length in lengths {
        expect_reply(&mut stream, length).await;
    }
    assert_eq!(portico.metric("backend_connections_total").await, 1);
}

#[tokio::test]
async fn slow_clients_get_their_own_bytes_though_others_leave_and_pipes_run_out() {
    let portico = start("").await;
    let at_rest = pipe_ends(&portico);
    let mut streams = Vec::new();
    for length in HUGE..HUGE + 24 {
        let stream = ask(portico.address, &[(length, "keep")]).await;
        soon(stream.readable()).await.unwrap();
        streams.push((stream, length));
    }
    let mut pace = tokio::time::interval(std::time::Duration::from_millis(10));
    soon(async {
        while pipe_ends(&portico) < at_rest + 16 {
            pace.tick().await;
        }
    })
    .await;
    streams.retain(|(_, length)| length % 2 == 0);
    join_all(streams.iter_mut().map(|(stream, length)| expect_reply(stream, *length))).await;
}

#[tokio::test]
async fn a_reply_that_ends_early_or_late_closes_the_connection() {
    let portico = start("timeouts: {request: 2s}, ").await;
    for then in ["cut", "hang"] {
        let mut stream = ask(portico.address, &[(300_000, then), (1, "keep")]).await;
        expect_reply(&mut stream, 300_000).await;
        assert_eq!(soon(stream.read(&mut [0])).await.unwrap_or(0), 0, "{then}");
    }
}

#[tokio::test]
async fn what_a_backend_sends_past_the_length_reaches_no_client() {
    let portico = start("").await;
    let mut stream = ask(portico.address, &[(300_000, "extra"), (7, "keep")]).await;
    expect_reply(&mut stream, 300_000).await;
    expect_reply(&mut stream, 7).await;
}
