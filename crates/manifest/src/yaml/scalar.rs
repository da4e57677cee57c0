//! Plain scalars, resolved as in kubectl, which reads YAML 1.1.

use super::Value;

pub(super) fn resolve(plain: &str) -> Value {
    match plain {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "y" | "Y" | "on" | "On" | "ON" => Value::Bool(true),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "n" | "N" | "off" | "Off" | "OFF" => Value::Bool(false),
        _ => number(plain).unwrap_or_else(|| Value::Text(plain.into())),
    }
}

fn number(plain: &str) -> Option<Value> {
    let unsigned = plain.strip_prefix(['-', '+']).unwrap_or(plain);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let unsigned = unsigned.replace('_', "");
    let sign = if plain.starts_with('-') { -1 } else { 1 };
    let (digits, radix) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    if let Some(int) = i64::from_str_radix(digits, radix)
        .ok()
        .filter(|_| !digits.starts_with(['-', '+']))
    {
        return Some(Value::Int(sign * int));
    }
    let float = unsigned.parse::<f64>().ok().filter(|float| float.is_finite())? * sign as f64;
    // JSON does not tell 80.0 from 80, and JSON is what kubectl sends.
    Some(if float.fract() == 0.0 && float.abs() < 1e15 {
        Value::Int(float as i64)
    } else {
        Value::Float(float)
    })
}
