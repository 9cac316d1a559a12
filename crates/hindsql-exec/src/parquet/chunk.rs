//! One column of one row group: its pages from the file, and the `parquet` crate's decoder on them.

use std::io::{self, Read};
use std::iter::Peekable;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, new_empty_array};
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::common::exec_err;
use datafusion::error::Result;
use hindsql_store::{OpenFile, same_name};
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelector};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::basic::{Encoding, Repetition};
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::Result as ParquetResult;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::footer::Footer;

/// Read past what is asked for: the next page's header, or several small pages.
const READ_AHEAD: usize = 4096;

pub(super) type SharedFile = Arc<OpenFile>;

#[derive(Clone)]
pub(super) struct Chunk {
    pub file: SharedFile,
    pub footer: Arc<Footer>,
    pub group: usize,
    pub column: usize,
}

impl Chunk {
    pub fn rows(&self) -> usize {
        self.footer.rows_in(self.group)
    }

    /// Its one leaf, if it is not nested.
    pub fn flat(&self) -> Option<&ColumnChunkMetaData> {
        Some(self.footer.metadata.row_group(self.group).column(self.footer.flat_leaf(self.column)?))
    }

    pub fn pages(&self, leaf: &ColumnChunkMetaData) -> ParquetResult<Box<dyn PageReader>> {
        let (start, length) = leaf.byte_range();
        let source = Source {
            file: Arc::clone(&self.file),
            length: self.footer.bytes,
            chunk_end: start.saturating_add(length),
            last: Arc::default(),
            position: 0,
        };
        let pages = SerializedPageReader::new(Arc::new(source), leaf, self.rows(), None)?;
        Ok(Box::new(Pages(pages.peekable())))
    }

    /// Its values from row `start` on, `batch_rows` at a time. Of a struct, the fields that `wanted` has.
    pub fn values(
        &self,
        wanted: &DataType,
        start: usize,
        batch_rows: usize,
    ) -> Result<ParquetRecordBatchReader> {
        let stored = &self.footer.columns[self.column];
        let leaves = &self.footer.metadata.row_group(self.group).columns()[stored.leaves.clone()];
        let pages = leaves.iter().map(|leaf| self.pages(leaf)).collect::<ParquetResult<_>>()?;
        self.decoder((Arc::clone(&stored.root), wanted), pages, start..self.rows(), batch_rows)
    }

    /// The `count` values in a dictionary page, which are laid out as a plain page without NULLs is.
    pub fn dictionary(&self, buf: Bytes, count: u32) -> Result<ArrayRef> {
        let Type::PrimitiveType { basic_info, physical_type, type_length, scale, precision } =
            &*self.footer.columns[self.column].root
        else {
            return exec_err!("a nested column has no dictionary of its own");
        };
        if count == 0 {
            return Ok(new_empty_array(&DataType::Null));
        }
        if count as usize > buf.len() * 8 {
            return exec_err!("a dictionary ends before its values");
        }
        let required = Type::primitive_type_builder(basic_info.name(), *physical_type)
            .with_repetition(Repetition::REQUIRED)
            .with_logical_type(basic_info.logical_type_ref().cloned())
            .with_converted_type(basic_info.converted_type())
            .with_length(*type_length)
            .with_precision(*precision)
            .with_scale(*scale);
        let page = Page::DataPage {
            buf,
            num_values: count,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let (pages, count) =
            (vec![Box::new(Pages(std::iter::once(Ok(page)).peekable())) as _], count as usize);
        next_values(
            &mut self.decoder(
                (Arc::new(required.build()?), self.footer.schema.field(self.column).data_type()),
                pages,
                0..count,
                count,
            )?,
            count,
        )
    }

    /// It sees a file of this one column, so that its cost does not grow with the file's width.
    fn decoder(
        &self,
        (root, wanted): (TypePtr, &DataType),
        pages: Vec<Box<dyn PageReader>>,
        rows: std::ops::Range<usize>,
        batch_rows: usize,
    ) -> Result<ParquetRecordBatchReader> {
        let schema = Type::group_type_builder("schema").with_fields(vec![root]).build()?;
        let hint = Fields::from([Arc::clone(&self.footer.schema.fields()[self.column])]);
        let schema = SchemaDescriptor::new(Arc::new(schema));
        let levels =
            parquet_to_arrow_field_levels(&schema, leaves_of(&schema, wanted), Some(&hint))?;
        let leaves = Leaves {
            pages: Mutex::new(pages.into_iter().map(Some).collect()),
            rows: rows.end,
            metadata: &self.footer.metadata,
        };
        let selection = (rows.start > 0)
            .then(|| vec![RowSelector::skip(rows.start), RowSelector::select(rows.len())].into());
        let batch_rows = batch_rows.min(rows.len());
        Ok(ParquetRecordBatchReader::try_new_with_row_groups(
            &levels, &leaves, batch_rows, selection,
        )?)
    }
}

/// Those of a `column` that its `wanted` type needs.
fn leaves_of(column: &SchemaDescriptor, wanted: &DataType) -> ProjectionMask {
    let DataType::Struct(fields) = wanted else { return ProjectionMask::all() };
    let is_wanted = |name: &String| fields.iter().any(|field| same_name(field.name(), name));
    let leaves: Vec<_> = (0..column.num_columns())
        .filter(|&leaf| column.column(leaf).path().parts().get(1).is_some_and(is_wanted))
        .collect();
    if leaves.is_empty() { ProjectionMask::all() } else { ProjectionMask::leaves(column, leaves) }
}

/// The next batch, which must have `count` values.
pub(super) fn next_values(values: &mut ParquetRecordBatchReader, count: usize) -> Result<ArrayRef> {
    match values.next().transpose()? {
        Some(batch) if batch.num_rows() == count => Ok(Arc::clone(batch.column(0))),
        _ => exec_err!("a column has more or fewer values than the footer says"),
    }
}

/// The file, and the bytes last read from it.
#[derive(Clone)]
struct Source {
    file: SharedFile,
    length: u64,
    chunk_end: u64,
    last: Arc<Mutex<(u64, Bytes)>>,
    position: u64,
}

impl Source {
    fn fetch(&self, start: u64, length: usize) -> io::Result<Bytes> {
        let mut last = self.last.lock();
        let is_held = start >= last.0 && start + length as u64 <= last.0 + last.1.len() as u64;
        if !is_held {
            let in_file = self.length.saturating_sub(start) as usize;
            let in_chunk =
                self.file.read_ahead().min(self.chunk_end.saturating_sub(start) as usize);
            *last =
                (start, self.file.read_at(start, in_file.min(length.max(in_chunk) + READ_AHEAD))?);
        }
        let from = (start - last.0) as usize;
        Ok(last.1.slice(from..last.1.len().min(from + length)))
    }
}

impl Read for Source {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let bytes = self.fetch(self.position, out.len())?;
        out[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }
}

impl Length for Source {
    fn len(&self) -> u64 {
        self.length
    }
}

impl ChunkReader for Source {
    type T = Self;

    fn get_read(&self, position: u64) -> ParquetResult<Self> {
        Ok(Self { position, ..self.clone() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        let bytes = Some(self.fetch(start, length)?).filter(|bytes| bytes.len() == length);
        Ok(bytes.ok_or(io::Error::from(io::ErrorKind::UnexpectedEof))?)
    }
}

struct Leaves<'a> {
    pages: Mutex<Vec<Option<Box<dyn PageReader>>>>,
    rows: usize,
    metadata: &'a ParquetMetaData,
}

impl RowGroups for Leaves<'_> {
    fn num_rows(&self) -> usize {
        self.rows
    }

    fn column_chunks(&self, leaf: usize) -> ParquetResult<Box<dyn PageIterator>> {
        Ok(Box::new(OneChunk(self.pages.lock().get_mut(leaf).and_then(Option::take))))
    }

    // Only row numbers need them.
    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::empty())
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

/// Looks ahead by reading a whole page: the crate's own look at a header panics if that is damaged.
struct Pages<I: Iterator>(Peekable<I>);

impl<I: Iterator<Item = ParquetResult<Page>>> Iterator for Pages<I> {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

impl<I: Iterator<Item = ParquetResult<Page>> + Send> PageReader for Pages<I> {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        self.0.next().transpose()
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        let Some(Ok(page)) = self.0.peek() else { return self.get_next_page().map(|_| None) };
        Ok(Some(PageMetadata {
            num_rows: match page {
                Page::DataPageV2 { num_rows, .. } => Some(*num_rows as usize),
                _ => None,
            },
            num_levels: page.is_data_page().then(|| page.num_values() as usize),
            is_dict: page.is_dictionary_page(),
        }))
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.get_next_page().map(drop)
    }
}
