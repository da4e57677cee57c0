//! `enable-cors` and its companions.

use serde_json::json;

use super::Builder;
use crate::{draft::tidy, values};

const METHODS: &str = "GET, PUT, POST, DELETE, PATCH, OPTIONS";
const HEADERS: &str =
    "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization";
const MAX_AGE: u32 = 1_728_000;
/// The API's limit on each list.
const MOST_ITEMS: usize = 64;

impl Builder<'_, '_> {
    pub(super) fn cors(&mut self) {
        if self.parse("enable-cors", values::boolean) != Some(true) {
            return;
        }
        let origins = self.cors_list("cors-allow-origin", "*", is_origin);
        if origins.is_empty() {
            return;
        }
        let is_header = |name: &str| values::header_name(name).is_ok();
        let max_age = self.parse("cors-max-age", values::number).unwrap_or(MAX_AGE);
        if max_age == 0 {
            self.differs("cors-max-age", "the least is 1 second");
        }
        let cors = tidy(json!({
            "allowOrigins": origins,
            "allowCredentials": self.parse("cors-allow-credentials", values::boolean).unwrap_or(true),
            "allowMethods": self.cors_list("cors-allow-methods", METHODS, is_method),
            "allowHeaders": self.cors_list("cors-allow-headers", HEADERS, is_header),
            "exposeHeaders": self.cors_list("cors-expose-headers", "", is_header),
            "maxAge": max_age.clamp(1, i32::MAX as u32),
        }));
        self.add_filter("CORS", "cors", cors, "enable-cors");
    }

    /// Within what the API takes: no repeats, and `*` only alone.
    fn cors_list(&mut self, annotation: &str, default: &str, is_valid: fn(&str) -> bool) -> Vec<String> {
        let mut items: Vec<String> = Vec::new();
        for item in values::list(self.get(annotation).unwrap_or(default)) {
            if item == "*" {
                return vec![item.into()];
            }
            if !is_valid(item) || items.len() == MOST_ITEMS {
                let item = portico_api::Quoted(&item[..item.floor_char_boundary(80)]);
                self.differs(annotation, format!("{item} cannot be used, so it is left out"));
            } else if !items.iter().any(|earlier| earlier == item) {
                items.push(item.into());
            }
        }
        items
    }
}

fn is_method(text: &str) -> bool {
    matches!(
        text,
        "GET" | "HEAD" | "POST" | "PUT" | "DELETE" | "CONNECT" | "OPTIONS" | "TRACE" | "PATCH"
    )
}

fn is_origin(text: &str) -> bool {
    let Some(("http" | "https", authority)) = text.split_once("://") else {
        return false;
    };
    let (host, port) = authority.split_once(':').unwrap_or((authority, "0"));
    let name = host.strip_prefix("*.").unwrap_or(host).to_ascii_lowercase();
    values::is_dns_name(&name)
        && port.len() <= 5
        && port.parse::<u16>().is_ok()
        && !port.starts_with('+')
        && text.len() <= 253
}
