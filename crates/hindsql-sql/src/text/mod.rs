//! Values as text: the one form that results, CSV, JSON and casts all use.

mod csv;
mod json;

use std::fmt::Write;

pub(crate) use csv::write_csv_with_null;
pub use csv::{write_csv, write_csv_header};
use datafusion::arrow::array::{Array, IntervalMonthDayNanoArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::{
    ArrayFormatter, ArrayFormatterFactory, DisplayIndex, FormatOptions, FormatResult,
};
use datafusion::error::Result;
pub use json::write_json;

use crate::functions::intervals;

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
        let display: Box<dyn DisplayIndex> = match array.data_type() {
            DataType::Timestamp(..) | DataType::Time32(_) | DataType::Time64(_) => {
                Box::new(IsoTime(ArrayFormatter::try_new(array, options)?))
            }
            DataType::Interval(_) | DataType::Duration(_) => Box::new(Spans(intervals(array)?)),
            _ => return Ok(None),
        };
        Ok(Some(ArrayFormatter::new(display, options.safe())))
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

/// Writes `1 year 2 months 3 days 04:05:06.7`, leaving out the parts that are zero.
struct Spans(IntervalMonthDayNanoArray);

impl DisplayIndex for Spans {
    fn write(&self, row: usize, out: &mut dyn Write) -> FormatResult {
        if self.0.is_null(row) {
            return Ok(out.write_str(FORMAT.null())?);
        }
        let span = self.0.value(row);
        let counts = [(span.months / 12, "year"), (span.months % 12, "month"), (span.days, "day")];
        let counted = |(count, unit): (i32, &str)| {
            format!("{count} {unit}{}", if count.unsigned_abs() == 1 { "" } else { "s" })
        };
        let mut parts: Vec<_> =
            counts.into_iter().filter(|(count, _)| *count != 0).map(counted).collect();
        if span.nanoseconds != 0 || parts.is_empty() {
            let (sign, nanos) =
                (if span.nanoseconds < 0 { "-" } else { "" }, span.nanoseconds.unsigned_abs());
            let (seconds, fraction) =
                (nanos / 1_000_000_000, format!(".{:09}", nanos % 1_000_000_000));
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            parts.push(format!(
                "{sign}{:02}:{:02}:{:02}{fraction}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60
            ));
        }
        Ok(out.write_str(&parts.join(" "))?)
    }
}
