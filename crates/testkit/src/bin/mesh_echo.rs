//! Stands in for the conformance suite's image `echo-advanced`, where that cannot be pulled. Given a URL it is the
//! image's `client`, and otherwise its server. It does no routing, and reports only what it saw.

use std::{collections::BTreeMap, net::SocketAddr};

use http::{HeaderMap, HeaderName, Uri};
use portico_testkit::{
    backend::{Backend, Seen},
    client::{Body, Client, Result, request},
    grpc,
    pki::Ca,
};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.first() {
        Some(url) if url.contains("://") => call(&url.parse()?, &arguments).await,
        _ => serve(&arguments).await,
    }
}

fn flag<'a>(arguments: &'a [String], name: &str) -> Option<&'a str> {
    arguments.iter().find_map(|argument| argument.strip_prefix(name))
}

async fn serve(arguments: &[String]) -> Result<()> {
    let name = std::env::var("HOSTNAME")?;
    let mut backends = Vec::new();
    let mut terminate = signal(SignalKind::terminate())?;
    for argument in arguments {
        let Some(("--port" | "--grpc", port)) = argument.split_once('=') else {
            continue;
        };
        let mut tls = None;
        if flag(arguments, "--tls=") == Some(port) {
            tls = Some(Ca::new("echo").issue(&["echo"]).server(None));
        }
        backends.push(Backend::start_on(&name, &format!("[::]:{port}"), tls).await);
    }
    terminate.recv().await;
    Ok(())
}

async fn call(url: &Uri, arguments: &[String]) -> Result<()> {
    let host = format!("{}:{}", url.host().ok_or("no host")?, url.port_u16().unwrap_or(80));
    let address = tokio::net::lookup_host(host).await?.next().ok_or("no address")?;
    let count: i32 = flag(arguments, "--count=").unwrap_or("1").parse()?;
    for _ in 0..count {
        if url.scheme_str() == Some("grpc") {
            call_grpc(address, arguments).await?
        } else {
            call_http(address, url, arguments).await?
        }
        println!();
    }
    Ok(())
}

fn headers(arguments: &[String]) -> BTreeMap<String, &str> {
    let mut headers = BTreeMap::new();
    for pair in arguments.windows(2) {
        if pair[0] == "-H"
            && let Some((name, value)) = pair[1].split_once(':')
        {
            headers.insert(name.to_ascii_lowercase(), value);
        }
    }
    headers
}

async fn call_grpc(address: SocketAddr, arguments: &[String]) -> Result<()> {
    let mut metadata = HeaderMap::new();
    for (name, value) in headers(arguments) {
        metadata.insert(HeaderName::try_from(name)?, value.parse()?);
    }
    let answers = grpc::Client::connect(address).await.describe(metadata).await?;
    let (name, seen) = answers.split_first().ok_or("no answer")?;
    println!("StatusCode=200\nHostname={name}");
    for entry in seen {
        println!("RequestHeader={entry}");
    }
    Ok(())
}

async fn call_http(address: SocketAddr, url: &Uri, arguments: &[String]) -> Result<()> {
    let mut headers = headers(arguments);
    let host = headers
        .remove("host")
        .or(url.authority().map(|authority| authority.as_str()))
        .unwrap_or_default();
    let target = format!("{host}{}", url.path_and_query().map_or("/", |target| target.as_str()));
    let mut request = request(flag(arguments, "--method=").unwrap_or("GET"), &target);
    for (name, value) in headers {
        request = request.header(name, value);
    }
    let mut client = Client::connect(address, false).await?;
    let reply = client.try_send(request, Body::empty()).await?;
    println!("StatusCode={}", reply.status);
    if let Ok(seen) = serde_json::from_slice::<Seen>(&reply.body) {
        println!(
            "Hostname={}\nHost={}\nURL={}\nMethod={}",
            seen.backend, seen.host, seen.target, seen.method
        );
        for (name, values) in &seen.headers {
            for value in values.split('|') {
                println!("RequestHeader={name}:{value}");
            }
        }
    }
    for (name, value) in &reply.headers {
        println!("ResponseHeader={name}:{}", value.to_str()?);
    }
    Ok(())
}
