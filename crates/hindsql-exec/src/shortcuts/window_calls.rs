//! The usual window functions, each as one pass over the columns of whole partitions.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array, UInt32Array,
    UInt64Array,
};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{cast, partition, take};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, Schema};
use datafusion::arrow::record_batch::RecordBatch;
use datafusion::common::{ScalarValue, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, StandardWindowExpr};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::windows::WindowUDFExpr;

use crate::Expression;

/// What a sum of whole numbers or decimals says when it has too many digits.
pub const SUM_OVERFLOWS: &str = "a sum overflows 38 digits; cast its values to DOUBLE";

type Partitions<'a> = &'a [Range<usize>];

pub(super) struct Call {
    expression: Arc<dyn WindowExpr>,
    kind: Kind,
}

enum Kind {
    RowNumber,
    Rank,
    DenseRank,
    /// The value so many rows later, or else the default.
    Shift(i64, Option<ScalarValue>),
    First,
    Last,
    /// Of the whole partition.
    Total(Box<AggregateFunctionExpr>),
    /// From the partition's start to the row, or if `by_peers` to the last that is ordered with it.
    Running {
        is_count: bool,
        by_peers: bool,
    },
}

/// DataFusion shows a call's `FILTER`, `IGNORE NULLS` and direction only thus. Should that form
/// change, no call will match, and all are left to it.
fn ends_with(call: &dyn std::fmt::Debug, fields: &str) -> bool {
    format!("{call:?}").strip_suffix(" }").is_some_and(|shown| shown.ends_with(fields))
}

impl Kind {
    fn of_function(call: &StandardWindowExpr) -> Option<Self> {
        let function = call.get_standard_func_expr().as_any().downcast_ref::<WindowUDFExpr>()?;
        let is_plain = || ends_with(function, "is_reversed: false, ignore_nulls: false");
        let frame = call.get_window_frame();
        let reaches_row = frame.end_bound == WindowFrameBound::CurrentRow;
        let (from_start, to_end) =
            (frame.start_bound.is_unbounded(), frame.end_bound.is_unbounded());
        Some(match function.fun().name() {
            "row_number" => Self::RowNumber,
            "rank" => Self::Rank,
            "dense_rank" => Self::DenseRank,
            "first_value" if from_start && (reaches_row || to_end) && is_plain() => Self::First,
            "last_value" if from_start && to_end && is_plain() => Self::Last,
            name @ ("lag" | "lead") if is_plain() => {
                let constant = |argument: &Expression| {
                    Some(argument.downcast_ref::<Literal>()?.value().clone())
                };
                let given: Vec<_> =
                    function.args()[1..].iter().map(constant).collect::<Option<_>>()?;
                let rows = match given.first() {
                    Some(rows) => {
                        i32::try_from(i64::try_from(rows.cast_to(&DataType::Int64).ok()?).ok()?)
                            .ok()?
                    }
                    None => 1,
                };
                let default = given.get(1).filter(|default| !default.is_null());
                let to = call.field().ok()?;
                let default =
                    default.map(|default| default.cast_to(to.data_type())).transpose().ok()?;
                Self::Shift(i64::from(rows) * if name == "lag" { -1 } else { 1 }, default)
            }
            _ => return None,
        })
    }

    fn of_aggregate(call: &PlainAggregateWindowExpr) -> Option<Self> {
        let (aggregate, frame) = (call.get_aggregate_expr(), call.get_window_frame());
        if aggregate.is_distinct()
            || aggregate.expressions().len() != 1
            || !frame.start_bound.is_unbounded()
            || !ends_with(call, "filter: None")
        {
            return None;
        }
        let (name, result) = (aggregate.fun().name(), aggregate.field());
        if frame.end_bound.is_unbounded() {
            // The two forms of `min` and `max` disagree about NaN.
            let is_usual = ["sum", "avg", "count"].contains(&name)
                || ["min", "max"].contains(&name) && !result.data_type().is_floating();
            return (is_usual && aggregate.groups_accumulator_supported())
                .then(|| Self::Total(Box::new(aggregate.clone())));
        }
        let is_sum = name == "sum"
            && matches!(result.data_type(), DataType::Decimal128(38, _) | DataType::Float64);
        let (is_count, by_peers) = (name == "count", frame.units != WindowFrameUnits::Rows);
        (frame.end_bound == WindowFrameBound::CurrentRow && (is_sum || is_count))
            .then_some(Self::Running { is_count, by_peers })
    }
}

/// For each row, what `of` makes of its partition and its position.
fn each_row<T>(partitions: Partitions, mut of: impl FnMut(&Range<usize>, usize) -> T) -> Vec<T> {
    let mut values = Vec::with_capacity(partitions.last().map_or(0, |last| last.end));
    partitions.iter().for_each(|rows| values.extend(rows.clone().map(|row| of(rows, row))));
    values
}

impl Call {
    /// `None` unless it is one of the usual.
    pub fn of(expression: &Arc<dyn WindowExpr>, input: &Schema) -> Option<Self> {
        let kind = match expression.as_any().downcast_ref() {
            Some(function) => Kind::of_function(function),
            None => Kind::of_aggregate(expression.as_any().downcast_ref()?),
        };
        // Only the input is counted against the limit, so no more than a fixed width a row may be made of
        // it. Text in views is shared, not copied.
        let only_moves = matches!(kind, Some(Kind::Shift(_, None)));
        let is_bounded = |argument: &Expression| match argument.data_type(input) {
            Ok(fixed) if fixed.is_primitive() || fixed == DataType::Boolean => true,
            Ok(other) => argument.is::<Column>() && (other == DataType::Utf8View || only_moves),
            Err(_) => false,
        };
        let kind = kind.filter(|_| expression.expressions().iter().all(is_bounded))?;
        Some(Self { expression: Arc::clone(expression), kind })
    }

    /// The runs of rows that are of one partition and equal in its order.
    fn peers(&self, rows: &RecordBatch) -> Result<Vec<Range<usize>>> {
        let order = self.expression.order_by().iter().map(|key| &key.expr);
        let keys = self.expression.partition_by().iter().chain(order);
        Ok(partition(&evaluate_expressions_to_arrays(keys, rows)?)?.ranges())
    }

    pub fn evaluate(&self, rows: &RecordBatch, partitions: Partitions) -> Result<ArrayRef> {
        let arguments = self.expression.evaluate_args(rows)?;
        let numbers = |numbers: Vec<u64>| Ok(Arc::new(UInt64Array::from(numbers)) as ArrayRef);
        let pick = |values: &dyn Array, places: Vec<u32>| {
            Ok(take(values, &UInt32Array::from(places), None)?)
        };
        let first_peers = || Result::<_>::Ok(each_row(&self.peers(rows)?, |peers, _| peers.start));
        match &self.kind {
            Kind::RowNumber => {
                numbers(each_row(partitions, |own, row| (row - own.start + 1) as u64))
            }
            Kind::Rank => {
                let first = first_peers()?;
                numbers(each_row(partitions, |own, row| (first[row] - own.start + 1) as u64))
            }
            Kind::DenseRank => {
                let (first, mut rank) = (first_peers()?, 0);
                numbers(each_row(partitions, |own, row| {
                    rank = if row == own.start { 1 } else { rank + u64::from(first[row] == row) };
                    rank
                }))
            }
            Kind::First => pick(&arguments[0], each_row(partitions, |own, _| own.start as u32)),
            Kind::Last => pick(&arguments[0], each_row(partitions, |own, _| own.end as u32 - 1)),
            Kind::Shift(by, default) => {
                let places = UInt32Array::from(each_row(partitions, |own, row| {
                    let other = row.checked_add_signed(*by as isize);
                    other.filter(|other| own.contains(other)).map(|other| other as u32)
                }));
                let shifted = take(&arguments[0], &places, None)?;
                match default.as_ref().zip(places.nulls()) {
                    Some((default, found)) => {
                        let found = BooleanArray::from(found.inner().clone());
                        Ok(zip(&found, &shifted, &default.to_scalar()?)?)
                    }
                    None => Ok(shifted),
                }
            }
            Kind::Total(aggregate) => {
                let mut groups = Vec::with_capacity(rows.num_rows());
                (0..).zip(partitions).for_each(|(group, own)| groups.resize(own.end, group));
                let mut totals = aggregate.create_groups_accumulator()?;
                totals.update_batch(&arguments, &groups, None, partitions.len())?;
                pick(
                    &totals.evaluate(EmitTo::All)?,
                    groups.iter().map(|&group| group as u32).collect(),
                )
            }
            Kind::Running { is_count, by_peers } => {
                let to = self.expression.field()?;
                let so_far = match is_count {
                    true => Arc::new(Int64Array::from(running_count(&arguments[0], partitions))),
                    false => running_sum(&cast(&arguments[0], to.data_type())?, partitions)?,
                };
                let so_far = match by_peers {
                    true => pick(
                        &so_far,
                        each_row(&self.peers(rows)?, |peers, _| peers.end as u32 - 1),
                    )?,
                    false => so_far,
                };
                let sums = so_far.as_primitive_opt::<Decimal128Type>();
                match sums.is_none_or(|sums| sums.validate_decimal_precision(38).is_ok()) {
                    true => Ok(so_far),
                    false => Err(exec_datafusion_err!("{SUM_OVERFLOWS}")),
                }
            }
        }
    }
}

fn running_count(values: &dyn Array, partitions: Partitions) -> Vec<i64> {
    let (nulls, mut count) = (values.logical_nulls(), 0);
    each_row(partitions, |own, row| {
        let is_known = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        count = if row == own.start { 0 } else { count } + i64::from(is_known);
        count
    })
}

/// Of doubles or decimals. It is NULL until the first value.
fn running_sum(values: &dyn Array, partitions: Partitions) -> Result<ArrayRef> {
    fn sums<T: Copy + Default>(
        (values, of): (&[T], &dyn Array),
        partitions: Partitions,
        mut add: impl FnMut(T, T) -> T,
    ) -> Vec<T> {
        let (nulls, mut sum) = (of.nulls(), T::default());
        each_row(partitions, |own, row| {
            let before = if row == own.start { T::default() } else { sum };
            let is_known = nulls.is_none_or(|nulls| nulls.is_valid(row));
            sum = if is_known { add(before, values[row]) } else { before };
            sum
        })
    }
    let has_any =
        |_| running_count(values, partitions).into_iter().map(|count| count > 0).collect();
    let nulls = values.nulls().map(has_any);
    let Some(decimals) = values.as_primitive_opt::<Decimal128Type>() else {
        let doubles = values.as_primitive::<Float64Type>().values();
        return Ok(Arc::new(Float64Array::new(
            sums((doubles, values), partitions, |a, b| a + b).into(),
            nulls,
        )));
    };
    let mut has_overflowed = false;
    let sums = sums((decimals.values(), values), partitions, |a: i128, b| {
        let (sum, overflows) = a.overflowing_add(b);
        has_overflowed |= overflows;
        sum
    });
    if has_overflowed {
        return Err(exec_datafusion_err!("{SUM_OVERFLOWS}"));
    }
    Ok(Arc::new(
        Decimal128Array::new(sums.into(), nulls).with_data_type(values.data_type().clone()),
    ))
}
