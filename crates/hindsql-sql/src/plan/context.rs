//! What DataFusion's SQL planner may look up while it plans one query.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::{
    DFSchema, Diagnostic, SchemaError, TableReference, plan_datafusion_err, plan_err,
};
use datafusion::config::ConfigOptions;
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, RelationPlanner, TypePlanner,
};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, Volatility, WindowUDF,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use hindsql_store::{ROW_ID, suggest};

use super::coercion::rewrite_expression;
use super::spelling::Spellings;
use super::types::Types;
use super::unifying::Unifying;
use super::{Catalog, FrontEnd};
use crate::functions::{IN_PLACE, overload};

/// Not declared immutable, so that the optimizer leaves them where they are; yet each gives the same
/// answer every time in one database and one release.
const REPEATABLE: [&str; 3] = [IN_PLACE, "currentdatabase", "version"];

pub(super) struct Context<'a> {
    session: &'a SessionState,
    catalog: Option<&'a dyn Catalog>,
    /// By the parts of their names, in lower case.
    tables: HashMap<Vec<String>, Arc<dyn TableSource>>,
    pub relation_planners: Vec<Arc<dyn RelationPlanner>>,
}

impl<'a> Context<'a> {
    /// For a query or an expression of `front_end`.
    pub fn of(
        front_end: &FrontEnd<'a>,
        tables: HashMap<Vec<String>, Arc<dyn TableSource>>,
    ) -> Self {
        Self { catalog: Some(front_end.catalog), tables, ..Self::bare(front_end.session) }
    }

    pub fn bare(session: &'a SessionState) -> Self {
        Self { session, catalog: None, tables: HashMap::new(), relation_planners: Vec::new() }
    }
}

/// Rewords DataFusion's error for an unknown column, whose advice on quoting does not apply here.
pub(super) fn explain_unknown_column(error: DataFusionError, names: &Spellings) -> DataFusionError {
    let DataFusionError::SchemaError(cause, _) = error.find_root() else { return error };
    let SchemaError::FieldNotFound { field, valid_fields } = &**cause else { return error };
    let known: BTreeSet<_> =
        valid_fields.iter().map(|known| known.name()).filter(|name| *name != ROW_ID).collect();
    let reworded = match &field.relation {
        Some(table) if known.contains(field.name()) => {
            plan_datafusion_err!("no table named {table} has the column {} here", field.name)
        }
        _ => plan_datafusion_err!(
            "there is no column {}; {}",
            field.flat_name(),
            suggest(field.name(), known)
        ),
    };
    let place = error.diagnostic().and_then(|note| note.span).or(field.spans().first());
    reworded.with_diagnostic(Diagnostic::new_error("", place.or(names.only_place(field.name()))))
}

impl ContextProvider for Context<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let key: Vec<_> = name.to_vec().iter().map(|part| part.to_lowercase()).collect();
        self.tables
            .get(&key)
            .cloned()
            .ok_or_else(|| plan_datafusion_err!("the table {name} cannot be read here"))
    }

    fn get_table_function_source(
        &self,
        name: &str,
        arguments: Vec<Expr>,
    ) -> Result<Arc<dyn TableSource>> {
        let functions = self.session.table_functions();
        let Some(function) = functions.get(&name.to_lowercase()) else {
            let known = functions.keys().map(String::as_str).chain([
                "read_parquet",
                "read_csv",
                "read_json",
                "unnest",
            ]);
            return plan_err!(
                "there is no table function {name}; {}",
                suggest(name, known.collect::<BTreeSet<_>>())
            );
        };
        let simplifier = ExprSimplifier::new(
            SimplifyContext::builder()
                .with_config_options(Arc::clone(self.session.config_options()))
                .with_query_execution_start_time(
                    self.session.execution_props().query_execution_start_time,
                )
                .build(),
        );
        let none = DFSchema::empty();
        let constant = |argument| {
            simplifier
                .simplify(simplifier.coerce(rewrite_expression(argument, &none)?.data, &none)?)
        };
        let arguments = arguments.into_iter().map(constant).collect::<Result<Vec<_>>>()?;
        Ok(provider_as_source(
            function.create_table_provider_with_args(TableFunctionArgs::new(
                &arguments,
                self.session,
            ))?,
        ))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.session.expr_planners()
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(Types))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        if let Some(function) = overload(name) {
            return Some(Arc::clone(function));
        }
        let function = self.session.scalar_functions().get(name)?;
        if let Some(catalog) = self.catalog
            && function.signature().volatility != Volatility::Immutable
            && !REPEATABLE.contains(&function.name())
        {
            catalog.calls_varying(function.name());
        }
        Some(Unifying::wrap(function))
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.session.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.session.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.session.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.session.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.session.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.session.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.session.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.session.window_functions().keys().cloned().collect()
    }
}
