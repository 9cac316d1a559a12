//! The types of numbers as written.
//!
//! A whole number is an `INTEGER` if it fits, and beside another integer it takes that one's type:
//! `tiny + 1` is a `TINYINT`. DataFusion plans every one as a `BIGINT`, and has a hook for operators
//! but none for literals, so each whose type matters is wrapped in an operator of our own. One that
//! is only compared, or that gives a position or a limit, is left as it is.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, FunctionArg, FunctionArgExpr, FunctionArguments, Query, Select,
    SelectItem, UnaryOperator, Value, VisitorMut,
};

use super::branches::common_type;
use super::values::for_own_values;
use super::walk::{Step, step, walk};
use crate::parse::syntax::{last_name, null, take};

pub(super) const WRAPPER: &str = "#literal";

/// Wraps the numbers of `query`. If `VALUES` fill a table, its columns give them their types.
pub(super) fn prepare(query: &mut Box<Query>, fill_a_table: bool) -> Result<()> {
    walk(query, &mut Wrapper { fill_a_table })
}

pub(super) fn prepare_expression(value: &mut ast::Expr) -> Result<()> {
    walk(value, &mut Wrapper { fill_a_table: false }).map(|()| wrap(value))
}

struct Wrapper {
    fill_a_table: bool,
}

impl VisitorMut for Wrapper {
    type Break = DataFusionError;

    fn post_visit_query(&mut self, query: &mut Query) -> Step {
        step(for_own_values(query, |values| {
            let rows = values.rows.iter_mut().filter(|_| !self.fill_a_table);
            rows.flat_map(|row| &mut row.content).for_each(wrap);
            Ok(())
        }))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Step {
        for item in &mut select.projection {
            if let SelectItem::ExprWithAlias { expr, .. } = item {
                wrap(expr);
            }
            let (SelectItem::Wildcard(star) | SelectItem::QualifiedWildcard(_, star)) = item else {
                continue;
            };
            let replaced = star.opt_replace.iter_mut().flat_map(|replace| &mut replace.items);
            replaced.for_each(|item| wrap(&mut item.expr));
        }
        Step::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut ast::Expr) -> Step {
        use BinaryOperator::*;
        match expression {
            ast::Expr::BinaryOp {
                left,
                op: Plus | Minus | Multiply | Modulo | BitwiseAnd | BitwiseOr | PGBitwiseShiftRight,
                right,
            } => [left, right].into_iter().for_each(|side| wrap(side)),
            ast::Expr::Case { conditions, else_result, .. } => {
                let results = conditions.iter_mut().map(|each| &mut each.result);
                results.chain(else_result.as_deref_mut()).for_each(wrap);
            }
            // DataFusion knows `count(1)` and the place of `nth_value` only as a `BIGINT`.
            ast::Expr::Function(ast::Function {
                name,
                args: FunctionArguments::List(list),
                ..
            }) if !["count", "nth_value", "#sample"].contains(&last_name(name).as_str()) => {
                for argument in &mut list.args {
                    if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument {
                        wrap(value);
                    }
                }
            }
            ast::Expr::Tuple(parts) => parts.iter_mut().for_each(wrap),
            ast::Expr::Dictionary(fields) => {
                fields.iter_mut().for_each(|field| wrap(&mut field.value));
            }
            ast::Expr::Map(map) => {
                let parts = map.entries.iter_mut().flat_map(|own| [&mut own.key, &mut own.value]);
                parts.for_each(|part| wrap(part));
            }
            ast::Expr::Lambda(lambda) => wrap(&mut lambda.body),
            _ => {}
        }
        Step::Continue(())
    }
}

fn is_number(value: &ast::Expr) -> bool {
    match value {
        ast::Expr::Nested(inner) | ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr: inner } => {
            is_number(inner)
        }
        other => matches!(other, ast::Expr::Value(own) if matches!(own.value, Value::Number(..))),
    }
}

fn wrap(value: &mut ast::Expr) {
    if is_number(value) {
        let (left, right) = (Box::new(take(value)), Box::new(null()));
        *value = ast::Expr::BinaryOp { left, op: BinaryOperator::Custom(WRAPPER.into()), right };
    }
}

/// What a wrapped number is.
pub(super) fn unwrapped(number: Expr) -> Expr {
    match number.as_literal() {
        // The sign is not part of the number, so the least `INTEGER` is a `BIGINT`.
        Some(&ScalarValue::Int64(Some(whole)))
            if let Ok(small @ -0x7fff_ffff..) = i32::try_from(whole) =>
        {
            lit(small)
        }
        // The zero of `0.5` counts as a digit.
        Some(&ScalarValue::Decimal128(digits, precision @ ..DECIMAL128_MAX_PRECISION, scale))
            if precision.cast_signed() == scale =>
        {
            lit(ScalarValue::Decimal128(digits, precision + 1, scale))
        }
        _ => number,
    }
}

/// Gives the whole numbers among `values` the type of the others, if that is an integer which
/// `suits` and which they fit. Says if it changed any.
pub(crate) fn adapt<'a>(
    values: impl IntoIterator<Item = &'a mut Expr>,
    suits: impl Fn(&DataType) -> bool,
    columns: &DFSchema,
) -> bool {
    let is_whole = |value: &&mut Expr| {
        matches!(
            value.as_literal(),
            Some(ScalarValue::Int32(Some(_)) | ScalarValue::Int64(Some(_)))
        )
    };
    let (numbers, others): (Vec<_>, Vec<_>) = values.into_iter().partition(is_whole);
    if numbers.is_empty() {
        return false;
    }
    // A type that cannot be found is DataFusion's to report.
    let types: Vec<_> = others.iter().filter_map(|other| other.get_type(columns).ok()).collect();
    let Some(to) = common_type(&types).filter(|to| to.is_integer() && suits(to)) else {
        return false;
    };
    let mut changed = false;
    for number in numbers {
        let other = number.as_literal().filter(|own| own.data_type() != to);
        if let Some(fitted) = other.and_then(|own| own.cast_to(&to).ok()) {
            (*number, changed) = (lit(fitted), true);
        }
    }
    changed
}
