//! `DESCRIBE HISTORY` and `SHOW TABLES`.

use std::collections::BTreeMap;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use hindsql_sql::TableName;

use super::Execution;
use crate::catalog::Entry;
use crate::report::Report;

impl Execution {
    pub(super) async fn describe_history(&self, name: &TableName) -> Result<RecordBatch> {
        let Entry { table, state } = self.catalog().get(name).await?;
        self.relations.reads_unknown(format!("it reads the history of {name}"));
        let oldest = state.oldest_version()?;
        let listed = |values: &BTreeMap<String, String>| {
            values
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect::<Vec<_>>()
                .join(", ")
        };
        Report::of(&table.history(&state).await?)
            .count("version", |commit| commit.version)
            .time("timestamp", |commit| commit.time)
            .text("operation", |commit| &commit.operation)
            .text("parameters", |commit| listed(&commit.parameters))
            .text("counts", |commit| listed(&commit.counts))
            .flag("is_readable", |commit| commit.version >= oldest)
            .finish()
    }

    pub(super) async fn show_tables(&self) -> Result<RecordBatch> {
        self.relations.reads_unknown("it lists the tables".to_owned());
        Report::of(&self.catalog().everything().await?)
            .text("schema", |(schema, _)| schema)
            .text("name", |(_, entry)| &entry.state.name)
            .text("kind", |(_, entry)| entry.state.kind.name())
            .finish()
    }
}
