//! `strftime` and `strptime`, with DuckDB's format codes.

use std::fmt::Write;
use std::sync::Arc;

use chrono::format::{Fixed, Item, Parsed, StrftimeItems};
use chrono::{DateTime, FixedOffset, NaiveDateTime};
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, StringViewBuilder};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use hindsql_store::types::{TIMESTAMP, strict_cast};

use super::calendar::{SECOND, micros};
use super::dates::{local, timestamp};
use super::kernels::kernel;
use super::overloads::{Call, Definition};
use super::times::in_utc;

pub(super) const FUNCTIONS: &[Definition] = &[
    ("strftime", 2..=2, strftime),
    ("strptime", 2..=2, |call| strptime(call, false)),
    ("try_strptime", 2..=2, |call| strptime(call, true)),
];

/// A format, in chrono's terms.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TimeFormat(Vec<Item<'static>>);

impl TimeFormat {
    pub fn for_reading(format: &str) -> Result<Self> {
        // So that a fraction may have any number of digits.
        let fractions = [".%f", ".%g", ".%n"];
        Self::new(
            &fractions.iter().fold(format.to_owned(), |f, code| f.replace(code, "%.f")),
            "%#z",
        )
    }

    fn new(format: &str, offset: &str) -> Result<Self> {
        let mut pieces = format.split("%%").map(|piece| {
            let codes = [
                ("%f", "%6f"),
                ("%g", "%3f"),
                ("%n", "%9f"),
                ("%c", "%Y-%m-%d %H:%M:%S"),
                ("%x", "%Y-%m-%d"),
                ("%z", offset),
            ];
            codes.iter().fold(piece.to_owned(), |piece, (own, theirs)| piece.replace(own, theirs))
        });
        let first = pieces.next().unwrap_or_default();
        let items = StrftimeItems::new(&pieces.fold(first, |all, piece| all + "%%" + &piece))
            .parse_to_owned();
        items.map(Self).map_err(|_| exec_datafusion_err!("'{format}' has an unknown % code"))
    }

    /// In UTC, if the text has an offset. Parts that the format lacks are those of 1900-01-01.
    pub fn read(&self, text: &str) -> Option<NaiveDateTime> {
        let mut parts = Parsed::new();
        chrono::format::parse(&mut parts, text.trim(), self.0.iter()).ok()?;
        match (parts.year(), parts.year_mod_100()) {
            (None, Some(year)) => parts.set_year_div_100(if year < 69 { 20 } else { 19 }).ok()?,
            (None, None) if parts.isoyear().is_none() && parts.timestamp().is_none() => {
                parts.set_year(1900).ok()?;
            }
            _ => {}
        }
        let by_week = parts.isoweek().or(parts.week_from_mon()).or(parts.week_from_sun());
        // Setting a part that the text gave fails, and leaves it.
        if parts.timestamp().is_none() {
            if parts.ordinal().or(by_week).is_none() {
                let _ = (parts.set_month(1), parts.set_day(1));
            }
            let _ = (parts.set_ampm(false), parts.set_hour12(12), parts.set_minute(0));
        }
        let offset = parts.offset().unwrap_or(0);
        parts
            .to_naive_datetime_with_offset(offset)
            .ok()?
            .checked_sub_offset(FixedOffset::east_opt(offset)?)
    }
}

/// The last format that a column gave, which is nearly always the next one too.
fn cached<'a, 'b>(
    last: &'b mut Option<(&'a str, TimeFormat)>,
    format: &'a str,
    parse: fn(&str) -> Result<TimeFormat>,
) -> Result<&'b TimeFormat> {
    let known = last.take().filter(|(known, _)| *known == format);
    Ok(&last.insert(known.map_or_else(|| parse(format).map(|new| (format, new)), Ok)?).1)
}

fn strftime(call: &Call) -> Result<Expr> {
    let time = usize::from(call.types[0].is_string() && !call.types[1].is_string());
    let arguments = vec![timestamp(call, time)?, call.text(1 - time)?];
    Ok(kernel("strftime", arguments, DataType::Utf8View, |values| {
        let (clocks, instants) = (local(&values[0])?, strict_cast(&values[0], &DataType::Int64)?);
        let (mut texts, mut text, mut last) = (StringViewBuilder::new(), String::new(), None);
        let rows = clocks.iter().zip(instants.as_primitive::<Int64Type>().values());
        for ((clock, &instant), format) in rows.zip(values[1].as_string_view()) {
            let Some((clock, format)) = clock.zip(format) else {
                texts.append_null();
                continue;
            };
            let items = &cached(&mut last, format, |format| TimeFormat::new(format, "%:z"))?.0;
            let offset = ((clock - instant) / SECOND) as i32;
            let time = DateTime::from_timestamp_micros(instant).zip(FixedOffset::east_opt(offset));
            let Some((time, zone)) = time else { return exec_err!("a date is out of range") };
            let hours = Item::Fixed(Fixed::TimezoneOffsetTripleColon);
            let items = items.iter().map(|item| match item {
                Item::Fixed(Fixed::TimezoneOffsetColon) if offset % 3600 == 0 => &hours,
                other => other,
            });
            text.clear();
            write!(text, "{}", time.with_timezone(&zone).format_with_items(items))?;
            texts.append_value(&text);
        }
        Ok(Arc::new(texts.finish()))
    }))
}

fn strptime(call: &Call, tries: bool) -> Result<Expr> {
    let has_offset = call.constant(1).is_ok_and(|format| format.contains("%z"));
    let returns = if has_offset { in_utc() } else { TIMESTAMP };
    let formats = match call.types[1].is_nested() {
        true => call.cast(1, &DataType::new_list(DataType::Utf8View, true))?,
        false => call.text(1)?,
    };
    Ok(kernel(call.name, vec![call.text(0)?, formats], returns.clone(), move |values| {
        let lists = values[1].as_list_opt::<i32>();
        let formats: &ArrayRef = lists.map_or(&values[1], |lists| lists.values());
        let (formats, mut last) = (formats.as_string_view(), Vec::new());
        let mut read = |row: usize, text: &str| {
            let offsets = lists.map(|lists| lists.value_offsets());
            let own = offsets.map_or(row..row + 1, |at| at[row] as usize..at[row + 1] as usize);
            last.resize(last.len().max(own.len()), None);
            for (at, last) in own.clone().zip(&mut last) {
                if let Some(time) =
                    cached(last, formats.value(at), TimeFormat::for_reading)?.read(text)
                {
                    return Ok(Some(micros(time)));
                }
            }
            let format = own.map(|at| formats.value(at)).collect::<Vec<_>>().join("' or '");
            if tries {
                Ok(None)
            } else {
                exec_err!("'{text}' does not match the format '{format}'")
            }
        };
        let rows = values[0].as_string_view().iter().enumerate().map(|(row, text)| {
            text.filter(|_| values[1].is_valid(row)).map_or(Ok(None), |text| read(row, text))
        });
        strict_cast(&rows.collect::<Result<Int64Array>>()?, &returns)
    }))
}
