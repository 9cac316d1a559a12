//! Functions on lists, and subscripts of anything.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::{ScalarValue, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::get_field;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::functions_nested::expr_fn as nested;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{Expr, cast, lit};
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::Column;
use hindsql_store::types::{TIMESTAMP, strict_cast};
use hindsql_store::{same_name, suggest};

use super::kernels::kernel;
use super::overloads::{Call, Definition};
use super::sums::{exact_mean, exact_sum};
use super::{casts, json, texts};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("generate_series", 1..=3, |call| series(call, nested::gen_series)),
    ("range", 1..=3, |call| series(call, nested::range)),
    ("list_aggregate", 2..=3, aggregate),
    ("list_extract", 2..=2, subscript),
    ("list_slice", 3..=4, |call| match call.types[0].is_string() && !call.has(3) {
        true => texts::slice(call),
        false => {
            let stride = call.has(3).then(|| call.integer(3)).transpose()?;
            Ok(nested::array_slice(call.value(0), call.integer(1)?, call.integer(2)?, stride))
        }
    }),
    ("list_sort", 1..=3, |call| {
        let (order, nulls) = (call.constant_or(1, "ASC")?, call.constant_or(2, "NULLS LAST")?);
        Ok(nested::array_sort(call.value(0), lit(order), lit(nulls)))
    }),
    ("#list_mode", 1..=1, mode),
];

/// The first argument as a plain list, and its items' type.
pub(super) fn list(call: &Call) -> Result<(Expr, DataType)> {
    let item = match &call.types[0] {
        List(item) | LargeList(item) | FixedSizeList(item, _) => item.data_type().clone(),
        Null => Null,
        _ => return call.mistyped(0, "a list"),
    };
    Ok((call.cast(0, &DataType::new_list(item.clone(), true))?, item))
}

fn subscript(call: &Call) -> Result<Expr> {
    match &call.types[0] {
        Struct(fields) => {
            let name = call.constant(1)?;
            let exact = fields.iter().find(|field| field.name() == name);
            match exact.or_else(|| fields.iter().find(|field| same_name(field.name(), name))) {
                Some(field) => Ok(get_field(call.value(0), field.name().as_str())),
                None => {
                    let hint = suggest(name, fields.iter().map(|field| field.name().as_str()));
                    plan_err!("the struct has no field {name}; {hint}")
                }
            }
        }
        Map(..) => {
            Ok(nested::array_element(nested::map_extract(call.value(0), call.value(1)), lit(1_i64)))
        }
        text if text.is_string() && call.types[1].is_string() => json::extract(call, false),
        text if text.is_string() => texts::substr(call, call.integer(1)?, Some(lit(1_i64))),
        _ => Ok(nested::array_element(list(call)?.0, call.integer(1)?)),
    }
}

fn series(call: &Call, make: fn(Expr, Expr, Expr) -> Expr) -> Result<Expr> {
    if call.types[0].is_temporal() && call.has(2) {
        let to = if matches!(call.types[0], Timestamp(..)) { &call.types[0] } else { &TIMESTAMP };
        let times = make(call.cast(0, to)?, call.cast(1, to)?, call.value(2));
        return Ok(cast(times, DataType::new_list(to.clone(), true)));
    }
    let numbers = (0..call.arguments.len()).map(|at| call.integer(at));
    let mut numbers = numbers.collect::<Result<Vec<_>>>()?;
    if !call.has(1) {
        numbers.insert(0, lit(0_i64));
    }
    Ok(make(numbers[0].clone(), numbers[1].clone(), numbers.get(2).cloned().unwrap_or(lit(1_i64))))
}

/// An aggregate function of each list's items.
fn aggregate(call: &Call) -> Result<Expr> {
    let ((lists, item), name) = (list(call)?, call.constant(1)?.to_lowercase());
    if name == "string_agg" {
        let separator = if call.has(2) { call.text(2)? } else { lit(",") };
        return Ok(nested::array_to_string(lists, separator));
    }
    let own = [exact_sum(), exact_mean()].map(Arc::new).into_iter();
    let function = own
        .chain(all_default_aggregate_functions())
        .find(|each| !call.has(2) && (each.name() == name || each.aliases().contains(&name)));
    let function =
        function.ok_or_else(|| plan_datafusion_err!("{name} is not an aggregate of one value"))?;
    let item = if name == "median" && item.is_integer() { Float64 } else { item };
    let input = fields_with_udf(&[Arc::new(Field::new("item", item, true))], &*function)?;
    let item = input[0].data_type().clone();
    let function = AggregateExprBuilder::new(function, vec![Arc::new(Column::new("item", 0))])
        .schema(Arc::new(Schema::new(input)))
        .alias(&name)
        .build()?;
    let returns = function.field().data_type().clone();
    let lists = casts::implicit(lists, &DataType::new_list(item, true), call.columns)?;
    Ok(kernel(format!("list_{name}"), vec![lists], returns.clone(), move |values| {
        let reduce = |items: Option<ArrayRef>| {
            let Some(items) = items else { return ScalarValue::try_from(&returns) };
            let mut accumulator = function.create_accumulator()?;
            accumulator.update_batch(&[items])?;
            accumulator.evaluate()
        };
        let results = values[0].as_list::<i32>().iter().map(reduce);
        match results.collect::<Result<Vec<_>>>()? {
            none if none.is_empty() => Ok(datafusion::arrow::array::new_empty_array(&returns)),
            results => strict_cast(&ScalarValue::iter_to_array(results)?, &returns),
        }
    }))
}

/// The most frequent item of each list.
fn mode(call: &Call) -> Result<Expr> {
    let (lists, item) = list(call)?;
    Ok(kernel("list_mode", vec![lists], item, |values| {
        let lists = values[0].as_list::<i32>();
        let place = |row: usize| {
            let at = if lists.is_null(row) { None } else { most_frequent(&lists.value(row))? };
            Ok(at.map(|at| lists.value_offsets()[row] as u64 + at as u64))
        };
        let places = (0..lists.len()).map(place).collect::<Result<UInt64Array>>()?;
        Ok(take(lists.values(), &places, None)?)
    }))
}

/// The first of those that are most frequent.
fn most_frequent(items: &ArrayRef) -> Result<Option<usize>> {
    let converter = RowConverter::new(vec![SortField::new(items.data_type().clone())])?;
    let rows = converter.convert_columns(std::slice::from_ref(items))?;
    let mut counts = HashMap::new();
    for (at, row) in rows.iter().enumerate().filter(|(at, _)| items.is_valid(*at)) {
        counts.entry(row).or_insert((0_usize, std::cmp::Reverse(at))).0 += 1;
    }
    Ok(counts.into_values().max().map(|(_, first)| first.0))
}
