//! A proxy gets the config of the Gateway that its token belongs to, and nothing else.

use std::{net::TcpListener, process::Stdio};

use base64::{Engine, prelude::*};
use portico_testkit::{manifests::*, pki::Ca, soon};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::{
    kubectl::{run, try_run},
    portico::{BINARY, controllers, fetch, node_state},
    space::Space,
};

/// Starts a proxy here with the token. Returns its config, or why it got none.
async fn config_for(token: &str) -> Result<String, String> {
    let roots = run(r"kubectl -n portico-system get secret portico-ca -o jsonpath={.data.ca-0\.crt}").await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let admin = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    std::fs::write(&file, token).unwrap();
    let mut command = Command::new(BINARY);
    command.args([
        "proxy",
        "--bind=127.0.0.1",
        &format!("--admin={admin}"),
        &format!("--controller={}:18443", controllers().await[0].ip),
    ]);
    command.arg("--token-file").arg(file.path()).env(
        "PORTICO_CONTROLLER_CA",
        String::from_utf8(BASE64_STANDARD.decode(roots).unwrap()).unwrap(),
    );
    let mut proxy = command.stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut log = BufReader::new(proxy.stderr.take().unwrap()).lines();
    let line = soon(log.next_line()).await.unwrap().unwrap();
    let (outcome, config) = fetch(admin, "/config").await.unwrap();
    if outcome == "404" { Err(line) } else { Ok(config) }
}

/// The same token with another expiry, signed with the test cluster's key.
async fn expiring(token: &str, seconds_from_now: i64) -> String {
    let [header, claims, _] = token.split('.').collect::<Vec<_>>()[..] else {
        panic!("not a JWT")
    };
    let mut claims: Value = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).unwrap()).unwrap();
    claims["exp"] = (claims["iat"].as_i64().unwrap() + seconds_from_now).into();
    let signed = format!("{header}.{}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()));
    let key = node_state().join("pki/api.key");
    let signature = try_run(
        "sh -c",
        &["openssl dgst -sha256 -sign \"$0\" | base64 -w0", key.to_str().unwrap()],
        &signed,
    )
    .await
    .unwrap();
    format!(
        "{signed}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(BASE64_STANDARD.decode(signature).unwrap())
    )
}

#[tokio::test]
async fn only_a_gateways_own_valid_token_gets_its_config() {
    let own = Space::new("own").await;
    let other = Space::new("other").await;
    for space in [&own, &other] {
        let listener = "{name: https, protocol: HTTPS, port: 18555, tls: {certificateRefs: [{name: cert}]}}";
        space
            .apply(&[
                secret("cert", &Ca::new("test").issue(&["a.test"])),
                gateway(listener, ""),
            ])
            .await;
    }
    other.address().await;
    let bound = format!(
        "--bound-object-kind=Pod --bound-object-name={}",
        own.proxies(1).await[0].name
    );
    let token = own
        .kubectl(&format!(
            "create token edge-portico --audience=portico.dev/config {bound}"
        ))
        .await;
    let config = config_for(&expiring(&token, 900).await).await.unwrap();
    assert!(
        config.contains(&format!("{}/cert", own.0)) && !config.contains(&other.0),
        "{config}"
    );

    for (token, cause) in [
        (String::new(), "not valid"),
        (expiring(&token, -900).await, "not valid"),
        (
            own.kubectl(&format!("create token edge-portico {bound}")).await,
            "not valid",
        ),
        (
            own.kubectl("create token edge-portico --audience=portico.dev/config")
                .await,
            "not bound to a pod",
        ),
        (
            own.kubectl("create token default --audience=portico.dev/config").await,
            "not the service account of a Gateway",
        ),
    ] {
        let refusal = config_for(&token).await.unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
