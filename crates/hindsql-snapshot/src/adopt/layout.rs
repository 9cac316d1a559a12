//! The columns of an adopted history: which are dbt's, and their values in our types.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray, new_null_array};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{DFSchema, exec_datafusion_err, exec_err, plan_err};
use datafusion::error::Result;
use hindsql_store::keys::Derived;
use hindsql_store::types::{TIMESTAMP, cast_exactly, sql_name, strict_cast};
use hindsql_store::{Column, Planner, TableSchema, same_name};

use crate::binding::bind_comparable;
use crate::columns::{Meta, deletion_marks, is_time, to_micros};
use crate::options::Options;
use crate::snapshot::Config;

pub(super) struct Layout {
    pub config: Config,
    pub options: Options,
    pub meta: Meta,
    /// The history's columns in their order, and then the meta columns that it lacks.
    pub schema: Arc<TableSchema>,
    given: usize,
    pub key: Derived,
}

impl Layout {
    pub fn new(planner: &dyn Planner, mut config: Config, history: &Schema) -> Result<Self> {
        let (options, history) = (config.settings.options()?, TableSchema::for_rows(history)?);
        let names = &options.meta;
        for name in [&names.valid_from, &names.valid_to] {
            if history.column(name).is_none() {
                return plan_err!(
                    "the history has no column {name}; if dbt kept it under another name, give that in snapshot_meta_column_names"
                );
            }
        }
        config.marks_deletes |= history.column(&names.is_deleted).is_some();
        config.has_foreign_ids = history.column(&names.id).is_some();
        let meta = config.meta(&options);

        let mut columns = history.columns().to_vec();
        for own in meta.columns()? {
            match columns.iter_mut().find(|given| same_name(&given.name, &own.name)) {
                Some(given) if *own.data_type() == TIMESTAMP && !is_time(given.data_type()) => {
                    let (name, found) = (&given.name, sql_name(given.data_type()));
                    return plan_err!(
                        "{name} is {found} in the history, not a timestamp; convert it in the query after HISTORY FROM"
                    );
                }
                Some(given) => *given = own,
                None => columns.push(own),
            }
        }
        let schema = Arc::new(TableSchema::new(columns)?);
        let stored = DFSchema::try_from(meta.others_of(&schema)?)?;
        let key = bind_comparable(planner, "unique_key", &options.unique_key, &stored);
        let key = key.map_err(|cause| cause.context("HISTORY FROM"))?;
        let key = Derived::plan(planner.session(), schema.arrow(), key)?;
        Ok(Self { config, options, meta, schema, given: history.columns().len(), key })
    }

    /// Whether the history came with this column.
    pub fn has(&self, name: &str) -> bool {
        self.schema.position(name).is_some_and(|position| position < self.given)
    }

    /// A batch of the history with the table's columns.
    pub fn convert(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let names = &self.meta.names;
        let convert = |(position, Column { name, .. }): (usize, &Column)| {
            let to = self.schema.arrow().field(position).data_type();
            let is_mark = *name == names.is_deleted;
            let converted = match batch.columns().get(position) {
                None if is_mark => Ok(deletion_marks(false, batch.num_rows())),
                None => Ok(new_null_array(to, batch.num_rows())),
                Some(given) if is_mark => marks(given),
                Some(given) if *name == names.id => strict_cast(given, to),
                Some(given)
                    if [&names.updated_at, &names.valid_from, &names.valid_to].contains(&name) =>
                {
                    to_micros(given).map(|times| Arc::new(times) as ArrayRef)
                }
                Some(given) => cast_exactly(given, to),
            };
            converted.map_err(|cause| {
                exec_datafusion_err!("{name} in the history cannot be read: {}; convert it in the query after HISTORY FROM", cause.message())
            })
        };
        let columns = self.schema.columns().iter().enumerate().map(convert);
        Ok(RecordBatch::try_new(Arc::clone(self.schema.arrow()), columns.collect::<Result<_>>()?)?)
    }
}

/// An export may have made them booleans, and dbt leaves them NULL in rows older than the column.
fn marks(given: &ArrayRef) -> Result<ArrayRef> {
    let texts = strict_cast(given, &DataType::Utf8View)?;
    let mark = |text: Option<&str>| match text.unwrap_or("0") {
        text if text == "0" || text.eq_ignore_ascii_case("false") => Ok(Some("False")),
        text if text == "1" || text.eq_ignore_ascii_case("true") => Ok(Some("True")),
        other => exec_err!("'{other}' is neither True nor False"),
    };
    Ok(Arc::new(texts.as_string_view().iter().map(mark).collect::<Result<StringViewArray>>()?))
}
