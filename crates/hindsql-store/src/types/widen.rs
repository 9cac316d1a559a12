//! Which type holds the values of two others.

use datafusion::arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, TimeUnit,
};

use super::{decimal, digits, list_of, map_entry, map_of};
use crate::same_name;

/// The logical type to which a column of `current` widens so as to hold `incoming` too, or `None`
/// if they are not both numbers or both times. A value may still not fit (a `BIGINT` past 2^53 in
/// a `DOUBLE`); [`cast_exactly`](super::cast_exactly) checks each one.
pub fn widened(current: &DataType, incoming: &DataType) -> Option<DataType> {
    use DataType::*;
    let finer = |a: &TimeUnit, b: &TimeUnit| if digits(*a) >= digits(*b) { *a } else { *b };
    Some(match (current, incoming) {
        (a, b) if a == b => a.clone(),
        (Null, other) | (other, Null) => other.clone(),
        (a, b) if a.is_numeric() && b.is_numeric() => return widened_number(a, b),
        (Date32, time @ Timestamp(_, None)) | (time @ Timestamp(_, None), Date32) => time.clone(),
        (Timestamp(a, zone), Timestamp(b, other)) if zone.is_some() == other.is_some() => {
            Timestamp(finer(a, b), zone.clone())
        }
        (Time32(a) | Time64(a), Time32(b) | Time64(b)) => {
            if finer(a, b) == *a {
                current.clone()
            } else {
                incoming.clone()
            }
        }
        (Duration(a), Duration(b)) => Duration(finer(a, b)),
        (List(a), List(b)) => list_of(widened(a.data_type(), b.data_type())?),
        (Struct(a), Struct(b)) if a.len() == b.len() => {
            let field = |field: &Field| {
                let other = b.iter().find(|other| same_name(other.name(), field.name()))?;
                Some(Field::new(field.name(), widened(field.data_type(), other.data_type())?, true))
            };
            Struct(a.iter().map(|each| field(each)).collect::<Option<_>>()?)
        }
        (a, b) => {
            let (a, b) = (map_entry(a)?, map_entry(b)?);
            map_of(widened(a.0, b.0)?, widened(a.1, b.1)?)
        }
    })
}

fn widened_number(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    if a.is_floating() || b.is_floating() {
        return Some(Float64);
    }
    if a.is_integer() && b.is_integer() {
        let holds = |wide: &DataType, narrow: &DataType| {
            let (wide_bytes, narrow_bytes) = (wide.primitive_width(), narrow.primitive_width());
            match (wide.is_signed_integer(), narrow.is_signed_integer()) {
                (false, true) => false,
                (true, false) => wide_bytes > narrow_bytes,
                _ => wide_bytes >= narrow_bytes,
            }
        };
        let candidates = [a.clone(), b.clone(), Int16, Int32, Int64];
        if let Some(wide) = candidates.into_iter().find(|wide| holds(wide, a) && holds(wide, b)) {
            return Some(wide);
        }
    }
    let ((whole_a, scale_a), (whole_b, scale_b)) = (decimal_digits(a)?, decimal_digits(b)?);
    let huge = matches!(a, Decimal256(..)) || matches!(b, Decimal256(..));
    let limit = if huge { DECIMAL256_MAX_PRECISION } else { DECIMAL128_MAX_PRECISION };
    let scale = scale_a.max(scale_b);
    Some(decimal((whole_a.max(whole_b) + scale).min(limit), scale))
}

/// The digits before and after the decimal point.
fn decimal_digits(number: &DataType) -> Option<(u8, u8)> {
    use DataType::*;
    Some(match number {
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        Decimal128(p, s) | Decimal256(p, s) => (p.checked_sub(s.unsigned_abs())?, s.unsigned_abs()),
        _ => return None,
    })
}
