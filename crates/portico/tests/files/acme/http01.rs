//! Certificates over HTTP-01, from a CA that really validates.

use std::{os::unix::fs::PermissionsExt, time::Duration};

use portico_testkit::{
    guide::Guide,
    load::Load,
    manifests::*,
    pki::{Ca, client_config},
};
use serde_json::json;

use super::{
    outside::{Reply, reply},
    rig::{BINDING_KEY, NEW_ORDER, Rig, https},
};
use crate::harness::{BINARY, eventually, on_files, program};

fn problem(status: u16, kind: &str, detail: &str, retry_after: Option<&str>) -> Reply {
    let mut headers = vec![("content-type", "application/problem+json")];
    headers.extend(retry_after.map(|value| ("retry-after", value)));
    let kind = format!("urn:ietf:params:acme:error:{kind}");
    reply(
        status,
        &headers,
        json!({"type": kind, "detail": detail, "status": status}),
    )
}

#[tokio::test]
#[ignore = "needs root, Pebble and Knot"]
async fn a_gateway_and_an_ingress_get_certificates_on_one_bound_account_and_keep_them_over_a_restart() {
    let rig = Rig::start(json!({
        "externalAccountBindingRequired": true,
        "externalAccountMACKeys": {"team": BINDING_KEY},
        "profiles": {"classic": {"validityPeriod": 7_776_000}, "shortlived": {"validityPeriod": 518_400}},
    }))
    .await;
    rig.point("*.example.test");
    let key_file = rig.folder.path().join("binding");
    std::fs::write(&key_file, format!("{BINDING_KEY}\r\n")).unwrap();
    let key_flag = format!("--acme-eab-key-file={}", key_file.display());
    let flags = [
        "--acme-eab-key-id=team",
        &key_flag,
        "--acme-profile=shortlived",
        "--ingress=nginx",
    ];

    let bought = Ca::new("bought").issue(&["bought.example.test"]);
    let mut listeners = vec![
        https("a.example.test", "both"),
        https("b.example.test", "both"),
        https("bought.example.test", "bought"),
    ];
    let paths = "[{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]";
    let fields = format!(
        "spec: {{ingressClassName: nginx, tls: [{{hosts: [shop.example.test], secretName: shop}}],
          rules: [{{host: shop.example.test, http: {{paths: {paths}}}}}]}}"
    );
    let ingress = annotated(
        &json!({"portico.dev/issuer": "default"}),
        &object("networking.k8s.io/v1", "Ingress", "shop", &fields),
    );
    // Access rules hold up no challenge.
    let closed = policy(
        "FilterPolicy",
        "closed",
        "Gateway/edge#http",
        "ipAccess: {allow: [192.0.2.0/24]}",
    );
    let rest = ingress + &closed + &secret("bought", &bought);

    let mut portico = rig.run(&[rig.site(&listeners, 0), rest.clone()], &flags).await;
    for hostname in ["a.example.test", "b.example.test", "shop.example.test"] {
        rig.until_trusted(&portico, hostname).await;
    }
    portico
        .has_said("Secret default/bought exists and Portico did not make it")
        .await;
    let stored = rig.folder.path().join("state/certificates/default/both.pem");
    assert_eq!(stored.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let state = format!("--state={}/state", rig.folder.path().display());
    let folder = portico.folder.path().to_str().unwrap();
    let (_, said) = program(
        BINARY,
        &["run", folder, "--acme-directory=https://127.0.0.1:1/", &state],
    )
    .await;
    assert!(said.contains("another portico is using it"), "{said}");
    portico.terminate();
    assert!(portico.exits_cleanly().await);

    // A CA may take the key only once.
    std::fs::remove_file(&key_file).unwrap();
    listeners.push(https("later.example.test", "later"));
    let manifests = [rig.site(&listeners, 0), rest];
    let portico = rig.run(&manifests, &flags).await;
    assert!(rig.client("a.example.test").await.is_some());
    rig.until_trusted(&portico, "later.example.test").await;
    let mut ordered = rig.ordered_names();
    ordered.sort();
    assert_eq!(
        ordered,
        [
            "a.example.test b.example.test",
            "later.example.test",
            "shop.example.test"
        ]
    );
    assert!(
        rig.orders()
            .iter()
            .all(|order| order.payload()["profile"] == "shortlived")
    );
    let accounts = rig.outside.calls("/sign-me-up", 201);
    assert_eq!(accounts.len(), 1);
    assert_eq!(accounts[0].payload()["contact"], json!(["mailto:ops@example.test"]));

    let (code, said) = on_files("check", &[&manifests], &["--ingress=nginx"]).await;
    assert_eq!(code, Some(0), "{said}");
    let (_, migrated) = on_files("migrate", &[&manifests], &[]).await;
    let listener_set = migrated
        .split("---")
        .find(|document| document.contains("\nkind: ListenerSet"));
    assert!(
        listener_set.unwrap().contains("portico.dev/issuer: default"),
        "{migrated}"
    );
}

#[tokio::test]
#[ignore = "needs root, Pebble and Knot"]
async fn nothing_is_ordered_for_a_name_until_dns_leads_here_and_it_holds_up_no_other() {
    let rig = Rig::start(json!({})).await;
    rig.point("good.example.test");
    rig.zones.set("moved.example.test", "A", &["127.54.0.1"]);
    let listeners = ["good", "moved", "new"].map(|label| https(&format!("{label}.example.test"), "all"));
    let mut portico = rig.run(&[rig.site(&listeners, 0)], &[]).await;
    rig.until_trusted(&portico, "good.example.test").await;
    portico
        .has_said("DNSNotReady: new.example.test resolves to no address")
        .await;
    portico
        .has_said("moved.example.test resolves to 127.54.0.1, and port 80")
        .await;
    assert_eq!(rig.ordered_names(), ["good.example.test"]);

    rig.point("new.example.test");
    rig.zones.set("moved.example.test", "A", &[]);
    rig.zones
        .set("moved.example.test", "CNAME", &["balancer.example.test."]);
    rig.point("balancer.example.test");
    for hostname in ["new.example.test", "moved.example.test", "good.example.test"] {
        rig.until_trusted(&portico, hostname).await;
    }
}

#[tokio::test]
#[ignore = "needs root, Pebble and Knot"]
async fn a_caa_refusal_is_shown_and_an_annotation_retries_at_once() {
    let rig = Rig::start(json!({})).await;
    rig.point("*.example.test");
    // Pebble reads no CAA records, so this refuses as Let's Encrypt does when it reads them again at the end.
    let mut is_barred = false;
    rig.outside.set_fault(move |call| {
        if call.target.path() == NEW_ORDER {
            is_barred = call.payload().to_string().contains("barred");
        }
        let caa = "urn:ietf:params:acme:error:caa";
        let identifier = json!({"type": "dns", "value": "barred.example.test"});
        let part = json!({"type": caa, "detail": "CAA record prevents issuance", "identifier": identifier});
        let refusal = json!({"type": caa, "detail": "Rechecking CAA failed", "status": 403, "subproblems": [part]});
        let is_refused = is_barred && call.target.path().starts_with("/finalize-order/");
        is_refused.then(|| reply(403, &[("content-type", "application/problem+json")], refusal))
    });
    let listeners = [https("barred.example.test", "both"), https("fine.example.test", "both")];
    let mut portico = rig.run(&[rig.site(&listeners, 0)], &["--acme-self-check=false"]).await;
    portico
        .has_said("the CA says: CAA record prevents issuance (urn:ietf:params:acme:error:caa). The next try is at")
        .await;
    rig.until_trusted(&portico, "fine.example.test").await;

    // Each of these ends a pause, and the fourth pause is of twenty minutes.
    let refused = r#"acme_attempts_total{issuer="default",outcome="refused"}"#;
    for retry in 1..=3 {
        let before = portico.metric(refused).await;
        portico.edit(&[rig.site(&listeners, retry)]).await;
        eventually(async || portico.metric(refused).await > before).await;
    }
    rig.outside.set_fault(|_| None);
    portico.edit(&[rig.site(&listeners, 4)]).await;
    rig.until_trusted(&portico, "barred.example.test").await;
}

#[tokio::test]
#[ignore = "needs root, Pebble and Knot"]
async fn retry_after_is_honoured_through_a_retry_and_a_restart() {
    let rig = Rig::start(json!({})).await;
    rig.point("*.example.test");
    let mut is_first = true;
    rig.outside.set_fault(move |call| {
        if call.target.path() != NEW_ORDER {
            return None;
        }
        match call.payload()["identifiers"][0]["value"].as_str()? {
            "limited.example.test" => Some(problem(429, "rateLimited", "too many certificates", Some("86400"))),
            "soon.example.test" if std::mem::take(&mut is_first) => Some(reply(503, &[("retry-after", "7")], "busy")),
            _ => None,
        }
    });
    let mut listeners = vec![https("limited.example.test", "limited")];
    let mut portico = rig.run(&[rig.site(&listeners, 0)], &[]).await;
    let complaint =
        "RateLimited: the CA says: too many certificates (urn:ietf:params:acme:error:rateLimited). The next try is at";
    portico.has_said(complaint).await;
    portico.terminate();
    assert!(portico.exits_cleanly().await);

    listeners.push(https("soon.example.test", "soon"));
    let mut portico = rig.run(&[rig.site(&listeners, 1)], &[]).await;
    rig.until_trusted(&portico, "soon.example.test").await;
    portico.has_said(complaint).await;
    assert_eq!(rig.outside.calls(NEW_ORDER, 429).len(), 1);
    assert!(rig.orders()[0].time - rig.outside.calls(NEW_ORDER, 503)[0].time >= Duration::from_secs(7));
}

#[tokio::test]
#[ignore = "needs root, Pebble and Knot"]
async fn a_domains_budget_is_not_reset_by_deleting_what_used_it() {
    let rig = Rig::start(json!({})).await;
    rig.point("*.example.test");
    rig.point("*.other.test");
    let flags = ["--acme-certificates-per-domain=1"];
    let mut portico = rig.run(&[rig.site(&[https("a.example.test", "a")], 0)], &flags).await;
    rig.until_trusted(&portico, "a.example.test").await;
    portico.terminate();
    assert!(portico.exits_cleanly().await);

    let listeners = [https("b.example.test", "b"), https("c.other.test", "c")];
    let mut portico = rig.run(&[rig.site(&listeners, 0)], &flags).await;
    portico
        .has_said("RateLimited: example.test has had 1 of the CA's 1 certificates")
        .await;
    rig.until_trusted(&portico, "c.other.test").await;
    assert_eq!(rig.ordered_names(), ["a.example.test", "c.other.test"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs root, Pebble and Knot"]
async fn a_renewal_that_the_ca_asks_for_comes_under_load_and_names_what_it_replaces() {
    let rig = Rig::start(json!({})).await;
    rig.point("*.example.test");
    let listeners = [https("any.example.test", "loaded"), https("b.example.test", "b")];
    let mut portico = rig.run(&[rig.site(&listeners, 0)], &[]).await;
    let certificate = async |hostname| Some(rig.client(hostname).await?.certificate);
    for hostname in ["any.example.test", "b.example.test"] {
        rig.until_trusted(&portico, hostname).await;
    }
    let old = [
        certificate("any.example.test").await,
        certificate("b.example.test").await,
    ];
    let mut load = Load::default();
    load.add_for(
        "any.example.test/",
        rig.https_address(),
        Some(client_config(&rig.root, None)),
    );

    let past = r#"{"suggestedWindow": {"start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"}}"#;
    rig.set_renewal_info("loaded", past).await;
    rig.set_renewal_info("b", "{not JSON").await;
    portico.edit(&[rig.site(&listeners, 1)]).await;
    eventually(async || certificate("any.example.test").await != old[0]).await;
    println!("an early renewal: none of {} requests failed", load.finish().await);
    assert_eq!(certificate("b.example.test").await, old[1]);
    assert!(rig.orders()[2].payload()["replaces"].is_string());

    rig.outside.set_fault(|call| {
        let replaces = call.target.path() == NEW_ORDER && call.payload()["replaces"].is_string();
        replaces.then(|| problem(409, "alreadyReplaced", "it is replaced already", None))
    });
    rig.set_renewal_info("loaded", past).await;
    rig.set_renewal_info("b", past).await;
    portico.edit(&[rig.site(&listeners, 2)]).await;
    eventually(async || certificate("b.example.test").await != old[1]).await;
    assert_eq!(rig.ordered_names()[2..], ["any.example.test", "b.example.test"]);
    assert!(!rig.outside.calls(NEW_ORDER, 409).is_empty());
}

#[tokio::test]
#[ignore = "needs root, Pebble and Knot"]
async fn the_guide_gets_one_machine_its_certificate() {
    let rig = Rig::start(json!({})).await;
    rig.point("shop.example.test");
    let web = portico_testkit::backend::Backend::start("web").await;
    let own_machine = format!("--bind {0} --acme-resolver {0}:53", rig.address);
    let own = [
        ("example.com", "example.test"),
        ("port: 3000", &format!("port: {}", web.address.port())),
        ("--bind ::", &own_machine),
        ("/var/lib/portico", "state"),
        ("acme-v02.api.letsencrypt.org/directory", "ca.test/dir"),
    ];
    let mut guide = Guide::open("get-https", BINARY, &own);
    guide.set_variable("HTTPS_PROXY", &format!("http://{}", rig.outside.address));
    guide.set_variable("NO_PROXY", "");
    guide.set_variable("no_proxy", "");
    guide.set_variable("SSL_CERT_FILE", rig.folder.path().join("roots.pem").to_str().unwrap());
    guide.write("site/site.yaml", &guide.manifest("to-https"));
    let mut portico = guide.start("portico run");
    portico.expect("Issued a certificate for Secret default/shop-tls").await;
    let mut client = rig.client("shop.example.test").await.unwrap();
    assert_eq!(client.outcome("shop.example.test/").await, "web");

    portico.signal(rustix::process::Signal::TERM);
    assert_eq!(portico.exit_code().await, Some(0));
    let with_flags = format!("{} {}", guide.command("portico run"), guide.command("--acme-dns-zone"));
    let mut portico = guide.start_script(&with_flags);
    portico.expect("Listening on").await;
}
