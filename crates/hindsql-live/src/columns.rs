//! A server's columns in our types, and its rows on their way to becoming batches.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, StringViewBuilder};
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, TimeUnit};
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use hindsql_store::types::strict_cast;
use tokio::sync::mpsc::Sender;

const BATCH_ROWS: usize = 8192;
const BATCH_BYTES: usize = 32 << 20;

#[derive(Debug, Clone)]
pub(crate) struct Column {
    pub name: String,
    pub data_type: DataType,
    /// The SQL whose text is the value: for bytes, in hex.
    pub sql: String,
}

pub(crate) fn timestamp(is_zoned: bool) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, is_zoned.then(|| "UTC".into()))
}

/// The type of `numeric(12,2)` and the like, if ours can hold all its values.
pub(crate) fn decimal(declared: &str) -> Option<DataType> {
    let (precision, scale) = declared.split(['(', ')']).nth(1)?.split_once(',')?;
    let (precision, scale): (u8, u8) = (precision.parse().ok()?, scale.parse().ok()?);
    (scale <= precision && precision <= DECIMAL128_MAX_PRECISION)
        .then(|| DataType::Decimal128(precision, scale.cast_signed()))
}

impl Column {
    pub fn parse(&self, texts: &ArrayRef) -> Result<ArrayRef> {
        let values = match self.data_type {
            DataType::BinaryView => {
                let bytes =
                    texts.as_string_view().iter().map(|text| text.map(hex::decode).transpose());
                let bytes = bytes.collect::<Result<BinaryViewArray, _>>();
                bytes
                    .map(|bytes| Arc::new(bytes) as _)
                    .map_err(|cause| exec_datafusion_err!("{cause}"))
            }
            _ => strict_cast(texts, &self.data_type),
        };
        values.map_err(|cause| {
            exec_datafusion_err!(
                "column {} holds a value that its type here cannot ({}); convert it in a view on the server",
                self.name,
                cause.message()
            )
        })
    }
}

/// Gathers rows, and passes them on in columns.
pub(crate) struct Texts {
    columns: Vec<StringViewBuilder>,
    size: (usize, usize),
    output: Sender<Result<Vec<ArrayRef>>>,
}

impl Texts {
    pub fn new(width: usize, output: Sender<Result<Vec<ArrayRef>>>) -> Self {
        Self {
            columns: (0..width).map(|_| StringViewBuilder::new()).collect(),
            size: (0, 0),
            output,
        }
    }

    /// Adds a row, and says whether it is time to flush.
    pub fn push<'a>(&mut self, value: impl Fn(usize) -> Result<Option<&'a str>>) -> Result<bool> {
        for (at, column) in self.columns.iter_mut().enumerate() {
            let text = value(at)?;
            self.size.1 += text.map_or(0, str::len);
            column.append_option(text);
        }
        self.size.0 += 1;
        Ok(self.size.0 >= BATCH_ROWS || self.size.1 >= BATCH_BYTES)
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.size = (0, 0);
        let arrays: Vec<ArrayRef> =
            self.columns.iter_mut().map(|column| Arc::new(column.finish()) as _).collect();
        match arrays[0].is_empty() {
            true => Ok(()),
            false => self
                .output
                .send(Ok(arrays))
                .await
                .map_err(|_| exec_datafusion_err!("the scan has ended")),
        }
    }
}
