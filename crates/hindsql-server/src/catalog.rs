//! `pg_catalog`, in PostgreSQL's own dialect, over a copy of the database's tables that has no rows.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{
    CatalogProvider, MemoryCatalogProvider, MemorySchemaProvider, SchemaProvider, Session,
    TableProvider,
};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::context::{SQLOptions, SessionConfig, SessionContext};
use datafusion::logical_expr::{ColumnarValue, Expr, TableType, Volatility, create_udf};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use datafusion_postgres::datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_postgres::datafusion_pg_catalog::setup_pg_catalog;
use datafusion_postgres::datafusion_pg_catalog::sql::PostgresCompatibilityParser;
use hindsql::{Database, Kind, Relation, Statement};
use tokio::sync::OnceCell;

use crate::pgwire::error::PgWireResult;
use crate::{from_engine, refusal, rows, settings};

const TABLES: [&str; 12] = [
    "pg_attribute",
    "pg_class",
    "pg_database",
    "pg_enum",
    "pg_index",
    "pg_namespace",
    "pg_proc",
    "pg_roles",
    "pg_settings",
    "pg_tables",
    "pg_type",
    "pg_views",
];

const ABOUT_SERVER: [&str; 4] = ["current_setting", "current_user", "session_user", "version"];

/// Whether the query names the catalog, or reads no table and asks about the server.
pub(crate) fn is_asked_about(sql: &str) -> bool {
    let lower = sql.to_lowercase();
    if !lower.contains("pg_") && lower.contains("from") {
        return false;
    }
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, &lower).tokenize().unwrap_or_default();
    let words = tokens
        .into_iter()
        .filter_map(|token| if let Token::Word(word) = token { Some(word.value) } else { None });
    let words: Vec<_> = words.collect();
    let mut used = words.windows(2).filter(|pair| pair[0] != "as").map(|pair| &*pair[1]);
    let reads_none = !words.iter().any(|word| word == "from");
    used.any(|word| {
        word == "pg_catalog" || TABLES.contains(&word) || reads_none && ABOUT_SERVER.contains(&word)
    })
}

/// Kept for a whole connection, since the ids that it gives tables must stay the same.
#[derive(Default)]
pub(crate) struct Catalog(OnceCell<(SessionContext, Arc<MemoryCatalogProvider>)>);

/// Gives `catalog` the database's present schemas.
async fn bring_up_to_date(
    catalog: &MemoryCatalogProvider,
    database: &Database,
) -> hindsql::Result<()> {
    for old in catalog.schema_names().into_iter().filter(|name| name != "pg_catalog") {
        catalog.deregister_schema(&old, true)?;
    }
    for name in
        database.schemas(database.name()).await?.into_iter().filter(|name| name != "pg_catalog")
    {
        let schema = Arc::new(MemorySchemaProvider::new());
        for relation in database.relations(database.name(), &name).await? {
            schema.register_table(relation.name.clone(), Arc::new(Rowless(relation)))?;
        }
        catalog.register_schema(&name, schema)?;
    }
    Ok(())
}

async fn context(
    database: &Database,
) -> PgWireResult<(SessionContext, Arc<MemoryCatalogProvider>)> {
    let catalog = Arc::new(MemoryCatalogProvider::new());
    let config = SessionConfig::new()
        .with_default_catalog_and_schema(database.name(), "main")
        .with_information_schema(true);
    let context =
        SessionContext::new_with_config_rt(config.with_target_partitions(1), database.runtime());
    context.register_catalog(database.name(), Arc::clone(&catalog) as _);
    setup_pg_catalog(&context, database.name(), EmptyContextProvider)
        .map_err(|cause| from_engine(*cause))?;
    let version =
        format!("PostgreSQL {} (hindsql {})", settings::VERSION, env!("CARGO_PKG_VERSION"));
    for (name, text) in [("version", version), ("current_schema", "main".to_owned())] {
        let constant =
            Arc::new(move |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(text.as_str().into())));
        context.register_udf(create_udf(
            name,
            Vec::new(),
            DataType::Utf8,
            Volatility::Stable,
            constant,
        ));
    }
    let setting = Arc::new(|names: &[ColumnarValue]| match names {
        [ColumnarValue::Scalar(name)]
            if let Some(value) = settings::show(&name.to_string().to_lowercase()) =>
        {
            Ok(ColumnarValue::Scalar(value.into()))
        }
        _ => plan_err!("there is no such setting"),
    });
    context.register_udf(create_udf(
        "current_setting",
        vec![DataType::Utf8],
        DataType::Utf8,
        Volatility::Stable,
        setting,
    ));
    Ok((context, catalog))
}

/// A table that can be described, and refuses to be read rather than seem empty.
#[derive(Debug)]
struct Rowless(Relation);

#[async_trait]
impl TableProvider for Rowless {
    fn schema(&self) -> SchemaRef {
        let seen = |field: &Arc<Field>| {
            Field::new(field.name(), rows::wire_type(field.data_type()).1, field.is_nullable())
        };
        Arc::new(Schema::new(self.0.schema().fields().iter().map(seen).collect::<Vec<_>>()))
    }

    fn table_type(&self) -> TableType {
        if self.0.kind == Kind::View { TableType::View } else { TableType::Base }
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan_err!("one query cannot name both pg_catalog and a table's rows")
    }
}

impl Catalog {
    pub async fn answer(&self, database: &Database, sql: &str) -> PgWireResult<RecordBatch> {
        // Only for its limits on size and depth.
        Statement::parameter_count(sql).map_err(from_engine)?;
        let parsed = PostgresCompatibilityParser::new()
            .parse(sql)
            .map_err(|cause| refusal("42601", cause))?;
        let (context, catalog) = self.0.get_or_try_init(|| context(database)).await?;
        bring_up_to_date(catalog, database).await.map_err(from_engine)?;
        let sql = parsed.first().map(ToString::to_string).unwrap_or_default();
        let only_queries = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false);
        let rows = async {
            let query = context.sql_with_options(&sql, only_queries).await?;
            let planned = Arc::clone(query.schema().inner());
            let batches = query.collect().await?;
            Result::<_>::Ok(concat_batches(
                &batches.first().map_or(planned, RecordBatch::schema),
                &batches,
            )?)
        };
        rows.await.map_err(from_engine)
    }
}
