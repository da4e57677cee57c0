//! `portico demo`: built-in manifests, served like any others, in front of two backends that describe each request.

use std::{
    convert::Infallible,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::Path,
    process::ExitCode,
    sync::Arc,
};

use http::{Request, Response};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{
    ingress,
    report::say,
    run::{Features, Serving, serve},
    ui::{
        self,
        files::{Feed, Reading},
    },
};

const MANIFESTS: &str = include_str!("../../../examples/demo/gateway.yaml");
const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

#[derive(clap::Args)]
pub struct Args {
    /// The port to listen on.
    #[arg(long, default_value_t = 8080, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// Where to serve the console. The default is 127.0.0.1:8090, or another port if that is taken.
    #[arg(long, value_name = "ADDR:PORT")]
    console: Option<SocketAddr>,
    #[command(flatten)]
    serving: Serving,
}

pub async fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    let mut manifests = MANIFESTS.replace("port: 8080", &format!("port: {}", args.port));
    for name in ["blue", "green"] {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        manifests += &backend_objects(name, listener.local_addr()?.port());
        tokio::spawn(echo(name, listener));
    }
    let parsed = portico_manifest::parse(Path::new("demo.yaml"), manifests.as_bytes());
    let reading = Reading {
        documents: parsed.documents.into_iter().map(Arc::new).collect(),
        ..Reading::default()
    };
    let mut objects = Vec::new();
    for document in &reading.documents {
        objects.push((document.key.clone(), Some(document.clone())));
    }
    let listener = console_listener(&args).await?;
    let console = listener.local_addr()?;
    let gateway = SocketAddr::new(args.serving.bind, args.port);
    args.serving.admin.get_or_insert(ANY_PORT);
    let on_ready = async |admin: Option<SocketAddr>| {
        let feed = Feed::start(listener, "The demo".into(), Vec::new(), admin)?;
        feed.show(&reading, &ingress::Args::default()).await;
        tokio::spawn(async move { feed.ask_proxy().await });
        suggest(gateway, console, admin.unwrap_or(ANY_PORT));
        Ok(())
    };
    let no_edits = tokio::sync::mpsc::channel(1).1;
    serve(&args.serving, Features::default(), objects, no_edits, on_ready).await
}

async fn console_listener(args: &Args) -> anyhow::Result<TcpListener> {
    if let Some(address) = args.console {
        return ui::listen(address).await;
    }
    let usual = ui::USUAL_ADDRESS;
    let is_spoken_for =
        args.port == usual.port() || args.serving.admin.is_some_and(|admin| admin.port() == usual.port());
    if !is_spoken_for && let Ok(listener) = ui::listen(usual).await {
        return Ok(listener);
    }
    ui::listen(ANY_PORT).await
}

fn suggest(gateway: SocketAddr, console: SocketAddr, admin: SocketAddr) {
    let url = format!("http://{gateway}");
    say(format_args!(
        "\nThe console is at http://{console}\n\n\
         Try these in another terminal, and press Ctrl-C to stop:\n\n\
         \x20 curl {url}/                          # the blue backend\n\
         \x20 curl {url}/ -H 'x-version: green'    # a header match\n\
         \x20 curl {url}/split                     # 80% blue, 20% green\n\
         \x20 curl {url}/api/v1/users              # rewritten to /users, with a header added\n\
         \x20 curl {url}/old -i                    # a redirect\n\n\
         To watch those requests: portico tail --admin {admin}\n"
    ));
}

fn backend_objects(name: &str, port: u16) -> String {
    let service =
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": [{"port": 80}]}});
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
        "addressType": "IPv4",
        "ports": [{"port": port}],
        "endpoints": [{"addresses": [Ipv4Addr::LOCALHOST]}],
    });
    format!("---\n{service}\n---\n{slice}\n")
}

async fn echo(name: &'static str, listener: TcpListener) {
    while let Ok((stream, _)) = listener.accept().await {
        let service = service_fn(move |request: Request<_>| async move {
            let headers: Value = request
                .headers()
                .iter()
                .map(|(name, value)| (name.as_str(), String::from_utf8_lossy(value.as_bytes())))
                .collect();
            let seen = json!({"backend": name, "method": request.method().as_str(), "path": request.uri().to_string(), "headers": headers});
            let mut response = Response::new(format!("{seen:#}\n"));
            response.headers_mut().insert(
                http::header::CONTENT_TYPE,
                http::HeaderValue::from_static("application/json"),
            );
            Ok::<_, Infallible>(response)
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
