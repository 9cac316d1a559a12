//! Rows as JSON.

use std::fmt::Write;

use datafusion::arrow::array::{
    Array, AsArray, RecordBatch, StringViewArray, StructArray, downcast_dictionary_array,
};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::internal_err;
use datafusion::error::Result;

use super::formatter;
use super::values::list_parts;

/// Appends each of `rows` as a JSON object, with `separator` between them. NULL is written out, and
/// so are NaN and the infinities, as text.
pub fn write_json(rows: &RecordBatch, separator: &str, out: &mut String) -> Result<()> {
    let objects = StructArray::from(rows.clone());
    let write = json_writer(&objects)?;
    for row in 0..rows.num_rows() {
        out.push_str(if row > 0 { separator } else { "" });
        write(row, out)?;
    }
    Ok(())
}

/// Each of `values` as JSON, or NULL.
pub(crate) fn json_values(values: &dyn Array) -> Result<StringViewArray> {
    let (write, nulls) = (json_writer(values)?, values.logical_nulls());
    let text = |row| {
        let mut text = String::new();
        write(row, &mut text)?;
        Ok(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(text))
    };
    (0..values.len()).map(text).collect()
}

type JsonWriter<'a> = Box<dyn Fn(usize, &mut String) -> Result<()> + 'a>;

fn json_writer(array: &dyn Array) -> Result<JsonWriter<'_>> {
    let value = json_value_writer(array)?;
    let Some(nulls) = array.logical_nulls() else { return Ok(value) };
    Ok(Box::new(
        move |row, out| if nulls.is_null(row) { Ok(write!(out, "null")?) } else { value(row, out) },
    ))
}

fn json_value_writer(array: &dyn Array) -> Result<JsonWriter<'_>> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    Ok(match array.data_type() {
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            let members = members
                .map(|(field, values)| Ok((quoted(field.name()) + ":", json_writer(values)?)));
            let members = members.collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| {
                enclose(['{', '}'], members.iter(), out, |(name, write), out| {
                    out.push_str(name);
                    write(row, out)
                })
            })
        }
        DataType::Map(..) => {
            let map = array.as_map();
            let (keys, values) = (formatter(map.keys())?, json_writer(map.values())?);
            Box::new(move |row, out| {
                let entries =
                    map.value_offsets()[row] as usize..map.value_offsets()[row + 1] as usize;
                enclose(['{', '}'], entries, out, |entry, out| {
                    out.push_str(&(quoted(&keys.value(entry).try_to_string()?) + ":"));
                    values(entry, out)
                })
            })
        }
        _ if let Some((items, range)) = list_parts(array) => {
            let write = json_writer(items)?;
            Box::new(move |row, out| enclose(['[', ']'], range(row), out, &write))
        }
        DataType::Dictionary(..) => downcast_dictionary_array! {
            array => {
                let values = json_writer(array.values())?;
                Box::new(move |row, out| values(array.key(row).unwrap_or_default(), out))
            },
            _ => return internal_err!("a dictionary with keys that are not integers"),
        },
        other => {
            let (formatter, is_bare) =
                (formatter(array)?, other.is_numeric() || *other == DataType::Boolean);
            Box::new(move |row, out| {
                out.extend((!is_bare).then_some('"'));
                let start = out.len();
                formatter.value(row).write(out)?;
                let escapes =
                    |so_far, byte| so_far | (byte < b' ') | (byte == b'"') | (byte == b'\\');
                match &out[start..] {
                    "inf" if is_bare => out.replace_range(start.., "\"Infinity\""),
                    "-inf" if is_bare => out.replace_range(start.., "\"-Infinity\""),
                    "nan" if is_bare => out.replace_range(start.., "\"NaN\""),
                    _ if is_bare => {}
                    text if text.bytes().fold(false, escapes) => {
                        let escaped = quoted(text);
                        out.replace_range(start - 1.., &escaped);
                    }
                    _ => out.push('"'),
                }
                Ok(())
            })
        }
    })
}

fn enclose<T>(
    [open, close]: [char; 2],
    items: impl Iterator<Item = T>,
    out: &mut String,
    write: impl Fn(T, &mut String) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for (position, item) in items.enumerate() {
        out.extend((position > 0).then_some(','));
        write(item, out)?;
    }
    out.push(close);
    Ok(())
}
