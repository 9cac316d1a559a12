//! Arithmetic operators with DuckDB's meaning.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::power;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::sql::sqlparser::ast::BinaryOperator;

#[derive(Debug)]
pub(crate) struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::{BitwiseXor, Divide, DuckIntegerDivide};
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
