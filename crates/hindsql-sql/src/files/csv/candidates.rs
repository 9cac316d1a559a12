//! Choosing a CSV column's type: the first reading that fits every value. Where two spellings of a
//! date or a number fit, as with 03/04/2026 throughout, it is an error.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::Result;

use super::layout::Layout;
use super::options::CsvOptions;
use crate::files::marks::Marks;
use crate::files::values::{EXACT_DIGITS, Formats, Reading, Spelling, trimmed};
use crate::functions::TimeFormat;

/// Guessed only with all its zeros, or the version `1.2.10` would be a date.
const SHORT_DOTTED: &str = "%d.%m.%y";
const DATES: [&str; 15] = [
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d.%m.%Y",
    SHORT_DOTTED,
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%d-%B-%y",
    "%B %d, %Y",
    "%B %d %Y",
    "%Y-%m-%d",
];
/// A spreadsheet leaves out seconds, or a whole time of day, that are zero; so a column may mix these.
const CLOCKS: [&str; 5] = [" %H:%M:%S.%f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", ""];

pub(super) fn spelling(format: &str) -> Result<Spelling> {
    with_clocks(format, &[""], 0)
}

fn with_clocks(date: &str, clocks: &[&str], shortest: usize) -> Result<Spelling> {
    let formats = clocks.iter().map(|clock| TimeFormat::for_reading(&format!("{date}{clock}")));
    Ok(Arc::new(Formats { name: date.into(), formats: formats.collect::<Result<_>>()?, shortest }))
}

/// The readings to try, the most exact first.
pub(super) fn readings(options: &CsvOptions, delimiter: u8) -> Result<Arc<[Reading]>> {
    use Reading::*;
    let mut readings = vec![Nothing, Boolean, Integer];
    let is_possible = |comma: bool| match (options.decimal_comma, options.thousands) {
        (None, None) => true,
        (given, _) => given.unwrap_or(false) == comma,
    };
    readings.extend(is_possible(false).then_some(Double { comma: false }));
    // Between commas, `"101,102"` is no fraction; and `"1,5"` fits a reading with marks below.
    let takes_comma = is_possible(true) && (delimiter != b',' || !is_possible(false));
    readings.extend(takes_comma.then_some(Double { comma: true }));
    let usual = [(false, b','), (true, b'.'), (true, b' ')];
    let given = options.thousands.map(|mark| vec![(is_possible(true), mark)]);
    let marks = given.unwrap_or(usual.into()).into_iter().filter(|(comma, _)| is_possible(*comma));
    let marks = marks.map(|(comma, mark)| Marks { comma, thousands: Some(mark) });
    readings.extend(marks.clone().map(GroupedInteger).chain(marks.map(GroupedDouble)));

    let iso = [Date(None), Timestamp(None), FineTimestamp, Instant];
    let is_given = options.date_format.is_some() || options.timestamp_format.is_some();
    readings.extend(iso.iter().filter(|_| !is_given).cloned());
    let dates = options.date_format.as_deref().map_or(DATES.to_vec(), |given| vec![given]);
    let shortest = |date: &str| if date == SHORT_DOTTED && !is_given { 8 } else { 0 };
    for date in &dates {
        readings.push(Date(Some(with_clocks(date, &[""], shortest(date))?)));
    }
    if let Some(given) = &options.timestamp_format {
        readings.push(Timestamp(Some(spelling(given)?)));
    }
    for date in dates.iter().filter(|_| options.timestamp_format.is_none()) {
        readings.push(Timestamp(Some(with_clocks(date, &CLOCKS, shortest(date))?)));
    }
    readings.extend(iso.into_iter().filter(|_| is_given));
    Ok(readings.into())
}

/// Whether `text` is a number, a code, a time or a truth value, as no column's name is.
pub(super) fn is_value(text: &str) -> bool {
    static USUAL: LazyLock<Arc<[Reading]>> =
        LazyLock::new(|| readings(&CsvOptions::default(), b';').unwrap_or_default());
    let (text, is_digit) = (text.trim(), |each: char| each.is_ascii_digit());
    let is_code = || !text.contains(|each: char| each.is_alphabetic() || ",;\t|".contains(each));
    Reading::Boolean.fits(text)
        || text.contains(is_digit) && (is_code() || USUAL.iter().any(|usual| usual.fits(text)))
}

/// The readings that fit every value seen.
#[derive(Debug, Clone)]
pub(super) struct Candidates {
    readings: Vec<Reading>,
    example: Option<String>,
}

impl Candidates {
    /// Those of `readings` that fit a column of a block.
    pub fn of<'a>(
        readings: &[Reading],
        texts: impl Iterator<Item = Option<Cow<'a, str>>> + Clone,
    ) -> Self {
        use Reading::*;
        let all = |test: &dyn Fn(&str) -> bool| {
            texts.clone().flatten().all(|text| matches!(trimmed(&text), "") || test(trimmed(&text)))
        };
        let mut fitting: Vec<Reading> = Vec::new();
        for reading in readings {
            // Most follow from one that fits already, at less cost than parsing again.
            let fits = match reading {
                Double { .. }
                    if fitting.contains(&Integer) && all(&|text| text.len() <= EXACT_DIGITS) =>
                {
                    true
                }
                GroupedInteger(_) if fitting.contains(&Integer) => true,
                GroupedDouble(_) if fitting.starts_with(&[Integer, Double { comma: false }]) => {
                    true
                }
                GroupedDouble(marks) if fitting.contains(&Double { comma: marks.comma }) => true,
                Timestamp(None) if fitting.contains(&Date(None)) => true,
                FineTimestamp if fitting.contains(&Timestamp(None)) => {
                    all(&|text| ("1678".."2262").contains(&text))
                }
                Date(Some(spelt)) if fitting.contains(&Date(None)) && spelt.name == "%Y-%m-%d" => {
                    true
                }
                Timestamp(Some(spelt))
                    if fitting
                        .iter()
                        .any(|day| matches!(day, Date(Some(day)) if day.name == spelt.name)) =>
                {
                    true
                }
                Timestamp(Some(_))
                    if fitting.contains(&Timestamp(None)) && !fitting.contains(&Nothing) =>
                {
                    false
                }
                _ => all(&|text| reading.fits(text)),
            };
            fitting.extend(fits.then(|| reading.clone()));
        }
        Self { readings: fitting, example: texts.flatten().next().map(String::from) }
    }

    /// Keeps the readings that also fit the values that `other` saw.
    pub fn merge(&mut self, other: Self) {
        self.readings.retain(|reading| other.readings.contains(reading));
        self.example = self.example.take().or(other.example);
    }

    /// The first reading that gives this type.
    pub fn giving(&self, wanted: &DataType) -> Option<Reading> {
        self.readings.iter().find(|reading| reading.data_type() == *wanted).cloned()
    }

    pub fn choose(&self, column: &str, file: &Layout, options: &CsvOptions) -> Result<Reading> {
        use Reading::*;
        let (path, example) = (file.path.display(), self.example.as_deref().unwrap_or_default());
        // Semicolons go with decimal commas, and other delimiters with points.
        let is_unusual = |comma: bool| comma != (file.dialect.delimiter == b';');
        match &self.readings[..] {
            [Date(Some(first)), Date(Some(second)), ..]
            | [Timestamp(Some(first)), Timestamp(Some(second)), ..] => {
                let (first, second) = (&first.name, &second.name);
                plan_err!(
                    "in {path}, column {column} has dates such as {example}, which may be day first or month first; say which with read_csv(path, dateformat = '{first}') or '{second}'"
                )
            }
            [Double { comma }, GroupedInteger(_), ..] if is_unusual(*comma) => {
                let mark = if *comma { ',' } else { '.' };
                plan_err!(
                    "in {path}, column {column} has numbers such as 1{mark}234, which may be fractions or thousands; say which with read_csv(path, decimal_separator = '{mark}') or thousands = '{mark}'"
                )
            }
            // With no fraction to show that it is a number, `101,102` may be a list or a code.
            [GroupedInteger(_), ..] if options.thousands.is_none() => Ok(Text),
            readings => Ok(readings.first().cloned().unwrap_or(Text)),
        }
    }
}
