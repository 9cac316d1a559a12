//! The values at given fractions of the way through each list's sorted items.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, ListArray, UInt64Array,
    make_array, make_comparator,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{SortOptions, take};
use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::arrow::datatypes::{Decimal128Type, Field, Float64Type, Int64Type};
use datafusion::error::Result;
use hindsql_store::types::{TIMESTAMP, strict_cast};

/// The type of what lies between two items, if anything does.
pub(super) fn between(item: &DataType) -> Option<DataType> {
    match item {
        Decimal128(_, 1..) | Float32 | Timestamp(..) | Time64(_) | Duration(_) => {
            Some(item.clone())
        }
        Date32 => Some(TIMESTAMP),
        _ => (item.is_numeric() || item.is_null()).then_some(Float64),
    }
}

#[derive(Debug)]
pub(super) struct Quantiles {
    /// Each from 0 to 1.
    pub fractions: Vec<f64>,
    /// Whether the answer is a list, as it must be for several.
    pub is_list: bool,
    /// The type in which to go between two items. With none, the answer is one of them.
    pub interpolated: Option<DataType>,
}

impl Quantiles {
    /// NULL items are skipped, and a list with no others gives NULL.
    pub fn of(&self, lists: &ListArray) -> Result<ArrayRef> {
        let (items, nulls) = (lists.values(), lists.values().logical_nulls());
        let compare = make_comparator(items, items, SortOptions::default())?;
        let compare = |a: &u64, b: &u64| compare(*a as usize, *b as usize);
        let is_known = |at: &u64| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*at as usize));
        let (mut below, mut above, mut weights) = (Vec::new(), Vec::new(), Vec::new());
        let (mut known, mut has_items) = (Vec::new(), Vec::new());
        for (row, own) in lists.offsets().windows(2).enumerate() {
            known.clear();
            known.extend(
                (own[0] as u64..own[1] as u64).filter(|at| lists.is_valid(row) && is_known(at)),
            );
            has_items.push(!known.is_empty());
            for &fraction in &self.fractions {
                let rank = self.rank(fraction, known.len() as f64);
                let ends = (!known.is_empty()).then(|| {
                    let (_, &mut own, rest) = known.select_nth_unstable_by(rank as usize, compare);
                    let next = (rank.fract() > 0.0).then(|| rest.iter().copied().min_by(compare));
                    (own, next.flatten().unwrap_or(own))
                });
                below.push(ends.map(|ends| ends.0));
                above.push(ends.map(|ends| ends.1));
                weights.push(rank.fract());
            }
        }
        let at = |places: Vec<_>| take(items, &UInt64Array::from(places), None);
        let found = match &self.interpolated {
            Some(to) => interpolate([at(below)?, at(above)?], &weights, to)?,
            None => at(below)?,
        };
        if !self.is_list {
            return Ok(found);
        }
        let field = Arc::new(Field::new_list_field(found.data_type().clone(), true));
        let offsets = OffsetBuffer::from_repeated_length(self.fractions.len(), lists.len());
        Ok(Arc::new(ListArray::try_new(field, offsets, found, Some(has_items.into()))?))
    }

    /// From 0.
    fn rank(&self, fraction: f64, count: f64) -> f64 {
        match self.interpolated {
            Some(_) => (count - 1.0) * fraction,
            None => (count * fraction).ceil().max(1.0) - 1.0,
        }
    }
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
            Ok(make_array(ticks.data_type(to.clone()).build()?))
        }
    }
}
