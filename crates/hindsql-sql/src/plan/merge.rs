//! The query that feeds `MERGE`: one of [`changes`](super::changes) for each `WHEN`, over a join if
//! that is about matched rows and an anti-join if not, so each sees just the columns that it should.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{ScalarValue, not_impl_err, plan_err};
use datafusion::datasource::{MemTable, ViewTable};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, LogicalPlanBuilder, Union, ident, lit};
use datafusion::physical_plan::collect_partitioned;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Join, JoinConstraint, JoinOperator, TableWithJoins,
};
use futures::future::BoxFuture;
use hindsql_store::{TableSchema, physical_plan, same_name};

use super::FrontEnd;
use super::insert::{check_width, find_all, is_default};
use super::subqueries::can_vary;
use crate::Merge;
use crate::functions::IN_PLACE;
use crate::parse::syntax::{self, alone, and};
use crate::parse::{Assigned, MergeAction, MergeCase, MergeClause};

use super::changes::{Changed, Selection, TARGET, column_of, columns, select, table};

const SOURCE: &str = "#source";

impl Changed {
    fn nulls<'a>(&self, names: impl Iterator<Item = &'a String>) -> Result<Vec<Expr>> {
        names
            .map(|name| {
                Ok(lit(ScalarValue::try_new_null(self.schema().require(name)?.data_type())?))
            })
            .collect()
    }
}

impl FrontEnd<'_> {
    /// The changes of `MERGE INTO target`.
    pub fn merged_rows<'a>(
        &'a self,
        target: &'a Changed,
        merge: Merge,
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move {
            let mut source = select(Vec::new(), vec![alone(*merge.source)], None)?;
            source.with.clone_from(&target.with);
            let source = self.query(source).await?;
            let qualifier = source.schema().iter().find_map(|(table, _)| table);
            let alias = qualifier.map_or(SOURCE, |table| table.table()).to_owned();
            if same_name(&alias, &target.alias) {
                return plan_err!(
                    "the target and the source of a MERGE are both named {alias}; give one an alias"
                );
            }
            let names: Vec<_> =
                source.schema().fields().iter().map(|field| field.name().clone()).collect();
            let mut whole = target.selection(Vec::new(), None);
            whole.tables.push((SOURCE, self.repeatable(source).await?));
            let equal = |name: &String| ast::Expr::BinaryOp {
                left: Box::new(column_of(&target.alias, name)),
                op: BinaryOperator::Eq,
                right: Box::new(column_of(&alias, name)),
            };
            let on = merge
                .using
                .iter()
                .map(equal)
                .fold(merge.on.map(|on| *on), |all, one| Some(and(all, one)));
            let on = on.map_or(JoinConstraint::None, JoinConstraint::On);

            let mut branches = Vec::new();
            for (position, clause) in merge.clauses.iter().enumerate() {
                let (own, other) = (table(TARGET, &target.alias), table(SOURCE, &alias));
                let (relation, joined, join_operator) = match clause.case {
                    MergeCase::Matched => (other, own, JoinOperator::Inner(on.clone())),
                    MergeCase::OnlyInSource => (other, own, JoinOperator::LeftAnti(on.clone())),
                    MergeCase::OnlyInTarget => (own, other, JoinOperator::LeftAnti(on.clone())),
                };
                let joins = vec![Join { relation: joined, global: false, join_operator }];
                let (from, filter) = (
                    vec![TableWithJoins { relation, joins }],
                    self.is_taken(&merge.clauses[..=position])?,
                );
                let selection = Selection { from, filter, ..whole.clone() };
                let listed =
                    |assigned: &Assigned| assignments(assigned, target.schema(), (&alias, &names));
                branches.push(Arc::new(match &clause.action {
                    MergeAction::Nothing => continue,
                    MergeAction::Update(assigned) => {
                        self.updates(target, listed(assigned)?, selection).await?
                    }
                    MergeAction::Insert(assigned) => {
                        self.inserts(target, listed(assigned)?, selection).await?
                    }
                    MergeAction::Delete => {
                        let all = target.schema().columns().iter().map(|column| &column.name);
                        self.deletes(
                            target,
                            target.nulls(all.chain(&target.old_columns))?,
                            selection,
                        )
                        .await?
                    }
                }));
            }
            match branches.len() {
                1 => Ok(Arc::unwrap_or_clone(branches.remove(0))),
                _ => Ok(LogicalPlan::Union(Union::try_new(branches)?)),
            }
        })
    }

    /// The condition under which the last of `clauses` is the first of its kind to apply.
    fn is_taken(&self, clauses: &[MergeClause]) -> Result<Option<ast::Expr>> {
        let kind = clauses.last().map(|last| last.case);
        let rivals: Vec<_> = clauses.iter().filter(|clause| Some(clause.case) == kind).collect();
        if let [MergeClause { condition: None, .. }] = rivals[..] {
            return Ok(None);
        }
        let mut choices = Vec::new();
        for (number, clause) in (1..).zip(&rivals) {
            let condition = clause.condition.clone();
            match &condition {
                _ if number == rivals.len() => {}
                None => {
                    return plan_err!(
                        "WHEN clause {} can never apply: an earlier one of its kind has no condition",
                        clauses.len()
                    );
                }
                Some(earlier)
                    if super::calls::is_volatile(
                        earlier,
                        super::calls::volatility(self.session),
                    )? =>
                {
                    return not_impl_err!(
                        "only the last WHEN of a kind can have a random condition; compute it in the source"
                    );
                }
                Some(_) => {}
            }
            choices.extend([
                condition.unwrap_or(ast::Expr::value(ast::Value::Boolean(true))),
                syntax::number(number),
            ]);
        }
        // Evaluated after the join and in order, so that a condition sees only the rows that reach it.
        choices.push(syntax::number(0));
        let left = Box::new(syntax::call(IN_PLACE, vec![syntax::call("multiif", choices)]));
        Ok(Some(ast::Expr::BinaryOp {
            left,
            op: BinaryOperator::Eq,
            right: Box::new(syntax::number(rivals.len())),
        }))
    }

    /// `rows` as a table that gives the same rows each time that it is read.
    async fn repeatable(&self, rows: LogicalPlan) -> Result<Arc<dyn TableProvider>> {
        if !can_vary(&rows) {
            return Ok(Arc::new(ViewTable::new(rows, None)));
        }
        let plan = physical_plan(self.session, &rows).await?;
        let (schema, batches) =
            (plan.schema(), collect_partitioned(plan, self.session.task_ctx()).await?);
        Ok(Arc::new(MemTable::try_new(schema, batches)?))
    }

    async fn inserts(
        &self,
        target: &Changed,
        mut assignments: Vec<(String, ast::Expr)>,
        selection: Selection,
    ) -> Result<LogicalPlan> {
        assignments.retain(|(_, value)| !is_default(value));
        let (names, values): (Vec<_>, Vec<_>) = assignments.into_iter().unzip();
        let filled = find_all(target.schema(), &names)?;
        let rows =
            self.with_defaults(target.schema(), &filled, self.selected(values, selection).await?)?;
        let values = [columns(&rows), target.nulls(target.old_columns.iter())?].concat();
        self.as_changes(rows, (lit(ScalarValue::UInt64(None)), true), values)
    }
}

/// The optimizer would move a filter below the join, but leaves a volatile column where it is.
pub(super) fn choose_clause_after_join(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    const IS_TAKEN: &str = "#is_taken";
    let is_choice =
        |part: &Expr| Ok(matches!(part, Expr::ScalarFunction(call) if call.name() == IN_PLACE));
    match node {
        LogicalPlan::Filter(Filter { predicate, input, .. }) if predicate.exists(is_choice)? => {
            let values = columns(&input).into_iter().chain([predicate.alias(IS_TAKEN)]);
            let rows = LogicalPlanBuilder::from(input).project(values)?.filter(ident(IS_TAKEN))?;
            rows.build().map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    }
}

/// The columns of `table` that `assigned` sets, each with its value.
fn assignments(
    assigned: &Assigned,
    table: &TableSchema,
    (source, names): (&str, &[String]),
) -> Result<Vec<(String, ast::Expr)>> {
    let own = || table.columns().iter().map(|column| column.name.clone());
    let namesake = |name: String| {
        let value = column_of(source, &name);
        (name, value)
    };
    let in_order = |values: Vec<ast::Expr>| {
        check_width(&table.columns().iter().collect::<Vec<_>>(), values.len())?;
        Ok(own().zip(values).collect())
    };
    match assigned {
        Assigned::Listed(listed) => Ok(listed.clone()),
        Assigned::InOrder(values) => in_order(values.clone()),
        Assigned::ByPosition => {
            in_order(names.iter().map(|name| column_of(source, name)).collect())
        }
        Assigned::ByName => Ok(names.iter().cloned().map(namesake).collect()),
        Assigned::AllByName => Ok(own().map(namesake).collect()),
    }
}
