//! CSV files as a table.
//!
//! Every file is read twice: once to find each column's type from *all* its values, and once for
//! the rows. So a value late in a file never fails a query or is rounded to fit an early guess.
//! Columns are matched across files by name.

mod layout;
mod options;
mod records;
mod values;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::project_schema;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, TryStreamExt, stream};
use hindsql_store::same_name;
use hindsql_store::tasks::map_in_parallel;
use layout::Layout;
use options::Options;
use values::{Candidates, Reading};

use super::in_order;

pub(super) async fn open(
    session: &SessionState,
    paths: Vec<PathBuf>,
    options: &[(String, String)],
) -> Result<Arc<dyn TableProvider>> {
    let (options, workers) =
        (Arc::new(Options::new(options)?), session.config().target_partitions());
    let survey = move |path| survey(path, Arc::clone(&options), workers);
    let mut columns: Vec<(String, Candidates)> = Vec::new();
    let mut files = Vec::new();
    for (layout, candidates) in map_in_parallel(paths, workers, survey).await? {
        for (name, candidates) in layout.names.iter().zip(candidates) {
            match columns.iter_mut().find(|(known, _)| same_name(known, name)) {
                Some((_, known)) => known.merge(candidates),
                None => columns.push((name.clone(), candidates)),
            }
        }
        files.push(layout);
    }
    let readings = columns
        .iter()
        .map(|(name, candidates)| candidates.choose(name, &files[0].path))
        .collect::<Result<Vec<_>>>()?;
    let fields = columns
        .iter()
        .zip(&readings)
        .map(|((name, _), reading)| Field::new(name, reading.data_type(), true));
    Ok(Arc::new(CsvFiles {
        schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
        readings,
        files,
    }))
}

/// The first pass over one file.
async fn survey(
    path: PathBuf,
    options: Arc<Options>,
    workers: usize,
) -> Result<(Arc<Layout>, Vec<Candidates>)> {
    let layout = Arc::new(Layout::find(path, &options)?);
    let every = Candidates::new(&options, layout.delimiter);
    let mut columns = vec![every.clone(); layout.names.len()];
    let chunks = stream::iter(records::chunks(&layout, (0..columns.len()).collect())?);
    let mut surveyed = in_order(chunks, workers, move |chunk: records::Chunk| {
        Ok(chunk.columns.iter().map(|texts| every.clone().fitting(texts)).collect::<Vec<_>>())
    });
    while let Some(chunk) = surveyed.try_next().await? {
        columns.iter_mut().zip(chunk).for_each(|(column, chunk)| column.merge(chunk));
    }
    Ok((layout, columns))
}

#[derive(Debug)]
struct CsvFiles {
    schema: SchemaRef,
    readings: Vec<Reading>,
    files: Vec<Arc<Layout>>,
}

#[async_trait]
impl TableProvider for CsvFiles {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = project_schema(&self.schema, projection)?;
        let readings = projection.map_or_else(
            || self.readings.clone(),
            |kept| kept.iter().map(|&at| self.readings[at].clone()).collect(),
        );
        let share = self.files.len().div_ceil(session.config().target_partitions());
        let partitions = self.files.chunks(share).map(|files| {
            Arc::new(CsvPartition {
                schema: Arc::clone(&schema),
                readings: readings.clone().into(),
                files: files.to_vec(),
            }) as _
        });
        Ok(Arc::new(StreamingTableExec::try_new(
            Arc::clone(&schema),
            partitions.collect(),
            None,
            [],
            false,
            limit,
        )?))
    }
}

#[derive(Debug, Clone)]
struct CsvPartition {
    schema: SchemaRef,
    readings: Arc<[Reading]>,
    files: Vec<Arc<Layout>>,
}

impl CsvPartition {
    fn read(
        &self,
        file: &Arc<Layout>,
        workers: usize,
    ) -> Result<impl futures::Stream<Item = Result<RecordBatch>> + use<>> {
        let place =
            |field: &Arc<Field>| file.names.iter().position(|name| same_name(name, field.name()));
        let places: Vec<_> = self.schema.fields().iter().map(place).collect();
        let chunks = records::chunks(file, places.iter().flatten().copied().collect())?;
        let (schema, readings, path) =
            (Arc::clone(&self.schema), Arc::clone(&self.readings), file.path.clone());
        Ok(in_order(stream::iter(chunks), workers, move |chunk: records::Chunk| {
            let mut present = chunk.columns.into_iter();
            let columns = places.iter().zip(readings.iter()).map(|(place, reading)| {
                match place.and_then(|_| present.next()) {
                    Some(texts) => reading.convert(texts, &path),
                    None => Ok(new_null_array(&reading.data_type(), chunk.rows)),
                }
            });
            let options = RecordBatchOptions::new().with_row_count(Some(chunk.rows));
            Ok(RecordBatch::try_new_with_options(
                Arc::clone(&schema),
                columns.collect::<Result<_>>()?,
                &options,
            )?)
        }))
    }
}

impl PartitionStream for CsvPartition {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (partition, workers) = (self.clone(), context.session_config().target_partitions());
        let batches = stream::iter(self.files.clone())
            .map(move |file| partition.read(&file, workers))
            .try_flatten();
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches))
    }
}
