//! Operators and functions on numbers.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::kernels::numeric::neg;
use datafusion::arrow::compute::{binary, try_binary};
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, Decimal128Type, Float64Type, Int64Type,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions::math::expr_fn as math;
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};
use hindsql_store::keys::Comparable;
use hindsql_store::types::strict_cast;

use super::casts;
use super::kernels::{kernel, unary};
use super::overloads::{Call, Definition, MANY, is_whole};
use super::times::{is_span, scaled_span};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("#/", 2..=2, divide),
    ("#//", 2..=2, divide_whole),
    ("#repeat", 2..=2, |call| Ok(scaled_span(call.value(0), call.double(1)?))),
    ("#-", 1..=1, negate),
    ("#<<", 2..=2, shift_left),
    ("#typed", 2..=2, |call| Ok(call.value(0))),
    ("bit_count", 1..=1, |call| {
        let bits = call.types[0].primitive_width().unwrap_or(8).min(8) * 8;
        let count = move |values: &[ArrayRef]| {
            let ones = |value: i64| i64::from((value << (64 - bits)).count_ones());
            Ok(Arc::new(values[0].as_primitive::<Int64Type>().unary::<_, Int64Type>(ones)) as _)
        };
        Ok(kernel("bit_count", vec![call.integer(0)?], Int64, count))
    }),
    ("ceil", 1..=1, |call| to_whole(call, math::ceil, |a, unit| -(-a).div_euclid(unit))),
    ("floor", 1..=1, |call| to_whole(call, math::floor, i128::div_euclid)),
    ("trunc", 1..=2, |call| match call.has(1) {
        true => to_places(call, math::trunc, |a, unit| a / unit),
        false => to_whole(call, |float| math::trunc(vec![float]), |a, unit| a / unit),
    }),
    ("hash", 1..=MANY, |call| {
        Ok(kernel("hash", call.arguments.to_vec(), UInt64, |values| {
            Ok(Arc::new(datafusion::arrow::array::UInt64Array::from(
                Comparable::new(values)?.hashes(),
            )))
        }))
    }),
    ("log", 1..=2, |call| match call.has(1) {
        true => Ok(math::log(call.double(0)?, call.double(1)?)),
        false => Ok(math::log10(call.double(0)?)),
    }),
    ("power", 2..=2, |call| on_doubles(call, f64::powf)),
    ("round", 1..=2, |call| to_places(call, math::round, nearest_multiple)),
    ("round_even", 2..=2, |call| {
        on_doubles(call, |value, places| {
            (value * 10_f64.powf(places)).round_ties_even() / 10_f64.powf(places)
        })
    }),
    ("sign", 1..=1, |call| Ok(cast(math::signum(call.double(0)?), Int8))),
    ("typeof", 1..=1, |call| Ok(lit(crate::text::type_name(&call.types[0])))),
    ("xor", 2..=2, |call| {
        let [left, right] = call.adapted();
        Ok(left ^ right)
    }),
];

/// Arrow sorts a NaN whose sign is set, as that of 0 / 0 is, below every number.
fn positive_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

/// A float with one form for zero and one for NaN, so that equal ones have equal bits.
pub(crate) fn canonical_float(value: Expr, data_type: DataType) -> Expr {
    let function = unary("canonical_float", data_type, |values, to| {
        let values = strict_cast(values, &Float64)?;
        let values = values.as_primitive::<Float64Type>();
        strict_cast(&values.unary::<_, Float64Type>(|value| positive_nan(value + 0.0)), to)
    });
    function.call(vec![value])
}

fn on_doubles(
    call: &Call,
    operation: impl Fn(f64, f64) -> f64 + Send + Sync + 'static,
) -> Result<Expr> {
    let name = if call.name.starts_with("#/") { "divide" } else { call.name };
    Ok(kernel(name, vec![call.double(0)?, call.double(1)?], Float64, move |values| {
        let [a, b] = [0, 1].map(|at| values[at].as_primitive::<Float64Type>());
        Ok(Arc::new(binary::<_, _, _, Float64Type>(a, b, |a, b| positive_nan(operation(a, b)))?))
    }))
}

fn divide(call: &Call) -> Result<Expr> {
    if is_span(&call.types[0]) {
        return Ok(scaled_span(call.value(0), lit(1.0) / call.double(1)?));
    }
    let quotient = on_doubles(call, |a, b| a / b)?;
    let is_single = call.types.contains(&Float32) && !call.types.contains(&Float64);
    Ok(if is_single { cast(quotient, Float32) } else { quotient })
}

fn divide_whole(call: &Call) -> Result<Expr> {
    if !call.types.iter().all(|each| is_whole(each) || each.is_null()) {
        return divide(call);
    }
    let [left, right] = call.adapted();
    let quotient = left / right;
    if quotient.get_type(call.columns).is_ok_and(|own| own.is_integer()) {
        return Ok(quotient);
    }
    let widest = Decimal128(38, 0);
    let operands = vec![call.cast(0, &widest)?, call.cast(1, &widest)?];
    Ok(kernel("divide_whole", operands, widest.clone(), move |values| {
        let [a, b] = [0, 1].map(|at| values[at].as_primitive::<Decimal128Type>());
        let quotient = |a: i128, b| a.checked_div(b).ok_or(ArrowError::DivideByZero);
        let quotients = try_binary::<_, _, _, Decimal128Type>(a, b, quotient)?;
        Ok(Arc::new(quotients.with_data_type(widest.clone())))
    }))
}

fn negate(call: &Call) -> Result<Expr> {
    let to = match &call.types[0] {
        UInt64 => Decimal128(20, 0),
        small if small.is_unsigned_integer() || small.is_null() => Int64,
        same if same.is_numeric() || is_span(same) => same.clone(),
        _ => return call.mistyped(0, "a number or an interval"),
    };
    Ok(unary("negate", to.clone(), |values, _| Ok(neg(values)?)).call(vec![call.cast(0, &to)?]))
}

fn shift_left(call: &Call) -> Result<Expr> {
    let shifted = kernel("shift_left", vec![call.integer(0)?, call.integer(1)?], Int64, |values| {
        let shift = |value: i64, bits: i64| {
            let factor = u32::try_from(bits).ok().and_then(|bits| 2_i64.checked_pow(bits));
            factor.and_then(|factor| value.checked_mul(factor)).ok_or_else(|| {
                ArrowError::InvalidArgumentError(format!("{value} << {bits} overflows BIGINT"))
            })
        };
        let [a, b] = [0, 1].map(|at| values[at].as_primitive::<Int64Type>());
        let shifted: Int64Array = try_binary(a, b, shift)?;
        Ok(Arc::new(shifted))
    });
    let [left, right] = call.adapted();
    let own = (left << right).get_type(call.columns).ok().filter(DataType::is_signed_integer);
    casts::implicit(shifted, &own.unwrap_or(Int64), call.columns)
}

/// A whole number, which for a decimal is one too. `divide` rounds a decimal's digits by its unit.
fn to_whole(
    call: &Call,
    of_float: fn(Expr) -> Expr,
    divide: fn(i128, i128) -> i128,
) -> Result<Expr> {
    let &Decimal128(precision, scale @ 1..) = &call.types[0] else {
        return Ok(match &call.types[0] {
            Float32 => of_float(call.value(0)),
            integer if integer.is_integer() && call.name != "trunc" => call.double(0)?,
            whole if is_whole(whole) => call.value(0),
            _ => of_float(call.double(0)?),
        });
    };
    let (to, unit) = (Decimal128(precision, 0), 10_i128.pow(scale as u32));
    Ok(kernel(call.name, vec![call.value(0)], to.clone(), move |values| {
        let values = values[0].as_primitive::<Decimal128Type>();
        let wholes = values.unary::<_, Decimal128Type>(|value| divide(value, unit));
        Ok(Arc::new(wholes.with_data_type(to.clone())))
    }))
}

/// `round` or `trunc` to some decimal places. `divide` rounds a decimal's digits by a unit.
fn to_places(
    call: &Call,
    of_float: fn(Vec<Expr>) -> Expr,
    divide: fn(i128, i128) -> i128,
) -> Result<Expr> {
    let places = if call.has(1) { call.integer(1)? } else { lit(0_i64) };
    let constant = match places.as_literal() {
        Some(&ScalarValue::Int64(places)) => places,
        _ => None,
    };
    let (precision, scale) = match &call.types[0] {
        whole if is_whole(whole) && constant >= Some(0) => return Ok(call.value(0)),
        integer if integer.is_integer() => (20, 0),
        &Decimal128(precision, scale @ 0..) => (precision, scale),
        // DataFusion types it by its places only if it need not cast them.
        Decimal256(..) if let Some(places) = constant.and_then(|all| i32::try_from(all).ok()) => {
            return Ok(of_float(vec![call.value(0), lit(places)]));
        }
        float if float.is_floating() => return Ok(of_float(vec![call.value(0), places])),
        _ => return Ok(of_float(vec![call.double(0)?, places])),
    };
    let kept = constant.map_or(scale, |places| places.clamp(0, scale.into()) as i8);
    // Rounding up may need another digit, which a dropped place makes room for.
    let may_grow = kept == scale && constant < Some(scale.into());
    let digits = (precision + u8::from(may_grow)).min(DECIMAL128_MAX_PRECISION);
    let (to, dropped) = (Decimal128(digits, kept), 10_i128.pow((scale - kept) as u32));
    let arguments = vec![call.cast(0, &Decimal128(precision, scale))?, places];
    let rounded = kernel(call.name, arguments, to.clone(), move |values| {
        let round = |value: i128, places: i64| {
            let zeros = u32::try_from(i64::from(scale).saturating_sub(places).max(0)).ok();
            let unit = zeros.and_then(|zeros| 10_i128.checked_pow(zeros));
            unit.map_or(0, |unit| divide(value, unit).saturating_mul(unit / dropped))
        };
        let (numbers, places) =
            (values[0].as_primitive::<Decimal128Type>(), values[1].as_primitive::<Int64Type>());
        let rounded = binary::<_, _, _, Decimal128Type>(numbers, places, round)?;
        let rounded = rounded.with_data_type(to.clone());
        rounded.validate_decimal_precision(digits)?;
        Ok(Arc::new(rounded))
    });
    Ok(if call.types[0].is_integer() { cast(rounded, call.types[0].clone()) } else { rounded })
}

/// A half goes away from zero.
fn nearest_multiple(value: i128, unit: i128) -> i128 {
    let rest = (value % unit).abs();
    value / unit + if rest >= unit - rest { value.signum() } else { 0 }
}
