//! Edits and shutdown, which must lose nothing.

use std::{fs, io::Write, os::unix::fs::symlink, path::Path};

use http_body_util::BodyExt;
use portico_testkit::{
    backend::Backend,
    client::{Body, Client, Reply, WebSocket, get, request, streamed},
    grpc,
    load::Load,
    manifests::*,
    soon,
};

use crate::harness::{HTTP, Portico, free_port};

fn app(name: &str, backend: &Backend) -> String {
    http_route("app", &format!("{{{}}}", to(name))) + &service(name, &[backend.address])
}

#[tokio::test]
async fn edits_under_load_fail_no_request_and_close_no_stream() {
    let backends = [Backend::start("a").await, Backend::start("b").await];
    let calls = route("GRPCRoute", "calls", &format!("rules: [{{{}}}]", to("calls")))
        + &service("calls", &[backends[0].address]);
    let mut portico = Portico::start_with(
        &[gateway(HTTP, ""), app("first", &backends[0]), calls],
        &["--threads=2"],
    )
    .await;
    let mut socket = WebSocket::open(portico.address, "/").await;
    let mut call = grpc::Client::connect(portico.address)
        .await
        .open("/test.Echo/Echo")
        .await;
    let mut events = portico
        .client()
        .await
        .start(get("/").header("x-ticks", 600), Body::empty())
        .await
        .unwrap();
    let load = Load::start(portico.address);
    let extra = free_port();
    for edit in 0..30 {
        let listeners = if edit % 2 == 0 {
            format!("{{name: renamed, protocol: HTTP, port: $PORT}}, {{name: extra, protocol: HTTP, port: {extra}}}")
        } else {
            HTTP.into()
        };
        portico
            .edit(&[
                gateway(&listeners, ""),
                app(&format!("new-{edit}"), &backends[edit % 2]),
            ])
            .await;
        assert_eq!(portico.client().await.outcome("/").await, ["a", "b"][edit % 2]);
        assert_eq!(
            Client::connect((portico.address.ip(), extra).into(), false)
                .await
                .is_ok(),
            edit % 2 == 0
        );
    }
    load.finish().await;
    assert!(socket.is_open().await && call.is_open().await);
    for _ in 0..2 {
        assert!(soon(events.frame()).await.unwrap().is_ok());
    }
    assert!(!portico.admin("/config").await.contains("new-28"));
}

#[tokio::test]
async fn a_broken_or_half_written_file_changes_nothing() {
    let a = Backend::start("a").await;
    let b = Backend::start("b").await;
    let mut portico = Portico::http(&[app("a", &a)]).await;
    portico.write(&["kind: [".into()]);
    portico.expect("invalid YAML").await;
    assert_eq!(portico.client().await.outcome("/").await, "a");

    let load = Load::start(portico.address);
    let mut file = fs::File::create(portico.folder.path().join("all.yaml")).unwrap();
    write!(
        file,
        "{}",
        gateway(&HTTP.replace("$PORT", &portico.address.port().to_string()), "")
    )
    .unwrap();
    // A writer is waited for only so long, which a slow machine must not use up.
    let _ = tokio::time::timeout(std::time::Duration::from_secs(3), load.wait_for(1500)).await;
    write!(file, "{}", app("b", &b)).unwrap();
    drop(file);
    portico.expect("Applied changes").await;
    load.finish().await;
    assert_eq!(portico.client().await.outcome("/").await, "b");
}

#[tokio::test]
async fn a_folder_that_is_swapped_for_another_is_served_in_between() {
    let old = Backend::start("old").await;
    let new = Backend::start("new").await;
    let publish = |folder: &Path, port: u16, backend: &Backend| {
        fs::create_dir(folder).unwrap();
        let manifests = gateway(&HTTP.replace("$PORT", &port.to_string()), "") + &app("web", backend);
        fs::write(folder.join("all.yaml"), manifests).unwrap();
    };
    let mut portico = Portico::launch(|folder, port| {
        publish(&folder.join("config"), port, &old);
        publish(&folder.join("next"), port, &new);
        vec!["run".into(), "config".into()]
    })
    .await;
    let folder = portico.folder.path().to_owned();
    fs::rename(folder.join("config"), folder.join("previous")).unwrap();
    portico.expect("cannot be read").await;
    assert_eq!(portico.client().await.outcome("/").await, "old");
    fs::rename(folder.join("next"), folder.join("config")).unwrap();
    // Only the endpoints differ, so no other object can have been removed meanwhile.
    portico.expect("Applied changes to 1 object").await;
    assert_eq!(portico.client().await.outcome("/").await, "new");
}

#[tokio::test]
async fn a_mounted_config_map_is_followed() {
    let backends = [
        Backend::start("0").await,
        Backend::start("1").await,
        Backend::start("2").await,
    ];
    // What the kubelet does.
    let publish = |folder: &Path, port: u16, version: usize| {
        fs::create_dir(folder.join(format!("..{version}"))).unwrap();
        let manifests = gateway(&HTTP.replace("$PORT", &port.to_string()), "") + &app("web", &backends[version]);
        fs::write(folder.join(format!("..{version}/all.yaml")), manifests).unwrap();
        symlink(format!("..{version}"), folder.join("..data_tmp")).unwrap();
        fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
        let _ = fs::remove_dir_all(folder.join(format!("..{}", version.wrapping_sub(1))));
    };
    for path in [".", "all.yaml"] {
        let mut portico = Portico::launch(|folder, port| {
            publish(folder, port, 0);
            symlink("..data/all.yaml", folder.join("all.yaml")).unwrap();
            vec!["run".into(), path.into()]
        })
        .await;
        for version in [1, 2] {
            publish(portico.folder.path(), portico.address.port(), version);
            portico.expect("Applied changes").await;
            assert_eq!(portico.client().await.outcome("/").await, version.to_string());
        }
    }
}

#[tokio::test]
async fn a_stopping_proxy_keeps_accepting_and_then_finishes_its_work() {
    let web = Backend::start("web").await;
    let mut portico = Portico::start_with(&[gateway(HTTP, ""), app("web", &web)], &["--drain-delay=1m"]).await;
    let mut busy = portico.client().await;
    let mut idle = Client::http2(portico.address).await;
    let (mut sender, body) = streamed();
    let in_progress = busy
        .start(request("POST", "/").header("x-echo", 1), body)
        .await
        .unwrap();
    assert_eq!(idle.outcome("/").await, "web");
    portico.terminate();
    portico.expect("Draining").await;
    let reply = portico.client().await.send(get("/")).await;
    assert_eq!(
        (
            reply.status,
            reply.header("connection"),
            &*portico.admin("/readyz").await
        ),
        (200, "close", "not ready\n")
    );

    // A second signal cuts the delay short.
    portico.terminate();
    portico.expect("Finishing").await;
    sender.send_data("late".into()).await.unwrap();
    drop(sender);
    assert_eq!(soon(Reply::read(in_progress)).await.unwrap().body, "late");
    assert!(portico.exits_cleanly().await);
}

#[tokio::test]
async fn a_connection_that_has_rested_goes_on() {
    let web = Backend::start("web").await;
    let idle = policy("GatewayPolicy", "idle", "Gateway/edge", "timeouts: {idle: 2s}");
    let portico = Portico::http(&[app("web", &web), idle]).await;
    let mut resting = portico.client().await;
    let mut clock = portico.client().await;
    for body in ["a".into(), "b".repeat(100_000)] {
        assert_eq!(
            resting.send_body(request("POST", "/"), body.clone()).await.seen().body,
            body
        );
        // The first connection is idle for as long as this request takes.
        clock.send(get("/").header("x-sleep", 250)).await;
    }
    // Empty lines do not keep it open.
    let mut blank = tokio::net::TcpStream::connect(portico.address).await.unwrap();
    tokio::io::AsyncWriteExt::write_all(&mut blank, b"GET / HTTP/1.1\r\nhost: a\r\n\r\n")
        .await
        .unwrap();
    portico_testkit::raw::read_head(&mut blank).await.unwrap();
    crate::harness::eventually(async || {
        let _ = blank.try_write(b"\r\n");
        portico.metric("open_connections").await == 0
    })
    .await;
}
