//! The queries that feed `UPDATE`, `DELETE` and `MERGE`, in the form of [`hindsql_store::Changes`].
//!
//! Each is a plain `SELECT` of row ids and new values, so any predicate that works in a query works
//! in them, and means the same. A `MERGE` is one such query for each `WHEN`, over a join if that is
//! about matched rows and an anti-join if not, so each sees just the columns that it should.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ScalarValue, internal_err, plan_err};
use datafusion::datasource::{MemTable, ViewTable};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Union, lit};
use datafusion::physical_plan::collect_partitioned;
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Ident, Join, JoinConstraint, JoinOperator, Query, SelectItem, SetExpr,
    TableFactor, TableWithJoins,
};
use hindsql_store::{ROW_ID, TableScan, TableSchema, physical_plan, same_name};

use super::FrontEnd;
use super::calls::and;
use super::insert::{check_width, find_all, fitted, is_default, replace_default};
use super::relations::table_alias;
use crate::parse::{Assigned, MergeAction, MergeCase};
use crate::{Merge, parse_query};

const TARGET: &str = "#target";
const SOURCE: &str = "#source";

/// The table that a statement changes.
#[derive(Debug)]
pub struct Changed {
    /// Its rows.
    pub rows: TableScan,
    /// The name by which the statement knows it.
    pub alias: String,
    /// The columns whose old values must follow the new ones.
    pub old_columns: Vec<String>,
}

/// Which rows a change is for.
#[derive(Clone)]
struct Selection {
    tables: Vec<(&'static str, Arc<dyn TableProvider>)>,
    from: Vec<TableWithJoins>,
    filter: Option<ast::Expr>,
}

fn column_of(table: &str, name: &str) -> ast::Expr {
    ast::Expr::CompoundIdentifier([table, name].map(|part| Ident::with_quote('"', part)).into())
}

/// `SELECT values FROM from WHERE filter`; with no values, `*`.
fn select(
    values: Vec<ast::Expr>,
    from: Vec<TableWithJoins>,
    filter: Option<ast::Expr>,
) -> Result<Box<Query>> {
    let mut query = parse_query("SELECT * FROM placeholder")?;
    let SetExpr::Select(select) = &mut *query.body else { return internal_err!("not a SELECT") };
    let named =
        |(at, expr)| SelectItem::ExprWithAlias { expr, alias: Ident::new(format!("#{at}")) };
    if !values.is_empty() {
        select.projection = values.into_iter().enumerate().map(named).collect();
    }
    (select.from, select.selection) = (from, filter);
    Ok(query)
}

/// One of a selection's own tables.
fn table(name: &str, alias: &str) -> TableFactor {
    TableFactor::Table {
        name: vec![Ident::with_quote('"', name)].into(),
        alias: Some(table_alias(alias.to_owned())),
        args: None,
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

fn alone(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

impl Changed {
    fn schema(&self) -> &TableSchema {
        &self.rows.state().schema
    }

    fn selection(&self, others: Vec<TableWithJoins>, filter: Option<Box<ast::Expr>>) -> Selection {
        Selection {
            tables: vec![(TARGET, Arc::new(self.rows.clone().with_row_ids()))],
            from: [vec![alone(table(TARGET, &self.alias))], others].concat(),
            filter: filter.map(|filter| *filter),
        }
    }

    fn nulls<'a>(&self, names: impl Iterator<Item = &'a String>) -> Result<Vec<Expr>> {
        names
            .map(|name| {
                Ok(lit(ScalarValue::try_new_null(self.schema().require(name)?.data_type())?))
            })
            .collect()
    }
}

fn columns(rows: &LogicalPlan) -> Vec<Expr> {
    rows.schema().columns().into_iter().map(Expr::Column).collect()
}

impl FrontEnd<'_> {
    /// The changes of `UPDATE target SET assignments FROM from WHERE filter`.
    pub async fn updated_rows(
        &self,
        target: &Changed,
        assignments: Vec<(String, ast::Expr)>,
        from: Vec<TableWithJoins>,
        filter: Option<Box<ast::Expr>>,
    ) -> Result<LogicalPlan> {
        self.updates(target, assignments, target.selection(from, filter)).await
    }

    /// The changes of `DELETE FROM target USING using WHERE filter`.
    pub async fn deleted_rows(
        &self,
        target: &Changed,
        using: Vec<TableWithJoins>,
        filter: Option<Box<ast::Expr>>,
    ) -> Result<LogicalPlan> {
        self.deletes(target, Vec::new(), target.selection(using, filter)).await
    }

    /// The changes of `MERGE INTO target`.
    pub async fn merged_rows(&self, target: &Changed, merge: Merge) -> Result<LogicalPlan> {
        let source = self.query(select(Vec::new(), vec![alone(*merge.source)], None)?).await?;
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
            let mut selection = Selection {
                from: vec![TableWithJoins { relation, joins }],
                filter: clause.condition.clone(),
                ..whole.clone()
            };
            for earlier in
                merge.clauses[..position].iter().filter(|earlier| earlier.case == clause.case)
            {
                let Some(taken) = earlier.condition.clone() else {
                    return plan_err!(
                        "WHEN clause {} can never apply: an earlier one of its kind has no condition",
                        position + 1
                    );
                };
                let not_taken = ast::Expr::IsNotTrue(Box::new(ast::Expr::Nested(Box::new(taken))));
                selection.filter = Some(and(selection.filter, not_taken));
            }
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
                    self.deletes(target, target.nulls(all.chain(&target.old_columns))?, selection)
                        .await?
                }
            }));
        }
        match branches.len() {
            1 => Ok(Arc::unwrap_or_clone(branches.remove(0))),
            _ => Ok(LogicalPlan::Union(Union::try_new(branches)?)),
        }
    }

    /// `rows` as a table that gives the same rows each time that it is read.
    async fn repeatable(&self, rows: LogicalPlan) -> Result<Arc<dyn TableProvider>> {
        let mut can_vary = false;
        rows.apply_with_subqueries(|node| {
            can_vary |= matches!(
                node,
                LogicalPlan::Limit(_)
                    | LogicalPlan::Window(_)
                    | LogicalPlan::Aggregate(_)
                    | LogicalPlan::Distinct(_)
            ) || node.expressions().iter().any(Expr::is_volatile);
            Ok(TreeNodeRecursion::Continue)
        })?;
        if !can_vary {
            return Ok(Arc::new(ViewTable::new(rows, None)));
        }
        let plan = physical_plan(self.session, &rows).await?;
        let (schema, batches) =
            (plan.schema(), collect_partitioned(plan, self.session.task_ctx()).await?);
        Ok(Arc::new(MemTable::try_new(schema, batches)?))
    }

    async fn selected(&self, values: Vec<ast::Expr>, selection: Selection) -> Result<LogicalPlan> {
        let query = select(values, selection.from, selection.filter)?;
        self.finish(self.bind(query, &selection.tables, PlannerContext::new()).await?)
    }

    fn as_changes(
        &self,
        rows: LogicalPlan,
        (id, writes): (Expr, bool),
        values: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let all = [id, lit(writes)].into_iter().chain(values).enumerate();
        let all: Vec<_> = all.map(|(at, value)| value.alias(format!("#change{at}"))).collect();
        self.finish(LogicalPlanBuilder::new(rows).project(all)?.build()?)
    }

    async fn updates(
        &self,
        target: &Changed,
        assignments: Vec<(String, ast::Expr)>,
        selection: Selection,
    ) -> Result<LogicalPlan> {
        let schema = target.schema();
        let (names, assigned): (Vec<_>, Vec<_>) = assignments.into_iter().unzip();
        let wanted = schema.columns().iter().map(|column| &column.name).chain(&target.old_columns);
        let wanted = wanted.map(String::as_str).chain([ROW_ID]);
        let mut values: Vec<_> = wanted.map(|name| column_of(&target.alias, name)).collect();
        for (column, mut value) in find_all(schema, &names)?.into_iter().zip(assigned) {
            replace_default(&mut value, column)?;
            values[schema.position(&column.name).unwrap_or_default()] = value;
        }
        let rows = self.selected(values, selection).await?;
        let mut values = columns(&rows);
        let id = values.pop().unwrap_or_default();
        for (value, column) in values.iter_mut().zip(schema.columns()) {
            *value = fitted(std::mem::take(value), column, rows.schema())?;
        }
        self.as_changes(rows, (id, true), values)
    }

    async fn deletes(
        &self,
        target: &Changed,
        padding: Vec<Expr>,
        selection: Selection,
    ) -> Result<LogicalPlan> {
        let rows = self.selected(vec![column_of(&target.alias, ROW_ID)], selection).await?;
        let id = columns(&rows).remove(0);
        self.as_changes(rows, (id, false), padding)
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
