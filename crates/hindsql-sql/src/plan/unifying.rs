//! Letting `coalesce(dbt_valid_to, '9999-12-31')` through DataFusion's SQL planner.
//!
//! It finds no common type for a date and text, and says so before `coercion` can add the
//! cast. So while it plans, such functions are stand-ins that answer as if the cast were there.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{DFSchema, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};

use super::branches::align_branches;
use crate::functions::{casts, placeholders};

/// The functions whose arguments all become one type.
const NAMES: [&str; 4] = ["coalesce", "greatest", "least", "nullif"];

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Unifying {
    function: Arc<ScalarUDF>,
    signature: Signature,
}

impl Unifying {
    /// A stand-in for `function` if it needs one, or else itself.
    pub fn wrap(function: &Arc<ScalarUDF>) -> Arc<ScalarUDF> {
        if !NAMES.contains(&function.name()) {
            return Arc::clone(function);
        }
        let signature = Signature::variadic_any(Volatility::Immutable);
        Arc::new(Self { function: Arc::clone(function), signature }.into())
    }

    /// The function that `stand_in` stands for, if it is one.
    pub fn unwrap(stand_in: &ScalarUDF) -> Option<Arc<ScalarUDF>> {
        stand_in.inner().downcast_ref::<Self>().map(|found| Arc::clone(&found.function))
    }
}

/// A call of one of these functions.
pub(super) fn resolve(
    function: &ScalarUDF,
    mut arguments: Vec<Expr>,
    columns: &DFSchema,
) -> Result<Expr> {
    let first = arguments.first().and_then(|first| first.get_type(columns).ok());
    align_branches(&mut arguments, columns)?;
    let call = function.call(arguments);
    // Its second value is only compared, so it has no say in the type.
    match first.filter(|own| function.name() == "nullif" && own.is_numeric()) {
        Some(own) => casts::implicit(call, &own, columns),
        None => Ok(call),
    }
}

impl ScalarUDFImpl for Unifying {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} is typed by its fields", self.name())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let (arguments, columns) = placeholders(&call)?;
        Ok(resolve(&self.function, arguments, &columns)?.to_field(&columns)?.1)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("the stand-in for {} was not replaced", self.name())
    }
}
