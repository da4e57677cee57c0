//! The cost of a request in system calls, which unlike its cost in time can be counted.

use std::{collections::BTreeMap, fs, process::Stdio};

use portico_testkit::{
    client::{Client, get},
    http2::{self, Connection},
    manifests::*,
    raw, soon,
};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use crate::lone_proxy::{BACKEND, LoneProxy, PROXY};

const REQUESTS: usize = 400;
/// For what does not come with each request, such as accepting, timers and the log.
const SLACK: usize = REQUESTS / 2;

fn page() -> String {
    "x".repeat(4096)
}

/// Returns how often the proxy made each system call during `work`, apart from waiting.
async fn count_calls(proxy: &LoneProxy, work: impl Future<Output = ()> + Send + 'static) -> BTreeMap<String, usize> {
    let summary = proxy.folder.path().join("calls");
    let mut strace = Command::new("strace")
        .args(["--follow-forks", "--summary-only", "--summary-columns=name,calls"])
        .args(["--trace=!/^epoll_p?wait,futex,clock_gettime,sched_yield", "--output"])
        .arg(&summary)
        .arg(format!("--attach={}", proxy.process.id().unwrap()))
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .expect("this test needs strace");
    let mut lines = BufReader::new(strace.stderr.take().unwrap()).lines();
    let first = soon(lines.next_line()).await.unwrap().unwrap();
    assert!(first.contains("attached"), "{first}");
    proxy.network.run(work).await;
    kill_process(Pid::from_raw(strace.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    soon(strace.wait()).await.unwrap();

    let mut counts = BTreeMap::new();
    for line in fs::read_to_string(summary).unwrap().lines() {
        if let Some((name, count)) = line.split_once(' ')
            && let Ok(count) = count.trim().parse()
        {
            counts.insert(name.to_owned(), count);
        }
    }
    counts
}

#[tokio::test]
async fn a_logged_request_takes_four_system_calls() {
    let route = http_route("app", &format!("{{{}}}", to("web")));
    let proxy = LoneProxy::start(&[route, service("web", &[BACKEND])], "").await;
    let serve = async {
        raw::serve_on(&BACKEND.to_string(), |mut stream, _| async move {
            let response = format!("HTTP/1.1 200 OK\r\ncontent-length: 4096\r\n\r\n{}", page());
            while raw::read_head(&mut stream).await.is_some() {
                stream.write_all(response.as_bytes()).await.unwrap();
            }
        })
        .await
    };
    proxy.network.run(serve).await;

    let over_http1 = async {
        let mut client = Client::http1(PROXY).await;
        for _ in 0..REQUESTS {
            assert_eq!(client.send(get("/")).await.body, page());
        }
    };
    let counts = count_calls(&proxy, over_http1).await;
    let expected = 4 * REQUESTS..4 * REQUESTS + SLACK;
    assert!(expected.contains(&counts["total"]), "{counts:?}");

    let over_http2 = async {
        let client = Connection::open(PROXY, 1 << 30).await.unwrap();
        for _ in 0..REQUESTS {
            let (_, body) = http2::read_response(client.get("/").await.unwrap()).await.unwrap();
            assert_eq!(body, page().as_bytes());
        }
    };
    let counts = count_calls(&proxy, over_http2).await;
    assert!(expected.contains(&counts["total"]), "{counts:?}");
}

#[tokio::test]
async fn the_responses_of_one_http2_connection_share_a_write() {
    const STREAMS: usize = 8;
    let answer = format!("directResponse: {{status: 200, body: {}}}", "x".repeat(1000));
    let answer = policy("FilterPolicy", "answer", "HTTPRoute/app", &answer);
    let proxy = LoneProxy::start(&[http_route("app", "{}"), answer], "").await;
    let in_bursts = async {
        let client = Connection::open(PROXY, 1 << 30).await.unwrap();
        for _ in 0..REQUESTS / STREAMS {
            let mut responses = Vec::new();
            for _ in 0..STREAMS {
                responses.push(client.get("/").await.unwrap());
            }
            for response in responses {
                assert_eq!(http2::read_response(response).await.unwrap().1.len(), 1000);
            }
        }
    };
    let counts = count_calls(&proxy, in_bursts).await;
    assert!(
        (REQUESTS / STREAMS..REQUESTS * 3 / 4).contains(&counts["total"]),
        "{counts:?}"
    );
}
