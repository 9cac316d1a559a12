//! A stretch of a row group, and which of its rows have met the conditions so far.

use std::ops::Range;

use datafusion::arrow::buffer::BooleanBuffer;

#[derive(Debug, Default)]
pub(super) struct Window {
    pub rows: Range<usize>,
    /// Ascending, and counted from the window's start. `None` is every row.
    pub wanted: Option<Vec<u32>>,
}

impl Window {
    pub fn count(&self) -> usize {
        self.wanted.as_ref().map_or(self.rows.len(), Vec::len)
    }

    /// Keeps the wanted rows whose bit is set in `passes`, which has a bit for each of them.
    pub fn keep(&mut self, passes: &BooleanBuffer) {
        let count = passes.count_set_bits();
        if count == passes.len() {
            return;
        }
        let mut kept = Vec::with_capacity(count);
        kept.extend(passes.set_indices_u32());
        if let Some(wanted) = &self.wanted {
            kept.iter_mut().for_each(|row| *row = wanted[*row as usize]);
        }
        self.wanted = Some(kept);
    }

    /// Keeps the wanted rows whose code `passes`. Nothing branches on a row, since no guess is good.
    pub fn keep_codes(&mut self, codes: &[u32], passes: &[bool]) {
        let mut count = 0;
        let mut kept = match self.wanted.take() {
            Some(mut wanted) => {
                for at in 0..wanted.len() {
                    let row = wanted[at];
                    wanted[count] = row;
                    count += usize::from(passes[codes[row as usize] as usize]);
                }
                wanted
            }
            None => {
                let mut kept = vec![0; codes.len()];
                for (row, &code) in codes.iter().enumerate() {
                    kept[count] = row as u32;
                    count += usize::from(passes[code as usize]);
                }
                kept
            }
        };
        kept.truncate(count);
        self.wanted = (count < self.rows.len()).then_some(kept);
    }
}
