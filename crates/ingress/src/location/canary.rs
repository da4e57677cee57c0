//! Splits a path's requests between its backend and a canary's.

use portico_api::ingress::Level;
use serde_json::{Value, json};

use super::Builder;
use crate::{claims::Member, paths, routes::Action, values};

const LEAST_TOTAL: u32 = 100;
/// The API's limit.
const MOST_WEIGHT: u32 = 1_000_000;

impl<'a> Builder<'_, 'a> {
    /// Each action has both backends, so that one stands in for the other, and a session keeps its side.
    pub(super) fn split(&mut self, owner: Member<'a>, primary: &Value, canary: &Value) -> Vec<Action> {
        let action = |test: Option<Value>, share: u32, total: u32| {
            let mut backends = vec![primary.clone(), canary.clone()];
            backends[0]["weight"] = (total - share).into();
            backends[1]["weight"] = share.into();
            Action {
                headers: test.into_iter().collect(),
                backends,
                ..Action::default()
            }
        };
        let mut actions = Vec::new();
        let mut tests = self.canary_setting(owner, "canary-by-header", |name| header_tests(owner, name));
        tests.extend(self.canary_setting(owner, "canary-by-cookie", cookie_tests));
        for (test, is_for_canary) in tests {
            actions.push(action(Some(test), is_for_canary.into(), 1));
        }
        let mut number = |name| self.canary_setting(owner, name, |text| values::number(text).map(Some));
        let total = number("canary-weight-total")
            .unwrap_or_default()
            .clamp(LEAST_TOTAL, MOST_WEIGHT);
        actions.push(action(
            None,
            number("canary-weight").unwrap_or_default().min(total),
            total,
        ));
        self.policy.spec.insert("failover".into(), true.into());
        self.origins.insert((
            "backendRefs",
            format!("the canary annotations of Ingress {}", owner.name),
        ));
        actions
    }

    /// A canary's mistake leaves its primary as it is.
    fn canary_setting<T: Default>(
        &mut self,
        owner: Member<'a>,
        name: &str,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> T {
        match owner.get(name).map(read) {
            Some(Ok(value)) => value,
            Some(Err(cause)) => {
                let note = Level::Differs.note(name, format!("{cause}, so it has no effect"));
                self.lowered.notes.insert((owner.name.clone(), note));
                T::default()
            }
            None => T::default(),
        }
    }
}

/// Each with whether it leads to the canary.
type Tests = Vec<(Value, bool)>;

fn header_tests(owner: Member<'_>, name: &str) -> Result<Tests, String> {
    let name = values::header_name(name)?;
    if name.eq_ignore_ascii_case("host") {
        return Err("the host cannot choose a canary".into());
    }
    let exact = |value: &str| json!({"name": name, "value": value});
    match (
        owner.get("canary-by-header-value"),
        owner.get("canary-by-header-pattern"),
    ) {
        (Some(value), _) if value.len() > 4096 || !value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) => {
            Err("its value is too long, or is not printable ASCII".into())
        }
        (Some(value), _) => Ok(vec![(exact(value), true)]),
        (None, Some(pattern)) => {
            let pattern = paths::searching_pattern(pattern, false);
            paths::count_groups(&pattern)?;
            Ok(vec![(
                json!({"type": "RegularExpression", "name": name, "value": pattern}),
                true,
            )])
        }
        (None, None) => Ok(vec![(exact("always"), true), (exact("never"), false)]),
    }
}

fn cookie_tests(name: &str) -> Result<Tests, String> {
    let name = regex::escape(&values::header_name(name).map_err(|_| "it is not the name of a cookie")?);
    let test = |value| {
        let pattern = format!(r"(.*[;,]\s*)?{name}={value}(;.*)?");
        json!({"type": "RegularExpression", "name": "Cookie", "value": pattern})
    };
    Ok(vec![(test("always"), true), (test("never"), false)])
}
