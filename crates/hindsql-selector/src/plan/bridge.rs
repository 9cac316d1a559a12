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

/// The kept nodes that each kept node waits for. Parents must have lower numbers than their children.
pub(super) fn bridge(up: &Edges, kept: &Set) -> Edges {
    let direct = |id| up.of(id).iter().copied().filter(|parent| kept.contains(*parent)).collect();
    let waits = (0..up.size()).map(|id| if kept.contains(id) { direct(id) } else { Vec::new() });
    // Only what lies above a kept node has to be crossed.
    let gaps = Set::of(up.size(), up.walk(kept, usize::MAX).into_iter().map(|(id, _)| id));
    if gaps.is_empty() {
        return Edges::new(waits);
    }
    let mut sweeper =
        Sweeper { up, down: &up.reversed(), kept, gaps: &gaps, waits: waits.collect() };
    let enters_gap = |id: &Id| sweeper.down.of(*id).iter().any(|child| gaps.contains(*child));
    for sources in kept.iter().filter(enters_gap).collect::<Vec<_>>().chunks(WIDTH) {
        sweeper.sweep(sources);
    }
    Edges::new(sweeper.waits)
}

struct Sweeper<'g> {
    up: &'g Edges,
    down: &'g Edges,
    kept: &'g Set,
    gaps: &'g Set,
    waits: Vec<Vec<Id>>,
}

impl Sweeper<'_> {
    /// `sources` are ascending.
    fn sweep(&mut self, sources: &[Id]) {
        let (Some(&start), Some(&(mut end))) = (sources.first(), sources.last()) else { return };
        let mut own_bits = sources.iter().enumerate().peekable();
        let mut passed: Vec<(Mask, Mask)> = Vec::new();
        let mut id = start;
        while id <= end {
            let (mut reach, mut covered) = (0, 0);
            let is_kept = self.kept.contains(id);
            if is_kept || self.gaps.contains(id) {
                for parent in self.up.of(id).iter().rev().take_while(|parent| **parent >= start) {
                    reach |= passed[parent - start].0;
                    covered |= passed[parent - start].1;
                }
            }
            if is_kept {
                self.waits[id].extend(bits(reach & !covered).map(|bit| sources[bit]));
                covered = reach;
                reach |=
                    own_bits.next_if(|(_, source)| **source == id).map_or(0, |(bit, _)| 1 << bit);
            }
            if reach != covered {
                end = self.down.of(id).last().map_or(end, |&last| last.max(end));
            }
            passed.push((reach, covered));
            id += 1;
        }
    }
}
