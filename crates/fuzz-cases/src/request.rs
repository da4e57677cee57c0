//! A client's bytes: a PROXY header, the host and path, and the headers that filters, sessions and tracing read.

use std::{
    io::Write,
    net::{Shutdown, TcpListener, TcpStream},
    rc::Rc,
    sync::Arc,
};

use portico_http::{
    RequestHead, Scheme,
    http1::RequestDecoder,
    http2::{self, RequestOptions},
};
use portico_ir::{self as ir, Protocol};
use portico_net::{limits, proxy_protocol};
use portico_server::{
    inspect::{Inspector, Outcome, Probe, Rivals},
    sniff,
};
use portico_telemetry::{Observers, Peer, Record, Telemetry, ThreadIndex};
use portico_upstream::SessionPersistence;
use tokio::runtime::{Builder, Runtime};

use crate::config::translate;

thread_local! {
    static PROXY: Inspector = Inspector::new(translate(include_bytes!("../seeds/manifest/filters.yaml")));
    static RUNTIME: Runtime = Builder::new_current_thread().enable_io().build().unwrap();
    static LISTENER: TcpListener = TcpListener::bind("127.0.0.1:0").unwrap();
}

pub fn request(input: &[u8]) {
    if input.starts_with(b"PROXY") || input.starts_with(b"\r\n\r\n\0") {
        return read_proxy_header(input);
    }
    sniff::is_request_line(input);
    let Ok(Some(request)) = RequestDecoder::new(limits::HEADER_BYTES).decode(&mut input.into()) else {
        return;
    };
    let head = request.head;
    if let Some(normal) = ir::path::normalize(&head.target.path()) {
        assert_eq!(ir::path::normalize(&normal).as_ref(), Some(&normal));
    }
    read_session(&head);
    read_trace_context(&head);
    run_pipeline(head);
}

fn run_pipeline(head: RequestHead) {
    let probe = Probe {
        is_http: true,
        port: Protocol::Http.port(80),
        is_secure: false,
        host: String::new(),
        client: [127, 0, 0, 1].into(),
        head,
    };
    let preview = PROXY.with(|proxy| proxy.preview(&probe, Rivals::Find));
    let winner = preview.contenders.iter().find(|contender| contender.loss.is_none());
    assert_eq!(
        winner.map(|winner| (winner.route.clone(), winner.rule.index)),
        preview.rule
    );
    for branch in preview.branches {
        if let Outcome::Forwarded(Some(head)) = branch.outcome {
            // Only a long request may be too much for HTTP/2.
            let options = RequestOptions {
                scheme: Scheme::Http,
                endpoint: ([127, 0, 0, 1], 80).into(),
                expects_continue: false,
            };
            assert!(
                http2::RequestEncoder::default().encode(&head, &options).is_ok()
                    || head.target.as_bytes().len() > 20_000
            );
        }
    }
}

fn read_session(head: &RequestHead) {
    let spec = ir::Session {
        cookie: Default::default(),
        path: None,
        carrier: ir::SessionCarrier::SessionCookie,
        name: "s".into(),
        lifetime_ms: None,
        key: ir::Private::new(&[0; 16]),
    };
    assert!(
        SessionPersistence::new(&spec)
            .unwrap()
            .endpoints(&head.fields)
            .is_empty()
    );
}

/// Nothing is sampled, so nothing is sent.
fn read_trace_context(head: &RequestHead) {
    let url = ir::policy::Url {
        backend: "".into(),
        authority: "".into(),
        path: "/".into(),
    };
    let tracing = ir::Tracing {
        details: None,
        url,
        service_name: "".into(),
        sample_one_in: u32::MAX,
        follows_caller: false,
    };
    let gateway = Arc::new(ir::Gateway {
        tracing: Some(Arc::new(tracing)),
        ..ir::Gateway::default()
    });
    let observers = Observers::of(&[("edge".into(), gateway)].into());
    let telemetry = Telemetry::new(ThreadIndex { index: 0, count: 1 }, Arc::default(), Rc::default());
    // The choice of what is sampled must be the same in every run.
    fastrand::seed(1);
    let mut record = Record::new(
        &telemetry,
        observers.as_ref(),
        Peer {
            address: [127, 0, 0, 1].into(),
            listener_port: 80,
            identity: None,
            counters: None,
        },
    );
    record.note_request(head, Scheme::Http);
    record.stamp(&mut head.fields.clone());
}

/// Reads it from a peer that has sent all that it will.
fn read_proxy_header(input: &[u8]) {
    let mut client = LISTENER.with(|listener| TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    let (server, _) = LISTENER.with(|listener| listener.accept().unwrap());
    client.write_all(&input[..input.len().min(8192)]).unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    server.set_nonblocking(true).unwrap();
    let reading = async {
        let mut server = tokio::net::TcpStream::from_std(server).unwrap();
        // A reset leaves no port waiting.
        server.set_zero_linger().unwrap();
        let _ = proxy_protocol::read(&mut server).await;
    };
    RUNTIME.with(|runtime| runtime.block_on(reading));
}
