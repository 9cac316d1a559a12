//! What SQL adds to a scan of Parquet files.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlanBuilder, ident};

use crate::functions::uuid_text;

pub(super) fn with_uuids_as_text(
    table: Arc<dyn TableProvider>,
    uuids: &[String],
) -> Result<Arc<dyn TableProvider>> {
    if uuids.is_empty() {
        return Ok(table);
    }
    let schema = table.schema();
    let names = schema.fields().iter().map(|field| field.name());
    let columns = names.map(|name| {
        if uuids.contains(name) { uuid_text(ident(name)).alias(name) } else { ident(name) }
    });
    let plan =
        LogicalPlanBuilder::scan("files", provider_as_source(table), None)?.project(columns)?;
    Ok(Arc::new(ViewTable::new(plan.build()?, None)))
}
