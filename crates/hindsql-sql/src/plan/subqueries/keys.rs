//! A subquery's keys: the values of the outer columns that it must be computed for.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinConstraint, NullEquality, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Distinct, Expr, Join, JoinType, LogicalPlan};

use super::project;

/// Names for added columns, which no query can use.
#[derive(Default)]
pub(super) struct Names(Cell<usize>);

impl Names {
    pub fn next(&self) -> Column {
        Column::new_unqualified(format!("#subquery{}", self.0.replace(self.0.get() + 1)))
    }

    /// Each of `values` under a new name, and those names.
    pub fn give(&self, values: impl IntoIterator<Item = Expr>) -> (Vec<Expr>, Vec<Column>) {
        let name = |value: Expr| {
            let name = self.next();
            (value.unalias().alias(&name.name), name)
        };
        values.into_iter().map(name).unzip()
    }
}

/// Rows computed for every key at once.
pub(super) struct Keyed {
    pub plan: LogicalPlan,
    /// The columns that say which key a row is for.
    pub keys: Vec<Column>,
    /// A column that numbers each key's rows in the order of an `ORDER BY` below.
    pub rank: Option<Column>,
}

pub(super) struct Keys<'a> {
    pub names: &'a Names,
    /// Over the outer rows.
    pub values: Vec<Expr>,
    /// The same over `source`, whose rows give all that the outer ones do.
    source_values: Vec<Expr>,
    source: LogicalPlan,
}

impl<'a> Keys<'a> {
    pub fn new(outer: &LogicalPlan, values: Vec<Expr>, names: &'a Names) -> Result<Self> {
        let (mut source, mut source_values) = (outer, values.clone());
        // The outer rows are computed again for this, so it must not matter which of them a LIMIT
        // or a tie lets through.
        while can_vary(source)
            && let Some((input, lower)) = below(source, &source_values)?
        {
            (source, source_values) = (input, lower);
        }
        if any_node(source, is_volatile) || source_values.iter().any(Expr::is_volatile) {
            return not_impl_err!(
                "this subquery depends on random values of the outer query; put those in a table first"
            );
        }
        Ok(Self { names, values, source_values, source: source.clone() })
    }

    /// Each key once.
    pub fn rows(&self) -> Result<Keyed> {
        let (values, keys) = self.names.give(self.source_values.clone());
        Ok(Keyed { plan: distinct(project(self.source.clone(), values)?), keys, rank: None })
    }

    /// `expression` with the outer columns read from `keys`.
    pub fn bind(&self, expression: Expr, keys: &[Column]) -> Result<Expr> {
        let bind = |part: Expr| {
            let Expr::OuterReferenceColumn(_, outer) = &part else {
                return Ok(Transformed::no(part));
            };
            Ok(match self.values.iter().position(|value| value.try_as_col() == Some(outer)) {
                Some(at) => Transformed::yes(Expr::Column(keys[at].clone())),
                None => Transformed::no(part),
            })
        };
        Ok(expression.transform_up(bind)?.data)
    }
}

/// An input of `plan` whose rows give all the `values` that its own do, and those over that input.
fn below<'a>(
    plan: &'a LogicalPlan,
    values: &[Expr],
) -> Result<Option<(&'a LogicalPlan, Vec<Expr>)>> {
    use JoinType::*;
    let candidates: Vec<&LogicalPlan> = match plan {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            let input = plan.inputs()[0];
            let sources = match plan {
                LogicalPlan::Projection(projection) => projection.expr.clone(),
                _ => input.schema().columns().into_iter().map(Expr::Column).collect(),
            };
            let lower = |part: Expr| match &part {
                Expr::Column(column) => Ok(Transformed::yes(
                    sources[plan.schema().index_of_column(column)?].clone().unalias(),
                )),
                _ => Ok(Transformed::no(part)),
            };
            let lowered = values.iter().map(|value| Ok(value.clone().transform_up(lower)?.data));
            return Ok(Some((input, lowered.collect::<Result<_>>()?)));
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Window(_) => plan.inputs(),
        LogicalPlan::Distinct(Distinct::All(input)) => vec![input],
        LogicalPlan::Join(Join { left, right, join_type: Inner, .. }) => vec![left, right],
        LogicalPlan::Join(Join { left, join_type: Left | LeftSemi | LeftAnti, .. }) => vec![left],
        LogicalPlan::Join(Join { right, join_type: Right | RightSemi | RightAnti, .. }) => {
            vec![right]
        }
        _ => Vec::new(),
    };
    let has_all = |input: &&LogicalPlan| {
        values.iter().flat_map(Expr::column_refs).all(|column| input.schema().has_column(column))
    };
    Ok(candidates.into_iter().find(has_all).map(|input| (input, values.to_vec())))
}

pub(in crate::plan) fn any_node(plan: &LogicalPlan, test: fn(&LogicalPlan) -> bool) -> bool {
    let stop_at = |node: &LogicalPlan| {
        Ok(if test(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    };
    matches!(plan.apply_with_subqueries(stop_at), Ok(TreeNodeRecursion::Stop))
}

pub(in crate::plan) fn is_volatile(node: &LogicalPlan) -> bool {
    node.expressions().iter().any(Expr::is_volatile)
}

/// Whether running `plan` twice could give different rows.
pub(in crate::plan) fn can_vary(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Aggregate, Limit, Window};
    any_node(plan, |node| {
        matches!(node, Limit(_) | Window(_) | Aggregate(_) | LogicalPlan::Distinct(Distinct::On(_)))
            || is_volatile(node)
    })
}

/// The columns of enclosing queries that `plan` uses. Subqueries left inside it use only its own.
pub(super) fn outer_columns(plan: &LogicalPlan) -> BTreeSet<Column> {
    let mut found = BTreeSet::new();
    let mut note = |part: &Expr| {
        if let Expr::OuterReferenceColumn(_, column) = part {
            found.insert(column.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    let _ = plan.apply(|node| node.apply_expressions(|expression| expression.apply(&mut note)));
    found
}

pub(super) fn distinct(plan: LogicalPlan) -> LogicalPlan {
    LogicalPlan::Distinct(Distinct::All(Arc::new(plan)))
}

/// A join on which NULL equals NULL, as keys need.
pub(super) fn join(
    (left, right): (LogicalPlan, LogicalPlan),
    kind: JoinType,
    on: impl IntoIterator<Item = (Expr, Column)>,
) -> Result<LogicalPlan> {
    let on: Vec<_> = on.into_iter().map(|(value, column)| (value, Expr::Column(column))).collect();
    // The optimizer adds the conditions above a cross join to it, which must not inherit that.
    let nulls =
        if on.is_empty() { NullEquality::NullEqualsNothing } else { NullEquality::NullEqualsNull };
    Join::try_new(Arc::new(left), Arc::new(right), on, None, kind, JoinConstraint::On, nulls, false)
        .map(LogicalPlan::Join)
}
