//! Casts that DataFusion would get wrong, put right before its own coercion runs.
//!
//! `meeting` and `branches` have those between operands, and `functions::casts` the meaning of each.
//! Here too:
//! - The stand-ins for functions and operators are resolved, now that the types are final.
//! - Exact arithmetic fails on overflow, and a date plus an interval is a timestamp.
//! - Some casts are hidden from the optimizer, which would draw false conclusions from them.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::InSubquery;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, TryCast, Union, binary_expr,
    cast, exists, when,
};
use datafusion::optimizer::analyzer::type_coercion::coerce_union_schema;
use hindsql_store::types::{TIMESTAMP, cast_keeps_order};

use super::branches::{align_branches, align_results, is_text_literal, type_for_text, union_type};
use super::meeting::{
    align, align_compared, cast_columns, check_times, meet, meeting_type, needs_cast,
};
use super::operators::adapt_operands;
use super::retyping;
use super::unifying::{self, Unifying};
use crate::functions::casts::{self, prepare_cast};
use crate::functions::{self, is_span};

const COMPARED_ONE_BY_ONE: usize = 3;
/// DataFusion would give these only a `FLOAT`'s digits.
const ON_DOUBLES: [&str; 21] = [
    "sqrt", "cbrt", "exp", "ln", "log2", "log10", "sin", "cos", "tan", "cot", "asin", "acos",
    "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "degrees", "radians",
];

pub(super) fn rewrite_plan(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |node: LogicalPlan| {
        if let LogicalPlan::Union(union) = node {
            return align_union(union).map(Transformed::yes);
        }
        let (columns, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        let typed = |rows| retyping::subquery(rows, &columns).map(Transformed::yes);
        let node = node.map_subqueries(typed)?.data.map_expressions(|expression| {
            let name = names.save(&expression);
            Ok(rewrite_expression(expression, &columns)?
                .update_data(|expression| name.restore(expression)))
        })?;
        node.map_data(LogicalPlan::recompute_schema)
    };
    Ok(plan.transform_down_up(retyping::dependent_inputs, rewrite)?.data)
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
        if let Some(resolved) = functions::resolve(&expression, columns)? {
            return Ok(Transformed::yes(resolved));
        }
        let tries = matches!(expression, Expr::TryCast(_));
        let as_text =
            |changed, part: &mut Expr| changed | prepare_cast(part, &DataType::Utf8, columns);
        if matches!(expression, Expr::AggregateFunction(_)) && expression.contains_outer() && !expression.any_column_refs() {
            return not_impl_err!(
                "an aggregate in a subquery cannot take only the outer query's columns; move it out of the subquery"
            );
        }
        let changed = match &mut expression {
            Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
                if let Ok(from) = expr.get_type(columns)
                    && let Some(own) = casts::explicit(expr, &from, field.data_type(), tries)?
                {
                    return Ok(Transformed::yes(own));
                }
                prepare_cast(expr, field.data_type(), columns)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match (*op, [&mut **left, right]) {
                (StringConcat, parts) if parts.iter().any(|part| part.get_type(columns).is_ok_and(|own| own.is_binary())) => false,
                (StringConcat, parts) => parts.into_iter().fold(false, as_text),
                (
                    Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
                    sides,
                ) => align_compared(sides, columns)?,
                // DataFusion's remainder of decimals would have only the divisor's digits.
                (Modulo, operands)
                    if operands
                        .iter()
                        .any(|each| each.get_type(columns).is_ok_and(|t| t.is_decimal())) =>
                {
                    align_branches(operands, columns)?
                }
                (Minus | Multiply | Modulo | BitwiseAnd | BitwiseOr | BitwiseShiftRight, operands) => {
                    align_arithmetic(operands, *op, columns)
                }
                // Text added to a timestamp is an interval, not another timestamp.
                (Plus, operands)
                    if operands
                        .iter()
                        .all(|each| each.get_type(columns).is_ok_and(|t| t.is_numeric())) =>
                {
                    align_arithmetic(operands, *op, columns)
                }
                _ => false,
            },
            Expr::Between(between) => {
                align_compared([&mut *between.expr, &mut between.low, &mut between.high], columns)?
            }
            Expr::InList(list) => {
                align_compared(list.list.iter_mut().chain([&mut *list.expr]), columns)? | (list.list.len() > COMPARED_ONE_BY_ONE && by_value(&mut list.expr, columns))
            }
            Expr::WindowFunction(call) if ["lag", "lead"].contains(&call.fun.name()) => {
                fit_default(&mut call.params.args, columns)?
            }
            Expr::AggregateFunction(call) if call.params.distinct && call.params.order_by.is_empty() => {
                call.params.args.iter_mut().fold(false, |changed, value| by_value(value, columns) | changed)
            }
            Expr::InSubquery(test) => align_subquery(test, columns)?,
            Expr::Case(case) => {
                let (tests, results): (Vec<_>, Vec<_>) =
                    case.when_then_expr.iter_mut().map(|(w, t)| (&mut **w, &mut **t)).unzip();
                if let Some(subject) = case.expr.as_deref_mut() {
                    align_compared(tests.into_iter().chain([subject]), columns)?;
                }
                align_results(results.into_iter().chain(case.else_expr.as_deref_mut()).collect(), columns)?;
                true
            }
            Expr::ScalarFunction(call) if let Some(function) = Unifying::unwrap(&call.func) => {
                let arguments = std::mem::take(&mut call.args);
                return unifying::resolve(&function, arguments, columns).map(Transformed::yes);
            }
            Expr::ScalarFunction(call) => match (call.func.name(), &mut call.args[..]) {
                ("concat_ws", parts) => parts.iter_mut().fold(false, as_text),
                (name, [value])
                    if ON_DOUBLES.contains(&name)
                        && matches!(value.get_type(columns), Ok(DataType::Float32)) =>
                {
                    *value = cast(std::mem::take(value), DataType::Float64);
                    true
                }
                ("make_array", items) | ("nvl2", [_, items @ ..]) => align_branches(items, columns)?,
                _ => false,
            },
            _ => false,
        };
        Ok(match exact_arithmetic(&expression, columns)?.or_else(|| hidden_cast(&expression, columns)) {
            Some(replacement) => Transformed::yes(replacement),
            None => Transformed::new_transformed(expression, changed),
        })
    })
}

fn align_arithmetic([left, right]: [&mut Expr; 2], operator: Operator, columns: &DFSchema) -> bool {
    adapt_operands([left, right], operator, columns) | align([left, right], columns)
}

/// A replacement for `expression`, if it is arithmetic whose result could be cut to fit its type.
fn exact_arithmetic(expression: &Expr, columns: &DFSchema) -> Result<Option<Expr>> {
    let Expr::BinaryExpr(BinaryExpr {
        left,
        op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
        right,
    }) = expression
    else {
        return Ok(None);
    };
    let as_time = |date: &Expr| cast(date.clone(), TIMESTAMP);
    Ok(match (left.get_type(columns)?, right.get_type(columns)?) {
        (DataType::Date32, span) if is_span(&span) => {
            Some(binary_expr(as_time(left), *op, (**right).clone()))
        }
        (span, DataType::Date32) if is_span(&span) => {
            Some(binary_expr((**left).clone(), *op, as_time(right)))
        }
        _ => functions::checked([left, right], *op, columns)?,
    })
}

/// Casts the default of `lag` or `lead` to the type of its value. Says if there is one.
fn fit_default(arguments: &mut [Expr], columns: &DFSchema) -> Result<bool> {
    let [value, _, default] = arguments else { return Ok(false) };
    let to = value.get_type(columns)?;
    if !to.is_null() {
        *default = casts::implicit(std::mem::take(default), &to, columns)?;
    }
    Ok(true)
}

/// A long list and `DISTINCT` go by a float's bits, in which -0 is not 0. Says if it changed `value`.
fn by_value(value: &mut Expr, columns: &DFSchema) -> bool {
    let own = value.get_type(columns).ok().filter(DataType::is_floating);
    own.map(|own| *value = functions::canonical_float(std::mem::take(value), own)).is_some()
}

/// `expression` as a function, if it is a cast that the optimizer must not see through: it would
/// cast a file's bounds along with its column, drop a `TRY_CAST` and with it the NULLs it makes, or
/// compare a constant with the value as it was before the cast.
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
    let hides = (tries || changes_value(&from, to) || is_pruned_on && !cast_keeps_order(&from, to))
        && !to.is_nested()
        && expr.as_literal().is_none();
    hides.then(|| functions::convert((**expr).clone(), to.clone(), tries))
}

/// Whether the cast rounds a decimal, or reads a time on another zone's clock.
fn changes_value(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let places = |number: &DataType| match number {
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            *scale
        }
        _ => 0,
    };
    match (from, to) {
        (Timestamp(_, None), Timestamp(_, Some(zone))) => &**zone != "UTC",
        _ => (to.is_decimal() || to.is_integer()) && places(to) < places(from),
    }
}

fn align_subquery(test: &mut InSubquery, columns: &DFSchema) -> Result<bool> {
    let rows = &mut test.subquery.subquery;
    let (Ok(own), [theirs]) = (test.expr.get_type(columns), &rows.schema().fields()[..]) else {
        return Ok(false);
    };
    let types = [own.clone(), theirs.data_type().clone()];
    check_times(&types)?;
    if let Some(to) =
        type_for_text(&types[1..]).filter(|to| to.is_numeric() && is_text_literal(&test.expr))
    {
        let fits = test.expr.as_literal().is_some_and(|text| text.cast_to(&to).is_ok());
        let sought = casts::implicit(std::mem::take(&mut test.expr), &to, columns)?;
        // Text that is no number is an error only once there is a row to compare it with.
        *test.expr = if fits { sought } else { when(exists(Arc::clone(rows)), sought).end()? };
        return Ok(true);
    }
    let Some(to) = meeting_type(&types) else { return Ok(false) };
    meet(&mut test.expr, &own, &to, columns);
    *rows = cast_columns(rows, &[needs_cast(&types[1], &to).then_some(to)])?;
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
    (0..union.schema.fields().len()).try_for_each(|at| check_times(&types_at(at)))?;
    let types: Vec<_> =
        (0..union.schema.fields().len()).map(|at| union_type(&types_at(at))).collect();
    union.inputs =
        union.inputs.iter().map(|input| cast_columns(input, &types)).collect::<Result<_>>()?;
    // The nodes above are typed by this one, which so far has only its first input's types.
    let common = coerce_union_schema(&union.inputs)?;
    let fields = union.schema.iter().zip(common.fields()).map(|((table, field), common)| {
        (table.cloned(), Arc::new(Field::clone(common).with_name(field.name())))
    });
    union.schema =
        Arc::new(DFSchema::new_with_metadata(fields.collect(), union.schema.metadata().clone())?);
    Ok(LogicalPlan::Union(union))
}
