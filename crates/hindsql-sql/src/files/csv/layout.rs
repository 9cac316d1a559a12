//! Finding how a CSV file is laid out: its delimiter, where its table starts, and its header.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;

use super::candidates::is_typed;
use super::options::CsvOptions;
use super::records::{Dialect, Records};
use crate::files::bytes::{Block, Blocks, Decoding};

const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_RECORDS: usize = 100;
const DELIMITERS: [u8; 4] = *b",;\t|";

type Record<'a> = Vec<Cow<'a, str>>;

#[derive(Debug)]
pub(super) struct Layout {
    pub path: PathBuf,
    decoding: Decoding,
    options: Arc<CsvOptions>,
    /// Lines before the CSV proper.
    skipped_lines: usize,
    /// Bytes after those and before the first row: titles and the header.
    leading_bytes: usize,
    pub dialect: Dialect,
    pub names: Vec<String>,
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
    pub fn find(path: PathBuf, decoding: Decoding, options: Arc<CsvOptions>) -> Result<Self> {
        let (mut blocks, mut skipped_lines) = (decoding.open(&path)?, options.skip.unwrap_or(0));
        blocks.skip_lines(skipped_lines)?;
        let delimiter = match (options.delimiter, blocks.peek()?) {
            // Excel's way of naming the delimiter.
            (given, &[b's', b'e', b'p', b'=', named @ ..0x80, b'\r' | b'\n', ..]) => {
                skipped_lines += 1;
                blocks.skip_lines(1)?;
                given.unwrap_or(named)
            }
            (given, start) => {
                given.unwrap_or_else(|| sniff_delimiter(&start[..start.len().min(SAMPLE_BYTES)]))
            }
        };
        let quote = options.quote.unwrap_or(Some(b'"'));
        let mut dialect = Dialect { delimiter, quote, escape: options.escape, is_padded: false };

        let empty =
            || exec_err!("{} is empty: it has not even a header; export it again", path.display());
        let Some(block) = blocks.next(|text| dialect.last_end(text))? else { return empty() };
        let text = block.text(&path, "read_csv")?;
        let (mut split, mut titles) = (dialect.split(text), 0);
        let (mut places, mut records) = sample(&split);
        if options.skip.is_none() && options.header != Some(false) {
            titles = count_titles(&records);
        }
        let Some(first) = records.get(titles) else { return empty() };
        if first.len() > 1 && first.iter().skip(1).all(|cell| cell.starts_with(' ')) {
            dialect.is_padded = true;
            split = dialect.split(text);
            (places, records) = sample(&split);
        }
        let Some((first, rest)) = records.get(titles..).and_then(<[_]>::split_first) else {
            return empty();
        };
        let has_header =
            options.header.unwrap_or_else(|| titles > 0 || is_header(first, rest, &options));
        let leading_bytes =
            split.offset(if has_header { places[titles].end } else { places[titles].start });
        if let Some(open) = split.unclosed.filter(|&open| open < leading_bytes) {
            return Err(block.error_at(&path, open, UNCLOSED));
        }
        let width = records[titles..].iter().map(filled_width).max().unwrap_or(0).min(first.len());
        let header: Vec<_> = match has_header {
            true => first[..width].iter().map(|cell| cell.trim()).collect(),
            false => vec![""; first.len()],
        };
        let (given, found) = (options.names.len(), header.len());
        if given > found && !options.pads_rows || options.names_all && given < found {
            return plan_err!("{} has {found} columns, but {given} are named", path.display());
        }
        let names =
            unique(options.names.iter().map(String::as_str).chain(header.into_iter().skip(given)));
        Ok(Self { path, decoding, options, skipped_lines, leading_bytes, dialect, names })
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
            if records.is_blank(fields.clone()) {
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

/// The first records that are not blank, and their fields' numbers.
fn sample<'a>(split: &Records<'a>) -> (Vec<Range<u32>>, Vec<Record<'a>>) {
    let filled =
        split.records.iter().filter(|&fields| !split.is_blank(fields.clone())).take(SAMPLE_RECORDS);
    filled
        .map(|fields| (fields.clone(), fields.clone().map(|field| split.field(field)).collect()))
        .unzip()
}

/// A name for each column: `column2` if it has none, and `name_1` for a repeat.
fn unique<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut taken = HashSet::new();
    let choose = |(position, name): (usize, &str)| {
        let name = if name.is_empty() { format!("column{position}") } else { name.to_owned() };
        let mut choices =
            [name.clone()].into_iter().chain((1..).map(|copy| format!("{name}_{copy}")));
        choices.find(|choice| taken.insert(choice.to_lowercase()))
    };
    names.enumerate().filter_map(choose).collect()
}

fn sniff_delimiter(sample: &[u8]) -> u8 {
    let present: Vec<_> =
        DELIMITERS.into_iter().filter(|delimiter| sample.contains(delimiter)).collect();
    let sniffed =
        || csv_nose::Sniffer::new().sniff_bytes(sample).ok().map(|found| found.dialect.delimiter);
    match present[..] {
        [b','] | [] => b',',
        _ => sniffed().filter(|sniffed| present.contains(sniffed)).unwrap_or(b','),
    }
}

/// The number of cells up to the last that holds anything.
fn filled_width(record: &Record) -> usize {
    record.len() - record.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
}

/// The one-cell records above a record that can only be a header.
fn count_titles(records: &[Record]) -> usize {
    let titles = records.iter().take_while(|record| filled_width(record) == 1).count();
    let is_all_names = |record: &Record| {
        record
            .iter()
            .take(filled_width(record))
            .all(|cell| !cell.trim().is_empty() && !is_typed(cell))
    };
    match &records[titles..] {
        [header, rows @ ..]
            if is_all_names(header) && rows.iter().all(|row| row.len() >= filled_width(header)) =>
        {
            titles
        }
        _ => 0,
    }
}

/// A first record is data only if it has a number or a date wherever the rows below do, and they
/// have some; or if the columns were named, and it has none of those names.
fn is_header(first: &Record, rest: &[Record], options: &CsvOptions) -> bool {
    let is_filled = |cell: &&Cow<str>| {
        !cell.trim().is_empty() && !options.nulls.iter().any(|null| null == *cell)
    };
    let holds_values = |column: usize| {
        let mut cells = rest.iter().filter_map(|row| row.get(column)).filter(is_filled).peekable();
        if rest.is_empty() {
            is_typed(&first[column])
        } else {
            cells.peek().is_some() && cells.all(|cell| is_typed(cell))
        }
    };
    let typed: Vec<_> = (0..first.len())
        .filter(|&column| holds_values(column))
        .map(|column| &first[column])
        .collect();
    let repeats_a_name = first
        .iter()
        .zip(&options.names)
        .any(|(cell, name)| hindsql_store::same_name(cell.trim(), name));
    typed.iter().any(|cell| is_filled(cell) && !is_typed(cell))
        || !typed.iter().any(|cell| is_typed(cell)) && (options.names.is_empty() || repeats_a_name)
}
