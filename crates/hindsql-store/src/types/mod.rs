//! Column types, and the rule that storing a value never alters it.
//!
//! A column has a *logical* type, which queries see, and a *stored* type, which Parquet and the
//! Delta schema hold. They differ only where Delta lacks ours: `UTINYINT` is stored as `short`,
//! `TIME` as `long`, `INTERVAL` as a struct. Arrow types that differ only in layout (dictionaries,
//! large and view strings) share one logical type.

mod convert;
pub(crate) mod delta;
mod widen;

use std::sync::Arc;

pub use convert::{cast_by_name, cast_exactly, strict_cast, text_at};
pub(crate) use convert::{from_stored, map_leaves, to_stored};
use datafusion::arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DataType, Field, Fields, IntervalUnit, TimeUnit,
};
use datafusion::common::plan_err;
use datafusion::error::Result;
pub use widen::widened;

/// SQL's `TIMESTAMP`.
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// Holds every `UInt64`, which Delta's `long` does not.
pub(crate) const WIDE_UNSIGNED: DataType = DataType::Decimal128(20, 0);

/// The type that a column of `data_type` has in a table.
pub fn logical(data_type: &DataType) -> Result<DataType> {
    Ok(as_column(nested_logical(data_type)?))
}

/// Whole columns of text are views, which DataFusion prefers; text inside lists and structs is not.
fn as_column(data_type: DataType) -> DataType {
    match data_type {
        DataType::Utf8 => DataType::Utf8View,
        DataType::Binary => DataType::BinaryView,
        other => other,
    }
}

fn nested_logical(data_type: &DataType) -> Result<DataType> {
    use DataType::*;
    Ok(match data_type {
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView => Binary,
        Float16 => Float32,
        Date64 => Date32,
        Interval(_) => Interval(IntervalUnit::MonthDayNano),
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => {
            let scale = (*s).max(0).unsigned_abs();
            let precision = p.saturating_add((*s).min(0).unsigned_abs());
            decimal(precision.max(scale), scale)
        }
        Dictionary(_, values) => nested_logical(values)?,
        RunEndEncoded(_, values) => nested_logical(values.data_type())?,
        List(item)
        | LargeList(item)
        | FixedSizeList(item, _)
        | ListView(item)
        | LargeListView(item) => list_of(nested_logical(item.data_type())?),
        Struct(fields) if fields.is_empty() => {
            return plan_err!("an empty struct cannot be stored");
        }
        Struct(fields) => Struct(map_fields(fields, |field| nested_logical(field.data_type()))?),
        Union(..) => return plan_err!("a union cannot be stored; select its members as columns"),
        other => match map_entry(other) {
            Some((key, value)) => map_of(nested_logical(key)?, nested_logical(value)?),
            None => other.clone(),
        },
    })
}

/// The type in which a new column of this logical type is stored.
pub(crate) fn stored(logical: &DataType) -> Result<DataType> {
    use DataType::*;
    match logical {
        UInt64 => Ok(Int64),
        Utf8View | BinaryView => Ok(logical.clone()),
        other => nested_stored(other).map(as_column),
    }
}

fn nested_stored(logical: &DataType) -> Result<DataType> {
    use DataType::*;
    Ok(match logical {
        Null | Decimal256(..) => Utf8,
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 | Time32(_) | Time64(_) | Duration(_) => Int64,
        UInt64 => WIDE_UNSIGNED,
        FixedSizeBinary(_) => Binary,
        Interval(_) => Struct(interval_fields()),
        Timestamp(unit, zone) => {
            let unit = if *unit == TimeUnit::Nanosecond { *unit } else { TimeUnit::Microsecond };
            Timestamp(unit, zone.as_ref().map(|_| "UTC".into()))
        }
        List(item) => list_of(nested_stored(item.data_type())?),
        Struct(fields) => Struct(map_fields(fields, |field| nested_stored(field.data_type()))?),
        other => match map_entry(other) {
            Some((key, value)) => map_of(nested_stored(key)?, nested_stored(value)?),
            None => other.clone(),
        },
    })
}

fn interval_fields() -> Fields {
    let parts =
        [("months", DataType::Int32), ("days", DataType::Int32), ("nanoseconds", DataType::Int64)];
    parts.into_iter().map(|(name, part)| Field::new(name, part, true)).collect()
}

fn decimal(precision: u8, scale: u8) -> DataType {
    if precision <= DECIMAL128_MAX_PRECISION {
        DataType::Decimal128(precision, scale.cast_signed())
    } else {
        DataType::Decimal256(precision, scale.cast_signed())
    }
}

fn list_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

fn map_of(key: DataType, value: DataType) -> DataType {
    let entry = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
}

/// The key and value types, if `data_type` is a map.
fn map_entry(data_type: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = data_type else { return None };
    let DataType::Struct(fields) = entries.data_type() else { return None };
    Some((fields.first()?.data_type(), fields.get(1)?.data_type()))
}

fn map_fields(fields: &Fields, mut to: impl FnMut(&Field) -> Result<DataType>) -> Result<Fields> {
    fields.iter().map(|field| Ok(Field::new(field.name(), to(field)?, true))).collect()
}

/// Whether the least and greatest of some values stay so when all are cast. A timestamp's time of
/// day, for one, does not.
pub fn cast_keeps_order(from: &DataType, to: &DataType) -> bool {
    let is_instant = |each: &DataType| {
        matches!(each, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64)
    };
    let both = |test: &dyn Fn(&DataType) -> bool| test(from) && test(to);
    from == to || both(&DataType::is_numeric) || both(&DataType::is_string) || both(&is_instant)
}

/// How many lists, structs and maps lie within each other in a logical type.
pub(crate) fn depth(logical: &DataType) -> usize {
    match logical {
        DataType::List(inner) => 1 + depth(inner.data_type()),
        DataType::Map(entries, _) => depth(entries.data_type()),
        DataType::Struct(fields) => {
            1 + fields.iter().map(|field| depth(field.data_type())).max().unwrap_or(0)
        }
        _ => 0,
    }
}

/// The digits after the decimal point of a second that `unit` holds.
fn digits(unit: TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// The coarsest unit that holds `digits` digits after the decimal point of a second.
pub fn time_unit(digits: u64) -> Option<TimeUnit> {
    match digits {
        0 => Some(TimeUnit::Second),
        1..=3 => Some(TimeUnit::Millisecond),
        4..=6 => Some(TimeUnit::Microsecond),
        7..=9 => Some(TimeUnit::Nanosecond),
        _ => None,
    }
}

/// `data_type` as a user writes it in SQL.
pub fn sql_name(data_type: &DataType) -> String {
    use DataType::*;
    let name = match data_type {
        Null => "NULL",
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 => "SMALLINT",
        Int32 => "INTEGER",
        Int64 => "BIGINT",
        UInt8 => "UTINYINT",
        UInt16 => "USMALLINT",
        UInt32 => "UINTEGER",
        UInt64 => "UBIGINT",
        Float16 | Float32 => "FLOAT",
        Float64 => "DOUBLE",
        Utf8 | LargeUtf8 | Utf8View => "VARCHAR",
        Binary | LargeBinary | BinaryView => "BLOB",
        Date32 | Date64 => "DATE",
        Time32(_) | Time64(_) => "TIME",
        Interval(_) => "INTERVAL",
        Duration(_) => "DURATION",
        FixedSizeBinary(bytes) => return format!("BLOB({bytes})"),
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => {
            return format!("DECIMAL({p},{s})");
        }
        Timestamp(unit, zone) => {
            let name = if zone.is_some() { "TIMESTAMPTZ" } else { "TIMESTAMP" };
            if *unit == TimeUnit::Microsecond {
                name
            } else {
                return format!("{name}({})", digits(*unit));
            }
        }
        Dictionary(_, values) => return sql_name(values),
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            return format!("{}[]", sql_name(item.data_type()));
        }
        Struct(fields) => {
            let field =
                |field: &Arc<Field>| format!("{} {}", field.name(), sql_name(field.data_type()));
            return format!("STRUCT({})", fields.iter().map(field).collect::<Vec<_>>().join(", "));
        }
        other => {
            return match map_entry(other) {
                Some((key, value)) => format!("MAP({}, {})", sql_name(key), sql_name(value)),
                None => other.to_string(),
            };
        }
    };
    name.to_owned()
}
