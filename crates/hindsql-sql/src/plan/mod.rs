//! From a query's tree to a logical plan.
//!
//! 1. `clauses` refuses what DataFusion would drop, and rewrites what it would misread or does not
//!    know (`forms`, `calls`, `conditions`, `windows`, `named_values`, `lateral`, `literals`).
//! 2. `relations` lists the tables and files named; each is opened once, so a query sees one
//!    version of it.
//! 3. `spelling` gives every identifier one spelling, which makes names match in any case.
//! 4. DataFusion plans the tree, through `context`, and `scopes` the parts that it cannot.
//!    `domains` then makes UUIDs and Enums compare as such.
//! 5. `aliases` drops layers that do nothing.
//!    `coercion` puts in the casts where DataFusion's own would overflow or truncate, `row_order`
//!    keeps the order of sorted subqueries, `order_keys` orders by value, and `subqueries` become joins.

mod aliases;
mod branches;
mod calls;
mod changes;
mod clauses;
mod coercion;
mod conditions;
mod context;
mod cost;
mod domains;
mod forms;
mod guards;
mod in_lists;
mod insert;
mod lateral;
mod literals;
mod meeting;
mod merge;
mod named_values;
mod operators;
mod order_keys;
mod relations;
mod retyping;
mod row_order;
mod scopes;
mod shared;
mod spelling;
mod subqueries;
mod types;
mod unifying;
mod values;
mod walk;
mod whole_days;
mod window_keys;
mod windows;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
pub(crate) use branches::common_type;
pub use calls::function_names;
pub use changes::Changed;
use context::Context;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType;
use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, Diagnostic};
use datafusion::config::ConfigOptions;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::physical_plan::collect;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use datafusion::sql::sqlparser::ast::{self, Query};
use futures::future::BoxFuture;
pub(crate) use guards::optimizer_rules;
use hindsql_store::Planner;
use hindsql_store::types::strict_cast;
pub(crate) use literals::adapt;
pub(crate) use operators::Operators;
pub use relations::Reading;
use relations::Relation;
use scopes::{Marker, Scopes};
use spelling::Spellings;
pub(crate) use subqueries::Subqueries;

use crate::TableName;
use crate::parse::{parse_expression, parse_type};

/// Where the front end finds tables.
#[async_trait]
pub trait Catalog: Sync {
    /// The table, view or snapshot of this name.
    async fn table(&self, name: &TableName, reading: Reading) -> Result<Arc<dyn TableProvider>>;

    /// Refuses if the query may read no file.
    fn check_may_read_files(&self) -> Result<()>;

    /// Told of the files that `pattern` names in `directory`, before any is opened.
    async fn reads_files(
        &self,
        directory: &Path,
        pattern: &str,
        paths: Vec<hindsql_store::SourceFile>,
    );

    /// Told of each function looked up that may give another value at another time.
    fn calls_varying(&self, function: &str);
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
    pub fn query(&self, query: Box<Query>) -> BoxFuture<'_, Result<LogicalPlan>> {
        Box::pin(async move { self.finish(self.bind(query, &[], PlannerContext::new()).await?) })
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
        let (relations, ctes) = relations::collect(&mut query, self, self.is_final)?;
        let (mut opened, mut with_hidden_column, mut mentions) = (Vec::new(), Vec::new(), None);
        for (name, relation, place) in relations {
            let provider = match relation {
                Relation::Table(name, reading) => {
                    match given.iter().find(|(own, _)| *own == name.table) {
                        Some((_, table)) => Arc::clone(table),
                        None => self.catalog.table(&name, reading).await.map_err(|cause| {
                            cause.with_diagnostic(Diagnostic::new_error("", place))
                        })?,
                    }
                }
                Relation::Files(files) => {
                    let found = files.expand(self.directory, self.catalog).await?;
                    if mentions.is_none() {
                        mentions = Some(spelling::mentions(&mut query)?);
                    }
                    let (table, hides) =
                        files.open(self.session, found, mentions.get_or_insert_default()).await?;
                    with_hidden_column.extend(name.first().filter(|_| hides).cloned());
                    table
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
        let fill_a_table = planner_context.table_schema().is_some();
        literals::prepare(&mut query, fill_a_table)?;
        walk::walk(
            &mut query,
            &mut Marker { fill_a_table, hides_columns: !with_hidden_column.is_empty() },
        )?;
        let may_replan = mentions_pivot(&mut query)?;
        let (pivot_values, progress) = Default::default();
        let scopes =
            Arc::new(Scopes { spellings, ctes, with_hidden_column, pivot_values, progress });
        let mut context = Context::of(self, tables);
        context.relation_planners.push(Arc::clone(&scopes) as _);
        loop {
            let spare = may_replan.then(|| query.clone());
            let planned = SqlToRel::new(&context).sql_statement_to_plan_with_context(
                ast::Statement::Query(query),
                &mut planner_context.clone(),
            );
            let Some((values, again)) = scopes.wanted().zip(spare) else {
                let explain = |cause| context::explain_unknown_column(cause, &scopes.spellings);
                return domains::rewrite_plan(planned.map_err(explain)?);
            };
            scopes.supply(self.sorted_texts(values).await?);
            query = again;
        }
    }

    /// Runs a query of one column of text. NULL is left out.
    async fn sorted_texts(&self, plan: LogicalPlan) -> Result<Vec<String>> {
        let plan =
            self.session.create_physical_plan(&self.finish(domains::rewrite_plan(plan)?)?).await?;
        let mut texts = Vec::new();
        for batch in collect(plan, self.session.task_ctx()).await? {
            let column = strict_cast(batch.column(0), &DataType::Utf8View)?;
            texts.extend(column.as_string_view().iter().flatten().map(str::to_owned));
        }
        texts.sort();
        Ok(texts)
    }

    /// Step 5, and DataFusion's own type coercion.
    fn finish(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let plan = coercion::rewrite_plan(aliases::rewrite_plan(plan)?)?;
        self.session.analyzer().execute_and_check(
            order_keys::rewrite_plan(row_order::rewrite_plan(plan)?)?,
            self.session.config_options(),
            |_, _| {},
        )
    }
}

fn mentions_pivot(query: &mut Box<Query>) -> Result<bool> {
    let mut found = false;
    walk::for_each_expression(query, |part| {
        found |= matches!(part, ast::Expr::Identifier(name) if name.value == "#pivot")
    })?;
    Ok(found)
}

/// A plan that is still being bound, with the types that its rows will have.
fn typed(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    let plan = coercion::rewrite_plan(domains::rewrite_plan(plan)?)?;
    TypeCoercion::new().analyze(order_keys::rewrite_plan(row_order::rewrite_plan(plan)?)?, options)
}

/// The type that a name stands for.
fn data_type(name: &ast::DataType) -> Result<DataType> {
    let column =
        ast::ColumnDef { name: "value".into(), data_type: name.clone(), options: Vec::new() };
    // It needs no functions or tables, so any session will do.
    static SESSION: LazyLock<SessionState> = LazyLock::new(|| SessionStateBuilder::new().build());
    let context = Context::bare(&SESSION);
    Ok(SqlToRel::new(&context).build_schema(vec![column])?.field(0).data_type().clone())
}

/// The same, from its text.
pub(crate) fn type_named(name: &str) -> Result<DataType> {
    data_type(&parse_type(name)?)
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
        literals::prepare_expression(&mut expression)?;
        Spellings::unify(&mut expression, [columns.as_arrow()])?;
        let context = Context::of(self, HashMap::new());
        let expression =
            SqlToRel::new(&context).sql_to_expr(expression, columns, &mut PlannerContext::new())?;
        Ok(coercion::rewrite_expression(expression, columns)?.data)
    }
}
