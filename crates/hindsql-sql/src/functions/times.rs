//! Functions on timestamps and spans of time.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, IntervalMonthDayNanoArray,
};
use datafusion::arrow::compute::{binary, cast, nullif, try_binary};
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Decimal64Type, Decimal128Type, Float64Type, Int64Type,
    IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::utils::take_function_args;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ScalarUDF};
use hindsql_store::types::{TIMESTAMP, cast_exactly, strict_cast, text_at};

use super::{shaped, unary};

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const YEARS_0_TO_9999: Range<f64> = -62_167_219_200.0..253_402_300_800.0;
const DAY_NANOS: i64 = 86_400_000_000_000;

/// Snowflake's: text, a date or a timestamp as a timestamp; a number as seconds since 1970.
pub(super) fn to_timestamp_ntz() -> ScalarUDF {
    unary("to_timestamp_ntz", TIMESTAMP, to_time)
}

/// A number as `to`, a date or a timestamp.
pub(crate) fn since_1970(number: Expr, to: &DataType) -> Expr {
    unary("since_1970", to.clone(), to_time).call(vec![number])
}

/// A number, or NULL if as seconds since 1970 it is not in the years 0 to 9999.
pub(crate) fn possible_seconds(number: Expr) -> Expr {
    let function = shaped(
        "possible_seconds",
        |number, _| Ok(number.clone()),
        |arguments, _| {
            let numbers = strict_cast(&arguments[0], &DataType::Float64)?;
            let is_out = BooleanArray::from_unary(numbers.as_primitive::<Float64Type>(), |n| {
                !YEARS_0_TO_9999.contains(&n)
            });
            Ok(nullif(&arguments[0], &is_out)?)
        },
    );
    function.call(vec![number])
}

/// `values` as `to`, a date or a timestamp. Text with no offset is in the zone of `to`, and a
/// timestamp with no zone in UTC. A number is seconds since 1970 or, as a date below 65,536, days.
pub(super) fn to_time(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let in_utc = |times: &dyn Array, unit| {
        strict_cast(times, &DataType::Timestamp(unit, Some("UTC".into())))
    };
    match (values.data_type(), to) {
        (DataType::Timestamp(unit, None), DataType::Timestamp(_, Some(_))) => {
            strict_cast(&in_utc(values, *unit)?, to)
        }
        (number, _) if number.is_numeric() => {
            let numbers = strict_cast(values, &DataType::Float64)?;
            let numbers = numbers.as_primitive::<Float64Type>();
            if let Some(row) =
                numbers.iter().position(|n| n.is_some_and(|n| !YEARS_0_TO_9999.contains(&n)))
            {
                return exec_err!(
                    "{} seconds since 1970 is not in the years 0 to 9999",
                    text_at(values, row)
                );
            }
            if *to == DataType::Date32 {
                let days =
                    |n: f64| if n.abs() < 65_536.0 { n } else { n / 86_400.0 }.floor() as i32;
                return Ok(Arc::new(numbers.unary::<_, Date32Type>(days)));
            }
            // Six decimal places of a second are microseconds.
            let seconds = strict_cast(values, &DataType::Decimal64(18, 6))?;
            let micros = seconds.as_primitive::<Decimal64Type>().reinterpret_cast::<Int64Type>();
            strict_cast(&in_utc(&micros, TimeUnit::Microsecond)?, to)
        }
        _ => strict_cast(values, to),
    }
}

/// An interval times a number, for `INTERVAL n DAY`.
pub(crate) fn repeated_interval() -> ScalarUDF {
    shaped(
        super::REPEATED_INTERVAL,
        |_, _| Ok(INTERVAL),
        |arguments, _| {
            let [counts, spans] = take_function_args("INTERVAL", arguments)?;
            let spans = intervals(spans)?;
            // Hours and less can be taken a fraction of times; months and days cannot.
            if !counts.data_type().is_integer()
                && spans.values().iter().all(|span| (span.months, span.days) == (0, 0))
            {
                let counts = strict_cast(counts, &DataType::Float64)?;
                let scale = |count: f64, span: IntervalMonthDayNano| {
                    (count * (span.nanoseconds / 1000) as f64).round()
                };
                let micros = binary::<_, _, _, Float64Type>(
                    counts.as_primitive::<Float64Type>(),
                    &spans,
                    scale,
                )?;
                let micros = strict_cast(
                    &strict_cast(&micros, &DataType::Int64)?,
                    &DataType::Duration(TimeUnit::Microsecond),
                )?;
                return Ok(Arc::new(intervals(&micros)?));
            }
            let counts = match counts.data_type().is_floating() {
                true => cast_exactly(
                    &strict_cast(counts, &DataType::Decimal128(28, 9))?,
                    &DataType::Int64,
                )?,
                false => cast_exactly(counts, &DataType::Int64)?,
            };
            let repeat = |count: i64, span: IntervalMonthDayNano| {
                let part = |part: i32| i32::try_from(count.checked_mul(part.into())?).ok();
                let parts =
                    part(span.months).zip(part(span.days)).zip(count.checked_mul(span.nanoseconds));
                let repeated = parts
                    .map(|((months, days), nanos)| IntervalMonthDayNano::new(months, days, nanos));
                repeated.ok_or_else(|| {
                    ArrowError::InvalidArgumentError(format!("{count} is too many for an interval"))
                })
            };
            Ok(Arc::new(try_binary::<_, _, _, IntervalMonthDayNanoType>(
                counts.as_primitive::<Int64Type>(),
                &spans,
                repeat,
            )?))
        },
    )
}

/// A time as the nanosecond timestamp `to`; one outside its range becomes its first or last value.
pub(crate) fn clamp_to_nanoseconds(value: Expr, to: DataType) -> Expr {
    unary("clamp_to_nanoseconds", to, |values, to| {
        let exact = cast(values, to)?;
        if exact.null_count() == values.null_count() {
            return Ok(exact);
        }
        let ticks = |times: &ArrayRef| {
            cast(times, &DataType::Int64).map(|t| t.as_primitive::<Int64Type>().clone())
        };
        let (exact, coarse) = (ticks(&exact)?, ticks(&strict_cast(values, &TIMESTAMP)?)?);
        let clamped = exact
            .iter()
            .zip(&coarse)
            .map(|(exact, micros)| exact.or(micros.map(|m| m.saturating_mul(1000))));
        Ok(cast(&clamped.collect::<Int64Array>(), to)?)
    })
    .call(vec![value])
}

/// A difference of timestamps as days and the rest.
pub(crate) fn to_interval(value: Expr) -> Expr {
    unary("to_interval", INTERVAL, |values, _| Ok(Arc::new(intervals(values)?))).call(vec![value])
}

/// The nanoseconds in an interval or a difference of timestamps, a month being 30 days.
pub(crate) fn span_length(value: Expr) -> Expr {
    unary("span_length", DataType::Decimal128(38, 0), |values, to| {
        let length = |span: IntervalMonthDayNano| {
            (i128::from(span.months) * 30 + i128::from(span.days)) * i128::from(DAY_NANOS)
                + i128::from(span.nanoseconds)
        };
        Ok(Arc::new(
            intervals(values)?.unary::<_, Decimal128Type>(length).with_data_type(to.clone()),
        ))
    })
    .call(vec![value])
}

/// Spans of any type as intervals. Arrow's own cast puts a duration's whole length in nanoseconds.
pub(crate) fn intervals(spans: &dyn Array) -> Result<IntervalMonthDayNanoArray> {
    let DataType::Duration(unit) = spans.data_type() else {
        return Ok(strict_cast(spans, &INTERVAL)?
            .as_primitive::<IntervalMonthDayNanoType>()
            .clone());
    };
    let nanos = match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    };
    let day = DAY_NANOS / nanos;
    cast(spans, &DataType::Int64)?.as_primitive::<Int64Type>().try_unary(|ticks| {
        let days = i32::try_from(ticks / day)
            .map_err(|_| exec_datafusion_err!("a duration is too long for an interval"))?;
        Ok(IntervalMonthDayNano::new(0, days, ticks % day * nanos))
    })
}
