//! The directives that edit headers.

use super::Translator;
use crate::{edits::Header, values, variables::Template};

/// What ingress-nginx sends anyway, each with the values that say the same again.
const SENT_ANYWAY: [(&str, &[&str]); 9] = [
    ("host", &["$host", "$http_host", "$best_http_host"]),
    ("x-forwarded-for", &["$proxy_add_x_forwarded_for", "$remote_addr"]),
    (
        "x-forwarded-host",
        &["$host", "$http_host", "$best_http_host", "$server_name"],
    ),
    ("x-forwarded-port", &["$server_port", "$pass_port"]),
    ("x-forwarded-proto", &["$scheme", "$pass_access_scheme"]),
    ("x-forwarded-scheme", &["$scheme", "$pass_access_scheme"]),
    ("x-real-ip", &["$remote_addr"]),
    ("x-request-id", &["$req_id", "$request_id"]),
    ("x-scheme", &["$scheme", "$pass_access_scheme"]),
];

impl Translator<'_> {
    pub(super) fn proxy_set_header(&mut self, name: &str, value: &str) -> Result<(), String> {
        if name.eq_ignore_ascii_case("upgrade") || name.eq_ignore_ascii_case("connection") {
            return Ok(());
        }
        if let Some((_, source)) = self.auth_variables.iter().find(|(variable, _)| variable == value) {
            if !source.eq_ignore_ascii_case(name) {
                return Err(format!("it gives the server's {source} another name"));
            }
            self.snippet.auth_response_headers.push(values::header_name(name)?);
            return Ok(());
        }
        match SENT_ANYWAY.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)) {
            Some((_, same)) if value.is_empty() || same.contains(&value) => {}
            Some(("host", _)) => return Err("a request has only one Host; use upstream-vhost".into()),
            Some(_) => {
                let header = Header::of_request(name, self.known.translate(value)?)?;
                self.snippet.request.add(header, self.origin);
                let difference = format!("nginx sends {name} twice, and Portico sends both values in one line");
                self.snippet.differences.push(difference);
            }
            None => self.set_request_header(name, value)?,
        }
        Ok(())
    }

    pub(super) fn set_request_header(&mut self, name: &str, value: &str) -> Result<(), String> {
        let header = Header::of_request(name, self.known.translate(value)?)?;
        self.snippet.request.set(header, self.origin);
        Ok(())
    }

    /// `auth_request_set $user $upstream_http_x_user`, for a later `proxy_set_header X-User $user`.
    pub(super) fn auth_request_set(&mut self, variable: &str, source: &str) -> Result<(), String> {
        let header = source
            .strip_prefix("$upstream_http_")
            .ok_or("it reads no header of the server's reply")?;
        self.auth_variables.push((variable.into(), header.replace('_', "-")));
        Ok(())
    }

    pub(super) fn add_header(&mut self, name: &str, value: &str, skips_errors: bool) -> Result<(), String> {
        let header = Header::of_response(name, self.known.translate(value)?, skips_errors)?;
        self.snippet.response.add(header, self.origin);
        Ok(())
    }

    pub(super) fn more_set_headers(&mut self, lines: &[&str]) -> Result<(), String> {
        for line in lines {
            let (name, value) = split_line(line)?;
            let header = Header::of_response(name, self.known.translate(value)?, false)?;
            self.snippet.response.set(header, self.origin);
        }
        Ok(())
    }

    pub(super) fn more_set_input_headers(&mut self, lines: &[&str]) -> Result<(), String> {
        for line in lines {
            let (name, value) = split_line(line)?;
            if SENT_ANYWAY.iter().any(|(own, _)| own.eq_ignore_ascii_case(name)) {
                return Err(format!("ingress-nginx derives other headers from {name}"));
            }
            self.set_request_header(name, value)?;
        }
        Ok(())
    }

    pub(super) fn hide_headers(&mut self, names: &[&str]) -> Result<(), String> {
        for line in names {
            let (name, _) = split_line(line)?;
            if !portico_ir::is_managed_header(name) {
                self.snippet.response.remove(&values::header_name(name)?, self.origin);
            }
        }
        Ok(())
    }

    pub(super) fn expires(&mut self, time: &str) -> Result<(), String> {
        let value = match time {
            "off" => return Ok(()),
            "epoch" | "-1" => "no-cache".into(),
            "max" => "max-age=315360000".into(),
            _ => format!("max-age={}", seconds(time).ok_or("its time cannot be read")?),
        };
        let header = Header::of_response("Cache-Control", Template(value), true)?;
        self.snippet.response.set(header, self.origin);
        self.snippet
            .differences
            .push("expires sets only Cache-Control, and not Expires".into());
        Ok(())
    }
}

/// `Name: value`, or a name alone.
fn split_line(line: &str) -> Result<(&str, &str), String> {
    let (name, value) = line.split_once(':').unwrap_or((line, ""));
    if name.starts_with('-') || name.contains('*') {
        return Err("options and wildcards are not available".into());
    }
    Ok((name.trim(), value.trim()))
}

fn seconds(time: &str) -> Option<u64> {
    let (count, unit) = time.split_at(time.find(|c: char| !c.is_ascii_digit()).unwrap_or(time.len()));
    let day = 24 * 3600;
    let unit = match unit {
        "" | "s" => 1,
        "m" => 60,
        "h" => 3600,
        "d" => day,
        "w" => 7 * day,
        "M" => 30 * day,
        "y" => 365 * day,
        _ => return None,
    };
    count.parse::<u64>().ok()?.checked_mul(unit)
}
