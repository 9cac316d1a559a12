//! Carrying out a planned run, inside its transaction.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use hindsql_store::Transaction;
use hindsql_store::keys::{KeyMatcher, MatchMetrics, key_text};
use hindsql_store::types::cast_exactly;

use super::decide::Decider;
use super::{Counts, Refresh, RunTime, Target, close};
use crate::ids::time_text;
use crate::snapshot::{Config, LastRun};
use crate::{OPEN, timeline};

/// A run under way.
pub(super) struct Run {
    pub plan: Arc<Refresh>,
    pub at: i64,
    last_run: Option<i64>,
}

impl Refresh {
    pub(super) async fn write(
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
        let at = match self.time {
            RunTime::NoRun => return Ok(Counts::default()),
            RunTime::At(at) => at,
            RunTime::Now => {
                timeline::default_run_time(self.table.storage().clock.now_micros(), last_run)
            }
        };
        transaction
            .set_property(LastRun::PROPERTY, &LastRun { at: at.max(last_run.unwrap_or(at)) })?;
        transaction.set_schema(Arc::clone(&self.schema)).await.map_err(cannot_widen)?;

        let run = Arc::new(Run { plan: Arc::clone(self), at, last_run });
        let workers = context.session_config().target_partitions();
        let deciders = input
            .iter()
            .map(|_| Decider::new(Arc::clone(&run), transaction.writer(OPEN)))
            .collect();
        let input = input.into_iter().map(|rows| self.in_table_types(rows)).collect();
        let matcher = KeyMatcher {
            key: self.key.clone(),
            sides: self.sides.clone(),
            context,
            metrics: MatchMetrics::new(metrics),
        };
        let outcome = matcher.run((&self.table, transaction.state()), input, deciders).await?;
        if outcome.duplicates.rows > 0 {
            let (rows, keys) =
                (outcome.duplicates.rows, Vec::from_iter(outcome.duplicates.examples).join(", "));
            return exec_err!(
                "unique_key ({}) is not unique in the source: duplicate keys in {rows} row{}, such as {keys}; keep one row a key in the query, or add a column to the key",
                self.key_name(),
                if rows == 1 { "" } else { "s" }
            );
        }

        let mut counts = Counts { deleted: outcome.missing.len() as u64, ..Counts::default() };
        let mut endings: Vec<_> = outcome.missing.into_iter().map(|row| (row, None)).collect();
        let (mut writers, mut retired) = (Vec::new(), Vec::new());
        for decider in outcome.handlers {
            counts.inserted += decider.counts.inserted;
            counts.updated += decider.counts.updated;
            counts.unchanged += decider.counts.unchanged;
            endings.extend(decider.superseded.into_iter().map(|(row, end)| (row, Some(end))));
            retired.extend(decider.returned);
            writers.push(decider.writer);
        }

        let close_time = MetricBuilder::new(metrics).subset_time("close_time", 0);
        let _timer = close_time.timer();
        // The stable sort is the one that merges runs, and a source in the table's order gives long ones.
        endings.sort_by_key(|(row, _)| u64::from(*row));
        let endings = Arc::new(endings);
        writers.extend(
            close::write_closed(&run, transaction, &endings, outcome.stored_keys, workers).await?,
        );
        transaction.add(writers).await?;
        transaction.retire(endings.iter().map(|(row, _)| *row).chain(retired)).await?;
        Ok(counts)
    }

    fn in_table_types(&self, rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
        let source = Arc::clone(&self.source);
        let convert = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let columns = source.fields().iter().zip(batch.columns()).map(|(field, column)| {
                cast_exactly(column, field.data_type())
                    .map_err(|e| cannot_widen(e.context(format!("column {}", field.name()))))
            });
            Ok(RecordBatch::try_new(Arc::clone(&source), columns.collect::<Result<_>>()?)?)
        };
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.source), rows.map(convert)))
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
    /// Refuses changes to `keys` that start or end versions at `times`, if the history could not
    /// hold them.
    pub fn admit(&self, keys: impl FnOnce() -> Result<Vec<ArrayRef>>, times: &[i64]) -> Result<()> {
        if let Some(last) = self.last_run.filter(|&last| self.at <= last && !times.is_empty()) {
            return exec_err!(
                "the source has changed ({}), but the run time {} is not later than the last run's, {}; give a later time with AT, or none",
                self.some_keys(&keys()?, 0..times.len()),
                time_text(self.at),
                time_text(last)
            );
        }
        let Some(never) = self.plan.meta.open_end else { return Ok(()) };
        let mut too_late = (0..times.len()).filter(|&row| times[row] >= never).peekable();
        let Some(&first) = too_late.peek() else { return Ok(()) };
        exec_err!(
            "a version ({}) is dated {}, which is not before dbt_valid_to_current, {}; correct the date, or move dbt_valid_to_current",
            self.some_keys(&keys()?, too_late),
            time_text(times[first]),
            time_text(never)
        )
    }

    /// Such as `id 4, 7`, for a message.
    pub fn some_keys(&self, keys: &[ArrayRef], rows: impl Iterator<Item = usize>) -> String {
        const SHOWN: usize = 5;
        let mut texts: Vec<_> = rows.take(SHOWN + 1).map(|row| key_text(keys, row)).collect();
        if let Some(last) = texts.get_mut(SHOWN) {
            "...".clone_into(last);
        }
        let name = self.plan.key_name();
        if keys.len() == 1 {
            format!("{name} {}", texts.join(", "))
        } else {
            format!("({name}) {}", texts.join(", "))
        }
    }
}
