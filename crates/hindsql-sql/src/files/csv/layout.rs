//! Finding how a CSV file is laid out: its delimiter, where its table starts, and its header.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::PathBuf;

use csv::StringRecord;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::{DataFusionError, Result};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use hindsql_store::same_name;

use super::options::Options;
use super::records::is_blank;
use super::values::is_typed;

const SAMPLE_BYTES: u64 = 64 << 10;
const SAMPLE_RECORDS: usize = 100;
const DELIMITERS: [u8; 4] = *b",;\t|";

#[derive(Debug)]
pub(super) struct Layout {
    pub path: PathBuf,
    encoding: Option<&'static Encoding>,
    /// Lines before the CSV proper.
    pub skipped_lines: usize,
    pub delimiter: u8,
    /// Records, not counting blank ones, before the first row: titles and the header.
    pub leading_records: usize,
    /// Whether a space follows every delimiter.
    pub is_padded: bool,
    pub null: String,
    pub names: Vec<String>,
}

impl Layout {
    pub fn find(path: PathBuf, options: &Options) -> Result<Self> {
        let mut layout = Self {
            path,
            encoding: options.encoding,
            skipped_lines: options.skip.unwrap_or(0),
            delimiter: b',',
            leading_records: 0,
            is_padded: false,
            null: options.null.clone(),
            names: Vec::new(),
        };
        let mut sample = Vec::new();
        layout
            .text()?
            .take(SAMPLE_BYTES)
            .read_to_end(&mut sample)
            .map_err(|cause| layout.unreadable(cause))?;
        layout.delimiter = match (options.delimiter, sample.strip_prefix(b"sep=")) {
            // Excel's way of naming the delimiter.
            (given, Some([named, b'\r' | b'\n', ..])) => {
                layout.skipped_lines += 1;
                given.unwrap_or(*named)
            }
            (given, _) => given.unwrap_or_else(|| sniff_delimiter(&sample)),
        };

        let records = layout.reader(layout.text()?).into_records();
        let records =
            records.filter(|record| !record.as_ref().is_ok_and(is_blank)).take(SAMPLE_RECORDS);
        let records =
            records.collect::<Result<Vec<_>, _>>().map_err(|cause| layout.malformed(&cause))?;
        let titles = if options.skip.is_some() || options.header == Some(false) {
            0
        } else {
            count_titles(&records)
        };
        let Some((first, rest)) = records[titles..].split_first() else {
            return exec_err!(
                "{} is empty: it has not even a header; export it again",
                layout.path.display()
            );
        };
        let has_header = options.header.unwrap_or_else(|| titles > 0 || is_header(first, rest));
        layout.leading_records = titles + usize::from(has_header);
        layout.is_padded =
            first.len() > 1 && first.iter().skip(1).all(|cell| cell.starts_with(' '));
        let width = records[titles..].iter().map(filled_width).max().unwrap_or(0).min(first.len());
        for (position, cell) in
            first.iter().take(if has_header { width } else { first.len() }).enumerate()
        {
            let name = if has_header && !cell.trim().is_empty() {
                cell.trim().to_owned()
            } else {
                format!("column{position}")
            };
            let mut choices =
                (0..).map(|copy| if copy == 0 { name.clone() } else { format!("{name}_{copy}") });
            let free =
                choices.find(|choice| !layout.names.iter().any(|taken| same_name(taken, choice)));
            layout.names.extend(free);
        }
        Ok(layout)
    }

    /// The file as UTF-8, from where its CSV starts. A byte-order mark decides the encoding.
    pub fn text(&self) -> Result<impl Read + Send + use<>> {
        let file = File::open(&self.path).map_err(|cause| self.unreadable(cause))?;
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(self.encoding).bom_override(true).strip_bom(true).utf8_passthru(true);
        let mut text = BufReader::with_capacity(SAMPLE_BYTES as usize, decoder.build(file));
        for _ in 0..self.skipped_lines {
            if text.skip_until(b'\n').map_err(|cause| self.unreadable(cause))? == 0 {
                break;
            }
        }
        Ok(text)
    }

    pub fn reader<R: Read>(&self, text: R) -> csv::Reader<R> {
        let mut reader = csv::ReaderBuilder::new();
        reader
            .has_headers(false)
            .flexible(true)
            .delimiter(self.delimiter)
            .buffer_capacity(SAMPLE_BYTES as usize)
            .from_reader(text)
    }

    fn unreadable(&self, cause: std::io::Error) -> DataFusionError {
        exec_datafusion_err!("cannot read {}: {cause}", self.path.display())
    }

    pub fn error_at(&self, position: Option<&csv::Position>, problem: &str) -> DataFusionError {
        let line = position.map_or(0, csv::Position::line) + self.skipped_lines as u64;
        exec_datafusion_err!("{}, line {line}: {problem}", self.path.display())
    }

    pub fn malformed(&self, cause: &csv::Error) -> DataFusionError {
        match cause.kind() {
            csv::ErrorKind::Utf8 { pos, .. } => self.error_at(
                pos.as_ref(),
                "this is not UTF-8; name the file's encoding, as in read_csv(path, encoding = 'windows-1252')",
            ),
            _ => exec_datafusion_err!("cannot read {}: {cause}", self.path.display()),
        }
    }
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
fn filled_width(record: &StringRecord) -> usize {
    record.len() - record.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
}

/// The one-cell records above a record that can only be a header.
fn count_titles(records: &[StringRecord]) -> usize {
    let titles = records.iter().take_while(|record| filled_width(record) == 1).count();
    let is_all_names = |record: &StringRecord| {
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
/// have some.
fn is_header(first: &StringRecord, rest: &[StringRecord]) -> bool {
    let holds_values = |column: usize| {
        let mut cells = rest
            .iter()
            .filter_map(|row| row.get(column))
            .filter(|cell| !cell.trim().is_empty())
            .peekable();
        if rest.is_empty() {
            is_typed(&first[column])
        } else {
            cells.peek().is_some() && cells.all(is_typed)
        }
    };
    let typed: Vec<_> = (0..first.len())
        .filter(|&column| holds_values(column))
        .map(|column| first[column].trim())
        .collect();
    !typed.iter().any(|cell| is_typed(cell))
        || typed.iter().any(|cell| !cell.is_empty() && !is_typed(cell))
}
