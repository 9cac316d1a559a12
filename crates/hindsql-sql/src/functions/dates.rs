//! Functions on dates and timestamps. They work in microseconds, so the year 9999 is in range.

use std::sync::Arc;

use chrono::{LocalResult, Offset, TimeDelta, TimeZone};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, PrimitiveArray};
use datafusion::arrow::compute::try_binary;
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{
    ArrowPrimitiveType, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    TimeUnit,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{exec_datafusion_err, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::datetime::expr_fn::date_part as year_that_prunes;
use datafusion::logical_expr::{Expr, cast, lit};
use hindsql_store::types::{TIMESTAMP, strict_cast};

use super::calendar::{self, A_MONDAY, DAY, Part, SECOND, Step, moment};
use super::kernels::kernel;
use super::overloads::{Call, Definition};
use super::times::{INTERVAL, in_utc, intervals, is_span, since_1970};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("age", 2..=2, |call| between::<IntervalMonthDayNanoType>(call, 0, "", calendar::age)),
    ("date_diff", 3..=3, |call| counted(call, Part::crossings)),
    ("date_part", 2..=2, date_part),
    ("date_sub", 3..=3, |call| counted(call, Part::whole)),
    ("date_trunc", 2..=2, |call| {
        let part = Part::named(call.constant(0)?)?;
        moved(call, 1, format!("date_trunc_{part:?}"), move |time| part.start(time))
    }),
    ("epoch_ms", 1..=1, |call| match call.types[0].is_numeric() {
        true => Ok(cast(
            from_ticks(call.integer(0)?, Timestamp(TimeUnit::Millisecond, None)),
            TIMESTAMP,
        )),
        false => Ok(epoch_micros(call, 0)? / lit(1000_i64)),
    }),
    ("epoch_ns", 1..=1, |call| {
        Ok(cast(call.cast(0, &Timestamp(TimeUnit::Nanosecond, Some("UTC".into())))?, Int64))
    }),
    ("epoch_us", 1..=1, |call| epoch_micros(call, 0)),
    ("#micros_to_timestamp", 1..=1, |call| Ok(from_ticks(call.integer(0)?, TIMESTAMP))),
    ("time_bucket", 2..=3, time_bucket),
    ("timezone", 2..=2, timezone),
    ("to_timestamp", 1..=1, |call| Ok(since_1970(call.value(0), &in_utc()))),
];

fn out_of_range() -> ArrowError {
    ArrowError::InvalidArgumentError("a date is out of range, or lacks that part".to_owned())
}

fn zone_of(data_type: &DataType) -> Option<Arc<str>> {
    if let Timestamp(_, zone) = data_type { zone.clone() } else { None }
}

/// An argument as a timestamp in microseconds, with its zone if it has one.
pub(super) fn timestamp(call: &Call, at: usize) -> Result<Expr> {
    match &call.types[at] {
        Time32(_) | Time64(_) => {
            Ok(from_ticks(cast(call.cast(at, &Time64(TimeUnit::Microsecond))?, Int64), TIMESTAMP))
        }
        own if own.is_temporal() && !is_span(own) || own.is_string() || own.is_null() => {
            call.cast(at, &Timestamp(TimeUnit::Microsecond, zone_of(own)))
        }
        _ => call.mistyped(at, "a date or a timestamp"),
    }
}

fn epoch_micros(call: &Call, at: usize) -> Result<Expr> {
    if !is_span(&call.types[at]) {
        return Ok(cast(timestamp(call, at)?, Int64));
    }
    Ok(kernel("epoch_us", vec![call.value(at)], Int64, |spans| {
        let length = |span: IntervalMonthDayNano| {
            let (years, months) = (i64::from(span.months / 12), i64::from(span.months % 12));
            let quarter_days = years * 1461 + (months * 30 + i64::from(span.days)) * 4;
            let micros = quarter_days.checked_mul(DAY / 4).ok_or_else(out_of_range)?;
            micros.checked_add(span.nanoseconds / 1000).ok_or_else(out_of_range)
        };
        Ok(Arc::new(intervals(&spans[0])?.try_unary::<_, Int64Type, _>(length)?))
    }))
}

fn parse_zone(name: &str) -> Result<Tz> {
    name.parse().or_else(|_| name.to_uppercase().parse()).map_err(|_| {
        exec_datafusion_err!("there is no time zone {name}; write one such as 'Europe/Paris'")
    })
}

/// What a clock in `zone` reads at `instant`.
fn to_local(zone: Tz, instant: i64) -> Option<i64> {
    let offset = zone.offset_from_utc_datetime(&moment(instant)?).fix().local_minus_utc();
    Some(instant + i64::from(offset) * SECOND)
}

/// When a clock in `zone` reads `local`: the later time if it does twice, and by the offset before
/// a gap if it never does.
fn from_local(zone: Tz, local: i64) -> Option<i64> {
    let time = moment(local)?;
    let offset = match zone.offset_from_local_datetime(&time) {
        LocalResult::Single(offset) | LocalResult::Ambiguous(_, offset) => offset,
        LocalResult::None => {
            zone.offset_from_utc_datetime(&time.checked_sub_signed(TimeDelta::days(1))?)
        }
    };
    Some(local - i64::from(offset.fix().local_minus_utc()) * SECOND)
}

fn ticks(times: &ArrayRef) -> Result<Int64Array> {
    Ok(strict_cast(times, &Int64)?.as_primitive::<Int64Type>().clone())
}

fn shift(times: Int64Array, like: &DataType, by: fn(Tz, i64) -> Option<i64>) -> Result<Int64Array> {
    let Some(zone) = zone_of(like).filter(|zone| &**zone != "UTC") else { return Ok(times) };
    let zone = parse_zone(&zone)?;
    Ok(times.try_unary(|time| by(zone, time).ok_or_else(out_of_range))?)
}

/// Timestamps as the clock of their own zone reads.
pub(super) fn local(times: &ArrayRef) -> Result<Int64Array> {
    shift(ticks(times)?, times.data_type(), to_local)
}

fn date_part(call: &Call) -> Result<Expr> {
    let part = Part::named(call.constant(0)?)?;
    let name = format!("date_part_{part:?}");
    Ok(match (part, &call.types[1]) {
        (Part::Epoch, _) => kernel(name, vec![epoch_micros(call, 1)?], Float64, |micros| {
            let micros = micros[0].as_primitive::<Int64Type>();
            let seconds: Float64Array =
                micros.unary::<_, Float64Type>(|n| n as f64 / SECOND as f64);
            Ok(Arc::new(seconds))
        }),
        (Part::Year, Date32 | Timestamp(_, None)) => {
            cast(year_that_prunes(lit("year"), call.value(1)), Int64)
        }
        (_, span) if is_span(span) => kernel(name, vec![call.value(1)], Int64, move |spans| {
            let of = |span| part.of_span(span).ok_or_else(out_of_range);
            Ok(Arc::new(intervals(&spans[0])?.try_unary::<_, Int64Type, _>(of)?))
        }),
        _ => kernel(name, vec![timestamp(call, 1)?], Int64, move |times| {
            let of = |time| part.of(time).ok_or_else(out_of_range);
            Ok(Arc::new(local(&times[0])?.try_unary::<_, Int64Type, _>(of)?))
        }),
    })
}

/// The timestamp at `at`, moved on its own clock.
fn moved(
    call: &Call,
    at: usize,
    name: String,
    to: impl Fn(i64) -> Option<i64> + Send + Sync + 'static,
) -> Result<Expr> {
    let returns = Timestamp(TimeUnit::Microsecond, zone_of(&call.types[at]));
    Ok(kernel(name, vec![timestamp(call, at)?], returns, move |times| {
        let moved = local(&times[0])?.try_unary(|time| to(time).ok_or_else(out_of_range))?;
        strict_cast(&shift(moved, times[0].data_type(), from_local)?, times[0].data_type())
    }))
}

fn counted(call: &Call, count: fn(Part, i64, i64) -> Option<i64>) -> Result<Expr> {
    let part = Part::named(call.constant(0)?)?;
    between::<Int64Type>(call, 1, &format!("_{part:?}"), move |from, to| count(part, from, to))
}

/// `measure` of the two timestamps from `first` on.
fn between<T: ArrowPrimitiveType>(
    call: &Call,
    first: usize,
    detail: &str,
    measure: impl Fn(i64, i64) -> Option<T::Native> + Send + Sync + 'static,
) -> Result<Expr> {
    let mut times = vec![timestamp(call, first)?, timestamp(call, first + 1)?];
    let zones = [first, first + 1].map(|at| zone_of(&call.types[at]));
    if zones[0] != zones[1] {
        times = times.into_iter().map(|time| cast(time, in_utc())).collect();
    }
    Ok(kernel(format!("{}{detail}", call.name), times, T::DATA_TYPE, move |times| {
        let measure = |a, b| measure(a, b).ok_or_else(out_of_range);
        let measured: PrimitiveArray<T> =
            try_binary(&local(&times[0])?, &local(&times[1])?, measure)?;
        Ok(Arc::new(measured))
    }))
}

fn time_bucket(call: &Call) -> Result<Expr> {
    let origin = match call.types.get(2) {
        Some(offset) if is_span(offset) || offset.is_string() => {
            return plan_err!(
                "the third argument of time_bucket is a date or a timestamp to start from"
            );
        }
        Some(_) => timestamp(call, 2)?,
        None => from_ticks(lit(A_MONDAY), TIMESTAMP),
    };
    let returns = Timestamp(TimeUnit::Microsecond, zone_of(&call.types[1]));
    let arguments = vec![call.cast(0, &INTERVAL)?, timestamp(call, 1)?, origin];
    let buckets = kernel("time_bucket", arguments, returns, |values| {
        let (widths, times, origins) =
            (intervals(&values[0])?, ticks(&values[1])?, ticks(&values[2])?);
        let bucket = |((width, time), origin): ((Option<IntervalMonthDayNano>, _), _)| {
            let Some(((width, time), origin)) = width.zip(time).zip(origin) else {
                return Ok(None);
            };
            let length =
                i64::from(width.days).saturating_mul(DAY).saturating_add(width.nanoseconds / 1000);
            match (width.months, length) {
                (0, 1..) => Ok(Step::Micros(length).bucket(time, origin)),
                (1.., 0) => Ok(Step::Months(width.months.into()).bucket(time, origin)),
                _ => {
                    exec_err!("a bucket is a positive number either of months, or of days and less")
                }
            }
        };
        let starts = widths.iter().zip(&times).zip(&origins).map(bucket);
        strict_cast(&starts.collect::<Result<Int64Array>>()?, values[1].data_type())
    });
    Ok(if call.types[1] == Date32 { cast(buckets, Date32) } else { buckets })
}

/// `AT TIME ZONE`: an instant as that zone's clock reads it, or such a reading as an instant.
fn timezone(call: &Call) -> Result<Expr> {
    let (returns, convert): (_, fn(Tz, i64) -> Option<i64>) = match zone_of(&call.types[1]) {
        Some(_) => (TIMESTAMP, to_local),
        None => (in_utc(), from_local),
    };
    Ok(kernel(
        "timezone",
        vec![call.text(0)?, timestamp(call, 1)?],
        returns.clone(),
        move |values| {
            let mut last: Option<(&str, Tz)> = None;
            let mut row = |name, time| {
                let zone = match last.filter(|(known, _)| *known == name) {
                    Some((_, zone)) => zone,
                    None => last.insert((name, parse_zone(name)?)).1,
                };
                Ok(convert(zone, time).ok_or_else(out_of_range)?)
            };
            let times = ticks(&values[1])?;
            let rows = values[0].as_string_view().iter().zip(&times);
            let rows = rows.map(|(name, time)| name.zip(time).map(|(n, t)| row(n, t)).transpose());
            strict_cast(&rows.collect::<Result<Int64Array>>()?, &returns)
        },
    ))
}

/// Not a cast, which a query that reads this one as a view would refuse.
fn from_ticks(ticks: Expr, to: DataType) -> Expr {
    super::convert(ticks, to, false)
}
