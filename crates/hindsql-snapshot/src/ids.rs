//! `dbt_scd_id`: the MD5 of a version's key parts and start, joined by `|`.
//!
//! The text forms are Snowflake's, so that a history moved from dbt there keeps its ids.

use std::io::Write;
use std::sync::Arc;

use chrono::{Datelike, NaiveDate};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type, TimestampMicrosecondType};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use md5_many::md5_many;

use crate::columns::to_micros;

const DAY: i64 = 86_400_000_000;

/// The id of each version, given its key and start. A tombstone's "key" is the id that it follows.
pub(crate) fn version_ids(key: &[ArrayRef], starts: &[i64]) -> Result<ArrayRef> {
    let parts = key.iter().map(as_text_source).collect::<Result<Vec<_>>>()?;
    let mut text = Vec::with_capacity(starts.len() * 64);
    let mut ends = Vec::with_capacity(starts.len());
    let writers = parts.iter().map(part_writer).collect::<Result<Vec<_>>>()?;
    for (row, &start) in starts.iter().enumerate() {
        for (part, write) in parts.iter().zip(&writers) {
            if part.is_valid(row) {
                write(row, &mut text)?;
            }
            text.push(b'|');
        }
        write_time(start, &mut text);
        ends.push(text.len());
    }

    let mut start = 0;
    let messages: Vec<_> =
        ends.into_iter().map(|end| &text[std::mem::replace(&mut start, end)..end]).collect();
    let mut digests = vec![[0; 16]; messages.len()];
    md5_many(&messages, &mut digests);
    let offsets = OffsetBuffer::from_repeated_length(32, digests.len());
    let ids = StringArray::try_new(offsets, to_hex(digests.as_flattened()).into(), None)?;
    Ok(cast(&ids, &DataType::Utf8View)?)
}

fn to_hex(bytes: &[u8]) -> Vec<u8> {
    // Arithmetic rather than a table, so that the loop is vectorised.
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'a' - 10 };
    let mut hex = vec![[0; 2]; bytes.len()];
    hex.iter_mut().zip(bytes).for_each(|(pair, byte)| *pair = [digit(byte >> 4), digit(byte & 15)]);
    hex.into_flattened()
}

/// `part` as one of the types that `part_writer` tells apart.
fn as_text_source(part: &ArrayRef) -> Result<ArrayRef> {
    Ok(match part.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Null => cast(part, &DataType::Utf8View)?,
        DataType::Timestamp(..) => Arc::new(to_micros(part)?),
        DataType::Float32 => cast(part, &DataType::Float64)?,
        whole if whole.is_integer() && *whole != DataType::UInt64 => cast(part, &DataType::Int64)?,
        _ => part.clone(),
    })
}

type PartWriter<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + 'a>;

fn part_writer(part: &ArrayRef) -> Result<PartWriter<'_>> {
    fn infallible<'a>(write: impl Fn(usize, &mut Vec<u8>) + 'a) -> PartWriter<'a> {
        Box::new(move |row, text| {
            write(row, text);
            Ok(())
        })
    }
    Ok(match part.data_type() {
        DataType::Utf8View => {
            let values = part.as_string_view();
            infallible(|row, text| text.extend_from_slice(values.value(row).as_bytes()))
        }
        DataType::Int64 => {
            let values = part.as_primitive::<Int64Type>().values();
            infallible(|row, text| {
                text.extend_from_slice(itoa::Buffer::new().format(values[row]).as_bytes())
            })
        }
        DataType::Timestamp(..) => {
            let values = part.as_primitive::<TimestampMicrosecondType>().values();
            infallible(|row, text| write_time(values[row], text))
        }
        DataType::Float64 => {
            let values = part.as_primitive::<Float64Type>().values();
            // Adding zero turns -0, which is the same key, into 0.
            Box::new(|row, text| Ok(write!(text, "{}", values[row] + 0.0)?))
        }
        _ => {
            const OPTIONS: FormatOptions = FormatOptions::new();
            let formatter = ArrayFormatter::try_new(part, &OPTIONS)?;
            Box::new(move |row, text| {
                Ok(text.write_all(formatter.value(row).try_to_string()?.as_bytes())?)
            })
        }
    })
}

/// Writes `2026-01-10 09:00:00.000`, with six digits if three would lose some.
fn write_time(micros: i64, text: &mut Vec<u8>) {
    let Some(date) =
        i32::try_from(micros.div_euclid(DAY)).ok().and_then(NaiveDate::from_epoch_days)
    else {
        return text.extend_from_slice(itoa::Buffer::new().format(micros).as_bytes());
    };
    let (second, fraction) = (micros.rem_euclid(DAY) / 1_000_000, micros.rem_euclid(1_000_000));
    let (second, fraction) = (second as u32, fraction as u32);
    let mut form = *b"0000-00-00 00:00:00.000000";
    let year = date.year().unsigned_abs();
    let pairs = [
        (0, year / 100 % 100),
        (2, year % 100),
        (5, date.month()),
        (8, date.day()),
        (11, second / 3600),
        (14, second / 60 % 60),
        (17, second % 60),
        (20, fraction / 10_000),
        (22, fraction / 100 % 100),
        (24, fraction % 100),
    ];
    for (at, pair) in pairs {
        form[at] += (pair / 10) as u8;
        form[at + 1] += (pair % 10) as u8;
    }
    if date.year() < 0 {
        text.push(b'-');
    }
    if year > 9999 {
        text.extend_from_slice(itoa::Buffer::new().format(year / 10_000).as_bytes());
    }
    text.extend_from_slice(&form);
    if fraction % 1000 == 0 {
        text.truncate(text.len() - 3);
    }
}

/// A time as it is written in ids, for a message.
pub(crate) fn time_text(micros: i64) -> String {
    let mut text = Vec::new();
    write_time(micros, &mut text);
    String::from_utf8_lossy(&text).trim_end_matches(".000").to_owned()
}

#[cfg(test)]
mod tests {
    use chrono::DateTime;
    use md5::{Digest, Md5};

    use super::*;

    #[test]
    fn ids_match_a_scalar_md5_of_the_documented_text() -> Result<()> {
        // Every length around MD5's block boundaries, at times on both sides of 1970.
        let keys: Vec<_> = (0..300).map(|length| "k".repeat(length)).collect();
        let starts: Vec<_> =
            (0..300_i64).map(|n| (n - 50) * 987_654_321_987_000 + n % 3 * 7).collect();
        let ids = version_ids(&[Arc::new(StringArray::from(keys.clone()))], &starts)?;
        for ((key, start), id) in keys.iter().zip(starts).zip(ids.as_string_view()) {
            let format = if start % 1000 == 0 { "%F %T%.3f" } else { "%F %T%.6f" };
            let time = DateTime::from_timestamp_micros(start).unwrap().format(format);
            assert_eq!(id.unwrap(), hex::encode(Md5::digest(format!("{key}|{time}"))), "{time}");
        }
        Ok(())
    }
}
