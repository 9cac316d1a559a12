//! `DESCRIBE` and `SHOW TABLES`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::Query;
use hindsql_store::types::sql_name;

use super::Execution;

impl Execution {
    pub(super) async fn describe(&self, query: Box<Query>) -> Result<RecordBatch> {
        let plan = self.front_end().query(query).await?;
        let rows = plan.schema().fields().iter().map(|field| {
            [
                field.name().clone(),
                sql_name(field.data_type()),
                if field.is_nullable() { "YES" } else { "NO" }.to_owned(),
            ]
        });
        text_batch(["column_name", "column_type", "null"], &rows.collect::<Vec<_>>())
    }

    pub(super) async fn show_tables(&self) -> Result<RecordBatch> {
        let mut rows = Vec::new();
        for schema in self.catalog().schemas().await? {
            let entries = self.catalog().entries(&schema).await?;
            rows.extend(entries.iter().map(|entry| {
                [schema.clone(), entry.state.name.clone(), entry.state.kind.name().to_owned()]
            }));
        }
        text_batch(["schema", "name", "kind"], &rows)
    }
}

fn text_batch<const N: usize>(names: [&str; N], rows: &[[String; N]]) -> Result<RecordBatch> {
    let column = |position: usize| {
        Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row[position]))) as ArrayRef
    };
    Ok(RecordBatch::try_from_iter(
        names.into_iter().enumerate().map(|(position, name)| (name, column(position))),
    )?)
}
