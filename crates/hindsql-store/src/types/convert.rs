//! Converting arrays between types without changing a value.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int32Array, Int64Array, IntervalMonthDayNanoArray, ListArray,
    MapArray, StructArray, new_null_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{
    DataType, Int32Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{exec_err, internal_datafusion_err, internal_err};
use datafusion::error::Result;

use super::{interval_fields, sql_name};
use crate::same_name;

/// `array` as `to`, or an error that shows the first value that would change.
pub fn cast_exactly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    convert(array, to, &|leaf, to| {
        let from = leaf.data_type();
        let converted = cast(leaf, to)?;
        let only_layout_differs = super::logical(from)? == super::logical(to)?;
        let changed = if only_layout_differs && *from != DataType::Date64 || from.is_floating() {
            None
        } else {
            distinct(leaf, &cast(&converted, from)?)?.values().set_indices().next()
        };
        match changed {
            Some(row) => exec_err!("{} does not fit {}", text_at(leaf, row), sql_name(to)),
            None => Ok(converted),
        }
    })
}

/// One value as text, for a message.
pub fn text_at(array: &dyn Array, row: usize) -> String {
    if array.data_type().is_null() || array.is_null(row) {
        return "NULL".to_owned();
    }
    let text = array_value_to_string(array, row).unwrap_or_else(|cause| cause.to_string());
    match array.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => format!("'{text}'"),
        DataType::Timestamp(..) => text.replacen('T', " ", 1),
        _ => text,
    }
}

/// Arrow's cast, failing where it would give NULL.
pub fn strict_cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// [`strict_cast`], with the fields of structs matched by name in any case.
pub fn cast_by_name(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    convert(array, to, &|leaf, to| strict_cast(leaf, to))
}

/// An array of a logical type, in that type's stored form.
pub(crate) fn to_stored(array: &ArrayRef, stored: &DataType) -> Result<ArrayRef> {
    convert(array, stored, &|leaf, to| match leaf.data_type() {
        DataType::Time32(_) => strict_cast(&strict_cast(leaf, &DataType::Int32)?, to),
        DataType::Interval(_) => {
            let values = leaf.as_primitive::<IntervalMonthDayNanoType>().values();
            let parts: Vec<ArrayRef> = vec![
                Arc::new(Int32Array::from_iter_values(values.iter().map(|v| v.months))),
                Arc::new(Int32Array::from_iter_values(values.iter().map(|v| v.days))),
                Arc::new(Int64Array::from_iter_values(values.iter().map(|v| v.nanoseconds))),
            ];
            Ok(Arc::new(StructArray::try_new(interval_fields(), parts, leaf.nulls().cloned())?))
        }
        _ => strict_cast(leaf, to),
    })
}

/// The inverse of [`to_stored`].
pub(crate) fn from_stored(array: &ArrayRef, logical: &DataType) -> Result<ArrayRef> {
    convert(array, logical, &|leaf, to| match to {
        DataType::Null => Ok(new_null_array(to, leaf.len())),
        DataType::Time32(_) => strict_cast(&strict_cast(leaf, &DataType::Int32)?, to),
        DataType::FixedSizeBinary(_) => strict_cast(&strict_cast(leaf, &DataType::Binary)?, to),
        DataType::Interval(_) => {
            let parts = strict_cast(leaf, &DataType::Struct(interval_fields()))?;
            let parts = parts.as_struct();
            let whole = |part: usize| parts.column(part).as_primitive::<Int32Type>().values();
            let (months, days) = (whole(0), whole(1));
            let nanos = parts.column(2).as_primitive::<Int64Type>().values();
            let value = |row: usize| IntervalMonthDayNano::new(months[row], days[row], nanos[row]);
            let values = (0..leaf.len()).map(value).collect();
            Ok(Arc::new(IntervalMonthDayNanoArray::try_new(values, leaf.nulls().cloned())?))
        }
        _ => strict_cast(leaf, to),
    })
}

type Leaf<'a> = &'a dyn Fn(&ArrayRef, &DataType) -> Result<ArrayRef>;

fn convert(array: &ArrayRef, to: &DataType, leaf: Leaf) -> Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(Arc::clone(array));
    }
    map_leaves(array, to, &|array, to| match array.data_type() {
        from if from == to => Ok(Arc::clone(array)),
        _ => leaf(array, to),
    })
}

/// Rebuilds `array` in the shape of `to`, passing each array that is not a list, struct or map
/// through `leaf`.
pub(crate) fn map_leaves(array: &ArrayRef, to: &DataType, leaf: Leaf) -> Result<ArrayRef> {
    use DataType::*;
    let nulls = array.nulls().cloned();
    match (array.data_type(), to) {
        (Null, _) => Ok(new_null_array(to, array.len())),
        (Dictionary(_, values), _) => map_leaves(&strict_cast(array, values)?, to, leaf),
        (RunEndEncoded(_, values), _) => {
            map_leaves(&strict_cast(array, values.data_type())?, to, leaf)
        }
        (LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item), _) => {
            map_leaves(&strict_cast(array, &List(Arc::clone(item)))?, to, leaf)
        }
        (List(_), List(item)) => {
            let list = array.as_list::<i32>();
            let (offsets, items) = trim(list.offsets(), list.values());
            let items = map_leaves(&items, item.data_type(), leaf)?;
            Ok(Arc::new(ListArray::try_new(Arc::clone(item), offsets, items, nulls)?))
        }
        (Map(..), Map(entry, sorted)) => {
            let Struct(fields) = entry.data_type() else { return internal_err!("a malformed map") };
            let map = array.as_map();
            let (offsets, entries) = trim(map.offsets(), map.entries());
            let parts = entries.as_struct().columns().iter().zip(fields);
            let parts = parts.map(|(part, field)| map_leaves(part, field.data_type(), leaf));
            let entries =
                StructArray::try_new(fields.clone(), parts.collect::<Result<_>>()?, None)?;
            Ok(Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, nulls, *sorted)?))
        }
        (Struct(present), Struct(fields)) => {
            let part = |name: &str| {
                let exact = present.iter().position(|field| field.name() == name);
                exact
                    .or_else(|| present.iter().position(|field| same_name(field.name(), name)))
                    .map(|position| array.as_struct().column(position))
                    .ok_or_else(|| internal_datafusion_err!("a struct lacks its field {name}"))
            };
            let parts = fields.iter().map(|f| map_leaves(part(f.name())?, f.data_type(), leaf));
            Ok(Arc::new(StructArray::try_new(
                fields.clone(),
                parts.collect::<Result<_>>()?,
                nulls,
            )?))
        }
        _ => leaf(array, to),
    }
}

/// Drops the items that a sliced list no longer refers to.
fn trim(offsets: &OffsetBuffer<i32>, items: &dyn Array) -> (OffsetBuffer<i32>, ArrayRef) {
    let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    (OffsetBuffer::from_lengths(offsets.lengths()), items.slice(first, last - first))
}
