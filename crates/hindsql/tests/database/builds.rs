//! Builds: their records, and which of them change nothing.

use hindsql::{Built, Database, Kind, Options, Storage};
use serde_json::json;

use crate::support::{for_each_seed, name, open, paths, rows};

async fn build(db: &Database, sql: &str) -> Built {
    let built = db.session().build(sql, json!(sql)).await;
    built.unwrap_or_else(|error| panic!("{error}\nin: {sql}"))
}

async fn recipe(db: &Database, table: &str) -> Option<serde_json::Value> {
    db.relation(&name(table)).await.unwrap().unwrap().record.map(|record| record.recipe)
}

async fn commits(db: &Database, table: &str) -> usize {
    rows(db, &format!("DESCRIBE HISTORY {table}")).await.len()
}

/// Builds `t` with `sql`, and checks that its readers and its files agree on whether that changed it.
async fn changes(storage: &Storage, db: &Database, sql: &str) -> bool {
    let (reader, files) = (db.session(), paths(storage, "main/t/").await);
    rows(&reader, "SELECT count(*) FROM main.t").await;
    let changed = db.build(sql, json!(sql)).await.unwrap().changed;
    let fresh = open(storage);
    assert_eq!(fresh.first_change(&reader.inputs()).await.unwrap().is_some(), changed, "{sql}");
    assert_eq!(recipe(&fresh, "t").await, Some(json!(sql)));
    let is_old = |path: &String| path.contains("_delta_log") || files.contains(path);
    assert!(changed || paths(storage, "main/t/").await.iter().all(is_old), "{sql}");
    changed
}

#[tokio::test]
async fn a_table_of_the_same_rows_is_unchanged() {
    let many = "SELECT n AS id, 'row number ' || n AS s FROM range(300000) AS r(n)";
    let grouped = |rows: &str| format!("SELECT DISTINCT * FROM ({rows})");
    let twice = |values: &str| format!("SELECT n FROM (VALUES {values}) AS v(n) JOIN one ON true");
    let cases = [
        ("SELECT 1 AS a", "SELECT 2 - 1 AS a", false),
        ("SELECT 1 AS a WHERE false", "SELECT 2 AS a WHERE false", false),
        ("SELECT 'NaN'::DOUBLE AS a", "SELECT 'nan'::DOUBLE AS a", false),
        ("SELECT 1 AS a", "SELECT 1 AS A", true),
        ("SELECT 1::INT AS a", "SELECT 1::BIGINT AS a", true),
        ("SELECT '' AS a", "SELECT NULL::TEXT AS a", true),
        ("SELECT 0.0::DOUBLE AS a", "SELECT '-0.0'::DOUBLE AS a", true),
        ("SELECT 0.0::DOUBLE AS a", &grouped("SELECT 0.0::DOUBLE AS a"), false),
        (&twice("(0.0::DOUBLE)"), &twice("('-0.0'::DOUBLE)"), true),
        (
            &twice("(0.0::DOUBLE), ('-0.0'::DOUBLE)"),
            &twice("('-0.0'::DOUBLE), (0.0::DOUBLE)"),
            false,
        ),
        (&twice("([0.0::DOUBLE])"), &twice("(['-0.0'::DOUBLE])"), true),
        (&twice("([1]), ([2, NULL])"), &twice("([2, NULL]), ([1])"), false),
        (&twice("({a: 1}), ({a: 2})"), &twice("({a: 2}), ({a: 1})"), false),
        (&twice("(1), (1), (2)"), &twice("(2), (1), (1)"), false),
        (&twice("(1), (1), (2)"), &twice("(1), (2), (2)"), true),
        ("VALUES (1), (2)", "VALUES (2), (1)", true),
        (
            &format!("{} ORDER BY n", twice("(1), (2)")),
            &format!("{} ORDER BY n DESC", twice("(1), (2)")),
            true,
        ),
        (many, many, false),
        (many, &format!("{many} ORDER BY id"), false),
        (&format!("{many} ORDER BY s"), &grouped(many), false),
        (many, &grouped(&many.replace("|| n", "|| if(n = 299998, 0, n)")), true),
        (many, &many.replace("|| n", "|| if(n = 299998, 0, n)"), true),
    ];
    for (first, second, expected) in cases {
        let storage = Storage::in_memory();
        let db = open(&storage);
        rows(&db, "CREATE TABLE one AS SELECT 1 AS one").await;
        assert!(build(&db, &format!("CREATE TABLE t AS {first}")).await.changed);
        let second = format!("CREATE OR REPLACE TABLE t AS {second}");
        assert_eq!(changes(&storage, &db, &second).await, expected, "{first}; {second}");
    }
}

#[tokio::test]
async fn rows_are_compared_within_the_memory_limit() {
    let options = Options { memory_limit: Some(8 << 20), ..Options::default() };
    let db = Database::in_memory(options).unwrap();
    rows(&db, "CREATE TABLE one AS SELECT 1 AS one").await;
    for (ids, expected) in [("n", true), ("299999 - n", false)] {
        let query = format!("SELECT {ids} AS id FROM one JOIN range(300000) AS r(n) ON true");
        let built = build(&db, &format!("CREATE OR REPLACE TABLE t AS {query}")).await;
        assert_eq!(built, Built { rows: 300_000, changed: expected });
    }
}

#[tokio::test]
async fn every_kind_of_build_can_change_nothing() {
    let plain = "CREATE TABLE t AS FROM source";
    let replacing = "CREATE TABLE t (id Int32, v Int32, gone UInt8) ENGINE = ReplacingMergeTree(v, gone) ORDER BY id; INSERT INTO t FROM source";
    let snapshot = "CREATE SNAPSHOT t WITH (unique_key = 'id', strategy = 'check', check_cols = 'all') AS FROM source";
    let merge = "MERGE INTO t USING (FROM source WHERE id > 1) AS s ON t.id = s.id WHEN MATCHED THEN UPDATE SET v = s.v WHEN NOT MATCHED THEN INSERT";
    let cases = [
        (plain, merge),
        (plain, "INSERT INTO t FROM source WHERE v > 1"),
        (plain, "CREATE OR REPLACE TABLE t CLONE source"),
        (replacing, "INSERT INTO t FROM source WHERE id > 1"),
        (
            replacing,
            "CREATE OR REPLACE TABLE t (id Int32, v Int32, gone UInt8) ENGINE = ReplacingMergeTree(v, gone) ORDER BY id AS FROM source",
        ),
        (snapshot, "REFRESH SNAPSHOT t"),
    ];
    for (create, sql) in cases {
        let storage = Storage::in_memory();
        let db = open(&storage);
        let source = "CREATE TABLE source AS FROM (VALUES (1, 1, 0), (2, 1, 0), (3, 1, 1)) AS v(id, v, gone)";
        rows(&db, &format!("{source}; {create}")).await;
        assert!(!changes(&storage, &db.session(), sql).await, "{sql}");
        rows(&db, "UPDATE source SET v = 2 WHERE id = 3").await;
        assert!(changes(&storage, &db.session(), sql).await, "{sql}");
    }
}

#[tokio::test]
async fn a_view_changes_with_its_query_and_its_columns() {
    let storage = Storage::in_memory();
    let (db, view) = (open(&storage), "CREATE OR REPLACE VIEW t AS FROM source");
    rows(&db, "CREATE TABLE source (id INT); CREATE TABLE t (id INT)").await;
    assert!(changes(&storage, &db.session(), view).await);
    assert!(!changes(&storage, &db.session(), view).await);
    assert!(changes(&storage, &db.session(), &format!("{view} WHERE id > 0")).await);
    rows(&db, "ALTER TABLE source ADD COLUMN x TEXT").await;
    assert!(changes(&storage, &db.session(), &format!("{view} WHERE id > 0")).await);
    let relation = db.relation(&name("t")).await.unwrap().unwrap();
    assert_eq!(
        (relation.kind, relation.columns()),
        (Kind::View, db.columns_of("FROM t").await.unwrap())
    );
}

const DELETE_AND_INSERT: &str = "
    MERGE INTO t USING (
        SELECT DISTINCT true AS flag, id, NULL AS v FROM new UNION ALL SELECT false, id, v FROM new
    ) AS s ON s.flag AND t.id = s.id
    WHEN MATCHED THEN DELETE
    WHEN NOT MATCHED AND NOT s.flag THEN INSERT (id, v) VALUES (s.id, s.v)";

#[tokio::test]
async fn deleting_and_inserting_is_one_merge_by_hash() {
    let storage = Storage::in_memory();
    let db = open(&storage);
    rows(&db, "CREATE TABLE t AS SELECT n // 2 AS id, n AS v FROM range(1000) AS r(n)").await;
    rows(&db, "CREATE TEMP TABLE new AS SELECT n // 2 AS id, n AS v FROM range(10) AS r(n)").await;
    let plan = rows(&db, &format!("EXPLAIN {DELETE_AND_INSERT}")).await.join("\n");
    assert!(plan.contains("HashJoinExec") && !plan.contains("NestedLoopJoin"), "{plan}");
    assert!(!changes(&storage, &db, DELETE_AND_INSERT).await);
    rows(&db, "DELETE FROM new WHERE v = 3; INSERT INTO new VALUES (-1, 7), (-1, 7)").await;
    assert!(changes(&storage, &db, DELETE_AND_INSERT).await);
    assert!(!changes(&storage, &db, DELETE_AND_INSERT).await);
    assert_eq!(
        rows(&db, "FROM t WHERE id < 2 ORDER BY ALL").await,
        ["-1,7", "-1,7", "0,0", "0,1", "1,2"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_build_changes_a_table_exactly_when_its_rows_differ() {
    for_each_seed(3, |seed| async move {
        let (storage, mut random) = (Storage::in_memory(), fastrand::Rng::with_seed(seed));
        let db = open(&storage);
        rows(&db, "CREATE TABLE t (id INT, v INT)").await;
        for step in 0..15 {
            let values: Vec<_> = (0..random.u8(1..3))
                .map(|_| format!("({}, {})", random.u8(..3), random.u8(..2)))
                .collect();
            let (session, before) = (db.session(), rows(&db, "FROM t ORDER BY ALL").await);
            rows(
                &session,
                &format!(
                    "CREATE TEMP TABLE new AS FROM (VALUES {}) AS v(id, v)",
                    values.join(", ")
                ),
            )
            .await;
            let changed = changes(&storage, &session, DELETE_AND_INSERT).await;
            let differs = before != rows(&db, "FROM t ORDER BY ALL").await;
            assert_eq!(changed, differs, "seed {seed}, step {step}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_record_lasts_until_the_table_changes() {
    let cases = [
        ("OPTIMIZE TABLE t FINAL; VACUUM t RETAIN 0 HOURS; DELETE FROM t WHERE id = 9", true),
        ("RESTORE TABLE t TO VERSION AS OF 1", true),
        ("INSERT INTO t VALUES (3)", false),
        ("INSERT INTO t VALUES (3); RESTORE TABLE t TO VERSION AS OF 1", false),
        ("ALTER TABLE t RENAME COLUMN id TO n", false),
        ("CREATE UNIQUE INDEX i ON t (id)", false),
        ("CREATE TABLE c CLONE t; CREATE OR REPLACE TABLE t CLONE c", false),
        ("RENAME TABLE t TO u; RENAME TABLE u TO t", false),
    ];
    for (sql, lasts) in cases {
        let storage = Storage::in_memory();
        let db = open(&storage);
        rows(&db, "CREATE TABLE t AS SELECT 1 AS id").await;
        assert_eq!(build(&db, "INSERT INTO t VALUES (2)").await, Built { rows: 1, changed: true });
        rows(&db, sql).await;
        assert_eq!(recipe(&open(&storage), "t").await.is_some(), lasts, "{sql}");
    }
}

#[tokio::test]
async fn a_record_holds_the_sessions_inputs_and_is_committed_once() {
    let db = open(&Storage::in_memory());
    rows(&db, "CREATE TABLE a AS SELECT 1 AS id; CREATE TABLE b CLONE a").await;
    for (note, expected) in [("first", 1), ("first", 1), ("second", 2)] {
        let session = db.session();
        rows(&session, "CREATE TEMP TABLE x AS FROM a").await;
        session
            .build("CREATE OR REPLACE TABLE t AS FROM x UNION FROM b", json!(note))
            .await
            .unwrap();
        let relation = db.relation(&name("T")).await.unwrap().unwrap();
        assert_eq!((relation.rows, relation.record.unwrap().inputs), (1, session.inputs()));
        assert_eq!((session.inputs().tables().count(), commits(&db, "t").await), (2, expected));
    }
    for refused in [
        "DROP TABLE t",
        "SELECT 1",
        "",
        "INSERT INTO t FROM a; INSERT INTO t FROM a",
        "INSERT INTO t VALUES ('x')",
    ] {
        assert!(db.build(refused, json!(0)).await.is_err(), "{refused}");
    }
    assert_eq!(build(&db, "CREATE TABLE IF NOT EXISTS t (n INT)").await, Built::default());
    assert_eq!(recipe(&db, "t").await, Some(json!("second")));
}

#[tokio::test]
async fn a_refresh_counts_the_keys_that_it_changed() {
    let db = open(&Storage::in_memory());
    rows(&db, "CREATE TABLE s AS SELECT n AS id, 0 AS v FROM range(5) AS r(n)").await;
    let options =
        "unique_key = 'id', strategy = 'check', check_cols = 'all', hard_deletes = 'invalidate'";
    assert_eq!(build(&db, &format!("CREATE SNAPSHOT h WITH ({options}) AS FROM s")).await.rows, 5);
    rows(&db, "UPDATE s SET id = 9 WHERE id = 0; UPDATE s SET v = 1 WHERE id = 1").await;
    assert_eq!(build(&db, "REFRESH SNAPSHOT h").await, Built { rows: 3, changed: true });
    rows(&db, "REFRESH SNAPSHOT h").await;
    assert!(recipe(&db, "h").await.is_some());
    rows(&db, "ALTER SNAPSHOT h AS FROM s WHERE id > 1").await;
    assert!(recipe(&db, "h").await.is_none());
}
