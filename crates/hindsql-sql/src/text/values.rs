//! Floats, bytes, lists, structs and maps as DuckDB writes them.

use std::fmt::Write;
use std::ops::Range;

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::arrow::util::display::{DisplayIndex, FormatResult};
use datafusion::error::Result;

use super::{FORMAT, formatter};

type Writer<'a> = Box<dyn Fn(usize, &mut dyn Write) -> FormatResult + 'a>;

struct Values<'a>(&'a dyn Array, Writer<'a>);

impl DisplayIndex for Values<'_> {
    fn write(&self, row: usize, out: &mut dyn Write) -> FormatResult {
        if self.0.is_null(row) { Ok(out.write_str(FORMAT.null())?) } else { self.1(row, out) }
    }
}

/// `None` for the types whose form is not defined here.
pub(super) fn display(array: &dyn Array) -> Result<Option<Box<dyn DisplayIndex + '_>>> {
    let write: Writer = match array.data_type() {
        DataType::Float32 => {
            Box::new(|row, out| float(array.as_primitive::<Float32Type>().value(row), out))
        }
        DataType::Float64 => {
            Box::new(|row, out| float(array.as_primitive::<Float64Type>().value(row), out))
        }
        DataType::Binary => Box::new(|row, out| bytes(array.as_binary::<i32>().value(row), out)),
        DataType::LargeBinary => {
            Box::new(|row, out| bytes(array.as_binary::<i64>().value(row), out))
        }
        DataType::BinaryView => Box::new(|row, out| bytes(array.as_binary_view().value(row), out)),
        DataType::FixedSizeBinary(_) => {
            Box::new(|row, out| bytes(array.as_fixed_size_binary().value(row), out))
        }
        DataType::Struct(fields) => {
            let parts = array
                .as_struct()
                .columns()
                .iter()
                .map(|part| element(part))
                .collect::<Result<Vec<_>>>()?;
            Box::new(move |row, out| {
                enclose("{}", 0..parts.len(), out, |at, out| {
                    quoted(fields[at].name(), out)?;
                    out.write_str(": ")?;
                    parts[at](row, out)
                })
            })
        }
        DataType::Map(..) => {
            let (map, offsets) = (array.as_map(), array.as_map().value_offsets());
            let (keys, values) = (element(map.keys())?, element(map.values())?);
            Box::new(move |row, out| {
                enclose("{}", offsets[row] as usize..offsets[row + 1] as usize, out, |at, out| {
                    keys(at, out)?;
                    out.write_char('=')?;
                    values(at, out)
                })
            })
        }
        _ => {
            let Some((items, range)) = list_parts(array) else { return Ok(None) };
            let item = element(items)?;
            Box::new(move |row, out| enclose("[]", range(row), out, &item))
        }
    };
    Ok(Some(Box::new(Values(array, write))))
}

type ItemRange<'a> = Box<dyn Fn(usize) -> Range<usize> + 'a>;

/// The items of any kind of list, and which of them are a row's.
pub(super) fn list_parts(array: &dyn Array) -> Option<(&dyn Array, ItemRange<'_>)> {
    Some(match *array.data_type() {
        DataType::List(_) => {
            let (list, at) = (array.as_list::<i32>(), array.as_list::<i32>().value_offsets());
            (list.values(), Box::new(|row| at[row] as usize..at[row + 1] as usize))
        }
        DataType::LargeList(_) => {
            let (list, at) = (array.as_list::<i64>(), array.as_list::<i64>().value_offsets());
            (list.values(), Box::new(|row| at[row] as usize..at[row + 1] as usize))
        }
        DataType::FixedSizeList(_, length) => {
            let length = length as usize;
            (
                array.as_fixed_size_list().values(),
                Box::new(move |row| row * length..(row + 1) * length),
            )
        }
        _ => return None,
    })
}

fn enclose(
    brackets: &str,
    items: Range<usize>,
    out: &mut dyn Write,
    write: impl Fn(usize, &mut dyn Write) -> FormatResult,
) -> FormatResult {
    out.write_str(&brackets[..1])?;
    for at in items.clone() {
        out.write_str(if at > items.start { ", " } else { "" })?;
        write(at, out)?;
    }
    Ok(out.write_str(&brackets[1..])?)
}

/// A value inside another, in quotes if it could be misread.
fn element(array: &dyn Array) -> Result<Writer<'_>> {
    let (values, nulls) = (formatter(array)?, array.logical_nulls());
    Ok(Box::new(move |row, out| {
        let text = values.value(row).try_to_string()?;
        let is_plain = !text.is_empty()
            && text.trim() == text
            && !text.eq_ignore_ascii_case("null")
            && !text.contains(['[', ']', '{', '}', '(', ')', ',', ':', '=', '\'', '"']);
        match is_plain
            || array.data_type().is_nested()
            || nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
        {
            true => Ok(out.write_str(&text)?),
            false => quoted(&text, out),
        }
    }))
}

fn quoted(text: &str, out: &mut dyn Write) -> FormatResult {
    Ok(write!(out, "'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))?)
}

fn bytes(bytes: &[u8], out: &mut dyn Write) -> FormatResult {
    for &byte in bytes {
        match byte {
            b' '..=b'~' if !b"\\'\"".contains(&byte) => out.write_char(byte.into())?,
            _ => write!(out, "\\x{byte:02X}")?,
        }
    }
    Ok(())
}

/// The shortest digits that read back the same, with an exponent from 1e+16 up and below 0.0001.
fn float(value: impl std::fmt::Debug, out: &mut dyn Write) -> FormatResult {
    let text = format!("{value:?}");
    match text.split_once('e') {
        Some((digits, exponent)) => {
            let (sign, size) =
                exponent.strip_prefix('-').map_or(('+', exponent), |size| ('-', size));
            Ok(write!(out, "{digits}e{sign}{size:0>2}")?)
        }
        None => Ok(out.write_str(if text == "NaN" { "nan" } else { &text })?),
    }
}
