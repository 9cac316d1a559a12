//! Arithmetic operators with DuckDB's meaning.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::power;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, cast, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::meeting::align_compared;
use crate::functions;

#[derive(Debug)]
pub(crate) struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        if matches!(raw.op, Plus | Multiply | Modulo | DuckIntegerDivide) {
            keep_unsigned(&raw.left, &mut raw.right, schema);
            keep_unsigned(&raw.right, &mut raw.left, schema);
        }
        if matches!(raw.op, Eq | NotEq | Lt | LtEq | Gt | GtEq) {
            compare_with_number([&mut raw.left, &mut raw.right], schema);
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

/// DataFusion would refuse a timestamp or a boolean beside a whole number before `coercion` saw it.
fn compare_with_number(sides: [&mut Expr; 2], schema: &DFSchema) {
    let has = |test: fn(&DataType) -> bool| {
        sides.iter().any(|side| side.get_type(schema).is_ok_and(|own| test(&own)))
    };
    if has(DataType::is_integer)
        && has(|own| matches!(own, DataType::Timestamp(..) | DataType::Boolean))
    {
        align_compared(sides, schema);
    }
}

/// A whole number added to a date is days, and a number added to a timestamp, as in ClickHouse, seconds.
fn later_by_number(raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
    use DataType::*;
    let is_whole = |number: &DataType| number.is_integer() || matches!(number, Decimal128(_, 0));
    let operator = if raw.op == BinaryOperator::Plus { Operator::Plus } else { Operator::Minus };
    let number = raw.right.get_type(schema).ok().filter(DataType::is_numeric);
    let time = number.as_ref().map(|_| raw.left.get_type(schema));
    Ok(PlannerResult::Planned(match time {
        Some(Ok(Timestamp(..))) => {
            let second = lit(ScalarValue::new_interval_mdn(0, 0, 1_000_000_000));
            binary_expr(
                raw.left,
                operator,
                functions::repeated_interval().call(vec![raw.right, second]),
            )
        }
        Some(Ok(Date32)) if number.as_ref().is_some_and(is_whole) => {
            let days = binary_expr(cast(raw.left, Int32), operator, cast(raw.right, Int32));
            functions::convert(days, Date32, false)
        }
        _ => return Ok(PlannerResult::Original(raw)),
    }))
}
