//! Deciding from statistics that a file or row group holds no matching row.
//!
//! Statistics cover retired rows too, so they can only err towards reading more.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, StringArray, UInt64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, ScalarValue};
use datafusion::physical_expr::expressions::{CastExpr, TryCastExpr};
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt, split_conjunction};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::RowGroupMetaData;
use serde_json::value::RawValue;

use crate::stats::{self, FileStats};
use crate::{DataFile, FileReader, types};

pub(super) struct Pruner(Arc<PruningPredicate>);

impl Pruner {
    /// `None` if `filter` says nothing that statistics could refute. A dynamic filter is taken as
    /// it stands now.
    pub fn new(filter: Arc<dyn PhysicalExpr>, schema: &SchemaRef) -> Option<Self> {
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
        let sound = split_conjunction(&filter)
            .into_iter()
            .filter(|test| matches!(test.exists(scrambles), Ok(false)));
        let filter = conjunction_opt(sound.cloned())?;
        PruningPredicateBuilder::new().with_file_schema(Arc::clone(schema)).build(filter).map(Self)
    }

    pub fn may_match_file(&self, file: &DataFile) -> bool {
        let Ok(stats) = serde_json::from_str(&file.add.stats) else { return true };
        self.may_match(&Bounds { schema: self.0.schema(), source: Source::Log(stats) })
    }

    pub fn may_match_row_group(&self, reader: &FileReader, group: usize) -> bool {
        let group = reader.footer().metadata().row_group(group);
        self.may_match(&Bounds { schema: self.0.schema(), source: Source::Footer(reader, group) })
    }

    fn may_match(&self, bounds: &Bounds) -> bool {
        self.0.prune(bounds).map_or(true, |matches| matches.contains(&true))
    }
}

enum Source<'a> {
    Log(FileStats),
    Footer(&'a FileReader, &'a RowGroupMetaData),
}

/// The statistics of one file or row group, in logical types.
struct Bounds<'a> {
    schema: &'a Schema,
    source: Source<'a>,
}

impl Bounds<'_> {
    fn bounded_type(&self, column: &Column) -> Option<&DataType> {
        let logical = self.schema.field_with_name(column.name()).ok()?.data_type();
        stats::has_bounds(logical).then_some(logical)
    }

    fn bound(&self, column: &Column, greatest: bool) -> Option<ArrayRef> {
        let logical = self.bounded_type(column)?;
        match &self.source {
            Source::Log(stats) => {
                let bounds = if greatest { &stats.max_values } else { &stats.min_values };
                let bound: &RawValue = bounds.get(column.name())?;
                cast(&StringArray::from(vec![stats::bound_text(bound)]), logical).ok()
            }
            Source::Footer(reader, group) => {
                let converter = converter(reader, column)?;
                let bound = if greatest {
                    converter.row_group_maxes([*group])
                } else {
                    converter.row_group_mins([*group])
                };
                types::from_stored(&bound.ok()?, logical).ok()
            }
        }
    }
}

fn converter<'a>(reader: &'a FileReader, column: &Column) -> Option<StatisticsConverter<'a>> {
    let footer = reader.footer();
    let converter =
        StatisticsConverter::try_new(column.name(), footer.schema(), footer.parquet_schema());
    Some(converter.ok()?.with_missing_null_counts_as_zero(false))
}

impl PruningStatistics for Bounds<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bound(column, false)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bound(column, true)
    }

    fn num_containers(&self) -> usize {
        1
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        self.bounded_type(column)?;
        let counts = match &self.source {
            Source::Log(stats) => UInt64Array::from(vec![*stats.null_count.get(column.name())?]),
            Source::Footer(reader, group) => {
                converter(reader, column)?.row_group_null_counts([*group]).ok()?
            }
        };
        (counts.null_count() == 0).then(|| Arc::new(counts) as ArrayRef)
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        let rows = match &self.source {
            Source::Log(stats) => stats.num_records,
            Source::Footer(_, group) => group.num_rows().unsigned_abs(),
        };
        Some(Arc::new(UInt64Array::from(vec![rows])))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
