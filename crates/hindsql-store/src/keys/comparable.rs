//! Columns of any type, in three forms that hash and compare quickly.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, ByteView, MAX_INLINE_VIEW_LEN,
};
use datafusion::arrow::buffer::{NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, Float32Type, Float64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::internal_err;
use datafusion::error::Result;
use foldhash::fast::FixedState;

use super::Slot;
use super::gather::{STRIDE, gather, warm};
use crate::types;

const NULL_HASH: u64 = 0x9E37_79B9_7F4A_7C15;

#[derive(Debug, Clone)]
pub(super) enum Values {
    /// Anything of at most 64 bits.
    Words(ScalarBuffer<u64>),
    /// Decimals and intervals.
    Wide(ScalarBuffer<i128>),
    /// Text and bytes, and everything else in Arrow's row format.
    Bytes(BinaryViewArray),
}

#[derive(Debug, Clone)]
pub(super) struct Column {
    pub values: Values,
    pub nulls: Option<NullBuffer>,
    /// The bit to flip so that words order as unsigned numbers.
    pub sign: u64,
}

/// Rows whose values are equal exactly when their bits are. Only rows built from arrays of the same
/// types can be compared.
#[derive(Debug, Clone, Default)]
pub struct Comparable {
    pub(super) columns: Vec<Column>,
    rows: usize,
}

impl Comparable {
    /// One column for each array. Most types are not copied.
    pub fn new(arrays: &[ArrayRef]) -> Result<Self> {
        let columns = arrays.iter().map(Column::new).collect::<Result<_>>()?;
        Ok(Self { columns, rows: arrays.first().map_or(0, Array::len) })
    }

    /// The same rows, with a column of numbers that equals the one before it kept only once.
    pub(super) fn sharing_twins(mut self) -> Self {
        for at in 1..self.columns.len() {
            if let (Values::Words(before), Values::Words(own)) =
                (&self.columns[at - 1].values, &self.columns[at].values)
                && before == own
            {
                self.columns[at].values = Values::Words(before.clone());
            }
        }
        self
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The values of a 64-bit column, such as a timestamp. A NULL holds any value.
    pub fn words(&self, column: usize) -> &[u64] {
        self.columns.get(column).and_then(|column| u64::of(&column.values)).unwrap_or_default()
    }

    /// One value of a text column.
    pub fn bytes(&self, column: usize, row: usize) -> &[u8] {
        match &self.columns[column].values {
            Values::Bytes(values) => values.value(row),
            _ => &[],
        }
    }

    pub(super) fn nulls(&self, column: usize) -> Option<&NullBuffer> {
        self.columns.get(column)?.nulls.as_ref()
    }

    pub(super) fn is_one_word(&self) -> bool {
        matches!(self.columns[..], [Column { values: Values::Words(_), .. }])
    }

    /// A hash of each row.
    pub fn hashes(&self) -> Vec<u64> {
        let mut hashes = vec![0; self.rows];
        for column in &self.columns {
            let nulls = column.nulls.as_ref();
            match &column.values {
                Values::Words(words) => {
                    update(&mut hashes, nulls, |row, seed| mix(seed, words[row]))
                }
                Values::Wide(wide) => {
                    update(&mut hashes, nulls, |row, seed| {
                        mix(mix(seed, wide[row] as u64), (wide[row] >> 64) as u64)
                    });
                }
                Values::Bytes(bytes) => update(&mut hashes, nulls, |row, seed| {
                    let mut hasher = FixedState::with_seed(seed).build_hasher();
                    hasher.write(bytes.value(row));
                    mix(hasher.finish(), 0)
                }),
            }
        }
        hashes
    }

    /// Clears `equal[i]` where row `pairs[i].0` differs from the row of `others` that `pairs[i].1`
    /// names. Their columns are counted from `first`.
    pub(crate) fn compare(
        &self,
        (others, first): (&[Option<&Self>], usize),
        pairs: &[(u32, Slot)],
        equal: &mut [bool],
    ) -> Result<()> {
        for (position, column) in self.columns.iter().enumerate() {
            let others: Vec<_> =
                others.iter().map(|other| other.map(|o| &o.columns[first + position])).collect();
            match &column.values {
                Values::Words(words) => compare_fixed(column, words, &others, pairs, equal)?,
                Values::Wide(wide) => compare_fixed(column, wide, &others, pairs, equal)?,
                Values::Bytes(bytes) => compare_bytes(column, bytes, &others, pairs, equal)?,
            }
        }
        Ok(())
    }
}

pub(super) fn scramble(seed: u64) -> u64 {
    seed.rotate_left(23).wrapping_mul(NULL_HASH)
}

/// SplitMix64's finaliser: every input bit reaches every output bit.
pub(super) fn mix(seed: u64, value: u64) -> u64 {
    let bits = value ^ scramble(seed);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ (bits >> 31)
}

fn update(hashes: &mut [u64], nulls: Option<&NullBuffer>, next: impl Fn(usize, u64) -> u64) {
    let rows = hashes.iter_mut().enumerate();
    match nulls {
        None => rows.for_each(|(row, hash)| *hash = next(row, *hash)),
        Some(nulls) => rows.for_each(|(row, hash)| {
            *hash = if nulls.is_valid(row) { next(row, *hash) } else { mix(*hash, NULL_HASH) };
        }),
    }
}

trait Fixed: ArrowNativeType + Eq {
    fn of(values: &Values) -> Option<&[Self]>;
}

impl Fixed for u64 {
    fn of(values: &Values) -> Option<&[Self]> {
        if let Values::Words(words) = values { Some(words) } else { None }
    }
}

impl Fixed for i128 {
    fn of(values: &Values) -> Option<&[Self]> {
        if let Values::Wide(wide) = values { Some(wide) } else { None }
    }
}

/// The values of each of `others` in one form; `absent` stands for a segment that is not loaded.
fn in_form<'a, T: Copy>(
    others: &[Option<&'a Column>],
    absent: T,
    of: impl Fn(&'a Values) -> Option<T>,
) -> Result<Vec<T>> {
    let values = others.iter().map(|other| other.map_or(Some(absent), |other| of(&other.values)));
    values
        .collect::<Option<_>>()
        .map_or_else(|| internal_err!("compared columns differ in type"), Ok)
}

fn compare_fixed<T: Fixed>(
    column: &Column,
    own: &[T],
    others: &[Option<&Column>],
    pairs: &[(u32, Slot)],
    equal: &mut [bool],
) -> Result<()> {
    let (theirs, nulls) = (in_form(others, &[][..], T::of)?, Nulls::new(column, others));
    for (pairs, equal) in pairs.chunks(STRIDE).zip(equal.chunks_mut(STRIDE)) {
        let values = gather(&theirs, pairs);
        nulls.compare(pairs, equal, |at, row| own[row] == values[at]);
    }
    Ok(())
}

fn compare_bytes(
    column: &Column,
    own: &BinaryViewArray,
    others: &[Option<&Column>],
    pairs: &[(u32, Slot)],
    equal: &mut [bool],
) -> Result<()> {
    let theirs =
        in_form(
            others,
            own,
            |values| if let Values::Bytes(bytes) = values { Some(bytes) } else { None },
        )?;
    let their_views: Vec<_> = theirs.iter().map(|array| &array.views()[..]).collect();
    let (own_views, nulls) = (&own.views()[..], Nulls::new(column, others));
    for (pairs, equal) in pairs.chunks(STRIDE).zip(equal.chunks_mut(STRIDE)) {
        let views = gather(&their_views, pairs);
        // A short value is all in its view; a long one's view starts with its length.
        if views.iter().all(|&view| view as u32 <= MAX_INLINE_VIEW_LEN) {
            nulls.compare(pairs, equal, |at, row| own_views[row] == views[at]);
            continue;
        }
        let mut long = [&[0_u8][..]; STRIDE];
        for ((long, view), (_, slot)) in long.iter_mut().zip(views).zip(pairs) {
            *long = long_bytes(theirs[slot.segment()], view).unwrap_or(long);
        }
        warm(&long, |bytes| u64::from(bytes[0] ^ bytes[bytes.len() - 1]));
        nulls.compare(pairs, equal, |at, row| match long_bytes(own, own_views[row]) {
            Some(bytes) => same_bytes(bytes, long[at]),
            None => own_views[row] == views[at],
        });
    }
    Ok(())
}

/// The bytes of a value too long for its view.
fn long_bytes(array: &BinaryViewArray, view: u128) -> Option<&[u8]> {
    let ByteView { length, buffer_index, offset, .. } = ByteView::from(view);
    if length <= MAX_INLINE_VIEW_LEN {
        return None;
    }
    array
        .data_buffers()
        .get(buffer_index as usize)?
        .get(offset as usize..offset as usize + length as usize)
}

/// `a == b`, without a call for the lengths that names and keys usually have.
fn same_bytes(a: &[u8], b: &[u8]) -> bool {
    match (a.len(), b.len()) {
        (length @ 16..=48, other) if length == other => {
            let differs = |at: usize| a[at..].first_chunk::<16>() != b[at..].first_chunk::<16>();
            !(differs(0) | differs(length / 2 - 8) | differs(length - 16))
        }
        _ => a == b,
    }
}

/// The NULLs on both sides of a comparison.
struct Nulls<'a> {
    own: Option<&'a NullBuffer>,
    /// Empty if no segment has any.
    theirs: Vec<Option<&'a NullBuffer>>,
}

impl<'a> Nulls<'a> {
    fn new(column: &'a Column, others: &[Option<&'a Column>]) -> Self {
        let theirs = || others.iter().map(|other| (*other)?.nulls.as_ref());
        let theirs =
            if theirs().any(|nulls| nulls.is_some()) { theirs().collect() } else { Vec::new() };
        Self { own: column.nulls.as_ref(), theirs }
    }

    /// Clears `equal` where a pair differs. `same` is given its position and its own row.
    fn compare(
        &self,
        pairs: &[(u32, Slot)],
        equal: &mut [bool],
        same: impl Fn(usize, usize) -> bool,
    ) {
        let pairs = pairs.iter().zip(equal).enumerate();
        if self.own.is_none() && self.theirs.is_empty() {
            return pairs.for_each(|(at, (&(row, _), equal))| *equal &= same(at, row as usize));
        }
        for (at, (&(row, slot), equal)) in pairs {
            let own_is_null = self.own.is_some_and(|nulls| nulls.is_null(row as usize));
            let theirs = self.theirs.get(slot.segment()).copied().flatten();
            let other_is_null = theirs.is_some_and(|nulls| nulls.is_null(slot.row()));
            *equal &= own_is_null == other_is_null && (own_is_null || same(at, row as usize));
        }
    }
}

impl Column {
    fn new(array: &ArrayRef) -> Result<Self> {
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let array = with_plain_floats(array)?;
        let is_signed = array.data_type().is_signed_integer() || array.data_type().is_temporal();
        let width = array.data_type().primitive_width().filter(|&width| is_signed && width <= 8);
        let sign = width.map_or(0, |width| 1 << (width * 8 - 1));
        let values = match (array.data_type(), array.data_type().primitive_width()) {
            (DataType::Null, _) => Values::Words(vec![0; array.len()].into()),
            (DataType::Boolean, _) => {
                Values::Words(array.as_boolean().values().iter().map(u64::from).collect())
            }
            (DataType::Utf8View, _) => {
                Values::Bytes(array.as_string_view().clone().to_binary_view())
            }
            (DataType::BinaryView, _) => Values::Bytes(array.as_binary_view().clone()),
            (DataType::Float32, _) => Values::Words(
                bits::<u32>(&array).iter().map(|&bits| float_rank(u64::from(bits) << 32)).collect(),
            ),
            (DataType::Float64, _) => {
                Values::Words(bits::<u64>(&array).iter().copied().map(float_rank).collect())
            }
            (_, Some(1)) => {
                Values::Words(bits::<u8>(&array).iter().copied().map(u64::from).collect())
            }
            (_, Some(2)) => {
                Values::Words(bits::<u16>(&array).iter().copied().map(u64::from).collect())
            }
            (_, Some(4)) => {
                Values::Words(bits::<u32>(&array).iter().copied().map(u64::from).collect())
            }
            (_, Some(8)) => Values::Words(bits(&array)),
            (DataType::Decimal128(..), _) => Values::Wide(bits(&array)),
            (other, _) => {
                let rows = RowConverter::new(vec![SortField::new(other.clone())])?
                    .convert_columns(&[array])?;
                Values::Bytes(rows.iter().map(|row| Some(row.data())).collect())
            }
        };
        Ok(Self { values, nulls, sign })
    }
}

/// The bits of a float, changed so that they order as it does.
fn float_rank(bits: u64) -> u64 {
    if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }
}

fn bits<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// `array` in its logical type, with every NaN the same NaN and every zero positive, at any depth.
pub fn with_plain_floats(array: &ArrayRef) -> Result<ArrayRef> {
    types::map_leaves(array, &types::logical(array.data_type())?, &|leaf, to| {
        let leaf = cast(leaf, to)?;
        Ok(match to {
            DataType::Float32 => {
                let plain = |x: f32| if x.is_nan() { f32::NAN } else { x + 0.0 };
                Arc::new(leaf.as_primitive::<Float32Type>().unary::<_, Float32Type>(plain))
            }
            DataType::Float64 => {
                let plain = |x: f64| if x.is_nan() { f64::NAN } else { x + 0.0 };
                Arc::new(leaf.as_primitive::<Float64Type>().unary::<_, Float64Type>(plain))
            }
            _ => leaf,
        })
    })
}
