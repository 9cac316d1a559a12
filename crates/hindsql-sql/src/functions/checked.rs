//! Integer arithmetic that fails on overflow, where DataFusion's wraps.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Datum};
use datafusion::arrow::compute::kernels::numeric::{add, mul, sub};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::utils::take_function_args;
use datafusion::common::{exec_datafusion_err, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use datafusion::physical_expr_common::datum::apply;
use hindsql_store::types::sql_name;

/// `left operator right`, for `+`, `-` or `*`, in the integer type `returns`.
pub(crate) fn checked(left: Expr, operator: Operator, right: Expr, returns: DataType) -> Expr {
    let signature = Signature::exact(vec![returns.clone(); 2], Volatility::Immutable);
    ScalarUDF::from(Checked { operator, returns, signature }).call(vec![left, right])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operator: Operator,
    returns: DataType,
    signature: Signature,
}

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

impl Checked {
    fn operation(&self) -> (&'static str, Kernel) {
        match self.operator {
            Operator::Plus => ("checked_add", add),
            Operator::Minus => ("checked_subtract", sub),
            _ => ("checked_multiply", mul),
        }
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        self.operation().0
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} is typed by its fields", self.name())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let nullable = call.arg_fields.iter().any(|operand| operand.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.returns.clone(), nullable)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [left, right] = take_function_args(self.name(), call.args)?;
        apply(&left, &right, self.operation().1).map_err(|cause| {
            let cause = cause.message();
            let operation = cause.rsplit(": ").next().unwrap_or_default();
            exec_datafusion_err!(
                "{operation} overflows {}; cast an operand to a wider type",
                sql_name(&self.returns)
            )
        })
    }
}
