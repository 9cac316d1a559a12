//! A dictionary-encoded column's codes, read for just the rows that are still wanted.

use std::ops::Range;

use bytes::Bytes;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};

use super::runs::Runs;
use super::window::Window;

/// With fewer than one row in this many wanted, reading each alone beats unpacking them all.
const SPARSE: usize = 6;

pub(super) struct Codes {
    pages: Box<dyn PageReader>,
    is_optional: bool,
    /// The dictionary's length, which stands for NULL.
    null: u32,
    page: Option<CodePage>,
    next_row: usize,
    /// A code for each row of the window; only the wanted rows' mean anything.
    pub of_window: Vec<u32>,
    pub has_nulls: bool,
}

struct CodePage {
    rows: Range<usize>,
    codes: Runs,
    gaps: Option<Gaps>,
}

/// Which of a page's rows have a value, and how far that has been counted.
struct Gaps {
    levels: Runs,
    rows_passed: usize,
    values_passed: usize,
}

impl Codes {
    /// `pages` follow a dictionary of `length` values.
    pub fn new(pages: Box<dyn PageReader>, length: u32, is_optional: bool) -> Self {
        let of_window = Vec::new();
        Self {
            pages,
            is_optional,
            null: length,
            page: None,
            next_row: 0,
            of_window,
            has_nulls: false,
        }
    }

    /// Reads a window after the last. False if the writer gave up on the dictionary within it.
    pub fn read(&mut self, window: &Window) -> Result<bool> {
        let first = window.rows.start;
        self.of_window.resize(window.rows.len(), 0);
        self.has_nulls = false;
        let (mut wanted, mut done) = (window.wanted.as_deref(), 0);
        loop {
            let next = wanted.map_or(Some(done), |wanted| Some(*wanted.first()? as usize));
            let Some(start) = next.filter(|&start| start < window.rows.len()) else {
                return Ok(true);
            };
            let Some(mut page) = self.page_with(first + start)? else { return Ok(false) };
            done = page.rows.end.min(window.rows.end) - first;
            let here = wanted.as_mut().and_then(|wanted| {
                wanted.split_off(..wanted.partition_point(|&row| (row as usize) < done))
            });
            let (position, out) =
                (first + start - page.rows.start, &mut self.of_window[start..done]);
            let null = self.null;
            let is_sound = match (&mut page.gaps, here) {
                (Some(gaps), _) => {
                    self.has_nulls = true;
                    gaps.read(&mut page.codes, position, out, null)?
                }
                (None, Some(few)) if few.len() * SPARSE < out.len() => {
                    let mut greatest = 0;
                    for at in few.iter().map(|&row| row as usize - start) {
                        out[at] = page.codes.get(position + at)?;
                        greatest = greatest.max(out[at]);
                    }
                    greatest < null
                }
                (None, _) => page.codes.read(position, out).map(|()| are_below(out, null))?,
            };
            if !is_sound {
                return exec_err!("a page refers past the end of its dictionary");
            }
            self.page = Some(page);
        }
    }

    fn page_with(&mut self, row: usize) -> Result<Option<CodePage>> {
        if let Some(page) = self.page.take().filter(|page| page.rows.contains(&row)) {
            return Ok(Some(page));
        }
        let (page, rows) = loop {
            let page = self.pages.get_next_page()?;
            let page = page.ok_or_else(|| exec_datafusion_err!("a column ends before its rows"))?;
            let rows = self.next_row..self.next_row + page.num_values() as usize;
            self.next_row = rows.end;
            if rows.end > row || !page.is_data_page() {
                break (page, rows);
            }
        };
        let Some((levels, codes)) = self.parts_of(page) else {
            return Ok(None);
        };
        let mut levels = Runs::new(levels, 1)?;
        let has_gaps = self.is_optional && !levels.starts_with(1, rows.len())?;
        let width = codes.first().copied().unwrap_or(0);
        Ok(Some(CodePage {
            rows,
            codes: Runs::new(codes.slice(codes.len().min(1)..), width)?,
            gaps: has_gaps.then_some(Gaps { levels, rows_passed: 0, values_passed: 0 }),
        }))
    }

    /// A page's definition levels and its codes, if it is laid out as nearly all are.
    fn parts_of(&self, page: Page) -> Option<(Bytes, Bytes)> {
        if !matches!(page.encoding(), Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY) {
            return None;
        }
        let (buf, levels) = match page {
            Page::DataPage { buf, .. } if !self.is_optional => (buf, 0..0),
            Page::DataPage { buf, def_level_encoding: Encoding::RLE, .. } => {
                let length = u32::from_le_bytes(*buf.first_chunk()?) as usize;
                (buf, 4..4 + length)
            }
            Page::DataPageV2 { buf, rep_levels_byte_len: 0, def_levels_byte_len, .. } => {
                (buf, 0..def_levels_byte_len as usize)
            }
            _ => return None,
        };
        (levels.end <= buf.len()).then(|| (buf.slice(levels.clone()), buf.slice(levels.end..)))
    }
}

impl Gaps {
    /// Fills `out` from the page's row `position` on, and says whether each code was below `null`.
    fn read(
        &mut self,
        codes: &mut Runs,
        position: usize,
        out: &mut [u32],
        null: u32,
    ) -> Result<bool> {
        let mut unwanted = [0; 1024];
        while self.rows_passed < position {
            let count = unwanted.len().min(position - self.rows_passed);
            self.pass(&mut unwanted[..count])?;
        }
        let first = self.values_passed;
        self.pass(out)?;
        let mut present = vec![null; self.values_passed - first + 1];
        codes.read(first, &mut present[..self.values_passed - first])?;
        let mut next = 0;
        for slot in out {
            let has_value = *slot != 0;
            *slot = if has_value { present[next] } else { null };
            next += usize::from(has_value);
        }
        Ok(are_below(&present[..next], null))
    }

    fn pass(&mut self, levels: &mut [u32]) -> Result<()> {
        self.levels.read(self.rows_passed, levels)?;
        self.rows_passed += levels.len();
        self.values_passed += levels.iter().filter(|&&level| level != 0).count();
        Ok(())
    }
}

/// Without an early exit, which would keep it from being vectorized.
fn are_below(codes: &[u32], limit: u32) -> bool {
    codes.iter().fold(true, |so_far, &code| so_far & (code < limit))
}
