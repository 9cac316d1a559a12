//! The rows that any kind of run reads back or leaves behind.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use hindsql_store::keys::RowGroup;

use super::Refresh;
use crate::columns::{Opening, column, gone_columns, only, to_micros, with_columns};
use crate::ids::version_ids;
use crate::{OPEN, TOMBSTONES};

impl Refresh {
    /// Some `rows` of `source`, with every column; an open one's end is NULL. Their `keys` save time:
    /// hashing a few again is much faster than decompressing all the keys and ids in their pages.
    pub(super) async fn fetch(
        &self,
        source: &RowGroup,
        rows: &[u32],
        keys: Option<Vec<ArrayRef>>,
    ) -> Result<RecordBatch> {
        let (names, group) = (&self.meta.names, source.group());
        let known = self.id_columns.as_ref().zip(keys).filter(|_| group == OPEN);
        let is_known = |name: &String| {
            *name == names.valid_to && [OPEN, TOMBSTONES].contains(&group)
                || known
                    .as_ref()
                    .is_some_and(|(parts, _)| *name == names.id || parts.contains(name))
        };
        let fetched =
            source.fetch(&only(self.schema.arrow(), |name| !is_known(name)), rows).await?;
        let mut given = Vec::new();
        if let Some((parts, keys)) = known {
            let starts = to_micros(column(&fetched, &names.valid_from)?)?;
            given.push((&names.id, version_ids(&keys, starts.values())?));
            given.extend(parts.iter().zip(keys));
        }
        with_columns(self.schema.arrow(), &fetched, &given)
    }

    /// The open tombstones that follow the `deleted` versions at `times`.
    pub(super) fn tombstones(
        &self,
        deleted: &RecordBatch,
        times: &ArrayRef,
    ) -> Result<RecordBatch> {
        let followed = Arc::clone(column(deleted, &self.meta.names.id)?);
        let opening = Opening {
            ids: version_ids(&[followed], to_micros(times)?.values())?,
            updated_at: Arc::clone(times),
            valid_from: Arc::clone(times),
            is_deleted: true,
        };
        // Columns that the source has dropped are NULL in a tombstone, as in any new version.
        self.meta.open(&self.schema, &with_columns(&self.source, deleted, &[])?, opening)
    }

    pub(super) fn gone_columns(&self) -> SchemaRef {
        gone_columns(&self.schema, self.key.inputs(), &self.meta.names)
    }
}
