//! The parts of a query that can be planned only once its tables' columns are known.
//!
//! DataFusion lets an extension plan a table, but not a `SELECT`. So `marks` wraps each `SELECT` that
//! needs more as a table, `SELECT * FROM (SELECT ...) AS #select`. Given that, [`Scopes`] plans its
//! `FROM`, spells out the rest with those columns, and hands it back with the finished `FROM` in
//! place of its tables. Nothing is planned twice.
//!
//! | Module | Plans |
//! |---|---|
//! | `from` | Joins, with `USING`, `NATURAL` and `LATERAL` |
//! | `asof`, `series`, `sample` | `ASOF JOIN`; `unnest` and `range` as tables; samples |
//! | `select`, `stars`, `names` | `*`, `COLUMNS`, aliases, repeated names, `ALL` and `DISTINCT ON` |
//! | `sets` | `EXCEPT` and `INTERSECT` |
//! | `pivot`, `summary` | `PIVOT`, `UNPIVOT`, `DESCRIBE` and `SUMMARIZE` |

mod asof;
mod from;
mod marks;
mod names;
mod pivot;
mod sample;
mod select;
mod series;
mod sets;
mod stars;
mod summary;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::common::{Column, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use datafusion::sql::sqlparser::ast::{
    self, Query, SetExpr, TableAlias, TableAliasColumnDef, TableFactor, TableSampleKind,
};
pub(super) use from::{Keeps, constraint};
pub(super) use marks::Marker;
pub(super) use pivot::as_select as pivot_as_select;
pub(super) use series::SERIES;

use super::relations::CteUses;
use super::shared::shared;
use super::spelling::Spellings;
use crate::parse::syntax::{derived, is_mark, mark, named_table, table_alias};

const PLANNED: &str = "#planned";

#[derive(Debug)]
pub(super) struct Scopes {
    pub spellings: Spellings,
    pub ctes: Vec<CteUses>,
    /// The tables whose last column `*` leaves out.
    pub with_hidden_column: Vec<String>,
    /// The values of each `PIVOT` column that lists none, in the order in which planning meets them.
    pub pivot_values: Mutex<Vec<Vec<String>>>,
    pub progress: Mutex<Progress>,
}

#[derive(Debug, Default)]
pub(super) struct Progress {
    planned: Vec<Option<LogicalPlan>>,
    shared: HashMap<usize, LogicalPlan>,
    pivots_met: usize,
    wanted: Option<LogicalPlan>,
}

impl Scopes {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// If planning stopped for want of a `PIVOT`'s values, the query that gives them. Planning must
    /// then start again.
    pub fn wanted(&self) -> Option<LogicalPlan> {
        std::mem::take(&mut *self.progress()).wanted
    }

    /// Gives the values that were [wanted](Self::wanted).
    pub fn supply(&self, values: Vec<String>) {
        self.pivot_values.lock().unwrap_or_else(PoisonError::into_inner).push(values);
    }
}

impl RelationPlanner for Scopes {
    fn plan_relation(
        &self,
        mut factor: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        Ok(match (Binder { scopes: self, context }).relation(&mut factor)? {
            Some(planned) => RelationPlanning::Planned(Box::new(planned)),
            None => RelationPlanning::Original(Box::new(factor)),
        })
    }
}

/// [`Scopes`] at one place in a query, with the names that DataFusion knows there.
struct Binder<'a> {
    scopes: &'a Scopes,
    context: &'a mut dyn RelationPlannerContext,
}

impl Binder<'_> {
    /// `None` leaves it to DataFusion.
    fn relation(&mut self, factor: &mut TableFactor) -> Result<Option<PlannedRelation>> {
        if let Some(call) = series::Series::of(factor) {
            return Ok(self.lone_series(call)?.map(|plan| PlannedRelation::new(plan, None)));
        }
        let (TableFactor::Table { alias, sample, .. } | TableFactor::Derived { alias, sample, .. }) =
            factor
        else {
            return Ok(None);
        };
        if let Some(TableSampleKind::AfterTableAlias(sample)) = sample.take() {
            let rows = self.context.plan(factor.clone())?;
            let rows = sample::of_table(rows, &sample, self.context.context_provider())?;
            return Ok(Some(PlannedRelation::new(rows, None)));
        }
        let mark = alias.take_if(|alias| is_mark(&alias.name)).map(|alias| alias.name.value);
        if let Some(alias) = alias.take_if(|alias| !alias.columns.is_empty()) {
            let rows =
                self.context.plan(std::mem::replace(factor, named_table("".into(), None)))?;
            let alias = with_all_columns(alias, &rows);
            return Ok(Some(PlannedRelation::new(rows, Some(alias))));
        }
        let plan = match (factor, mark.as_deref()) {
            (TableFactor::Table { .. }, Some(number)) => {
                let slot = number
                    .parse()
                    .ok()
                    .and_then(|at: usize| self.scopes.progress().planned.get_mut(at)?.take());
                slot.map_or_else(|| internal_err!("a planned table was lost"), Ok)?
            }
            (TableFactor::Derived { subquery, .. }, Some(mark)) => {
                let query = std::mem::replace(
                    &mut **subquery,
                    crate::parse::syntax::query_of(marks::nothing()),
                );
                match mark {
                    marks::SELECT => self.select(query)?,
                    marks::SET => self.set_operation(*query.body)?,
                    _ => {
                        let rows = self.query(query)?;
                        let names = (0..rows.schema().fields().len())
                            .map(|at| self.spelt(&format!("col{at}")));
                        renamed(rows.clone(), names)?
                    }
                }
            }
            (factor @ TableFactor::Table { .. }, None) => return self.cte(factor),
            _ => return Ok(None),
        };
        Ok(Some(PlannedRelation::new(plan, None)))
    }

    /// A common table expression that must be computed only once.
    fn cte(&mut self, factor: &mut TableFactor) -> Result<Option<PlannedRelation>> {
        let TableFactor::Table { with_hints, alias, name, .. } = factor else { return Ok(None) };
        let number = with_hints.pop().and_then(|number| number.to_string().parse::<usize>().ok());
        let Some((number, uses)) = number.and_then(|at| Some((at, self.scopes.ctes.get(at)?)))
        else {
            return Ok(None);
        };
        if uses.count < 2 {
            return Ok(None);
        }
        let alias = alias.take().or_else(|| name.0.last()?.as_ident().cloned().map(table_alias));
        let known = self.scopes.progress().shared.get(&number).cloned();
        let plan = match known {
            Some(plan) => plan,
            None => {
                let rows = self.context.plan(factor.clone())?;
                match shared(rows.clone(), uses, self.context.context_provider().options())? {
                    Some(plan) => {
                        self.scopes.progress().shared.entry(number).or_insert(plan).clone()
                    }
                    None => rows,
                }
            }
        };
        Ok(Some(PlannedRelation::new(plan, alias)))
    }

    fn query(&mut self, query: Query) -> Result<LogicalPlan> {
        self.context.plan(derived(query, None))
    }

    fn body(&mut self, body: SetExpr) -> Result<LogicalPlan> {
        self.query(crate::parse::syntax::query_of(body))
    }

    /// A table that stands for `plan`, once.
    fn planned(&self, plan: LogicalPlan) -> TableFactor {
        let planned = &mut self.scopes.progress().planned;
        planned.push(Some(plan));
        named_table(mark(PLANNED), Some(table_alias(mark((planned.len() - 1).to_string()))))
    }

    /// A name that planning makes up, as the query spells it.
    fn spelt(&self, name: &str) -> String {
        self.scopes.spellings.of(name).to_owned()
    }

    fn is_aggregate(&self, call: &ast::Function) -> bool {
        let name = crate::parse::syntax::last_name(&call.name);
        call.over.is_none() && self.context.context_provider().get_aggregate_meta(&name).is_some()
    }

    /// The values that the query `distinct` gives. The first time, planning stops to have it run.
    fn pivot_values(&mut self, distinct: Query) -> Result<Vec<String>> {
        let distinct = self.query(distinct)?;
        let mut progress = self.scopes.progress();
        progress.pivots_met += 1;
        match self
            .scopes
            .pivot_values
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(progress.pivots_met - 1)
        {
            Some(values) => Ok(values.clone()),
            None => {
                progress.wanted.get_or_insert(distinct);
                plan_err!("a PIVOT's values are not known yet")
            }
        }
    }
}

/// `t(a)` renames only the first column.
fn with_all_columns(mut alias: TableAlias, rows: &LogicalPlan) -> TableAlias {
    let rest = rows.schema().fields().iter().skip(alias.columns.len());
    alias.columns.extend(rest.map(|field| TableAliasColumnDef::from_name(field.name())));
    alias
}

fn project(plan: LogicalPlan, values: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Projection::try_new(values.into_iter().collect(), Arc::new(plan)).map(LogicalPlan::Projection)
}

fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

fn renamed(plan: LogicalPlan, names: impl IntoIterator<Item = String>) -> Result<LogicalPlan> {
    let values: Vec<_> =
        columns_of(&plan).into_iter().zip(names).map(|(value, name)| value.alias(name)).collect();
    project(plan, values)
}

/// `value` under the table and the name of `column`.
fn named_like(value: Expr, column: Column) -> Expr {
    value.alias_qualified(column.relation, column.name)
}
