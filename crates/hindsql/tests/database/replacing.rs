//! Replacing tables: the order of ties, what a small batch reads, and upkeep over time.

use hindsql::{Database, Options, Storage};

use crate::support::{open, rows, test_storage};
use crate::watched_store::Watched;

const ORDERS: &str = "CREATE TABLE t (id UInt64, status String, ver UInt32) ENGINE = ReplacingMergeTree(ver) ORDER BY id";

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn the_last_row_of_the_source_wins_however_parallel_the_plan() {
    let folder = tempfile::tempdir().unwrap();
    let db =
        Database::in_memory(Options { threads: 4.try_into().ok(), memory_limit: None }).unwrap();
    let file = |name: &str| format!("'{}'", folder.path().join(name).display());
    let events = |first: u32, end: u32| {
        format!(
            "SELECT value % 100 AS k, value AS seq FROM range({first}, {end}) series(value) ORDER BY seq"
        )
    };
    let (early, late) = (events(0, 200_000), events(200_000, 400_000));
    // The earlier rows are in the file whose name sorts last.
    let files = format!("read_parquet([{}, {}])", file("b.parquet"), file("a.parquet"));
    let setup = format!(
        "COPY ({early}) TO {}; COPY ({late}) TO {}; CREATE TABLE events AS {};
         CREATE TABLE staged AS SELECT value % 100 AS k, value AS seq FROM range(400000) series(value);
         CREATE TABLE keys AS SELECT value AS k FROM range(100) series(value)",
        file("b.parquet"),
        file("a.parquet"),
        events(0, 400_000)
    );
    rows(&db, &setup).await;
    let sources = [
        (
            "SELECT value % 100, value FROM range(400000) series(value) WHERE value % 7 < 9"
                .to_owned(),
            399_900,
        ),
        (format!("SELECT * FROM {files} WHERE seq + 1 > 0"), 399_900),
        ("SELECT * FROM events WHERE seq + 1 > 0".to_owned(), 399_900),
        ("SELECT k, seq FROM events JOIN keys USING (k)".to_owned(), 399_900),
        ("SELECT * FROM events WHERE k IN (SELECT k FROM keys)".to_owned(), 399_900),
        (
            "SELECT * FROM events UNION ALL SELECT k, seq FROM events WHERE seq < 5000".to_owned(),
            4900,
        ),
        ("SELECT * FROM events LIMIT 300000".to_owned(), 299_900),
        ("SELECT * FROM staged".to_owned(), 399_900),
        (
            "SELECT * FROM events WHERE seq IN (SELECT value FROM range(500000) series(value))"
                .to_owned(),
            399_900,
        ),
        (
            "SELECT k, seq FROM events LEFT JOIN range(500000) series(value) ON seq = value"
                .to_owned(),
            399_900,
        ),
        ("SELECT * FROM events ORDER BY k".to_owned(), 399_900),
        (
            "WITH sorted AS (SELECT * FROM events ORDER BY seq DESC) SELECT k + 0, seq FROM sorted"
                .to_owned(),
            0,
        ),
        (
            "SELECT * FROM (SELECT * FROM events ORDER BY seq DESC) JOIN keys USING (k)".to_owned(),
            0,
        ),
        ("SELECT 0, 7 UNION ALL (SELECT * FROM events ORDER BY seq DESC)".to_owned(), 0),
        ("SELECT * FROM events ORDER BY seq DESC".to_owned(), 0),
        ("SELECT k, seq FROM events ORDER BY -seq".to_owned(), 0),
    ];
    for (source, least) in sources {
        let sql = format!(
            "CREATE OR REPLACE TABLE t (k UInt8, seq UInt32) ENGINE = ReplacingMergeTree ORDER BY k;
             INSERT INTO t {source}; SELECT count(), min(seq), max(seq) FROM t"
        );
        assert_eq!(rows(&db, &sql).await, [format!("100,{least},{}", least + 99)], "{source}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_batch_and_a_lookup_read_a_few_pages_in_a_new_process() {
    let storage = Storage::in_memory();
    let create = "CREATE TABLE t (id String, status String, ver UInt32) ENGINE = ReplacingMergeTree(ver) ORDER BY id
        AS SELECT md5(toString(number)), 'new', number % 9 FROM numbers(250000);
        SELECT total_bytes FROM system.tables";
    let table_bytes: u64 = rows(&open(&storage), create).await.concat().parse().unwrap();
    let statements = [
        ("INSERT INTO t VALUES (md5('7'), 'paid', 7), (md5('8'), 'late', 7)", vec![]),
        ("SELECT status FROM t WHERE id = md5('7')", vec!["paid"]),
        ("SELECT status FROM t WHERE id BETWEEN md5('8') AND md5('8') || 'z'", vec!["new"]),
    ];
    for (sql, expected) in statements {
        let (watched, store) = Watched::new(&storage, i64::MAX);
        assert_eq!(rows(&open(&watched), sql).await, expected);
        assert!(
            store.bytes_read() < table_bytes / 12,
            "{} of {table_bytes} bytes: {sql}",
            store.bytes_read()
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_of_batches_leaves_few_parts_and_few_dead_rows() {
    let db = open(&Storage::in_memory());
    rows(&db, &format!("{ORDERS} AS SELECT number, 'new', 0 FROM numbers(3000)")).await;
    for batch in 1..=60 {
        let sql = format!(
            "INSERT INTO t SELECT (number * 37 + {batch} * 101) % 3000, 'paid', {batch} FROM numbers(100);
             SELECT sum(live_rows), count() < 8, sum(dead_rows) * 3 < sum(rows) FROM system.parts"
        );
        assert_eq!(rows(&db, &sql).await, ["3000,true,true"], "batch {batch}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn optimize_leaves_a_large_part_with_few_dead_rows_until_it_is_old() {
    let (storage, clock) = test_storage();
    let db = open(&storage);
    let load = "SETTINGS min_age_to_force_merge_seconds = 30 AS SELECT number, md5(toString(number)), 0 FROM numbers(20000)";
    rows(&db, &format!("{ORDERS} {load}")).await;
    let parts = "SELECT rows, dead_rows FROM system.parts ORDER BY rows";
    let small = "INSERT INTO t VALUES (1, 'paid', 1); INSERT INTO t VALUES (2, 'paid', 1)";
    assert_eq!(rows(&db, &format!("{small}; OPTIMIZE TABLE t; {parts}")).await, ["2,0", "20000,2"]);

    clock.advance(30_000_000);
    assert_eq!(rows(&db, &format!("OPTIMIZE TABLE t; {parts}")).await, ["20000,0"]);
    clock.advance(30_000_000);
    assert_eq!(
        rows(&db, &format!("INSERT INTO t VALUES (3, 'paid', 1); {parts}")).await,
        ["1,0", "19999,0"]
    );
    let reasons =
        "SELECT merge_reason FROM system.part_log WHERE event_type = 'MergeParts' ORDER BY version";
    assert_eq!(rows(&db, reasons).await, ["OPTIMIZE", "age", "age"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn parts_that_overlap_no_other_join_a_run_without_being_rewritten() {
    let storage = Storage::in_memory();
    let db = Database::with_storage(
        "test",
        storage.clone(),
        Options { threads: 1.try_into().ok(), memory_limit: None },
    )
    .unwrap();
    let append =
        |first| format!("INSERT INTO t SELECT number, 'new', 0 FROM numbers({first}, 70000);");
    let names = "SELECT name FROM system.parts ORDER BY name";
    let before = rows(&db, &format!("{ORDERS}; {} {} {names}", append(0), append(70_000))).await;
    assert_eq!(rows(&db, &format!("OPTIMIZE TABLE t FINAL; {names}")).await, before);
    assert_eq!(
        rows(&open(&storage), "SELECT count(), uniqExact(run), sum(rows) FROM system.parts").await,
        ["2,1,140000"]
    );
}
