//! Comparing a date with a constant time as two dates.
//!
//! `day < DATE '2026-01-01' + INTERVAL 1 YEAR` compares timestamps. Without the cast that this takes,
//! a scan can apply the condition itself.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, binary_expr, lit,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

const MICROS_A_DAY: i64 = 86_400_000_000;

#[derive(Debug)]
pub(super) struct WholeDays;

impl OptimizerRule for WholeDays {
    fn name(&self) -> &str {
        "whole_days"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
        let schema = DFSchema::clone(filter.input.schema());
        let step = |part: Expr| {
            Ok(as_dates(&part, &schema).map_or(Transformed::no(part), Transformed::yes))
        };
        plan.map_expressions(|condition| condition.transform_up(step))
    }
}

fn as_dates(comparison: &Expr, schema: &DFSchema) -> Option<Expr> {
    use Operator::*;
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = comparison else { return None };
    let (Expr::Cast(cast), Expr::Literal(ScalarValue::TimestampMicrosecond(Some(micros), zone), _)) =
        (&**left, &**right)
    else {
        return None;
    };
    let is_date = cast.expr.get_type(schema).ok()? == DataType::Date32;
    let is_utc = zone.as_deref().is_none_or(|zone| zone == "UTC");
    let op = match (*op, micros % MICROS_A_DAY == 0) {
        _ if !is_date || !is_utc => return None,
        (Eq | NotEq | Lt | GtEq, true) | (LtEq | Gt, _) => *op,
        (Lt, false) => LtEq,
        (GtEq, false) => Gt,
        _ => return None,
    };
    let day = ScalarValue::Date32(Some(micros.div_euclid(MICROS_A_DAY) as i32));
    Some(binary_expr(Expr::clone(&cast.expr), op, lit(day)))
}
