//! One Parquet file's footer, checked, and reading the file through it.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema, TimeUnit};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::datasource::file_format::parquet::{Int96Coercer, transform_schema_to_view};
use datafusion::error::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::LogicalType;
use parquet::file::metadata::{FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataReader};

use super::thrift::without_private_fields;

#[derive(Debug)]
pub(super) struct Footer {
    pub path: PathBuf,
    pub bytes: u64,
    pub metadata: Arc<ParquetMetaData>,
    pub schema: Schema,
    pub rows: usize,
}

fn read_range(file: &mut File, range: Range<u64>) -> std::io::Result<Bytes> {
    let length = range.end.saturating_sub(range.start);
    if range.end > file.metadata()?.len() {
        return Err(std::io::ErrorKind::UnexpectedEof.into());
    }
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(range.start))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

impl Footer {
    pub fn read(path: &Path) -> Result<Self> {
        Self::decode(path).map_err(|cause| {
            exec_datafusion_err!(
                "cannot read {} as Parquet ({}); it may be cut short, or still being written: export it again",
                path.display(),
                cause.find_root().message().trim_start_matches("Parquet error: ")
            )
        })
    }

    fn decode(path: &Path) -> Result<Self> {
        const TAIL: u64 = 8;
        let mut file = File::open(path)?;
        let bytes = file.metadata()?.len();
        let tail =
            FooterTail::try_from(&read_range(&mut file, bytes.saturating_sub(TAIL)..bytes)?[..])?;
        let Some(start) = (bytes - TAIL)
            .checked_sub(tail.metadata_length() as u64)
            .filter(|_| !tail.is_encrypted_footer())
        else {
            return exec_err!("its footer is encrypted, or longer than the file");
        };
        let footer = read_range(&mut file, start..bytes - TAIL)?;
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
        Ok(Self {
            path: path.to_owned(),
            bytes,
            metadata: Arc::new(metadata),
            schema: transform_schema_to_view(&schema),
            rows,
        })
    }

    pub fn uuid_columns(&self) -> impl Iterator<Item = &str> {
        let roots = self.metadata.file_metadata().schema().get_fields().iter();
        roots
            .filter(|root| root.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid))
            .map(|root| root.name())
    }

    pub fn reader(&self) -> Result<Box<dyn AsyncFileReader + Send>> {
        Ok(Box::new(Reader { file: File::open(&self.path)?, metadata: Arc::clone(&self.metadata) }))
    }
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

/// It reads on the task that decodes, so the bytes are still in that core's cache.
struct Reader {
    file: File,
    metadata: Arc<ParquetMetaData>,
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, parquet::errors::Result<Bytes>> {
        async move { Ok(read_range(&mut self.file, range)?) }.boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, parquet::errors::Result<Arc<ParquetMetaData>>> {
        std::future::ready(Ok(Arc::clone(&self.metadata))).boxed()
    }
}
