//! Parquet files as a table, on DataFusion's own scan. Columns are matched across files by name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef, TimeUnit};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{
    Statistics, exec_datafusion_err, exec_err, plan_datafusion_err, plan_err,
};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::{ParquetFormat, transform_schema_to_view};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, TableType, ident};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};
use hindsql_store::same_name;
use hindsql_store::types::{logical, sql_name, widened};
use object_store::{ObjectMeta, ObjectStoreExt};
use parquet::basic::LogicalType;
use parquet::file::metadata::ParquetMetaData;

use crate::functions::uuid_text;

const CONCURRENT_FOOTERS: usize = 16;

struct Footer {
    path: PathBuf,
    object: ObjectMeta,
    schema: Schema,
    rows: usize,
    uuid_columns: Vec<String>,
}

pub(super) async fn open(
    session: &SessionState,
    paths: Vec<PathBuf>,
) -> Result<Arc<dyn TableProvider>> {
    let footers =
        stream::iter(paths).map(|path| read_footer(session, path)).buffered(CONCURRENT_FOOTERS);
    let footers: Vec<_> = footers.try_collect().await?;
    let schema = Arc::new(merge_columns(&footers)?);
    let is_uuid = |name: &String| footers.iter().any(|footer| footer.uuid_columns.contains(name));
    let files = Arc::new(ParquetFiles {
        schema: Arc::clone(&schema),
        rows: footers.iter().map(|footer| footer.rows).sum(),
        files: footers
            .iter()
            .map(|footer| PartitionedFile::new_from_meta(footer.object.clone()))
            .collect(),
    });
    let names = || schema.fields().iter().map(|field| field.name());
    if !names().any(is_uuid) {
        return Ok(files);
    }
    let columns = names()
        .map(|name| if is_uuid(name) { uuid_text(ident(name)).alias(name) } else { ident(name) });
    let plan = LogicalPlanBuilder::scan("files", provider_as_source(files), None)?
        .project(columns)?
        .build()?;
    Ok(Arc::new(ViewTable::new(plan, None)))
}

fn unreadable(path: &Path, cause: DataFusionError) -> DataFusionError {
    exec_datafusion_err!(
        "cannot read {} as Parquet ({}); it may be cut short, or still being written: export it again",
        path.display(),
        cause.find_root().message().trim_start_matches("Parquet error: ")
    )
}

async fn read_footer(session: &SessionState, path: PathBuf) -> Result<Footer> {
    let store = session.runtime_env().object_store(ObjectStoreUrl::local_filesystem())?;
    let read = async {
        let object = store.head(&object_store::path::Path::from_filesystem_path(&path)?).await?;
        let reader = DFParquetMetadata::new(&store, &object)
            .with_file_metadata_cache(Some(
                session.runtime_env().cache_manager.get_file_metadata_cache(),
            ))
            .with_coerce_int96(Some(TimeUnit::Microsecond));
        let (metadata, schema) = (reader.fetch_metadata().await?, reader.fetch_schema().await?);
        Ok((object, metadata, schema))
    };
    let (object, metadata, schema) = read.await.map_err(|cause| unreadable(&path, cause))?;
    let rows = checked_rows(&metadata).map_err(|cause| unreadable(&path, cause))?;
    let roots = metadata.file_metadata().schema().get_fields().iter();
    let uuids =
        roots.filter(|root| root.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid));
    let uuid_columns = uuids.map(|root| root.name().to_owned()).collect();
    Ok(Footer { path, object, schema: transform_schema_to_view(&schema), rows, uuid_columns })
}

/// The file's row count, if its footer is of one mind. Otherwise the reader could return fewer
/// rows than there are, or panic.
fn checked_rows(footer: &ParquetMetaData) -> Result<usize> {
    let rows = footer
        .row_groups()
        .iter()
        .try_fold(0_i64, |rows, group| rows.checked_add(group.num_rows()));
    if rows != Some(footer.file_metadata().num_rows()) {
        return exec_err!("its footer and its row groups give different row counts");
    }
    let mut chunks = footer.row_groups().iter().flat_map(|group| group.columns());
    let is_negative = chunks.any(|chunk| {
        chunk
            .dictionary_page_offset()
            .unwrap_or(chunk.data_page_offset())
            .min(chunk.compressed_size())
            < 0
    });
    let rows = usize::try_from(footer.file_metadata().num_rows()).ok().filter(|_| !is_negative);
    rows.ok_or_else(|| exec_datafusion_err!("its footer holds a negative size"))
}

/// Every column of any file, in a type that holds it in all of them.
fn merge_columns(footers: &[Footer]) -> Result<Schema> {
    let mut merged: Vec<Field> = Vec::new();
    for (position, footer) in footers.iter().enumerate() {
        if position > 0 && footer.schema == footers[position - 1].schema {
            continue;
        }
        let (path, earlier) = (footer.path.display(), merged.len());
        for field in footer.schema.fields() {
            let (name, data_type) = (field.name(), field.data_type());
            match merged[..earlier].iter().position(|known| known.name() == name) {
                Some(known) if merged[known].data_type() != data_type => {
                    let old = merged[known].data_type();
                    let wide = widened(&logical(old)?, &logical(data_type)?).ok_or_else(|| {
                        let (old, new) = (sql_name(old), sql_name(data_type));
                        plan_datafusion_err!("column {name} is {new} in {path} but {old} in the files before it; read them apart, and cast one")
                    })?;
                    merged[known].set_data_type(wide);
                }
                Some(_) => {}
                None => {
                    match merged[..earlier].iter().find(|known| same_name(known.name(), name)) {
                        Some(known) => {
                            return plan_err!(
                                "column {name} in {path} is spelt {} in the files before it; read them apart, with UNION ALL BY NAME",
                                known.name()
                            );
                        }
                        None => merged.push(Field::new(name, data_type.clone(), true)),
                    }
                }
            }
        }
    }
    Ok(Schema::new(merged))
}

#[derive(Debug)]
struct ParquetFiles {
    schema: SchemaRef,
    files: Vec<PartitionedFile>,
    rows: usize,
}

#[async_trait]
impl TableProvider for ParquetFiles {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    // Filters reach the scan through the physical optimizer.
    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut statistics = Statistics::new_unknown(&self.schema);
        statistics.num_rows = Precision::Exact(self.rows);
        let source = Arc::new(ParquetSource::new(Arc::clone(&self.schema)));
        // In the order given, which decides ties in a replacing table.
        let share = self.files.len().div_ceil(session.config().target_partitions());
        let groups = self.files.chunks(share).map(|files| FileGroup::new(files.to_vec())).collect();
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source)
            .with_file_groups(groups)
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        let format = ParquetFormat::new().with_options(session.default_table_options().parquet);
        format.create_physical_plan(session, config.build()).await
    }
}
