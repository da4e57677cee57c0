//! The access log's line, as JSON or as `key=value` text. Both escape all but printable ASCII.

use std::{
    fmt::{self, Display, Write},
    sync::OnceLock,
    time::Duration,
};

use portico_ir::LogFormat;

use super::{Pipe, Record};

static OUTPUT: OnceLock<Pipe> = OnceLock::new();

pub(crate) fn flush() {
    OUTPUT.get().into_iter().for_each(Pipe::flush);
}

/// Returns whether there was room for it.
pub(super) fn write(record: &Record, format: LogFormat) -> bool {
    let mut line = Line {
        text: String::with_capacity(512),
        is_json: format == LogFormat::Json,
    };
    let millis = |time: Duration| time.as_micros() as f64 / 1000.0;
    let (http, origin) = (
        record.http.as_ref(),
        record.rule.as_ref().and_then(|rule| rule.origin.as_ref()),
    );
    let response = http.and_then(|http| http.response);
    line.text(
        "time",
        jiff::Timestamp::try_from(record.began.0)
            .ok()
            .map(|time| format!("{time:.3}")),
    );
    line.text("client", Some(record.client));
    line.number("port", Some(record.port));
    line.text("host", Some(&record.host).filter(|host| !host.is_empty()));
    line.text("method", http.map(|http| format!("{:.32}", http.method.as_str())));
    line.text("path", http.map(|http| &http.path));
    line.text("protocol", http.map(|http| format!("{:?}", http.version)));
    line.number("status", response.map(|(status, _)| status));
    line.text("reason", record.reason());
    if let Some(origin) = origin {
        let [namespace, name, kind] = origin.route.key.route();
        line.text("route_kind", Some(kind));
        line.text("route", Some(format_args!("{namespace}/{name}")));
        line.number("rule", Some(origin.index));
        line.text("rule_name", origin.name.as_ref());
    }
    line.text("endpoint", record.trail.endpoint.get());
    line.number("retries", Some(record.retries()));
    line.number("response_ms", response.map(|(_, time)| millis(time)));
    line.number("duration_ms", Some(millis(record.began.1.elapsed())));
    line.number("bytes_sent", http.map(|http| http.bytes));
    line.text("request_id", http.and_then(|http| http.id.to_str().ok()));
    line.text(
        "trace_id",
        http.and_then(|http| http.span)
            .map(|span| format!("{:032x}", span.trace)),
    );
    line.text(
        "user_agent",
        http.map(|http| &http.user_agent).filter(|agent| !agent.is_empty()),
    );
    line.text.push_str(if line.is_json { "}\n" } else { "\n" });
    OUTPUT
        .get_or_init(|| Pipe::new(std::io::stdout()))
        .send(line.text.into())
}

struct Line {
    text: String,
    is_json: bool,
}

impl Line {
    fn key(&mut self, key: &str) {
        let _ = match (self.is_json, self.text.is_empty()) {
            (true, is_first) => write!(self.text, "{}\"{key}\":", if is_first { '{' } else { ',' }),
            (false, is_first) => write!(self.text, "{}{key}=", if is_first { "" } else { " " }),
        };
    }

    fn number(&mut self, key: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.key(key);
            let _ = write!(self.text, "{value}");
        }
    }

    fn text(&mut self, key: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.key(key);
            self.text.push('"');
            let _ = write!(Escaped(&mut self.text), "{value}");
            self.text.push('"');
        }
    }
}

struct Escaped<'a>(&'a mut String);

impl Write for Escaped<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|character| match character {
            '"' | '\\' => write!(self.0, "\\{character}"),
            ' '..='~' => self.0.write_char(character),
            _ => character
                .encode_utf16(&mut [0; 2])
                .iter()
                .try_for_each(|unit| write!(self.0, "\\u{unit:04x}")),
        })
    }
}
