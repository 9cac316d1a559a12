//! What footers say of a column's values, as far as that can be trusted.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::Field;
use hindsql_store::types::cast_keeps_order;
use hindsql_store::{Pruner, Zones};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::{SortOrder, Type};

use super::{ParquetFiles, Reading};

impl Reading {
    /// For each of some row groups of one file, whether it may hold a matching row.
    pub(super) fn may_match(
        &self,
        pruner: &Pruner,
        file: usize,
        groups: Range<usize>,
    ) -> Vec<bool> {
        let zones = |field: &Field| {
            let column = self.files.schema.index_of(field.name()).ok()?;
            self.files.zones(column, file, groups.clone())
        };
        let rows = groups.clone().map(|group| self.files.footers[file].rows_in(group) as u64);
        pruner.may_match(rows.collect(), &zones)
    }
}

impl ParquetFiles {
    fn zones(&self, column: usize, file: usize, groups: Range<usize>) -> Option<Zones> {
        let (footer, place) = (&self.footers[file], self.place_of(column, file)?);
        let (stored, wanted) = (footer.schema.field(place), self.schema.field(column).data_type());
        let (leaf, groups) = (footer.flat_leaf(place)?, &footer.metadata.row_groups()[groups]);
        let columns = footer.metadata.file_metadata().schema_descr();
        // Early writers ordered everything as signed numbers, bytes too.
        let is_always_ordered =
            matches!(columns.column(leaf).physical_type(), Type::INT32 | Type::INT64)
                && columns.column(leaf).sort_order() == SortOrder::SIGNED;
        let mut statistics = groups.iter().filter_map(|group| group.column(leaf).statistics());
        let is_ordered = columns.column(leaf).physical_type() != Type::INT96
            && (is_always_ordered || !statistics.any(|each| each.is_min_max_deprecated()));
        if !is_ordered || !cast_keeps_order(stored.data_type(), wanted) {
            return None;
        }
        let converter =
            StatisticsConverter::try_new(stored.name(), &footer.schema, columns).ok()?;
        let converter = converter.with_missing_null_counts_as_zero(false);
        Some(Zones {
            least: cast(&converter.row_group_mins(groups).ok()?, wanted).ok()?,
            greatest: cast(&converter.row_group_maxes(groups).ok()?, wanted).ok()?,
            nulls: Arc::new(converter.row_group_null_counts(groups).ok()?),
        })
    }

    pub(super) fn span_of(&self, column: usize) -> Option<f64> {
        self.schema.fields().get(column).filter(|field| field.data_type().is_integer())?;
        let of_file =
            |file: usize| self.zones(column, file, 0..self.footers[file].metadata.num_row_groups());
        Zones::span(&(0..self.footers.len()).filter_map(of_file).collect::<Vec<_>>())
    }
}
