//! A snapshot's columns: how they follow the source's, and how a version's meta columns are filled.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, StringViewArray, TimestampMicrosecondArray,
    new_null_array,
};
use datafusion::arrow::compute::{cast, interleave};
use datafusion::arrow::datatypes::{
    DataType, Field, Int64Type, Schema, SchemaRef, TimeUnit, TimestampMicrosecondType,
};
use datafusion::common::{ScalarValue, exec_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, lit};
use hindsql_store::types::{TIMESTAMP, sql_name, strict_cast, widened};
use hindsql_store::{Column, TableSchema, same_name};

use crate::options::MetaNames;

/// What every version of one snapshot has beside the source's columns.
#[derive(Debug, Clone)]
pub(crate) struct Meta {
    pub names: MetaNames,
    /// Whether the table has `dbt_is_deleted`. It stays once added.
    pub marks_deletes: bool,
    /// The `dbt_valid_to` of an open version.
    pub open_end: Option<i64>,
}

/// The meta values of new, open versions.
pub(crate) struct Opening {
    pub ids: ArrayRef,
    pub updated_at: ArrayRef,
    pub valid_from: ArrayRef,
    pub is_deleted: bool,
}

impl Meta {
    pub fn columns(&self) -> Result<Vec<Column>> {
        let MetaNames { id, updated_at, valid_from, valid_to, is_deleted } = &self.names;
        let text = DataType::Utf8View;
        let columns = [
            (id, &text),
            (updated_at, &TIMESTAMP),
            (valid_from, &TIMESTAMP),
            (valid_to, &TIMESTAMP),
            (is_deleted, &text),
        ];
        let used = columns.into_iter().take(if self.marks_deletes { 5 } else { 4 });
        used.map(|(name, data_type)| Column::new(name, data_type)).collect()
    }

    /// The columns of `table` that are not these.
    pub fn others_of(&self, table: &TableSchema) -> Result<SchemaRef> {
        let own = self.columns()?;
        Ok(only(table.arrow(), |name| own.iter().all(|column| column.name != *name)))
    }

    /// The table's columns after a run on `source`, and the source's as the table names and types
    /// them. A new table has no `current` ones.
    pub fn follow(
        &self,
        current: Option<&TableSchema>,
        source: &Schema,
    ) -> Result<(TableSchema, SchemaRef)> {
        let source = TableSchema::for_rows(source)?;
        let meta = self.columns()?;
        if let Some(clash) = meta.iter().find_map(|meta| source.column(&meta.name)) {
            return plan_err!(
                "the source's column {} is named like one of the snapshot's own; rename it in the query or leave it out",
                clash.name
            );
        }
        let mut columns =
            current.map_or_else(|| [source.columns(), &meta].concat(), |c| c.columns().to_vec());
        let mut fields = Vec::new();
        for incoming in source.columns() {
            let known = columns.iter().position(|column| same_name(&column.name, &incoming.name));
            let position = known.unwrap_or(columns.len());
            columns.extend(known.is_none().then(|| incoming.clone()));
            let column = &mut columns[position];
            let Some(wide) = widened(column.data_type(), incoming.data_type()) else {
                let (name, old, new) =
                    (&column.name, sql_name(column.data_type()), sql_name(incoming.data_type()));
                return plan_err!(
                    "column {name} is {old} in the snapshot but {new} in the source; cast it to {old} in the query, or give it a new name"
                );
            };
            if wide != *column.data_type() {
                *column = Column::new(&column.name, &wide)?;
            }
            fields.push(Field::new(&column.name, wide, true));
        }
        Ok((TableSchema::new(columns)?, Arc::new(Schema::new(fields))))
    }

    /// Open versions of `rows`, which have some of the table's other columns; the rest are NULL.
    pub fn open(
        &self,
        table: &TableSchema,
        rows: &RecordBatch,
        opening: Opening,
    ) -> Result<RecordBatch> {
        let names = &self.names;
        let mut meta = vec![
            (&names.id, opening.ids),
            (&names.updated_at, opening.updated_at),
            (&names.valid_from, opening.valid_from),
            (&names.valid_to, self.open_ends(rows.num_rows())?),
        ];
        meta.extend(
            self.marks_deletes
                .then(|| (&names.is_deleted, deletion_marks(opening.is_deleted, rows.num_rows()))),
        );
        with_columns(table.arrow(), rows, &meta)
    }

    /// The `dbt_valid_to` of versions that have these ends, or none.
    pub fn ends(&self, ends: impl Iterator<Item = Option<i64>>) -> ArrayRef {
        Arc::new(ends.map(|end| end.or(self.open_end)).collect::<TimestampMicrosecondArray>())
    }

    /// The inverse of [`Self::ends`], for the versions in `rows`.
    pub fn ends_in(&self, rows: &RecordBatch) -> Result<Vec<Option<i64>>> {
        let ends = to_micros(column(rows, &self.names.valid_to)?)?;
        Ok(ends.iter().map(|end| end.filter(|_| end != self.open_end)).collect())
    }

    /// Which of `rows` are tombstones.
    pub fn tombstones_in(&self, rows: &RecordBatch) -> Vec<bool> {
        let marks = rows.column_by_name(&self.names.is_deleted).filter(|_| self.marks_deletes);
        match marks.and_then(|marks| marks.as_string_view_opt()) {
            Some(marks) => marks.iter().map(|mark| mark == Some("True")).collect(),
            None => vec![false; rows.num_rows()],
        }
    }

    pub fn open_ends(&self, rows: usize) -> Result<ArrayRef> {
        ScalarValue::TimestampMicrosecond(self.open_end, None).to_array_of_size(rows)
    }
}

/// `dbt_is_deleted` is text in dbt.
pub(crate) fn deletion_marks(is_deleted: bool, rows: usize) -> ArrayRef {
    Arc::new(StringViewArray::from_iter_values(std::iter::repeat_n(
        if is_deleted { "True" } else { "False" },
        rows,
    )))
}

/// A batch of `schema`, each column taken from `given`, or else from `rows`, or else NULL.
pub(crate) fn with_columns(
    schema: &SchemaRef,
    rows: &RecordBatch,
    given: &[(&String, ArrayRef)],
) -> Result<RecordBatch> {
    let column = |field: &Arc<Field>| {
        let given = given.iter().find(|(name, _)| *name == field.name()).map(|(_, array)| array);
        let found = given.or_else(|| rows.column_by_name(field.name())).cloned();
        found.unwrap_or_else(|| new_null_array(field.data_type(), rows.num_rows()))
    };
    Ok(RecordBatch::try_new(Arc::clone(schema), schema.fields().iter().map(column).collect())?)
}

pub(crate) fn time_literal(micros: i64) -> Expr {
    lit(ScalarValue::TimestampMicrosecond(Some(micros), None))
}

pub(crate) fn times(micros: Vec<i64>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from(micros))
}

/// Whether [`to_micros`] takes this type.
pub(crate) fn is_time(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Timestamp(..) | Date32 | Date64 | Utf8 | LargeUtf8 | Utf8View | Null)
}

/// Dates, timestamps or their text as microseconds in UTC. Finer digits are cut.
pub(crate) fn to_micros(array: &ArrayRef) -> Result<TimestampMicrosecondArray> {
    let ticks =
        || cast(array, &DataType::Int64).map(|ticks| ticks.as_primitive::<Int64Type>().clone());
    let scaled = |factor: i64| {
        let too_far =
            || exec_datafusion_err!("a time is too far from 1970 to count in microseconds");
        ticks()?.try_unary(|ticks| ticks.checked_mul(factor).ok_or_else(too_far))
    };
    match array.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            Ok(ticks()?.unary(|nanos| nanos.div_euclid(1000)))
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) => Ok(ticks()?.reinterpret_cast()),
        DataType::Timestamp(TimeUnit::Millisecond, _) | DataType::Date64 => scaled(1000),
        DataType::Timestamp(TimeUnit::Second, _) => scaled(1_000_000),
        DataType::Date32 => scaled(86_400_000_000),
        _ => Ok(strict_cast(array, &TIMESTAMP)?.as_primitive::<TimestampMicrosecondType>().clone()),
    }
}

pub(crate) fn column<'a>(rows: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    Ok(rows.column(rows.schema_ref().index_of(name)?))
}

/// The columns of a gone row: those that the key reads, and the last version's start and end.
pub(crate) fn gone_columns(
    table: &TableSchema,
    key_inputs: &Schema,
    names: &MetaNames,
) -> SchemaRef {
    only(table.arrow(), |name| {
        key_inputs.index_of(name).is_ok() || [&names.valid_from, &names.valid_to].contains(&name)
    })
}

/// The columns of `schema` whose names are `wanted`.
pub(crate) fn only(schema: &Schema, wanted: impl Fn(&String) -> bool) -> SchemaRef {
    let fields = schema.fields().iter().filter(|field| wanted(field.name()));
    Arc::new(Schema::new(fields.cloned().collect::<Vec<_>>()))
}

/// A row of one of several batches.
pub(crate) type Place = (usize, usize);

/// One column of the rows at `places`.
pub(crate) fn gathered(batches: &[RecordBatch], name: &str, places: &[Place]) -> Result<ArrayRef> {
    let arrays = batches.iter().map(|batch| column(batch, name).map(AsRef::as_ref));
    Ok(interleave(&arrays.collect::<Result<Vec<_>>>()?, places)?)
}
