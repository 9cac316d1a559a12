//! The window function behind `ASOF JOIN`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{Field, FieldRef};
use datafusion::common::utils::take_function_args;
use datafusion::error::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl,
};

/// `carried(value, is_source)`: the value of the latest source row so far, even if that is NULL.
pub(crate) fn carried() -> WindowUDF {
    Carried(Signature::any(2, Volatility::Immutable)).into()
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Carried(Signature);

impl WindowUDFImpl for Carried {
    fn name(&self) -> &str {
        "carried"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn field(&self, call: WindowUDFFieldArgs) -> Result<FieldRef> {
        let [value, _] = take_function_args(self.name(), call.input_fields())?;
        Ok(Arc::new(Field::new(call.name(), value.data_type().clone(), true)))
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }
}

impl PartitionEvaluator for Carried {
    fn evaluate_all(&mut self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        let [values, is_source] = take_function_args(self.name(), arguments)?;
        let latest =
            (0..).zip(is_source.as_boolean().values()).scan(None, |latest, (row, is_source)| {
                *latest = if is_source { Some(row) } else { *latest };
                Some(*latest)
            });
        Ok(take(values, &latest.collect::<UInt64Array>(), None)?)
    }
}
