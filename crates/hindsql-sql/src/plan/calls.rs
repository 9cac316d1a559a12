//! ClickHouse's functions that are other SQL by another name, rewritten to that.

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::Volatility;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CaseWhen, CastKind, DataType, DuplicateTreatment, Expr, Function,
    FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident, ObjectName,
    Value,
};

use super::clauses::cast_in_place;
use super::walk::for_each_expression;
use crate::functions::REPEATED_INTERVAL;

/// The aggregates that take a condition as their last argument when `If` is added to their name.
const CONDITIONAL: [&str; 9] =
    ["count", "sum", "avg", "min", "max", "uniq", "uniqexact", "argmax", "argmin"];

const TIME_PARTS: [(&str, &str, &str); 7] = [
    ("toyear", "date_part", "year"),
    ("tomonth", "date_part", "month"),
    ("todayofmonth", "date_part", "day"),
    ("tohour", "date_part", "hour"),
    ("tostartofday", "date_trunc", "day"),
    ("tostartofhour", "date_trunc", "hour"),
    ("tostartofminute", "date_trunc", "minute"),
];

pub(super) fn rewrite(expression: &mut Expr) -> Result<()> {
    match expression {
        Expr::Function(function) => {
            if let Some(other) = rewrite_call(function)? {
                *expression = other;
            }
        }
        Expr::CompoundIdentifier(names) if names.iter().any(is_position) => {
            let mut names = std::mem::take(names).into_iter().map(Expr::Identifier);
            let root = names.next().unwrap_or(Expr::value(Value::Null));
            *expression = by_position(root, names.map(AccessExpr::Dot).collect());
        }
        Expr::CompoundFieldAccess { root, access_chain }
            if access_chain.iter().any(|access| matches!(access, AccessExpr::Dot(Expr::Identifier(name)) if is_position(name))) =>
        {
            *expression = by_position((**root).clone(), std::mem::take(access_chain));
        }
        Expr::Cast {
            kind: CastKind::Cast | CastKind::DoubleColon,
            expr,
            data_type: DataType::Uuid,
            ..
        } => {
            *expression = call("touuid", vec![(**expr).clone()]);
        }
        Expr::Interval(interval) if interval.leading_field.is_some() && !is_literal(&interval.value) => {
            let count = std::mem::replace(&mut *interval.value, number(1));
            *expression = call(REPEATED_INTERVAL, vec![count, expression.clone()]);
        }
        _ => {}
    }
    Ok(())
}

fn is_literal(value: &Expr) -> bool {
    match value {
        Expr::UnaryOp { expr, .. } => matches!(**expr, Expr::Value(_)),
        // DataFusion reads `INTERVAL '1' DAY + x` out of this form itself.
        Expr::BinaryOp { left, .. } => is_literal(left),
        other => matches!(other, Expr::Value(_)),
    }
}

fn name_of(name: &str) -> ObjectName {
    ObjectName::from(vec![Ident::new(name)])
}

fn unnamed(value: Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(value))
}

pub(super) fn number(number: usize) -> Expr {
    Expr::value(Value::Number(number.to_string(), false))
}

/// Whether `expression` calls a function that gives another value each time.
pub(super) fn is_volatile(expression: &Expr, session: &SessionState) -> Result<bool> {
    let mut is_volatile = false;
    for_each_expression(&mut expression.clone(), |part| {
        let Expr::Function(call) = part else { return };
        let function = session.scalar_functions().get(&call.name.to_string().to_lowercase());
        is_volatile |= function
            .is_some_and(|function| function.signature().volatility == Volatility::Volatile);
    })?;
    Ok(is_volatile)
}

pub(super) fn call(name: &str, arguments: Vec<Expr>) -> Expr {
    let args = arguments.into_iter().map(unnamed).collect();
    Expr::Function(Function {
        name: name_of(name),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

fn nested(value: Expr) -> Box<Expr> {
    Box::new(Expr::Nested(Box::new(value)))
}

pub(super) fn and(left: Option<Expr>, right: Expr) -> Expr {
    match left {
        Some(left) => {
            Expr::BinaryOp { left: nested(left), op: BinaryOperator::And, right: nested(right) }
        }
        None => right,
    }
}

fn take_values(name: &str, arguments: &mut Vec<FunctionArg>) -> Result<Vec<Expr>> {
    let value = |argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(value),
        other => plan_err!("{name} takes plain values, not {other}"),
    };
    arguments.drain(..).map(value).collect()
}

/// Changes the call, or returns what replaces it.
fn rewrite_call(function: &mut Function) -> Result<Option<Expr>> {
    let typed = function.name.to_string();
    let (lower, FunctionArguments::List(list)) = (typed.to_lowercase(), &mut function.args) else {
        return Ok(None);
    };
    let mut name = lower.as_str();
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
    let is_scalar = function.over.is_none() && function.filter.is_none();
    function.name = name_of(match name {
        "count" if list.args.is_empty() => {
            list.args.push(FunctionArg::Unnamed(FunctionArgExpr::Wildcard));
            name
        }
        "uniq" | "uniqexact" => {
            if list.args.len() > 1 {
                let parts = take_values(&typed, &mut list.args)?;
                let known = parts.iter().map(|part| Expr::IsNotNull(nested(part.clone())));
                let given = function.filter.take().map(|given| *given);
                function.filter = known.fold(given, |all, one| Some(and(all, one))).map(Box::new);
                list.args.push(unnamed(call("struct", parts)));
            }
            list.duplicate_treatment = Some(DuplicateTreatment::Distinct);
            "count"
        }
        "tuple" => "struct",
        "grouparray" => "array_agg",
        "has" => "array_has",
        "tounixtimestamp" => "to_unixtime",
        _ if let Some((_, function, part)) = TIME_PARTS.iter().find(|(own, ..)| *own == name) => {
            list.args
                .insert(0, unnamed(Expr::value(Value::SingleQuotedString((*part).to_owned()))));
            function
        }
        "intdiv" if is_scalar && list.args.len() == 2 => {
            let mut operands = take_values(&typed, &mut list.args)?.into_iter().map(nested);
            let Some((left, right)) = operands.next().zip(operands.next()) else { return Ok(None) };
            return Ok(Some(Expr::BinaryOp { left, op: BinaryOperator::DuckIntegerDivide, right }));
        }
        "if" | "multiif" if is_scalar => {
            return case(&typed, take_values(&typed, &mut list.args)?).map(Some);
        }
        "now64" if is_scalar => return Ok(Some(now64(&take_values(&typed, &mut list.args)?))),
        "tostring" if is_scalar && list.args.len() == 1 => {
            let mut value = take_values(&typed, &mut list.args)?.remove(0);
            cast_in_place(&mut value, DataType::Varchar(None));
            return Ok(Some(value));
        }
        _ if name == lower => return Ok(None),
        plain => plain,
    });
    Ok(None)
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

fn now64(arguments: &[Expr]) -> Expr {
    let digits = arguments.first().cloned().unwrap_or(number(3));
    let arguments =
        [call("now", Vec::new()), digits].into_iter().chain(arguments.iter().skip(1).cloned());
    call("todatetime64", arguments.collect())
}

/// Whether `name` is the `1` of `t.1`.
pub(super) fn is_position(name: &Ident) -> bool {
    name.quote_style.is_none() && name.value.starts_with(|first: char| first.is_ascii_digit())
}

/// `root.a.1[2]` as `tupleElement(root.a, 1)[2]`.
fn by_position(mut value: Expr, chain: Vec<AccessExpr>) -> Expr {
    for access in chain {
        value = match (value, access) {
            (tuple, AccessExpr::Dot(Expr::Identifier(name))) if is_position(&name) => {
                call("tupleelement", vec![tuple, Expr::value(Value::Number(name.value, false))])
            }
            (Expr::Identifier(first), AccessExpr::Dot(Expr::Identifier(next))) => {
                Expr::CompoundIdentifier(vec![first, next])
            }
            (Expr::CompoundIdentifier(names), AccessExpr::Dot(Expr::Identifier(next))) => {
                Expr::CompoundIdentifier([names, vec![next]].concat())
            }
            (other, access) => {
                Expr::CompoundFieldAccess { root: Box::new(other), access_chain: vec![access] }
            }
        };
    }
    value
}
