//! Calls rewritten to what they stand for: another function, a macro's SQL, or a `CASE`.

use std::collections::BTreeSet;

use datafusion::common::{Diagnostic, Span, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CaseWhen, DataType, DuplicateTreatment, Expr, Function, FunctionArg,
    FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Query, SetExpr, Spanned,
    TableFactor,
};
use hindsql_store::suggest;

use super::walk::{for_each_expression, for_own_expressions};
use crate::functions::macros::{macro_names, macros_named, usual_name};
use crate::functions::{overload, overload_names};
use crate::parse::syntax::{
    and, arguments_of, binary, call, cast_in_place, function_name, last_name, nested, number,
    plain_values, take, text, unnamed,
};
use crate::parse::{parse_expression, parse_query};

/// The aggregates that take a condition as their last argument when `If` is added to their name.
const CONDITIONAL: [&str; 9] =
    ["count", "sum", "avg", "min", "max", "uniq", "uniqexact", "argmax", "argmin"];
/// Planned by other means than a function of that name.
const SPECIAL: [&str; 4] = ["unnest", "columns", "make_map", "struct_pack"];

/// The names of all the functions that SQL can call.
pub fn function_names(session: &SessionState) -> BTreeSet<&str> {
    let registered = (session.scalar_functions().keys())
        .chain(session.aggregate_functions().keys())
        .chain(session.window_functions().keys())
        .chain(session.higher_order_functions().keys());
    let own: Vec<&str> = overload_names().chain(macro_names()).chain(SPECIAL).collect();
    registered.map(String::as_str).chain(own).collect()
}

pub(super) fn volatility(session: &SessionState) -> impl Fn(&str) -> Option<Volatility> {
    |name| Some(session.scalar_functions().get(name)?.signature().volatility)
}

/// Whether `expression` calls a function that gives another value each time.
pub(super) fn is_volatile(
    expression: &Expr,
    volatility: impl Fn(&str) -> Option<Volatility>,
) -> Result<bool> {
    let mut is_volatile = false;
    for_each_expression(&mut expression.clone(), |part| {
        let Expr::Function(call) = part else { return };
        is_volatile |= volatility(usual_name(&last_name(&call.name))) == Some(Volatility::Volatile);
    })?;
    Ok(is_volatile)
}

/// Rewrites a call, and then whatever call that makes of it.
pub(super) fn expand(expression: &mut Expr, session: &SessionState) -> Result<()> {
    while let Expr::Function(function) = expression
        && function.name.0.len() == 1
        && let Some(other) = rewrite(function, session)?
    {
        *expression = other;
    }
    Ok(())
}

/// Refuses a call of an unknown function, or with a clause that DataFusion would drop.
pub(super) fn check(function: &mut Function, session: &SessionState) -> Result<()> {
    let (name, span) = (last_name(&function.name), function.name.span());
    if function.name.0.len() > 1 && function.name.0[0].to_string() == "own" {
        function.name = function_name(&name);
    }
    let is_scalar = overload(&name).is_some()
        || session.scalar_functions().contains_key(&name)
        || session.higher_order_functions().contains_key(&name)
        || SPECIAL.contains(&name.as_str());
    let (is_distinct, has_order) = match &function.args {
        FunctionArguments::List(list) => (
            list.duplicate_treatment == Some(DuplicateTreatment::Distinct),
            !list.clauses.is_empty(),
        ),
        FunctionArguments::Subquery(_) => {
            return not_impl_err!("{name} takes a subquery only in brackets of its own");
        }
        // It may be a column, such as `user`.
        FunctionArguments::None => return Ok(()),
    };
    let has_clause =
        is_distinct || has_order || function.filter.is_some() || function.over.is_some();
    let problem = match () {
        () if is_scalar && (has_clause || !function.within_group.is_empty()) => {
            format!("{name} is not an aggregate, so it takes no DISTINCT, ORDER BY, FILTER or OVER")
        }
        () if is_scalar || session.aggregate_functions().contains_key(&name) => return Ok(()),
        () if session.window_functions().contains_key(&name) => match function.over {
            None => format!("{name} is a window function, and needs OVER"),
            Some(_) if is_distinct || function.filter.is_some() => {
                format!("{name} takes no DISTINCT or FILTER")
            }
            Some(_) => return Ok(()),
        },
        () if let [first, ..] = macros_named(&name) => {
            format!("{name} takes ({})", first.parameters.join(", "))
        }
        () => {
            let hint = suggest(&name, function_names(session));
            let hint = if hint.starts_with("did") { format!("; {hint}") } else { String::new() };
            format!("there is no function {}{hint}", function.name)
        }
    };
    let place = Diagnostic::new_error("", Span::try_from_sqlparser_span(span));
    Err(plan_datafusion_err!("{problem}").with_diagnostic(place))
}

fn take_values(name: &str, arguments: &mut Vec<FunctionArg>) -> Result<Vec<Expr>> {
    let value = |argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(value),
        other => plan_err!("{name} takes plain values, not {other}"),
    };
    arguments.drain(..).map(value).collect()
}

/// Changes the call, or returns what replaces it.
fn rewrite(function: &mut Function, session: &SessionState) -> Result<Option<Expr>> {
    let (typed, lower) = (function.name.to_string(), last_name(&function.name));
    let mut name = usual_name(&lower);
    let is_scalar = function.over.is_none() && function.filter.is_none();
    if let (FunctionArguments::Subquery(rows), "array") = (&mut function.args, name) {
        return list_of_rows(rows).map(Some);
    }
    if let FunctionArguments::List(list) = &mut function.args {
        let plain = name.strip_suffix("_if").or(name.strip_suffix("if"));
        if let Some(plain) = plain.filter(|plain| CONDITIONAL.contains(plain)) {
            let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(mut condition))) = list.args.pop()
            else {
                return plan_err!("{typed} takes a condition as its last argument");
            };
            cast_in_place(&mut condition, DataType::Boolean);
            function.filter =
                Some(Box::new(and(function.filter.take().map(|given| *given), condition)));
            name = plain;
        }
        match name {
            "count" if list.args.is_empty() => {
                list.args.push(FunctionArg::Unnamed(FunctionArgExpr::Wildcard));
            }
            "uniq" | "uniqexact" => {
                if list.args.len() > 1 {
                    let parts = take_values(&typed, &mut list.args)?;
                    let known = parts.iter().map(|part| Expr::IsNotNull(nested(part.clone())));
                    let given = function.filter.take().map(|given| *given);
                    function.filter =
                        known.fold(given, |all, one| Some(and(all, one))).map(Box::new);
                    list.args.push(unnamed(call("struct", parts)));
                }
                (list.duplicate_treatment, name) = (Some(DuplicateTreatment::Distinct), "count");
            }
            "percentile_cont" | "percentile_disc" | "mode" | "quantile_cont" | "quantile_disc" => {
                let own_order = list.clauses.iter().find_map(|clause| match clause {
                    FunctionArgumentClause::OrderBy(keys) if name != "mode" => keys.first(),
                    _ => None,
                });
                let order = function.within_group.first().or(own_order);
                let is_descending = order.is_some_and(|order| order.options.asc == Some(false));
                if let [_] = function.within_group[..] {
                    list.args.insert(0, unnamed(function.within_group.remove(0).expr));
                }
                name = match name {
                    "percentile_cont" => "quantile_cont",
                    "percentile_disc" => "quantile_disc",
                    same => same,
                };
                match &mut list.args[..] {
                    _ if !is_descending => {}
                    [_, FunctionArg::Unnamed(FunctionArgExpr::Expr(fraction))]
                        if name == "quantile_cont" =>
                    {
                        *fraction = binary(number(1), BinaryOperator::Minus, take(fraction));
                    }
                    _ => return not_impl_err!("{typed} takes only an ascending order"),
                }
            }
            "string_agg" if !function.within_group.is_empty() => {
                list.clauses.push(FunctionArgumentClause::OrderBy(std::mem::take(
                    &mut function.within_group,
                )));
            }
            "struct_pack" => return struct_pack(std::mem::take(&mut list.args)).map(Some),
            "if" | "multiif" if is_scalar => {
                return case(&typed, take_values(&typed, &mut list.args)?).map(Some);
            }
            _ => {}
        }
    }
    if name != lower {
        function.name = function_name(name);
    }
    substitute(function, name, session)
}

/// The SQL of the macro that `function` calls, if it calls one.
fn substitute(function: &mut Function, name: &str, session: &SessionState) -> Result<Option<Expr>> {
    let count = plain_values(arguments_of(function)).map(|values| values.len());
    let Some(found) = macros_named(name).iter().find(|each| Some(each.parameters.len()) == count)
    else {
        return Ok(None);
    };
    let mut values = match &mut function.args {
        FunctionArguments::List(list) => take_values(name, &mut list.args)?,
        _ => Vec::new(),
    };
    let (mut body, mut has_aggregate) = (parse_expression(found.body)?, false);
    for_own_expressions(&mut body, |part| {
        match part {
            Expr::Identifier(word)
                if let Some(at) = found.parameters.iter().position(|p| *p == word.value) =>
            {
                *part = *nested(take(&mut values[at]));
            }
            Expr::Function(inner) => {
                let name = last_name(&inner.name);
                if session.aggregate_functions().contains_key(&name)
                    || session.window_functions().contains_key(&name)
                {
                    let mut with_clauses = function.clone();
                    if let (FunctionArguments::List(given), FunctionArguments::List(own)) =
                        (&mut with_clauses.args, &mut inner.args)
                    {
                        given.args = std::mem::take(&mut own.args);
                    }
                    (*inner, has_aggregate) =
                        (Function { name: inner.name.clone(), ..with_clauses }, true);
                }
            }
            _ => {}
        }
        Ok(())
    })?;
    let is_plain = !matches!(&function.args, FunctionArguments::List(list) if list.duplicate_treatment.is_some() || !list.clauses.is_empty());
    if !(has_aggregate || is_plain && function.filter.is_none() && function.over.is_none()) {
        return plan_err!(
            "{name} is not an aggregate, so it takes no DISTINCT, ORDER BY, FILTER or OVER"
        );
    }
    Ok(Some(if matches!(body, Expr::Function(_)) { body } else { *nested(body) }))
}

/// `ARRAY(subquery)`.
fn list_of_rows(rows: &mut Box<Query>) -> Result<Expr> {
    let mut list = parse_query("SELECT coalesce(list(COLUMNS(*)), []) FROM (SELECT 1)")?;
    if let SetExpr::Select(select) = &mut *list.body
        && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
    {
        std::mem::swap(subquery, rows);
    }
    Ok(Expr::Subquery(list))
}

fn struct_pack(arguments: Vec<FunctionArg>) -> Result<Expr> {
    let field = |argument| match argument {
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
            Ok([text(name.value), value])
        }
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Identifier(name))) => {
            Ok([text(&name.value), Expr::Identifier(name)])
        }
        other => plan_err!("struct_pack takes name := value, not {other}"),
    };
    Ok(call("named_struct", arguments.into_iter().map(field).collect::<Result<Vec<_>>>()?.concat()))
}

fn case(name: &str, mut values: Vec<Expr>) -> Result<Expr> {
    let Some(otherwise) =
        values.pop().filter(|_| !values.is_empty() && values.len().is_multiple_of(2))
    else {
        return plan_err!("{name} takes a condition, the value if it holds, and the value if not");
    };
    let (mut values, mut conditions) = (values.into_iter(), Vec::new());
    while let Some((condition, result)) = values.next().zip(values.next()) {
        conditions.push(CaseWhen { condition, result });
    }
    Ok(Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions,
        else_result: Some(Box::new(otherwise)),
    })
}
