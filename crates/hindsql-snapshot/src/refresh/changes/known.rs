//! Some keys' events, and the stored rows that they can reach.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{
    Array, AsArray, BooleanArray, RecordBatch, TimestampMicrosecondArray,
};
use datafusion::arrow::datatypes::Field;
use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use hindsql_store::keys::{Comparable, Grouped, Hits, RowGroup, Sought};
use hindsql_store::memory::compacted;
use hindsql_store::tasks::map_in_parallel;
use hindsql_store::types::{TIMESTAMP, text_at};
use hindsql_store::{Group, Transaction};

use super::splice::{Event, Judge, Kind, Stored};
use crate::columns::{Place, column, to_micros, with_columns};
use crate::ids::time_text;
use crate::refresh::{Change, Run};
use crate::{CLOSED, GONE, SILENT, SILENT_DELETES};

pub(super) struct Known {
    pub run: Arc<Run>,
    pub events: Arc<Grouped>,
    times: TimestampMicrosecondArray,
    is_delete: BooleanArray,
    /// The events, and then the stored rows, with all the table's columns.
    pub batches: Vec<RecordBatch>,
    /// In the order of their keys.
    stored: Vec<(u32, Stored)>,
    /// Where each key starts in `stored`, and then its length.
    starts: Vec<u32>,
    /// For each batch, the source's columns, and the checked values.
    values: Vec<OnceLock<Option<Comparable>>>,
    checked: Vec<Comparable>,
}

fn kind_of(group: &Group, is_tombstone: bool) -> Kind {
    let private =
        [(GONE, Kind::Gone), (SILENT, Kind::Silent), (SILENT_DELETES, Kind::SilentDelete)];
    let public = if is_tombstone { Kind::Tombstone } else { Kind::Live };
    private.into_iter().find(|(own, _)| own == group).map_or(public, |(_, kind)| kind)
}

impl Known {
    pub async fn fetch(run: &Arc<Run>, transaction: &Transaction, events: Grouped) -> Result<Self> {
        let plan = &run.plan;
        let mut known = Self {
            run: Arc::clone(run),
            times: to_micros(column(&events.rows, &plan.meta.names.valid_from)?)?,
            is_delete: events.rows.column(events.rows.num_columns() - 1).as_boolean().clone(),
            batches: vec![with_columns(plan.schema.arrow(), &events.rows, &[])?],
            events: Arc::new(events),
            stored: Vec::new(),
            starts: Vec::new(),
            values: Vec::new(),
            checked: Vec::new(),
        };
        let table = (transaction.table(), transaction.state());
        let recent = RowGroup::all(table, |_, file| file.group() != CLOSED).await?;
        known.fetch_from(recent, (0..known.events.key_count() as u32).collect()).await?;

        let is_late = |(key, row): &&(u32, Stored)| {
            !matches!(row.kind, Kind::Silent | Kind::SilentDelete)
                && known.first_time(*key) <= row.to.unwrap_or(row.from).max(row.from)
        };
        let mut late: Vec<_> = known.stored.iter().filter(is_late).map(|(key, _)| *key).collect();
        late.sort_unstable();
        if let Some(earliest) = late.iter().map(|&key| known.first_time(key)).min() {
            let ends = Field::new(&plan.meta.names.valid_to, TIMESTAMP, true);
            let mut closed = RowGroup::all(table, |_, file| file.group() == CLOSED).await?;
            closed.retain(|source| {
                let last_end = to_micros(&source.bounds(&ends).greatest);
                !last_end.is_ok_and(|end| end.is_valid(0) && end.value(0) < earliest)
            });
            known.fetch_from(closed, late).await?;
        }
        known.index()?;
        Ok(known)
    }

    fn first_time(&self, key: u32) -> i64 {
        let rows = self.events.rows_of(key as usize).iter();
        rows.map(|&row| self.times.value(row as usize)).min().unwrap_or(i64::MAX)
    }

    /// Adds the rows of `sources` that have one of `keys`, which ascend.
    async fn fetch_from(&mut self, sources: Vec<RowGroup>, keys: Vec<u32>) -> Result<()> {
        if sources.is_empty() {
            return Ok(());
        }
        let (run, events) = (Arc::clone(&self.run), Arc::clone(&self.events));
        let values = events.values_of(keys.iter().map(|&key| key as usize))?;
        let mut hits =
            Sought::new(&run.plan.key, &values, run.workers).await?.find(sources).await?;
        hits.iter_mut().flat_map(|hits| &mut hits.keys).for_each(|key| *key = keys[*key as usize]);
        let fetch = move |hits: Hits| {
            let (run, events) = (Arc::clone(&run), Arc::clone(&events));
            async move {
                let keys = events.values_of(hits.keys.iter().map(|&key| key as usize))?;
                let rows = run.plan.fetch(&hits.source, &hits.rows, Some(keys)).await?;
                Ok((compacted(&rows)?, hits))
            }
        };
        for (rows, hits) in map_in_parallel(hits, self.run.workers, fetch).await? {
            let (meta, group) = (&self.run.plan.meta, hits.source.group());
            let starts = to_micros(column(&rows, &meta.names.valid_from)?)?;
            let (ends, tombstones) = (meta.ends_in(&rows)?, meta.tombstones_in(&rows));
            let kinds = [false, true].map(|is_tombstone| kind_of(&group, is_tombstone));
            let is_closed = group == CLOSED;
            for (at, (&row, &key)) in hits.rows.iter().zip(&hits.keys).enumerate() {
                if is_closed && ends[at] < Some(self.first_time(key)) {
                    continue;
                }
                let (kind, id) =
                    (kinds[usize::from(tombstones[at])], hits.source.row_id(row as usize));
                let (place, from, to) = ((self.batches.len(), at), starts.value(at), ends[at]);
                self.stored.push((key, Stored { kind, id, place, from, to }));
            }
            self.batches.push(rows);
        }
        Ok(())
    }

    fn index(&mut self) -> Result<()> {
        self.stored.sort_by_key(|(key, _)| *key);
        let mut at = 0;
        for key in 0..=self.events.key_count() as u32 {
            at += self.stored[at..].iter().take_while(|(own, _)| *own < key).count();
            self.starts.push(at as u32);
        }
        self.values.resize_with(self.batches.len(), OnceLock::new);
        if let Change::DiffersIn(checks) = &self.run.plan.change {
            let checked = |(at, rows): (usize, &RecordBatch)| {
                // A delete may hold anything beside its key, and the rows left of one hold nothing.
                let wanted = if at == 0 { Some(!self.is_delete.values()) } else { None };
                Comparable::new(&checks.evaluate_live(rows, wanted)?)
            };
            self.checked = self.batches.iter().enumerate().map(checked).collect::<Result<_>>()?;
        }
        Ok(())
    }

    /// Fills the lists with what is known of `key`.
    pub fn list(&self, key: usize, stored: &mut Vec<Stored>, events: &mut Vec<Event>) {
        let own = &self.stored[self.starts[key] as usize..self.starts[key + 1] as usize];
        stored.clear();
        stored.extend(own.iter().map(|(_, row)| *row));
        events.clear();
        events.extend(self.events.rows_of(key).iter().map(|&row| row as usize).map(|row| Event {
            place: (0, row),
            time: self.times.value(row),
            is_delete: self.is_delete.value(row),
        }));
    }

    fn values(&self, batch: usize) -> Option<&Comparable> {
        let compare = || {
            let rows = with_columns(&self.run.plan.source, &self.batches[batch], &[]).ok()?;
            Comparable::new(rows.columns()).ok()
        };
        self.values[batch].get_or_init(compare).as_ref()
    }

    /// The error for two events of `key` that differ and are at one time.
    pub fn conflict(&self, key: usize, rivals: [Event; 2]) -> DataFusionError {
        let plan = &self.run.plan;
        let difference = |field: &Arc<Field>| {
            let [a, b] = rivals.map(|Event { place: (batch, row), .. }| {
                Some(self.batches[batch].column_by_name(field.name())?.slice(row, 1))
            });
            let (a, b) = ([a?], [b?]);
            let is_same = Comparable::new(&a).ok()?.is_same(0, &Comparable::new(&b).ok()?, 0);
            let (name, a, b) = (field.name(), text_at(&a[0], 0), text_at(&b[0], 0));
            (!is_same).then(|| format!("{name} is {a} in one and {b} in the other"))
        };
        let how = match rivals.iter().any(|event| event.is_delete) {
            true => "one deletes it and the other does not".to_owned(),
            false => plan.source.fields().iter().find_map(difference).unwrap_or_default(),
        };
        let row = self.events.rows_of(key)[0] as usize;
        exec_datafusion_err!(
            "{} has two different events at {}{}: {how}; keep one in the query, or give updated_at enough digits to order them",
            plan.options.some_keys(&self.events.keys, [row].into_iter()),
            time_text(rivals[0].time),
            if rivals[0].place.0 == 0 { "" } else { ", one of them already in the history" }
        )
    }
}

impl Judge for Known {
    fn are_same(&self, a: Place, b: Place) -> bool {
        self.values(a.0)
            .zip(self.values(b.0))
            .is_some_and(|(own, other)| own.is_same(a.1, other, b.1))
    }

    fn changes(&self, version: Place, event: Place) -> bool {
        self.checked.is_empty()
            || !self.checked[version.0].is_same(version.1, &self.checked[event.0], event.1)
    }
}
