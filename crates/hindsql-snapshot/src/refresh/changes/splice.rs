//! Putting new events into one key's timeline. No I/O, and no columns: rows are only places.
//!
//! A key's versions are a function of the set of its events. So the stored rows are read back as
//! the events that made them, the new ones are sorted in among them, and all are played again:
//!
//! ```text
//! stored           as events   new        afterwards
//! free  1 .. 5     1 free                 free  1 .. 3
//!                              3 pro      pro   3 .. 5
//! (silent delete)  5 delete
//!                  7 delete    6 team     team  6 .. 7
//! ```
//!
//! Invariant: a stored event is judged again only if what is in force before it has changed. So
//! rows that extracts or dbt wrote, by other rules, stay as they are until an event reaches them.

use hindsql_store::RowId;

use crate::Counts;
use crate::columns::Place;

/// What the rows' values say.
pub(super) trait Judge {
    /// Whether two events have the same values.
    fn are_same(&self, a: Place, b: Place) -> bool;
    /// Whether `event` opens a version after `version`.
    fn changes(&self, version: Place, event: Place) -> bool;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Tombstone,
    Live,
    Silent,
    SilentDelete,
    Gone,
}

/// A row of the table, public or private.
#[derive(Debug, Clone, Copy)]
pub(super) struct Stored {
    pub kind: Kind,
    pub id: RowId,
    pub place: Place,
    pub from: i64,
    pub to: Option<i64>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Event {
    pub place: Place,
    pub time: i64,
    pub is_delete: bool,
}

/// A public row, as the timeline now has it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Version {
    pub place: Place,
    /// Where its overwritten columns come from.
    pub overlay: Place,
    pub from: i64,
    pub to: Option<i64>,
    pub is_tombstone: bool,
    /// Whether it is a tombstone yet to be made, from the version at `place`.
    pub is_unmade: bool,
    /// The row that it is, but for its end.
    stored: Option<Stored>,
}

/// What to write and retire, for any number of keys.
#[derive(Debug, Default)]
pub(super) struct Edits {
    pub versions: Vec<Version>,
    pub silent: Vec<Event>,
    pub silent_deletes: Vec<Event>,
    /// The last versions of keys that have no open one.
    pub gone: Vec<Version>,
    pub retired: Vec<RowId>,
    pub counts: Counts,
    /// The keys that had a live open version, and no longer do.
    pub lost_keys: u64,
}

/// An event, and what it came to before this run.
#[derive(Debug, Clone, Copy)]
struct Entry {
    event: Event,
    is_new: bool,
    /// The version or tombstone that it opened.
    opened: Option<Stored>,
    /// Its silent row. One that opened a version has one if that has been overwritten.
    silent: Option<RowId>,
    /// If it opened a version, the last silent event of that.
    last_silent: Option<Place>,
}

impl Entry {
    fn of(event: Event) -> Self {
        Self { event, is_new: false, opened: None, silent: None, last_silent: None }
    }

    fn had_effect(&self) -> bool {
        !self.is_new && (self.opened.is_some() || self.silent.is_none())
    }
}

/// Splices one key after another, reusing its lists.
pub(super) struct Splicer<'a, J> {
    judge: &'a J,
    leaves_tombstones: bool,
    overwrites: bool,
    entries: Vec<Entry>,
    timeline: Vec<Version>,
    pub edits: Edits,
}

impl<'a, J: Judge> Splicer<'a, J> {
    pub fn new(judge: &'a J, leaves_tombstones: bool, overwrites: bool) -> Self {
        let (entries, timeline, edits) = Default::default();
        Self { judge, leaves_tombstones, overwrites, entries, timeline, edits }
    }

    /// `stored` must have the key's private rows, and its public ones that do not end before the
    /// first of `events`. Fails with two events that differ and are at one time.
    pub fn splice(&mut self, stored: &mut [Stored], events: &[Event]) -> Result<(), [Event; 2]> {
        stored.sort_by_key(|row| {
            (row.kind > Kind::Live, row.from, row.to.unwrap_or(i64::MAX), row.kind)
        });
        let (public, private) =
            stored.split_at(stored.partition_point(|row| row.kind <= Kind::Live));
        self.recall(public, private);
        if !self.merge(events)? {
            return Ok(());
        }
        self.play();

        let is_live = |is_tombstone: bool, to: Option<i64>| !is_tombstone && to.is_none();
        let was_live =
            public.last().is_some_and(|row| is_live(row.kind == Kind::Tombstone, row.to));
        let last = self.timeline.last().copied();
        let stays_live = last.is_some_and(|last| is_live(last.is_tombstone, last.to));
        self.edits.lost_keys += u64::from(was_live && !stays_live);
        let gone = private.iter().find(|row| row.kind == Kind::Gone);
        if let Some(last) =
            last.filter(|last| gone.is_none_or(|g| (g.from, g.to) != (last.from, last.to)))
        {
            self.edits.retired.extend(gone.map(|gone| gone.id));
            self.edits.gone.extend(last.to.map(|_| last));
        }
        for version in self.timeline.drain(..) {
            if version.stored.is_none_or(|stored| stored.to != version.to) {
                self.edits.retired.extend(version.stored.map(|stored| stored.id));
                self.edits.versions.push(version);
            }
        }
        Ok(())
    }

    /// Lists the events behind the stored rows, in order.
    fn recall(&mut self, public: &[Stored], private: &[Stored]) {
        self.entries.clear();
        for (at, row) in public.iter().enumerate() {
            let event =
                Event { place: row.place, time: row.from, is_delete: row.kind != Kind::Live };
            self.entries.push(Entry { opened: Some(*row), ..Entry::of(event) });
            if let Some(time) =
                row.to.filter(|&to| public.get(at + 1).is_none_or(|next| next.from > to))
            {
                self.entries.push(Entry::of(Event { time, is_delete: true, ..event }));
            }
        }
        let shown = self.entries.len();
        for row in private.iter().filter(|row| row.kind != Kind::Gone) {
            let event =
                Event { place: row.place, time: row.from, is_delete: row.kind != Kind::Silent };
            let before =
                self.entries[..shown].partition_point(|entry| entry.event.time <= row.from);
            let in_force = before.checked_sub(1).map(|at| &mut self.entries[at]);
            match in_force.filter(|entry| !entry.event.is_delete && !event.is_delete) {
                Some(opener) if opener.event.time == row.from => {
                    (opener.event, opener.silent) = (event, Some(row.id));
                    continue;
                }
                Some(opener) => opener.last_silent = Some(row.place),
                None => {}
            }
            self.entries.push(Entry { silent: Some(row.id), ..Entry::of(event) });
        }
    }

    /// Sorts `events` in, leaving out those that are known. Says whether any is left.
    fn merge(&mut self, events: &[Event]) -> Result<bool, [Event; 2]> {
        self.entries.extend(events.iter().map(|&event| Entry { is_new: true, ..Entry::of(event) }));
        self.entries.sort_by_key(|entry| entry.event.time);
        let (mut kept, mut repeats) = (0, 0);
        for at in 0..self.entries.len() {
            let entry @ Entry { event, is_new, .. } = self.entries[at];
            let earlier = self.entries[..kept].iter().rev().map(|earlier| earlier.event);
            let mut rivals = earlier.take_while(|earlier| earlier.time == event.time).peekable();
            let Some(&rival) = rivals.peek().filter(|_| is_new) else {
                self.entries[kept] = entry;
                kept += 1;
                continue;
            };
            let is_same = |other: Event| match (other.is_delete, event.is_delete) {
                (false, false) => self.judge.are_same(other.place, event.place),
                (was_delete, is_delete) => was_delete == is_delete,
            };
            if !rivals.any(is_same) {
                return Err([rival, event]);
            }
            repeats += 1;
        }
        self.entries.truncate(kept);
        self.edits.counts.unchanged += repeats as u64;
        Ok(repeats < events.len())
    }

    fn play(&mut self) {
        // Whether what is in force differs from what was, and the event that opened it.
        let (mut is_disturbed, mut opener) = (false, None);
        for at in 0..self.entries.len() {
            let entry @ Entry { event, .. } = self.entries[at];
            let live = self.timeline.last().filter(|last| !last.is_tombstone && last.to.is_none());
            let (live, is_settled) = (live.copied(), !is_disturbed && !entry.is_new);
            let has_effect = match live {
                _ if is_settled => entry.had_effect(),
                None => !event.is_delete,
                Some(live) => event.is_delete || self.judge.changes(live.place, event.place),
            };
            if entry.is_new {
                let counts = &mut self.edits.counts;
                *match (has_effect, event.is_delete, live) {
                    (false, ..) => &mut counts.unchanged,
                    (true, true, _) => &mut counts.deleted,
                    (true, false, Some(_)) => &mut counts.updated,
                    (true, false, None) => &mut counts.inserted,
                } += 1;
            }
            if has_effect {
                let is_restated = opener.take().is_some_and(|opener| self.settle_overlay(opener));
                self.apply(entry, is_disturbed || is_restated);
                opener = (!event.is_delete).then_some((entry, None));
                is_disturbed = !entry.had_effect();
            } else {
                self.silence(entry);
                if let Some((_, last_silent)) = opener.as_mut().filter(|_| !event.is_delete) {
                    *last_silent = Some(event.place);
                }
                is_disturbed |= entry.had_effect();
            }
        }
        if let Some(opener) = opener {
            self.settle_overlay(opener);
        }
    }

    /// Ends what is in force, and opens what `entry` does. A stored tombstone must be made again if
    /// the version before it `has_changed`.
    fn apply(&mut self, entry: Entry, has_changed: bool) {
        let Entry { event: Event { place, time, is_delete }, opened, .. } = entry;
        let before = self.timeline.last_mut().filter(|last| last.to.is_none()).map(|last| {
            last.to = Some(time);
            *last
        });
        let place = opened.map_or(place, |stored| stored.place);
        let (overlay, is_tombstone) = (place, is_delete);
        let own = Version {
            place,
            overlay,
            from: time,
            to: None,
            is_tombstone,
            is_unmade: false,
            stored: opened,
        };
        if !is_delete {
            return self.timeline.push(own);
        }
        self.edits.retired.extend(entry.silent);
        let has_tombstone =
            if entry.had_effect() { opened.is_some() } else { self.leaves_tombstones };
        match before.filter(|before| !before.is_tombstone && (has_changed || opened.is_none())) {
            _ if !has_tombstone => {}
            Some(Version { place, overlay, .. }) => {
                self.edits.retired.extend(opened.map(|stored| stored.id));
                self.timeline.push(Version {
                    place,
                    overlay,
                    is_unmade: true,
                    stored: None,
                    ..own
                });
            }
            None => self.timeline.push(own),
        }
    }

    fn silence(&mut self, entry: Entry) {
        self.edits.retired.extend(entry.opened.map(|stored| stored.id));
        match (entry.silent, entry.event.is_delete) {
            (Some(_), _) => {}
            (None, true) => self.edits.silent_deletes.push(entry.event),
            (None, false) => self.edits.silent.push(entry.event),
        }
    }

    /// Gives the last version, which `opener` opened, the overwritten values of its last event.
    /// Says whether that is another than before.
    fn settle_overlay(&mut self, (opener, last_silent): (Entry, Option<Place>)) -> bool {
        let last_silent = last_silent.filter(|_| self.overwrites);
        let was = opener.last_silent.filter(|_| self.overwrites);
        let Some(version) = self.timeline.last_mut() else { return false };
        if version.stored.is_some() && last_silent == was {
            return false;
        }
        self.edits.retired.extend(version.stored.take().map(|stored| stored.id));
        version.overlay = last_silent.unwrap_or(opener.event.place);
        // The event must be kept as it came for as long as the version does not show it.
        match (opener.silent, last_silent) {
            (None, Some(_)) => self.edits.silent.push(opener.event),
            (Some(id), None) => self.edits.retired.push(id),
            _ => {}
        }
        true
    }
}
