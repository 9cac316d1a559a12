//! The pages of one sorted file: which keys each covers, and its keys and versions once decoded.
//!
//! A stream of batches asks for the same pages again and again, so they are kept, up to a limit for
//! the whole process. A file gives its share back when no state holds it any more.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::ArrayRef;
use datafusion::error::Result;

use super::page::{Page, TABLE_BYTES};
use super::{PAGE_ROWS, SortKey, marks};
use crate::keys::{Comparable, Derived};
use crate::{FileReader, Rows, memory};

static KEPT_BYTES: AtomicUsize = AtomicUsize::new(0);

/// What to decode of a page.
#[derive(Clone, Copy)]
pub(super) enum Lane {
    Keys,
    Versions,
}

#[derive(Debug)]
pub(crate) struct Pages {
    /// The first key of each page, and then the file's last.
    pub(super) marks: Comparable,
    pub(super) mark_parts: Vec<ArrayRef>,
    rows: u32,
    kept: Vec<[OnceLock<Arc<Page>>; 2]>,
    kept_bytes: AtomicUsize,
}

impl Pages {
    pub(super) fn of(key: &SortKey, reader: &FileReader) -> Result<Arc<Self>> {
        let known = &reader.file().parsed.pages;
        if let Some(pages) = known.get() {
            return Ok(Arc::clone(pages));
        }
        let mark_parts = marks::read(key, reader);
        let mark_parts = mark_parts.ok_or_else(|| reader.damaged("its index of keys is wrong"))?;
        let marks = Comparable::new(&mark_parts)?;
        let kept = (1..marks.rows()).map(|_| Default::default()).collect();
        let rows = reader.file().stored_rows() as u32;
        let pages = Self { marks, mark_parts, rows, kept, kept_bytes: AtomicUsize::new(0) };
        Ok(Arc::clone(known.get_or_init(|| Arc::new(pages))))
    }

    pub(super) fn count(&self) -> usize {
        self.kept.len()
    }

    /// The positions in the file of these pages.
    pub(super) fn rows(&self, pages: Range<usize>) -> Range<u32> {
        let start = |page: usize| ((page * PAGE_ROWS) as u32).min(self.rows);
        start(pages.start)..start(pages.end)
    }

    /// The page that would hold `row` of `keys`, which is no earlier than the page `from`.
    pub(super) fn holding(&self, from: usize, keys: &Comparable, row: usize) -> usize {
        let next = self.marks.seek(from..self.count(), keys, row);
        let starts_it = next < self.count() && self.marks.is_same(next, keys, row);
        if starts_it { next } else { next.saturating_sub(1) }
    }

    /// `derived` for every stored row of each of `pages`, which ascend.
    pub(super) async fn decode(
        &self,
        (key, reader): (&SortKey, &FileReader),
        (lane, derived): (Lane, &Derived),
        pages: &[usize],
    ) -> Result<Vec<Arc<Page>>> {
        let slot = |page: usize| &self.kept[page][lane as usize];
        let mut decoded: Vec<_> = pages.iter().map(|&page| slot(page).get().cloned()).collect();
        let missing: Vec<_> = (0..pages.len()).filter(|&at| decoded[at].is_none()).collect();
        let rows_of = |at: &usize| self.rows(pages[*at]..pages[*at] + 1);
        let group_of = |at: &usize| reader.group_of(rows_of(at).start);
        for together in missing.chunk_by(|a, b| group_of(a) == group_of(b)) {
            let ranges: Vec<_> = together.iter().map(rows_of).collect();
            let (group, rows) = (group_of(&together[0]), Rows::Within(&ranges));
            let batches = reader.read(group, derived.inputs(), rows, PAGE_ROWS).await?;
            for (&at, batch) in together.iter().zip(batches) {
                let arrays = derived.evaluate(&batch?)?;
                let page = Arc::new(Page::new(Comparable::new(&arrays)?));
                let bytes = memory::used_bytes(&arrays).max(PAGE_ROWS * 8 * arrays.len());
                let bytes = bytes
                    + if arrays.len() == 1 && page.values.ranks().is_some() {
                        0
                    } else {
                        TABLE_BYTES
                    };
                if KEPT_BYTES.load(Relaxed) + bytes <= key.cache_bytes()
                    && slot(pages[at]).set(Arc::clone(&page)).is_ok()
                {
                    KEPT_BYTES.fetch_add(bytes, Relaxed);
                    self.kept_bytes.fetch_add(bytes, Relaxed);
                }
                decoded[at] = Some(page).filter(|page| page.values.rows() == rows_of(&at).len());
            }
        }
        let decoded = decoded.into_iter().collect::<Option<_>>();
        decoded.ok_or_else(|| reader.damaged("its pages are not where its index says"))
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        KEPT_BYTES.fetch_sub(*self.kept_bytes.get_mut(), Relaxed);
    }
}
