//! Functions on timestamps and spans of time.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Decimal64Type, Decimal128Type, Int64Type, IntervalMonthDayNano,
    IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ScalarUDF};
use hindsql_store::types::{TIMESTAMP, strict_cast};

use super::unary;

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
const DAY_NANOS: i64 = 86_400_000_000_000;

/// Snowflake's: text, a date or a timestamp as a timestamp; a number as seconds since 1970.
pub(super) fn to_timestamp_ntz() -> ScalarUDF {
    unary("to_timestamp_ntz", TIMESTAMP, |values, to| {
        if values.data_type().is_numeric() {
            from_seconds(values, to)
        } else {
            strict_cast(values, to)
        }
    })
}

/// Seconds since 1970 as `to`, a timestamp in microseconds.
pub(super) fn from_seconds(seconds: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    // Six decimal places of a second are microseconds.
    let seconds = strict_cast(seconds, &DataType::Decimal64(18, 6))?;
    strict_cast(&seconds.as_primitive::<Decimal64Type>().reinterpret_cast::<Int64Type>(), to)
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
