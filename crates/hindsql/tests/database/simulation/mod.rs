//! Racing writers and a reader on a failing disk, against a model. One seed decides everything.
//!
//! In each round three writers run a statement each, beside a query. Their requests to the store take
//! turns at random. Some fail, before or after they land; a sync may fail; a process may die; and
//! afterwards the power may be cut. `judge` then looks for a serial order that explains it all.
//!
//! `HINDSQL_SEED=n` runs that seed alone, and `HINDSQL_SEEDS=n` so many.

mod disk;
mod judge;
mod model;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use disk::{Disk, Synced};
use fastrand::Rng;
use futures::future::join_all;
use hindsql::{Database, IdSource, Options, Storage};
use hindsql_store::DurableFileSystem;
use judge::{Ending, Round, Undo, may_remain};
use model::{Action, Kind, NAMES, Past, Row, Statement, Tables};
use parking_lot::Mutex;

use crate::support::{DAY, TestClock, test_storage, try_rows};
use crate::watched_store::{Fate, Fault, Watched};

const ROUNDS: i64 = 7;
const WRITERS: usize = 3;

#[derive(Debug)]
struct Dice(Mutex<Rng>);

impl IdSource for Dice {
    fn next_id(&self) -> uuid::Uuid {
        uuid::Uuid::from_u128(self.0.lock().u128(..))
    }
}

/// One process's fortune in this round.
#[derive(Debug)]
struct Luck {
    dice: Arc<Dice>,
    disk: Arc<Disk>,
    slowness: AtomicU32,
    /// One write in this many fails; none if it is zero.
    odds: AtomicU32,
    was_hit: AtomicBool,
    is_dead: AtomicBool,
}

impl Fate for Luck {
    fn delay(&self) -> u32 {
        self.dice.0.lock().u32(..=self.slowness.load(Relaxed))
    }

    fn fault(&self, is_write: bool) -> Option<Fault> {
        let (mut rng, mut failing) = (self.dice.0.lock(), self.disk.failing.lock());
        let odds = self.odds.load(Relaxed) * if is_write { 1 } else { 8 };
        *failing = None;
        if self.is_dead.load(Relaxed) || odds == 0 || rng.u32(..odds) > 0 {
            return self.is_dead.load(Relaxed).then_some(Fault::Before);
        }
        self.was_hit.store(true, Relaxed);
        self.is_dead.store(rng.bool(), Relaxed);
        match rng.u8(..5) {
            0 => return Some(Fault::Before),
            1 | 2 => return Some(Fault::AfterLanding),
            3 => *failing = Some(Synced::Folders),
            _ => *failing = rng.choice([Synced::Files, Synced::Folders]),
        }
        None
    }
}

struct World {
    dice: Arc<Dice>,
    disk: Arc<Disk>,
    clock: Arc<TestClock>,
    folder: PathBuf,
    kind: Kind,
    story: Vec<String>,
}

struct Process {
    db: Database,
    luck: Arc<Luck>,
}

fn parsed(lines: Vec<String>) -> Vec<Row> {
    let row = |line: String| match line.split(',').collect::<Vec<_>>()[..] {
        [key, value, is_current] => {
            (key.parse().unwrap(), value.parse().unwrap(), is_current == "true")
        }
        _ => panic!("{line}"),
    };
    let mut rows: Vec<_> = lines.into_iter().map(row).collect();
    rows.sort_unstable();
    rows
}

impl Process {
    /// How `sql` ended, or its error if nothing should have caused that.
    async fn run(&self, sql: &str) -> Result<(Ending, Vec<String>), String> {
        let says = |error: &str, parts: &[&str]| parts.iter().any(|part| error.contains(part));
        let ending = match try_rows(&self.db, sql).await {
            Ok(rows) => return Ok((Ending::Acknowledged, rows)),
            Err(_) if self.luck.was_hit.load(Relaxed) => Ending::Failed,
            Err(error) if says(&error, &["there is no table", "already exists"]) => Ending::Refused,
            Err(error) if says(&error, &["has been vacuumed away"]) => Ending::Absent,
            Err(error) if sql.starts_with("SELECT") && says(&error, &["dropped or vacuumed"]) => {
                Ending::Absent
            }
            Err(error) => return Err(format!("{sql}: {error}")),
        };
        Ok((ending, Vec::new()))
    }
}

impl World {
    fn start(&self) -> Process {
        let store = DurableFileSystem::synced_by(&self.folder, self.disk.clone()).unwrap();
        let storage = Storage {
            clock: self.clock.clone(),
            ids: self.dice.clone(),
            ..Storage::new(Arc::new(store))
        };
        let (slowness, odds, was_hit, is_dead) = Default::default();
        let (dice, disk) = (self.dice.clone(), self.disk.clone());
        let luck = Arc::new(Luck { dice, disk, slowness, odds, was_hit, is_dead });
        let options = Options { threads: 2.try_into().ok(), ..Options::default() };
        let db =
            Database::with_storage("test", Watched::with_fate(&storage, luck.clone()).0, options);
        Process { db: db.unwrap(), luck }
    }

    /// Every table, with its version, as a new process finds it.
    async fn observe(&self) -> Result<(Tables, Vec<Past>), String> {
        let db = self.start().db;
        // The first listing finishes any rename that is half done.
        let listed = try_rows(&db, "SHOW TABLES; SELECT name, version FROM system.tables").await?;
        let mut pasts = Vec::new();
        for (name, version) in listed.iter().filter_map(|line| line.split_once(',')) {
            let rows = parsed(try_rows(&db, &self.kind.query(name)).await?);
            pasts.push((NAMES[usize::from(name == NAMES[1])], version.parse().unwrap(), rows));
        }
        Ok((pasts.iter().map(|(name, _, rows)| (*name, rows.clone())).collect(), pasts))
    }

    async fn play(&mut self, rng: &mut Rng, scratch: &Path) -> Result<(), String> {
        let (mut tables, mut pasts, mut undoable) = (Tables::new(), Vec::new(), Vec::<Undo>::new());
        let mut processes: Vec<_> = (0..=WRITERS).map(|_| self.start()).collect();
        for round in 0..ROUNDS {
            let mut statements = Vec::<Statement>::new();
            while statements.len() < WRITERS {
                let value = round * WRITERS as i64 + statements.len() as i64;
                let next = Statement::random(rng, self.kind, (&tables, &pasts), value);
                if !(next.spans_tables() && statements.iter().any(Statement::spans_tables)) {
                    statements.push(next);
                }
            }
            for Process { luck, .. } in &processes {
                luck.slowness.store(rng.choice([1, 8, 200]).unwrap(), Relaxed);
                luck.odds.store(rng.choice([0, 0, 0, 4]).unwrap(), Relaxed);
                luck.was_hit.store(false, Relaxed);
            }
            let read_table = statements[0].table;
            let sqls: Vec<_> = statements
                .iter()
                .map(Statement::sql)
                .chain([self.kind.query(read_table)])
                .collect();
            let endings =
                join_all(processes.iter().zip(&sqls).map(|(process, sql)| process.run(sql))).await;
            self.story.extend(
                sqls.iter()
                    .zip(&endings)
                    .map(|(sql, ending)| format!("{round}: {sql} => {ending:?}")),
            );
            let mut endings = endings.into_iter().collect::<Result<Vec<_>, _>>()?;
            while tokio::runtime::Handle::current().metrics().num_alive_tasks() > 0 {
                tokio::task::yield_now().await;
            }

            let image = (rng.u8(..3) == 0).then(|| scratch.join(round.to_string()));
            image
                .iter()
                .for_each(|image| self.disk.cut_power(&self.folder, image, &mut rng.fork()));
            let (mut after, mut versions) = self.observe().await?;
            let read = endings.pop().filter(|(ending, _)| *ending == Ending::Acknowledged);
            let statements: Vec<_> =
                statements.into_iter().zip(endings.into_iter().map(|(ending, _)| ending)).collect();
            let judged = Round {
                statements: &statements,
                read: read.map(|(_, rows)| (read_table, parsed(rows))),
                after: &after,
            };
            undoable = judged
                .explain(&tables, &undoable)
                .ok_or_else(|| format!("no order turns {tables:?} into {after:?}"))?;

            let is_cut = image.is_some();
            if let Some(image) = image {
                self.story.push("the power is cut".to_owned());
                self.folder = image;
                let live = after;
                (after, versions) = self.observe().await?;
                if !may_remain(&live, &std::mem::take(&mut undoable), &after) {
                    return Err(format!("the power cut turned {live:?} into {after:?}"));
                }
                pasts.clear();
            }
            // A rename starts a log of its own, whose numbers mean other rows.
            pasts.retain(|_| {
                !statements.iter().any(|(own, _)| matches!(own.action, Action::RenameTo(_)))
            });
            pasts.extend(versions);
            tables = after;
            for process in
                processes.iter_mut().filter(|process| is_cut || process.luck.is_dead.load(Relaxed))
            {
                *process = self.start();
            }
            // Under a week in all, since the files are dated by the real clock.
            self.clock.advance(rng.i64(0..2) * DAY * 3 / 4);
        }
        let checks: String = tables.keys().map(|name| format!("CHECK TABLE {name};")).collect();
        try_rows(&self.start().db, &checks).await.map(drop)
    }
}

/// What happened, or the story of what went wrong.
fn simulate(seed: u64, ignored: Option<Synced>) -> Result<Vec<String>, String> {
    let (scratch, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(seed));
    let mut world = World {
        dice: Arc::new(Dice(Mutex::new(rng.fork()))),
        disk: Arc::new(Disk::new(scratch.path(), ignored)),
        clock: test_storage().1,
        folder: scratch.path().join("first"),
        kind: [Kind::Plain, Kind::Replacing, Kind::Snapshot][seed as usize % 3],
        story: Vec::new(),
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    match runtime.block_on(world.play(&mut rng, scratch.path())) {
        Ok(()) => Ok(world.story),
        Err(fault) => Err(format!("HINDSQL_SEED={seed}\n{}\n{fault}", world.story.join("\n"))),
    }
}

#[test]
fn every_statement_is_whole_or_absent_and_none_is_lost() {
    let number = |name| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let seeds = number("HINDSQL_SEED")
        .map_or(0..number("HINDSQL_SEEDS").unwrap_or(200), |only| only..only + 1);
    let next = AtomicU64::new(seeds.start);
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Relaxed)).filter(|seed| seeds.contains(seed))
        {
            let outcome = std::panic::catch_unwind(|| simulate(seed, None));
            if let Err(story) =
                outcome.unwrap_or_else(|_| Err(format!("HINDSQL_SEED={seed} panicked")))
            {
                next.store(seeds.end, Relaxed);
                panic!("{story}");
            }
        }
    };
    let threads = std::thread::available_parallelism().unwrap().get();
    let roomy = || std::thread::Builder::new().stack_size(hindsql::STACK_BYTES);
    std::thread::scope(|scope| {
        (0..threads).for_each(|_| drop(roomy().spawn_scoped(scope, work).unwrap()))
    });
}

#[test]
fn a_seed_replays_exactly() {
    (0..3).for_each(|seed| assert_eq!(simulate(seed, None), simulate(seed, None)));
}

#[test]
fn it_fails_without_either_sync() {
    for ignored in [Synced::Files, Synced::Folders] {
        let fault = (0..20).find_map(|seed| simulate(seed, Some(ignored)).err());
        assert!(fault.is_some_and(|story| story.contains("the power is cut")), "{ignored:?}");
    }
}
