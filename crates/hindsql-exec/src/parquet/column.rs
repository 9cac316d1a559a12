//! One of the table's columns in one row group, read a window at a time and only when asked.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use hindsql_store::types::cast_by_name;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::basic::Encoding;
use parquet::column::page::Page;

use super::chunk::{Chunk, next_values};
use super::codes::Codes;
use super::dictionary::Dictionary;
use super::window::Window;

/// Across a longer gap, starting a decoder afresh is quicker than running it through.
const WINDOWS_DECODED_IN_VAIN: usize = 3;

pub(super) enum Column {
    Constant(ScalarValue),
    Stored(Box<Stored>),
}

pub(super) struct Stored {
    chunk: Chunk,
    data_type: DataType,
    window_rows: usize,
    /// The first row of the window that `state` holds.
    held: Option<usize>,
    state: State,
}

enum State {
    Unopened,
    Coded { dictionary: Dictionary, codes: Box<Codes> },
    Decoded { decoder: ParquetRecordBatchReader, values: ArrayRef },
}

impl Column {
    /// Every window but the last must have `window_rows` rows.
    pub fn stored(chunk: Chunk, data_type: DataType, window_rows: usize) -> Self {
        let state = State::Unopened;
        Self::Stored(Box::new(Stored { chunk, data_type, window_rows, held: None, state }))
    }

    /// Its dictionary and the window's codes, if it is kept that way.
    pub fn coded(&mut self, window: &Window) -> Result<Option<(&mut Dictionary, &[u32])>> {
        let Self::Stored(stored) = self else { return Ok(None) };
        stored.read(window)?;
        Ok(match &mut stored.state {
            State::Coded { dictionary, codes } => Some((dictionary, &codes.of_window)),
            _ => None,
        })
    }

    /// The values of a `part` of the window's wanted rows.
    pub fn values(&mut self, window: &Window, part: Range<usize>) -> Result<ArrayRef> {
        let stored = match self {
            Self::Constant(value) => return value.to_array_of_size(part.len()),
            Self::Stored(stored) => stored,
        };
        stored.read(window)?;
        let rows = window.wanted.as_ref().map(|wanted| &wanted[part.clone()]);
        Ok(match (&mut stored.state, rows) {
            (State::Coded { dictionary, codes }, rows) => {
                let all = &codes.of_window;
                let chosen: Vec<_> = match rows {
                    Some(rows) => rows.iter().map(|&row| all[row as usize]).collect(),
                    None => all[part].to_vec(),
                };
                let is_known = |at: usize| (chosen[at] as usize) < dictionary.length();
                let nulls =
                    codes.has_nulls.then(|| BooleanBuffer::collect_bool(chosen.len(), is_known));
                let spanned = window.rows.len() * chosen.len() / window.count();
                let share = spanned as f64 / stored.chunk.rows() as f64;
                dictionary.take(&UInt32Array::new(chosen.into(), nulls.map(Into::into)), share)?
            }
            (State::Decoded { values, .. }, Some(rows)) => {
                take(values, &UInt32Array::from(rows.to_vec()), None)?
            }
            (State::Decoded { values, .. }, None) => values.slice(part.start, part.len()),
            (State::Unopened, _) => return datafusion::common::internal_err!("an unread column"),
        })
    }
}

impl Stored {
    fn read(&mut self, window: &Window) -> Result<()> {
        let Range { start, end } = window.rows;
        let earlier = self.held.replace(start);
        if earlier == Some(start) {
            return Ok(());
        }
        if earlier.is_none() {
            self.state = self.open_dictionary()?.unwrap_or(State::Unopened);
        }
        if let State::Coded { codes, .. } = &mut self.state
            && codes.read(window)?
        {
            return Ok(());
        }
        let missed = earlier.map_or(0, |earlier| (start - earlier) / self.window_rows - 1);
        let mut decoder = match std::mem::replace(&mut self.state, State::Unopened) {
            State::Decoded { mut decoder, .. } if missed <= WINDOWS_DECODED_IN_VAIN => {
                (0..missed)
                    .try_for_each(|_| next_values(&mut decoder, self.window_rows).map(drop))?;
                decoder
            }
            _ => self.chunk.values(&self.data_type, start, self.window_rows)?,
        };
        let values = cast_by_name(&next_values(&mut decoder, end - start)?, &self.data_type)?;
        self.state = State::Decoded { decoder, values };
        Ok(())
    }

    fn open_dictionary(&self) -> Result<Option<State>> {
        let is_code = |each| matches!(each, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY);
        let Some(leaf) = self.chunk.flat().filter(|leaf| match leaf.page_encoding_stats_mask() {
            Some(of_pages) => of_pages.encodings().all(is_code),
            None => leaf.encodings().any(is_code),
        }) else {
            return Ok(None);
        };
        let mut pages = self.chunk.pages(leaf)?;
        let Some(Page::DictionaryPage { buf, num_values, .. }) = pages.get_next_page()? else {
            return Ok(None);
        };
        let dictionary =
            Dictionary::new(self.chunk.clone(), self.data_type.clone(), buf, num_values);
        let codes = Codes::new(pages, num_values, leaf.column_descr().max_def_level() > 0);
        Ok(Some(State::Coded { dictionary, codes: Box::new(codes) }))
    }
}
