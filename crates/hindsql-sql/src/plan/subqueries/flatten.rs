//! Computing a subquery for all its keys at once.
//!
//! The keys are joined to each part that uses no outer column, and carried up from there: an
//! aggregate also groups by them, a window also partitions by them, and a limit counts within each.
//! The result keeps every column of the subquery, under the same name.

use std::sync::Arc;

use datafusion::common::{Column, DFSchema, not_impl_err};
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::expr::Sort as SortExpr;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, FetchType, Filter, Join, JoinType, Limit,
    LogicalPlan, Operator, SkipType, SubqueryAlias, Union, Window, binary_expr, lit, when,
};

use super::keys::{Keyed, Keys, distinct, join};
use super::{is_correlated, project};

fn values(columns: &[Column]) -> impl Iterator<Item = Expr> {
    columns.iter().cloned().map(Expr::Column)
}

/// `plan` as `values`, named as in `like`, and then the `carried` columns.
fn renamed(
    plan: LogicalPlan,
    values: impl IntoIterator<Item = Expr>,
    like: &DFSchema,
    carried: &[Column],
) -> Result<LogicalPlan> {
    let named = values.into_iter().zip(like.columns()).map(|(value, name)| match value.unalias() {
        same if same.try_as_col() == Some(&name) => same,
        other => other.alias_qualified(name.relation, name.name),
    });
    project(plan, named.chain(self::values(carried)))
}

fn filtered(plan: LogicalPlan, condition: Expr) -> Result<LogicalPlan> {
    Filter::try_new(condition, Arc::new(plan)).map(LogicalPlan::Filter)
}

/// The `columns` that hold the results of `aggregate`, or what each gives for no rows.
pub(super) fn or_when_empty(aggregate: &Aggregate, columns: &[Column]) -> Result<Vec<Expr>> {
    let mut results = Vec::new();
    for ((call, value), field) in
        aggregate.aggr_expr.iter().zip(values(columns)).zip(aggregate.schema.fields())
    {
        let Expr::AggregateFunction(call) = call.clone().unalias_nested().data else {
            return not_impl_err!(
                "{call} cannot stand in a subquery that uses the outer query's columns"
            );
        };
        results.push(match call.func.default_value(field.data_type())? {
            none if none.is_null() => value,
            empty => when(value.clone().is_null(), lit(empty)).otherwise(value)?,
        });
    }
    Ok(results)
}

impl Keys<'_> {
    pub(super) fn flatten(&self, plan: &LogicalPlan) -> Result<Keyed> {
        if !is_correlated(plan) {
            let keys = self.rows()?;
            return Ok(Keyed {
                plan: join((keys.plan, plan.clone()), JoinType::Inner, [])?,
                ..keys
            });
        }
        match plan {
            LogicalPlan::Filter(filter) => {
                let input = self.flatten(&filter.input)?;
                Ok(Keyed {
                    plan: filtered(input.plan, self.bind(filter.predicate.clone(), &input.keys)?)?,
                    ..input
                })
            }
            LogicalPlan::Projection(projection) => {
                let input = self.flatten(&projection.input)?;
                let carried: Vec<_> = input.keys.iter().chain(&input.rank).cloned().collect();
                let values = self.bind_all(&projection.expr, &input.keys)?;
                Ok(Keyed { plan: renamed(input.plan, values, plan.schema(), &carried)?, ..input })
            }
            LogicalPlan::SubqueryAlias(SubqueryAlias { input, alias, .. }) => {
                let Keyed { plan, keys, rank } = self.flatten(input)?;
                let aliased = |column: Column| column.with_relation(alias.clone());
                let plan = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(
                    Arc::new(plan),
                    alias.clone(),
                )?);
                Ok(Keyed {
                    plan,
                    keys: keys.into_iter().map(aliased).collect(),
                    rank: rank.map(aliased),
                })
            }
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let Keyed { plan, keys, .. } = self.flatten(input)?;
                let plan = distinct(project(
                    plan,
                    values(&input.schema().columns()).chain(values(&keys)),
                )?);
                Ok(Keyed { plan, keys, rank: None })
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => {
                let input = self.flatten(&sort.input)?;
                let bind =
                    |by: &SortExpr| Ok(by.with_expr(self.bind(by.expr.clone(), &input.keys)?));
                let order = sort.expr.iter().map(bind).collect::<Result<_>>()?;
                self.ranked(input, order)
            }
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Union(union) => self.union(union),
            _ => not_impl_err!(
                "a subquery with UNNEST, LATERAL, DISTINCT ON or recursion cannot use the outer query's columns; write it as a join"
            ),
        }
    }

    fn bind_all(&self, expressions: &[Expr], keys: &[Column]) -> Result<Vec<Expr>> {
        expressions.iter().map(|expression| self.bind(expression.clone(), keys)).collect()
    }

    fn ranked(&self, Keyed { plan, keys, .. }: Keyed, order: Vec<SortExpr>) -> Result<Keyed> {
        let number = row_number().partition_by(values(&keys).collect());
        let number =
            if order.is_empty() { number.build()? } else { number.order_by(order).build()? };
        let (number, mut rank) = self.names.give([number]);
        Ok(Keyed {
            plan: LogicalPlan::Window(Window::try_new(number, Arc::new(plan))?),
            keys,
            rank: rank.pop(),
        })
    }

    fn limit(&self, limit: &Limit) -> Result<Keyed> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return not_impl_err!(
                "a LIMIT in a subquery that uses the outer query's columns must be a plain number"
            );
        };
        let input = self.flatten(&limit.input)?;
        let input = if input.rank.is_some() { input } else { self.ranked(input, Vec::new())? };
        let rank = || input.rank.clone().map(Expr::Column).unwrap_or_default();
        let last = skip.saturating_add(fetch.unwrap_or(usize::MAX)) as u64;
        let is_taken = rank().gt(lit(skip as u64)).and(rank().lt_eq(lit(last)));
        Ok(Keyed { plan: filtered(input.plan, is_taken)?, ..input })
    }

    pub(super) fn aggregate(&self, aggregate: &Aggregate) -> Result<Keyed> {
        if aggregate.group_expr.iter().any(|group| matches!(group, Expr::GroupingSet(_))) {
            return not_impl_err!(
                "a subquery with ROLLUP, CUBE or GROUPING SETS cannot use the outer query's columns"
            );
        }
        let Keyed { plan, keys, .. } = self.flatten(&aggregate.input)?;
        let (groups, group_names) = self.names.give(self.bind_all(&aggregate.group_expr, &keys)?);
        let (calls, call_names) = self.names.give(self.bind_all(&aggregate.aggr_expr, &keys)?);
        let by = values(&keys).chain(groups).collect();
        let plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(plan), by, calls)?);
        if !group_names.is_empty() {
            let plan = renamed(
                plan,
                values(&group_names).chain(values(&call_names)),
                &aggregate.schema,
                &keys,
            )?;
            return Ok(Keyed { plan, keys, rank: None });
        }

        // Without GROUP BY there is a row even for a key that has none to aggregate.
        let all = self.rows()?;
        let plan = join((all.plan, plan), JoinType::Left, values(&all.keys).zip(keys))?;
        let results = or_when_empty(aggregate, &call_names)?;
        Ok(Keyed { plan: renamed(plan, results, &aggregate.schema, &all.keys)?, ..all })
    }

    fn window(&self, window: &Window) -> Result<Keyed> {
        let Keyed { plan, keys, .. } = self.flatten(&window.input)?;
        let mut calls = Vec::new();
        for call in &window.window_expr {
            let (name, mut call) = (
                call.schema_name().to_string(),
                self.bind(call.clone(), &keys)?.unalias_nested().data,
            );
            if let Expr::WindowFunction(call) = &mut call {
                call.params.partition_by.extend(values(&keys));
            }
            calls.push(call.alias(name));
        }
        Ok(Keyed {
            plan: LogicalPlan::Window(Window::try_new(calls, Arc::new(plan))?),
            keys,
            rank: None,
        })
    }

    fn join(&self, join: &Join) -> Result<Keyed> {
        use JoinType::*;
        // The keys come from the side whose rows are all kept.
        let keeps_left = match join.join_type {
            Inner => is_correlated(&join.left) || !is_correlated(&join.right),
            Left | LeftSemi | LeftAnti | LeftMark => true,
            Right | RightSemi | RightAnti | RightMark => false,
            Full => {
                return not_impl_err!(
                    "a FULL JOIN in a subquery cannot use the outer query's columns"
                );
            }
        };
        let (kept, other) =
            if keeps_left { (&join.left, &join.right) } else { (&join.right, &join.left) };
        let Keyed { plan: kept, keys, .. } = self.flatten(kept)?;
        let mut conditions: Vec<_> = join
            .filter
            .iter()
            .map(|filter| self.bind(filter.clone(), &keys))
            .collect::<Result<_>>()?;
        let other = if is_correlated(other) {
            let other = self.flatten(other)?;
            let same = |(a, b)| binary_expr(a, Operator::IsNotDistinctFrom, b);
            conditions.extend(values(&keys).zip(values(&other.keys)).map(same));
            Arc::new(other.plan)
        } else {
            Arc::clone(other)
        };
        let (left, right) =
            if keeps_left { (Arc::new(kept), other) } else { (other, Arc::new(kept)) };
        let Join { join_type, join_constraint, null_equality, null_aware, .. } = *join;
        let (on, filter) = (join.on.clone(), conjunction(conditions));
        let joined = Join::try_new(
            left,
            right,
            on,
            filter,
            join_type,
            join_constraint,
            null_equality,
            null_aware,
        )?;
        Ok(Keyed { plan: LogicalPlan::Join(joined), keys, rank: None })
    }

    fn union(&self, union: &Union) -> Result<Keyed> {
        let width = union.schema.fields().len();
        let names: Vec<_> = (0..width + self.values.len()).map(|_| self.names.next()).collect();
        let branch = |input: &Arc<LogicalPlan>| {
            let Keyed { plan, keys, .. } = self.flatten(input)?;
            let columns = input.schema().columns().into_iter().chain(keys).zip(&names);
            project(plan, columns.map(|(column, name)| Expr::Column(column).alias(&name.name)))
                .map(Arc::new)
        };
        let branches = union.inputs.iter().map(branch).collect::<Result<_>>()?;
        let plan = LogicalPlan::Union(Union::try_new_with_loose_types(branches)?);
        let (columns, keys) = names.split_at(width);
        Ok(Keyed {
            plan: renamed(plan, values(columns), &union.schema, keys)?,
            keys: keys.to_vec(),
            rank: None,
        })
    }
}
