//! Refusing the clauses that DataFusion parses and then drops, and rewriting the forms that it
//! would read differently from DuckDB.

use datafusion::common::{not_impl_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::ast::{
    CastKind, Expr, GroupByExpr, JoinConstraint, JoinOperator, LimitClause, Query, Select,
    SelectFlavor, SelectItem, SetExpr, TableFactor, Value, VisitMut, VisitorMut,
};

use super::walk::{Step, for_each_expression, for_own_expressions, step, walk};
use super::{calls, conditions, forms, lateral, named_values, scopes, windows};
use crate::parse::syntax::{and, call, last_name, mark, take, text};
use crate::session::dialect;
use crate::text::type_name;

pub(super) fn prepare(tree: &mut impl VisitMut, session: &SessionState) -> Result<()> {
    super::cost::check(tree)?;
    named_values::substitute(tree, session)?;
    walk(tree, &mut Clauses { session, integer_division: dialect(session).integer_division })
}

struct Clauses<'a> {
    session: &'a SessionState,
    integer_division: bool,
}

fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Step {
    let present = clauses.into_iter().find(|(present, _)| *present);
    step(present.map_or(Ok(()), |(_, clause)| not_impl_err!("{clause} is not supported")))
}

impl VisitorMut for Clauses<'_> {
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
        let mut has_subquery = false;
        step(for_each_expression(&mut query.limit_clause, |part| {
            has_subquery |= matches!(part, Expr::Subquery(_))
        }))?;
        if let (SetExpr::Select(select), Some(order)) = (&*query.body, &mut query.order_by) {
            step(windows::spell_out(order, &select.named_window))?;
        }
        refuse([
            (has_subquery, "a subquery in LIMIT or OFFSET"),
            (!query.locks.is_empty(), "a locking clause (FOR UPDATE, FOR SHARE)"),
            (query.for_clause.is_some(), "FOR XML, FOR JSON or FOR BROWSE"),
            (query.format_clause.is_some(), "FORMAT"),
            (
                query.with.iter().flat_map(|with| &with.cte_tables).any(|cte| cte.from.is_some()),
                "FROM after a WITH query",
            ),
        ])
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> Step {
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        name_outputs(&mut select.projection);
        step(lateral::prepare(&mut select.from))?;
        let named = std::mem::take(&mut select.named_window);
        step(windows::spell_out(&mut select.projection, &named))?;
        step(windows::spell_out(&mut select.qualify, &named))?;
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            let parts = |key| if let Expr::Tuple(parts) = key { parts } else { vec![key] };
            *keys = std::mem::take(keys).into_iter().flat_map(parts).collect();
        }
        if let Some(first) = select.prewhere.take() {
            select.selection = Some(and(select.selection.take(), first));
        }
        select.selection.iter_mut().chain(&mut select.having).for_each(conditions::prepare_whole);
        for join in select.from.iter_mut().flat_map(|table| &mut table.joins) {
            match &join.join_operator {
                JoinOperator::Semi(on) => join.join_operator = JoinOperator::LeftSemi(on.clone()),
                JoinOperator::Anti(on) => join.join_operator = JoinOperator::LeftAnti(on.clone()),
                JoinOperator::CrossJoin(_) => continue,
                _ => {}
            }
            if let Some((JoinConstraint::None, _)) = scopes::constraint(&mut join.join_operator) {
                return step(plan_err!(
                    "a JOIN needs ON or USING; for every pair of rows, write CROSS JOIN"
                ));
            }
        }
        refuse([
            (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
            (
                matches!(&select.group_by, GroupByExpr::All(more) | GroupByExpr::Expressions(_, more) if !more.is_empty()),
                "WITH after GROUP BY",
            ),
            (select.into.is_some(), "SELECT INTO (use CREATE TABLE AS)"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (select.exclude.is_some(), "EXCLUDE anywhere but after *"),
            (select.value_table_mode.is_some(), "SELECT AS"),
        ])
    }

    fn post_visit_query(&mut self, query: &mut Query) -> Step {
        step(name_casts(&mut query.order_by))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Step {
        step(name_casts(&mut select.projection))?;
        step(name_casts(&mut select.group_by))?;
        step(name_casts(&mut select.having).and_then(|()| name_casts(&mut select.qualify)))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Step {
        step(scopes::pivot_as_select(factor))?;
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. } = factor
        {
            let is_bare = |word| {
                !alias.explicit
                    && alias.name.quote_style.is_none()
                    && alias.name.value.eq_ignore_ascii_case(word)
            };
            refuse([
                (is_bare("any"), "ANY JOIN"),
                (is_bare("positional") || is_bare("paste"), "a join by position"),
                (
                    alias.at.is_some()
                        || alias.columns.iter().any(|column| column.data_type.is_some()),
                    "a type in a table's alias",
                ),
            ])?;
        }
        match factor {
            TableFactor::Table {
                name,
                args,
                with_ordinality,
                partitions,
                json_path,
                index_hints,
                ..
            } => refuse([
                (
                    *with_ordinality && !scopes::SERIES.contains(&last_name(name).as_str()),
                    "WITH ORDINALITY here",
                ),
                (
                    args.as_ref().is_some_and(|given| given.settings.is_some()),
                    "SETTINGS in a table function",
                ),
                (!index_hints.is_empty(), "a table hint"),
                (!partitions.is_empty(), "PARTITION"),
                (json_path.is_some(), "a path after a table"),
            ]),
            TableFactor::Function { name, .. } => refuse([(
                !scopes::SERIES.contains(&last_name(name).as_str()),
                "LATERAL before this function",
            )]),
            TableFactor::Derived { .. } | TableFactor::NestedJoin { .. } => Step::Continue(()),
            other => step(not_impl_err!("{other} is not supported")),
        }
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> Step {
        step(conditions::prepare_parts(expression))?;
        step(forms::rewrite(expression, self.integer_division))?;
        step(calls::expand(expression, self.session))
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> Step {
        match expression {
            // DataFusion takes only a tuple that starts with a name or a literal.
            Expr::Tuple(parts) if parts.first().is_some_and(|first| !is_column(first)) => {
                *expression = call("struct", std::mem::take(parts));
            }
            Expr::Case { .. } => forms::untype_text(expression),
            Expr::Function(function) if last_name(&function.name) != "#sample" => {
                return step(calls::check(function, self.session));
            }
            _ => {}
        }
        Step::Continue(())
    }
}

/// The marks of the forms whose SQL is no longer what was typed. All are in subqueries.
const RESPELT_FORMS: [&str; 6] =
    ["[#sample]", "[#pivot]", "[#unpivot]", "[#describe]", "[#summarize]", "[#materialized]"];

/// Names each computed column by its SQL. DataFusion would name a cast after its operand, which
/// then collides with that column.
fn name_outputs(items: &mut [SelectItem]) {
    for item in items {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        if !is_column(expr) {
            let sql = expr.to_string();
            let is_respelt = RESPELT_FORMS.iter().any(|form| sql.contains(form));
            let alias = mark(if is_respelt { "subquery".to_owned() } else { sql });
            *item = SelectItem::ExprWithAlias { expr: take(expr), alias };
        }
    }
}

/// Puts each cast's type in its name. DataFusion tells a query's keys and aggregates apart by their
/// names, which leave casts out, so `sum(x)` would collide with `sum(x::DOUBLE)`.
fn name_casts(clause: &mut impl VisitMut) -> Result<()> {
    for_own_expressions(clause, |part| {
        if let Expr::Cast { kind, expr, data_type, .. } = part
            && !matches!(**expr, Expr::Value(_))
        {
            let tries = if *kind == CastKind::TryCast { "TRY " } else { "" };
            let name = format!("{tries}{}", type_name(&super::data_type(data_type)?));
            *part = call("#typed", vec![take(part), text(name)]);
        }
        Ok(())
    })
}

fn is_column(expression: &Expr) -> bool {
    match expression {
        Expr::Nested(inner) => is_column(inner),
        Expr::CompoundIdentifier(names) => !names.iter().any(forms::is_position),
        other => matches!(other, Expr::Identifier(_)),
    }
}
