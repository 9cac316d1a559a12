//! From a query's tree to a logical plan.
//!
//! 1. `clauses` refuses what DataFusion would drop, and rewrites what it would misread or does not
//!    know (`calls`, `named_values`).
//! 2. `relations` lists the tables and files named; each is opened once, so a query sees one
//!    version of it.
//! 3. `spelling` gives every identifier one spelling, which makes names match in any case.
//! 4. DataFusion plans the tree, through `context`, once `using` has spelt out its joins.
//!    `domains` then makes UUIDs and Enums compare as such.
//! 5. `coercion` puts in the casts where DataFusion's own would overflow or truncate, and
//!    `subqueries` become joins.

mod calls;
mod changes;
mod clauses;
mod coercion;
mod conditions;
mod context;
mod domains;
mod insert;
mod join_waits;
mod meeting;
mod merge;
mod named_values;
mod null_safe;
mod operators;
mod relations;
mod spelling;
mod subqueries;
mod types;
mod unifying;
mod using;
mod values;
mod walk;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
pub use changes::Changed;
use context::Context;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::DFSchema;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, Query};
use hindsql_store::Planner;
pub(crate) use join_waits::JoinWaits;
pub(crate) use null_safe::optimizer_rules;
pub(crate) use operators::Operators;
pub use relations::Reading;
use relations::Relation;
use spelling::Spellings;
pub(crate) use subqueries::Subqueries;

use crate::TableName;
use crate::parse::parse_expression;

/// Where the front end finds tables.
#[async_trait]
pub trait Catalog: Sync {
    /// The table, view or snapshot of this name.
    async fn table(&self, name: &TableName, reading: Reading) -> Result<Arc<dyn TableProvider>>;

    /// Told of the files that a query is about to read.
    fn reads_files(&self, paths: &[PathBuf]);
}

/// Plans the queries and expressions of one statement.
#[derive(Clone, Copy)]
pub struct FrontEnd<'a> {
    /// Its functions, settings and start time.
    pub session: &'a SessionState,
    /// Its tables.
    pub catalog: &'a dyn Catalog,
    /// What its relative paths are relative to.
    pub directory: &'a Path,
    /// False if a replacing table's name alone stands for all that it stores.
    pub is_final: bool,
}

impl FrontEnd<'_> {
    /// The plan of `query`, with the types that its rows will have.
    pub async fn query(&self, query: Box<Query>) -> Result<LogicalPlan> {
        self.finish(self.bind(query, &[], PlannerContext::new()).await?)
    }

    /// The type that `data_type` names.
    fn data_type(&self, data_type: &ast::DataType) -> Result<DataType> {
        let column = ast::ColumnDef {
            name: "value".into(),
            data_type: data_type.clone(),
            options: Vec::new(),
        };
        let context = Context::new(self.session, HashMap::new());
        Ok(SqlToRel::new(&context).build_schema(vec![column])?.field(0).data_type().clone())
    }

    /// Steps 1 to 4. `given` are tables that are not the catalog's.
    async fn bind(
        &self,
        mut query: Box<Query>,
        given: &[(&str, Arc<dyn TableProvider>)],
        planner_context: PlannerContext,
    ) -> Result<LogicalPlan> {
        clauses::prepare(&mut query, self.session)?;
        values::prepare(&mut query, self, planner_context.table_schema().is_some())?;
        let mut opened = Vec::new();
        for (name, relation) in relations::collect(&mut query, self, self.is_final)? {
            let provider = match relation {
                Relation::Table(name, reading) => {
                    match given.iter().find(|(own, _)| *own == name.table) {
                        Some((_, table)) => Arc::clone(table),
                        None => self.catalog.table(&name, reading).await?,
                    }
                }
                Relation::Files(files) => {
                    let paths = files.expand(self.directory)?;
                    self.catalog.reads_files(&paths);
                    files.open(self.session, paths).await?
                }
            };
            opened.push((name, provider));
        }

        let schemas: Vec<_> = opened.iter().map(|(_, provider)| provider.schema()).collect();
        let spellings = Spellings::unify(&mut query, schemas.iter().map(Arc::as_ref))?;
        let mut tables = HashMap::new();
        for (name, provider) in opened {
            tables.insert(name, provider_as_source(spellings.respell_columns(provider)?));
        }
        let mut context = Context::new(self.session, tables);
        let probe = Arc::new(using::Probe::default());
        context.relation_planners.push(Arc::clone(&probe) as _);
        let plan = |query| {
            let (query, mut planner_context) =
                (ast::Statement::Query(query), planner_context.clone());
            let planned = SqlToRel::new(&context)
                .sql_statement_to_plan_with_context(query, &mut planner_context);
            planned.map_err(context::explain_unknown_column)
        };
        using::spell_out(&mut query, &probe, plan)?;
        domains::rewrite_plan(plan(query)?)
    }

    /// Step 5, and DataFusion's own type coercion.
    fn finish(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.session.analyzer().execute_and_check(
            coercion::rewrite_plan(plan)?,
            self.session.config_options(),
            |_, _| {},
        )
    }
}

/// The names that the text of an expression uses as columns.
pub fn names_in(sql: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    walk::for_each_expression(&mut parse_expression(sql)?, |part| match part {
        ast::Expr::Identifier(name) => names.push(name.value.clone()),
        ast::Expr::CompoundIdentifier(path) => {
            names.extend(path.first().map(|name| name.value.clone()))
        }
        _ => {}
    })?;
    Ok(names)
}

impl Planner for FrontEnd<'_> {
    fn session(&self) -> &SessionState {
        self.session
    }

    fn expression(&self, sql: &str, columns: &DFSchema) -> Result<Expr> {
        let mut expression = parse_expression(sql)?;
        clauses::prepare(&mut expression, self.session)?;
        Spellings::unify(&mut expression, [columns.as_arrow()])?;
        let context = Context::new(self.session, HashMap::new());
        let expression =
            SqlToRel::new(&context).sql_to_expr(expression, columns, &mut PlannerContext::new())?;
        Ok(coercion::rewrite_expression(expression, columns)?.data)
    }
}
