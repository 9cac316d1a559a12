//! Splitting a CSV file into columns of text, a few thousand rows at a time.

use std::io::Read;
use std::sync::Arc;

use csv::StringRecord;
use datafusion::arrow::array::{StringViewArray, StringViewBuilder};
use datafusion::error::Result;

use super::layout::Layout;

const CHUNK_ROWS: usize = 8192;
/// Read after the file as a line of its own. An unclosed quote swallows it, and so gives itself away.
const END: &str = "\u{0}end of file\u{0}";

pub(super) struct Chunk {
    /// An empty field is NULL.
    pub columns: Vec<StringViewArray>,
    pub rows: usize,
}

pub(super) fn is_blank(record: &StringRecord) -> bool {
    record.as_slice().trim_start().is_empty()
}

/// The `wanted` columns of the file's rows.
pub(super) fn chunks(
    layout: &Arc<Layout>,
    wanted: Vec<usize>,
) -> Result<impl Iterator<Item = Result<Chunk>> + Send + use<>> {
    let reader = layout.reader(layout.text()?.chain(&b"\n"[..]).chain(END.as_bytes()));
    let mut records = Records {
        layout: Arc::clone(layout),
        reader,
        record: StringRecord::new(),
        passed: 0,
        ended: false,
    };
    Ok(std::iter::from_fn(move || {
        let chunk = records.chunk(&wanted).transpose();
        records.ended |= matches!(chunk, Some(Err(_)));
        chunk
    }))
}

struct Records<R> {
    layout: Arc<Layout>,
    reader: csv::Reader<R>,
    record: StringRecord,
    passed: usize,
    ended: bool,
}

impl<R: Read> Records<R> {
    fn chunk(&mut self, wanted: &[usize]) -> Result<Option<Chunk>> {
        let mut columns: Vec<_> = wanted.iter().map(|_| StringViewBuilder::new()).collect();
        let mut rows = 0;
        while rows < CHUNK_ROWS && self.advance()? {
            for (column, &position) in columns.iter_mut().zip(wanted) {
                let cell = &self.record[position];
                let cell = if self.layout.is_padded {
                    cell.strip_prefix(' ').unwrap_or(cell)
                } else {
                    cell
                };
                column
                    .append_option((!cell.is_empty() && cell != self.layout.null).then_some(cell));
            }
            rows += 1;
        }
        Ok((rows > 0).then(|| Chunk {
            columns: columns.iter_mut().map(StringViewBuilder::finish).collect(),
            rows,
        }))
    }

    /// Moves to the next row, if there is one.
    fn advance(&mut self) -> Result<bool> {
        let layout = &self.layout;
        while !self.ended {
            let found = self
                .reader
                .read_record(&mut self.record)
                .map_err(|cause| layout.malformed(&cause))?;
            let record = &self.record;
            self.ended = !found || record.as_slice() == END;
            // In a file of one column, `""` is a row; the parser has already dropped empty lines.
            let is_lone_null = layout.names.len() == 1
                && record.len() == 1
                && record[0].is_empty()
                && self.passed >= layout.leading_records;
            if self.ended || is_blank(record) && !is_lone_null {
                continue;
            }
            if record.as_slice().ends_with(END) {
                return Err(layout.error_at(
                    record.position(),
                    "a quote is never closed; the file may be cut short",
                ));
            }
            self.passed += 1;
            if self.passed <= layout.leading_records {
                continue;
            }
            let expected = layout.names.len();
            if record.len() < expected
                || record.iter().skip(expected).any(|extra| !extra.trim().is_empty())
            {
                let problem = format!(
                    "expected {expected} fields separated by {:?}, found {}; mend the line, or give read_csv the right delim, or skip for lines above the header",
                    char::from(layout.delimiter),
                    record.len()
                );
                return Err(layout.error_at(record.position(), &problem));
            }
            return Ok(true);
        }
        Ok(false)
    }
}
