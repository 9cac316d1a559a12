//! The cast of a timestamp to a finer unit.
//!
//! The optimizer would turn `CAST(seconds AS TIMESTAMP) >= '05:00:00.5'` into
//! `seconds >= '05:00:00'`. This function tells it the right bound instead, so that such a
//! condition can still skip files.

use std::cmp::Ordering;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::utils::take_function_args;
use datafusion::error::Result;
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

pub(crate) fn is_finer(from: &DataType, to: &DataType) -> bool {
    matches!((from, to), (DataType::Timestamp(from, _), DataType::Timestamp(to, _)) if from < to)
}

pub(crate) fn finer(time: Expr, to: DataType) -> Expr {
    ScalarUDF::from(Finer { to, signature: Signature::any(1, Volatility::Immutable) })
        .call(vec![time])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Finer {
    to: DataType,
    signature: Signature,
}

impl ScalarUDFImpl for Finer {
    fn name(&self) -> &str {
        "finer"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.to.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [time] = take_function_args(self.name(), call.args)?;
        time.cast_to(&self.to, None)
    }

    fn preimage(
        &self,
        arguments: &[Expr],
        constant: &Expr,
        context: &SimplifyContext,
    ) -> Result<PreimageResult> {
        let [time] = take_function_args(self.name(), arguments)?;
        let coarse = context.get_data_type(time)?;
        let tick = |constant: &ScalarValue| {
            let near = constant.cast_to(&coarse).ok()?;
            let ScalarValue::Int64(Some(ticks)) = near.cast_to(&DataType::Int64).ok()? else {
                return None;
            };
            let next = ScalarValue::from(ticks.checked_add(1)?).cast_to(&coarse).ok()?;
            // Between two ticks, the range is empty.
            let (first, end) = match near.cast_to(&self.to).ok()?.partial_cmp(constant)? {
                Ordering::Equal => (near, next),
                Ordering::Less => (next.clone(), next),
                Ordering::Greater => (near.clone(), near),
            };
            Interval::try_new(first, end).ok()
        };
        Ok(match constant.as_literal().and_then(tick) {
            Some(tick) => PreimageResult::Range { expr: time.clone(), interval: Box::new(tick) },
            None => PreimageResult::None,
        })
    }
}
