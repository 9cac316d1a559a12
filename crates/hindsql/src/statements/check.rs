//! `CHECK TABLE`.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use hindsql_snapshot::Snapshot;
use hindsql_sql::TableName;
use hindsql_store::{Kind, StoreError, Transaction};

use super::Execution;
use crate::catalog::Entry;
use crate::report::Report;

impl Execution {
    /// Returns what was read, or else fails.
    pub(super) async fn check(
        &self,
        name: &TableName,
        version: Option<u64>,
    ) -> Result<RecordBatch> {
        let Entry { table, mut state } = self.relations.input(name).await?.1;
        if let Some(version) = version {
            state = table.at_version(&state, version).await?;
        }
        let key = self.rules(&state)?.map(|rules| rules.sort_key);
        table.check_files(&state, key.clone(), self.workers()).await?;
        let rules = match (key, state.kind) {
            (Some(key), _) => {
                table
                    .check_distinct((&state, key.key()), |_| true, &self.session().task_ctx())
                    .await
            }
            (_, Kind::Snapshot) => {
                Snapshot::new(&table, Arc::clone(&state))?.check(&self.front_end()).await
            }
            _ => {
                Transaction::begin(&table, Arc::clone(&state), 1)
                    .check_unique(self.session(), None)
                    .await
            }
        };
        rules.map_err(|cause| match cause {
            DataFusionError::Execution(fault) => {
                StoreError::Unsound(state.name.clone(), fault).into()
            }
            other => other,
        })?;
        Report::of(&[state])
            .text("status", |_| "ok")
            .count("version", |state| state.version)
            .count("files", |state| state.files.len() as u64)
            .count("bytes", |state| state.files.iter().map(|file| file.bytes()).sum::<u64>())
            .count("rows", |state| state.rows())
            .finish()
    }
}
