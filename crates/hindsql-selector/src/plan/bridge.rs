//! Carries the order between kept nodes across the nodes that are left out.
//!
//! An edge between two kept nodes stays as it is. A kept node with an edge to one that is left out
//! is a *source*, and gets a bit. One sweep down the graph carries 128 such bits, noting at each node
//! which sources *reach* it and which of those a kept node above it already waits for, and so
//! *covers*. A kept node waits only for the sources that reach it uncovered, which are the fewest
//! that give the order. The sweep ends once every bit is covered, so on a graph whose edges are
//! short it is brief; at worst it is one pass for each 128 sources.

use crate::edges::Edges;
use crate::set::{Id, Set, bits};

/// One bit for each source of a sweep.
pub(super) type Mask = u128;
pub(super) const WIDTH: usize = Mask::BITS as usize;

/// Node numbers must be in topological order.
pub(super) struct Bridge<'g> {
    up: &'g Edges,
    down: &'g Edges,
    kept: &'g Set,
    /// The nodes that are kept, or upstream of one that is. No other needs to be crossed.
    useful: Set,
    /// The next sweep's sources, and the nodes at which their bits start.
    sources: Vec<Id>,
    arrivals: Vec<(Id, Mask)>,
    waits: Vec<Vec<Id>>,
}

impl<'g> Bridge<'g> {
    pub(super) fn new(up: &'g Edges, down: &'g Edges, kept: &'g Set) -> Self {
        let mut useful = kept.clone();
        for (id, _) in up.walk(kept, usize::MAX) {
            useful.insert(id);
        }
        let (sources, arrivals, waits) = (Vec::new(), Vec::new(), vec![Vec::new(); up.size()]);
        let mut bridge = Self { up, down, kept, useful, sources, arrivals, waits };
        for id in kept.iter() {
            bridge.add(id, down.of(id).iter().copied());
        }
        bridge.flush();
        bridge
    }

    /// Makes `targets`, and all below them, wait for the kept node `source`.
    pub(super) fn add(&mut self, source: Id, targets: impl Iterator<Item = Id>) {
        let (bit, before) = (1 << self.sources.len(), self.arrivals.len());
        for target in targets.filter(|target| self.useful.contains(*target)) {
            if self.kept.contains(target) {
                self.waits[target].push(source);
            } else {
                self.arrivals.push((target, bit));
            }
        }
        if self.arrivals.len() > before {
            self.sources.push(source);
        }
        if self.sources.len() == WIDTH {
            self.flush();
        }
    }

    /// Makes each node of `arrivals`, which must be ascending, wait for the sources in its mask.
    pub(super) fn sweep(&mut self, sources: &[Id], arrivals: &[(Id, Mask)]) {
        let (Some(&(start, _)), Some(&(mut end, _))) = (arrivals.first(), arrivals.last()) else {
            return;
        };
        let mut arrivals = arrivals.iter().peekable();
        let mut passed: Vec<(Mask, Mask)> = Vec::new();
        let mut id = start;
        while id <= end {
            let (mut reach, mut covered) = (0, 0);
            while let Some((_, mask)) = arrivals.next_if(|(target, _)| *target == id) {
                reach |= mask;
            }
            if self.useful.contains(id) {
                for parent in self.up.of(id).iter().rev().take_while(|parent| **parent >= start) {
                    reach |= passed[parent - start].0;
                    covered |= passed[parent - start].1;
                }
                if self.kept.contains(id) {
                    self.waits[id].extend(bits(reach & !covered).map(|bit| sources[bit]));
                    covered = reach;
                } else if reach != covered {
                    end = self.down.of(id).last().map_or(end, |&last| last.max(end));
                }
            }
            passed.push((reach, covered));
            id += 1;
        }
    }

    /// What each kept node waits for, in no order and perhaps with repeats.
    pub(super) fn finish(mut self) -> Vec<Vec<Id>> {
        self.flush();
        self.waits
    }

    fn flush(&mut self) {
        let sources = std::mem::take(&mut self.sources);
        let mut arrivals = std::mem::take(&mut self.arrivals);
        arrivals.sort_unstable();
        self.sweep(&sources, &arrivals);
    }
}
