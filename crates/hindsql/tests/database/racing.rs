//! Writers that share a store and nothing else.

use futures::future::join_all;
use hindsql::Storage;

use crate::support::{open, paths, rows, try_rows};

const WRITERS: usize = 4;

/// Runs each writer's statements on a task and a handle of its own.
async fn race(
    storage: &Storage,
    sql: impl Fn(usize) -> String,
) -> Vec<Result<Vec<String>, String>> {
    let writer = |writer| {
        let (db, sql) = (open(storage), sql(writer));
        tokio::spawn(async move { try_rows(&db, &sql).await })
    };
    join_all((0..WRITERS).map(writer)).await.into_iter().map(Result::unwrap).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_update_or_insert_is_lost_or_doubled() {
    let folder = tempfile::tempdir().unwrap();
    let storage = Storage::local(folder.path()).unwrap();
    rows(&open(&storage), "CREATE TABLE t AS SELECT -1 AS writer, 0 AS n").await;
    let work = |writer| {
        format!("UPDATE t SET n = n + 1 WHERE writer = -1; INSERT INTO t VALUES ({writer}, 1);")
            .repeat(8)
    };
    assert!(race(&storage, work).await.iter().all(Result::is_ok));
    let sums = rows(&open(&storage), "SELECT writer, sum(n) FROM t GROUP BY 1 ORDER BY 1").await;
    assert_eq!(sums, ["-1,32", "0,8", "1,8", "2,8", "3,8"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn refreshes_that_add_the_same_keys_add_them_once() {
    let storage = Storage::in_memory();
    let create =
        "CREATE SNAPSHOT s WITH (unique_key = 'value', strategy = 'check', check_cols = 'all')
        AS FROM generate_series(1, 5000) series(value) WITH NO DATA";
    rows(&open(&storage), create).await;
    let mut counts: Vec<_> = race(&storage, |_| "REFRESH SNAPSHOT s".into())
        .await
        .into_iter()
        .flatten()
        .flatten()
        .collect();
    counts.sort();
    assert_eq!(counts, ["0,0,0,5000", "0,0,0,5000", "0,0,0,5000", "5000,0,0,0"]);
    assert_eq!(rows(&open(&storage), "SELECT count(*) FROM s").await, ["5000"]);
    assert_eq!(paths(&storage, "part-").await.len(), 1, "the losers remove their files");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn one_of_several_creators_wins() {
    let storage = Storage::in_memory();
    let outcomes = race(&storage, |writer| {
        format!("CREATE TABLE t AS SELECT {writer} AS writer FROM generate_series(1, 5000) series(value)")
    })
    .await;
    let winners: Vec<_> = (0..WRITERS)
        .filter(|&writer| outcomes[writer].is_ok())
        .map(|writer| writer.to_string())
        .collect();
    assert_eq!(rows(&open(&storage), "SELECT DISTINCT writer FROM t").await, winners);
    assert!(
        outcomes
            .iter()
            .filter_map(|outcome| outcome.as_ref().err())
            .all(|error| error.contains("already exists"))
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn an_insert_that_read_its_table_is_redone() {
    let folder = tempfile::tempdir().unwrap();
    let storage = Storage::local(folder.path()).unwrap();
    rows(&open(&storage), "CREATE TABLE t (n BIGINT); CREATE VIEW v AS FROM t").await;
    let next = |_| "INSERT INTO t SELECT count(*) FROM v;".repeat(5);
    assert!(race(&storage, next).await.iter().all(Result::is_ok));
    assert_eq!(rows(&open(&storage), "SELECT count(DISTINCT n), max(n) FROM t").await, ["20,19"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn writers_that_add_the_same_keys_leave_the_highest_version_of_each() {
    let folder = tempfile::tempdir().unwrap();
    let storage = Storage::local(folder.path()).unwrap();
    rows(
        &open(&storage),
        "CREATE TABLE t (k UInt32, ver UInt8) ENGINE = ReplacingMergeTree(ver) ORDER BY k",
    )
    .await;
    let batch = |writer, round| {
        format!("INSERT INTO t SELECT number, {writer} FROM numbers({round} * 50, 100);")
    };
    let work = |writer| (0..8).map(|round| batch(writer, round)).collect();
    assert!(race(&storage, work).await.iter().all(Result::is_ok));
    assert_eq!(
        rows(&open(&storage), "SELECT count(), uniqExact(k), min(ver) FROM t").await,
        ["450,450,3"]
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_rename_keeps_every_insert_that_succeeded() {
    let folder = tempfile::tempdir().unwrap();
    let storage = Storage::local(folder.path()).unwrap();
    for round in 0..10 {
        rows(&open(&storage), &format!("CREATE TABLE a{round} (n INT)")).await;
        let work = |writer| match writer {
            1 => format!("RENAME TABLE a{round} TO b{round}"),
            _ => format!("INSERT INTO a{round} VALUES (1)"),
        };
        let inserted =
            race(&storage, work).await.iter().filter(|outcome| outcome.is_ok()).count() - 1;
        assert_eq!(
            rows(&open(&storage), &format!("SELECT count() FROM b{round}")).await,
            [inserted.to_string()]
        );
    }
}
