//! Values as text: the one form that results, CSV, JSON and casts all use.

mod csv;
mod json;
mod values;

use std::fmt::Write;

use chrono::{Datelike, NaiveDate};
pub(crate) use csv::write_csv_with_null;
pub use csv::{write_csv, write_csv_header};
use datafusion::arrow::array::{Array, AsArray, Int64Array, IntervalMonthDayNanoArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, TimeUnit};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::{
    ArrayFormatter, ArrayFormatterFactory, DisplayIndex, FormatOptions, FormatResult,
};
use datafusion::error::Result;
use hindsql_store::types::sql_name;
pub(crate) use json::json_values;
pub use json::write_json;

use crate::functions::{intervals, ticks_a_second};

/// Arrow's formatting, but with NULL spelt out and values written as DuckDB writes them.
pub const FORMAT: FormatOptions =
    FormatOptions::new().with_null("NULL").with_formatter_factory(Some(&Forms));

/// A formatter of the values of `array`.
pub fn formatter(array: &dyn Array) -> Result<ArrayFormatter<'_>> {
    match Forms.create_array_formatter(array, &FORMAT, None)? {
        Some(own) => Ok(own),
        None => Ok(ArrayFormatter::try_new(array, &FORMAT)?),
    }
}

/// Whether Arrow's cast of this type to text would not give what [`formatter`] does.
pub(crate) fn has_own_form(data_type: &DataType) -> bool {
    let is_time = data_type.is_temporal() && *data_type != DataType::Date32;
    is_time || data_type.is_floating() || data_type.is_binary() || data_type.is_nested()
}

/// A type as `DESCRIBE` and `typeof` name it.
pub fn type_name(data_type: &DataType) -> String {
    match (sql_name(data_type), data_type) {
        (name, _) if name == "TIMESTAMPTZ" => "TIMESTAMP WITH TIME ZONE".to_owned(),
        (_, DataType::Duration(_)) => "INTERVAL".to_owned(),
        (name, _) => name,
    }
}

#[derive(Debug)]
struct Forms;

impl ArrayFormatterFactory for Forms {
    fn create_array_formatter<'a>(
        &self,
        array: &'a dyn Array,
        options: &FormatOptions<'a>,
        _: Option<&'a Field>,
    ) -> Result<Option<ArrayFormatter<'a>>, ArrowError> {
        let display: Box<dyn DisplayIndex> = match array.data_type() {
            DataType::Timestamp(unit, zone) if zone.as_deref().is_none_or(|zone| zone == "UTC") => {
                let ticks = cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
                Box::new(Moments {
                    ticks,
                    unit: *unit,
                    zone: if zone.is_some() { "+00" } else { "" },
                })
            }
            DataType::Timestamp(..) | DataType::Time32(_) | DataType::Time64(_) => {
                Box::new(IsoTime(ArrayFormatter::try_new(array, options)?))
            }
            DataType::Interval(_) | DataType::Duration(_) => Box::new(Spans(intervals(array)?)),
            _ => match values::display(array)? {
                Some(display) => display,
                None => return Ok(None),
            },
        };
        Ok(Some(ArrayFormatter::new(display, options.safe())))
    }
}

/// Writes `2026-01-10 09:00:00.12`, in any year that a timestamp can hold.
struct Moments {
    ticks: Int64Array,
    unit: TimeUnit,
    zone: &'static str,
}

impl DisplayIndex for Moments {
    fn write(&self, row: usize, out: &mut dyn Write) -> FormatResult {
        /// The calendar repeats after these 400 years.
        const CYCLE_DAYS: i64 = 146_097;
        if self.ticks.is_null(row) {
            return Ok(out.write_str(FORMAT.null())?);
        }
        let (ticks, a_second) = (self.ticks.value(row), ticks_a_second(self.unit));
        let (seconds, fraction) = (ticks.div_euclid(a_second), ticks.rem_euclid(a_second));
        let (days, clock) = (seconds.div_euclid(86_400), seconds.rem_euclid(86_400));
        let date =
            NaiveDate::from_epoch_days(days.rem_euclid(CYCLE_DAYS) as i32).unwrap_or_default();
        let (year, month, day) =
            (i64::from(date.year()) + days.div_euclid(CYCLE_DAYS) * 400, date.month(), date.day());
        write!(
            out,
            "{year:04}-{month:02}-{day:02} {:02}:{:02}:{:02}",
            clock / 3600,
            clock / 60 % 60,
            clock % 60
        )?;
        if fraction > 0 {
            write!(out, ".{}", (a_second + fraction).to_string()[1..].trim_end_matches('0'))?;
        }
        Ok(out.write_str(self.zone)?)
    }
}

/// Turns `2026-01-10T09:00:00.120+01:00` into `2026-01-10 09:00:00.12+01`.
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
