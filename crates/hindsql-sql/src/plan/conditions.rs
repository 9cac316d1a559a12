//! Conditions that DataFusion refuses: a number, which is true unless zero, and several columns
//! tested against a subquery.

use datafusion::common::{internal_err, plan_err};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, DataType, Expr, SetExpr, TableFactor, UnaryOperator, Value,
};

use crate::parse::syntax::{and, call, cast_in_place};
use crate::parse::{parse_expression, parse_query};

/// Prepares a `WHERE` or `HAVING`.
pub(super) fn prepare_whole(condition: &mut Expr) {
    match condition {
        Expr::Nested(inner) => prepare_whole(inner),
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => {
            [left, right].into_iter().for_each(|side| prepare_whole(side))
        }
        // Here unknown is as good as false, which makes it a plain semi-join.
        Expr::InSubquery { negated: false, .. }
            if let Ok(Some([found, ..])) = row_tests(condition) =>
        {
            *condition = found
        }
        other => as_boolean(other),
    }
}

pub(super) fn prepare_parts(expression: &mut Expr) -> Result<()> {
    match expression {
        Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or, right } => {
            [left, right].into_iter().for_each(|side| as_boolean(side));
        }
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => as_boolean(expr),
        &mut Expr::InSubquery { negated, .. }
            if let Some([found, unsure, also_unsure]) = row_tests(expression)? =>
        {
            let (answer, unknown) = (
                |found| Expr::value(Value::Boolean(found != negated)),
                || Expr::value(Value::Null),
            );
            *expression = call(
                "multiif",
                vec![found, answer(true), unsure, unknown(), also_unsure, unknown(), answer(false)],
            );
        }
        _ => {}
    }
    Ok(())
}

/// Casts what could be a number. `coercion` drops the cast if it is not.
fn as_boolean(condition: &mut Expr) {
    use BinaryOperator::*;
    match condition {
        Expr::Nested(inner) => as_boolean(inner),
        Expr::Value(literal) if !matches!(literal.value, Value::Number(..)) => {}
        Expr::Value(_)
        | Expr::Identifier(_)
        | Expr::CompoundIdentifier(_)
        | Expr::Function(_)
        | Expr::BinaryOp { op: Plus | Minus | Multiply | Modulo | BitwiseAnd, .. } => {
            cast_in_place(condition, DataType::Boolean)
        }
        _ => {}
    }
}

/// For `(a, b) IN (subquery)`, three `EXISTS`: whether a row equals them; whether one that has a
/// NULL might; and whether they have a NULL themselves, and any row might.
fn row_tests(test: &Expr) -> Result<Option<[Expr; 3]>> {
    let Expr::InSubquery { expr, subquery, .. } = test else { return Ok(None) };
    let Expr::Tuple(parts) = &**expr else { return Ok(None) };
    if subquery.body.as_select().is_some_and(|select| {
        select.projection.len() == 1 && !select.projection[0].to_string().ends_with('*')
    }) {
        return plan_err!("IN compares {} values with a subquery of one column", parts.len());
    }
    let names: Vec<_> = (0..parts.len()).map(|at| format!("\"#in{at}\"")).collect();
    let columns = names.iter().map(|name| parse_expression(name)).collect::<Result<Vec<_>>>()?;
    let nested = |value: &Expr| Box::new(Expr::Nested(Box::new(value.clone())));
    let all = |tests: Vec<Expr>| {
        tests
            .into_iter()
            .fold(None, |all, one| Some(and(all, one)))
            .unwrap_or(Expr::value(Value::Null))
    };
    let equal = |(column, part)| Expr::BinaryOp {
        left: nested(column),
        op: BinaryOperator::Eq,
        right: nested(part),
    };
    let equal = all(columns.iter().zip(parts).map(equal).collect());
    let might_equal = |side: &[Expr]| {
        let has_null = Expr::IsFalse(nested(&all(side
            .iter()
            .map(|value| Expr::IsNotNull(nested(value)))
            .collect())));
        and(Some(has_null), Expr::IsNotFalse(nested(&equal)))
    };
    let exists = |filter| {
        let mut rows =
            parse_query(&format!("SELECT 1 FROM (SELECT 1) AS \"#in\" ({})", names.join(", ")))?;
        let SetExpr::Select(select) = &mut *rows.body else { return internal_err!("not a SELECT") };
        if let TableFactor::Derived { subquery: placeholder, .. } = &mut select.from[0].relation {
            placeholder.clone_from(subquery);
        }
        select.selection = Some(filter);
        Ok(Expr::Exists { subquery: rows, negated: false })
    };
    Ok(Some([exists(equal.clone())?, exists(might_equal(&columns))?, exists(might_equal(parts))?]))
}
