//! Limits on a client's requests, on bodies and on time, and retries.

use serde_json::json;

use super::Builder;
use crate::{
    defaults,
    draft::{Draft, tidy},
    values,
};

const BURST_MULTIPLIER: u32 = 5;
const MOST_REQUESTS: u32 = 1_000_000;
const TRIES: u32 = 3;

impl Builder<'_, '_> {
    pub(super) fn limits(&mut self) {
        self.client_limits();
        self.timeouts();
        self.retries();
        if let Some(size) = self.parse("proxy-body-size", values::size) {
            self.policy
                .set("bodyLimit", json!({"maxBytes": size}), "proxy-body-size");
        }
    }

    /// Each is a policy of its own, so that all of the Ingress's paths and hosts share its counts.
    fn client_limits(&mut self) {
        let spelling = self.location.member.annotations().spelling("limit-allowlist");
        let exempt = self.parse(spelling, values::networks).unwrap_or_default();
        let multiplier = self
            .parse("limit-burst-multiplier", values::number)
            .filter(|count| *count > 0);
        for (annotation, period, purpose) in [("limit-rps", "1s", "rate"), ("limit-rpm", "1m", "rate-per-minute")] {
            let Some(requests) = self.count(annotation) else {
                continue;
            };
            let burst = requests
                .saturating_mul(multiplier.unwrap_or(BURST_MULTIPLIER))
                .min(MOST_REQUESTS)
                + 1;
            let mut policy = Draft::default();
            let limit = json!({"requests": requests, "per": period, "burst": burst, "exempt": exempt});
            policy.set("rateLimit", tidy(limit), annotation);
            self.add_policy(purpose, policy);
        }
        if let Some(requests) = self.count("limit-connections") {
            let mut policy = Draft::default();
            policy.set(
                "concurrencyLimit",
                tidy(json!({"requests": requests, "exempt": exempt})),
                "limit-connections",
            );
            self.add_policy("concurrency", policy);
        }
    }

    /// Zero is no limit.
    fn count(&mut self, annotation: &str) -> Option<u32> {
        let count = self.parse(annotation, values::number).filter(|count| *count > 0)?;
        Some(count.min(MOST_REQUESTS))
    }

    fn timeouts(&mut self) {
        let connect = self.setting("proxy-connect-timeout", values::timeout);
        let read = self.setting("proxy-read-timeout", values::timeout);
        for annotation in ["proxy-connect-timeout", "proxy-read-timeout"] {
            if self.get(annotation).is_some_and(|text| values::timeout(text).is_ok()) {
                self.policy
                    .set("timeouts", defaults::timeouts(connect, read), annotation);
            }
        }
        let read = read.unwrap_or(defaults::READ_TIMEOUT_SECONDS);
        if self
            .parse("proxy-send-timeout", values::timeout)
            .is_some_and(|send| send > read)
        {
            let how = format!(
                "a backend that takes none of an upload for {read} seconds fails it, as proxy-read-timeout says"
            );
            self.differs("proxy-send-timeout", how);
        }
    }

    /// Without these settings, Portico's own way of trying other endpoints is much the same as ingress-nginx's.
    fn retries(&mut self) {
        let conditions = self.text("proxy-next-upstream");
        let tries = self.setting("proxy-next-upstream-tries", values::number);
        if conditions.is_none() && tries.is_none() {
            return;
        }
        let (conditions, origin) = conditions.unwrap_or(("error timeout", "proxy-next-upstream-tries".into()));
        let has = |word| conditions.split_whitespace().any(|own| own == word);
        let status = |word: &str| values::error_status(word.strip_prefix("http_")?).ok();
        let codes: Vec<_> = conditions.split_whitespace().filter_map(status).take(16).collect();
        let attempts = match tries.unwrap_or(TRIES) {
            _ if has("off") => 0,
            0 => 10,
            tries => (tries - 1).min(10),
        };
        if attempts > 0 && !(has("error") && has("timeout")) {
            self.differs(
                &origin,
                "a request is tried again after an error and after a timeout alike",
            );
        }
        let repeats_all = has("non_idempotent") || self.config.is_true("retry-non-idempotent");
        let retry = json!({"attempts": attempts, "codes": codes, "nonIdempotent": repeats_all.then_some(true)});
        self.policy.set("retry", tidy(retry), origin);
    }
}
