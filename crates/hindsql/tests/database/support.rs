use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use futures::{StreamExt, TryStreamExt};
use hindsql::{Clock, Database, Options, Storage, TableName, text};

pub const DAY: i64 = 86_400_000_000;

/// A clock that moves only when told to.
#[derive(Debug)]
pub struct TestClock(AtomicI64);

impl TestClock {
    pub fn advance(&self, micros: i64) {
        self.0.fetch_add(micros, Ordering::Relaxed);
    }
}

impl Clock for TestClock {
    fn now_micros(&self) -> i64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Storage in memory, on a clock that starts at the real time, by which the store dates files.
pub fn test_storage() -> (Storage, Arc<TestClock>) {
    let storage = Storage::in_memory();
    let clock = Arc::new(TestClock(storage.clock.now_micros().into()));
    (Storage { clock: clock.clone(), ..storage }, clock)
}

/// A handle that shares nothing with earlier ones, as a new process's would.
pub fn open(storage: &Storage) -> Database {
    Database::with_storage("test", storage.clone(), Options::default()).unwrap()
}

/// The database in `folder`, whose relative paths start beside it.
pub fn open_folder(folder: &Path) -> Database {
    let database = Database::open(folder, Options::default()).unwrap();
    database.in_directory(folder.parent().unwrap().to_owned())
}

/// A name whose parts hold no dots.
pub fn name(parts: &str) -> TableName {
    let mut parts = parts.rsplit('.').map(str::to_owned);
    TableName { table: parts.next().unwrap(), schema: parts.next(), database: parts.next() }
}

/// The rows of the last statement as lines of CSV, or the error.
pub async fn try_rows(db: &Database, sql: &str) -> Result<Vec<String>, String> {
    let mut csv = String::new();
    for batch in db.sql(sql).await.map_err(|error| error.to_string())? {
        text::write_csv(&batch, ',', &mut csv).unwrap();
    }
    Ok(csv.lines().map(str::to_owned).collect())
}

pub async fn rows(db: &Database, sql: &str) -> Vec<String> {
    try_rows(db, sql).await.unwrap_or_else(|error| panic!("{error}\nin: {sql}"))
}

pub async fn assert_fails(db: &Database, sql: &str, parts: &[&str]) {
    let error = try_rows(db, sql).await.unwrap_err();
    assert!(parts.iter().all(|part| error.contains(part)), "{error}\nlacks one of {parts:?}");
}

/// The paths in the store that hold `part`, in order.
pub async fn paths(storage: &Storage, part: &str) -> Vec<String> {
    let all = storage.store.list(None).map_ok(|file| file.location.to_string());
    let mut paths: Vec<_> = all.try_collect().await.unwrap();
    paths.retain(|path| path.contains(part));
    paths.sort();
    paths
}

/// Runs `test` with each of `count` seeds, or as many as `HINDSQL_SEEDS` says.
pub async fn for_each_seed<F: Future<Output = ()> + Send + 'static>(
    count: u64,
    test: impl Fn(u64) -> F,
) {
    let count = std::env::var("HINDSQL_SEEDS").map_or(count, |seeds| seeds.parse().unwrap());
    let runs = futures::stream::iter(0..count).map(|seed| tokio::spawn(test(seed)));
    runs.buffer_unordered(8).try_collect::<()>().await.unwrap();
}

/// Checks a snapshot's intervals and ids in SQL, with no help from the operator.
pub async fn assert_sound(db: &Database, snapshot: &str, key: &str, context: &str) {
    let faults = format!(
        "SELECT count(*) FILTER (WHERE ends < dbt_valid_from OR ends > next), count(*) - count(DISTINCT dbt_scd_id)
         FROM (SELECT *, lead(dbt_valid_from) OVER (PARTITION BY {key} ORDER BY dbt_valid_from, ends) AS next
               FROM (SELECT *, coalesce(dbt_valid_to, '9999-12-31') AS ends FROM {snapshot}))"
    );
    assert_eq!(rows(db, &faults).await, ["0,0"], "unsound at {context}");
}

/// The SQL for the start of a day in 2026, counted from 0.
pub fn day(number: i64) -> String {
    format!("(TIMESTAMP '2026-01-01' + INTERVAL {number} DAY)")
}
