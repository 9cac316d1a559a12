//! Exact quantiles of a list's items. The aggregates are these, of `array_agg`: DataFusion's own
//! keep only six digits of the distance between two values, and take only floats.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, ListArray, UInt64Array,
    make_comparator,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{SortOptions, take};
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{Decimal128Type, Field, Float64Type, Int64Type};
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use hindsql_store::types::{TIMESTAMP, sql_name, strict_cast};

use super::kernels::kernel;
use super::lists::list;
use super::overloads::{Call, Definition, is_whole};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("#median", 2..=2, |call| quantiles(call, between(&list(call)?.1))),
    ("#quantile_disc", 2..=2, |call| quantiles(call, None)),
    ("#quantile_cont", 2..=2, |call| {
        let item = list(call)?.1;
        match between(&item) {
            None => plan_err!(
                "quantile_cont takes numbers or times, not {}; use quantile_disc",
                sql_name(&item)
            ),
            to => quantiles(call, to),
        }
    }),
];

/// The type of what lies between two items, if anything does.
fn between(item: &DataType) -> Option<DataType> {
    match item {
        Decimal128(_, 1..) | Float32 | Timestamp(..) | Time64(_) | Duration(_) => {
            Some(item.clone())
        }
        Date32 => Some(TIMESTAMP),
        _ => (is_whole(item) || item.is_numeric() || item.is_null()).then_some(Float64),
    }
}

/// With a type to interpolate in, the continuous quantiles; otherwise the discrete ones.
fn quantiles(call: &Call, interpolated: Option<DataType>) -> Result<Expr> {
    let ((lists, item), is_several) = (list(call)?, call.types[1].is_list());
    let fractions = if is_several {
        call.cast(1, &DataType::new_list(Float64, true))?
    } else {
        call.double(1)?
    };
    let each = interpolated.clone().unwrap_or(item);
    let returns = if is_several { DataType::new_list(each.clone(), true) } else { each.clone() };
    Ok(kernel(&call.name[1..], vec![lists, fractions], returns, move |values| {
        let lists = values[0].as_list::<i32>();
        let (offsets, fractions) = match values[1].as_list_opt::<i32>() {
            Some(several) => (several.offsets().clone(), several.values()),
            None => (OffsetBuffer::from_repeated_length(1, lists.len()), &values[1]),
        };
        let found = locate(lists, &offsets, fractions.as_primitive(), interpolated.is_some())?;
        let items = |places: Vec<_>| take(lists.values(), &UInt64Array::from(places), None);
        let mut results = items(found.below)?;
        if interpolated.is_some() {
            results = interpolate([results, items(found.above)?], &found.weights, &each)?;
        }
        if !is_several {
            return Ok(results);
        }
        let nulls = NullBuffer::union(Some(&found.has_items.into()), values[1].nulls());
        let field = Arc::new(Field::new_list_field(each.clone(), true));
        Ok(Arc::new(ListArray::try_new(field, offsets, results, nulls)?))
    }))
}

/// For each fraction, the items on either side of it, and how near it is to the one above.
struct Found {
    below: Vec<Option<u64>>,
    above: Vec<Option<u64>>,
    weights: Vec<f64>,
    /// For each list.
    has_items: Vec<bool>,
}

/// `offsets` says which of the `fractions` are each list's.
fn locate(
    lists: &ListArray,
    offsets: &[i32],
    fractions: &Float64Array,
    is_continuous: bool,
) -> Result<Found> {
    let (items, count) = (lists.values(), fractions.len());
    let (compare, nulls) =
        (make_comparator(items, items, SortOptions::default())?, items.logical_nulls());
    let compare = |a: &u64, b: &u64| compare(*a as usize, *b as usize);
    let (mut below, mut above) = (vec![None; count], vec![None; count]);
    let (mut weights, mut has_items, mut known) = (vec![0.0; count], Vec::new(), Vec::new());
    for (row, (own, wanted)) in lists.offsets().windows(2).zip(offsets.windows(2)).enumerate() {
        let is_known = |&at: &u64| {
            lists.is_valid(row) && nulls.as_ref().is_none_or(|n| n.is_valid(at as usize))
        };
        known.clear();
        known.extend((own[0] as u64..own[1] as u64).filter(is_known));
        has_items.push(!known.is_empty());
        for at in (wanted[0] as usize..wanted[1] as usize).filter(|&at| fractions.is_valid(at)) {
            let (fraction, count) = (fractions.value(at), known.len() as f64);
            if !(0.0..=1.0).contains(&fraction) {
                return exec_err!("a quantile is between 0 and 1, not {fraction}");
            }
            if known.is_empty() {
                continue;
            }
            let rank = match is_continuous {
                true => (count - 1.0) * fraction,
                false => (count * fraction).ceil().max(1.0) - 1.0,
            };
            let (_, &mut nearest, greater) = known.select_nth_unstable_by(rank as usize, compare);
            let next = (rank.fract() > 0.0).then(|| greater.iter().copied().min_by(compare));
            (below[at], above[at]) = (Some(nearest), next.flatten().or(Some(nearest)));
            weights[at] = rank.fract();
        }
    }
    Ok(Found { below, above, weights, has_items })
}

fn interpolate(ends: [ArrayRef; 2], weights: &[f64], to: &DataType) -> Result<ArrayRef> {
    // DuckDB's own arithmetic, so that the last digit is the same.
    let mix = |a: f64, b: f64, weight: f64| {
        if weight == 0.0 { a } else { a * (1.0 - weight) + b * weight }
    };
    let ends_as = |plain: &DataType| -> Result<_> {
        let convert = |end: &ArrayRef| strict_cast(&strict_cast(end, to)?, plain);
        Ok([convert(&ends[0])?, convert(&ends[1])?])
    };
    match to {
        Decimal128(..) => {
            let [a, b] = [0, 1].map(|at| ends[at].as_primitive::<Decimal128Type>());
            let between = |((a, b), &weight): ((Option<i128>, Option<i128>), _)| {
                let (a, b) = (a?, b?);
                Some(match a.abs().max(b.abs()) < 1 << f64::MANTISSA_DIGITS {
                    true => (mix(a as f64, b as f64, weight) as i128).max(a).min(b),
                    false => a.saturating_add((b.abs_diff(a) as f64 * weight) as i128).min(b),
                })
            };
            let values: Decimal128Array = a.iter().zip(b).zip(weights).map(between).collect();
            Ok(Arc::new(values.with_data_type(to.clone())))
        }
        Float32 | Float64 => {
            let ends = ends_as(&Float64)?;
            let [a, b] = [0, 1].map(|at| ends[at].as_primitive::<Float64Type>());
            let rows = a.iter().zip(b).zip(weights);
            let values = rows.map(|((a, b), &weight)| Some(mix(a?, b?, weight)));
            strict_cast(&values.collect::<Float64Array>(), to)
        }
        _ => {
            let ends = ends_as(&Int64)?;
            let [a, b] = [0, 1].map(|at| ends[at].as_primitive::<Int64Type>());
            let values = a.iter().zip(b).zip(weights).map(|((a, b), weight)| {
                Some(a?.saturating_add_unsigned((b?.abs_diff(a?) as f64 * weight).round() as u64))
            });
            let ticks = values.collect::<Int64Array>().into_data().into_builder();
            Ok(datafusion::arrow::array::make_array(ticks.data_type(to.clone()).build()?))
        }
    }
}
