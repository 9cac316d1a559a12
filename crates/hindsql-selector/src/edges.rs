//! A list of neighbours for each node, packed into one allocation.

use crate::set::{Id, Set};

/// Each list is ascending and has no repeats.
#[derive(Debug)]
pub(crate) struct Edges {
    starts: Vec<usize>,
    ends: Vec<Id>,
}

impl Edges {
    pub(crate) fn new(lists: impl IntoIterator<Item = impl IntoIterator<Item = Id>>) -> Self {
        let mut edges = Self { starts: vec![0], ends: Vec::new() };
        let mut sorted = Vec::new();
        for list in lists {
            sorted.extend(list);
            sorted.sort_unstable();
            sorted.dedup();
            edges.ends.append(&mut sorted);
            edges.starts.push(edges.ends.len());
        }
        edges
    }

    /// The number of nodes.
    pub(crate) fn size(&self) -> usize {
        self.starts.len() - 1
    }

    pub(crate) fn of(&self, id: Id) -> &[Id] {
        &self.ends[self.starts[id]..self.starts[id + 1]]
    }

    /// The same edges, each the other way.
    pub(crate) fn reversed(&self) -> Self {
        let mut starts = vec![0; self.starts.len()];
        for end in &self.ends {
            starts[end + 1] += 1;
        }
        for id in 0..self.size() {
            starts[id + 1] += starts[id];
        }
        let mut next = starts.clone();
        let mut ends = vec![0; self.ends.len()];
        for id in 0..self.size() {
            for &end in self.of(id) {
                ends[next[end]] = id;
                next[end] += 1;
            }
        }
        Self { starts, ends }
    }

    /// The other nodes within `depth` edges of `origins`, each with the origin nearest to it.
    pub(crate) fn walk(&self, origins: &Set, depth: usize) -> Vec<(Id, Id)> {
        let mut seen = origins.clone();
        let mut found: Vec<_> = origins.iter().map(|id| (id, id)).collect();
        let count = found.len();
        let mut layer = 0..count;
        for _ in 0..depth {
            if layer.is_empty() {
                break;
            }
            for at in layer.clone() {
                let (id, origin) = found[at];
                let new = self.of(id).iter().filter(|next| seen.insert(**next));
                found.extend(new.map(|&next| (next, origin)));
            }
            layer = layer.end..found.len();
        }
        found.split_off(count)
    }
}
