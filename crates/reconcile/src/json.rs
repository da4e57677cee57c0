//! The JSON that is sent to the API server.

use jiff::Timestamp;
use serde_json::Value;

pub fn stamp(time: Timestamp) -> String {
    time.strftime("%FT%TZ").to_string()
}

/// To server-side apply, a null is an opinion about the field.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
