//! Deciding from [`Zones`] that a file, a row group or a page holds no matching row.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, ScalarValue};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{CastExpr, TryCastExpr};
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt, split_conjunction};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};

use crate::zones::Zones;
use crate::{DataFile, FileReader, stats, types};

#[derive(Debug, Clone)]
pub(super) struct Pruner(Arc<PruningPredicate>);

impl Pruner {
    /// `None` if `filter` says nothing that statistics could refute. A dynamic filter is taken as
    /// it stands now.
    pub fn new(filter: &Arc<dyn PhysicalExpr>, schema: &SchemaRef) -> Option<Self> {
        // DataFusion would cast the bounds along with the column.
        let scrambles = |part: &Arc<dyn PhysicalExpr>| {
            let is_cast = part.downcast_ref::<CastExpr>().is_some()
                || part.downcast_ref::<TryCastExpr>().is_some();
            Ok(is_cast
                && !types::cast_keeps_order(
                    &part.children()[0].data_type(schema)?,
                    &part.data_type(schema)?,
                ))
        };
        let sound = split_conjunction(filter)
            .into_iter()
            .filter(|test| matches!(test.exists(scrambles), Ok(false)));
        let filter = conjunction_opt(sound.cloned())?;
        PruningPredicateBuilder::new().with_file_schema(Arc::clone(schema)).build(filter).map(Self)
    }

    /// For each of `files`, whether it may hold a matching row.
    pub fn files(&self, files: &[&DataFile]) -> Vec<bool> {
        let zones = |field: &Field| {
            Zones::joined(&files.iter().map(|file| Zones::of_file(file, field)).collect::<Vec<_>>())
                .ok()
        };
        self.may_match(files.iter().map(|file| file.stored_rows()).collect(), &zones)
    }

    /// The same for each of a file's [`FileReader::zones`].
    pub async fn zones(
        &self,
        reader: &FileReader,
        ranges: &[(usize, Range<u32>)],
    ) -> Result<Vec<bool>> {
        let has_pages = ranges.len() > reader.row_groups().len();
        let footer = if has_pages { reader.indexed_footer().await? } else { reader.footer() };
        let zones =
            |field: &Field| Some(Zones::within_file((reader.file(), footer), ranges, field));
        Ok(self.may_match(ranges.iter().map(|(_, rows)| rows.len() as u64).collect(), &zones))
    }

    fn may_match(&self, rows: UInt64Array, zones: &dyn Fn(&Field) -> Option<Zones>) -> Vec<bool> {
        let count = rows.len();
        let bounds = Bounds { schema: self.0.schema(), rows, zones };
        self.0.prune(&bounds).unwrap_or_else(|_| vec![true; count])
    }
}

struct Bounds<'a> {
    schema: &'a Schema,
    rows: UInt64Array,
    zones: &'a dyn Fn(&Field) -> Option<Zones>,
}

impl Bounds<'_> {
    fn of(&self, column: &Column) -> Option<Zones> {
        let field = self.schema.field_with_name(column.name()).ok()?;
        stats::has_bounds(field.data_type()).then(|| (self.zones)(field))?
    }
}

impl PruningStatistics for Bounds<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.of(column)?.least)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.of(column)?.greatest)
    }

    fn num_containers(&self) -> usize {
        self.rows.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(self.of(column)?.nulls)
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.rows.clone()))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
