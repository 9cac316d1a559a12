//! Rows that the program has, under names that SQL can read.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use hindsql_sql::TableName;

use crate::Database;
use crate::session::Session;

/// Operators work best on batches that stay in a core's cache.
const BATCH_ROWS: usize = 8192;

impl Database {
    /// Makes `name` stand for `table` in this session's queries, in place of any earlier one. It
    /// hides a stored table of that name, which is then `main.name`.
    pub fn register(&self, name: &str, table: Arc<dyn TableProvider>) {
        let earlier = self.session.registered.write().insert(name.to_lowercase(), table);
        // Outside the lock: freeing another library's arrays may wait for that library.
        drop(earlier);
    }

    /// [`Self::register`] for rows in memory, which are not copied.
    ///
    /// ```
    /// # use hindsql::arrow::array::{ArrayRef, Int64Array, RecordBatch};
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let db = hindsql::Database::in_memory(Default::default())?;
    /// let ids: ArrayRef = std::sync::Arc::new(Int64Array::from(vec![1, 2, 3]));
    /// let batch = RecordBatch::try_from_iter([("id", ids)])?;
    /// db.register_batches("incoming", batch.schema(), vec![batch])?;
    /// assert_eq!(db.sql("FROM incoming WHERE id > 1").await?[0].num_rows(), 2);
    /// # Ok(())
    /// # }
    /// ```
    pub fn register_batches(
        &self,
        name: &str,
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
    ) -> crate::Result<()> {
        let slices = |batch: &RecordBatch| {
            let slice = |start| batch.slice(start, BATCH_ROWS.min(batch.num_rows() - start));
            (0..batch.num_rows()).step_by(BATCH_ROWS).map(slice).collect::<Vec<_>>()
        };
        let slices: Vec<_> = batches.iter().flat_map(slices).collect();
        let share = slices.len().div_ceil(self.settings.read().config().target_partitions()).max(1);
        let mut shares: Vec<_> = slices.chunks(share).map(<[_]>::to_vec).collect();
        shares.resize(shares.len().max(1), Vec::new());
        self.register(name, Arc::new(MemTable::try_new(schema, shares)?));
        Ok(())
    }

    /// Forgets `name`, and says whether it was registered.
    pub fn unregister(&self, name: &str) -> bool {
        let earlier = self.session.registered.write().remove(&name.to_lowercase());
        earlier.is_some()
    }
}

impl Session {
    pub(crate) fn registered(&self, name: &TableName) -> Option<Arc<dyn TableProvider>> {
        let all = self.registered.read();
        (name.schema.is_none() && !all.is_empty())
            .then(|| all.get(&name.table.to_lowercase()).cloned())?
    }
}
