//! Replacing files with new ones that hold their live rows: for a schema change, a migration or
//! a compaction.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;

use crate::tasks::in_parallel;
use crate::write::{BATCH_ROWS, ROW_GROUP_ROWS};
use crate::{DataFile, FileReader, Group, Kind, Rows, TableSchema, Transaction, types};

impl Transaction {
    /// Changes the table's columns. Added ones read as NULL. If a column's type changes, every
    /// file is rewritten, and a value that the new type would alter is an error.
    pub async fn set_schema(&mut self, schema: Arc<TableSchema>) -> Result<()> {
        let retyped = self.state.schema.columns().iter().any(|old| {
            schema.column(&old.name).is_none_or(|new| new.data_type() != old.data_type())
        });
        let files = if retyped { self.state.files.clone() } else { Vec::new() };
        self.rewrite(files, schema, |_, batch| Ok(batch)).await
    }

    /// Makes `schema` the table's, and replaces `files` with their live rows as `change` returns
    /// them. It is given them in the old schema.
    pub async fn rewrite(
        &mut self,
        files: Vec<Arc<DataFile>>,
        schema: Arc<TableSchema>,
        change: impl Fn(&Group, RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Result<()> {
        let old_schema = std::mem::replace(&mut self.state.schema, schema);
        if self.state.kind == Kind::Replacing {
            return self.rewrite_within_runs(&files, old_schema.arrow(), change).await;
        }
        self.staging.settle().await?;
        let mut groups = BTreeMap::<Group, Vec<_>>::new();
        files
            .iter()
            .for_each(|file| groups.entry(file.group()).or_default().push(Arc::clone(file)));

        let change = Arc::new(change);
        let mut writers = Vec::new();
        for (group, files) in groups {
            let live_rows: u64 = files.iter().map(|file| file.live_rows()).sum();
            let readers = FileReader::open_all(self.table(), files).await?;
            let columns = columns_to_keep(&old_schema, &group, &readers);
            let parts =
                readers.iter().flat_map(|r| (0..r.row_groups().len()).map(|g| (Arc::clone(r), g)));
            let parts: Vec<_> = parts.collect();
            // Each task takes a run of neighbours, which keeps the rows in order.
            let workers = (live_rows as usize / ROW_GROUP_ROWS).clamp(1, self.workers);
            let tasks = parts.chunks(parts.len().div_ceil(workers).max(1)).map(|parts| {
                let (parts, columns, change) =
                    (parts.to_vec(), Arc::clone(&columns), Arc::clone(&change));
                let (mut writer, group) = (self.writer(group.clone()), group.clone());
                async move {
                    for (reader, row_group) in parts {
                        for batch in
                            reader.read(row_group, &columns, Rows::Live, BATCH_ROWS).await?
                        {
                            writer.write(&change(&group, batch?)?).await?;
                        }
                    }
                    Ok(writer)
                }
            });
            writers.extend(in_parallel(tasks.collect()).await?);
        }
        if self.staging.is_dry {
            return Ok(());
        }
        let replaced: HashSet<_> = files.iter().map(|file| file.path()).collect();
        self.remove_files(|file| replaced.contains(file.path()));
        self.add(writers).await?;
        self.staging.settle().await
    }

    /// Rewrites some sorted files, read as `columns`. The new ones take their places in their runs.
    pub(crate) async fn rewrite_within_runs(
        &mut self,
        files: &[Arc<DataFile>],
        columns: &SchemaRef,
        change: impl Fn(&Group, RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
    ) -> Result<()> {
        let (change, paths) =
            (Arc::new(change), files.iter().map(|file| file.path()).collect::<HashSet<_>>());
        let runs: BTreeSet<_> = files.iter().map(|file| (file.group(), file.run())).collect();
        for (group, run) in runs {
            run.unwrap_or_default().clone_into(&mut self.run);
            let whole =
                self.state.files.iter().filter(|file| file.run() == run && file.group() == group);
            let (whole, change) = (whole.cloned().collect(), Arc::clone(&change));
            let route = move |rows| Ok(vec![(group.clone(), change(&group, rows)?)]);
            self.merge((whole, columns), |file| !paths.contains(file.path()), route).await?;
        }
        Ok(())
    }

    /// If a writer met a `UInt64` past `long`, declares the column wide and rewrites the files
    /// that still store it narrow: outside readers need one type in all of them.
    pub(crate) async fn rewrite_narrow_unsigned(&mut self) -> Result<()> {
        let widened = self.staging.take_widened();
        if widened.is_empty() {
            return Ok(());
        }
        self.staging.settle().await?;
        let schema = TableSchema::clone(&self.state.schema);
        let schema = widened.iter().fold(schema, |schema, name| schema.with_wide_unsigned(name));
        let readers = FileReader::open_all(self.table(), self.state.files.clone()).await?;
        let is_narrow = |reader: &FileReader| {
            let mut stored =
                widened.iter().filter_map(|n| reader.footer().schema().field_with_name(n).ok());
            stored.any(|field| *field.data_type() != types::WIDE_UNSIGNED)
        };
        let narrow = self.state.files.iter().zip(readers).filter(|(_, reader)| is_narrow(reader));
        let narrow = narrow.map(|(file, _)| Arc::clone(file)).collect();
        self.rewrite(narrow, Arc::new(schema), |_, batch| Ok(batch)).await
    }
}

fn columns_to_keep(schema: &TableSchema, group: &Group, readers: &[Arc<FileReader>]) -> SchemaRef {
    let kept = |name: &str| !group.private || readers.iter().any(|reader| reader.has_column(name));
    let fields = schema.arrow().fields().iter().filter(|field| kept(field.name()));
    Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()))
}
