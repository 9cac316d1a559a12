//! Arithmetic operators with DuckDB's meaning.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::power;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, cast, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;

#[derive(Debug)]
pub(crate) struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{
            BitwiseXor, Divide, DuckIntegerDivide, Minus, Modulo, Multiply, Plus,
        };
        if matches!(raw.op, Plus | Multiply | Modulo | DuckIntegerDivide) {
            keep_unsigned(&raw.left, &mut raw.right, schema);
            keep_unsigned(&raw.right, &mut raw.left, schema);
        }
        if matches!(raw.op, Plus | Minus) {
            return later_by_number(raw, schema);
        }
        if !matches!(raw.op, Divide | DuckIntegerDivide | BitwiseXor) {
            return Ok(PlannerResult::Original(raw));
        }
        let types = [raw.left.get_type(schema)?, raw.right.get_type(schema)?];
        let all =
            |test: fn(&DataType) -> bool| types.iter().all(|each| test(each) || each.is_null());
        let double = |operand: Expr| operand.cast_to(&DataType::Float64, schema);
        Ok(PlannerResult::Planned(match raw.op {
            BitwiseXor => power(double(raw.left)?, double(raw.right)?),
            DuckIntegerDivide if all(DataType::is_integer) => raw.left / raw.right,
            _ if all(DataType::is_numeric) => double(raw.left)? / double(raw.right)?,
            _ => raw.left / raw.right,
        }))
    }
}

/// Beside a `UBIGINT`, makes a literal one too. DataFusion would make both decimals.
fn keep_unsigned(value: &Expr, literal: &mut Expr, schema: &DFSchema) {
    if let Expr::Literal(ScalarValue::Int64(Some(number @ 0..)), _) = *literal
        && matches!(value.get_type(schema), Ok(DataType::UInt64))
    {
        *literal = lit(number.cast_unsigned());
    }
}

/// A whole number added to a date is days, and added to ClickHouse's `DateTime` seconds.
fn later_by_number(raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
    use DataType::*;
    let is_whole = |number: &DataType| number.is_integer() || matches!(number, Decimal128(_, 0));
    let (time, ticks) =
        match raw.right.get_type(schema).ok().filter(is_whole).map(|_| raw.left.get_type(schema)) {
            Some(Ok(time @ Timestamp(TimeUnit::Second, _))) => (time, Int64),
            Some(Ok(Date32)) => (Date32, Int32),
            _ => return Ok(PlannerResult::Original(raw)),
        };
    let (left, right) = (cast(raw.left, ticks.clone()), cast(raw.right, ticks));
    Ok(PlannerResult::Planned(cast(
        if raw.op == BinaryOperator::Plus { left + right } else { left - right },
        time,
    )))
}
