//! A request that `portico tail` has seen, for people.

use portico_ir::tail::Request;

use crate::Style;

/// The time of day, in UTC.
pub fn clock_time(request: &Request) -> &str {
    let time = request.time.split_once('T').map_or(&*request.time, |(_, time)| time);
    time.trim_end_matches('Z')
}

/// With two or three significant digits.
pub fn duration(millis: f64) -> String {
    match millis {
        ..1.0 => format!("{millis:.2} ms"),
        ..10.0 => format!("{millis:.1} ms"),
        ..1000.0 => format!("{millis:.0} ms"),
        _ => format!("{:.1} s", millis / 1000.0),
    }
}

/// Its host and path, or the port of a connection that names no host.
pub fn target(request: &Request) -> String {
    if request.host.is_empty() && request.path.is_empty() {
        format!("port {}", request.port)
    } else {
        format!("{}{}", request.host, request.path)
    }
}

pub fn line(request: &Request, style: Style) -> String {
    let status = match request.status {
        Some(status @ 500..) => style.bad(status),
        Some(status @ 400..) => style.doubtful(status),
        Some(status) => style.good(status),
        None => style.faint("  -"),
    };
    let mut line = format!(
        "{} {status} {:>8} {} {}",
        style.faint(clock_time(request)),
        duration(request.duration_ms),
        style.plain(request.method.as_deref().unwrap_or("-")),
        style.strong(target(request)),
    );
    if let Some(reason) = &request.reason {
        line += &format!(" {}", style.bad(format_args!("reason={reason}")));
    }
    let mut details = String::new();
    if let Some(route) = &request.route {
        details += &format!(" route={}/{}", route.namespace, route.name);
    }
    if let Some(endpoint) = request.endpoint {
        details += &format!(" endpoint={endpoint}");
    }
    if request.retries > 0 {
        details += &format!(" retries={}", request.retries);
    }
    details += &format!(" client={}", request.client);
    line + &style.faint(details)
}
