//! The access log's line, as JSON or as `key=value` text. Both escape all but printable ASCII.

use std::{
    fmt::{self, Display, Write},
    time::Duration,
};

use portico_ir::LogFormat;

use crate::{LogWriter, entry::Entry};

/// Returns whether there was room for the line.
pub(crate) fn write(entry: &Entry, format: LogFormat) -> bool {
    LogWriter::stdout().send(line(entry, format).into_bytes())
}

fn line(entry: &Entry, format: LogFormat) -> String {
    let mut line = Line {
        text: String::with_capacity(512),
        format,
    };
    if let Ok(time) = jiff::Timestamp::try_from(entry.time) {
        line.text("time", format_args!("{time:.3}"));
    }
    line.text("client", entry.client);
    line.number("port", entry.port);
    if !entry.host.is_empty() {
        line.text("host", &entry.host);
    }
    if let Some(request) = &entry.request {
        line.text("method", format_args!("{:.32}", request.method.as_str()));
        line.text("path", &request.path);
        line.text("protocol", format_args!("{:?}", request.version));
    }
    if let Some(response) = &entry.response {
        line.number("status", response.status.as_u16());
    }
    if let Some(reason) = entry.reason() {
        line.text("reason", reason);
    }
    if let Some(rule) = &entry.rule {
        let [namespace, name, kind] = rule.route.key.route();
        line.text("route_kind", kind);
        line.text("route", format_args!("{namespace}/{name}"));
        line.number("rule", rule.index);
        if let Some(name) = &rule.name {
            line.text("rule_name", name);
        }
    }
    if let Some(endpoint) = entry.attempts.last_endpoint() {
        line.text("endpoint", endpoint);
    }
    line.number("retries", entry.attempts.retries());
    if let Some(response) = &entry.response {
        line.number("response_ms", millis(response.latency));
    }
    line.number("duration_ms", millis(entry.began.elapsed()));
    if entry.request.is_some() || entry.response.is_some() {
        line.number(
            "bytes_sent",
            entry.response.as_ref().map_or(0, |response| response.body_bytes),
        );
    }
    if let Some(request) = &entry.request {
        line.text("request_id", request.id.to_str().unwrap_or_default());
        if let Some(span) = &request.span {
            line.text("trace_id", format_args!("{:032x}", span.trace));
        }
        if !request.user_agent.is_empty() {
            line.text("user_agent", &request.user_agent);
        }
    }
    line.finish()
}

fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

/// Writing to a string cannot fail, so the results of `write!` are ignored here.
struct Line {
    text: String,
    format: LogFormat,
}

impl Line {
    fn key(&mut self, key: &str) {
        let (before, after) = match (self.format, self.text.is_empty()) {
            (LogFormat::Json, true) => ("{\"", "\":"),
            (LogFormat::Json, false) => (",\"", "\":"),
            (LogFormat::Text, true) => ("", "="),
            (LogFormat::Text, false) => (" ", "="),
        };
        self.text.extend([before, key, after]);
    }

    fn number(&mut self, key: &str, value: impl Display) {
        self.key(key);
        let _ = write!(self.text, "{value}");
    }

    fn text(&mut self, key: &str, value: impl Display) {
        self.key(key);
        self.text.push('"');
        let _ = write!(Escaped(&mut self.text), "{value}");
        self.text.push('"');
    }

    fn finish(mut self) -> String {
        if self.format == LogFormat::Json {
            self.text.push('}');
        }
        self.text.push('\n');
        self.text
    }
}

struct Escaped<'a>(&'a mut String);

impl Write for Escaped<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            match character {
                '"' | '\\' => self.0.extend(['\\', character]),
                ' '..='~' => self.0.push(character),
                _ => {
                    for unit in character.encode_utf16(&mut [0; 2]) {
                        write!(self.0, "\\u{unit:04x}")?;
                    }
                }
            }
        }
        Ok(())
    }
}
