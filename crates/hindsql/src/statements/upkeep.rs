//! `OPTIMIZE`, `VACUUM` and `RESTORE`.

use datafusion::common::plan_err;
use datafusion::error::Result;
use hindsql_sql::TableName;
use hindsql_store::{Effort, Kind, OPTIMIZE, StoreError, Transaction, Vacuum, retry_conflicts};

use super::Execution;
use crate::catalog::Entry;

const HOUR_MILLIS: f64 = 3_600_000.0;

impl Execution {
    pub(super) async fn optimize(
        &self,
        name: &TableName,
        is_final: bool,
        cleanup: bool,
    ) -> Result<()> {
        let entry = self.stored(name, "optimized").await?;
        if cleanup && entry.state.kind != Kind::Replacing {
            return plan_err!(
                "CLEANUP drops a replacing table's tombstones, and {name} is not one"
            );
        }
        let mut transaction = self.begin(entry)?;
        transaction.remove_files(|file| cleanup && file.is_private());
        let work =
            transaction.compact(if is_final { Effort::Full } else { Effort::Worthwhile }).await;
        transaction.finish(OPTIMIZE, work).await
    }

    pub(super) async fn vacuum(
        &self,
        name: Option<&TableName>,
        hours: Option<f64>,
        purges: bool,
    ) -> Result<()> {
        let vacuum = Vacuum { retention: hours.map(|hours| (hours * HOUR_MILLIS) as i64), purges };
        if let Some(name) = name {
            let Entry { table, state } = self.stored(name, "vacuumed").await?;
            return table.vacuum(state, vacuum).await;
        }
        self.owner.check_writable(&self.catalog().name())?;
        if purges
            && hours.is_none()
            && self.catalog().find(&TableName::parse("purge")?).await?.is_some()
        {
            return plan_err!(
                "write VACUUM TABLE purge for that table, or VACUUM RETAIN n HOURS PURGE for them all"
            );
        }
        // One that is damaged does not hold up the others, and another engine's is not ours to vacuum.
        let mut outcome = Ok(());
        for table in self.catalog().home().all_folders().await? {
            match retry_conflicts(|| table.vacuum_folder(vacuum)).await {
                Err(cause)
                    if matches!(StoreError::find(&cause), Some(StoreError::UnknownFormat(_))) => {}
                own => outcome = outcome.and(own),
            }
        }
        outcome
    }

    pub(super) async fn restore(&self, name: &TableName, version: u64) -> Result<()> {
        let Entry { table, state } = self.stored(name, "restored").await?;
        let past = table.at_version(&state, version).await?;
        if past.kind.noun() != state.kind.noun() {
            return plan_err!("at version {version}, {name} was a {}", past.kind.noun());
        }
        table.check_restorable(&past, &state).await?;
        let mut transaction = Transaction::begin(&table, state, self.workers());
        transaction.restore(&past);
        transaction.finish("RESTORE", Ok(())).await
    }
}
