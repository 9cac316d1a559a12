//! Reading a history under a new key: checking that it is still sound, and finding the gone keys.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{DFSchema, exec_err};
use datafusion::dataframe::DataFrame;
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::lead;
use datafusion::logical_expr::{Expr, ExprFunctionExt, ExprSchemable, ident, lit};
use futures::TryStreamExt;
use hindsql_store::Planner;
use hindsql_store::Transaction;
use hindsql_store::keys::{Derived, key_text};

use crate::binding::bind_comparable;
use crate::columns::{column, gone_columns, to_micros, with_columns};
use crate::{GONE, Snapshot};

/// Not a name that a source is likely to have.
const NEXT_START: &str = "_hindsql_next_start";

impl Snapshot {
    /// Writes the gone rows for `key`, or refuses it if the history is unsound under it.
    pub(crate) async fn rekey(
        &self,
        planner: &dyn Planner,
        transaction: &mut Transaction,
        key_texts: &[String],
        stored: &SchemaRef,
    ) -> Result<()> {
        let names = &self.options.meta;
        let stored = DFSchema::try_from(Arc::clone(stored))?;
        let parts =
            bind_comparable(planner, "unique_key", key_texts, &stored).map_err(|cause| {
                cause.context("a new key must be made of columns that the history has")
            })?;
        let key = Derived::plan(planner.session(), stored.as_arrow(), parts.clone())?;
        let gone_schema = gone_columns(&self.rows.state().schema, key.inputs(), names);

        // Adding zero makes -0 and 0 one key.
        let same_key = |part: Expr| {
            Ok(if part.get_type(&stored)?.is_floating() { part + lit(0.0) } else { part })
        };
        let next_start = lead(ident(&names.valid_from), Some(1), None)
            .partition_by(parts.into_iter().map(same_key).collect::<Result<_>>()?)
            .order_by(vec![
                ident(&names.valid_from).sort(true, false),
                ident(&names.valid_to).sort(true, false),
            ])
            .build()?;
        let columns = gone_schema.fields().iter().map(|field| ident(field.name()));
        let history = DataFrame::new(planner.session().clone(), self.plan_scan()?.build()?);
        let mut batches =
            history.select(columns.chain([next_start.alias(NEXT_START)]))?.execute_stream().await?;

        let mut writer = transaction.writer(GONE);
        while let Some(batch) = batches.try_next().await? {
            let is_gone = self.gone_rows(&batch, &key.evaluate(&batch)?, &key_texts.join(", "))?;
            writer
                .write(&with_columns(&gone_schema, &filter_record_batch(&batch, &is_gone)?, &[])?)
                .await?;
        }
        transaction.add(vec![writer]).await
    }

    /// Which of `versions` are closed and their key's last.
    fn gone_rows(
        &self,
        versions: &RecordBatch,
        keys: &[ArrayRef],
        key_name: &str,
    ) -> Result<BooleanArray> {
        if matches!(keys, [key] if key.logical_null_count() > 0) {
            return exec_err!(
                "unique_key cannot become {key_name}: it is NULL in some versions of the history"
            );
        }
        let ends = to_micros(column(versions, &self.options.meta.valid_to)?)?;
        let next_starts = to_micros(column(versions, NEXT_START)?)?;
        let is_gone = |(row, (end, next_start)): (usize, (Option<i64>, Option<i64>))| {
            let end = end.filter(|_| end != self.config.open_end);
            if next_start.is_some_and(|next| end.is_none_or(|end| end > next)) {
                return exec_err!(
                    "unique_key cannot become {key_name}: the history would be unsound, as versions of the key {} overlap; keep the key, or start a new snapshot",
                    key_text(keys, row)
                );
            }
            Ok(end.is_some() && next_start.is_none())
        };
        Ok(ends
            .iter()
            .zip(&next_starts)
            .enumerate()
            .map(is_gone)
            .collect::<Result<Vec<_>>>()?
            .into())
    }
}
