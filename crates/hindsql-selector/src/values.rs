//! JSON values read by meaning, as dbt's Python reads them.

use std::borrow::Cow;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use serde_json::Value;

use crate::Fields;

/// The text of a string, a number or a boolean.
pub(crate) fn plain(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        _ => None,
    }
}

/// Python's truth: false for null, zero and anything empty.
pub(crate) fn truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(truth) => *truth,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}

/// The items of a list; none for anything else.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A field; null if it is missing.
pub(crate) fn field<'v>(fields: &'v Fields, name: &str) -> &'v Value {
    fields.get(name).unwrap_or(&Value::Null)
}

/// The name of each field of either.
pub(crate) fn keys<'v>(a: &'v Fields, b: &'v Fields) -> impl Iterator<Item = &'v str> {
    a.keys().chain(b.keys().filter(|key| !a.contains_key(*key))).map(String::as_str)
}

/// Equality in which 1 is 1.0 and a missing field is null. For what users write.
pub(crate) fn equal(a: &Value, b: &Value) -> bool {
    compare(a, b, equal)
}

/// As [`equal`], and all that is blank is the same. For what dbt fills with defaults, which vary
/// from one version to the next.
pub(crate) fn alike(a: &Value, b: &Value) -> bool {
    (blank(a) && blank(b)) || compare(a, b, alike)
}

fn compare(a: &Value, b: &Value, same: fn(&Value, &Value) -> bool) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            keys(a, b).all(|key| same(field(a, key), field(b, key)))
        }
        _ => a == b,
    }
}

fn blank(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(blank),
        Value::Bool(_) | Value::Number(_) => false,
        _ => !truthy(value),
    }
}

/// A date or a time, with or without a zone.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    local: NaiveDateTime,
    utc: Option<NaiveDateTime>,
}

impl Moment {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.trim().replacen(' ', "T", 1);
        if let Ok(zoned) = DateTime::parse_from_rfc3339(&text) {
            return Some(Self { local: zoned.naive_local(), utc: Some(zoned.naive_utc()) });
        }
        let day = || text.parse::<NaiveDate>().map(|day| day.and_time(NaiveTime::MIN));
        Some(Self { local: text.parse().or_else(|_| day()).ok()?, utc: None })
    }

    /// In UTC, which is assumed where there is no zone.
    pub(crate) fn instant(self) -> NaiveDateTime {
        self.utc.unwrap_or(self.local)
    }

    /// dbt adds its machine's zone to a time without one, so only the clock face can be compared.
    pub(crate) fn same_as(self, other: Self) -> bool {
        self.utc.zip(other.utc).map_or(self.local == other.local, |(a, b)| a == b)
    }
}
