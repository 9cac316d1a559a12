//! What makes a row's identity and its version, and the checks that follow from it.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt8Array};
use datafusion::arrow::compute::kernels::cmp::{gt, neq};
use datafusion::arrow::compute::{filter_record_batch, is_not_null, not};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, exec_err, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Volatility, ident};
use hindsql_store::keys::{Comparable, Derived, key_text};
use hindsql_store::sorted::SortKey;
use hindsql_store::types::{sql_name, text_at};
use hindsql_store::{
    Column, Domain, Group, Planner, Table, TableScan, TableSchema, TableState, same_name,
};
use serde::{Deserialize, Serialize};

use crate::{TOMBSTONES, uuid_key};

/// `ReplacingMergeTree(version, marker) ORDER BY key`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    /// The SQL of each part: a column, or an expression over columns.
    pub key: Vec<String>,
    /// The column whose highest value wins. Without one, the last row written does.
    pub version: Option<String>,
    /// The column in which 1 says that the key is deleted.
    pub marker: Option<String>,
}

impl Definition {
    /// The definition of the replacing table at `state`.
    pub fn of(state: &TableState) -> Result<Self> {
        let definition = state.property(Self::PROPERTY)?;
        definition.ok_or_else(|| plan_datafusion_err!("{} is not a replacing table", state.name))
    }

    /// The current rows of the replacing table at `state`.
    pub fn scan(table: Table, state: Arc<TableState>) -> Result<TableScan> {
        let column =
            |part: &String| Some(state.schema.column(part.trim_matches(['"', '`']))?.name.clone());
        let key = Self::of(&state)?.key.iter().map(column).collect::<Option<_>>();
        Ok(TableScan::new(table, state).with_unique_key(key.unwrap_or_default()))
    }

    const PROPERTY: &str = "hindsql.replacing";

    /// Itself, as one of a [`NewTable`](hindsql_store::NewTable)'s properties.
    pub fn property(&self) -> (&'static str, serde_json::Value) {
        (Self::PROPERTY, serde_json::json!(self))
    }

    /// Checks the definition against the table's columns.
    pub fn bind(&self, planner: &dyn Planner, schema: &TableSchema) -> Result<Rules> {
        if self.key.is_empty() {
            return plan_err!(
                "a replacing table needs ORDER BY with the columns that identify a row; with none, all its rows would replace each other"
            );
        }
        let (session, arrow) = (planner.session(), schema.arrow());
        let columns = DFSchema::try_from(Arc::clone(arrow))?;
        let part = |sql: &String| {
            key_part(planner, sql, &columns)
                .map_err(|cause| cause.context(format!("ORDER BY {sql}")))
        };
        let parts = self.key.iter().map(part).collect::<Result<Vec<_>>>()?;
        let packed =
            |part: &Expr| match part.try_as_col().and_then(|column| schema.column(&column.name)) {
                Some(column)
                    if column.domain == Some(Domain::Uuid) && column.data_type().is_string() =>
                {
                    uuid_key::bits_of(part.clone())
                }
                _ => part.clone(),
            };
        let key = Derived::plan(session, arrow, parts.iter().map(packed).collect())?;
        if key.inputs().fields().is_empty() {
            return plan_err!("ORDER BY names no column, so all rows would replace each other");
        }

        let is_ordered = |t: &DataType| {
            t.is_integer() || matches!(t, DataType::Date32 | DataType::Timestamp(..))
        };
        let version = special(
            schema,
            &self.version,
            "version",
            (is_ordered, "a whole number, a date or a time"),
        )?;
        let is_flag = |t: &DataType| matches!(t, DataType::UInt8 | DataType::Boolean);
        let marker = special(schema, &self.marker, "delete marker", (is_flag, "UInt8 or Bool"))?;
        if let Some(both) = version.filter(|_| version == marker) {
            return plan_err!("{} cannot be both the version and the delete marker", both.name);
        }
        let derived =
            version.map(|column| Derived::plan(session, arrow, vec![ident(&column.name)]));
        Ok(Rules {
            sort_key: SortKey::new(key, derived.transpose()?, &*session.runtime_env().memory_pool),
            key: Derived::plan(session, arrow, parts)?,
            version: version.map(|column| column.name.clone()),
            marker: marker.map(|column| column.name.clone()),
        })
    }
}

fn key_part(planner: &dyn Planner, sql: &str, columns: &DFSchema) -> Result<Expr> {
    let part = planner.expression(sql, columns)?;
    let can_change = |node: &Expr| {
        Ok(match node {
            Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Immutable,
            other => matches!(
                other,
                Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::ScalarSubquery(_)
            ),
        })
    };
    if part.exists(can_change)? {
        return plan_err!("a key must depend on its row alone, and this could change");
    }
    Ok(part)
}

/// The column that plays `role`, which must never be NULL and have a type that `fits`.
fn special<'a>(
    schema: &'a TableSchema,
    name: &Option<String>,
    role: &str,
    (fits, wanted): (fn(&DataType) -> bool, &str),
) -> Result<Option<&'a Column>> {
    let Some(name) = name else { return Ok(None) };
    let column = schema.require(name).map_err(|cause| cause.context(format!("the {role}")))?;
    if !fits(column.data_type()) {
        return plan_err!(
            "the {role} {name} is {}, but must be {wanted}",
            sql_name(column.data_type())
        );
    }
    if column.nullable {
        return plan_err!("the {role} {name} cannot be nullable");
    }
    Ok(Some(column))
}

/// A [`Definition`] bound to a table's columns.
#[derive(Debug, Clone)]
pub struct Rules {
    /// The key and the version.
    pub sort_key: Arc<SortKey>,
    /// The key as it was written, to show in messages.
    key: Derived,
    version: Option<String>,
    marker: Option<String>,
}

impl Rules {
    /// The columns that the key is made of.
    pub fn key_columns(&self) -> impl Iterator<Item = &String> {
        self.key.inputs().fields().iter().map(|field| field.name())
    }

    /// Those and the version: what every row must give, and what an update is checked against.
    pub fn identifying_columns(&self) -> Vec<String> {
        let version = self.version.iter().filter(|&name| self.key_columns().all(|key| key != name));
        self.key_columns().chain(version).cloned().collect()
    }

    /// The part that the column plays, if any.
    pub fn role_of(&self, column: &str) -> Option<&'static str> {
        let is = |name: &String| same_name(name, column);
        let roles = [
            (self.key_columns().any(is), "in the key"),
            (self.version.as_ref().is_some_and(is), "the version"),
            (self.marker.as_ref().is_some_and(is), "the delete marker"),
        ];
        roles.into_iter().find(|(plays, _)| *plays).map(|(_, role)| role)
    }

    pub(crate) fn marker(&self) -> Option<&String> {
        self.marker.as_ref()
    }

    fn markers<'a>(&self, rows: &'a RecordBatch) -> Option<&'a ArrayRef> {
        rows.column_by_name(self.marker.as_ref()?)
    }

    pub(crate) fn check_markers(&self, rows: &RecordBatch) -> Result<()> {
        let Some(markers) = self.markers(rows).filter(|m| *m.data_type() == DataType::UInt8) else {
            return Ok(());
        };
        match gt(markers, &UInt8Array::new_scalar(1))?.values().set_indices().next() {
            None => Ok(()),
            Some(row) => exec_err!(
                "column {}: {} is not a delete marker; write 1 to delete the key {}, or 0",
                self.marker.as_deref().unwrap_or_default(),
                text_at(markers, row),
                key_text(&self.key.evaluate(rows)?, row)
            ),
        }
    }

    /// `rows` as the live ones and the tombstones.
    pub(crate) fn split(&self, rows: RecordBatch) -> Result<(RecordBatch, RecordBatch)> {
        let Some(markers) = self.markers(&rows) else {
            return Ok((rows.clone(), rows.slice(0, 0)));
        };
        let is_deleted: BooleanArray = match markers.as_boolean_opt() {
            Some(flags) => flags.clone(),
            None => neq(markers, &UInt8Array::new_scalar(0))?,
        };
        Ok((
            filter_record_batch(&rows, &not(&is_deleted)?)?,
            filter_record_batch(&rows, &is_deleted)?,
        ))
    }

    /// The same, each with the group that it is written to.
    pub(crate) fn route(&self, rows: RecordBatch) -> Result<Vec<(Group, RecordBatch)>> {
        self.split(rows)
            .map(|(live, tombstones)| vec![(Group::default(), live), (TOMBSTONES, tombstones)])
    }

    /// Refuses an update that changes a key or lowers a version. `old` are the identifying columns
    /// of the rows that `new` replace; a row with no id in `replaced` is an insert.
    pub(crate) fn check_update(
        &self,
        new: &RecordBatch,
        old: &[ArrayRef],
        replaced: &dyn Array,
    ) -> Result<()> {
        let is_update = is_not_null(replaced)?;
        let old = RecordBatch::try_from_iter(
            self.identifying_columns().into_iter().zip(old.iter().cloned()),
        )?;
        let (old, new) =
            (filter_record_batch(&old, &is_update)?, filter_record_batch(new, &is_update)?);
        let key = &self.sort_key;
        let (old_parts, new_parts) = (self.key.evaluate(&old)?, self.key.evaluate(&new)?);
        let (old_keys, new_keys) = (Comparable::new(&old_parts)?, Comparable::new(&new_parts)?);
        if let Some(row) = (0..new.num_rows()).find(|&row| !old_keys.is_same(row, &new_keys, row)) {
            return exec_err!(
                "the key {} cannot be changed to {}; delete the row and insert another",
                key_text(&old_parts, row),
                key_text(&new_parts, row)
            );
        }
        let versions = key.versions(&old)?.zip(key.versions(&new)?);
        let ranks = versions.as_ref().and_then(|(old, new)| old.ranks().zip(new.ranks()));
        let lowered = ranks.and_then(|(old, new_ranks)| {
            (0..new.num_rows()).find(|&row| new_ranks.of(row) < old.of(row))
        });
        match lowered.zip(self.version.as_ref()) {
            None => Ok(()),
            Some((row, name)) => exec_err!(
                "column {name}: the version of key {} cannot be lowered from {} to {}",
                key_text(&new_parts, row),
                text_at(&old[name], row),
                text_at(&new[name], row)
            ),
        }
    }
}
