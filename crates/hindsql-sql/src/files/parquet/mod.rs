//! Parquet files as a table, on DataFusion's own scan. Columns are matched across files by name.

mod footer;
mod thrift;

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{
    ScalarValue, Statistics, internal_datafusion_err, plan_datafusion_err, plan_err,
};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{LogicalPlanBuilder, ident};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use footer::Footer;
use hindsql_store::same_name;
use hindsql_store::tasks::map_in_parallel;
use hindsql_store::types::{logical, sql_name, widened};
use parquet::arrow::async_reader::AsyncFileReader;

use super::Options;
use crate::functions::uuid_text;

#[derive(Debug, Clone)]
pub(super) struct ParquetFiles {
    schema: SchemaRef,
    footers: Arc<[Footer]>,
}

pub(super) async fn open(
    paths: Vec<PathBuf>,
    options: Options,
    workers: usize,
) -> Result<ParquetFiles> {
    options.finish()?;
    let footers =
        map_in_parallel(paths, workers, |path| async move { Footer::read(&path) }).await?;
    Ok(ParquetFiles { schema: Arc::new(merge_columns(&footers)?), footers: footers.into() })
}

pub(super) fn with_uuids_as_text(
    table: Arc<dyn TableProvider>,
    uuids: &[String],
) -> Result<Arc<dyn TableProvider>> {
    if uuids.is_empty() {
        return Ok(table);
    }
    let schema = table.schema();
    let names = schema.fields().iter().map(|field| field.name());
    let columns = names.map(|name| {
        if uuids.contains(name) { uuid_text(ident(name)).alias(name) } else { ident(name) }
    });
    let plan =
        LogicalPlanBuilder::scan("files", provider_as_source(table), None)?.project(columns)?;
    Ok(Arc::new(ViewTable::new(plan.build()?, None)))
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

impl ParquetFiles {
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    pub fn uuid_columns(&self) -> Vec<String> {
        self.footers.iter().flat_map(Footer::uuid_columns).map(str::to_owned).collect()
    }

    /// Each group is some files' numbers, with the values of their columns `of_paths`.
    pub async fn scan(
        &self,
        session: &dyn Session,
        groups: Vec<&[(usize, Vec<ScalarValue>)]>,
        of_paths: SchemaRef,
        columns: Vec<usize>,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = TableSchema::builder(self.schema())
            .with_table_partition_cols(of_paths.fields().clone())
            .build();
        let mut statistics = Statistics::new_unknown(schema.table_schema());
        let rows = groups.iter().copied().flatten().map(|(number, _)| self.footers[*number].rows);
        statistics.num_rows = Precision::Exact(rows.sum());
        // DataFusion knows a file by its number, and reads it through us.
        let file = |(number, values): &(usize, Vec<ScalarValue>)| {
            PartitionedFile::new(number.to_string(), self.footers[*number].bytes)
                .with_partition_values(values.clone())
        };
        let source = ParquetSource::new(schema)
            .with_table_parquet_options(session.default_table_options().parquet)
            .with_parquet_file_reader_factory(Arc::new(self.clone()));
        let config =
            FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
                .with_file_groups(
                    groups
                        .iter()
                        .map(|files| FileGroup::new(files.iter().map(file).collect()))
                        .collect(),
                )
                .with_statistics(statistics)
                .with_projection_indices(Some(columns))?
                .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}

impl ParquetFileReaderFactory for ParquetFiles {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let footer =
            file.path().as_ref().parse().ok().and_then(|number: usize| self.footers.get(number));
        footer.ok_or_else(|| internal_datafusion_err!("no file {}", file.path()))?.reader()
    }
}
