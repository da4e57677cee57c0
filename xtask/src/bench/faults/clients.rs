//! A faulty client. It connects again and again, each time with a version, a fault and a backend chosen at random.

use std::{future::pending, net::SocketAddr, time::Duration};

use fastrand::Rng;
use portico_testkit::{
    client::{Result, request},
    http2::{self, Connection},
    raw,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::backends::{Habit, PACE, PIECE, small_socket};

const MOST_STREAMS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// Reads nothing of the response.
    Paused,
    /// Reads 4 KiB a second.
    Slow,
    /// Uploads a byte at a time.
    Trickling,
    /// Uploads as fast as it can.
    Flooding,
    /// Leaves within a second.
    Resetting,
}

#[derive(Clone)]
struct Plan {
    fault: Fault,
    path: String,
    encoding: &'static str,
    /// A header's value.
    padding: String,
}

fn choose<T: Copy>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())]
}

impl Plan {
    fn new(random: &mut Rng) -> Self {
        use Fault::{Flooding, Paused, Resetting, Slow, Trickling};
        let fault = choose(random, &[Paused, Slow, Trickling, Flooding, Resetting]);
        let habits: &[Habit] = match fault {
            Paused | Slow => &[Habit::Large, Habit::Large, Habit::Trickling, Habit::Resetting],
            Trickling | Flooding => &[Habit::Slow, Habit::Paused, Habit::Trickling],
            Resetting => &[Habit::Large, Habit::Paused, Habit::Resetting],
        };
        let backend = choose(random, &["http1", "http2"]);
        Self {
            fault,
            path: format!("/faulty/{backend}/{:?}", choose(random, habits)),
            encoding: choose(random, &["identity", "identity", "identity", "gzip", "br", "zstd"]),
            padding: "x".repeat(choose(random, &[1, 1, 1, 1, 1, 1, 1, 8000])),
        }
    }

    fn method(&self) -> &'static str {
        match self.fault {
            Fault::Trickling | Fault::Flooding => "PUT",
            Fault::Paused | Fault::Slow | Fault::Resetting => "GET",
        }
    }
}

pub async fn misbehave(address: SocketAddr, seed: u64) {
    let mut random = Rng::with_seed(seed);
    loop {
        sleep(Duration::from_millis(random.u64(500..3000))).await;
        let plan = Plan::new(&mut random);
        let longest_ms = if plan.fault == Fault::Resetting { 1000 } else { 90_000 };
        let stay = Duration::from_millis(random.u64(..longest_ms));
        let streams = random.bool().then(|| random.usize(1..=MOST_STREAMS));
        // The proxy may well cut it off.
        let _ = timeout(stay, visit(address, plan, streams)).await;
    }
}

/// With a number of `streams`, it speaks HTTP/2.
async fn visit(address: SocketAddr, plan: Plan, streams: Option<usize>) -> Result<()> {
    let stream = small_socket()?.connect(address).await?;
    stream.set_zero_linger()?;
    let Some(streams) = streams else {
        return visit_http1(stream, &plan).await;
    };
    let connection = Connection::over(stream, http2::DEFAULT_WINDOW).await?;
    let mut tasks = JoinSet::new();
    for _ in 0..streams {
        let head = request(plan.method(), &plan.path)
            .header("accept-encoding", plan.encoding)
            .header("cookie", &plan.padding);
        let (response, upload) = connection.send(head.body(())?, plan.method() == "GET").await?;
        tasks.spawn(use_stream(plan.fault, response, upload));
    }
    tasks.join_all().await;
    Ok(())
}

async fn visit_http1(mut stream: TcpStream, plan: &Plan) -> Result<()> {
    let length = if plan.method() == "GET" { 0 } else { 1 << 30 };
    let head = format!(
        "{} {} HTTP/1.1\r\nhost: any.test\r\ncontent-length: {length}\r\naccept-encoding: {}\r\ncookie: {}\r\n\r\n",
        plan.method(),
        plan.path,
        plan.encoding,
        plan.padding
    );
    stream.write_all(head.as_bytes()).await?;
    match plan.fault {
        Fault::Paused | Fault::Resetting => pending().await,
        Fault::Slow => {
            while stream.read(&mut [0; 1024]).await? > 0 {
                sleep(PACE).await;
            }
        }
        Fault::Trickling => loop {
            stream.write_all(b"x").await?;
            sleep(PACE).await;
        },
        Fault::Flooding => raw::flood(&mut stream).await,
    }
    Ok(())
}

async fn use_stream(
    fault: Fault,
    response: h2::client::ResponseFuture,
    mut upload: h2::SendStream<bytes::Bytes>,
) -> Result<()> {
    match fault {
        Fault::Paused | Fault::Resetting => pending().await,
        Fault::Slow => {
            let mut body = response.await?.into_body();
            while let Some(data) = body.data().await.transpose()? {
                sleep(PACE * (data.len() as u32 / 1024)).await;
                body.flow_control().release_capacity(data.len())?;
            }
            Ok(())
        }
        Fault::Trickling => loop {
            http2::send_all(&mut upload, PIECE.slice(..1)).await?;
            sleep(PACE).await;
        },
        Fault::Flooding => loop {
            http2::send_all(&mut upload, PIECE.clone()).await?;
        },
    }
}
