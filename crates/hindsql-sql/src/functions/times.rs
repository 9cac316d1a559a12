//! Functions on timestamps and spans of time.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, IntervalMonthDayNanoArray,
};
use datafusion::arrow::compute::{cast, nullif, try_binary};
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Decimal64Type, Decimal128Type, Float64Type, Int64Type,
    IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ScalarUDF};
use hindsql_store::types::{TIMESTAMP, strict_cast, text_at};

use super::kernels::{kernel, shaped, unary};

pub(crate) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const YEARS_0_TO_9999: Range<f64> = -62_167_219_200.0..253_402_300_800.0;
const DAY_NANOS: i64 = 86_400_000_000_000;

/// `TIMESTAMPTZ`.
pub(super) fn in_utc() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// Whether it is an interval, or a difference of timestamps.
pub(crate) fn is_span(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_) | DataType::Duration(_))
}

/// Whether it is ClickHouse's `DateTime`, for which a number is seconds.
pub(crate) fn counts_seconds(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(TimeUnit::Second, _))
}

pub(crate) fn ticks_a_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    }
}

/// Snowflake's: text, a date or a timestamp as a timestamp; a number as seconds since 1970.
pub(super) fn to_timestamp_ntz() -> ScalarUDF {
    unary("to_timestamp_ntz", TIMESTAMP, to_time)
}

/// A number, or text, as `to`: a date or a timestamp.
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

/// A span times a number. What is left of a month becomes days, at 30, and of a day, hours.
pub(crate) fn scaled_span(span: Expr, factor: Expr) -> Expr {
    kernel("scaled_span", vec![span, factor], INTERVAL, |values| {
        let scale = |span: IntervalMonthDayNano, factor: f64| {
            let months = f64::from(span.months) * factor;
            let days = f64::from(span.days) * factor + months.fract() * 30.0;
            let micros = (span.nanoseconds / 1000) as f64 * factor + days.fract() * 86_400e6;
            let fits = months.abs().max(days.abs()) < f64::from(i32::MAX) && micros.abs() < 9e15;
            let nanos = (micros.round() as i64).saturating_mul(1000);
            fits.then(|| IntervalMonthDayNano::new(months as i32, days as i32, nanos)).ok_or_else(
                || {
                    ArrowError::InvalidArgumentError(format!(
                        "{factor} is too many for an interval"
                    ))
                },
            )
        };
        let factors = strict_cast(&values[1], &DataType::Float64)?;
        let factors = factors.as_primitive::<Float64Type>();
        Ok(Arc::new(try_binary::<_, _, _, IntervalMonthDayNanoType>(
            &intervals(&values[0])?,
            factors,
            scale,
        )?))
    })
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
    let nanos = 1_000_000_000 / ticks_a_second(*unit);
    let day = DAY_NANOS / nanos;
    cast(spans, &DataType::Int64)?.as_primitive::<Int64Type>().try_unary(|ticks| {
        let days = i32::try_from(ticks / day)
            .map_err(|_| exec_datafusion_err!("a duration is too long for an interval"))?;
        Ok(IntervalMonthDayNano::new(0, days, ticks % day * nanos))
    })
}
