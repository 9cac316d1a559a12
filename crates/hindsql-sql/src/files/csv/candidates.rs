//! Choosing a CSV column's type: the first reading that fits every value. Where two spellings of a
//! date fit, as with 03/04/2026 throughout, it is an error.

use std::borrow::Cow;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use datafusion::common::plan_err;
use datafusion::error::Result;

use super::options::CsvOptions;
use crate::files::values::{EXACT_DIGITS, Reading, Spelling, trimmed};
use crate::functions::TimeFormat;

const DATES: [&str; 13] = [
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d.%m.%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%d-%B-%y",
    "%B %d, %Y",
    "%Y-%m-%d",
];
const CLOCKS: [&str; 4] = ["%H:%M:%S.%f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

pub(super) fn spelling(format: &str) -> Result<Spelling> {
    Ok(Arc::new((TimeFormat::for_reading(format)?, format.to_owned())))
}

/// The readings to try, the most exact first.
pub(super) fn readings(options: &CsvOptions, delimiter: u8) -> Result<Arc<[Reading]>> {
    use Reading::*;
    let mut readings = vec![Nothing, Boolean, Integer];
    readings.extend((options.decimal_comma != Some(true)).then_some(Double { comma: false }));
    readings.extend(
        options.decimal_comma.unwrap_or(delimiter == b';').then_some(Double { comma: true }),
    );
    let iso = [Date(None), Timestamp(None), FineTimestamp, Instant];
    let is_given = options.date_format.is_some() || options.timestamp_format.is_some();
    readings.extend(iso.iter().filter(|_| !is_given).cloned());
    let dates = options.date_format.as_deref().map_or(DATES.to_vec(), |given| vec![given]);
    let times: Vec<_> = match &options.timestamp_format {
        Some(given) => vec![given.clone()],
        None => {
            dates.iter().flat_map(|date| CLOCKS.map(|clock| format!("{date} {clock}"))).collect()
        }
    };
    for date in dates {
        readings.push(Date(Some(spelling(date)?)));
    }
    for time in times {
        readings.push(Timestamp(Some(spelling(&time)?)));
    }
    readings.extend(iso.into_iter().filter(|_| is_given));
    readings.retain(|_| !options.all_text);
    Ok(readings.into())
}

/// Whether `text` reads as a number or a time, as no column's name does.
pub(super) fn is_typed(text: &str) -> bool {
    static USUAL: LazyLock<Arc<[Reading]>> =
        LazyLock::new(|| readings(&CsvOptions::default(), b';').unwrap_or_default());
    text.contains(|character: char| character.is_ascii_digit())
        && USUAL.iter().any(|reading| reading.fits(text.trim()))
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
                Timestamp(None) if fitting.contains(&Date(None)) => true,
                FineTimestamp if fitting.contains(&Timestamp(None)) => {
                    all(&|text| ("1678".."2262").contains(&text))
                }
                Date(Some(spelt)) if fitting.contains(&Date(None)) && spelt.1 == "%Y-%m-%d" => true,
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

    pub fn choose(&self, column: &str, file: &Path) -> Result<Reading> {
        use Reading::*;
        match (&self.readings[..], &self.example) {
            (
                [Date(Some(first)), Date(Some(second)), ..]
                | [Timestamp(Some(first)), Timestamp(Some(second)), ..],
                Some(example),
            ) => {
                let [first, second] =
                    [first, second].map(|spelt| spelt.1.split(' ').next().unwrap_or_default());
                plan_err!(
                    "in {}, column {column} has dates such as {example}, which may be day first or month first; say which with read_csv(path, dateformat = '{first}') or '{second}'",
                    file.display()
                )
            }
            _ => Ok(self.readings.first().cloned().unwrap_or(Text)),
        }
    }
}
