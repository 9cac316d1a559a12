//! Refusing the clauses that DataFusion parses and then drops, and rewriting the forms that it
//! would read differently from DuckDB.

use std::collections::HashMap;

use datafusion::common::not_impl_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, ExactNumberInfo, Expr, Function, FunctionArguments, Ident,
    JoinOperator, LimitClause, OrderByKind, Query, Select, SelectFlavor, SelectItem, TableFactor,
    TimezoneInfo, Value, VisitMut, VisitorMut,
};

use super::walk::{Step, step, walk};
use super::{calls, conditions, named_values};
use crate::session::dialect;

pub(super) fn prepare(tree: &mut impl VisitMut, session: &SessionState) -> Result<()> {
    named_values::substitute(tree, session)?;
    walk(tree, &mut Clauses { integer_division: dialect(session).integer_division })
}

struct Clauses {
    integer_division: bool,
}

fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Step {
    let present = clauses.into_iter().find(|(present, _)| *present);
    step(present.map_or(Ok(()), |(_, clause)| not_impl_err!("{clause} is not supported")))
}

impl VisitorMut for Clauses {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Step {
        if let Some(fetch) = query.fetch.take_if(|fetch| !fetch.with_ties && !fetch.percent) {
            let (limit, offset) = match query.limit_clause.take() {
                Some(LimitClause::LimitOffset { limit, offset, .. }) => (limit, offset),
                _ => (None, None),
            };
            refuse([(limit.is_some(), "LIMIT together with FETCH")])?;
            let limit =
                fetch.quantity.or_else(|| Some(Expr::value(Value::Number("1".into(), false))));
            query.limit_clause =
                Some(LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
        }
        let order = query.order_by.as_ref();
        refuse([
            (!query.locks.is_empty(), "a locking clause (FOR UPDATE, FOR SHARE)"),
            (query.for_clause.is_some(), "FOR XML, FOR JSON or FOR BROWSE"),
            (query.format_clause.is_some(), "FORMAT"),
            (
                order.is_some_and(|order| {
                    matches!(order.kind, OrderByKind::All(_)) && query.body.as_select().is_none()
                }),
                "ORDER BY ALL here",
            ),
        ])
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Step {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        name_outputs(&mut select.projection);
        if let Some(first) = select.prewhere.take() {
            select.selection = Some(calls::and(select.selection.take(), first));
        }
        select.selection.iter_mut().chain(&mut select.having).for_each(conditions::prepare_whole);
        for join in select.from.iter_mut().flat_map(|table| &mut table.joins) {
            match &join.join_operator {
                JoinOperator::Semi(on) => join.join_operator = JoinOperator::LeftSemi(on.clone()),
                JoinOperator::Anti(on) => join.join_operator = JoinOperator::LeftAnti(on.clone()),
                _ => {}
            }
        }
        refuse([
            (select.into.is_some(), "SELECT INTO (use CREATE TABLE AS)"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (select.exclude.is_some(), "EXCLUDE anywhere but after *"),
            (select.value_table_mode.is_some(), "SELECT AS"),
        ])
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Step {
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. } = factor
        {
            let is_bare = !alias.explicit && alias.name.quote_style.is_none();
            refuse([(is_bare && alias.name.value.eq_ignore_ascii_case("any"), "ANY JOIN")])?;
        }
        match factor {
            TableFactor::Table {
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_hints,
                ..
            } => refuse([
                (sample.is_some(), "TABLESAMPLE"),
                (*with_ordinality, "WITH ORDINALITY"),
                (!index_hints.is_empty(), "a table hint"),
                (!partitions.is_empty(), "PARTITION"),
                (json_path.is_some(), "a path after a table"),
            ]),
            TableFactor::Derived { sample, .. } => refuse([(sample.is_some(), "TABLESAMPLE")]),
            _ => Step::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> Step {
        step(conditions::prepare_parts(expression).and_then(|()| calls::rewrite(expression)))
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> Step {
        let data_type = match expression {
            Expr::BinaryOp { op: op @ BinaryOperator::Divide, .. } if self.integer_division => {
                *op = BinaryOperator::DuckIntegerDivide;
                None
            }
            // DataFusion takes only a tuple that starts with a name or a literal.
            Expr::Tuple(parts) if parts.first().is_some_and(|first| !is_column(first)) => {
                *expression = calls::call("struct", std::mem::take(parts));
                None
            }
            // Other numbers with a point are exact decimals.
            Expr::Value(literal)
                if let Value::Number(digits, _) = &literal.value
                    && digits.contains(['e', 'E']) =>
            {
                literal.value = Value::SingleQuotedString(digits.clone());
                Some(DataType::Double(ExactNumberInfo::None))
            }
            // In nanoseconds it could not be compared with the year 9999.
            Expr::Function(call) if is_now(call) => {
                Some(DataType::Timestamp(None, TimezoneInfo::Tz))
            }
            _ => None,
        };
        if let Some(data_type) = data_type {
            cast_in_place(expression, data_type);
        }
        Step::Continue(())
    }
}

pub(super) fn cast_in_place(expression: &mut Expr, data_type: DataType) {
    let expr = Box::new(std::mem::replace(expression, Expr::value(Value::Null)));
    *expression = Expr::Cast { kind: CastKind::Cast, expr, data_type, array: false, format: None };
}

/// Names each computed column by its SQL, numbering repeats. DataFusion would name a cast after its
/// operand, which then collides with that column.
fn name_outputs(items: &mut [SelectItem]) {
    let mut seen = HashMap::new();
    for item in items {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        let (text, is_named) = match expr {
            Expr::Identifier(name) => (name.value.clone(), true),
            _ if is_column(expr) => (expr.to_string(), true),
            // Its columns are named by what it unnests.
            Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("unnest") => {
                continue;
            }
            _ => (expr.to_string(), false),
        };
        let earlier = *seen.entry(text.to_lowercase()).and_modify(|count| *count += 1).or_insert(0);
        if earlier > 0 || !is_named {
            let name = if earlier > 0 { format!("{text}_{earlier}") } else { text };
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::new(name) };
        }
    }
}

fn is_column(expression: &Expr) -> bool {
    match expression {
        Expr::Nested(inner) => is_column(inner),
        Expr::CompoundIdentifier(names) => !names.iter().any(calls::is_position),
        other => matches!(other, Expr::Identifier(_)),
    }
}

fn is_now(call: &Function) -> bool {
    let takes_nothing =
        !matches!(&call.args, FunctionArguments::List(list) if !list.args.is_empty());
    takes_nothing
        && ["now", "current_timestamp"]
            .iter()
            .any(|now| call.name.to_string().eq_ignore_ascii_case(now))
}
