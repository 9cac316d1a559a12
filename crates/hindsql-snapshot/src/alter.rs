//! Changing a snapshot's options or query, and migrating its rows to match.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::dataframe::DataFrame;
use datafusion::error::Result;
use datafusion::logical_expr::{ident, lit};
use hindsql_store::{Column, Group, Planner, StoredQuery, TableSchema, Transaction};

use crate::binding::{Bound, bind_scope};
use crate::columns::{Meta, deletion_marks, with_columns};
use crate::ids::time_text;
use crate::options::Options;
use crate::snapshot::Config;
use crate::{CLOSED, Setting, Snapshot};

impl Snapshot {
    /// Applies `changes` to the options, and replaces the stored query if `query` is given.
    ///
    /// The options must make sense for `source`, the columns of the query that will now be stored.
    /// Unless that is a new one, the table's own columns will also do. No column is added or
    /// widened until a run brings it.
    pub async fn alter(
        &self,
        planner: &dyn Planner,
        changes: &[(String, Setting)],
        query: Option<&StoredQuery>,
        source: Option<&Schema>,
    ) -> Result<()> {
        let mut config = Config::new(planner, self.config.settings.with(changes)?)?;
        let options = config.settings.options()?;
        config.marks_deletes |= self.config.marks_deletes;
        config.has_foreign_ids =
            self.config.has_foreign_ids || options.unique_key != self.options.unique_key;
        if options.valid_to_current == self.options.valid_to_current {
            config.open_end = self.config.open_end;
        }
        let meta = config.meta(&options);
        let schema = self.schema_under(&meta)?;
        let stored = self.data_columns()?;
        let fits = |source: &Schema| {
            let (table, source) = meta.follow(Some(&schema), source)?;
            Bound::new(planner, &options, &source)?;
            bind_scope(planner, &options, &table).map(drop)
        };
        match source.map(fits) {
            None => fits(&stored)?,
            // Runs may have been given other queries than the stored one.
            Some(Err(_)) if query.is_none() && fits(&stored).is_ok() => {}
            Some(outcome) => outcome?,
        }
        if let Some(never) = config.open_end.filter(|_| config.open_end != self.config.open_end) {
            self.check_ends_before(planner, never).await?;
        }

        let workers = planner.session().config().target_partitions();
        let mut transaction =
            Transaction::begin(self.rows.table(), Arc::clone(self.rows.state()), workers);
        let work = async {
            transaction.set_property(Config::PROPERTY, &config)?;
            query.map_or(Ok(()), |query| transaction.set_query(query))?;
            self.change_key(planner, &mut transaction, &options, &stored).await?;
            self.migrate(&mut transaction, meta, schema).await
        };
        let work = work.await;
        transaction.finish("ALTER SNAPSHOT", work).await
    }

    /// The table's columns, with `dbt_is_deleted` added if `meta` is the first to need it.
    fn schema_under(&self, meta: &Meta) -> Result<TableSchema> {
        let schema = &self.rows.state().schema;
        let (old, new) = (self.meta().columns()?, meta.columns()?);
        if let Some((old, new)) = old.iter().zip(&new).find(|(old, new)| old.name != new.name) {
            return plan_err!(
                "a snapshot's meta columns cannot be renamed ({} to {}); keep snapshot_meta_column_names as it was, and rename them in a view",
                old.name,
                new.name
            );
        }
        let added: &[Column] = &new[old.len()..];
        if let Some(clash) = added.iter().find_map(|added| schema.column(&added.name)) {
            return plan_err!(
                "the snapshot already has a column {} from its source; give dbt_is_deleted another name in snapshot_meta_column_names",
                clash.name
            );
        }
        TableSchema::new([schema.columns(), added].concat())
    }

    /// Refuses a `dbt_valid_to_current` that some version starts or was closed at or after.
    async fn check_ends_before(&self, planner: &dyn Planner, never: i64) -> Result<()> {
        let names = &self.options.meta;
        let time = |micros| lit(ScalarValue::TimestampMicrosecond(micros, None));
        let mut closed_late = ident(&names.valid_to).gt_eq(time(Some(never)));
        if self.config.open_end.is_some() {
            closed_late =
                closed_late.and(ident(&names.valid_to).not_eq(time(self.config.open_end)));
        }
        let late = self
            .plan_scan()?
            .filter(ident(&names.valid_from).gt_eq(time(Some(never))).or(closed_late))?;
        match DataFrame::new(planner.session().clone(), late.build()?).count().await? {
            0 => Ok(()),
            late => plan_err!(
                "dbt_valid_to_current ({}) must be later than every time in the history, but {late} versions reach it",
                time_text(never)
            ),
        }
    }

    async fn change_key(
        &self,
        planner: &dyn Planner,
        transaction: &mut Transaction,
        options: &Options,
        stored: &SchemaRef,
    ) -> Result<()> {
        if options.unique_key == self.options.unique_key || self.rows.state().files.is_empty() {
            return Ok(());
        }
        transaction.remove_files(|file| file.is_private());
        self.rekey(planner, transaction, &options.unique_key, stored).await
    }

    /// Rewrites the rows whose meta columns `meta` would show differently.
    async fn migrate(
        &self,
        transaction: &mut Transaction,
        meta: Meta,
        schema: TableSchema,
    ) -> Result<()> {
        let adds_marks = meta.marks_deletes && !self.config.marks_deletes;
        let moves_end = meta.open_end != self.config.open_end;
        let is_stale =
            |group: Group| !group.is_private() && (adds_marks || moves_end && group != CLOSED);
        let files = transaction
            .state()
            .files
            .iter()
            .filter(|file| is_stale(file.group()))
            .cloned()
            .collect();
        let columns = Arc::clone(schema.arrow());
        let change = move |group: &Group, rows: RecordBatch| {
            let mut changed = Vec::new();
            if *group != CLOSED {
                changed.push((&meta.names.valid_to, meta.open_ends(rows.num_rows())?));
            }
            changed.extend(
                adds_marks
                    .then(|| (&meta.names.is_deleted, deletion_marks(false, rows.num_rows()))),
            );
            with_columns(&columns, &rows, &changed)
        };
        transaction.rewrite(files, Arc::new(schema), change).await
    }
}
