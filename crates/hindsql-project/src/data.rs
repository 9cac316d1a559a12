//! Reading the loosely typed values of configs, and digests of text.

use hindsql_selector::Fields;
use md5::Md5;
use serde_json::Value;
use sha2::{Digest, Sha256};

/// Python's `str`.
pub(crate) fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        other => hindsql_jinja::text(&hindsql_jinja::from_json(other)),
    }
}

/// A list's items; one item for a lone value, and none for null.
pub(crate) fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        lone => std::slice::from_ref(lone),
    }
}

pub(crate) fn texts(value: &Value) -> Vec<String> {
    items(value).iter().map(text).collect()
}

/// The fields of a mapping, and none of anything else.
pub(crate) fn fields(value: Value) -> Fields {
    if let Value::Object(fields) = value { fields } else { Fields::new() }
}

/// Python's `bool`, except that the text which Jinja makes of false is false.
pub(crate) fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !(text.is_empty() || text.eq_ignore_ascii_case("false")),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}

pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub(crate) fn md5(text: &str) -> String {
    hex::encode(Md5::digest(text))
}

/// Microseconds since 1970, as the artifacts write a time.
pub(crate) fn iso_time(micros: i64) -> String {
    let time = chrono::DateTime::from_timestamp_micros(micros).unwrap_or_default();
    time.to_rfc3339_opts(chrono::SecondsFormat::Micros, true)
}
