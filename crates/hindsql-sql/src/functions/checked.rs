//! Arithmetic on integers and decimals that fails on overflow, where DataFusion's wraps or, past
//! 38 digits, drops some.

use std::hash::BuildHasher;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array, new_null_array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::numeric::{add, mul, sub};
use datafusion::arrow::datatypes::{
    DECIMAL128_MAX_PRECISION as MAX_DIGITS, DataType, Decimal128Type, Field, FieldRef,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, ScalarValue, exec_datafusion_err, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, binary_expr, lit,
};
use datafusion::physical_expr_common::datum::apply;
use foldhash::quality::FixedState;
use hindsql_store::types::{sql_name, text_at};

/// The first number with too many digits.
pub(super) const DECIMAL_LIMIT: u128 = 10_u128.pow(MAX_DIGITS as u32);
/// What 64 bits hold. The product of two such decimals is one too.
const NARROW_DIGITS: u8 = 18;

/// `left operator right` for `+`, `-` or `*`, if both are exact numbers.
pub(crate) fn checked(
    [left, right]: [&Expr; 2],
    operator: Operator,
    columns: &DFSchema,
) -> Result<Option<Expr>> {
    let types = [left.get_type(columns)?, right.get_type(columns)?];
    let (Some(a), Some(b)) = (digits(&types[0]), digits(&types[1])) else {
        return Ok(None);
    };
    let mut operands = [DataType::Decimal128(a.0, a.1), DataType::Decimal128(b.0, b.1)];
    let scale = if operator == Operator::Multiply { a.1 + b.1 } else { a.1.max(b.1) };
    let whole = |(precision, scale): (u8, i8)| precision - scale.cast_unsigned();
    let whole = match operator {
        Operator::Multiply => whole(a) + whole(b),
        _ => whole(a).max(whole(b)) + 1,
    };
    if scale.cast_unsigned() > MAX_DIGITS {
        return plan_err!("this product needs {scale} decimal places; cast an operand to DOUBLE");
    }
    let is_narrow = operator == Operator::Multiply
        && a.0.max(b.0) <= NARROW_DIGITS
        && scale.cast_unsigned() < NARROW_DIGITS;
    let most = if is_narrow { NARROW_DIGITS } else { MAX_DIGITS };
    let mut returns = DataType::Decimal128(most.min(whole + scale.cast_unsigned()), scale);
    if types.iter().all(DataType::is_integer) {
        let [a, b] = types
            .each_ref()
            .map(|each| ScalarValue::try_from(each).map(|v| Expr::Literal(v, None)));
        let common = binary_expr(a?, operator, b?).get_type(columns)?;
        if common.is_integer() {
            (operands, returns) = ([common.clone(), common.clone()], common);
        }
    }
    let arguments = vec![
        left.clone().cast_to(&operands[0], columns)?,
        right.clone().cast_to(&operands[1], columns)?,
    ];
    let signature = Signature::any(2, Volatility::Immutable);
    Ok(Some(ScalarUDF::from(Checked { operator, returns, signature }).call(arguments)))
}

/// The precision and scale of an exact number.
pub(crate) fn digits(data_type: &DataType) -> Option<(u8, i8)> {
    use DataType::*;
    Some(match *data_type {
        Decimal128(precision, scale @ 0..)
        | Decimal64(precision, scale @ 0..)
        | Decimal32(precision, scale @ 0..) => (precision, scale),
        Int8 | UInt8 => (3, 0),
        Int16 | UInt16 => (5, 0),
        Int32 | UInt32 => (10, 0),
        Int64 => (19, 0),
        UInt64 => (20, 0),
        _ => return None,
    })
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

    fn decimals(&self, left: &dyn Datum, right: &dyn Datum) -> Result<ArrayRef, ArrowError> {
        let sides = [left.get(), right.get()];
        let rows = sides.iter().find(|(_, is_scalar)| !is_scalar).map_or(1, |side| side.0.len());
        if sides.iter().any(|(values, is_scalar)| *is_scalar && values.null_count() > 0) {
            return Ok(new_null_array(&self.returns, rows));
        }
        let [a, b] = sides.map(|(values, _)| values.as_primitive::<Decimal128Type>());
        let [up_a, up_b] =
            [a, b].map(|side| 10_i128.pow((a.scale().max(b.scale()) - side.scale()) as u32));
        let sign = if self.operator == Operator::Minus { -1 } else { 1 };
        let results = match self.operator {
            Operator::Multiply => pairwise(a, b, rows, product),
            _ if up_a == up_b => {
                pairwise(a, b, rows, |a, b| a.saturating_add(b.wrapping_mul(sign)))
            }
            _ => pairwise(a, b, rows, |a, b| match (product(a, up_a), product(b, up_b * sign)) {
                (i128::MAX, _) | (_, i128::MAX) => i128::MAX,
                (a, b) => a.saturating_add(b),
            }),
        };
        let nulls = NullBuffer::union(a.nulls(), b.nulls());
        let results = Decimal128Array::new(results.into(), nulls);
        if let DataType::Decimal128(most @ (NARROW_DIGITS | MAX_DIGITS), _) = self.returns
            && let limit = 10_u128.pow(most.into())
            && let is_over = (|value: i128| value.unsigned_abs() >= limit)
            && results.values().iter().fold(false, |any, &value| any | is_over(value))
            && let Some(row) = results.iter().position(|value| value.is_some_and(is_over))
        {
            let [a, b] = [a, b].map(|side| text_at(side, row.min(side.len() - 1)));
            return Err(ArrowError::ArithmeticOverflow(format!("{a} {} {b}", self.operator)));
        }
        Ok(Arc::new(results.with_data_type(self.returns.clone())))
    }
}

/// `i128::MAX` if it overflows. Most decimals fit 64 bits, and those take one instruction.
fn product(a: i128, b: i128) -> i128 {
    match (i64::try_from(a), i64::try_from(b)) {
        (Ok(a), Ok(b)) => i128::from(a) * i128::from(b),
        _ => a.checked_mul(b).unwrap_or(i128::MAX),
    }
}

fn pairwise(
    left: &Decimal128Array,
    right: &Decimal128Array,
    rows: usize,
    combine: impl Fn(i128, i128) -> i128,
) -> Vec<i128> {
    match (&left.values()[..], &right.values()[..]) {
        (&[a], right) if right.len() == rows => right.iter().map(|&b| combine(a, b)).collect(),
        (left, &[b]) => left.iter().map(|&a| combine(a, b)).collect(),
        (left, right) => left.iter().zip(right).map(|(&a, &b)| combine(a, b)).collect(),
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        self.operation().0
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    // DataFusion names a call whenever it wants its type, which in a long sum took seconds. No user
    // sees this name, so it need only differ from other calls'.
    fn schema_name(&self, operands: &[Expr]) -> Result<String> {
        Ok(format!("{}(#{:x})", self.name(), FixedState::default().hash_one(operands)))
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("{} is typed by its fields", self.name())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let nullable = call.arg_fields.iter().any(|operand| operand.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.returns.clone(), nullable)))
    }

    // Beside a NULL, the other operand is not computed, and so cannot overflow.
    fn simplify(&self, operands: Vec<Expr>, _: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match operands.iter().filter_map(Expr::as_literal).any(ScalarValue::is_null) {
            true => ExprSimplifyResult::Simplified(lit(ScalarValue::try_from(&self.returns)?)),
            false => ExprSimplifyResult::Original(operands),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [left, right] = take_function_args(self.name(), call.args)?;
        let result = match self.returns {
            DataType::Decimal128(..) => apply(&left, &right, |a, b| self.decimals(a, b)),
            _ => apply(&left, &right, self.operation().1),
        };
        result.map_err(|cause| {
            let cause = cause.message();
            let operation = cause.rsplit(": ").next().unwrap_or_default();
            exec_datafusion_err!(
                "{operation} overflows {}; cast an operand to a wider type",
                sql_name(&self.returns)
            )
        })
    }
}
