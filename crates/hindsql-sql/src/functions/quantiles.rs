//! `median`, `quantile_cont` and `quantile_disc`. DataFusion's own keep only six digits of the
//! distance between two values, and take only numbers.
//!
//! A group's values are gathered as by `array_agg`, and `ranks` makes its answer of them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type, Schema};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, ColumnarValue, EmitTo, GroupsAccumulator,
    Signature, Volatility,
};
use hindsql_store::types::sql_name;

use super::ranks::{Quantiles, between};

const MEDIAN: &str = "median";
const CONTINUOUS: &str = "quantile_cont";
const DISCRETE: &str = "quantile_disc";

pub(super) fn aggregates() -> [AggregateUDF; 3] {
    let signature = || Signature::user_defined(Volatility::Immutable);
    [MEDIAN, CONTINUOUS, DISCRETE].map(|name| Quantile { name, signature: signature() }.into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Quantile {
    name: &'static str,
    signature: Signature,
}

impl Quantile {
    /// The type to interpolate in, if it does.
    fn interpolated(&self, value: &DataType) -> Option<DataType> {
        between(value).filter(|_| self.name != DISCRETE)
    }

    fn wanted(&self, call: &AccumulatorArgs) -> Result<Quantiles> {
        let no_rows = RecordBatch::new_empty(Arc::new(Schema::empty()));
        let given = match call.exprs.get(1).map(|fraction| fraction.evaluate(&no_rows)) {
            None => ScalarValue::from(0.5).to_array()?,
            Some(Ok(ColumnarValue::Scalar(constant))) => constant.to_array()?,
            Some(_) => return plan_err!("the fraction of {} must be a constant", self.name),
        };
        let several = given.as_list_opt::<i32>().map(|list| list.value(0));
        let fractions = several.as_ref().unwrap_or(&given).as_primitive::<Float64Type>().iter();
        let is_valid = |fraction: &f64| (0.0..=1.0).contains(fraction);
        let Some(fractions) = fractions.map(|each| each.filter(is_valid)).collect() else {
            return plan_err!("the fraction of {} must be between 0 and 1", self.name);
        };
        let interpolated = self.interpolated(call.expr_fields[0].data_type());
        Ok(Quantiles { fractions, is_list: several.is_some(), interpolated })
    }
}

fn gathering(call: AccumulatorArgs) -> AccumulatorArgs {
    AccumulatorArgs { order_bys: &[], ..call }
}

impl AggregateUDFImpl for Quantile {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let (value, fraction) = match (self.name, types) {
            (MEDIAN, [value]) => (value, None),
            (MEDIAN, _) => return plan_err!("median takes one value"),
            (_, [value, several]) if several.is_list() => {
                (value, Some(DataType::new_list(DataType::Float64, true)))
            }
            (_, [value, _]) => (value, Some(DataType::Float64)),
            _ => return plan_err!("{} takes a value, and a fraction or a list of them", self.name),
        };
        let value = if let DataType::Dictionary(_, plain) = value { plain } else { value };
        if self.name == CONTINUOUS && between(value).is_none() {
            return plan_err!(
                "{CONTINUOUS} takes numbers or times, not {}; use {DISCRETE}",
                sql_name(value)
            );
        }
        Ok([value.clone()].into_iter().chain(fraction).collect())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let each = self.interpolated(&types[0]).unwrap_or_else(|| types[0].clone());
        let is_list = types.get(1).is_some_and(DataType::is_list);
        Ok(if is_list { DataType::new_list(each, true) } else { each })
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        array_agg_udaf().state_fields(StateFieldsArgs { ordering_fields: &[], ..call })
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let wanted = self.wanted(&call)?;
        Ok(Box::new(Gathered { values: array_agg_udaf().accumulator(gathering(call))?, wanted }))
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        !call.is_distinct
    }

    fn create_groups_accumulator(
        &self,
        call: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let wanted = self.wanted(&call)?;
        let values = array_agg_udaf().create_groups_accumulator(gathering(call))?;
        Ok(Box::new(Gathered { values, wanted }))
    }
}

#[derive(Debug)]
struct Gathered<A> {
    values: A,
    wanted: Quantiles,
}

impl Accumulator for Gathered<Box<dyn Accumulator>> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values.update_batch(&values[..1])
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values.retract_batch(&values[..1])
    }

    fn supports_retract_batch(&self) -> bool {
        self.values.supports_retract_batch()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.values.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.values.merge_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let values = self.values.evaluate()?.to_array()?;
        ScalarValue::try_from_array(&self.wanted.of(values.as_list())?, 0)
    }

    fn size(&self) -> usize {
        self.values.size()
    }
}

impl GroupsAccumulator for Gathered<Box<dyn GroupsAccumulator>> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.values.update_batch(&values[..1], groups, filter, count)
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        self.values.convert_to_state(&values[..1], filter)
    }

    fn state(&mut self, groups: EmitTo) -> Result<Vec<ArrayRef>> {
        self.values.state(groups)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        self.values.merge_batch(states, groups, count)
    }

    fn evaluate(&mut self, groups: EmitTo) -> Result<ArrayRef> {
        self.wanted.of(self.values.evaluate(groups)?.as_list())
    }

    fn size(&self) -> usize {
        self.values.size()
    }
}
