//! Casts that DataFusion would get wrong, put right before its own coercion runs.
//!
//! - Where a timestamp meets text or a date, DataFusion goes to nanoseconds, which end in 2262.
//!   `dbt_valid_to = '9999-12-31'` must work, so the other side is cast to microseconds first.
//! - A cast to an integer rounds, where Arrow's cuts.
//! - A timestamp as text has a space in it, not a `T`. Keys are hashed from such text.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::round;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, Projection, TryCast, Union, cast,
    lit,
};

use super::unifying::Unifying;
use crate::functions;

pub(super) fn rewrite_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |node: LogicalPlan| {
        if let LogicalPlan::Union(union) = node {
            return align_union(union).map(Transformed::yes);
        }
        let (columns, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        let node = node.map_expressions(|expression| {
            let name = names.save(&expression);
            Ok(rewrite_expression(expression, &columns)?
                .update_data(|expression| name.restore(expression)))
        })?;
        node.map_data(LogicalPlan::recompute_schema)
    };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

pub(super) fn rewrite_expression(
    expression: Expr,
    columns: &DFSchema,
) -> Result<Transformed<Expr>> {
    expression.transform_up(|mut expression| {
        let changed = match &mut expression {
            Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
                prepare_cast(expr, field.data_type(), columns)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right }) => {
                prepare_cast(left, &DataType::Utf8, columns)
                    | prepare_cast(right, &DataType::Utf8, columns)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if compares(*op) => {
                align([&mut **left, right], columns)
            }
            Expr::Between(between) => {
                align([&mut *between.expr, &mut between.low, &mut between.high], columns)
            }
            Expr::InList(list) => align(list.list.iter_mut().chain([&mut *list.expr]), columns),
            Expr::Case(case) => {
                let (tests, results): (Vec<_>, Vec<_>) =
                    case.when_then_expr.iter_mut().map(|(w, t)| (&mut **w, &mut **t)).unzip();
                case.expr
                    .as_deref_mut()
                    .is_some_and(|subject| align(tests.into_iter().chain([subject]), columns))
                    | align(results.into_iter().chain(case.else_expr.as_deref_mut()), columns)
            }
            Expr::ScalarFunction(call) if let Some(function) = Unifying::unwrap(&call.func) => {
                call.func = function;
                align(&mut call.args, columns);
                true
            }
            Expr::ScalarFunction(call) if ["concat", "concat_ws"].contains(&call.name()) => {
                call.args.iter_mut().fold(false, |changed, part| {
                    changed | prepare_cast(part, &DataType::Utf8, columns)
                })
            }
            _ => false,
        };
        Ok(Transformed::new_transformed(expression, changed))
    })
}

fn compares(operator: Operator) -> bool {
    use Operator::*;
    matches!(
        operator,
        Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom | Minus
    )
}

/// Replaces `value` with what Arrow's cast to `to` gives the right answer for. Says if it did.
fn prepare_cast(value: &mut Expr, to: &DataType, columns: &DFSchema) -> bool {
    // A type that cannot be found is DataFusion's to report.
    let Ok(from) = value.get_type(columns) else { return false };
    *value = match (&from, &*value) {
        (DataType::Timestamp(..), _) if to.is_string() => functions::to_text(std::mem::take(value)),
        (from, _) if from.is_floating() && to.is_integer() => {
            functions::round_half_even(std::mem::take(value))
        }
        (DataType::Decimal128(_, 1..), _) if to.is_integer() => round(vec![std::mem::take(value)]),
        // Dividing by a power of ten can miss the nearest double; parsing cannot.
        (
            DataType::Decimal128(..),
            Expr::Literal(number @ ScalarValue::Decimal128(Some(_), ..), _),
        ) if to.is_floating() => {
            let Ok(digits) = number.cast_to(&DataType::Utf8) else { return false };
            lit(digits)
        }
        _ => return false,
    };
    true
}

/// The type that text and dates must take to meet the timestamps among `types`, if there are any.
fn meeting_type(types: &[DataType]) -> Option<DataType> {
    let is_nanoseconds =
        |each: &DataType| matches!(each, DataType::Timestamp(TimeUnit::Nanosecond, _));
    types.iter().filter(|_| !types.iter().any(is_nanoseconds)).find_map(|each| match each {
        DataType::Timestamp(_, zone) => {
            Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
        }
        _ => None,
    })
}

fn needs_cast(data_type: &DataType) -> bool {
    data_type.is_string() || matches!(data_type, DataType::Date32 | DataType::Date64)
}

/// Casts the text and dates among `operands` to the timestamps that they meet. Says if it did.
pub(super) fn align<'a>(
    operands: impl IntoIterator<Item = &'a mut Expr>,
    columns: &DFSchema,
) -> bool {
    let operands: Vec<_> = operands.into_iter().collect();
    let types: Vec<_> = operands
        .iter()
        .map(|operand| operand.get_type(columns).unwrap_or(DataType::Null))
        .collect();
    let Some(to) = meeting_type(&types) else { return false };
    for (operand, _) in
        operands.into_iter().zip(&types).filter(|(_, data_type)| needs_cast(data_type))
    {
        *operand = cast(std::mem::take(operand), to.clone());
    }
    types.iter().any(needs_cast)
}

fn align_union(mut union: Union) -> Result<LogicalPlan> {
    let meeting_types: Vec<_> = (0..union.schema.fields().len())
        .map(|at| {
            meeting_type(
                &union
                    .inputs
                    .iter()
                    .map(|input| input.schema().field(at).data_type().clone())
                    .collect::<Vec<_>>(),
            )
        })
        .collect();
    for input in &mut union.inputs {
        let fields = || input.schema().iter().zip(&meeting_types);
        if !fields().any(|((_, field), to)| to.is_some() && needs_cast(field.data_type())) {
            continue;
        }
        let columns = fields().map(|((table, field), to)| {
            let column = Expr::from((table, field));
            match to.clone().filter(|_| needs_cast(field.data_type())) {
                Some(to) => cast(column, to).alias_qualified(table.cloned(), field.name()),
                None => column,
            }
        });
        *input = Arc::new(LogicalPlan::Projection(Projection::try_new(
            columns.collect(),
            Arc::clone(input),
        )?));
    }
    Ok(LogicalPlan::Union(union))
}
