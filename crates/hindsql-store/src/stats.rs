//! The statistics that the log keeps for each file: a row count and bounds on its columns.
//!
//! Bounds need not be tight, only true. Times are rounded outwards to milliseconds, which is all
//! that Delta readers trust, and floats get none, because Parquet's bounds leave out NaN.

use std::collections::BTreeMap;

use chrono::{DateTime, Datelike};
use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::{SortOptions, cast, sort_limit};
use datafusion::arrow::datatypes::{DataType, Int64Type, Schema, TimeUnit};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::error::{DataFusionError, Result};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::file::metadata::ParquetMetaData;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{DataFile, TableSchema};

/// Past this many columns only times get bounds, which keeps the log of a wide table small.
const BOUNDED_COLUMNS: usize = 32;
const TIGHT: &str = r#""tightBounds":true}"#;
const LOOSE: &str = r#""tightBounds":false}"#;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(crate) struct FileStats {
    pub num_records: u64,
    pub min_values: BTreeMap<String, Box<RawValue>>,
    pub max_values: BTreeMap<String, Box<RawValue>>,
    pub null_count: BTreeMap<String, u64>,
    tight_bounds: bool,
}

/// Whether the stored form of this logical type sorts as the type itself does.
pub(crate) fn has_bounds(logical: &DataType) -> bool {
    use DataType::*;
    logical.is_integer() || matches!(logical, Utf8View | Date32 | Timestamp(..) | Decimal128(..))
}

/// The statistics of a file just written, whose Arrow schema is `stored`.
pub(crate) fn collect(
    table: &TableSchema,
    stored: &Schema,
    footer: &ParquetMetaData,
) -> Result<String> {
    let groups = footer.row_groups();
    let num_records = footer.file_metadata().num_rows().unsigned_abs();
    let mut stats = FileStats { num_records, tight_bounds: true, ..FileStats::default() };
    for (position, column) in table.columns().iter().enumerate() {
        let (name, logical) = (&column.name, column.data_type());
        let wanted = position < BOUNDED_COLUMNS || matches!(logical, DataType::Timestamp(..));
        if !wanted || !has_bounds(logical) || stored.index_of(name).is_err() {
            continue;
        }
        let converter =
            StatisticsConverter::try_new(name, stored, footer.file_metadata().schema_descr())?
                .with_missing_null_counts_as_zero(false);
        let nulls = converter.row_group_null_counts(groups)?;
        if nulls.null_count() > 0 {
            continue;
        }
        stats.null_count.insert(name.clone(), nulls.values().iter().sum());
        let min = extreme(&converter.row_group_mins(groups)?, false)?;
        let max = extreme(&converter.row_group_maxes(groups)?, true)?;
        if let Some((min, max)) = min.zip(max) {
            stats.min_values.insert(name.clone(), min);
            stats.max_values.insert(name.clone(), max);
        }
    }
    serde_json::to_string(&stats).map_err(|cause| DataFusionError::External(cause.into()))
}

/// The least or greatest of `bounds` as JSON, if it has a form that every reader understands.
fn extreme(bounds: &ArrayRef, greatest: bool) -> Result<Option<Box<RawValue>>> {
    let order = SortOptions { descending: greatest, nulls_first: false };
    let bound = sort_limit(bounds, Some(order), Some(1))?;
    if bound.is_empty() || bound.is_null(0) {
        return Ok(None);
    }
    let ticks = || cast(&bound, &DataType::Int64).map(|t| t.as_primitive::<Int64Type>().value(0));
    let calendar = |millis: i64, format: &str| {
        let time =
            DateTime::from_timestamp_millis(millis).filter(|t| (1..=9999).contains(&t.year()));
        time.map(|time| format!("\"{}\"", time.format(format)))
    };
    let json = match bound.data_type() {
        DataType::Timestamp(unit, zone) => {
            let per_milli = if *unit == TimeUnit::Nanosecond { 1_000_000 } else { 1000 };
            let ticks = ticks()?;
            let millis =
                ticks.div_euclid(per_milli) + i64::from(greatest && ticks % per_milli != 0);
            calendar(millis, if zone.is_some() { "%FT%T%.3fZ" } else { "%FT%T%.3f" })
        }
        DataType::Date32 => calendar(ticks()? * 86_400_000, "%F"),
        DataType::Utf8View => serde_json::to_string(bound.as_string_view().value(0)).ok(),
        _ => Some(array_value_to_string(&bound, 0)?),
    };
    Ok(json.and_then(|json| RawValue::from_string(json).ok()))
}

/// A bound as text that Arrow casts to the column's type.
pub(crate) fn bound_text(bound: &RawValue) -> String {
    serde_json::from_str(bound.get()).unwrap_or_else(|_| bound.get().to_owned())
}

/// The statistics of some whole files together, which the same rows give however they are split.
#[derive(Default, PartialEq)]
pub(crate) struct Summary {
    nulls: BTreeMap<String, u64>,
    /// The least and greatest of each column of numbers.
    bounds: BTreeMap<String, (f64, f64)>,
}

impl Summary {
    pub fn of(files: Vec<&DataFile>) -> Option<Self> {
        let mut summary = Self::default();
        for file in files {
            let stats: FileStats = serde_json::from_str(&file.add.stats).ok()?;
            for (name, nulls) in stats.null_count.into_iter().filter(|(_, nulls)| *nulls > 0) {
                *summary.nulls.entry(name).or_default() += nulls;
            }
            for (name, bound) in stats.min_values.into_iter().chain(stats.max_values) {
                let Ok(number) = bound.get().parse::<f64>() else { continue };
                let (least, greatest) = summary.bounds.entry(name).or_insert((number, number));
                (*least, *greatest) = (least.min(number), greatest.max(number));
            }
        }
        Some(summary)
    }
}

pub(crate) fn row_count(stats: &str) -> Option<u64> {
    #[derive(Deserialize)]
    struct Count {
        #[serde(rename = "numRecords")]
        rows: u64,
    }
    serde_json::from_str::<Count>(stats).ok().map(|count| count.rows)
}

/// `stats` with nothing that tells a value.
pub(crate) fn without_bounds(stats: &str) -> String {
    format!(r#"{{"numRecords":{}}}"#, row_count(stats).unwrap_or(0))
}

/// `stats` marked as no longer tight, as Delta requires of a file with a deletion vector.
pub(crate) fn loosened(stats: &str) -> String {
    stats.strip_suffix(TIGHT).map_or_else(|| stats.to_owned(), |rest| format!("{rest}{LOOSE}"))
}
