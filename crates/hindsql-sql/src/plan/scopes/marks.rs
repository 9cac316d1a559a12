//! Wrapping the queries that [`Scopes`](super::Scopes) must plan. The rest are left as they are.

use std::collections::HashSet;

use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, GroupByExpr, JoinConstraint, OrderBy, OrderByKind, Query, Select, SelectItem,
    SetExpr, SetOperator, SetQuantifier, TableFactor, TableWithJoins, Values, VisitorMut,
};

use super::from::constraint;
use super::series::Series;
use super::stars::given_name;
use crate::parse::syntax::{
    all_of, balanced, derived, is_mark, last_name, mark, query_of, table_alias,
};
use crate::plan::walk::{Step, for_each_expression, step};

pub(super) const SELECT: &str = "#select";
pub(super) const SET: &str = "#set";
const VALUES: &str = "#values";

pub(in crate::plan) struct Marker {
    /// Whether `VALUES` fill a table, and so need no names.
    pub fill_a_table: bool,
    /// Whether some table has a column that `*` must leave out.
    pub hides_columns: bool,
}

pub(super) fn nothing() -> SetExpr {
    SetExpr::Values(Values { explicit_row: false, value_keyword: false, rows: Vec::new() })
}

fn wrap(body: &mut SetExpr, kind: &str, complete: impl FnOnce(&mut Query)) {
    let mut inner = query_of(std::mem::replace(body, nothing()));
    complete(&mut inner);
    *body = all_of(derived(inner, Some(table_alias(mark(kind)))));
}

impl VisitorMut for Marker {
    type Break = DataFusionError;

    fn post_visit_query(&mut self, query: &mut Query) -> Step {
        step(self.query(query))
    }
}

impl Marker {
    fn query(&self, query: &mut Query) -> Result<()> {
        let orders_all = matches!(query.order_by, Some(OrderBy { kind: OrderByKind::All(_), .. }));
        if query.body.as_select().is_none() {
            self.body(&mut query.body)?;
            if !orders_all {
                return Ok(());
            }
            *query.body =
                all_of(derived(query_of(std::mem::replace(&mut query.body, nothing())), None));
        }
        if let SetExpr::Select(select) = &mut *query.body
            && (orders_all || self.hides_columns || needs_scope(select, &mut query.order_by)?)
        {
            wrap(&mut query.body, SELECT, |inner| {
                (inner.order_by, inner.limit_clause) =
                    (query.order_by.take(), query.limit_clause.take());
            });
        }
        Ok(())
    }

    fn body(&self, body: &mut SetExpr) -> Result<()> {
        match body {
            SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, .. } => {
                let quantifier = *set_quantifier;
                let mut branches = union_branches(std::mem::replace(body, nothing()), quantifier);
                branches.iter_mut().try_for_each(|branch| self.body(branch))?;
                *body = union_of(branches, quantifier);
            }
            SetExpr::SetOperation { left, right, .. } => {
                self.body(left).and_then(|()| self.body(right))?;
                wrap(body, SET, |_| {});
            }
            SetExpr::Values(_) if !self.fill_a_table => wrap(body, VALUES, |_| {}),
            SetExpr::Select(select) => {
                let is_marked = self.hides_columns || needs_scope(select, &mut None)?;
                if is_marked {
                    wrap(body, SELECT, |_| {});
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// The branches of a chain of one kind of `UNION`, left to right.
fn union_branches(mut chain: SetExpr, kind: SetQuantifier) -> Vec<SetExpr> {
    let mut branches = Vec::new();
    loop {
        match chain {
            SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, left, right }
                if set_quantifier == kind =>
            {
                branches.push(*right);
                chain = *left;
            }
            first => return [first].into_iter().chain(branches.into_iter().rev()).collect(),
        }
    }
}

/// A shallow tree. The last branch stays apart, as a recursive query needs.
fn union_of(mut branches: Vec<SetExpr>, set_quantifier: SetQuantifier) -> SetExpr {
    let union = |left, right| SetExpr::SetOperation {
        op: SetOperator::Union,
        set_quantifier,
        left: Box::new(left),
        right: Box::new(right),
    };
    let last = branches.pop().unwrap_or_else(nothing);
    match balanced(branches, &union) {
        Some(others) => union(others, last),
        None => last,
    }
}

fn has_special_join(table: &mut TableWithJoins, is_first: bool) -> bool {
    let is_special = |factor: &mut TableFactor, is_first: bool| match factor {
        TableFactor::NestedJoin { table_with_joins, .. } => {
            has_special_join(table_with_joins, true)
        }
        TableFactor::Table { name, .. } if last_name(name) == "#sample" => true,
        TableFactor::Derived { lateral, .. } => *lateral,
        other => !is_first && Series::of(other).is_some(),
    };
    is_special(&mut table.relation, is_first)
        || table.joins.iter_mut().any(|join| {
            let shares = matches!(
                constraint(&mut join.join_operator),
                Some((JoinConstraint::Using(_) | JoinConstraint::Natural, _))
            );
            shares || join.global || is_special(&mut join.relation, false)
        })
}

fn needs_scope(select: &mut Select, order: &mut Option<OrderBy>) -> Result<bool> {
    let has_one_table = matches!(&select.from[..], [only] if only.joins.is_empty() && !matches!(only.relation, TableFactor::NestedJoin { .. }));
    let is_plain_star = |item: &SelectItem| {
        has_one_table
            && select.projection.len() == 1
            && *item == SelectItem::Wildcard(Default::default())
    };
    let (mut names, mut aliases) = (HashSet::new(), HashSet::new());
    for item in &select.projection {
        let is_special = match item {
            SelectItem::UnnamedExpr(Expr::Identifier(name)) => is_mark(name),
            SelectItem::UnnamedExpr(_) => false,
            SelectItem::ExprWithAlias { alias, .. } => {
                aliases.extend((!is_mark(alias)).then(|| alias.value.clone()));
                false
            }
            star => !is_plain_star(star),
        };
        if is_special
            || given_name(item).is_some_and(|name| !names.insert(name.value.to_lowercase()))
        {
            return Ok(true);
        }
    }
    let mut tables = select.from.iter_mut().enumerate();
    if matches!(select.group_by, GroupByExpr::All(_))
        || matches!(select.distinct, Some(Distinct::On(_)))
        || select.distinct.is_some() && order.is_some()
        || tables.any(|(at, table)| has_special_join(table, at == 0))
    {
        return Ok(true);
    }

    let mut found = false;
    let mut look = |value: &mut Expr, own: Option<&String>| {
        for_each_expression(value, |part| {
            found |= match part {
                Expr::Identifier(name) => aliases.contains(&name.value) && own != Some(&name.value),
                Expr::Function(call) => {
                    ["columns", "unnest"].contains(&last_name(&call.name).as_str())
                }
                _ => false,
            };
        })
    };
    for item in &mut select.projection {
        match item {
            SelectItem::ExprWithAlias { expr, alias } => look(expr, Some(&alias.value))?,
            SelectItem::UnnamedExpr(expr) => look(expr, None)?,
            _ => {}
        }
    }
    let groups = if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
        &mut keys[..]
    } else {
        &mut []
    };
    let keys = match order {
        Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) => &mut keys[..],
        _ => &mut [],
    };
    let keys =
        keys.iter_mut().map(|key| &mut key.expr).filter(|key| !matches!(key, Expr::Identifier(_)));
    let conditions = [&mut select.selection, &mut select.having, &mut select.qualify];
    conditions
        .into_iter()
        .flatten()
        .chain(groups)
        .chain(keys)
        .try_for_each(|value| look(value, None))?;
    Ok(found)
}
