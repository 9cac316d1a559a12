//! A set of a graph's nodes, one bit each.

/// A node's place in its graph's order.
pub(crate) type Id = usize;

/// Sets that are combined must be of the same graph.
#[derive(Clone)]
pub(crate) struct Set(Vec<u64>);

impl Set {
    /// An empty set for a graph of `size` nodes.
    pub(crate) fn new(size: usize) -> Self {
        Self(vec![0; size.div_ceil(64)])
    }

    pub(crate) fn of(size: usize, ids: impl IntoIterator<Item = Id>) -> Self {
        let mut set = Self::new(size);
        for id in ids {
            set.insert(id);
        }
        set
    }

    pub(crate) fn contains(&self, id: Id) -> bool {
        self.0[id / 64] >> (id % 64) & 1 == 1
    }

    /// Adds it, and says whether it is new.
    pub(crate) fn insert(&mut self, id: Id) -> bool {
        let new = !self.contains(id);
        self.0[id / 64] |= 1 << (id % 64);
        new
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Id> {
        let words = self.0.iter().enumerate();
        words.flat_map(|(at, word)| bits(u128::from(*word)).map(move |bit| at * 64 + bit))
    }

    pub(crate) fn unite(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word |= other);
    }

    pub(crate) fn intersect(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= other);
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= !other);
    }
}

/// The places of the bits that are set, lowest first.
pub(crate) fn bits(mut word: u128) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}
