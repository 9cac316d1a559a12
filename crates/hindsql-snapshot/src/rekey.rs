//! Reading a history under a new key: checking that it is still sound, and finding the gone keys.

use std::sync::Arc;

use datafusion::arrow::array::{Array, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, exec_err};
use datafusion::dataframe::DataFrame;
use datafusion::error::Result;
use datafusion::logical_expr::ident;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::StreamExt;
use hindsql_store::keys::{Derived, Grouped, Grouping, key_text};
use hindsql_store::{Planner, Transaction};

use crate::binding::bind_comparable;
use crate::columns::{column, gone_columns, to_micros};
use crate::mend::{Span, mend};
use crate::{GONE, Snapshot};

impl Snapshot {
    /// Writes the gone rows for `key`, or refuses it if the history is unsound under it.
    pub(crate) async fn rekey(
        &self,
        planner: &dyn Planner,
        transaction: &mut Transaction,
        key_texts: &[String],
        stored: &SchemaRef,
    ) -> Result<()> {
        let stored = DFSchema::try_from(Arc::clone(stored))?;
        let parts =
            bind_comparable(planner, "unique_key", key_texts, &stored).map_err(|cause| {
                cause.context("a new key must be made of columns that the history has")
            })?;
        let key = Derived::plan(planner.session(), stored.as_arrow(), parts)?;
        let versions = self.intervals_by(planner, &key).await?;

        let mut writer = transaction.writer(GONE);
        while let Some(versions) = versions.next().await? {
            let gone = self.gone_rows(&versions, &key_texts.join(", "))?;
            writer.write_all(&take_record_batch(&versions.rows, &gone)?).await?;
        }
        transaction.add(vec![writer]).await
    }

    /// The key and the interval of every version.
    pub(crate) async fn intervals_by(
        &self,
        planner: &dyn Planner,
        key: &Derived,
    ) -> Result<Grouping> {
        let schema = gone_columns(&self.rows.state().schema, key.inputs(), &self.options.meta);
        let history = self.plan_scan()?.project(schema.fields().iter().map(|f| ident(f.name())))?;
        let history = DataFrame::new(planner.session().clone(), history.build()?);
        let input = history.execute_stream_partitioned().await?.into_iter().map(StreamExt::boxed);
        let (context, metrics) = (planner.session().task_ctx(), ExecutionPlanMetricsSet::new());
        Grouping::of(input.collect(), (&schema, key), &context, &metrics).await
    }

    /// Which of `versions` are closed and their key's last.
    fn gone_rows(&self, versions: &Grouped, key_name: &str) -> Result<UInt32Array> {
        if matches!(&versions.keys[..], [key] if key.logical_null_count() > 0) {
            return exec_err!(
                "unique_key cannot become {key_name}: it is NULL in some versions of the history"
            );
        }
        let starts = to_micros(column(&versions.rows, &self.options.meta.valid_from)?)?;
        let ends = self.meta().ends_in(&versions.rows)?;
        let span = |&row: &u32| {
            // Only `backdated = 'keep'` leaves an interval inverted, and a new key does not make it so.
            let from = starts.value(row as usize);
            Span { row, from, to: ends[row as usize].map(|to| to.max(from)), is_tombstone: false }
        };
        let (mut spans, mut gone, mut damaged) = (Vec::new(), Vec::new(), None);
        for key in 0..versions.key_count() {
            spans.clear();
            spans.extend(versions.rows_of(key).iter().map(span));
            mend(&mut spans, |a, b| a.cmp(&b), |row, _| damaged = Some(row));
            if let Some(row) = damaged {
                return exec_err!(
                    "unique_key cannot become {key_name}: the history would be unsound, as versions of the key {} overlap; keep the key, or start a new snapshot",
                    key_text(&versions.keys, row as usize)
                );
            }
            gone.extend(spans.last().filter(|last| last.to.is_some()).map(|last| last.row));
        }
        Ok(gone.into())
    }
}
