//! Finding the live rows that have a sorted batch's keys.
//!
//! Files are searched largest run first, each for the keys not yet found. Two things are usually
//! known without reading: where a key is in a page of whole numbers that has no gaps, and that an
//! incoming version is at least the highest in a file.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use datafusion::error::Result;

use super::pages::Lane;
use super::{PAGE_ROWS, Pages, SortKey, Sorted};
use crate::keys::{Comparable, Derived};
use crate::zones::Zones;
use crate::{DataFile, FileReader, RowId, Table, TableState};

/// A stored row with an incoming row's key.
#[derive(Debug, Clone, Copy)]
pub struct Found {
    /// The incoming row.
    pub row: u32,
    /// The stored one.
    pub stored: RowId,
    /// Whether the stored one has the higher version.
    pub is_newer: bool,
}

/// Looks keys up in one version of a sorted table, its private files included.
#[derive(Debug)]
pub struct Finder {
    table: Table,
    key: Arc<SortKey>,
    files: Vec<(u32, Arc<DataFile>)>,
}

/// Where in a page of whole numbers a key would be, if they were evenly spread.
struct Spread {
    first: u64,
    /// From the page's first key to the next mark, in keys and in rows.
    keys: u64,
    rows: u64,
}

impl Spread {
    fn of(pages: &Pages, page: usize) -> Option<Self> {
        let marks = &pages.marks;
        let ranks = marks.ranks().filter(|_| marks.share_leading_columns(page, page + 1))?;
        // The last mark is a row of the page, not the one after it.
        let rows = pages.rows(page..page + 1).len() - usize::from(page + 1 == pages.count());
        let first = ranks.of(page);
        Some(Self { first, keys: ranks.of(page + 1) - first, rows: rows as u64 })
    }

    fn has_gaps(&self) -> bool {
        self.keys != self.rows
    }
}

impl Finder {
    /// A finder of the rows that are live in `state`.
    pub fn new(table: &Table, state: &TableState, key: Arc<SortKey>) -> Self {
        let mut run_rows = HashMap::<_, u64>::new();
        for file in &state.files {
            *run_rows.entry(file.run()).or_default() += file.live_rows();
        }
        let mut files: Vec<_> = (0..).zip(state.files.iter().cloned()).collect();
        files.sort_by_cached_key(|(_, file)| Reverse(run_rows[&file.run()]));
        Self { table: table.clone(), key, files }
    }

    /// The match of each of `incoming` that has one. Those in one file are together, and ascend.
    pub async fn find(&self, incoming: &Sorted) -> Result<Vec<Found>> {
        let leading = Comparable::new(&incoming.parts[..1])?;
        let versions = self.key.versions(&incoming.rows)?;
        let mut sought: Vec<u32> = (0..incoming.rows.num_rows() as u32).collect();
        let hashes = OnceLock::new();
        let mut found = Vec::with_capacity(sought.len());
        for (position, file) in &self.files {
            let bounds = logged_bounds(file, &self.key.key)?;
            if sought.is_empty()
                || bounds.is_some_and(|b| between(&leading, &sought, &b).is_empty())
            {
                continue;
            }
            let reader = FileReader::open(&self.table, file).await?;
            let pages = Pages::of(&self.key, &reader)?;
            let range = between(&incoming.keys, &sought, &pages.marks);
            let mut pairs = self
                .locate(&reader, &pages, (&incoming.keys, &hashes), &sought[range.clone()])
                .await?;
            reader.keep_live(&mut pairs);
            if pairs.is_empty() {
                continue;
            }

            strike_out(&mut sought, range, &pairs);

            let first = found.len();
            found.extend(pairs.into_iter().map(|(row, stored)| Found {
                row,
                stored: RowId { file: *position, row: stored },
                is_newer: false,
            }));
            if let Some(versions) = &versions {
                self.compare_versions(&reader, &pages, versions, &mut found[first..]).await?;
            }
        }
        Ok(found)
    }

    /// Each of `rows` whose key the file stores, with the position there.
    async fn locate(
        &self,
        reader: &FileReader,
        pages: &Pages,
        (keys, hashes): (&Comparable, &OnceLock<Vec<u64>>),
        mut rows: &[u32],
    ) -> Result<Vec<(u32, u32)>> {
        let (mut pairs, ranks) = (Vec::with_capacity(rows.len()), keys.ranks());
        let (mut visits, mut to_decode, mut page) = (Vec::new(), Vec::new(), 0);
        while let Some(&first) = rows.first() {
            page = pages.holding(page, keys, first as usize);
            let is_inside = |&row: &u32| {
                page + 1 == pages.count()
                    || keys.order(row as usize, &pages.marks, page + 1).is_lt()
            };
            let own;
            (own, rows) = rows.split_at(rows.partition_point(is_inside));
            let spread = Spread::of(pages, page).zip(ranks);
            if spread.as_ref().is_none_or(|(spread, _)| spread.has_gaps()) {
                to_decode.push(page);
            }
            visits.push((page, own, spread));
        }

        let lane = (Lane::Keys, &self.key.key);
        let mut decoded = pages.decode((&self.key, reader), lane, &to_decode).await?.into_iter();
        for (page, rows, spread) in visits {
            let start = (page * PAGE_ROWS) as u32;
            if let Some((spread, ranks)) = spread.as_ref().filter(|(spread, _)| !spread.has_gaps())
            {
                let place = |row: u32| start + (ranks.of(row as usize) - spread.first) as u32;
                pairs.extend(rows.iter().map(|&row| (row, place(row))));
                continue;
            }
            let Some(stored) = decoded.next() else { break };
            let found = |row, place: usize| pairs.push((row, start + place as u32));
            match spread {
                Some((spread, ranks)) => stored.find_by_rank(
                    (rows, ranks),
                    spread.rows as f64 / spread.keys as f64,
                    found,
                ),
                None => stored.find_by_hash(
                    rows,
                    (keys, hashes.get_or_init(|| keys.hashes())),
                    found,
                )?,
            }
        }
        Ok(pairs)
    }

    async fn compare_versions(
        &self,
        reader: &FileReader,
        pages: &Pages,
        incoming: &Comparable,
        found: &mut [Found],
    ) -> Result<()> {
        let (Some(version), Some(incoming)) = (&self.key.version, incoming.ranks()) else {
            return Ok(());
        };
        let bounds = logged_bounds(reader.file(), version)?;
        let highest = bounds.as_ref().and_then(Comparable::ranks).map_or(u64::MAX, |b| b.of(1));
        let mut doubtful: Vec<_> =
            found.iter_mut().filter(|found| incoming.of(found.row as usize) < highest).collect();
        let page_of = |found: &Found| found.stored.row as usize / PAGE_ROWS;
        let mut wanted: Vec<_> = doubtful.iter().map(|found| page_of(found)).collect();
        wanted.dedup();
        let decoded = pages.decode((&self.key, reader), (Lane::Versions, version), &wanted).await?;
        for (found, page) in doubtful.chunk_by_mut(|a, b| page_of(a) == page_of(b)).zip(decoded) {
            let stored = page.values.ranks().ok_or_else(|| reader.damaged("a version is NULL"))?;
            for found in found {
                let own = stored.of(found.stored.row as usize % PAGE_ROWS);
                found.is_newer = own > incoming.of(found.row as usize);
            }
        }
        Ok(())
    }
}

/// The least and the greatest that the first of `derived` can be in `file`, if the log says.
fn logged_bounds(file: &DataFile, derived: &Derived) -> Result<Option<Comparable>> {
    let zones = derived.leading_column().map(|field| Zones::of_file(file, field));
    let bounds = zones.and_then(|zones| zones.span_without_nulls());
    bounds.map(|bounds| Comparable::new(&[bounds])).transpose()
}

/// Removes the rows that `pairs` have found from `sought`, where all are within `range`.
fn strike_out(sought: &mut Vec<u32>, range: Range<usize>, pairs: &[(u32, u32)]) {
    let mut found = pairs.iter().map(|(row, _)| *row).peekable();
    sought.extract_if(range, |row| found.next_if_eq(row).is_some()).for_each(drop);
}

/// The stretch of `rows`, which ascend, whose keys lie from the first of `bounds` to the last.
fn between(keys: &Comparable, rows: &[u32], bounds: &Comparable) -> Range<usize> {
    let order = |row: &u32, bound: usize| keys.order(*row as usize, bounds, bound);
    rows.partition_point(|row| order(row, 0).is_lt())
        ..rows.partition_point(|row| order(row, bounds.rows() - 1).is_le())
}
