//! Label selectors.

use serde::Deserialize;

use crate::Labels;
use crate::Quoted;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

open_enum!(Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist
});

impl LabelSelector {
    /// Why the selector is malformed, if it is. A malformed selector matches nothing.
    pub fn mistake(&self) -> Option<String> {
        self.match_expressions
            .iter()
            .find_map(|Requirement { key, operator, values }| match operator {
                Operator::Unknown(text) => Some(format!(
                    "operator {} is not In, NotIn, Exists or DoesNotExist",
                    Quoted(text)
                )),
                Operator::In | Operator::NotIn if values.is_empty() => {
                    Some(format!("the test of {} has no values", Quoted(key)))
                }
                _ => None,
            })
    }

    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|Requirement { key, operator, values }| {
                    let value = label(key);
                    let listed = values.iter().any(|candidate| Some(candidate.as_str()) == value);
                    match operator {
                        Operator::In => listed,
                        Operator::NotIn => !listed && !values.is_empty(),
                        Operator::Exists => value.is_some(),
                        Operator::DoesNotExist => value.is_none(),
                        Operator::Unknown(_) => false,
                    }
                })
    }
}
