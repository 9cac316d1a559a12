//! A run whose source has every key, so that one that it lacks has been deleted.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::metrics::MetricBuilder;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::StreamExt;
use hindsql_store::keys::{Derived, KeyMatcher, MatchMetrics, Outcome, RowGroup};
use hindsql_store::tasks::map_in_parallel;
use hindsql_store::{RowId, Transaction};

use super::close::{End, Endings, write_closed};
use super::decide::Decider;
use super::{Counts, Run};
use crate::OPEN;

impl Run {
    pub async fn take_extract(
        self: &Arc<Self>,
        transaction: &mut Transaction,
        input: Vec<SendableRecordBatchStream>,
    ) -> Result<Counts> {
        let outcome = self.decide(transaction, input).await?;
        let (missing, live) = match &self.plan.scope {
            Some(scope) => self.in_scope(transaction, scope, outcome.missing).await?,
            None => (outcome.missing, transaction.state().rows_in(&OPEN)),
        };
        let mut counts = Counts { deleted: missing.len() as u64, ..Counts::default() };
        let rows = missing.into_iter().map(|row| (row, End::Missing)).collect();
        let mut endings = Endings { rows, overwrites: Vec::new() };
        let (mut writers, mut retired) = (Vec::new(), Vec::new());
        for decider in outcome.handlers {
            counts.add(decider.counts);
            let first = endings.overwrites.len() as u32;
            endings.rows.extend(decider.endings.into_iter().map(|(id, end)| match end {
                End::Overwritten(batch, row) => (id, End::Overwritten(first + batch, row)),
                end => (id, end),
            }));
            endings.overwrites.extend(decider.overwrites);
            retired.extend(decider.returned);
            writers.push(decider.writer);
        }
        self.guard((counts.deleted, live), counts)?;
        if !endings.overwrites.is_empty() {
            let rows = endings.overwrites.iter().map(|rows| rows.num_rows() as u64);
            transaction.record("overwritten", rows.sum());
        }

        let close_time = MetricBuilder::new(&self.metrics).subset_time("close_time", 0);
        let _timer = close_time.timer();
        // The stable sort is the one that merges runs, and a source in the table's order gives long ones.
        endings.rows.sort_by_key(|(row, _)| u64::from(*row));
        let endings = Arc::new(endings);
        writers.extend(write_closed(self, transaction, &endings, outcome.stored_keys).await?);
        transaction.add(writers).await?;
        transaction.retire(endings.rows.iter().map(|(row, _)| *row).chain(retired)).await?;
        Ok(counts)
    }

    /// Streams the source past the stored keys.
    async fn decide(
        self: &Arc<Self>,
        transaction: &Transaction,
        input: Vec<SendableRecordBatchStream>,
    ) -> Result<Outcome<Decider>> {
        let decider = |_| Decider::new(Arc::clone(self), transaction.writer(OPEN));
        let deciders = input.iter().map(decider).collect();
        let convert = |rows: SendableRecordBatchStream| {
            let (plan, schema) = (Arc::clone(&self.plan), Arc::clone(&self.plan.source));
            let rows = rows.map(move |batch| plan.in_table_types(&batch?));
            Box::pin(RecordBatchStreamAdapter::new(schema, rows)) as SendableRecordBatchStream
        };
        let matcher = KeyMatcher {
            key: self.plan.key.clone(),
            sides: self.plan.sides.clone(),
            context: Arc::clone(&self.context),
            metrics: MatchMetrics::new(&self.metrics),
        };
        let (stored, input) = ((transaction.table(), transaction.state()), input.into_iter());
        let outcome = matcher.run(stored, input.map(convert).collect(), deciders).await?;
        match outcome.duplicates.rows {
            0 => Ok(outcome),
            rows => exec_err!(
                "unique_key ({}) is not unique in the source: duplicate keys in {rows} row{}, such as {}; keep one row a key in the query, or add a column to the key",
                self.plan.options.key_name(),
                if rows == 1 { "" } else { "s" },
                Vec::from_iter(outcome.duplicates.examples).join(", ")
            ),
        }
    }

    /// Those of the `missing` versions that are in `scope`, and how many open versions are.
    async fn in_scope(
        &self,
        transaction: &Transaction,
        scope: &Derived,
        mut missing: Vec<RowId>,
    ) -> Result<(Vec<RowId>, u64)> {
        let stored = (transaction.table(), transaction.state());
        let sources = RowGroup::all(stored, |_, file| file.group() == OPEN).await?;
        let scope = scope.clone();
        let test = move |source: RowGroup| {
            let scope = scope.clone();
            async move {
                let holds = source.evaluate(&scope).await?[0].as_boolean().values().clone();
                Ok((source.row_id(0), source.live().map_or(holds.clone(), |live| &live & &holds)))
            }
        };
        let verdicts = map_in_parallel(sources, self.workers, test).await?;
        missing.retain(|id| {
            let (first, holds) = &verdicts[verdicts.partition_point(|(first, _)| first <= id) - 1];
            holds.value((id.row - first.row) as usize)
        });
        Ok((missing, verdicts.iter().map(|(_, holds)| holds.count_set_bits() as u64).sum()))
    }
}
