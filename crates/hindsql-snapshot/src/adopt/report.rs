//! Saying what is wrong with an adopted history, or what was done about it.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, RecordBatch, StringViewArray, TimestampMicrosecondArray, UInt32Array,
};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::exec_err;
use datafusion::error::Result;
use hindsql_store::keys::Grouped;
use hindsql_store::memory::compacted;
use hindsql_store::types::TIMESTAMP;

use super::layout::Layout;
use crate::mend::{Damage, Span};

/// One thing that is wrong with a row. A row's findings are listed together.
#[derive(Debug, Clone, Copy)]
pub(super) struct Finding {
    pub row: u32,
    pub damage: Damage,
    /// `None` if the row is removed.
    pub mended: Option<Span>,
}

pub(super) struct Report<'a> {
    layout: &'a Layout,
    /// How many rows have each kind of damage, and some of their keys.
    kinds: BTreeMap<Damage, (usize, String)>,
    schema: SchemaRef,
    changed: Vec<RecordBatch>,
}

impl<'a> Report<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        let own = [
            ("repair_damage", DataType::Utf8View),
            ("repair_action", DataType::Utf8View),
            ("repair_valid_from", TIMESTAMP),
            ("repair_valid_to", TIMESTAMP),
        ];
        let own = own.map(|(name, data_type)| Arc::new(Field::new(name, data_type, true)));
        let schema = Arc::new(Schema::new([&own[..], layout.schema.arrow().fields()].concat()));
        Self { layout, kinds: BTreeMap::new(), schema, changed: Vec::new() }
    }

    /// Counts `findings`, and keeps their rows if they are to be listed.
    pub fn add(&mut self, rows: &Grouped, findings: &[Finding], keeps_rows: bool) -> Result<()> {
        let mut by_kind = BTreeMap::<_, Vec<_>>::new();
        findings
            .iter()
            .for_each(|found| by_kind.entry(found.damage).or_default().push(found.row as usize));
        for (damage, own) in by_kind {
            let keys = || (0, self.layout.options.some_keys(&rows.keys, own.iter().copied()));
            self.kinds.entry(damage).or_insert_with(keys).0 += own.len();
        }
        if !keeps_rows || findings.is_empty() {
            return Ok(());
        }

        let each = || findings.chunk_by(|a, b| a.row == b.row);
        let damage =
            |own: &[Finding]| Vec::from_iter(own.iter().map(|f| f.damage.name())).join(", ");
        let action = |own: &[Finding]| own[0].mended.map_or("removed", |_| "changed");
        let times = |time: &dyn Fn(Span) -> Option<i64>| -> ArrayRef {
            Arc::new(each().map(|own| time(own[0].mended?)).collect::<TimestampMicrosecondArray>())
        };
        let mut columns: Vec<ArrayRef> = vec![
            Arc::new(StringViewArray::from_iter_values(each().map(damage))),
            Arc::new(StringViewArray::from_iter_values(each().map(action))),
            times(&|span| Some(span.from)),
            times(&|span| span.to.or(self.layout.meta.open_end)),
        ];
        let chosen: UInt32Array = each().map(|own| own[0].row).collect();
        columns.extend(compacted(&take_record_batch(&rows.rows, &chosen)?)?.into_parts().1);
        self.changed.push(RecordBatch::try_new(Arc::clone(&self.schema), columns)?);
        Ok(())
    }

    /// What was done to each row that was changed, and then the row as it came.
    pub fn changed_rows(&self) -> Result<RecordBatch> {
        Ok(concat_batches(&self.schema, &self.changed)?)
    }

    pub fn refuse_any(&self) -> Result<()> {
        let describe = |(damage, (count, keys)): (&Damage, &(usize, String))| {
            format!(
                "{} in {count} row{} ({keys})",
                damage.name(),
                if *count == 1 { "" } else { "s" }
            )
        };
        let hint = match self.kinds.contains_key(&Damage::FarEnd) {
            true => "set dbt_valid_to_current to the end that open versions have, or ",
            false => "",
        };
        match self.kinds.iter().map(describe).collect::<Vec<_>>().join("; ") {
            found if found.is_empty() => Ok(()),
            found => exec_err!(
                "the history is unsound: {found}; {hint}add repair = true to mend it and list every row changed"
            ),
        }
    }
}
