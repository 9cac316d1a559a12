//! Functions of our own: those that users call, and those that rewrites put in.

mod arg_extreme;
mod calendar;
pub(crate) mod casts;
mod checked;
mod clickhouse;
mod dates;
mod finer;
mod fit;
mod json;
mod kernels;
mod list_pairs;
mod lists;
pub(crate) mod macros;
mod numbers;
mod overloads;
mod printf;
mod quantiles;
mod ranks;
mod regexps;
mod sums;
mod texts;
mod time_formats;
mod times;

use std::sync::Arc;

pub(crate) use arg_extreme::arg_extreme;
pub(crate) use checked::{checked, digits};
pub(crate) use clickhouse::to_uuid;
use datafusion::arrow::array::{Array, AsArray, StringViewBuilder};
use datafusion::arrow::compute::{cast, max};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::catalog::TableFunction;
use datafusion::common::exec_err;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::Expr;
pub(crate) use finer::{finer, is_finer};
pub(crate) use fit::Fit;
use hindsql_store::types::strict_cast;
pub(crate) use json::{gives_json, known_json, takes_json};
use kernels::{shaped, unary};
pub(crate) use numbers::canonical_float;
pub(crate) use overloads::{is_whole, overload, overload_names, placeholders, resolve};
pub(crate) use sums::exact_sum;
pub(crate) use texts::unwrap_untyped;
pub(crate) use time_formats::TimeFormat;
pub(crate) use times::{
    INTERVAL, clamp_to_nanoseconds, counts_seconds, intervals, is_span, scaled_span, since_1970,
    span_length, ticks_a_second,
};
use uuid::Uuid;

/// The name of a function that rewrites of the syntax tree call.
pub(crate) const IN_PLACE: &str = "in_place";

/// Adds the functions that SQL can name, in a database of this name.
pub(crate) fn register(session: &mut SessionStateBuilder, database: &str) {
    let scalars = clickhouse::scalars(database)
        .into_iter()
        .chain([times::to_timestamp_ntz(), kernels::in_place(IN_PLACE)]);
    session.scalar_functions().get_or_insert_default().extend(scalars.map(Arc::new));
    session.aggregate_functions().get_or_insert_default().extend(
        [arg_extreme(true), arg_extreme(false), exact_sum(), sums::exact_mean()].map(Arc::new),
    );
    session
        .aggregate_functions()
        .get_or_insert_default()
        .extend(quantiles::aggregates().map(Arc::new));
    let numbers = TableFunction::new("numbers".to_owned(), Arc::new(clickhouse::Numbers));
    session
        .table_functions()
        .get_or_insert_default()
        .insert("numbers".to_owned(), Arc::new(numbers));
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

/// `value`, marked as one that may be NULL.
pub(crate) fn nullable(value: Expr) -> Expr {
    opaque("nullable", value)
}

/// `value`, in a function of this name that the optimizer cannot see through.
pub(crate) fn opaque(name: &'static str, value: Expr) -> Expr {
    shaped(name, |value, _| Ok(value.clone()), |arguments, _| Ok(Arc::clone(&arguments[0])))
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
