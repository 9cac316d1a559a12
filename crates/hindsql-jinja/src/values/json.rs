//! Values to and from JSON.

use minijinja::Value;
use minijinja::value::ValueKind;
use serde_json::Value as Json;

use super::text::{address, float_text};
use super::{DEEPEST, Number, dict, items, list, none, pairs, text};

/// A deep copy whose lists and dicts templates can change.
pub fn from_json(value: &Json) -> Value {
    match value {
        Json::Null => none(),
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => match number.as_i128() {
            Some(int) => Number::Int(int).into(),
            None => number.as_f64().unwrap_or(f64::NAN).into(),
        },
        Json::String(string) => string.as_str().into(),
        Json::Array(items) => list(items.iter().map(from_json).collect()),
        Json::Object(map) => dict(map.iter().map(|(key, value)| (key.as_str(), from_json(value)))),
    }
}

/// A value as JSON. A plain object is its text. Undefined is null, and so is a container within
/// itself or more than 100 deep.
pub fn to_json(value: &Value) -> Json {
    convert(value, &mut Vec::new())
}

fn convert(value: &Value, open: &mut Vec<Option<usize>>) -> Json {
    match (value.kind(), Number::of(value)) {
        (ValueKind::Undefined | ValueKind::None, _) => Json::Null,
        (ValueKind::Bool, _) => value.is_true().into(),
        (_, Some(Number::Int(int))) if let Some(int) = serde_json::Number::from_i128(int) => {
            int.into()
        }
        (_, Some(number)) => number.to_float().into(),
        (kind @ (ValueKind::Map | ValueKind::Seq | ValueKind::Iterable), _) => {
            let address = address(value);
            if open.len() >= DEEPEST || address.is_some() && open.contains(&address) {
                return Json::Null;
            }
            open.push(address);
            let json = super::with_stack(|| match kind {
                ValueKind::Map => pairs(value).map(|(k, v)| (key(&k), convert(&v, open))).collect(),
                _ => items(value)
                    .unwrap_or_default()
                    .iter()
                    .map(|item| convert(item, open))
                    .collect(),
            });
            open.pop();
            json
        }
        _ => text(value).into(),
    }
}

fn key(key: &Value) -> String {
    match key.kind() {
        ValueKind::None | ValueKind::Bool => to_json(key).to_string(),
        _ => text(key),
    }
}

/// The text that Python's `json.dumps` gives.
pub(crate) fn dumps(value: &Value, sort_keys: bool, indent: Option<&str>) -> String {
    let mut json = to_json(value);
    if sort_keys {
        json.sort_all_objects();
    }
    let mut out = String::new();
    write(&json, indent, 0, &mut out);
    out
}

fn write(json: &Json, indent: Option<&str>, depth: usize, out: &mut String) {
    let (brackets, members): (_, Vec<_>) = match json {
        Json::Array(items) => (['[', ']'], items.iter().map(|item| (None, item)).collect()),
        Json::Object(map) => {
            (['{', '}'], map.iter().map(|(key, item)| (Some(key), item)).collect())
        }
        Json::Number(number) if number.is_f64() => {
            return out.push_str(&float_text(number.as_f64().unwrap_or_default()));
        }
        scalar => return write_ascii(&scalar.to_string(), out),
    };
    let line = |depth| indent.map(|indent| format!("\n{}", indent.repeat(depth)));
    out.push(brackets[0]);
    for (at, (key, item)) in members.iter().enumerate() {
        out.push_str(if at > 0 { "," } else { "" });
        out.push_str(line(depth + 1).as_deref().unwrap_or(if at > 0 { " " } else { "" }));
        if let Some(key) = key {
            write_ascii(&format!("{}: ", Json::from(key.as_str())), out);
        }
        write(item, indent, depth + 1, out);
    }
    out.extend(line(depth).filter(|_| !members.is_empty()));
    out.push(brackets[1]);
}

fn write_ascii(json: &str, out: &mut String) {
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => out.push(byte.into()),
            _ => out.push_str(&format!("\\u{unit:04x}")),
        }
    }
}
