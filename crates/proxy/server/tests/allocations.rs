//! The cost of a request in allocations, which unlike its cost in time can be counted exactly.

use std::{
    alloc::System,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
};

use portico_ir::{Key, Kind};
use portico_server::{Options, Proxy};
use serde_json::json;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const REQUESTS: usize = 1000;
const MOST_FOR_EACH: usize = 2;
const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

fn key(kind: Kind) -> Key {
    Key {
        gateway: "g".into(),
        kind,
        name: "a".into(),
    }
}

#[tokio::test]
async fn a_plain_request_allocates_little() {
    let backend = TcpListener::bind("127.0.0.1:0").unwrap();
    let free = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = free.local_addr().unwrap();
    let endpoint = backend.local_addr().unwrap();
    drop(free);
    let rule = json!({"matches": [{}], "action": {"backends": [{"weight": 1, "backend": "a"}]}});
    let listener = json!({"Listener": {"port": address.port(), "hostname": "", "protocol": "Http"}});
    let endpoints = json!({"Backend": {"protocol": "Http1", "endpoints": {"addresses": [endpoint]}}});
    let attachment = json!({"listener": "a", "hostnames": [""]});
    let route = json!({"Route": {"created": "", "attachments": [attachment], "rules": [rule]}});
    let resources = [
        (key(Kind::Listener), serde_json::from_value(listener).ok()),
        (key(Kind::Backend), serde_json::from_value(endpoints).ok()),
        (key(Kind::Route), serde_json::from_value(route).ok()),
    ];
    let options = Options {
        host_network: None,
        bind: Some(address.ip()),
        threads: 1.try_into().unwrap(),
        sidecar: None,
    };
    let mut proxy = Proxy::start(&options, &mut Default::default()).unwrap();
    assert!(proxy.apply(resources.into()).await.is_empty());

    let mut client = TcpStream::connect(address).unwrap();
    let mut server = None;
    let mut buffer = [0; 1024];
    let mut exchange = || {
        client
            .write_all(b"GET /a?b HTTP/1.1\r\nhost: any.test\r\naccept: */*\r\n\r\n")
            .unwrap();
        let server = server.get_or_insert_with(|| backend.accept().unwrap().0);
        assert!(server.read(&mut buffer).unwrap() > 0);
        server.write_all(RESPONSE).unwrap();
        let count = client.read(&mut buffer).unwrap();
        assert!(buffer[..count].ends_with(b"\r\n\r\nok"));
    };
    // The first requests make the connection and fill the pools.
    for _ in 0..100 {
        exchange();
    }
    let region = Region::new(ALLOCATOR);
    for _ in 0..REQUESTS {
        exchange();
    }
    let made = region.change().allocations + region.change().reallocations;
    assert!(
        made / REQUESTS <= MOST_FOR_EACH,
        "{made} allocations for {REQUESTS} requests"
    );
}
