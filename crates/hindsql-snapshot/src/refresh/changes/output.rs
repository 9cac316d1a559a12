//! Writing the rows that splicing calls for.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::error::Result;
use hindsql_store::{FileWriter, Transaction};

use super::BATCH_ROWS;
use super::splice::{Edits, Version};
use crate::columns::{Place, deletion_marks, gathered, times, with_columns};
use crate::refresh::{Refresh, Run};
use crate::{CLOSED, GONE, OPEN, SILENT, SILENT_DELETES, TOMBSTONES};

/// One task's writers.
pub(super) struct Output {
    plan: Arc<Refresh>,
    open: FileWriter,
    tombstones: FileWriter,
    closed: FileWriter,
    gone: FileWriter,
    silent: FileWriter,
    silent_deletes: FileWriter,
}

/// A batch of `schema` whose columns are `given`, or else are those of the rows that `places` gives.
fn assemble<'a>(
    (schema, batches): (&SchemaRef, &[RecordBatch]),
    places: impl Fn(&String) -> &'a [Place],
    given: &[(&String, ArrayRef)],
) -> Result<RecordBatch> {
    let column = |field: &FieldRef| match given.iter().find(|(name, _)| *name == field.name()) {
        Some((_, values)) => Ok(Arc::clone(values)),
        None => gathered(batches, field.name(), places(field.name())),
    };
    let columns = schema.fields().iter().map(column).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
}

impl Refresh {
    /// The rows of `versions`, which are all of one kind.
    fn rows_of(&self, batches: &[RecordBatch], versions: &[Version]) -> Result<RecordBatch> {
        let (names, schema) = (&self.meta.names, self.schema.arrow());
        let (places, overlays): (Vec<_>, Vec<_>) =
            versions.iter().map(|v| (v.place, v.overlay)).unzip();
        let places = |name: &String| match self.overwritten.fields().find(name) {
            Some(_) => &overlays[..],
            None => &places[..],
        };
        let mut given = vec![(&names.valid_to, self.meta.ends(versions.iter().map(|v| v.to)))];
        if self.meta.marks_deletes {
            given.push((
                &names.is_deleted,
                deletion_marks(versions[0].is_tombstone, versions.len()),
            ));
        }
        let rows = assemble((schema, batches), places, &given)?;
        if !versions[0].is_unmade {
            return Ok(rows);
        }
        let starts = times(versions.iter().map(|version| version.from).collect());
        with_columns(schema, &self.tombstones(&rows, &starts)?, &given)
    }

    /// The key's columns of the rows at some places, each with a start and perhaps an end.
    fn markers(
        &self,
        batches: &[RecordBatch],
        markers: impl Iterator<Item = (Place, (i64, Option<i64>))>,
    ) -> Result<RecordBatch> {
        let (places, (starts, ends)): (Vec<_>, (Vec<_>, Vec<_>)) = markers.unzip();
        let names = &self.meta.names;
        let given = [
            (&names.valid_from, times(starts)),
            (&names.valid_to, self.meta.ends(ends.into_iter())),
        ];
        assemble((&self.gone_columns(), batches), |_| &places, &given)
    }
}

impl Output {
    pub fn new(run: &Run, transaction: &Transaction) -> Self {
        Self {
            plan: Arc::clone(&run.plan),
            open: transaction.writer(OPEN),
            tombstones: transaction.writer(TOMBSTONES),
            closed: transaction.writer(CLOSED),
            gone: transaction.writer(GONE),
            silent: transaction.writer(SILENT),
            silent_deletes: transaction.writer(SILENT_DELETES),
        }
    }

    /// Writes the rows of `edits`, which are places in `batches`, and takes them out of it.
    pub async fn write(&mut self, batches: &[RecordBatch], edits: &mut Edits) -> Result<()> {
        let kind =
            |version: &Version| (version.to.is_some(), version.is_tombstone, version.is_unmade);
        edits.versions.sort_by_key(kind);
        let kinds = edits.versions.chunk_by(|a, b| kind(a) == kind(b));
        for versions in kinds.flat_map(|all| all.chunks(2 * BATCH_ROWS)).collect::<Vec<_>>() {
            let writer = match kind(&versions[0]) {
                (true, ..) => &mut self.closed,
                (false, true, _) => &mut self.tombstones,
                (false, false, _) => &mut self.open,
            };
            writer.write_all(&self.plan.rows_of(batches, versions)?).await?;
        }
        edits.versions.clear();

        let plan = &self.plan;
        if !edits.gone.is_empty() {
            let gone = edits.gone.drain(..).map(|last| (last.place, (last.from, last.to)));
            self.gone.write_all(&plan.markers(batches, gone)?).await?;
        }
        if !edits.silent_deletes.is_empty() {
            let deletes =
                edits.silent_deletes.drain(..).map(|event| (event.place, (event.time, None)));
            self.silent_deletes.write_all(&plan.markers(batches, deletes)?).await?;
        }
        let silent: Vec<_> = edits.silent.drain(..).map(|event| event.place).collect();
        for places in silent.chunks(2 * BATCH_ROWS) {
            self.silent
                .write_all(&assemble((plan.schema.arrow(), batches), |_| places, &[])?)
                .await?;
        }
        Ok(())
    }

    pub fn into_writers(self) -> [FileWriter; 6] {
        [self.open, self.tombstones, self.closed, self.gone, self.silent, self.silent_deletes]
    }
}
