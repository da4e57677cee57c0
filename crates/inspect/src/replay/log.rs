//! Reads the requests in an access log: Portico's in JSON, or ingress-nginx's default one.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, Read},
    net::{IpAddr, Ipv4Addr},
    sync::LazyLock,
};

use portico_ir::tail;
use regex::Regex;
use serde::Deserialize;
use serde_json::Value;

/// A longer line is no request.
const MOST_LINE_BYTES: u64 = 256 << 10;
const LOGGED_HEADER: &str = "request_header_";

/// ingress-nginx's `upstreaminfo`, as far as the upstream's name. nginx escapes the quotes within a value.
static NGINX_LINE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pattern = r#"(?<client>[0-9A-Fa-f.:]+) - [^"]*\] "(?<method>[A-Z-]+) (?<target>/[^ "]*)[^"]*" (?<status>[0-9]+) [0-9]+ "(?<referer>[^"]*)" "(?<agent>[^"]*)" [0-9]+ [0-9.]+ \[(?<upstream>[^\]]*)\]"#;
    Regex::new(pattern).ok()
});

pub(super) struct Logged {
    pub client: IpAddr,
    pub method: String,
    /// Only ingress-nginx's has the query.
    pub target: String,
    pub headers: Vec<(String, String)>,
    pub place: Place,
}

/// What a line says of where its request came.
pub(super) enum Place {
    Portico {
        host: String,
        port: u16,
        /// As `NAMESPACE/NAME`.
        route: Option<String>,
    },
    /// It has neither the host nor the scheme.
    Nginx { upstream: String, status: u16 },
}

#[derive(Deserialize)]
struct PorticoLine {
    client: Option<IpAddr>,
    port: u16,
    host: String,
    method: String,
    path: String,
    status: Option<u16>,
    route: Option<LoggedRoute>,
    route_kind: Option<String>,
    user_agent: Option<String>,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum LoggedRoute {
    InAccessLog(String),
    InTail(tail::Route),
}

/// `visit` gets each line's request, or `None` for a line that has none. Empty lines are passed over.
pub(super) fn read(mut log: impl BufRead, mut visit: impl FnMut(Option<Logged>)) -> io::Result<()> {
    let mut bytes = Vec::new();
    loop {
        bytes.clear();
        let length = log.by_ref().take(MOST_LINE_BYTES).read_until(b'\n', &mut bytes)?;
        if length == 0 {
            return Ok(());
        }
        if length as u64 == MOST_LINE_BYTES && !bytes.ends_with(b"\n") {
            log.skip_until(b'\n')?;
            visit(None);
            continue;
        }
        let line = String::from_utf8_lossy(&bytes);
        if !line.trim().is_empty() {
            visit(of_portico(&line).or_else(|| of_nginx(&line)));
        }
    }
}

/// Either kind of line may follow what `kubectl logs` or a container runtime has put in front.
fn of_portico(line: &str) -> Option<Logged> {
    let line: PorticoLine = serde_json::from_str(&line[line.find('{')?..]).ok()?;
    let (route, route_kind) = match line.route {
        Some(LoggedRoute::InAccessLog(name)) => (Some(name), line.route_kind),
        Some(LoggedRoute::InTail(own)) => (Some(format!("{}/{}", own.namespace, own.name)), Some(own.kind)),
        // It was malformed, and was refused before any config was asked.
        None if matches!(line.status, Some(400 | 408 | 414 | 431)) => return None,
        None => (None, None),
    };
    let mut headers = Vec::new();
    for (key, value) in &line.others {
        if let (Some(name), Some(value)) = (key.strip_prefix(LOGGED_HEADER), value.as_str()) {
            headers.push((name.replace('_', "-"), value.to_owned()));
        }
    }
    let is_grpc = route_kind.as_deref() == Some("GRPCRoute");
    let implied = [
        ("user-agent", line.user_agent),
        ("content-type", is_grpc.then(|| "application/grpc".into())),
    ];
    for (name, value) in implied {
        if let Some(value) = value
            && !headers.iter().any(|(logged, _)| logged == name)
        {
            headers.push((name.into(), value));
        }
    }
    Some(Logged {
        client: line.client.unwrap_or(Ipv4Addr::LOCALHOST.into()),
        method: line.method,
        target: line.path,
        headers,
        place: Place::Portico {
            host: line.host,
            port: line.port,
            route,
        },
    })
}

fn of_nginx(line: &str) -> Option<Logged> {
    let parts = NGINX_LINE.as_ref()?.captures(line)?;
    let mut headers = Vec::new();
    for (name, value) in [("referer", &parts["referer"]), ("user-agent", &parts["agent"])] {
        if value != "-" {
            headers.push((name.into(), value.into()));
        }
    }
    Some(Logged {
        client: parts["client"].parse().ok()?,
        method: parts["method"].into(),
        // nginx writes a byte that is not plain ASCII as `\xE9`.
        target: parts["target"].replace("\\x", "%"),
        headers,
        place: Place::Nginx {
            upstream: parts["upstream"].into(),
            status: parts["status"].parse().ok()?,
        },
    })
}
