//! Carrying out a planned run inside its transaction, and what any run refuses.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, TimestampMicrosecondArray};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use hindsql_store::Transaction;
use hindsql_store::types::cast_exactly;

use super::{Counts, Feed, Refresh, Target};
use crate::columns::to_micros;
use crate::ids::time_text;
use crate::snapshot::{Config, LastRun};
use crate::timeline;

/// A run under way.
pub(super) struct Run {
    pub plan: Arc<Refresh>,
    pub at: i64,
    last_run: Option<i64>,
    pub workers: usize,
    pub context: Arc<TaskContext>,
    pub metrics: ExecutionPlanMetricsSet,
}

impl Refresh {
    pub async fn write(
        self: &Arc<Self>,
        transaction: &mut Transaction,
        input: Vec<SendableRecordBatchStream>,
        context: Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Counts> {
        transaction.set_property(Config::PROPERTY, &self.config)?;
        if let Target::New { query: Some(query), .. } = &self.target {
            transaction.set_query(query)?;
        }
        let last_run =
            transaction.state().property::<LastRun>(LastRun::PROPERTY)?.map(|run| run.at);
        let now = self.table.storage().clock.now_micros();
        let at = self.at.unwrap_or_else(|| timeline::default_run_time(now, last_run));
        // Events bring their own times.
        if matches!(self.feed, Feed::Extract) || self.at.is_some() {
            let latest = LastRun { at: at.max(last_run.unwrap_or(at)) };
            transaction.set_property(LastRun::PROPERTY, &latest)?;
            transaction.describe("at", &time_text(at));
        }
        transaction.set_schema(Arc::clone(&self.schema)).await.map_err(cannot_widen)?;

        let workers = context.session_config().target_partitions();
        let (plan, metrics) = (Arc::clone(self), metrics.clone());
        let run = Arc::new(Run { plan, at, last_run, workers, context, metrics });
        let counts = match self.feed {
            Feed::Nothing => Counts::default(),
            Feed::Extract => run.take_extract(transaction, input).await?,
            Feed::Events(_) => run.take_events(transaction, input).await?,
        };
        for (name, count) in Counts::NAMES.into_iter().zip(counts.in_order()) {
            transaction.record(name, count);
        }
        Ok(counts)
    }

    /// The stored columns of a batch of the source, with the table's names and types.
    pub(super) fn in_table_types(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.source.fields().iter().zip(&self.kept).map(|(field, &position)| {
            cast_exactly(batch.column(position), field.data_type())
                .map_err(|e| cannot_widen(e.context(format!("column {}", field.name()))))
        });
        Ok(RecordBatch::try_new(Arc::clone(&self.source), columns.collect::<Result<_>>()?)?)
    }
}

/// Adds the remedy to the error of a value that a column's wider type would alter.
fn cannot_widen(error: DataFusionError) -> DataFusionError {
    match error {
        DataFusionError::Context(column, cause)
            if matches!(*cause, DataFusionError::Execution(_)) =>
        {
            exec_datafusion_err!(
                "{column} has changed type, and {}; cast it to the snapshot's type in the query, or give it a new name",
                cause.message()
            )
        }
        other => other,
    }
}

impl Run {
    /// Each row's time by rule 1.
    pub fn dates(&self, batch: &RecordBatch) -> Result<TimestampMicrosecondArray> {
        let (Some(updated_at), Some(name)) = (&self.plan.updated_at, &self.plan.options.updated_at)
        else {
            return Ok(TimestampMicrosecondArray::from_value(self.at, batch.num_rows()));
        };
        to_micros(&updated_at.evaluate(batch)?[0]).map_err(|cause| {
            exec_datafusion_err!("updated_at ({name}) holds something that is no time: {}; correct it, or convert it in the query", cause.message())
        })
    }

    pub fn check_keys(&self, keys: &[ArrayRef]) -> Result<()> {
        match keys {
            [key] if key.logical_null_count() > 0 => exec_err!(
                "unique_key ({}) is NULL in some source rows; leave them out of the query, or give them a key",
                self.plan.options.key_name()
            ),
            _ => Ok(()),
        }
    }

    pub fn check_dated(&self, keys: &[ArrayRef], dates: &dyn Array) -> Result<()> {
        let Some(nulls) = dates.nulls().filter(|nulls| nulls.null_count() > 0) else {
            return Ok(());
        };
        let options = &self.plan.options;
        exec_err!(
            "updated_at ({}) is NULL for {}, so the version cannot be dated; fill it in the query, for instance with coalesce",
            options.updated_at.as_deref().unwrap_or_default(),
            options.some_keys(keys, (0..nulls.len()).filter(|&row| nulls.is_null(row)))
        )
    }

    /// Refuses an extract's changes to so many `keys`, if it is not the latest.
    pub fn admit_change(
        &self,
        keys: impl FnOnce() -> Result<Vec<ArrayRef>>,
        count: usize,
    ) -> Result<()> {
        let Some(last) = self.last_run.filter(|&last| self.at <= last && count > 0) else {
            return Ok(());
        };
        exec_err!(
            "the source has changed ({}), but the run time {} is not later than the last run's, {}; give a later time with AT, or none",
            self.plan.options.some_keys(&keys()?, 0..count),
            time_text(self.at),
            time_text(last)
        )
    }

    /// Refuses changes to `keys` that start or end versions at `times`, if the history could not
    /// hold them.
    pub fn admit(&self, keys: impl Fn() -> Result<Vec<ArrayRef>>, times: &[i64]) -> Result<()> {
        if matches!(self.plan.feed, Feed::Extract) {
            self.admit_change(&keys, times.len())?;
        }
        let Some(never) = self.plan.meta.open_end else { return Ok(()) };
        let mut too_late = (0..times.len()).filter(|&row| times[row] >= never).peekable();
        let Some(&first) = too_late.peek() else { return Ok(()) };
        exec_err!(
            "a version ({}) is dated {}, which is not before dbt_valid_to_current, {}; correct the date, or move dbt_valid_to_current",
            self.plan.options.some_keys(&keys()?, too_late),
            time_text(times[first]),
            time_text(never)
        )
    }

    /// Refuses a run that leaves `lost` of the `live` keys without an open version, if that is too many.
    pub fn guard(&self, (lost, live): (u64, u64), counts: Counts) -> Result<()> {
        let share = lost as f64 / live.max(1) as f64;
        let Some(most) = self.plan.options.max_deleted_fraction.filter(|&most| share > most) else {
            return Ok(());
        };
        let Counts { inserted, updated, unchanged, .. } = counts;
        exec_err!(
            "the run would delete {lost} of {live} keys ({:.1}%), more than max_deleted_fraction = {most} allows, beside {inserted} inserted, {updated} updated and {unchanged} unchanged; if the source is complete, raise that, as WITH (max_deleted_fraction = 1) does for one REFRESH",
            share * 100.0
        )
    }
}
