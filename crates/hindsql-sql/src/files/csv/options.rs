//! The options of `read_csv`, under DuckDB's names.

use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use encoding_rs::Encoding;
use hindsql_store::suggest;

use crate::files::parse_delimiter;

const NAMES: [&str; 9] = [
    "delim",
    "header",
    "skip",
    "encoding",
    "nullstr",
    "all_varchar",
    "decimal_separator",
    "dateformat",
    "timestampformat",
];

/// `None` leaves a thing to be found from the file.
#[derive(Debug, Default)]
pub(super) struct Options {
    pub delimiter: Option<u8>,
    pub header: Option<bool>,
    pub skip: Option<usize>,
    pub encoding: Option<&'static Encoding>,
    pub null: String,
    pub all_text: bool,
    pub decimal_comma: Option<bool>,
    pub date_format: Option<String>,
    pub timestamp_format: Option<String>,
}

impl Options {
    pub fn new(given: &[(String, String)]) -> Result<Self> {
        let mut options = Self::default();
        for (name, value) in given {
            let invalid = |takes: &str| plan_datafusion_err!("{name} takes {takes}, not '{value}'");
            match name.as_str() {
                "delim" | "sep" | "delimiter" => options.delimiter = Some(parse_delimiter(value)?),
                "header" => options.header = Some(crate::flag(name, value)?),
                "skip" => {
                    options.skip = Some(value.parse().map_err(|_| invalid("a number of lines"))?)
                }
                "encoding" => {
                    let encoding =
                        Encoding::for_label(value.replace("latin-1", "latin1").as_bytes());
                    options.encoding =
                        Some(encoding.ok_or_else(|| {
                            invalid("a name such as 'windows-1252' or 'shift_jis'")
                        })?);
                }
                "nullstr" => options.null.clone_from(value),
                "all_varchar" => options.all_text = crate::flag(name, value)?,
                "decimal_separator" if value == "." || value == "," => {
                    options.decimal_comma = Some(value == ",")
                }
                "decimal_separator" => return Err(invalid("'.' or ','")),
                "dateformat" => options.date_format = Some(value.clone()),
                "timestampformat" => options.timestamp_format = Some(value.clone()),
                _ => return plan_err!("read_csv has no option {name}; {}", suggest(name, NAMES)),
            }
        }
        Ok(options)
    }
}
