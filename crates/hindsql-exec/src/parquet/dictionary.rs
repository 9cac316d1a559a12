//! A dictionary page, decoded when enough of it is wanted.

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use hindsql_store::types::cast_by_name;
use parquet::basic::Type;

use super::chunk::Chunk;

/// Decoding a value alone costs about as much as decoding this many with the rest.
const PICKING_COST: usize = 3;
/// And starting a decoder, this many.
const STARTING_COST: usize = 4096;

pub(super) struct Dictionary {
    chunk: Chunk,
    data_type: DataType,
    page: Bytes,
    length: u32,
    values: Option<ArrayRef>,
}

impl Dictionary {
    pub fn new(chunk: Chunk, data_type: DataType, page: Bytes, length: u32) -> Self {
        Self { chunk, data_type, page, length, values: None }
    }

    pub fn length(&self) -> usize {
        self.length as usize
    }

    pub fn values(&mut self) -> Result<&ArrayRef> {
        let values =
            self.values.take().map_or_else(|| self.decode(self.page.clone(), self.length), Ok)?;
        Ok(self.values.insert(values))
    }

    /// The values of `codes`, which are about `share` of all that will be asked for.
    pub fn take(&mut self, codes: &UInt32Array, share: f64) -> Result<ArrayRef> {
        let are_few =
            ((codes.len() * PICKING_COST + STARTING_COST) as f64) < self.length() as f64 * share;
        let picked = match self.chunk.flat().map(|leaf| leaf.column_type()) {
            _ if !are_few || self.values.is_some() || codes.null_count() > 0 => None,
            Some(Type::INT32 | Type::FLOAT) => self.pick::<4>(codes),
            Some(Type::INT64 | Type::DOUBLE) => self.pick::<8>(codes),
            _ => None,
        };
        match picked {
            Some(page) => self.decode(page, codes.len() as u32),
            None => Ok(take(self.values()?, codes, None)?),
        }
    }

    /// A page of just the values of `codes`.
    fn pick<const WIDTH: usize>(&self, codes: &UInt32Array) -> Option<Bytes> {
        let all = self.page.as_chunks::<WIDTH>().0.get(..self.length())?;
        let picked: Vec<_> = codes.values().iter().map(|&code| all[code as usize]).collect();
        Some(picked.into_flattened().into())
    }

    fn decode(&self, page: Bytes, length: u32) -> Result<ArrayRef> {
        cast_by_name(&self.chunk.dictionary(page, length)?, &self.data_type)
    }
}
