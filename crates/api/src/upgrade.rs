//! Two rules have changed since the first release, and an object that was there at the upgrade keeps the earlier one.
//!
//! Its stored status is the record. Only a controller writes that, every replica reads the same, and it needs no migration.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    CONTROLLER_NAME, Kind, PORTICO_GROUP,
    status::{ConditionType, Reason, stored},
};

pub(crate) fn keeps_earlier_rule(kind: Kind, status: &Value, generation: i64) -> bool {
    let judge = match kind {
        Kind::Gateway => had_default_scope,
        _ if kind.is_policy() && kind.group() == PORTICO_GROUP => lost_as_a_whole,
        _ => return false,
    };
    stored::Status::deserialize(status).is_ok_and(|status| judge(&status, generation))
}

/// A Gateway once needed no leave for its `defaultScope`. Now each status for one says whether it has that.
fn had_default_scope(status: &stored::Status, generation: i64) -> bool {
    match status.conditions.find(ConditionType::DefaultScope) {
        Some(verdict) => verdict.has_reason(Reason::AllowedEarlier),
        None => status.conditions.current(ConditionType::Accepted, generation).is_some(),
    }
}

/// A policy once had no effect beside an older one. Now a policy that loses a field says so in a further condition.
fn lost_as_a_whole(status: &stored::Status, generation: i64) -> bool {
    status.ancestors.iter().any(|ancestor| {
        let accepted = ancestor.conditions.current(ConditionType::Accepted, generation);
        ancestor.controller_name == CONTROLLER_NAME
            && accepted.is_some_and(|accepted| accepted.has_reason(Reason::Conflicted))
            && ancestor.conditions.find(ConditionType::Overridden).is_none()
    })
}
