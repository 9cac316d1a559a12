//! `CREATE INDEX` and `DROP INDEX`, and the keys that `CREATE TABLE` declares.

use datafusion::common::plan_err;
use datafusion::error::Result;
use hindsql_sql::{Existing, TableName};
use hindsql_store::{Index, Kind, TableSchema, same_name};

use super::Execution;
use crate::catalog::Entry;

/// Spells the columns of `index` as `schema` does.
pub(super) fn bind(index: &mut Index, schema: &TableSchema) -> Result<()> {
    for name in &mut index.columns {
        let column = schema.require(name)?;
        if column.data_type().is_nested() && index.kind != hindsql_store::IndexKind::Hint {
            return plan_err!(
                "the column {name} is a list, a struct or a map, and cannot be in a key"
            );
        }
        name.clone_from(&column.name);
    }
    if !index.is_unique() {
        index.columns.clear();
    }
    Ok(())
}

fn is_named(index: &Index, name: &str) -> bool {
    index.name.as_ref().is_some_and(|own| same_name(own, name))
}

impl Execution {
    pub(super) async fn create_index(
        &self,
        table: &TableName,
        existing: Existing,
        mut index: Index,
    ) -> Result<()> {
        let entry = self.stored(table, "indexed").await?;
        let mut indexes = entry.state.indexes()?;
        if let Some(name) =
            index.name.as_ref().filter(|name| indexes.iter().any(|other| is_named(other, name)))
        {
            return if existing == Existing::Keep {
                Ok(())
            } else {
                plan_err!("the index {name} already exists")
            };
        }
        if index.is_unique() && entry.state.kind != Kind::Table {
            return plan_err!(
                "only a plain table can have a unique index, and {table} keeps its rows by a key of its own"
            );
        }
        bind(&mut index, &entry.state.schema)?;
        let (mut transaction, is_unique) = (self.begin(entry)?, index.is_unique());
        indexes.push(index);
        transaction.set_property(Index::PROPERTY, &indexes)?;
        let work =
            if is_unique { transaction.check_unique(self.session(), None).await } else { Ok(()) };
        transaction.finish("CREATE INDEX", work).await
    }

    pub(super) async fn drop_index(&self, name: &TableName, if_exists: bool) -> Result<()> {
        let mut owners: Vec<Entry> = Vec::new();
        for (schema, entry) in self.catalog().within(name.database.as_ref())?.everything().await? {
            if name.schema.as_ref().is_none_or(|given| same_name(given, &schema))
                && entry.state.indexes()?.iter().any(|index| is_named(index, &name.table))
            {
                owners.push(entry);
            }
        }
        match (owners.pop(), owners.pop()) {
            (None, _) if if_exists => Ok(()),
            (None, _) => plan_err!("there is no index {name}"),
            (Some(one), Some(other)) => {
                plan_err!("both {} and {} have an index {name}", other.state.name, one.state.name)
            }
            (Some(entry), None) => {
                self.will_write(&entry.state.name, &entry.table, Some(&entry.state))?;
                let mut indexes = entry.state.indexes()?;
                indexes.retain(|index| !is_named(index, &name.table));
                let mut transaction = self.begin(entry)?;
                let work = transaction.set_property(Index::PROPERTY, &indexes);
                transaction.finish("DROP INDEX", work).await
            }
        }
    }
}
