//! Bounds on a column's values in each *zone*: a whole file, a row group, or a sorted file's page.
//!
//! They cover retired rows too, so they can only err towards reading more. NULL means unknown.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, StringArray, UInt32Array, UInt64Array, new_null_array,
};
use datafusion::arrow::compute::{cast, concat, max, min, take};
use datafusion::arrow::datatypes::{DataType, Field, Float64Type, UInt64Type};
use datafusion::error::Result;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use serde_json::value::RawValue;

use crate::stats::{self, FileStats};
use crate::{DataFile, types};

/// One column's bounds in each of some zones, in its logical type.
#[derive(Debug, Clone)]
pub struct Zones {
    /// No value is less.
    pub least: ArrayRef,
    /// No value is greater.
    pub greatest: ArrayRef,
    /// How many are NULL.
    pub nulls: ArrayRef,
}

/// The zones of the columns asked for so far.
#[derive(Debug, Default)]
pub(crate) struct KnownZones(Mutex<HashMap<String, Zones>>);

impl KnownZones {
    fn get(&self, field: &Field, count: usize, find: impl FnOnce() -> Option<Zones>) -> Zones {
        let is_current = |zones: &&Zones| zones.least.data_type() == field.data_type();
        if let Some(zones) = self.0.lock().get(field.name()).filter(is_current) {
            return zones.clone();
        }
        let zones =
            stats::has_bounds(field.data_type()).then(find).flatten().unwrap_or_else(|| {
                let unknown = new_null_array(field.data_type(), count);
                let nulls = new_null_array(&DataType::UInt64, count);
                Zones { least: Arc::clone(&unknown), greatest: unknown, nulls }
            });
        self.0.lock().insert(field.name().clone(), zones.clone());
        zones
    }
}

impl Zones {
    /// The one zone of a file, from the log.
    pub(crate) fn of_file(file: &DataFile, field: &Field) -> Self {
        file.parsed.file_zones.get(field, 1, || {
            let stats: FileStats = serde_json::from_str(&file.add.stats).ok()?;
            let bound = |bound: Option<&RawValue>| {
                cast(&StringArray::from(vec![bound.map(stats::bound_text)]), field.data_type()).ok()
            };
            Some(Self {
                least: bound(stats.min_values.get(field.name()).map(Box::as_ref))?,
                greatest: bound(stats.max_values.get(field.name()).map(Box::as_ref))?,
                nulls: Arc::new(UInt64Array::from(vec![
                    stats.null_count.get(field.name()).copied(),
                ])),
            })
        })
    }

    /// A zone for each of `ranges`, which is always the same list for one file. Each has the bounds
    /// of the page that holds it, or else of its row group.
    pub(crate) fn within_file(
        (file, footer): (&DataFile, &ArrowReaderMetadata),
        ranges: &[(usize, Range<u32>)],
        field: &Field,
    ) -> Self {
        let find = || Self::from_footer(footer, ranges, field).ok();
        file.parsed.inner_zones.get(field, ranges.len(), find)
    }

    fn from_footer(
        footer: &ArrowReaderMetadata,
        ranges: &[(usize, Range<u32>)],
        field: &Field,
    ) -> Result<Self> {
        let (metadata, groups) = (footer.metadata(), footer.metadata().row_groups());
        let column =
            StatisticsConverter::try_new(field.name(), footer.schema(), footer.parquet_schema())?
                .with_missing_null_counts_as_zero(false);
        let mut sources = vec![Self {
            least: column.row_group_mins(groups)?,
            greatest: column.row_group_maxes(groups)?,
            nulls: Arc::new(column.row_group_null_counts(groups)?),
        }];
        let mut chosen: Vec<_> = ranges.iter().map(|(group, _)| *group as u32).collect();

        if let (Some(bounds), Some(offsets), Some(leaf)) =
            (metadata.column_index(), metadata.offset_index(), column.parquet_column_index())
        {
            let (mut starts, mut first_row) = (Vec::new(), 0);
            for (group, offsets) in groups.iter().zip(offsets) {
                let pages =
                    offsets.get(leaf).into_iter().flat_map(|column| column.page_locations());
                starts.extend(pages.map(|page| first_row + page.first_row_index));
                first_row += group.num_rows();
            }
            let all: Vec<_> = (0..groups.len()).collect();
            let pages = Self {
                least: column.data_page_mins(bounds, offsets, &all)?,
                greatest: column.data_page_maxes(bounds, offsets, &all)?,
                nulls: Arc::new(column.data_page_null_counts(bounds, offsets, &all)?),
            };
            if pages.arrays().iter().all(|array| array.len() == starts.len()) {
                let started_by =
                    |row: u32| starts.partition_point(|&start| start <= i64::from(row));
                for (chosen, (_, rows)) in chosen.iter_mut().zip(ranges) {
                    let page = started_by(rows.start);
                    if page > 0 && page == started_by(rows.end - 1) {
                        *chosen = (groups.len() + page - 1) as u32;
                    }
                }
                sources.push(pages);
            }
        }

        let (all, chosen) = (Self::joined(&sources)?, UInt32Array::from(chosen));
        let bound =
            |all: &ArrayRef| types::from_stored(&take(all, &chosen, None)?, field.data_type());
        // A zone is only part of its source, so a count says no more than "none" or "perhaps".
        let nulls = take(&all.nulls, &chosen, None)?;
        let nulls =
            nulls.as_primitive::<UInt64Type>().iter().map(|count| count.filter(|&n| n == 0));
        let nulls = Arc::new(nulls.collect::<UInt64Array>());
        Ok(Self { least: bound(&all.least)?, greatest: bound(&all.greatest)?, nulls })
    }

    fn arrays(&self) -> [&dyn Array; 3] {
        [&self.least, &self.greatest, &self.nulls]
    }

    /// The zones of each of `parts`, one after another.
    pub(crate) fn joined(parts: &[Self]) -> Result<Self> {
        let join = |at: usize| concat(&parts.iter().map(|p| p.arrays()[at]).collect::<Vec<_>>());
        Ok(Self { least: join(0)?, greatest: join(1)?, nulls: join(2)? })
    }

    /// How many whole numbers lie between the least and the greatest known bound of some integers.
    pub fn span(parts: &[Self]) -> Option<f64> {
        let all = Self::joined(parts).ok()?;
        let numbers = |bounds: &ArrayRef| {
            Some(cast(bounds, &DataType::Float64).ok()?.as_primitive::<Float64Type>().clone())
        };
        Some(max(&numbers(&all.greatest)?)? - min(&numbers(&all.least)?)? + 1.0)
    }

    /// The least and then the greatest value of one zone, if both are known and it holds no NULL.
    pub(crate) fn span_without_nulls(&self) -> Option<ArrayRef> {
        let is_known = self.arrays().iter().all(|array| array.is_valid(0));
        let has_no_nulls = is_known && self.nulls.as_primitive::<UInt64Type>().value(0) == 0;
        has_no_nulls.then(|| concat(&[&self.least, &self.greatest]).ok())?
    }
}
