//! Expressions that DataFusion would misread or refuse, rewritten as calls of our functions.

use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, BinaryOperator, CastKind, CeilFloorKind, DataType, DateTimeField, ExactNumberInfo,
    Expr, Ident, Subscript, UnaryOperator, Value,
};

use crate::parse::syntax::{binary, call, cast_in_place, nested, number, take, text};

/// Whether `name` is the `1` of `t.1`.
pub(super) fn is_position(name: &Ident) -> bool {
    name.quote_style.is_none() && name.value.starts_with(|first: char| first.is_ascii_digit())
}

fn minus_one() -> Expr {
    Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(number(1)) }
}

fn is_literal(value: &Expr) -> bool {
    match value {
        Expr::UnaryOp { expr, .. } => matches!(**expr, Expr::Value(_)),
        other => matches!(other, Expr::Value(_)),
    }
}

/// Rewrites the outermost form of `expression`.
pub(super) fn rewrite(expression: &mut Expr, integer_division: bool) -> Result<()> {
    use BinaryOperator::*;
    *expression = match expression {
        Expr::CompoundIdentifier(names) if names.iter().any(is_position) => {
            let mut names = std::mem::take(names).into_iter().map(Expr::Identifier);
            let Some(root) = names.next() else { return Ok(()) };
            names.map(AccessExpr::Dot).try_fold(root, access)?
        }
        Expr::CompoundFieldAccess { root, access_chain } => {
            std::mem::take(access_chain).into_iter().try_fold(take(root), access)?
        }
        Expr::BinaryOp { left, op, right } => {
            let name = match op {
                Divide if integer_division => "#//",
                Divide => "#/",
                DuckIntegerDivide => "#//",
                BitwiseXor => "power",
                PGBitwiseShiftLeft => "#<<",
                Arrow => "json_extract",
                LongArrow => "json_extract_string",
                PGStartsWith => "starts_with",
                PGRegexMatch => "regexp_matches",
                AtArrow => "list_has_all",
                ArrowAt => {
                    std::mem::swap(left, right);
                    "list_has_all"
                }
                _ => return Ok(()),
            };
            call(name, vec![take(left), take(right)])
        }
        Expr::UnaryOp { op: UnaryOperator::Minus, expr }
            if !matches!(**expr, Expr::Value(_) | Expr::Interval(_)) =>
        {
            call("#-", vec![take(expr)])
        }
        Expr::UnaryOp { op: UnaryOperator::Plus, expr } => *nested(take(expr)),
        Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr } => {
            call("xor", vec![take(expr), minus_one()])
        }
        Expr::Cast { kind, expr, data_type: DataType::JSON | DataType::JSONB, .. } => call(
            if *kind == CastKind::TryCast { "#try_as_json" } else { "#as_json" },
            vec![take(expr)],
        ),
        Expr::Cast {
            kind: CastKind::Cast | CastKind::DoubleColon,
            expr,
            data_type: DataType::Uuid,
            ..
        } => call("touuid", vec![take(expr)]),
        Expr::TypedString(literal)
            if matches!(literal.data_type, DataType::JSON | DataType::Uuid) =>
        {
            let name = if literal.data_type == DataType::JSON { "#as_json" } else { "touuid" };
            call(name, vec![Expr::Value(literal.value.clone())])
        }
        Expr::Interval(interval) if interval.leading_field == Some(DateTimeField::Quarter) => {
            interval.leading_field = Some(DateTimeField::Month);
            let count = std::mem::replace(&mut *interval.value, number(3));
            call("#repeat", vec![take(expression), count])
        }
        Expr::Interval(interval)
            if interval.leading_field.is_some() && !is_literal(&interval.value) =>
        {
            let mut count = std::mem::replace(&mut *interval.value, number(1));
            if !interval
                .leading_field
                .as_ref()
                .is_some_and(|unit| unit.to_string().contains("SECOND"))
            {
                count = call("trunc", vec![count]);
            }
            call("#repeat", vec![take(expression), count])
        }
        // In a window's frame, DataFusion takes the count only as text.
        Expr::Interval(interval)
            if interval.leading_field.is_some()
                && let Expr::Value(count) = &*interval.value
                && let Value::Number(digits, _) = &count.value =>
        {
            *interval.value = text(digits);
            return Ok(());
        }
        Expr::Interval(interval)
            if interval.leading_field.is_none() && is_beyond_arrow(&interval.value) =>
        {
            let mut span = take(&mut interval.value);
            cast_in_place(&mut span, DataType::Interval { fields: None, precision: None });
            span
        }
        Expr::AnyOp { left, compare_op, right, .. } if !matches!(**right, Expr::Subquery(_)) => {
            for_any(take(left), compare_op, take(right))?
        }
        // It holds for all items if its opposite holds for none.
        Expr::AllOp { left, compare_op, right } if !matches!(**right, Expr::Subquery(_)) => {
            let pairs = [(Eq, NotEq), (NotEq, Eq), (Lt, GtEq), (GtEq, Lt), (Gt, LtEq), (LtEq, Gt)];
            let opposite = pairs.iter().find(|(own, _)| own == compare_op);
            let any =
                for_any(take(left), opposite.map_or(compare_op, |pair| &pair.1), take(right))?;
            Expr::UnaryOp { op: UnaryOperator::Not, expr: nested(any) }
        }
        Expr::AtTimeZone { timestamp, time_zone } => {
            call("timezone", vec![take(time_zone), take(timestamp)])
        }
        Expr::Extract { field, expr, .. } => {
            call("date_part", vec![text(field.to_string()), take(expr)])
        }
        Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            call("ceil", vec![take(expr)])
        }
        Expr::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            call("floor", vec![take(expr)])
        }
        Expr::Substring { expr, substring_from, substring_for, .. } => {
            let start = substring_from.take().map_or(number(1), |start| *start);
            call(
                "substr",
                [take(expr), start].into_iter().chain(substring_for.take().map(|n| *n)).collect(),
            )
        }
        Expr::Position { expr, r#in } => call("strpos", vec![take(r#in), take(expr)]),
        Expr::Array(list) => call("make_array", std::mem::take(&mut list.elem)),
        Expr::InList { list, negated, .. } if list.is_empty() => {
            Expr::value(Value::Boolean(*negated))
        }
        Expr::SimilarTo { negated, expr, pattern, escape_char: None } => {
            let found = call("regexp_full_match", vec![take(expr), take(pattern)]);
            binary(found, Eq, Expr::value(Value::Boolean(!*negated)))
        }
        Expr::Like { pattern, escape_char, .. } | Expr::ILike { pattern, escape_char, .. } => {
            let is_plain =
                matches!(&**pattern, Expr::Value(literal) if !literal.to_string().contains('\\'));
            if !is_plain || escape_char.is_some() {
                let escape = escape_char.take().map_or(text(""), Expr::Value);
                **pattern = call("#like_pattern", vec![take(pattern), escape]);
            }
            return Ok(());
        }
        // Other numbers with a point are exact decimals.
        Expr::Value(literal)
            if let Value::Number(digits, _) = &literal.value
                && digits.contains(['e', 'E']) =>
        {
            let mut double = text(digits.replace('_', ""));
            cast_in_place(&mut double, DataType::Double(ExactNumberInfo::None));
            double
        }
        Expr::Trim { trim_characters: Some(sets), .. } if sets.len() > 1 => {
            return not_impl_err!("trim takes its characters as one text");
        }
        Expr::Collate { .. } => {
            return not_impl_err!("COLLATE is not supported; compare lower(text)");
        }
        Expr::SimilarTo { .. }
        | Expr::RLike { .. }
        | Expr::Convert { .. }
        | Expr::IsNormalized { .. }
        | Expr::InUnnest { .. }
        | Expr::JsonAccess { .. }
        | Expr::MemberOf(_)
        | Expr::Prefixed { .. } => return not_impl_err!("{expression} is not supported"),
        _ => return Ok(()),
    };
    Ok(())
}

/// Whether the text of an interval has a clock or quarters.
fn is_beyond_arrow(span: &Expr) -> bool {
    let span = span.to_string().to_lowercase();
    span.contains(':') || span.contains("quarter")
}

/// `value operator ANY (list)`.
fn for_any(value: Expr, operator: &BinaryOperator, list: Expr) -> Result<Expr> {
    use BinaryOperator::*;
    Ok(match (operator, list) {
        // This one can skip files.
        (Eq, Expr::Array(list)) if !list.elem.is_empty() => {
            Expr::InList { expr: nested(value), list: list.elem, negated: false }
        }
        (Eq | NotEq | Lt | LtEq | Gt | GtEq, list) => {
            call("#any", vec![list, value, text(operator.to_string())])
        }
        _ => return not_impl_err!("ANY and ALL take =, <>, <, <=, > or >="),
    })
}

/// DataFusion gives a `CASE` the type of its first result, so text in quotes there is marked as
/// having none, if another result may have one.
pub(super) fn untype_text(case: &mut Expr) {
    let Expr::Case { conditions, else_result, .. } = case else { return };
    let results = conditions.iter_mut().map(|each| &mut each.result);
    let mut texts = Vec::new();
    for result in results.chain(else_result.as_deref_mut()) {
        while let Expr::Nested(inner) = result {
            *result = take(inner);
        }
        match result {
            Expr::Value(literal) if literal.value == Value::Null => {}
            Expr::Value(literal) if matches!(literal.value, Value::SingleQuotedString(_)) => {
                texts.push(result)
            }
            _ => {
                return texts
                    .into_iter()
                    .for_each(|text| *text = call("#untyped", vec![take(text)]));
            }
        }
    }
}

/// `value.name`, `value.1`, `value[index]` or `value[first:last]`.
fn access(value: Expr, step: AccessExpr) -> Result<Expr> {
    Ok(match (value, step) {
        (tuple, AccessExpr::Dot(Expr::Identifier(name))) if is_position(&name) => {
            call("tupleelement", vec![tuple, Expr::value(Value::Number(name.value, false))])
        }
        (Expr::Identifier(first), AccessExpr::Dot(Expr::Identifier(next))) => {
            Expr::CompoundIdentifier(vec![first, next])
        }
        (Expr::CompoundIdentifier(names), AccessExpr::Dot(Expr::Identifier(next))) => {
            Expr::CompoundIdentifier([names, vec![next]].concat())
        }
        (value, AccessExpr::Dot(Expr::Identifier(name))) => {
            call("list_extract", vec![value, text(name.value)])
        }
        (value, AccessExpr::Subscript(Subscript::Index { index })) => {
            call("list_extract", vec![value, index])
        }
        (value, AccessExpr::Subscript(Subscript::Slice { lower_bound, upper_bound, stride })) => {
            let bounds =
                [value, lower_bound.unwrap_or(number(1)), upper_bound.unwrap_or(minus_one())];
            call("list_slice", bounds.into_iter().chain(stride).collect())
        }
        (_, AccessExpr::Dot(other)) => {
            return not_impl_err!("a dot takes a field's name, not {other}");
        }
    })
}
