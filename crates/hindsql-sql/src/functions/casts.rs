//! Casts with DuckDB's meaning, where Arrow's has another.
//!
//! - A cast to an integer or a coarser timestamp rounds, in lists and structs too.
//! - A number is not a date or a time, though as ClickHouse's `DateTime` it is seconds since 1970.
//! - Text is written as results print it. Keys are hashed from such text.
//! - Text is read with spaces around it, an exponent, or a date's parts unpadded.
//! - A struct's fields match in any case, where DataFusion would fill them with NULL.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, ListArray, StringViewArray, StringViewBuilder,
    StructArray, new_null_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Float64Type, Int64Type, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::round;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use hindsql_store::same_name;
use hindsql_store::types::{cast_exactly, sql_name, strict_cast, text_at};
use regex::Regex;

use super::kernels::{kernel, unary};
use super::times::{counts_seconds, is_span, possible_seconds, since_1970, ticks_a_second};
use crate::{json, text};

/// `value` as `to`, where an operator or a function needs that.
pub(crate) fn implicit(mut value: Expr, to: &DataType, columns: &DFSchema) -> Result<Expr> {
    let from = value.get_type(columns)?;
    if let Some(own) = explicit(&value, &from, to, false)? {
        return Ok(own);
    }
    prepare_cast(&mut value, to, columns);
    value.cast_to(to, columns)
}

/// What replaces a `CAST`, or a `TRY_CAST` if it `tries`, that [`prepare_cast`] cannot put right.
pub(crate) fn explicit(
    value: &Expr,
    from: &DataType,
    to: &DataType,
    tries: bool,
) -> Result<Option<Expr>> {
    if let Some(cast) = super::json::cast_from_json(value, to, tries) {
        return Ok(Some(cast));
    }
    if from.is_numeric() && is_time(to) {
        return match (counts_seconds(to), tries) {
            (true, true) => Ok(Some(since_1970(possible_seconds(value.clone()), to))),
            (true, false) => Ok(Some(since_1970(value.clone(), to))),
            (false, true) => Ok(Some(lit(ScalarValue::try_from(to)?))),
            (false, false) => plan_err!(
                "a number cannot be cast to {}; use to_timestamp for seconds since 1970, or strptime for its digits",
                sql_name(to)
            ),
        };
    }
    let differs = match (from, to) {
        (DataType::Timestamp(from, _), DataType::Timestamp(to, _)) => to < from,
        (DataType::Boolean, _) => to.is_decimal(),
        _ if from.is_string() => {
            to.is_numeric() || is_moment(to) || to.is_nested() || to.is_binary() || is_span(to)
        }
        _ => from.is_nested() && differs_inside(from, to),
    };
    Ok(differs.then(|| own(value.clone(), to.clone(), tries)))
}

/// A cast by [`cast_values`].
pub(crate) fn own(value: Expr, to: DataType, tries: bool) -> Expr {
    let (name, target) = (if tries { "try_cast" } else { "cast" }, to.clone());
    kernel(name, vec![value], to, move |values| cast_values(&values[0], &target, tries))
}

fn differs_inside(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        (DataType::List(from), DataType::List(to)) => {
            differs_inside(from.data_type(), to.data_type())
        }
        (DataType::Struct(own), DataType::Struct(wanted)) => own.iter().any(|field| {
            let mut namesakes = wanted.iter().filter(|like| same_name(like.name(), field.name()));
            namesakes.any(|like| differs_inside(field.data_type(), like.data_type()))
        }),
        _ if from.is_nested() || to.is_nested() || from.is_null() => false,
        _ => from.is_string() != to.is_string() || to.is_integer() && !from.is_integer(),
    }
}

fn is_moment(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(..) | DataType::Date32)
}

/// Whether it is a date, a timestamp or a time of day.
pub(crate) fn is_time(data_type: &DataType) -> bool {
    is_moment(data_type) || matches!(data_type, DataType::Time64(_))
}

/// Replaces `value` with what Arrow's cast to `to` gives the right answer for. Says if it did.
pub(crate) fn prepare_cast(value: &mut Expr, to: &DataType, columns: &DFSchema) -> bool {
    // A type that cannot be found is DataFusion's to report.
    let Ok(from) = value.get_type(columns) else { return false };
    *value = match (&from, &*value) {
        (from, _) if to.is_string() && text::has_own_form(from) => {
            unary("to_text", DataType::Utf8View, |values, _| to_text(values))
                .call(vec![std::mem::take(value)])
        }
        (from, _) if from.is_decimal() && *to == DataType::Boolean => {
            std::mem::take(value).not_eq(lit(0))
        }
        (from, _) if from.is_floating() && to.is_integer() => {
            unary("round_half_even", DataType::Float64, |values, _| round_half_even(values))
                .call(vec![std::mem::take(value)])
        }
        (DataType::Decimal128(_, 1..), _) if to.is_integer() => round(vec![std::mem::take(value)]),
        // Dividing by a power of ten can miss the nearest double; parsing cannot.
        (
            _,
            Expr::Literal(
                number @ (ScalarValue::Decimal128(Some(_), ..)
                | ScalarValue::Decimal256(Some(_), ..)),
                _,
            ),
        ) if to.is_floating() => {
            let Ok(digits) = number.cast_to(&DataType::Utf8) else { return false };
            lit(digits)
        }
        _ => match respelt(&from, to) {
            same if same == from => return false,
            respelt => {
                unary("respell_fields", respelt, cast_exactly).call(vec![std::mem::take(value)])
            }
        },
    };
    true
}

/// `from`, with its structs' fields spelt as in `to`.
fn respelt(from: &DataType, to: &DataType) -> DataType {
    let with_type = |field: &Field, like: &Field| {
        field.clone().with_data_type(respelt(field.data_type(), like.data_type()))
    };
    match (from, to) {
        (DataType::List(item), DataType::List(like)) => {
            DataType::List(Arc::new(with_type(item, like)))
        }
        (DataType::Struct(fields), DataType::Struct(wanted)) => {
            let field = |field: &Arc<Field>| match wanted
                .iter()
                .find(|like| same_name(like.name(), field.name()))
            {
                Some(like) => with_type(field, like).with_name(like.name()),
                None => Field::clone(field),
            };
            DataType::Struct(fields.iter().map(field).collect())
        }
        _ => from.clone(),
    }
}

pub(super) fn to_text(values: &ArrayRef) -> Result<ArrayRef> {
    let (formatter, mut texts) =
        (text::formatter(values)?, StringViewBuilder::with_capacity(values.len()));
    let (nulls, mut text) = (values.logical_nulls(), String::new());
    for row in 0..values.len() {
        text.clear();
        formatter.value(row).write(&mut text)?;
        texts.append_option(nulls.as_ref().is_none_or(|n| n.is_valid(row)).then_some(&text));
    }
    Ok(Arc::new(texts.finish()))
}

fn round_half_even(values: &ArrayRef) -> Result<ArrayRef> {
    let values = strict_cast(values, &DataType::Float64)?;
    Ok(Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even)))
}

/// `values` as `to`. One that does not fit is an error or, if it `tries`, NULL.
pub(crate) fn cast_values(values: &ArrayRef, to: &DataType, tries: bool) -> Result<ArrayRef> {
    use DataType::*;
    let converted: ArrayRef = match (values.data_type(), to) {
        (List(_), List(item)) => {
            let (_, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
            let items = cast_values(&items, item.data_type(), tries)?;
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, items, nulls)?)
        }
        (Struct(own), Struct(wanted)) => {
            let part = |field: &Arc<Field>| match own
                .iter()
                .position(|each| same_name(each.name(), field.name()))
            {
                Some(at) => cast_values(values.as_struct().column(at), field.data_type(), tries),
                None => Ok(new_null_array(field.data_type(), values.len())),
            };
            let parts = wanted.iter().map(part).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(wanted.clone(), parts, values.nulls().cloned())?)
        }
        (from, _) if from.is_string() && !to.is_string() => {
            from_text(cast(values, &Utf8View)?.as_string_view(), to, tries)?
        }
        (from, _) if to.is_string() && text::has_own_form(from) => cast(&to_text(values)?, to)?,
        (from, _) if from.is_floating() && to.is_integer() => cast(&round_half_even(values)?, to)?,
        (from, _) if from.is_decimal() && to.is_integer() => {
            cast(&cast(values, &Decimal128(38, 0))?, to)?
        }
        (Boolean, _) => cast(&cast(values, &Int8)?, to)?,
        (Timestamp(fine, zone), Timestamp(coarse, _)) if coarse < fine => {
            cast(&cast(&nearest(values, *fine, *coarse)?, &Timestamp(*coarse, zone.clone()))?, to)?
        }
        _ => cast(values, to)?,
    };
    if tries || converted.logical_null_count() == values.logical_null_count() {
        return Ok(converted);
    }
    match (0..values.len()).find(|&row| converted.is_null(row) && values.is_valid(row)) {
        Some(row) => exec_err!("{} cannot be cast to {}", text_at(values, row), sql_name(to)),
        None => Ok(converted),
    }
}

/// Timestamps as the nearest count of a coarser unit.
fn nearest(times: &ArrayRef, fine: TimeUnit, coarse: TimeUnit) -> Result<ArrayRef> {
    let step = ticks_a_second(fine) / ticks_a_second(coarse);
    let ticks = cast(times, &DataType::Int64)?;
    let round = |ticks: i64| ticks.div_euclid(step) + i64::from(ticks.rem_euclid(step) * 2 >= step);
    Ok(Arc::new(ticks.as_primitive::<Int64Type>().unary::<_, Int64Type>(round)))
}

fn from_text(texts: &StringViewArray, to: &DataType, tries: bool) -> Result<ArrayRef> {
    let tidied = |tidy: &dyn Fn(&str) -> Option<Cow<str>>| {
        texts.iter().map(|text| tidy(text?.trim())).collect::<StringViewArray>()
    };
    if to.is_nested() {
        return json::read_nested(texts, to, tries);
    }
    if let DataType::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, zone) = to {
        let finer = DataType::Timestamp(TimeUnit::Microsecond, zone.clone());
        return cast_values(&from_text(texts, &finer, tries)?, to, tries);
    }
    if is_moment(to) {
        let keeps_offset = matches!(to, DataType::Timestamp(_, Some(_)));
        return Ok(cast(&tidied(&|text| Some(iso_form(text, keeps_offset))), to)?);
    }
    if is_span(to) {
        return Ok(cast(
            &tidied(&|text| Some(clock_in_words(&quarters_as_months(text)).into_owned().into())),
            to,
        )?);
    }
    if to.is_binary() {
        return Ok(cast(&texts.iter().map(|text| unescaped(text?)).collect::<BinaryArray>(), to)?);
    }
    if to.is_decimal() {
        return Ok(cast(&tidied(&without_exponent), to)?);
    }
    let plain = cast(texts, to)?;
    Ok(match plain.null_count() == texts.null_count() {
        true => plain,
        false if to.is_integer() => {
            cast(&cast(&tidied(&without_exponent), &DataType::Decimal128(38, 0))?, to)?
        }
        false => cast(&tidied(&|text| Some(text.into())), to)?,
    })
}

/// Arrow has no such unit.
fn quarters_as_months(span: &str) -> Cow<'_, str> {
    static QUARTERS: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?i)([0-9]+(?:\.[0-9]+)?) *quarters?\b").ok());
    let months = |found: &regex::Captures| {
        format!("{} months", found[1].parse().map_or(f64::NAN, |count: f64| count * 3.0))
    };
    QUARTERS.as_ref().map_or(span.into(), |quarters| quarters.replace_all(span, months))
}

/// `1 day 04:05:06` as Arrow reads it.
fn clock_in_words(span: &str) -> Cow<'_, str> {
    let (before, clock) = span.rsplit_once(' ').unwrap_or(("", span));
    if !clock.contains(':') || clock.matches(':').count() > 2 {
        return span.into();
    }
    let (sign, clock) = clock.strip_prefix('-').map_or(("", clock), |clock| ("-", clock));
    let parts = clock.split(':').zip(["hours", "minutes", "seconds"]);
    parts
        .fold(before.to_owned(), |all, (count, unit)| {
            format!("{all} {sign}{count} {unit}").trim_start().to_owned()
        })
        .into()
}

/// Text as bytes, with `\xFF` for any one.
fn unescaped(text: &str) -> Option<Vec<u8>> {
    let mut pieces = text.split(r"\x");
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2)?;
        bytes.extend([u8::from_str_radix(digits, 16).ok()?].into_iter().chain(rest.bytes()));
    }
    Some(bytes)
}

/// `None` if it has no digit, which Arrow would read as zero.
fn without_exponent(number: &str) -> Option<Cow<'_, str>> {
    if number.contains(['e', 'E']) {
        return Some(number.parse::<f64>().ok()?.to_string().into());
    }
    number.contains(|each: char| each.is_ascii_digit()).then_some(number.into())
}

/// `2024/6/1 1:02` as Arrow reads it. For a type with no zone, the time is the one written.
fn iso_form(text: &str, keeps_offset: bool) -> Cow<'_, str> {
    static PARTS: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"^([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})(?:[ T]+([0-9]{1,2}):([0-9]{1,2})(?::([0-9]{1,2})(\.[0-9]+)?)? *(?:(Z|[-+][0-9:]+)|([A-Za-z].*))?)?$").ok()
    });
    let is_plain = match text.as_bytes() {
        [_, _, _, _, b'-', _, _, b'-', _, _] => true,
        [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', _, _, b':', _, _, rest @ ..] => {
            keeps_offset || rest.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.')
        }
        _ => false,
    };
    let Some(parts) = PARTS.as_ref().filter(|_| !is_plain).and_then(|parts| parts.captures(text))
    else {
        return text.into();
    };
    let [year, month, day, hour, minute, second, fraction, offset, zone] =
        std::array::from_fn(|at| parts.get(at + 1).map_or("", |part| part.as_str()));
    let (offset, space) = (if keeps_offset { offset } else { "" }, " ".repeat(zone.len().min(1)));
    format!(
        "{year}-{month:0>2}-{day:0>2} {hour:0>2}:{minute:0>2}:{second:0>2}{fraction}{offset}{space}{zone}"
    )
    .into()
}
