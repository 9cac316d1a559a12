//! `sum` and `avg` that lose nothing.
//!
//! Integers and decimals are added as 128-bit integers, with a check. A sum of integers is a
//! `HUGEINT`, and a mean is a double, divided once at the end. Other types are left to DataFusion.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Float64Array, Int64Array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::prep_null_mask_filter;
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Field, FieldRef, Int64Type, UInt64Type,
};
use datafusion::common::{ScalarValue, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::{average, sum};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF,
    Signature, Volatility,
};
use hindsql_store::types::sql_name;

use super::checked::DECIMAL_LIMIT;

const WIDEST: DataType = DataType::Decimal128(38, 0);

pub(crate) fn exact_sum() -> AggregateUDF {
    Exact::over(sum::sum_udaf())
}

pub(crate) fn exact_mean() -> AggregateUDF {
    Exact::over(average::avg_udaf())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Exact {
    inexact: Arc<AggregateUDF>,
    signature: Signature,
}

fn exact_scale(input: &DataType) -> Option<i8> {
    match input {
        DataType::Int64 | DataType::UInt64 => Some(0),
        DataType::Decimal128(_, scale) => Some(*scale),
        _ => None,
    }
}

impl Exact {
    fn over(inexact: Arc<AggregateUDF>) -> AggregateUDF {
        Self { inexact, signature: Signature::user_defined(Volatility::Immutable) }.into()
    }

    fn totals(&self, call: &AccumulatorArgs) -> Option<Totals> {
        let scale = exact_scale(call.expr_fields.first()?.data_type())?;
        let is_mean = self.name() == "avg";
        Some(Totals { groups: Vec::new(), narrow: (!is_mean).then(Vec::new), scale, is_mean })
    }

    fn single(&self, call: &AccumulatorArgs) -> Option<Box<dyn Accumulator>> {
        let totals = Totals { groups: vec![Total::default()], narrow: None, ..self.totals(call)? };
        Some(match call.is_distinct {
            true => Box::new(DistinctTotal { totals, seen: HashMap::new() }),
            false => Box::new(totals),
        })
    }
}

impl AggregateUDFImpl for Exact {
    fn name(&self) -> &str {
        self.inexact.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        use DataType::*;
        Ok(vec![match types {
            [Dictionary(_, values)] => return self.coerce_types(std::slice::from_ref(values)),
            [Decimal32(digits, scale) | Decimal64(digits, scale)] => Decimal128(*digits, *scale),
            [same @ (UInt64 | Decimal128(..) | Decimal256(..) | Duration(_) | Interval(_))] => {
                same.clone()
            }
            [whole] if whole.is_integer() || matches!(whole, Boolean | Null) => Int64,
            [float] if float.is_floating() => Float64,
            [other] => return plan_err!("{} takes numbers, not {}", self.name(), sql_name(other)),
            _ => return plan_err!("{} takes one argument", self.name()),
        }])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match types.first().and_then(exact_scale) {
            Some(_) if self.name() == "avg" => Ok(DataType::Float64),
            Some(scale) => Ok(DataType::Decimal128(38, scale)),
            None => self.inexact.return_type(types),
        }
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        if call.input_fields.first().and_then(|input| exact_scale(input.data_type())).is_none() {
            return self.inexact.state_fields(call);
        }
        let parts = match call.is_distinct {
            true => vec![("values", DataType::new_list(WIDEST, true))],
            false => vec![("sum", WIDEST), ("count", DataType::Int64)],
        };
        let field = |(part, of)| Arc::new(Field::new(format!("{}[{part}]", call.name), of, true));
        Ok(parts.into_iter().map(field).collect())
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.single(&call).map_or_else(|| self.inexact.accumulator(call), Ok)
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.single(&call).map_or_else(|| self.inexact.create_sliding_accumulator(call), Ok)
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        match self.totals(&call) {
            Some(_) => !call.is_distinct,
            None => self.inexact.groups_accumulator_supported(call),
        }
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        match self.totals(&call) {
            Some(totals) => Ok(Box::new(totals)),
            None => self.inexact.create_groups_accumulator(call),
        }
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

/// Packed, so that a group takes 24 bytes rather than 32.
#[derive(Debug, Clone, Copy, Default)]
#[repr(Rust, packed(8))]
struct Total {
    sum: i128,
    count: i64,
}

impl Total {
    /// Says if it overflowed.
    fn add(&mut self, sum: i128, count: i64) -> bool {
        let (sum, overflowed) = self.sum.overflowing_add(sum);
        *self = Self { sum, count: self.count + count };
        overflowed
    }
}

fn check(overflowed: bool) -> Result<()> {
    if overflowed { exec_err!("{}", hindsql_exec::SUM_OVERFLOWS) } else { Ok(()) }
}

/// Gives `add` each row of `values` that is `counted`, and its value. It says if that overflowed.
fn each_value(
    values: &dyn Array,
    counted: Option<&NullBuffer>,
    add: impl FnMut(usize, i128) -> bool,
) -> Result<()> {
    fn each<T: Copy + Into<i128>>(
        values: &[T],
        counted: Option<&NullBuffer>,
        mut add: impl FnMut(usize, i128) -> bool,
    ) -> bool {
        let mut step = |any, (row, &value): (usize, &T)| any | add(row, value.into());
        match counted.filter(|counted| counted.null_count() > 0) {
            None => values.iter().enumerate().fold(false, step),
            Some(counted) => {
                counted.valid_indices().fold(false, |any, row| step(any, (row, &values[row])))
            }
        }
    }
    check(match values.data_type() {
        DataType::Int64 => each(values.as_primitive::<Int64Type>().values(), counted, add),
        DataType::UInt64 => each(values.as_primitive::<UInt64Type>().values(), counted, add),
        _ => each(values.as_primitive::<Decimal128Type>().values(), counted, add),
    })
}

#[derive(Debug)]
struct Totals {
    groups: Vec<Total>,
    /// While every row has had a value, a sum needs no count, and most of it is kept here: a third
    /// of the memory, so that many more groups stay in the cache. `groups` takes what would overflow.
    narrow: Option<Vec<i64>>,
    scale: i8,
    is_mean: bool,
}

impl Totals {
    /// Moves the narrow sums to `groups`, for good.
    fn widen(&mut self) -> Result<&mut Vec<Total>> {
        if let Some(narrow) = self.narrow.take() {
            self.groups.resize(narrow.len(), Total::default());
            let pairs = self.groups.iter_mut().zip(narrow);
            check(pairs.fold(false, |any, (total, sum)| any | total.add(sum.into(), 1)))?;
        }
        Ok(&mut self.groups)
    }

    fn results(&self, totals: &[Total]) -> Result<ArrayRef> {
        let nulls = totals.iter().any(|total| total.count == 0);
        let nulls = nulls.then(|| totals.iter().map(|total| total.count > 0).collect());
        if self.is_mean {
            let unit = 10_f64.powi(self.scale.into());
            let means = totals.iter().map(|total| total.sum as f64 / (total.count as f64 * unit));
            return Ok(Arc::new(Float64Array::new(means.collect(), nulls)));
        }
        check(totals.iter().any(|total| total.sum.unsigned_abs() >= DECIMAL_LIMIT))?;
        let sums = Decimal128Array::new(totals.iter().map(|total| total.sum).collect(), nulls);
        Ok(Arc::new(sums.with_precision_and_scale(38, self.scale)?))
    }

    /// Adds `values` to the only group or, with a `sign` of -1, takes them back.
    fn add_all(&mut self, values: &ArrayRef, sign: i8) -> Result<()> {
        let mut batch = Total::default();
        each_value(values, values.nulls(), |_, value| batch.add(value, 1))?;
        let sum = batch.sum.saturating_mul(sign.into());
        check(self.groups[0].add(sum, batch.count * i64::from(sign)))
    }
}

/// Adds a narrow sum, and the value that it could not take, to its group. Says if that overflowed.
#[cold]
fn carry(totals: &mut Vec<Total>, group: usize, (sum, value): (i64, i128)) -> bool {
    totals.resize(totals.len().max(group + 1), Total::default());
    totals[group].add(sum.into(), 0) | totals[group].add(value, 0)
}

fn state_of(totals: &[Total]) -> Vec<ArrayRef> {
    let sums = Decimal128Array::from_iter_values(totals.iter().map(|total| total.sum));
    let counts = Int64Array::from_iter_values(totals.iter().map(|total| total.count));
    vec![Arc::new(sums.with_data_type(WIDEST)), Arc::new(counts)]
}

fn counted(values: &ArrayRef, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let passed = filter.map(|filter| match filter.nulls() {
        Some(_) => NullBuffer::new(prep_null_mask_filter(filter).values().clone()),
        None => NullBuffer::new(filter.values().clone()),
    });
    NullBuffer::union(values.nulls(), passed.as_ref())
}

impl GroupsAccumulator for Totals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        let counted = counted(&values[0], filter).filter(|counted| counted.null_count() > 0);
        if let (Some(narrow), None) = (&mut self.narrow, &counted) {
            narrow.resize(group_count, 0);
            let (narrow, wide) = (&mut narrow[..], &mut self.groups);
            return each_value(&values[0], None, |row, value| {
                let sum = &mut narrow[groups[row]];
                match i64::try_from(value).ok().and_then(|value| sum.checked_add(value)) {
                    Some(more) => {
                        *sum = more;
                        false
                    }
                    None => carry(wide, groups[row], (std::mem::take(sum), value)),
                }
            });
        }
        self.widen()?.resize(group_count, Total::default());
        let totals = &mut self.groups[..];
        each_value(&values[0], counted.as_ref(), |row, value| totals[groups[row]].add(value, 1))
    }

    fn merge_batch(&mut self, state: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        let (counts, totals) = (state[1].as_primitive::<Int64Type>().values(), self.widen()?);
        totals.resize(count, Total::default());
        each_value(&state[0], None, |row, sum| totals[groups[row]].add(sum, counts[row]))
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let totals = emit_to.take_needed(self.widen()?);
        self.results(&totals)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(state_of(&emit_to.take_needed(self.widen()?)))
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let (counted, mut totals) =
            (counted(&values[0], filter), vec![Total::default(); values[0].len()]);
        each_value(&values[0], counted.as_ref(), |row, value| totals[row].add(value, 1))?;
        Ok(state_of(&totals))
    }

    fn size(&self) -> usize {
        // Narrow sums are widened before they are emitted.
        self.groups.capacity().max(self.narrow.as_ref().map_or(0, Vec::capacity))
            * size_of::<Total>()
    }
}

impl Accumulator for Totals {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add_all(&values[0], 1)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add_all(&values[0], -1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        GroupsAccumulator::merge_batch(self, state, &vec![0; state[0].len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.results(&self.groups)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        state_of(&self.groups).iter().map(|part| ScalarValue::try_from_array(part, 0)).collect()
    }

    fn size(&self) -> usize {
        size_of_val(self)
    }
}

#[derive(Debug)]
struct DistinctTotal {
    totals: Totals,
    /// How often each value is in the group or the window.
    seen: HashMap<i128, u64>,
}

impl Accumulator for DistinctTotal {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        each_value(&values[0], values[0].nulls(), |_, value| {
            let copies = self.seen.entry(value).or_default();
            *copies += 1;
            *copies == 1 && self.totals.groups[0].add(value, 1)
        })
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        each_value(&values[0], values[0].nulls(), |_, value| {
            let copies = self.seen.remove(&value).unwrap_or(1) - 1;
            self.seen.extend((copies > 0).then_some((value, copies)));
            copies == 0 && self.totals.groups[0].add(value.saturating_neg(), -1)
        })
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        let mut lists = state[0].as_list::<i32>().iter().flatten();
        lists.try_for_each(|values| self.update_batch(&[values]))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Accumulator::evaluate(&mut self.totals)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values = self.seen.keys().map(|&value| ScalarValue::Decimal128(Some(value), 38, 0));
        Ok(vec![ScalarValue::List(ScalarValue::new_list(
            &values.collect::<Vec<_>>(),
            &WIDEST,
            true,
        ))])
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.seen.capacity() * size_of::<(i128, u64)>()
    }
}
