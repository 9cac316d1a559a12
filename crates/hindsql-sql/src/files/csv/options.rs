//! The options of `read_csv`, under DuckDB's names.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::plan_err;
use datafusion::error::Result;
use hindsql_store::same_name;

use crate::files::{Options, TARGET};

/// `None` leaves a thing to be found from the file.
#[derive(Debug, Default)]
pub(super) struct CsvOptions {
    pub delimiter: Option<u8>,
    pub quote: Option<Option<u8>>,
    pub escape: Option<u8>,
    pub header: Option<bool>,
    pub skip: Option<usize>,
    pub nulls: Vec<String>,
    pub all_text: bool,
    pub decimal_comma: Option<bool>,
    pub thousands: Option<u8>,
    pub date_format: Option<String>,
    pub timestamp_format: Option<String>,
    /// For the first columns.
    pub names: Vec<String>,
    /// Whether `names` are for all of them.
    pub names_all: bool,
    /// By name, or else by position.
    pub types: Vec<(Option<String>, DataType)>,
    /// Whether `types` say only how to read the text, which an `INSERT` then casts.
    pub leaves_casts: bool,
    pub pads_rows: bool,
    pub skips_bad_rows: bool,
    pub keeps_blank_rows: bool,
}

impl CsvOptions {
    pub fn new(given: &mut Options) -> Result<Self> {
        let columns = given.types(&["columns"])?;
        let mut options = Self {
            delimiter: given.delimiter()?,
            quote: given.character(&["quote"])?,
            escape: given.character(&["escape"])?.flatten(),
            header: given.flag(&["header"])?,
            skip: given.parsed(&["skip"], "a number of lines", |lines| lines.parse().ok())?,
            nulls: given.list(&["nullstr", "null"])?.unwrap_or_default(),
            all_text: given.flag(&["all_varchar"])? == Some(true),
            decimal_comma: given.parsed(&["decimal_separator"], "'.' or ','", |mark| {
                [".", ","].contains(&mark).then(|| mark == ",")
            })?,
            thousands: given.character(&["thousands"])?.flatten(),
            date_format: given.text(&["dateformat", "date_format"])?,
            timestamp_format: given.text(&["timestampformat", "timestamp_format"])?,
            names: given.list(&["names", "column_names"])?.unwrap_or_default(),
            names_all: !columns.is_empty(),
            types: given.types(&["types", "dtypes", "column_types"])?,
            leaves_casts: false,
            keeps_blank_rows: given.flag(&["skip_blank_rows"])? == Some(false),
            pads_rows: given.flag(&["null_padding"])? == Some(true),
            skips_bad_rows: given.flag(&["ignore_errors"])? == Some(true),
        };
        if options.names_all {
            if !options.names.is_empty()
                || !options.types.is_empty()
                || columns.iter().any(|(name, _)| name.is_none())
            {
                return plan_err!(
                    "columns takes names and types, as in {{'id': 'BIGINT'}}, in place of the options names and types"
                );
            }
            options.names = columns.iter().filter_map(|(name, _)| name.clone()).collect();
            options.types = columns;
        }
        let target = given.types(&[TARGET])?;
        if !target.is_empty() && options.names.is_empty() && options.types.is_empty() {
            options.names = target.iter().filter_map(|(name, _)| name.clone()).collect();
            (options.types, options.names_all, options.leaves_casts) = (target, true, true);
        }
        if options.thousands == Some(b'.') {
            options.decimal_comma.get_or_insert(true);
        }
        if options.thousands == Some(if options.decimal_comma == Some(true) { b',' } else { b'.' })
        {
            return plan_err!("thousands and decimal_separator must differ");
        }
        if given.flag(&["auto_detect"])? == Some(false) {
            (options.delimiter, options.header) =
                (options.delimiter.or(Some(b',')), options.header.or(Some(false)));
        }
        given.hints(&[
            "sample_size",
            "parallel",
            "max_line_size",
            "maximum_line_size",
            "buffer_size",
        ]);
        Ok(options)
    }

    /// The type given for the column of this position and name.
    pub fn type_of(&self, position: usize, column: &str) -> Option<&DataType> {
        let is_for_it = |(at, (name, _)): &(usize, &(Option<String>, DataType))| {
            name.as_ref().map_or(*at == position, |name| same_name(name, column))
        };
        self.types.iter().enumerate().find(is_for_it).map(|(_, (_, given))| given)
    }
}
