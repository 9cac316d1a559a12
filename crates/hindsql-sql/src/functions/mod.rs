//! Functions of our own: those that users call, and those that rewrites put in.

mod arg_extreme;
mod checked;
mod clickhouse;
mod finer;
mod fit;
mod kernels;
mod times;

use std::sync::Arc;

pub(crate) use arg_extreme::arg_extreme;
pub(crate) use checked::checked;
pub(crate) use clickhouse::to_uuid;
use datafusion::arrow::array::{Array, AsArray, StringViewBuilder};
use datafusion::arrow::compute::{cast, max};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::catalog::TableFunction;
use datafusion::common::exec_err;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::Expr;
pub(crate) use finer::{finer, is_finer};
pub(crate) use fit::Fit;
use hindsql_store::types::{cast_exactly, strict_cast};
use kernels::{shaped, unary};
pub(crate) use times::{
    clamp_to_nanoseconds, intervals, possible_seconds, repeated_interval, since_1970, span_length,
    to_interval,
};
use uuid::Uuid;

use crate::text;

/// The names of those that rewrites of the syntax tree call.
pub(crate) const IN_PLACE: &str = "in_place";
pub(crate) const REPEATED_INTERVAL: &str = "repeated_interval";

/// Adds the functions that SQL can name, in a database of this name.
pub(crate) fn register(session: &mut SessionStateBuilder, database: &str) {
    let scalars = clickhouse::scalars(database).into_iter().chain([
        times::to_timestamp_ntz(),
        repeated_interval(),
        kernels::in_place(IN_PLACE),
    ]);
    session.scalar_functions().get_or_insert_default().extend(scalars.map(Arc::new));
    session
        .aggregate_functions()
        .get_or_insert_default()
        .extend([true, false].map(arg_extreme).map(Arc::new));
    let numbers = TableFunction::new("numbers".to_owned(), Arc::new(clickhouse::Numbers));
    session
        .table_functions()
        .get_or_insert_default()
        .insert("numbers".to_owned(), Arc::new(numbers));
}

/// A value as it is printed.
pub(crate) fn to_text(value: Expr) -> Expr {
    unary("to_text", DataType::Utf8View, |values, _| {
        let (formatter, mut texts) =
            (text::formatter(values)?, StringViewBuilder::with_capacity(values.len()));
        let mut text = String::new();
        for row in 0..values.len() {
            text.clear();
            formatter.value(row).write(&mut text)?;
            texts.append_option(values.is_valid(row).then_some(&text));
        }
        Ok(Arc::new(texts.finish()))
    })
    .call(vec![value])
}

/// A float rounded as DuckDB's cast to an integer rounds it.
pub(crate) fn round_half_even(value: Expr) -> Expr {
    unary("round_half_even", DataType::Float64, |values, _| {
        let values = strict_cast(values, &DataType::Float64)?;
        Ok(Arc::new(
            values.as_primitive::<Float64Type>().unary::<_, Float64Type>(f64::round_ties_even),
        ))
    })
    .call(vec![value])
}

/// The 16 bytes of a UUID in its usual text form.
pub(crate) fn uuid_text(value: Expr) -> Expr {
    unary("uuid_text", DataType::Utf8View, |values, _| {
        let values = strict_cast(values, &DataType::FixedSizeBinary(16))?;
        let (mut texts, mut buffer) =
            (StringViewBuilder::with_capacity(values.len()), Uuid::encode_buffer());
        for bytes in values.as_fixed_size_binary() {
            let id = bytes.and_then(|bytes| Uuid::from_slice(bytes).ok());
            texts.append_option(id.map(|id| id.hyphenated().encode_lower(&mut buffer)));
        }
        Ok(Arc::new(texts.finish()))
    })
    .call(vec![value])
}

/// A cast; if it `tries`, one that gives NULL where it would fail.
pub(crate) fn convert(value: Expr, to: DataType, tries: bool) -> Expr {
    let function = if tries {
        unary("try_convert", to, |values, to| Ok(cast(values, to)?))
    } else {
        unary("convert", to, |values, to| strict_cast(values, to))
    };
    function.call(vec![value])
}

/// A struct, or a list of them, with its fields spelt as in `to`.
pub(crate) fn respell_fields(value: Expr, to: DataType) -> Expr {
    unary("respell_fields", to, cast_exactly).call(vec![value])
}

/// `value`, marked as one that may be NULL.
pub(crate) fn nullable(value: Expr) -> Expr {
    shaped("nullable", |value, _| Ok(value.clone()), |arguments, _| Ok(Arc::clone(&arguments[0])))
        .call(vec![value])
}

/// The first of a value and a count, which must not be above one.
pub(crate) fn only_row(value_and_count: Vec<Expr>) -> Expr {
    let function = shaped(
        "only_row",
        |value, _| Ok(value.clone()),
        |arguments, _| match max(arguments[1].as_primitive::<Int64Type>()) {
            Some(rows @ 2..) => exec_err!(
                "a subquery that is used as a value returned {rows} rows; aggregate it, or add LIMIT 1"
            ),
            _ => Ok(Arc::clone(&arguments[0])),
        },
    );
    function.call(value_and_count)
}
