//! A run whose source is a change log: events, in any order, of only some keys.
//!
//! 1. Make each event the version that it would open, and group them by key.
//! 2. Fetch the stored rows that those keys' events can reach (`known`).
//! 3. Work out each key's new timeline (`splice`), and write what differs (`output`).
//!
//! Closed files are opened only for a late event, and only those that end after it.

mod known;
mod output;
mod splice;

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::metrics::MetricBuilder;
use futures::StreamExt;
use hindsql_store::keys::Grouping;
use hindsql_store::tasks::in_parallel;
use hindsql_store::{Planner, TableSchema, Transaction};
use known::Known;
use output::Output;
use splice::{Edits, Splicer};

use super::{ChangeLog, Counts, Feed, Run};
use crate::OPEN;
use crate::binding::{Bound, bind_condition};
use crate::columns::Opening;
use crate::ids::version_ids;
use crate::options::{HardDeletes, Options};

/// Edits are written once they come to about this many rows.
const BATCH_ROWS: usize = 8192;

/// How to read the columns of `input` as events, and which of them to store.
pub(super) fn feed(
    planner: &dyn Planner,
    log: &ChangeLog,
    options: &Options,
    (table, input): (Option<&TableSchema>, &Schema),
) -> Result<(Feed, Vec<usize>)> {
    if options.updated_at.is_none() {
        return plan_err!(
            "a change log is ordered by updated_at, which this snapshot lacks; set it with ALTER SNAPSHOT"
        );
    }
    let mut kept: Vec<_> = (0..input.fields().len()).collect();
    let Some(condition) = &log.delete_when else { return Ok((Feed::Events(None), kept)) };
    if options.hard_deletes == HardDeletes::Ignore {
        return plan_err!(
            "DELETE WHEN needs hard_deletes = 'invalidate' or 'new_record', and this snapshot ignores deletes; set it with ALTER SNAPSHOT, or leave those events out"
        );
    }
    let columns = Arc::clone(TableSchema::for_rows(input)?.arrow());
    let is_delete = bind_condition(planner, "DELETE WHEN", condition, input)?;
    // A column that only tells the kind of event, such as `op`, is no part of the row.
    for field in is_delete.inputs().fields() {
        let others = kept.iter().copied().filter(|&at| input.field(at).name() != field.name());
        let others: Vec<_> = others.collect();
        if table.is_none_or(|table| table.column(field.name()).is_none())
            && Bound::new(planner, options, &Arc::new(columns.project(&others)?)).is_ok()
        {
            kept = others;
        }
    }
    Ok((Feed::Events(Some(is_delete)), kept))
}

impl Run {
    pub async fn take_events(
        self: &Arc<Self>,
        transaction: &mut Transaction,
        input: Vec<SendableRecordBatchStream>,
    ) -> Result<Counts> {
        let mut fields = self.plan.schema.arrow().fields().to_vec();
        fields.push(Arc::new(Field::new("", DataType::Boolean, false)));
        let schema = Arc::new(Schema::new(fields));
        let as_events = |rows: SendableRecordBatchStream| {
            let (run, schema) = (Arc::clone(self), Arc::clone(&schema));
            rows.map(move |batch| run.events(&batch?, &schema)).boxed()
        };
        let input = input.into_iter().map(as_events).collect();
        let events = Grouping::of(input, (&schema, &self.plan.key), &self.context, &self.metrics);
        let events = events.await?;

        let time = |name| MetricBuilder::new(&self.metrics).subset_time(name, 0);
        let (fetch_time, splice_time) = (time("fetch_time"), time("splice_time"));
        let mut outputs: Vec<_> =
            (0..self.workers).map(|_| Output::new(self, transaction)).collect();
        let mut done = Edits::default();
        while let Some(events) = events.next().await? {
            let timer = fetch_time.timer();
            let known = Arc::new(Known::fetch(self, transaction, events).await?);
            timer.done();
            let _timer = splice_time.timer();
            let shares = known.events.shares(self.workers);
            let tasks = outputs.drain(..shares.len()).zip(shares);
            let tasks = tasks.map(|(output, keys)| splice_keys(Arc::clone(&known), keys, output));
            for (output, edits) in in_parallel(tasks.collect()).await? {
                outputs.push(output);
                done.counts.add(edits.counts);
                done.lost_keys += edits.lost_keys;
                done.retired.extend(edits.retired);
            }
        }
        self.guard((done.lost_keys, transaction.state().rows_in(&OPEN)), done.counts)?;
        transaction.describe("from", "changes");
        let _timer = splice_time.timer();
        transaction.add(outputs.into_iter().flat_map(Output::into_writers).collect()).await?;
        transaction.retire(done.retired).await?;
        Ok(done.counts)
    }

    /// The source's rows as open versions, and then whether each is a delete.
    fn events(&self, batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let plan = &self.plan;
        let rows = plan.in_table_types(batch)?;
        let (keys, dates) = (plan.key.evaluate(&rows)?, self.dates(&rows)?);
        self.check_keys(&keys)?;
        self.check_dated(&keys, &dates)?;
        self.admit(|| Ok(keys.clone()), dates.values())?;
        let (ids, dates) = (version_ids(&keys, dates.values())?, Arc::new(dates) as ArrayRef);
        let opening =
            Opening { ids, updated_at: Arc::clone(&dates), valid_from: dates, is_deleted: false };
        let mut columns = plan.meta.open(&plan.schema, &rows, opening)?.into_parts().1;
        match &plan.feed {
            Feed::Events(Some(is_delete)) => columns.extend(is_delete.evaluate(batch)?),
            _ => columns.push(Arc::new(BooleanArray::from(vec![false; batch.num_rows()]))),
        }
        Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
    }
}

/// Returns the edits that are left once the rows have been written.
async fn splice_keys(
    known: Arc<Known>,
    keys: Range<usize>,
    mut output: Output,
) -> Result<(Output, Edits)> {
    let plan = &known.run.plan;
    let leaves_tombstones = plan.options.hard_deletes == HardDeletes::NewRecord;
    let mut splicer =
        Splicer::new(&*known, leaves_tombstones, !plan.overwritten.fields().is_empty());
    let (mut stored, mut events) = (Vec::new(), Vec::new());
    for key in keys {
        known.list(key, &mut stored, &mut events);
        splicer.splice(&mut stored, &events).map_err(|rivals| known.conflict(key, rivals))?;
        if splicer.edits.versions.len() + splicer.edits.silent.len() >= 2 * BATCH_ROWS {
            output.write(&known.batches, &mut splicer.edits).await?;
        }
    }
    output.write(&known.batches, &mut splicer.edits).await?;
    Ok((output, splicer.edits))
}
