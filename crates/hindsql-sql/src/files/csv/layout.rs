//! How a CSV file is laid out, and the rows that this makes of its blocks.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use hindsql_store::SourceFile;

use super::options::CsvOptions;
use super::records::{Dialect, Records};
use super::sniff;
use crate::files::bytes::{Block, Blocks, Decoding};
use crate::files::unique_names;

#[derive(Debug)]
pub(super) struct Layout {
    pub path: SourceFile,
    decoding: Decoding,
    options: Arc<CsvOptions>,
    /// Lines before the CSV proper.
    skipped_lines: usize,
    /// Bytes after those and before the first row: titles and the header.
    leading_bytes: usize,
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// For each column, whether its first values start as ISO 8601 dates do.
    pub looks_iso: Vec<bool>,
}

/// The rows of one block.
pub(super) struct Rows<'a> {
    records: Records<'a>,
    nulls: &'a [String],
}

impl<'a> Rows<'a> {
    pub fn count(&self) -> usize {
        self.records.records.len()
    }

    /// An empty field is NULL.
    pub fn column(
        &self,
        position: usize,
    ) -> impl ExactSizeIterator<Item = Option<Cow<'a, str>>> + Clone {
        self.records.records.iter().map(move |fields| {
            let text = fields.clone().nth(position).map(|field| self.records.field(field));
            text.filter(|text| !text.is_empty() && !self.nulls.iter().any(|null| null == text))
        })
    }
}

impl Layout {
    pub fn find(path: SourceFile, decoding: Decoding, options: Arc<CsvOptions>) -> Result<Self> {
        let (mut blocks, mut skipped_lines) = (decoding.open(&path)?, options.skip.unwrap_or(0));
        blocks.skip_lines(skipped_lines)?;
        let mut delimiter = options.delimiter;
        // Excel's way of naming the delimiter.
        if let &[b's', b'e', b'p', b'=', named @ ..0x80, b'\r' | b'\n', ..] = blocks.peek()?
            && !b"\r\n".contains(&named)
        {
            (delimiter, skipped_lines) = (delimiter.or(Some(named)), skipped_lines + 1);
            blocks.skip_lines(1)?;
        }
        let mut dialect = sniff::dialect(blocks.peek()?, delimiter, &options);

        let empty =
            || exec_err!("{} is empty: it has not even a header; export it again", path.display());
        let Some(block) = blocks.next(|text| dialect.last_end(text))? else { return empty() };
        let text = block.text(&path, "read_csv")?;
        let mut records = sniff::sample(text, dialect);
        let titles = sniff::count_titles(&records, &options);
        if records.get(titles).is_some_and(sniff::Record::is_padded) {
            dialect.is_padded = true;
            records = sniff::sample(text, dialect);
        }
        let Some((first, rows)) = records.get(titles..).and_then(<[_]>::split_first) else {
            return empty();
        };
        if text[..first.place.end].contains('\0') {
            let problem = "this has zero bytes, as UTF-16 does; name the file's encoding, as in read_csv(path, encoding = 'utf-16')";
            return Err(block.error_at(&path, 0, problem));
        }
        let has_header = options.header.unwrap_or_else(|| sniff::is_header(first, rows, &options));
        let leading_bytes = if has_header { first.place.end } else { first.place.start };
        if let Some(open) = dialect.split(&text[..leading_bytes]).unclosed {
            return Err(block.error_at(&path, open, UNCLOSED));
        }
        let widest = records[titles..].iter().map(sniff::Record::width).max().unwrap_or(0);
        let (given, mut width) = (options.names.len(), first.cells.len());
        // Empty cells at the end of every line are no columns, if the others have names.
        if has_header || options.names_all {
            width = width.min(widest.max(given));
        }
        if given > width && !options.pads_rows || options.names_all && given < width {
            let (path, names) = (path.display(), options.names.join(", "));
            return plan_err!("{path} has {width} columns, but {given} are wanted: {names}");
        }
        let own = first.cells[..width].iter().map(|cell| if has_header { cell.trim() } else { "" });
        let names = unique_names(options.names.iter().map(String::as_str).chain(own.skip(given)));
        let rows = &records[titles + usize::from(has_header)..];
        let looks_iso = |column| {
            let mut cells = sniff::filled(rows, column, &options).peekable();
            cells.peek().is_some() && cells.all(|cell| cell.as_bytes().get(4) == Some(&b'-'))
        };
        let looks_iso = (0..names.len()).map(looks_iso).collect();
        Ok(Self {
            path,
            decoding,
            options,
            skipped_lines,
            leading_bytes,
            dialect,
            names,
            looks_iso,
        })
    }

    /// The file's rows, in blocks.
    pub fn blocks(&self) -> Result<impl Iterator<Item = Result<Block>> + Send + use<>> {
        let (mut blocks, dialect): (Blocks, _) = (self.decoding.open(&self.path)?, self.dialect);
        blocks.skip_lines(self.skipped_lines)?;
        blocks.skip_bytes(self.leading_bytes)?;
        Ok(blocks.cut_by(move |text| dialect.last_end(text)))
    }

    /// The rows of a block, without its blank ones. One of the wrong width is an error.
    pub fn rows<'a>(&'a self, block: &'a Block) -> Result<Rows<'a>> {
        let mut records = self.dialect.split(block.text(&self.path, "read_csv")?);
        if let Some(open) = records.unclosed {
            return Err(block.error_at(&self.path, open, UNCLOSED));
        }
        let (expected, mut rows, mut misfit) =
            (self.names.len(), std::mem::take(&mut records.records), None);
        rows.retain(|fields| {
            let extras = fields.end.min(fields.start + expected as u32)..fields.end;
            let is_kept = self.options.keeps_blank_rows && fields.len() == expected;
            if !is_kept && records.is_blank(fields.clone()) {
                // In a file of one column, `""` is a row.
                return expected == 1
                    && fields.len() == 1
                    && records.field(fields.start).is_empty();
            }
            let fits =
                (fields.len() >= expected || self.options.pads_rows) && records.is_blank(extras);
            misfit = misfit.take().or((!fits).then(|| fields.clone()));
            fits
        });
        if let Some(fields) = misfit.filter(|_| !self.options.skips_bad_rows) {
            let problem = format!(
                "expected {expected} fields separated by {:?}, found {}; mend the line, or give read_csv the right delim, or skip for lines above the header",
                char::from(self.dialect.delimiter),
                fields.len()
            );
            return Err(block.error_at(&self.path, records.offset(fields.start), problem));
        }
        records.records = rows;
        Ok(Rows { records, nulls: &self.options.nulls })
    }
}

const UNCLOSED: &str = "a quote is never closed; the file may be cut short";
