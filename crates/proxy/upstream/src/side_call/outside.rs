//! Backends for the side calls that leave the cluster: through `HTTPS_PROXY`, or to a host that no policy has named.

use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, LazyLock},
};

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use portico_ir::{self as ir, BackendProtocol, OutsideHosts};
use portico_net::{
    Id,
    warnings::{Subject, Warning},
};

use crate::{Backend, BackendBuilder, preamble::Tunnel};

/// It reads `NO_PROXY` too.
static PROXIES: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

/// The same server through `HTTPS_PROXY`, if that applies to it. It does to a name, and never to a Service's pods.
pub(super) fn through_proxy(backend: &Backend) -> Option<Backend> {
    let endpoints = &backend.spec.endpoints;
    let ([(host, port)], [], Some(_)) = (&endpoints.names[..], &endpoints.addresses[..], &backend.tls) else {
        return None;
    };
    let authority = format!("{}:{port}", ir::bare_host(host));
    let proxy = PROXIES.intercept(&format!("https://{authority}").parse().ok()?)?;
    // Any other kind of proxy would be sent its password in a protocol that it does not speak.
    if proxy.uri().scheme_str() != Some("http") {
        let warning = Warning {
            subject: Subject::Proxy,
            reason: "side_call_failed",
            text: "HTTPS_PROXY is ignored, since it is not an http URL",
        };
        warning.report(None);
        return None;
    }
    let host = ir::bare_host(proxy.uri().host()?);
    let proxy_endpoints = ir::Endpoints {
        names: vec![(host.into(), proxy.uri().port_u16().unwrap_or(80))],
        // The administrator has named it.
        allow_local: true,
        ..ir::Endpoints::default()
    };
    let tunnel = Tunnel {
        authority,
        authorization: proxy.basic_auth().cloned(),
    };
    Some(backend.through(proxy_endpoints, tunnel))
}

/// A backend for a URL that another server has named.
pub(super) fn backend_for(url: &Uri, hosts: &OutsideHosts) -> Result<Backend, String> {
    let has_tls = url.scheme_str() == Some("https");
    let host = ir::bare_host(url.host().unwrap_or_default()).to_ascii_lowercase();
    let port = url.port_u16().unwrap_or(if has_tls { 443 } else { 80 });
    hosts.check(&host)?;

    let mut endpoints = ir::Endpoints {
        allow_local: *hosts == OutsideHosts::AnyAndLocal,
        ..ir::Endpoints::default()
    };
    match host.parse::<IpAddr>() {
        Ok(address) if ir::is_local(address) && !endpoints.allow_local => {
            return Err(format!("{address} is a loopback or link-local address"));
        }
        Ok(address) => endpoints.addresses.push(SocketAddr::new(address, port)),
        // The final dot keeps the pod's search domains from turning it into the name of a Service.
        Err(_) if matches!(hosts, OutsideHosts::Listed(_)) => endpoints.names.push((format!("{host}.").into(), port)),
        Err(_) => endpoints.names.push((host.as_str().into(), port)),
    }
    let tls = has_tls.then(|| ir::BackendTls {
        server_name: host.into(),
        roots: ir::Roots::System,
        subject_alt_names: Vec::new(),
        client_certificate: None,
        withholds_server_name: false,
    });
    let spec = Arc::new(ir::Backend {
        protocol: BackendProtocol::Http1,
        tls: tls.map(Arc::new),
        endpoints,
        settings: None,
    });
    let built = BackendBuilder::default().build(Id::of_settings(&spec), &spec);
    built.map_err(|error| error.to_string())
}
