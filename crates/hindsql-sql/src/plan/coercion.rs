//! Casts that DataFusion would get wrong, put right before its own coercion runs.
//!
//! `meeting` has those between operands. Of the others:
//! - A cast to an integer rounds, where Arrow's cuts.
//! - A number cast to a timestamp is seconds since 1970, where Arrow takes it for the type's ticks.
//! - A timestamp as text has a space in it, not a `T`. Keys are hashed from such text.
//! - Integer arithmetic fails on overflow, and a date plus an interval is a timestamp.
//! - Some casts are hidden from the optimizer, which would draw false conclusions from them.
//! - A struct's fields match in any case, where DataFusion would fill them with NULL.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::round;
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast, Union, binary_expr, lit,
};
use hindsql_store::same_name;
use hindsql_store::types::{TIMESTAMP, cast_keeps_order};

use super::meeting::{align, align_compared, meet, meet_columns, meeting_type};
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
    use Operator::*;
    expression.transform_up(|mut expression| {
        if let Expr::Cast(Cast { expr, field }) = &mut expression
            && *field.data_type() == DataType::Boolean
            && matches!(expr.get_type(columns), Ok(DataType::Boolean))
        {
            return Ok(Transformed::yes(std::mem::take(expr)));
        }
        // DataFusion forgets that it is NULL if it returns no row.
        if matches!(&expression, Expr::ScalarSubquery(value) if value.subquery.schema().fields().iter().any(|field| !field.is_nullable())) {
            return Ok(Transformed::yes(functions::nullable(expression)));
        }
        let as_text =
            |changed, part: &mut Expr| changed | prepare_cast(part, &DataType::Utf8, columns);
        let changed = match &mut expression {
            Expr::TryCast(TryCast { expr, field }) if is_number_to_time(&expr.get_type(columns)?, field.data_type()) => {
                **expr = functions::since_1970(functions::possible_seconds(std::mem::take(expr)), field.data_type());
                true
            }
            Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
                prepare_cast(expr, field.data_type(), columns)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (op, [&mut **left, right]) {
                (StringConcat, parts) => parts.into_iter().fold(false, as_text),
                (
                    Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
                    sides,
                ) => align_compared(sides, columns),
                (Minus | Multiply | Modulo, operands) => align(operands, columns),
                // Text added to a timestamp is an interval, not another timestamp.
                (Plus, operands)
                    if operands
                        .iter()
                        .all(|each| each.get_type(columns).is_ok_and(|t| t.is_numeric())) =>
                {
                    align(operands, columns)
                }
                _ => false,
            },
            Expr::Between(between) => {
                align_compared([&mut *between.expr, &mut between.low, &mut between.high], columns)
            }
            Expr::InList(list) => {
                align_compared(list.list.iter_mut().chain([&mut *list.expr]), columns)
            }
            Expr::InSubquery(test) => align_subquery(test, columns)?,
            Expr::Case(case) => {
                let (tests, results): (Vec<_>, Vec<_>) =
                    case.when_then_expr.iter_mut().map(|(w, t)| (&mut **w, &mut **t)).unzip();
                case.expr.as_deref_mut().is_some_and(|subject| {
                    align_compared(tests.into_iter().chain([subject]), columns)
                }) | align(results.into_iter().chain(case.else_expr.as_deref_mut()), columns)
            }
            Expr::ScalarFunction(call) if let Some(function) = Unifying::unwrap(&call.func) => {
                call.func = function;
                align(&mut call.args, columns);
                true
            }
            Expr::ScalarFunction(call) => match (call.func.name(), &mut call.args[..]) {
                ("concat" | "concat_ws", parts) => parts.iter_mut().fold(false, as_text),
                ("make_array", items) | ("nvl2", [_, items @ ..]) => align(items, columns),
                // The hours of a difference of timestamps are those left after its days.
                ("date_part", [_, span])
                    if matches!(span.get_type(columns), Ok(DataType::Duration(_))) =>
                {
                    *span = functions::to_interval(std::mem::take(span));
                    true
                }
                _ => false,
            },
            _ => false,
        };
        Ok(
            match hidden_cast(&expression, columns)
                .or_else(|| exact_arithmetic(&expression, columns))
            {
                Some(replacement) => Transformed::yes(replacement),
                None => Transformed::new_transformed(expression, changed),
            },
        )
    })
}

/// A replacement for `expression`, if it is arithmetic whose result could be cut to fit its type.
fn exact_arithmetic(expression: &Expr, columns: &DFSchema) -> Option<Expr> {
    use DataType::{Date32, Duration, Interval};
    let Expr::BinaryExpr(BinaryExpr {
        left,
        op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
        right,
    }) = expression
    else {
        return None;
    };
    let [left_as, right_as] = [left, right]
        .map(|operand| move |to: &DataType| (**operand).clone().cast_to(to, columns).ok());
    match (left.get_type(columns).ok()?, right.get_type(columns).ok()?) {
        (Date32, span @ (Interval(_) | Duration(_))) => {
            Some(binary_expr(left_as(&TIMESTAMP)?, *op, right_as(&span)?))
        }
        (span @ (Interval(_) | Duration(_)), Date32) => {
            Some(binary_expr(left_as(&span)?, *op, right_as(&TIMESTAMP)?))
        }
        (a, b) if a.is_integer() && b.is_integer() => {
            let to = expression.get_type(columns).ok().filter(DataType::is_integer)?;
            Some(functions::checked(left_as(&to)?, *op, right_as(&to)?, to))
        }
        _ => None,
    }
}

/// `expression` as a function, if it is a cast that the optimizer must not see through: it would
/// cast a file's bounds along with its column, or drop a `TRY_CAST` and with it the NULLs it makes.
fn hidden_cast(expression: &Expr, columns: &DFSchema) -> Option<Expr> {
    let (Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })) = expression
    else {
        return None;
    };
    let (from, to, tries) =
        (expr.get_type(columns).ok()?, field.data_type(), matches!(expression, Expr::TryCast(_)));
    if !tries && functions::is_finer(&from, to) {
        return Some(functions::finer((**expr).clone(), to.clone()));
    }
    let is_pruned_on = !from.is_string() && !to.is_string() && !from.is_null();
    let hides = (tries || is_pruned_on && !cast_keeps_order(&from, to))
        && !to.is_nested()
        && expr.any_column_refs();
    hides.then(|| functions::convert((**expr).clone(), to.clone(), tries))
}

fn is_number_to_time(from: &DataType, to: &DataType) -> bool {
    from.is_numeric() && matches!(to, DataType::Timestamp(..) | DataType::Date32)
}

/// Replaces `value` with what Arrow's cast to `to` gives the right answer for. Says if it did.
pub(super) fn prepare_cast(value: &mut Expr, to: &DataType, columns: &DFSchema) -> bool {
    // A type that cannot be found is DataFusion's to report.
    let Ok(from) = value.get_type(columns) else { return false };
    *value = match (&from, &*value) {
        (DataType::Timestamp(..) | DataType::Duration(_) | DataType::Interval(_), _)
            if to.is_string() =>
        {
            functions::to_text(std::mem::take(value))
        }
        (from, _) if from.is_decimal() && *to == DataType::Boolean => {
            std::mem::take(value).not_eq(lit(0))
        }
        (from, _) if is_number_to_time(from, to) => {
            functions::since_1970(std::mem::take(value), to)
        }
        (from, _) if from.is_floating() && to.is_integer() => {
            functions::round_half_even(std::mem::take(value))
        }
        (DataType::Decimal128(_, 1..), _) if to.is_integer() => round(vec![std::mem::take(value)]),
        // Dividing by a power of ten can miss the nearest double; parsing cannot.
        (
            _,
            Expr::Literal(
                number @ (ScalarValue::Decimal128(Some(_), ..)
                | ScalarValue::Decimal256(Some(_), ..)),
                _,
            ),
        ) if to.is_floating() => {
            let Ok(digits) = number.cast_to(&DataType::Utf8) else { return false };
            lit(digits)
        }
        _ => match respelt(&from, to) {
            same if same == from => return false,
            respelt => functions::respell_fields(std::mem::take(value), respelt),
        },
    };
    true
}

/// `from`, with its structs' fields spelt as in `to`.
fn respelt(from: &DataType, to: &DataType) -> DataType {
    let with_type = |field: &Field, like: &Field| {
        field.clone().with_data_type(respelt(field.data_type(), like.data_type()))
    };
    match (from, to) {
        (DataType::List(item), DataType::List(like)) => {
            DataType::List(Arc::new(with_type(item, like)))
        }
        (DataType::Struct(fields), DataType::Struct(wanted)) => {
            let field = |field: &Arc<Field>| match wanted
                .iter()
                .find(|like| same_name(like.name(), field.name()))
            {
                Some(like) => with_type(field, like).with_name(like.name()),
                None => Field::clone(field),
            };
            DataType::Struct(fields.iter().map(field).collect())
        }
        _ => from.clone(),
    }
}

fn align_subquery(test: &mut InSubquery, columns: &DFSchema) -> Result<bool> {
    let rows = &mut test.subquery.subquery;
    let (Ok(own), [theirs]) = (test.expr.get_type(columns), &rows.schema().fields()[..]) else {
        return Ok(false);
    };
    let Some(to) = meeting_type(&[own.clone(), theirs.data_type().clone()]) else {
        return Ok(false);
    };
    meet(&mut test.expr, &own, &to, columns);
    *rows = meet_columns(rows, &[Some(to)])?;
    Ok(true)
}

fn align_union(mut union: Union) -> Result<LogicalPlan> {
    let types_at = |at| {
        union
            .inputs
            .iter()
            .map(|input| input.schema().field(at).data_type().clone())
            .collect::<Vec<_>>()
    };
    let types: Vec<_> =
        (0..union.schema.fields().len()).map(|at| meeting_type(&types_at(at))).collect();
    union.inputs =
        union.inputs.iter().map(|input| meet_columns(input, &types)).collect::<Result<_>>()?;
    // The nodes above are typed by this one, which so far has only its first input's types.
    let fields = union.schema.iter().zip(types).map(|((table, field), to)| {
        (
            table.cloned(),
            to.map_or_else(
                || Arc::clone(field),
                |to| Arc::new(Field::clone(field).with_data_type(to)),
            ),
        )
    });
    union.schema =
        Arc::new(DFSchema::new_with_metadata(fields.collect(), union.schema.metadata().clone())?);
    Ok(LogicalPlan::Union(union))
}
