//! Operators that DataFusion's planner would refuse or misread before `coercion` saw them.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, cast, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use hindsql_store::types::TIMESTAMP;

use super::literals;
use super::meeting::align_compared;
use crate::functions::{self, casts, counts_seconds, is_span, is_whole};

#[derive(Debug)]
pub(crate) struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(
        &self,
        mut raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        if matches!(&raw.op, Custom(name) if name == literals::WRAPPER) {
            return Ok(PlannerResult::Planned(literals::unwrapped(raw.left)));
        }
        if !matches!(
            raw.op,
            Plus | Minus | Multiply | Modulo | Eq | NotEq | Lt | LtEq | Gt | GtEq | StringConcat
        ) {
            return Ok(PlannerResult::Original(raw));
        }
        // A type that cannot be found is DataFusion's to report.
        let types =
            [&raw.left, &raw.right].map(|side| side.get_type(schema).unwrap_or(DataType::Null));
        let has = |test: fn(&DataType) -> bool| types.iter().any(test);
        match raw.op {
            StringConcat
                if !has(DataType::is_nested)
                    && !has(DataType::is_binary)
                    && !has(DataType::is_string) =>
            {
                raw.left = cast(raw.left, DataType::Utf8View);
            }
            StringConcat
                if types.iter().all(|own| own.is_list() || own.is_null())
                    && let Some(join) = functions::overload("#||") =>
            {
                return Ok(PlannerResult::Planned(join.call(vec![raw.left, raw.right])));
            }
            StringConcat => {}
            Plus | Minus | Multiply if has(DataType::is_temporal) => {
                return on_times(raw, types, schema);
            }
            // At once, or DataFusion would show the function above a decimal.
            Plus | Multiply | Modulo if types.contains(&DataType::UInt64) => {
                literals::adapt([&mut raw.left, &mut raw.right], |_| true, schema);
            }
            Eq | NotEq | Lt | LtEq | Gt | GtEq
                if (has(is_whole)
                    || has(DataType::is_string) && has(|own| *own == DataType::Boolean))
                    && has(|own| matches!(own, DataType::Timestamp(..) | DataType::Boolean)) =>
            {
                align_compared([&mut raw.left, &mut raw.right], schema)?;
            }
            _ => {}
        }
        Ok(PlannerResult::Original(raw))
    }
}

/// Gives a whole number the type of the other operand. Says if it did.
///
/// ClickHouse's tables are full of unsigned columns, whose `seconds * 1000` and `id - 1` must not
/// overflow, so there it keeps its own.
pub(super) fn adapt_operands(
    sides: [&mut Expr; 2],
    operator: Operator,
    columns: &DFSchema,
) -> bool {
    let suits = |other: &DataType| match operator {
        Operator::Minus => other.is_signed_integer(),
        Operator::Plus | Operator::Multiply => {
            other.is_signed_integer() || *other == DataType::UInt64
        }
        _ => true,
    };
    literals::adapt(sides, suits, columns)
}

/// A whole number added to a date is days, and a number added to ClickHouse's `DateTime` seconds.
fn on_times(
    mut raw: RawBinaryExpr,
    mut types: [DataType; 2],
    schema: &DFSchema,
) -> Result<PlannerResult<RawBinaryExpr>> {
    use DataType::*;
    let operator = match raw.op {
        BinaryOperator::Plus => Operator::Plus,
        BinaryOperator::Minus => Operator::Minus,
        _ => Operator::Multiply,
    };
    if operator != Operator::Minus && (types[0].is_numeric() || types[0].is_string()) {
        std::mem::swap(&mut raw.left, &mut raw.right);
        types.reverse();
    }
    // ClickHouse's is a `DateTime`, so `now() - 60` is usual there.
    let is_now = raw
        .left
        .exists(|part| Ok(matches!(part, Expr::ScalarFunction(call) if call.name() == "now")))?;
    let scaled = |span, factor| {
        Ok::<_, datafusion::error::DataFusionError>(functions::scaled_span(
            span,
            casts::implicit(factor, &Float64, schema)?,
        ))
    };
    Ok(PlannerResult::Planned(match (&types[0], operator, &types[1]) {
        (span, Operator::Multiply, number) if is_span(span) && number.is_numeric() => {
            scaled(raw.left, raw.right)?
        }
        (_, Operator::Multiply, _) => return Ok(PlannerResult::Original(raw)),
        (time @ (Timestamp(..) | Time64(_)), _, number)
            if number.is_numeric() && !counts_seconds(time) && !is_now =>
        {
            return plan_err!(
                "a number cannot be added to a time or taken from it; give its unit, as in INTERVAL 1 DAY"
            );
        }
        (Timestamp(..), Operator::Plus, text) if text.is_string() => {
            let span = casts::implicit(raw.right, &functions::INTERVAL, schema)?;
            binary_expr(raw.left, operator, span)
        }
        (Timestamp(..), _, number) if number.is_numeric() => {
            let second = lit(ScalarValue::new_interval_mdn(0, 0, 1_000_000_000));
            binary_expr(raw.left, operator, scaled(second, raw.right)?)
        }
        (Date32, _, number) if is_whole(number) => {
            let days = binary_expr(cast(raw.left, Int32), operator, cast(raw.right, Int32));
            functions::convert(days, Date32, false)
        }
        (Date32, Operator::Plus, Time64(_)) | (Time64(_), Operator::Plus, Date32) => {
            cast(raw.left + raw.right, TIMESTAMP)
        }
        // Typed at once, since a function above may depend on it.
        (Date32, _, span) if is_span(span) => {
            binary_expr(cast(raw.left, TIMESTAMP), operator, raw.right)
        }
        _ => return Ok(PlannerResult::Original(raw)),
    }))
}
