//! `ALTER TABLE`: columns and settings, any number of them in one commit.
//!
//! Outside readers know neither defaults nor renames, so anything but adding a column of NULLs
//! rewrites the files.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ident};
use hindsql_replacing::Rules;
use hindsql_sql::{Alteration, ColumnDefinition, Engine, FrontEnd, Placement, TableName, names_in};
use hindsql_store::keys::Derived;
use hindsql_store::{Column, Index, TableSchema, merge_age_property, same_name};

use super::Execution;
use crate::engine;

/// The table as the alterations so far leave it.
struct Draft {
    /// Each column, with its value over the old ones.
    columns: Vec<(Column, Expr)>,
    engine: Option<Engine>,
    rules: Option<Rules>,
    indexes: Vec<Index>,
    must_rewrite: bool,
}

impl Execution {
    pub(super) async fn alter_table(
        &self,
        name: &TableName,
        alterations: Vec<Alteration>,
    ) -> Result<()> {
        let entry = self.changeable(name).await?;
        let old = Arc::clone(&entry.state);
        let mut draft = Draft {
            columns: old
                .schema
                .columns()
                .iter()
                .map(|column| (column.clone(), ident(&column.name)))
                .collect(),
            engine: engine::of(&old)?,
            rules: self.rules(&old)?,
            indexes: old.indexes()?,
            must_rewrite: false,
        };
        alterations
            .into_iter()
            .try_for_each(|alteration| draft.alter(&self.front_end(), alteration))?;
        let schema = Arc::new(draft.schema()?);
        self.front_end().check_defaults(&schema)?;

        let mut transaction = self.begin(entry)?;
        if let Some(engine) = &draft.engine {
            engine::check(engine, &schema, draft.rules.as_ref())?;
            let (property, age) = merge_age_property(engine::merge_age(engine)?);
            transaction.set_property(property, &age)?;
            transaction.set_property(engine::PROPERTY, engine)?;
        }
        let (names, values): (Vec<_>, _) =
            draft.columns.into_iter().map(|(column, value)| (column.name, value)).unzip();
        let values = Derived::plan(self.session().as_ref(), old.schema.arrow(), values)?;
        let files = if draft.must_rewrite { old.files.clone() } else { Vec::new() };
        let change = move |_: &_, rows| {
            Ok(RecordBatch::try_from_iter(names.iter().zip(values.evaluate(&rows)?))?)
        };
        let work = transaction.rewrite(files, schema, change).await;
        transaction.finish("ALTER TABLE", work).await
    }
}

impl Draft {
    fn schema(&self) -> Result<TableSchema> {
        TableSchema::new(self.columns.iter().map(|(column, _)| column.clone()).collect())
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|(column, _)| same_name(&column.name, name))
    }

    fn require(&self, name: &str) -> Result<usize> {
        self.schema()?.require(name).map(|_| self.find(name).unwrap_or_default())
    }

    fn alter(&mut self, front_end: &FrontEnd, alteration: Alteration) -> Result<()> {
        match alteration {
            Alteration::Add { column, if_missing: true, .. }
                if self.find(&column.name).is_some() => {}
            Alteration::Add { column, placement, .. } => {
                self.add(front_end, &column, &placement)?
            }
            Alteration::Drop { name, if_exists: true }
            | Alteration::Rename { name, if_exists: true, .. }
                if self.find(&name).is_none() => {}
            Alteration::Drop { name, .. } => {
                let position = self.free_column(&name, "dropped")?;
                self.columns.remove(position);
            }
            Alteration::Rename { name, new_name, .. } => {
                let position = self.free_column(&name, "renamed")?;
                let column = &mut self.columns[position].0;
                column.name = Column::new(&new_name, column.data_type())?.name;
            }
            Alteration::Modify(definition) => self.modify(front_end, &definition)?,
            Alteration::Nothing => {}
            Alteration::Settings(settings) => {
                let engine = self.engine.as_mut();
                let engine = engine.ok_or_else(|| {
                    plan_datafusion_err!("only a table with an ENGINE has settings")
                })?;
                for (name, value) in settings {
                    engine::check_setting(&name)?;
                    engine.settings.remove(&name);
                    engine.settings.extend(value.map(|value| (name, value)));
                }
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        front_end: &FrontEnd,
        definition: &ColumnDefinition,
        placement: &Placement,
    ) -> Result<()> {
        if self.find(&definition.name).is_some() {
            return plan_err!("the column {} already exists", definition.name);
        }
        let column = front_end.column(definition, self.engine.is_some())?;
        let value = self.in_old_columns(front_end.default_of(&column, &self.schema()?)?)?;
        let position = match placement {
            Placement::First => 0,
            Placement::After(name) => self.require(name)? + 1,
            Placement::Last => self.columns.len(),
        };
        self.must_rewrite |= column.default.is_some() || !column.nullable;
        self.columns.insert(position, (column, value));
        Ok(())
    }

    fn modify(&mut self, front_end: &FrontEnd, definition: &ColumnDefinition) -> Result<()> {
        let position = self.free_column(&definition.name, "changed")?;
        let (old, has_engine) = (&self.columns[position].0, self.engine.is_some());
        let mut column = front_end.column(definition, has_engine)?;
        column.name.clone_from(&old.name);
        column.comment = column.comment.or(old.comment.clone());
        if !has_engine && definition.nullable.is_none() {
            column.nullable = old.nullable;
        }
        // An old default stays, unless it is only the old type's zero.
        let is_zero =
            |default: &String| has_engine && !old.nullable && hindsql_sql::is_zero(default);
        if definition.default.is_none() {
            column.default =
                old.default.clone().filter(|default| !is_zero(default)).or(column.default);
        }
        let value =
            self.in_old_columns(front_end.fitted(ident(&old.name), &column, &self.schema()?)?)?;
        self.columns[position] = (column, value);
        Ok(())
    }

    /// `value`, which is over the columns as they now stand.
    fn in_old_columns(&self, value: Expr) -> Result<Expr> {
        let replace = |part: Expr| match part {
            Expr::Column(used) => {
                Ok(Transformed::yes(self.columns[self.require(&used.name)?].1.clone()))
            }
            other => Ok(Transformed::no(other)),
        };
        Ok(value.transform_up(replace)?.data)
    }

    /// The position of a column that is to be `treated`, which nothing else may depend on.
    fn free_column(&mut self, name: &str, treated: &str) -> Result<usize> {
        let position = self.require(name)?;
        let mut uses = Vec::new();
        uses.extend(self.rules.as_ref().and_then(|rules| rules.role_of(name)).map(str::to_owned));
        for (used, clause) in
            self.engine.as_ref().map(engine::used_names).transpose()?.unwrap_or_default()
        {
            uses.extend(same_name(&used, name).then(|| format!("in {clause}")));
        }
        let mut keyed = self.indexes.iter().flat_map(|index| &index.columns);
        uses.extend(keyed.any(|own| same_name(own, name)).then(|| "in a unique key".to_owned()));
        for (other, _) in &self.columns {
            let used = other.default.as_deref().map(names_in).transpose()?.unwrap_or_default();
            uses.extend(
                used.iter()
                    .any(|used| same_name(used, name))
                    .then(|| format!("in the DEFAULT of {}", other.name)),
            );
        }
        if let Some(role) = uses.first() {
            return plan_err!("the column {name} cannot be {treated}, since it is {role}");
        }
        self.must_rewrite = true;
        Ok(position)
    }
}
