//! Values as text: the one form that results, CSV, JSON and casts all use.

use std::fmt::Write;

use datafusion::arrow::array::{Array, AsArray, RecordBatch, downcast_dictionary_array};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::{
    ArrayFormatter, ArrayFormatterFactory, DisplayIndex, FormatOptions, FormatResult,
};
use datafusion::error::Result;

/// Arrow's formatting, but with NULL spelt out and times written as DuckDB writes them.
pub const FORMAT: FormatOptions =
    FormatOptions::new().with_null("NULL").with_formatter_factory(Some(&Times));

/// A formatter of the values of `array`.
pub fn formatter(array: &dyn Array) -> Result<ArrayFormatter<'_>> {
    match Times.create_array_formatter(array, &FORMAT, None)? {
        Some(times) => Ok(times),
        None => Ok(ArrayFormatter::try_new(array, &FORMAT)?),
    }
}

#[derive(Debug)]
struct Times;

impl ArrayFormatterFactory for Times {
    fn create_array_formatter<'a>(
        &self,
        array: &'a dyn Array,
        options: &FormatOptions<'a>,
        _: Option<&'a Field>,
    ) -> Result<Option<ArrayFormatter<'a>>, ArrowError> {
        if !matches!(
            array.data_type(),
            DataType::Timestamp(..) | DataType::Time32(_) | DataType::Time64(_)
        ) {
            return Ok(None);
        }
        let iso = IsoTime(ArrayFormatter::try_new(array, options)?);
        Ok(Some(ArrayFormatter::new(Box::new(iso), options.safe())))
    }
}

/// Turns `2026-01-10T09:00:00.120Z` into `2026-01-10 09:00:00.12+00`.
struct IsoTime<'a>(ArrayFormatter<'a>);

impl DisplayIndex for IsoTime<'_> {
    fn write(&self, row: usize, out: &mut dyn Write) -> FormatResult {
        let iso = self.0.value(row).try_to_string()?;
        let time = match iso.split_once('T') {
            Some((date, time)) => {
                write!(out, "{} ", date.trim_start_matches('+')).map(|()| time)?
            }
            None => &iso,
        };
        let (clock, zone) = time.split_at(time.find(['Z', '+', '-']).unwrap_or(time.len()));
        out.write_str(if clock.contains('.') { clock.trim_end_matches('0') } else { clock })?;
        Ok(out.write_str(if zone == "Z" {
            "+00"
        } else {
            zone.strip_suffix(":00").unwrap_or(zone)
        })?)
    }
}

/// Appends the names of `columns` as a line of CSV.
pub fn write_csv_header(columns: &Schema, delimiter: char, out: &mut String) {
    for (position, field) in columns.fields().iter().enumerate() {
        out.extend((position > 0).then_some(delimiter));
        let start = out.len();
        out.push_str(field.name());
        quote_from(start, delimiter, out);
    }
    out.push('\n');
}

/// Appends `rows` as lines of CSV. NULL is an empty field, and empty text is `""`.
pub fn write_csv(rows: &RecordBatch, delimiter: char, out: &mut String) -> Result<()> {
    let columns =
        rows.columns().iter().map(|column| Ok((formatter(column)?, column.logical_nulls())));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    for row in 0..rows.num_rows() {
        for (position, (formatter, nulls)) in columns.iter().enumerate() {
            out.extend((position > 0).then_some(delimiter));
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let start = out.len();
                formatter.value(row).write(out)?;
                quote_from(start, delimiter, out);
            }
        }
        out.push('\n');
    }
    Ok(())
}

/// Quotes the field that ends `out`, if it needs it.
fn quote_from(start: usize, delimiter: char, out: &mut String) {
    if out.len() == start || out[start..].contains([delimiter, '"', '\n', '\r']) {
        let field = out.split_off(start);
        out.extend(["\"", &field.replace('"', "\"\""), "\""]);
    }
}

/// Appends each of `rows` as a JSON object, with `separator` between them. NULL is written out, and
/// so are NaN and the infinities, as text.
pub fn write_json(rows: &RecordBatch, separator: &str, out: &mut String) -> Result<()> {
    let objects = datafusion::arrow::array::StructArray::from(rows.clone());
    let write = json_writer(&objects)?;
    for row in 0..rows.num_rows() {
        out.push_str(if row > 0 { separator } else { "" });
        write(row, out)?;
    }
    Ok(())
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
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            json_list(list.values(), |row| {
                list.value_offsets()[row] as usize..list.value_offsets()[row + 1] as usize
            })?
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            json_list(list.values(), |row| {
                list.value_offsets()[row] as usize..list.value_offsets()[row + 1] as usize
            })?
        }
        DataType::FixedSizeList(_, length) => {
            let length = *length as usize;
            json_list(array.as_fixed_size_list().values(), move |row| {
                row * length..(row + 1) * length
            })?
        }
        DataType::Dictionary(..) => downcast_dictionary_array! {
            array => {
                let values = json_writer(array.values())?;
                Box::new(move |row, out| values(array.key(row).unwrap_or_default(), out))
            },
            _ => return datafusion::common::internal_err!("a dictionary with keys that are not integers"),
        },
        other => {
            let (formatter, is_bare) =
                (formatter(array)?, other.is_numeric() || *other == DataType::Boolean);
            Box::new(move |row, out| {
                let text = formatter.value(row).try_to_string()?;
                out.push_str(&match text.as_str() {
                    "inf" | "-inf" if is_bare => quoted(&text.replace("inf", "Infinity")),
                    _ if is_bare && text != "NaN" => text,
                    _ => quoted(&text),
                });
                Ok(())
            })
        }
    })
}

fn json_list<'a>(
    items: &'a dyn Array,
    range: impl Fn(usize) -> std::ops::Range<usize> + 'a,
) -> Result<JsonWriter<'a>> {
    let write = json_writer(items)?;
    Ok(Box::new(move |row, out| enclose(['[', ']'], range(row), out, &write)))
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
