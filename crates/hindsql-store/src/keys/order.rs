//! The order of keys: column by column, by value, with NaN above every number and NULL last.
//!
//! Sorted files are stored in this order, so it can never change.

use std::cmp::Ordering;
use std::ops::Range;

use datafusion::arrow::array::{BinaryViewArray, MAX_INLINE_VIEW_LEN};

use super::Comparable;
use super::comparable::{Column, Values};

/// Fewer rows than this are sorted by comparing them.
const FEW_ROWS: usize = 12;
/// Sorting on this many bits more than it takes to number the rows leaves few ties.
const SPARE_BITS: u32 = 5;
const SIGN: u64 = 1 << 63;

/// The outcome of [`Comparable::sort`].
pub(crate) struct Order {
    /// The rows, ascending. Equal ones keep their order.
    pub rows: Vec<u32>,
    /// Each stretch of `rows` that holds one key several times.
    pub repeats: Vec<Range<usize>>,
}

/// Eight bytes of a key: the column, and how far into it. Depth 0 is whether it is NULL.
#[derive(Clone, Copy)]
struct Digit {
    column: usize,
    depth: usize,
}

impl Column {
    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline]
    fn order(&self, row: usize, other: &Self, other_row: usize) -> Ordering {
        if self.nulls.is_some() || other.nulls.is_some() {
            let (own, theirs) = (self.is_null(row), other.is_null(other_row));
            if own || theirs {
                return own.cmp(&theirs);
            }
        }
        match (&self.values, &other.values) {
            (Values::Words(a), Values::Words(b)) => {
                (a[row] ^ self.sign).cmp(&(b[other_row] ^ self.sign))
            }
            (Values::Wide(a), Values::Wide(b)) => a[row].cmp(&b[other_row]),
            (Values::Bytes(a), Values::Bytes(b)) => {
                // A view holds a short value whole, and the first four bytes of a long one.
                let views = [a.views()[row], b.views()[other_row]];
                if views.iter().all(|&view| view as u32 <= MAX_INLINE_VIEW_LEN) {
                    let [own, theirs] = views.map(BinaryViewArray::inline_key_fast);
                    return own.cmp(&theirs);
                }
                let [own, theirs] = views.map(|view| ((view >> 32) as u32).swap_bytes());
                own.cmp(&theirs).then_with(|| a.value(row).cmp(b.value(other_row)))
            }
            _ => Ordering::Equal,
        }
    }

    /// For rows that agree down to `depth`, numbers that order them there; `None` past the end.
    fn digits(&self, depth: usize, rows: &[u32]) -> Option<Vec<u64>> {
        let each = || rows.iter().map(|&row| row as usize);
        Some(match (&self.values, depth) {
            (_, 0) if self.nulls.is_none() => Vec::new(),
            (_, 0) => each().map(|row| self.is_null(row).into()).collect(),
            _ if self.is_null(rows[0] as usize) => return None,
            (Values::Words(words), 1) => each().map(|row| words[row] ^ self.sign).collect(),
            (Values::Wide(wide), 1) => each().map(|row| (wide[row] >> 64) as u64 ^ SIGN).collect(),
            (Values::Wide(wide), 2) => each().map(|row| wide[row] as u64).collect(),
            (Values::Bytes(bytes), _) => {
                let start = (depth - 1) * 7;
                if depth > 1 && bytes.value(rows[0] as usize).len() < start {
                    return None;
                }
                each().map(|row| seven_bytes(&bytes.value(row)[start..])).collect()
            }
            _ => return None,
        })
    }
}

/// The first seven bytes, and below them how many there are, so that a prefix comes first.
fn seven_bytes(bytes: &[u8]) -> u64 {
    if let Some(eight) = bytes.first_chunk() {
        return u64::from_be_bytes(*eight) & !0xFF | 7;
    }
    let mut padded = [0; 8];
    padded[..bytes.len()].copy_from_slice(bytes);
    u64::from_be_bytes(padded) | bytes.len() as u64
}

impl Comparable {
    /// How `row` compares with `other_row` of `other`.
    #[inline]
    pub fn order(&self, row: usize, other: &Self, other_row: usize) -> Ordering {
        let columns = self.columns.iter().zip(&other.columns);
        let mut orders = columns.map(|(own, theirs)| own.order(row, theirs, other_row));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// Whether `row` has the same values as `other_row` of `other`.
    pub fn is_same(&self, row: usize, other: &Self, other_row: usize) -> bool {
        self.order(row, other, other_row).is_eq()
    }

    /// The last column as unsigned numbers in the same order, unless it is text, wide or has NULLs.
    pub fn ranks(&self) -> Option<Ranks<'_>> {
        match self.columns.last()? {
            Column { values: Values::Words(words), nulls: None, sign } => {
                Some(Ranks { words, sign: *sign })
            }
            _ => None,
        }
    }

    /// Whether rows `a` and `b` can differ only in the last column.
    pub(crate) fn share_leading_columns(&self, a: usize, b: usize) -> bool {
        self.columns.iter().rev().skip(1).all(|column| column.order(a, column, b).is_eq())
    }

    /// The first of `rows`, which ascend, that is not below `other_row` of `other`.
    pub(crate) fn seek(&self, mut rows: Range<usize>, other: &Self, other_row: usize) -> usize {
        while !rows.is_empty() {
            let middle = rows.start.midpoint(rows.end);
            if self.order(middle, other, other_row).is_lt() {
                rows.start = middle + 1;
            } else {
                rows.end = middle;
            }
        }
        rows.start
    }

    /// Whether each row is above the one before.
    pub(crate) fn ascends(&self) -> bool {
        match self.ranks().filter(|_| self.columns.len() == 1) {
            Some(Ranks { words, sign }) => words.is_sorted_by(|a, b| a ^ sign < b ^ sign),
            None => (1..self.rows()).all(|row| self.order(row - 1, self, row).is_lt()),
        }
    }

    /// The rows, ascending. Equal ones keep their order.
    pub fn sorted_rows(&self) -> Vec<u32> {
        self.sort().rows
    }

    /// Sorts by the first digit, then each set of ties by the next, so that nearly all the work is
    /// on plain numbers.
    pub(crate) fn sort(&self) -> Order {
        let mut order = Order { rows: (0..self.rows() as u32).collect(), repeats: Vec::new() };
        let mut unsorted = vec![(0..self.rows(), Digit { column: 0, depth: 0 })];
        while let Some((range, digit)) = unsorted.pop() {
            let Some(column) = self.columns.get(digit.column) else {
                order.repeats.push(range);
                continue;
            };
            let rows = &mut order.rows[range.clone()];
            if rows.len() < FEW_ROWS {
                let compare = |a: &u32, b: &u32| self.order(*a as usize, self, *b as usize);
                rows.sort_by(compare);
                order.repeats.extend(ties(rows, range.start, |a, b| compare(a, b).is_eq()));
                continue;
            }
            let Some(mut digits) = column.digits(digit.depth, rows) else {
                unsorted.push((range, Digit { column: digit.column + 1, depth: 0 }));
                continue;
            };
            let deeper = Digit { depth: digit.depth + 1, ..digit };
            let (least, most) =
                digits.iter().fold((u64::MAX, 0), |(least, most), &d| (least.min(d), most.max(d)));
            if least >= most {
                unsorted.push((range, deeper));
                continue;
            }
            // The row shares a word with enough of the digit to part most rows; ties get the rest.
            let (row_bits, digit_bits) = (bits(self.rows() as u64), bits(most - least));
            let kept =
                digit_bits.min((bits(rows.len() as u64) + SPARE_BITS).min(u64::BITS - row_bits));
            let dropped = digit_bits - kept;
            for (digit, &row) in digits.iter_mut().zip(&*rows) {
                *digit = (*digit - least) >> dropped << row_bits | u64::from(row);
            }
            sort_by_bits(&mut digits, row_bits..row_bits + kept);
            for (row, digit) in rows.iter_mut().zip(&digits) {
                *row = (digit & ((1 << row_bits) - 1)) as u32;
            }
            let next = if dropped > 0 { digit } else { deeper };
            let tied = ties(&digits, range.start, |a, b| a >> row_bits == b >> row_bits);
            unsorted.extend(tied.map(|range| (range, next)));
        }
        order
    }
}

fn bits(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}

/// Sorts `words`, which differ only in `bits` and below, and ascend in what is below.
fn sort_by_bits(words: &mut Vec<u64>, bits: Range<u32>) {
    const WIDEST_PASS: u32 = 13;
    if words.len() < 256 {
        return words.sort_unstable();
    }
    let width = (bits.len() as u32).div_ceil((bits.len() as u32).div_ceil(WIDEST_PASS));
    let mut sorted = vec![0; words.len()];
    for shift in bits.step_by(width as usize) {
        let (mut places, mut next) = (vec![0_u32; 1 << width], 0);
        let bucket = |word: u64| (word >> shift) as usize & ((1 << width) - 1);
        words.iter().for_each(|&word| places[bucket(word)] += 1);
        places.iter_mut().for_each(|place| (*place, next) = (next, next + *place));
        for &word in &*words {
            let place = &mut places[bucket(word)];
            sorted[*place as usize] = word;
            *place += 1;
        }
        std::mem::swap(words, &mut sorted);
    }
}

/// The stretches of several `same` items, counted from `first`.
fn ties<T>(
    items: &[T],
    mut first: usize,
    same: impl FnMut(&T, &T) -> bool,
) -> impl Iterator<Item = Range<usize>> {
    let stretches = items.chunk_by(same).map(move |stretch| {
        first += stretch.len();
        first - stretch.len()..first
    });
    stretches.filter(|stretch| stretch.len() > 1)
}

/// See [`Comparable::ranks`].
#[derive(Debug, Clone, Copy)]
pub struct Ranks<'a> {
    words: &'a [u64],
    sign: u64,
}

impl Ranks<'_> {
    /// That of one row.
    #[inline]
    pub fn of(&self, row: usize) -> u64 {
        self.words[row] ^ self.sign
    }

    /// The first of these ascending rows that is not below `rank`, sought outwards from `guess`.
    pub(crate) fn seek_near(&self, guess: usize, rank: u64) -> usize {
        let is_below = |word: &u64| word ^ self.sign < rank;
        let mut reach = 4;
        loop {
            let (start, end) = (guess.saturating_sub(reach), (guess + reach).min(self.words.len()));
            if (start == 0 || is_below(&self.words[start - 1]))
                && !self.words.get(end).is_some_and(is_below)
            {
                return start + self.words[start..end].partition_point(is_below);
            }
            reach *= 4;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::arrow::array::{ArrayRef, Int64Array, ListArray, StringArray};
    use datafusion::arrow::compute::{CastOptions, SortOptions, cast_with_options};
    use datafusion::arrow::datatypes::DataType::{self, *};
    use datafusion::arrow::datatypes::Int64Type;
    use datafusion::arrow::row::{RowConverter, SortField};
    use fastrand::Rng;

    use super::*;

    fn column(rng: &mut Rng, data_type: &DataType, rows: usize) -> ArrayRef {
        let (spread, has_nulls) = ([2, 100, 1 << 40, i64::MAX][rng.usize(..4)], rng.bool());
        let numbers = (0..rows).map(|_| {
            Some(rng.i64(-spread..spread) >> (rng.u32(..3) * 20))
                .filter(|_| !has_nulls || rng.bool())
        });
        if *data_type != Utf8 {
            let numbers = numbers.collect::<Int64Array>();
            return cast_with_options(&numbers, data_type, &CastOptions::default()).unwrap();
        }
        // Prefixes of each other, around every multiple of seven bytes, and ending in zero bytes.
        let text = |n: i64| {
            "same start, ".repeat(2)[..n as usize % 23].to_owned() + &"\0".repeat(n as usize % 3)
        };
        Arc::new(numbers.map(|number| number.map(text)).collect::<StringArray>())
    }

    /// These rest on Arrow's row format, and stored files on them.
    #[test]
    fn lists_order_by_their_items_with_null_first() {
        let lists = [
            vec![],
            vec![None],
            vec![Some(-1), Some(5)],
            vec![Some(0)],
            vec![Some(0), None],
            vec![Some(256)],
        ];
        let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(lists.map(Some));
        assert!(Comparable::new(&[Arc::new(lists) as ArrayRef]).unwrap().ascends());
    }

    #[test]
    fn sorting_agrees_with_arrows_row_format() {
        let types = [
            Int8,
            Int32,
            Int64,
            UInt16,
            UInt64,
            Float32,
            Float64,
            Boolean,
            Decimal128(30, 2),
            Utf8,
        ];
        for seed in 0..300 {
            let mut rng = Rng::with_seed(seed);
            let (rows, width) = (rng.usize(..600), rng.usize(1..4));
            let mut draw = |_| {
                let data_type = &types[rng.usize(..types.len())];
                column(&mut rng, data_type, rows)
            };
            let arrays: Vec<_> = (0..width).map(&mut draw).collect();
            let options = SortOptions { descending: false, nulls_first: false };
            let fields =
                arrays.iter().map(|a| SortField::new_with_options(a.data_type().clone(), options));
            let reference = RowConverter::new(fields.collect()).unwrap();
            let reference = reference.convert_columns(&arrays).unwrap();
            let key = |row: &u32| reference.row(*row as usize);
            let mut expected: Vec<_> = (0..rows as u32).collect();
            expected.sort_by_key(key);

            let mut order = Comparable::new(&arrays).unwrap().sort();
            order.repeats.sort_by_key(|range| range.start);
            assert_eq!(order.rows, expected, "seed {seed}");
            let repeats: Vec<_> = ties(&expected, 0, |a, b| key(a) == key(b)).collect();
            assert_eq!(order.repeats, repeats, "seed {seed}");
        }
    }
}
