//! Guessing from a file's first records how it is split, where its table starts, and whether that
//! has a header.
//!
//! Each delimiter is tried, and the one that makes the longest regular table wins. In
//!
//! ```text
//! Report
//! id;price
//! 1;1,5
//! ```
//!
//! `;` makes a table of two lines under a title, and `,` makes none.

use std::borrow::Cow;
use std::ops::Range;

use super::candidates::is_value;
use super::options::CsvOptions;
use super::records::Dialect;

const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_RECORDS: usize = 100;
const MAX_TITLES: usize = 30;
const DELIMITERS: [u8; 4] = *b",;\t|";

pub(super) struct Record<'a> {
    pub cells: Vec<Cow<'a, str>>,
    /// Its bytes, with the one that ends it.
    pub place: Range<usize>,
    follows_blank: bool,
}

impl Record<'_> {
    /// The number of cells up to the last that holds anything.
    pub fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.trim().is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether a space follows every delimiter.
    pub fn is_padded(&self) -> bool {
        self.width() > 1 && self.cells[1..self.width()].iter().all(|cell| cell.starts_with(' '))
    }

    fn is_all_names(&self) -> bool {
        self.cells[..self.width()].iter().all(|cell| !cell.trim().is_empty() && !is_value(cell))
    }

    /// Whether it could be a row under `header`.
    fn fits(&self, header: &Self) -> bool {
        self.cells.len() >= header.width() && self.width() <= header.cells.len()
    }
}

/// The first records that are not blank.
pub(super) fn sample(text: &str, dialect: Dialect) -> Vec<Record<'_>> {
    let (split, mut end) = (dialect.split(text), 0);
    let filled = split.records.iter().filter(|&fields| !split.is_blank(fields.clone()));
    let record = |fields: &Range<u32>| {
        let place = split.offset(fields.start)..split.offset(fields.end);
        // The rest of a `\r\n`, or of `\r\r\n`, is no blank row.
        let before = &text[std::mem::replace(&mut end, place.end).saturating_sub(1)..place.start];
        let follows_blank = before.matches('\n').count() > 1 || before.ends_with("\r\r");
        Record {
            cells: fields.clone().map(|field| split.field(field)).collect(),
            place,
            follows_blank,
        }
    };
    filled.take(SAMPLE_RECORDS).map(record).collect()
}

/// The dialect of the file that starts with `start`, as far as `options` leave it open.
pub(super) fn dialect(start: &[u8], delimiter: Option<u8>, options: &CsvOptions) -> Dialect {
    let text = String::from_utf8_lossy(&start[..start.len().min(SAMPLE_BYTES)]);
    let whole_lines = text.rfind(['\n', '\r']).filter(|_| start.len() > SAMPLE_BYTES);
    let text = &text[..whole_lines.unwrap_or(text.len())];
    let with = |delimiter| {
        let quote = options.quote.unwrap_or(Some(b'"'));
        let usual = Dialect { delimiter, quote, escape: options.escape, is_padded: false };
        let escaped = Dialect { escape: options.escape.or(Some(b'\\')), ..usual };
        let is_escaped = text.contains("\\\"")
            && usual.split(text).has_text_after_quote()
            && !escaped.split(text).has_text_after_quote();
        if is_escaped { escaped } else { usual }
    };
    with(delimiter.unwrap_or_else(|| {
        let present = DELIMITERS.into_iter().filter(|each| text.as_bytes().contains(each));
        let mut samples: Vec<_> = present.map(|each| (each, sample(text, with(each)))).collect();
        // `1;1,5` splits in two at either mark, but only `;` leaves two numbers.
        let measures: [fn(Vec<&Record>) -> usize; 2] = [|rows| rows.len(), bytes_of_values];
        samples.retain(|(_, records)| !table(records, options).is_empty());
        for measure in measures {
            if samples.len() > 1 {
                let score = |records: &[Record]| measure(table(records, options));
                let best = samples.iter().map(|(_, records)| score(records)).max();
                samples.retain(|(_, records)| Some(score(records)) == best);
            }
        }
        match samples.iter().map(|(delimiter, _)| *delimiter).collect::<Vec<_>>()[..] {
            [] => b',',
            [only] => only,
            ref tied => {
                let sniffed = csv_nose::Sniffer::new().sniff_bytes(text.as_bytes());
                let sniffed = sniffed.ok().map(|found| found.dialect.delimiter);
                sniffed.filter(|sniffed| tied.contains(sniffed)).unwrap_or(tied[0])
            }
        }
    }))
}

/// The records that fit the table's first, or none if that has one cell.
fn table<'a>(records: &'a [Record<'a>], options: &CsvOptions) -> Vec<&'a Record<'a>> {
    let table = &records[count_titles(records, options)..];
    table.iter().filter(|row| table[0].cells.len() > 1 && row.fits(&table[0])).collect()
}

fn bytes_of_values(rows: Vec<&Record>) -> usize {
    let values = rows.into_iter().flat_map(|row| &row.cells).filter(|cell| is_value(cell));
    values.map(|cell| cell.len()).sum()
}

/// The records above the table. Dropping a row is worse than failing, so the less that they look
/// like titles, the more the next must look like a header.
pub(super) fn count_titles(records: &[Record], options: &CsvOptions) -> usize {
    let starts_table = |&at: &usize| {
        let (above, first, rows) = (&records[..at], &records[at], &records[at + 1..]);
        let is_regular = rows.iter().filter(|row| row.fits(first)).count() * 2 > rows.len();
        if !(is_regular || rows.is_empty() && first.follows_blank) {
            return false;
        }
        // With no header between them, what could be a row is one.
        if above.iter().any(|title| title.fits(first)) && !is_header(first, rows, options) {
            return false;
        }
        if first.width() > 1 && above.iter().all(|title| title.width() == 1) {
            let is_apart = |title: &Record| title.cells.len() == 1 && !is_value(&title.cells[0]);
            return first.is_all_names() || first.follows_blank && above.iter().all(is_apart);
        }
        let is_title = |title: &Record| {
            title.cells[0].starts_with("# ")
                || title.is_padded() && !first.is_padded()
                || title.width() < first.width().max(2) && first.follows_blank
                || title.cells.iter().filter(|cell| !cell.trim().is_empty()).count() * 2
                    <= first.width()
        };
        above.iter().all(is_title)
            && first.is_all_names()
            && names_values(first, rows, options)
            && !names_values(&above[0], &above[1..], options)
    };
    match options.skip.is_none() && options.header != Some(false) {
        true => (1..records.len().min(MAX_TITLES)).find(starts_table).unwrap_or(0),
        false => 0,
    }
}

/// The cells of a column that hold anything.
pub(super) fn filled<'a>(
    rows: &'a [Record],
    column: usize,
    options: &'a CsvOptions,
) -> impl Iterator<Item = &'a str> + Clone {
    let cells = rows.iter().filter_map(move |row| row.cells.get(column));
    let cells = cells.filter(|cell| !options.nulls.iter().any(|null| null == *cell));
    cells.map(|cell| cell.trim()).filter(|cell| !cell.is_empty())
}

fn own_cell<'a>(record: &'a Record, column: usize, options: &'a CsvOptions) -> Option<&'a str> {
    filled(std::slice::from_ref(record), column, options).next()
}

/// Whether `first` has a word above a column of numbers or dates.
fn names_values(first: &Record, rows: &[Record], options: &CsvOptions) -> bool {
    (0..first.cells.len()).any(|column| {
        let mut below = filled(rows, column, options).peekable();
        own_cell(first, column, options).is_some_and(|cell| !is_value(cell))
            && below.peek().is_some()
            && below.all(is_value)
    })
}

/// Whether it is a label and then years in order, as in `region,2025,2026`.
fn names_years(record: &Record) -> bool {
    let years = record.cells.iter().map(|cell| cell.trim()).skip_while(|cell| !is_value(cell));
    let years = years.map(|cell| cell.parse::<u16>().ok().filter(|at| (1900..2100).contains(at)));
    let years: Vec<_> = years.collect::<Option<_>>().unwrap_or_default();
    (2..record.cells.len()).contains(&years.len())
        && years.windows(2).all(|pair| pair[0].abs_diff(pair[1]) == 1)
}

/// Where nothing tells names from data, there is a header unless the columns have names already.
pub(super) fn is_header(first: &Record, rows: &[Record], options: &CsvOptions) -> bool {
    let is_year = |cell: &Cow<str>| cell.parse().is_ok_and(|at: u16| (1900..2100).contains(&at));
    if names_values(first, rows, options)
        || names_years(first) && rows.first().is_some_and(|row| !row.cells.iter().any(is_year))
    {
        return true;
    }
    let is_like_the_rest = |column: usize| {
        let below = filled(rows, column, options);
        own_cell(first, column, options).is_some_and(is_value)
            && below.clone().filter(|cell| is_value(cell)).count() * 2 >= below.count()
    };
    if (0..first.cells.len()).any(is_like_the_rest) {
        return false;
    }
    let letters =
        |name: &str| name.to_lowercase().replace(|each: char| !each.is_alphanumeric(), "");
    let is_name = |(column, name): (usize, &String)| {
        own_cell(first, column, options).is_some_and(|cell| {
            let holds_values =
                options.type_of(column, name).is_some_and(|of| of.is_numeric() || of.is_temporal());
            letters(cell) == letters(name) || holds_values && !cell.contains(char::is_numeric)
        })
    };
    options.names.is_empty() || options.names.iter().enumerate().any(is_name)
}
