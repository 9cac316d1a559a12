//! Parquet files as one table. Columns are matched across files by name, in any case.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::plan_datafusion_err;
use datafusion::error::Result;
use hindsql_store::SourceFile;
use hindsql_store::same_name;
use hindsql_store::tasks::map_in_parallel;
use hindsql_store::types::{logical, sql_name, widened};

use super::footer::Footer;

/// For each of the table's columns, which of a file's it is.
type Places = Arc<HashMap<usize, usize>>;

/// Some files whose footers have been read.
#[derive(Debug, Clone)]
pub struct ParquetFiles {
    pub(super) schema: SchemaRef,
    pub(super) footers: Arc<[Arc<Footer>]>,
    places: Arc<[Places]>,
}

impl ParquetFiles {
    /// Reads the footers on up to `workers` tasks.
    pub async fn open(paths: Vec<SourceFile>, workers: usize) -> Result<Self> {
        let read = |path: SourceFile| async move { Footer::read(&path).map(Arc::new) };
        let footers = map_in_parallel(paths, workers, read).await?;
        let (mut columns, mut places) = (Vec::new(), Vec::<Places>::new());
        for (file, footer) in footers.iter().enumerate() {
            places.push(match places.last() {
                Some(same) if footer.schema == footers[file - 1].schema => Arc::clone(same),
                _ => merge(&mut columns, footer)?,
            });
        }
        let schema = Arc::new(Schema::new(columns));
        Ok(Self { schema, footers: footers.into(), places: places.into() })
    }

    /// Every column of any file, in a type that holds it in all of them.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    /// The names of the columns whose sixteen bytes are a UUID.
    pub fn uuid_columns(&self) -> Vec<String> {
        let holds_uuids = |column: usize| {
            let mut footers = self.footers.iter().enumerate();
            footers.any(|(file, footer)| {
                self.place_of(column, file).is_some_and(|at| footer.is_uuid(at))
            })
        };
        let fields = self.schema.fields().iter().enumerate();
        fields
            .filter(|(column, _)| holds_uuids(*column))
            .map(|(_, field)| field.name().clone())
            .collect()
    }

    pub(super) fn place_of(&self, column: usize, file: usize) -> Option<usize> {
        self.places[file].get(&column).copied()
    }
}

/// Adds one file's columns to those of the files before it.
fn merge(columns: &mut Vec<Field>, footer: &Footer) -> Result<Places> {
    let (earlier, mut places) = (columns.len(), HashMap::new());
    for (place, field) in footer.schema.fields().iter().enumerate() {
        let (name, data_type) = (field.name(), field.data_type());
        let is_respelt = |known: &Field| {
            same_name(known.name(), name) && footer.schema.fields().find(known.name()).is_none()
        };
        let known = columns[..earlier].iter().position(|known| known.name() == name);
        let known = known.or_else(|| columns[..earlier].iter().position(is_respelt));
        let Some(known) = known.filter(|known| !places.contains_key(known)) else {
            places.insert(columns.len(), place);
            columns.push(Field::new(name, data_type.clone(), true));
            continue;
        };
        places.insert(known, place);
        let old = columns[known].data_type();
        if old != data_type {
            let wide = widened(&logical(old)?, &logical(data_type)?).ok_or_else(|| {
                let (path, old, new) = (footer.path.display(), sql_name(old), sql_name(data_type));
                plan_datafusion_err!("column {name} is {new} in {path} but {old} in the files before it; read them apart, and cast one")
            })?;
            columns[known].set_data_type(wide);
        }
    }
    Ok(Arc::new(places))
}
