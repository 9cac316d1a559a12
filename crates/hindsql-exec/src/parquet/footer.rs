//! One Parquet file's footer, checked.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::datasource::file_format::parquet::{Int96Coercer, transform_schema_to_view};
use datafusion::error::{DataFusionError, Result};
use hindsql_store::SourceFile;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::LogicalType;
use parquet::file::metadata::{FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::{SchemaDescriptor, TypePtr};

use super::thrift::without_private_fields;

#[derive(Debug)]
pub(super) struct Footer {
    pub path: SourceFile,
    pub bytes: u64,
    pub metadata: ParquetMetaData,
    pub schema: Schema,
    pub columns: Vec<StoredColumn>,
    pub rows: usize,
}

/// Where one of a file's top-level columns is.
#[derive(Debug)]
pub(super) struct StoredColumn {
    pub root: TypePtr,
    pub leaves: Range<usize>,
}

impl Footer {
    pub fn read(path: &SourceFile) -> Result<Self> {
        Self::decode(path).map_err(|cause| {
            exec_datafusion_err!(
                "cannot read {} as Parquet ({}); it may be cut short, or still being written: export it again",
                path.display(),
                reason(&cause)
            )
        })
    }

    fn decode(path: &SourceFile) -> Result<Self> {
        const TAIL: u64 = 8;
        let file = path.open()?;
        let bytes = file.bytes()?;
        let tail =
            FooterTail::try_from(&file.read_at(bytes.saturating_sub(TAIL), TAIL as usize)?[..])?;
        let Some(start) = (bytes - TAIL)
            .checked_sub(tail.metadata_length() as u64)
            .filter(|_| !tail.is_encrypted_footer())
        else {
            return exec_err!("its footer is encrypted, or longer than the file");
        };
        let footer = file.read_at(start, tail.metadata_length())?;
        let metadata = ParquetMetaDataReader::decode_metadata(&footer).or_else(|cause| {
            without_private_fields(&footer)
                .map_or(Err(cause), |plain| ParquetMetaDataReader::decode_metadata(&plain))
        });
        let (metadata, rows) = checked(metadata?)?;
        let (columns, notes) = (
            metadata.file_metadata().schema_descr(),
            metadata.file_metadata().key_value_metadata(),
        );
        let schema = parquet_to_arrow_schema(columns, notes)?;
        // Spark's timestamps would overflow nanoseconds, silently, after 2262.
        let schema =
            Int96Coercer::new(columns, &schema, &TimeUnit::Microsecond).coerce().unwrap_or(schema);
        let schema =
            Schema::new(schema.fields().iter().map(as_parquet_means_it).collect::<Vec<_>>());
        let columns = stored_columns(columns);
        if columns.len() != schema.fields().len() {
            return exec_err!("its columns are laid out in a way that the format does not allow");
        }
        Ok(Self {
            path: path.to_owned(),
            bytes,
            metadata,
            columns,
            schema: transform_schema_to_view(&schema),
            rows,
        })
    }

    pub fn is_uuid(&self, column: usize) -> bool {
        self.columns[column].root.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid)
    }

    pub fn rows_in(&self, group: usize) -> usize {
        self.metadata.row_group(group).num_rows() as usize
    }

    /// The one leaf of a column that is not nested.
    pub fn flat_leaf(&self, column: usize) -> Option<usize> {
        let is_flat = !self.schema.field(column).data_type().is_nested();
        Some(self.columns[column].leaves.start)
            .filter(|_| is_flat && self.columns[column].root.is_primitive())
    }

    /// `cause`, met while reading the file's pages.
    pub fn failed(&self, cause: DataFusionError) -> DataFusionError {
        exec_datafusion_err!("cannot read {}: {}", self.path.display(), reason(&cause))
    }
}

fn reason(cause: &DataFusionError) -> String {
    let message = cause.find_root().message();
    message
        .trim_start_matches("Parquet argument error: ")
        .trim_start_matches("Parquet error: ")
        .to_owned()
}

/// One for each Arrow field: a group with no leaves has none.
fn stored_columns(schema: &SchemaDescriptor) -> Vec<StoredColumn> {
    let leaves: Vec<_> = (0..schema.num_columns()).collect();
    let by_root =
        leaves.chunk_by(|&a, &b| schema.get_column_root_idx(a) == schema.get_column_root_idx(b));
    let column = |leaves: &[usize]| StoredColumn {
        root: schema.get_column_root_ptr(leaves[0]),
        leaves: leaves[0]..leaves[0] + leaves.len(),
    };
    by_root.map(column).collect()
}

/// Without what only the writer's Arrow schema says: a dictionary, a narrow decimal or a zone.
fn as_parquet_means_it(field: &FieldRef) -> FieldRef {
    let plain = match field.data_type() {
        DataType::Dictionary(_, values) => DataType::clone(values),
        DataType::Decimal32(digits, scale) | DataType::Decimal64(digits, scale) => {
            DataType::Decimal128(*digits, *scale)
        }
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some("UTC".into())),
        _ => return Arc::clone(field),
    };
    Arc::new(field.as_ref().clone().with_data_type(plain))
}

/// The footer and its row count, if it is of one mind. Otherwise the reader could return fewer
/// rows than there are, or panic. Some writers leave the total at zero.
fn checked(footer: ParquetMetaData) -> Result<(ParquetMetaData, usize)> {
    let (file, groups) = (footer.file_metadata(), footer.row_groups());
    let total = groups.iter().try_fold(0_i64, |rows, group| rows.checked_add(group.num_rows()));
    let Some(total) = total.filter(|total| [0, *total].contains(&file.num_rows())) else {
        return exec_err!("its footer and its row groups give different row counts");
    };
    let is_negative = groups.iter().flat_map(|group| group.columns()).any(|chunk| {
        chunk
            .dictionary_page_offset()
            .unwrap_or(chunk.data_page_offset())
            .min(chunk.compressed_size())
            < 0
    });
    if is_negative || groups.iter().any(|group| group.num_rows() < 0) {
        return exec_err!("its footer holds a negative size");
    }
    let file = FileMetaData::new(
        file.version(),
        total,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    let mut groups = footer.into_builder().take_row_groups();
    // No page starts at the file's first byte; some writers say so of a dictionary that is not there.
    for chunk in groups
        .iter_mut()
        .flat_map(|group| group.columns_mut())
        .filter(|chunk| chunk.dictionary_page_offset() == Some(0))
    {
        *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    Ok((ParquetMetaData::new(file, groups), total as usize))
}
