//! One key's versions as a story: what happened, when, and to which columns.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, RecordBatch, StringArray, StringViewArray, TimestampMicrosecondArray, UInt32Array,
};
use datafusion::arrow::compute::{concat_batches, take_arrays};
use datafusion::common::{DFSchema, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::dataframe::DataFrame;
use datafusion::error::Result;
use datafusion::logical_expr::{ExprSchemable, lit};
use hindsql_store::Planner;
use hindsql_store::types::{sql_name, strict_cast};

use crate::Snapshot;
use crate::columns::{column, to_micros, with_columns};
use crate::diff::changed_columns;
use crate::mend::Span;

/// A version, or a time in which the key was deleted.
struct Step {
    row: Option<u32>,
    /// The live version that it follows at once.
    before: Option<u32>,
    from: i64,
    to: Option<i64>,
}

fn steps(spans: &[Span]) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for (at, span) in spans.iter().enumerate() {
        let row = (!span.is_tombstone).then_some(span.row);
        steps.push(Step {
            row,
            before: steps.last().and_then(|last| last.row),
            from: span.from,
            to: span.to,
        });
        let next = spans.get(at + 1).map(|next| next.from);
        if let Some(from) = span.to.filter(|&to| row.is_some() && next.is_none_or(|next| next > to))
        {
            steps.push(Step { row: None, before: row, from, to: next });
        }
    }
    steps
}

impl Snapshot {
    /// A row for each thing that happened to the key whose parts have these texts, in order:
    /// `valid_from`, `valid_to`, `change`, `changed_columns`, and then the source's columns.
    pub async fn key_history(
        &self,
        planner: &dyn Planner,
        key: &[Option<String>],
    ) -> Result<RecordBatch> {
        let versions = self.versions_of(planner, key).await?;
        let (meta, data) = (self.meta(), self.data_columns()?);
        let starts = to_micros(column(&versions, &meta.names.valid_from)?)?;
        let ends = meta.ends_in(&versions)?.into_iter().zip(meta.tombstones_in(&versions));
        let span = |(row, (to, is_tombstone))| Span {
            row,
            from: starts.value(row as usize),
            to,
            is_tombstone,
        };
        let mut spans: Vec<_> = (0..).zip(ends).map(span).collect();
        spans.sort_by_key(Span::place_in_time);
        let steps = steps(&spans);

        let values = with_columns(&data, &versions, &[])?;
        let rows = |row: fn(&Step) -> Option<u32>| {
            take_arrays(values.columns(), &steps.iter().map(row).collect::<UInt32Array>(), None)
        };
        let (before, after) = (rows(|step| step.before)?, rows(|step| step.row)?);
        let names = || data.fields().iter().map(|field| field.name());
        let pairs = before.iter().zip(&after).map(<[_; 2]>::from);
        let is_update = steps.iter().map(|step| step.row.and(step.before).is_some());
        let change = |step: &Step| match (step.row, step.before) {
            (None, _) => "deleted",
            (_, None) => "inserted",
            _ => "updated",
        };
        let times = |time: fn(&Step) -> Option<i64>| -> ArrayRef {
            Arc::new(steps.iter().map(time).collect::<TimestampMicrosecondArray>())
        };
        let own = [
            ("valid_from", times(|step| Some(step.from))),
            ("valid_to", times(|step| step.to)),
            ("change", Arc::new(StringViewArray::from_iter_values(steps.iter().map(change)))),
            ("changed_columns", changed_columns(names().zip(pairs), is_update)?),
        ];
        let columns = own.into_iter().chain(names().map(String::as_str).zip(after.clone()));
        Ok(RecordBatch::try_from_iter_with_nullable(
            columns.map(|(name, values)| (name, values, true)),
        )?)
    }

    async fn versions_of(
        &self,
        planner: &dyn Planner,
        key: &[Option<String>],
    ) -> Result<RecordBatch> {
        let (parts, name) = (self.key(planner)?, &self.rows.state().name);
        if parts.len() != key.len() {
            let (own, wanted) = (self.options.key_name(), parts.len());
            return plan_err!(
                "the key of {name} is ({own}); give {wanted} value{}, not {}",
                if wanted == 1 { "" } else { "s" },
                key.len()
            );
        }
        let (columns, mut scan) = (DFSchema::try_from(self.data_columns()?)?, self.plan_scan()?);
        for ((part, part_name), text) in parts.into_iter().zip(&self.options.unique_key).zip(key) {
            let Some(text) = text else {
                scan = scan.filter(part.is_null())?;
                continue;
            };
            let data_type = part.get_type(&columns)?;
            let given: ArrayRef = Arc::new(StringArray::from(vec![text.as_str()]));
            let value = strict_cast(&given, &data_type).map_err(|_| {
                plan_datafusion_err!("{part_name} is {}, and '{text}' is not", sql_name(&data_type))
            })?;
            scan = scan.filter(part.eq(lit(ScalarValue::try_from_array(&value, 0)?)))?;
        }
        let batches = DataFrame::new(planner.session().clone(), scan.build()?).collect().await?;
        Ok(concat_batches(self.rows.state().schema.arrow(), &batches)?)
    }
}
