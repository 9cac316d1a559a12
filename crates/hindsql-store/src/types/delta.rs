//! Types in the JSON of a Delta schema.
//!
//! Our own types use the same grammar with more names, so that a stored table never depends on how
//! a library happens to print a type.

use datafusion::arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};
use serde_json::{Value, json};

use super::{as_column, decimal, digits, list_of, map_entry, map_of, time_unit};

const NAMES: [(&str, DataType); 17] = [
    ("boolean", DataType::Boolean),
    ("byte", DataType::Int8),
    ("short", DataType::Int16),
    ("integer", DataType::Int32),
    ("long", DataType::Int64),
    ("float", DataType::Float32),
    ("double", DataType::Float64),
    ("string", DataType::Utf8),
    ("binary", DataType::Binary),
    ("date", DataType::Date32),
    ("timestamp_ntz", super::TIMESTAMP),
    ("void", DataType::Null),
    ("ubyte", DataType::UInt8),
    ("ushort", DataType::UInt16),
    ("uinteger", DataType::UInt32),
    ("ulong", DataType::UInt64),
    ("interval", DataType::Interval(IntervalUnit::MonthDayNano)),
];

/// A stored type as outside readers are told it: to them every timestamp is microseconds.
pub(crate) fn declared(stored: &DataType) -> Value {
    to_json(stored, &|leaf| match leaf {
        DataType::Timestamp(_, None) => "timestamp_ntz".to_owned(),
        DataType::Timestamp(_, Some(_)) => "timestamp".to_owned(),
        other => leaf_name(other),
    })
}

/// A logical type, exactly.
pub(crate) fn exact(logical: &DataType) -> Value {
    to_json(logical, &leaf_name)
}

fn to_json(data_type: &DataType, name: &dyn Fn(&DataType) -> String) -> Value {
    match data_type {
        DataType::List(item) => {
            json!({"type": "array", "elementType": to_json(item.data_type(), name), "containsNull": true})
        }
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| {
                let data_type = to_json(field.data_type(), name);
                json!({"name": field.name(), "type": data_type, "nullable": true, "metadata": {}})
            });
            json!({"type": "struct", "fields": fields.collect::<Vec<_>>()})
        }
        other => match map_entry(other) {
            Some((key, value)) => {
                let (key, value) = (to_json(key, name), to_json(value, name));
                json!({"type": "map", "keyType": key, "valueType": value, "valueContainsNull": true})
            }
            None => name(other).into(),
        },
    }
}

fn leaf_name(leaf: &DataType) -> String {
    use DataType::*;
    if let Some((name, _)) = NAMES.iter().find(|(_, known)| known == leaf) {
        return (*name).to_owned();
    }
    match leaf {
        Utf8View => leaf_name(&Utf8),
        BinaryView => leaf_name(&Binary),
        Decimal128(p, s) | Decimal256(p, s) => format!("decimal({p},{s})"),
        FixedSizeBinary(bytes) => format!("binary({bytes})"),
        Time32(unit) | Time64(unit) => format!("time({})", digits(*unit)),
        Duration(unit) => format!("duration({})", digits(*unit)),
        Timestamp(TimeUnit::Microsecond, Some(zone)) if &**zone == "UTC" => "timestamp".to_owned(),
        Timestamp(unit, Some(zone)) => format!("timestamp({},{zone})", digits(*unit)),
        Timestamp(unit, None) => format!("timestamp_ntz({})", digits(*unit)),
        other => other.to_string(),
    }
}

/// The type of a column, from what [`declared`] or [`exact`] wrote.
pub(crate) fn parse_column(json: &Value) -> Option<DataType> {
    parse(json).map(as_column)
}

fn parse(json: &Value) -> Option<DataType> {
    if let Some(name) = json.as_str() {
        return parse_leaf(name);
    }
    match json["type"].as_str()? {
        "array" => Some(list_of(parse(&json["elementType"])?)),
        "map" => Some(map_of(parse(&json["keyType"])?, parse(&json["valueType"])?)),
        "struct" => {
            let field = |f: &Value| Some(Field::new(f["name"].as_str()?, parse(&f["type"])?, true));
            json["fields"]
                .as_array()?
                .iter()
                .map(field)
                .collect::<Option<_>>()
                .map(DataType::Struct)
        }
        _ => None,
    }
}

fn parse_leaf(name: &str) -> Option<DataType> {
    use DataType::*;
    if let Some((_, known)) = NAMES.iter().find(|(known, _)| *known == name) {
        return Some(known.clone());
    }
    if name == "timestamp" {
        return Some(Timestamp(TimeUnit::Microsecond, Some("UTC".into())));
    }
    let (name, arguments) = name.strip_suffix(')')?.split_once('(')?;
    let (first, second) = arguments.split_once(',').unwrap_or((arguments, ""));
    let unit = || time_unit(first.parse().ok()?);
    Some(match name {
        "decimal" => decimal(first.parse().ok()?, second.parse().ok()?),
        "binary" => FixedSizeBinary(first.parse().ok()?),
        "time" if digits(unit()?) <= 3 => Time32(unit()?),
        "time" => Time64(unit()?),
        "duration" => Duration(unit()?),
        "timestamp" => Timestamp(unit()?, Some(second.into())),
        "timestamp_ntz" => Timestamp(unit()?, None),
        _ => return None,
    })
}
