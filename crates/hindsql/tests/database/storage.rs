//! What is in a table's folder over time: checkpoints, compaction and sweeping.

use hindsql::Storage;
use object_store::ObjectStoreExt;

use crate::support::{DAY, assert_fails, open, open_folder, paths, rows, test_storage};
use crate::watched_store::Watched;

/// The `files=` of the table's scan.
async fn live_files(storage: &Storage, table: &str) -> usize {
    let plan = rows(&open(storage), &format!("EXPLAIN SELECT * FROM {table}")).await.concat();
    plan.split("files=").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn a_table_opens_from_its_checkpoint_alone() {
    let storage = Storage::in_memory();
    let db = open(&storage);
    let create = "CREATE SNAPSHOT s WITH (unique_key = 'id', strategy = 'timestamp', updated_at = 'at', hard_deletes = 'invalidate')
        AS SELECT value AS id, DATE '2026-01-01' AS at FROM generate_series(1, 100) series(value) WITH NO DATA";
    rows(&db, create).await;
    for day in 10..20 {
        let source = format!(
            "SELECT value AS id, DATE '2026-01-01' AS at FROM generate_series({day}, 100) series(value)"
        );
        rows(&db, &format!("REFRESH SNAPSHOT s AT '2026-01-{day}' FROM ({source})")).await;
    }
    let checkpoints = paths(&storage, "checkpoint.parquet").await;
    assert_eq!(checkpoints, ["main/s/_delta_log/00000000000000000010.checkpoint.parquet"]);
    for version in 0..10 {
        storage
            .store
            .delete(&format!("main/s/_delta_log/{version:020}.json").into())
            .await
            .unwrap();
    }

    // The query, the last run's time, the deletion vector and the gone keys all survive.
    let db = open(&storage);
    assert_fails(&db, "REFRESH SNAPSHOT s AT '2026-01-19'", &["not later"]).await;
    assert_eq!(rows(&db, "REFRESH SNAPSHOT s AT '2026-02-01'").await, ["18,0,0,82"]);
    assert_eq!(
        rows(&db, "SELECT count(*) FROM s WHERE dbt_valid_from = '2026-02-01'").await,
        ["9"]
    );
}

#[tokio::test]
async fn writers_merge_small_files_and_drop_dead_rows() {
    let storage = Storage::in_memory();
    let db = open(&storage);
    rows(&db, "CREATE TABLE t (id INT)").await;
    for id in 0..30 {
        rows(&db, &format!("INSERT INTO t VALUES ({id})")).await;
        assert!(live_files(&storage, "t").await < 8);
    }
    assert_eq!(rows(&db, "FROM t").await, (0..30).map(|id| id.to_string()).collect::<Vec<_>>());

    rows(&db, "CREATE TABLE worn AS FROM generate_series(1, 100) series(value)").await;
    for (deleted, has_vector) in [(10, true), (24, true), (25, false)] {
        let plan =
            rows(&db, &format!("DELETE FROM worn WHERE value <= {deleted}; EXPLAIN FROM worn"))
                .await
                .concat();
        assert_eq!(plan.contains("deletion_vectors=1"), has_vector, "{plan}");
        assert_eq!(rows(&db, "SELECT min(value) FROM worn").await, [(deleted + 1).to_string()]);
    }
}

#[tokio::test]
async fn a_refresh_opens_no_closed_file() {
    let storage = Storage::in_memory();
    let db = open(&storage);
    let refresh = |v| format!("REFRESH SNAPSHOT s FROM (SELECT 1 AS id, {v} AS v)");
    rows(&db, "CREATE SNAPSHOT s WITH (unique_key = 'id', strategy = 'check', check_cols = 'all') AS SELECT 1 AS id, 1 AS v").await;
    rows(&db, &refresh(2)).await;
    let entry =
        storage.store.get(&"main/s/_delta_log/00000000000000000001.json".into()).await.unwrap();
    let entry = String::from_utf8(entry.bytes().await.unwrap().to_vec()).unwrap();
    let closed =
        entry.lines().find(|line| line.contains(r#""closed""#)).unwrap().split('"').nth(5).unwrap();
    storage.store.delete(&format!("main/s/{closed}").into()).await.unwrap();

    let db = open(&storage);
    assert_eq!(rows(&db, &refresh(3)).await, ["0,1,0,0"]);
    assert_fails(&db, "FROM s", &[closed, "does not exist"]).await;
}

#[tokio::test]
async fn superseded_files_go_after_a_day_and_abandoned_ones_after_a_week() {
    let (storage, clock) = test_storage();
    let db = open(&storage);
    rows(&db, "CREATE TABLE t AS SELECT 1 AS n").await;
    let first = paths(&storage, "part-").await.remove(0);
    for stray in ["main/t/part-abadabad-0000-4000-8000-000000000000.parquet", "main/t/notes.txt"] {
        storage.store.put(&stray.into(), "".into()).await.unwrap();
    }
    let exists = async |path: &str| !paths(&storage, path).await.is_empty();

    clock.advance(3 * DAY);
    rows(&db, "UPDATE t SET n = 2").await;
    assert!(exists(&first).await, "it is old, but was superseded only now");
    clock.advance(2 * DAY);
    rows(&db, "UPDATE t SET n = 3").await;
    assert!(!exists(&first).await && exists("abadabad").await);
    clock.advance(3 * DAY);
    rows(&db, "INSERT INTO t VALUES (4)").await;
    assert!(!exists("abadabad").await && exists("notes.txt").await);
    assert_eq!(paths(&storage, "part-").await.len(), 2);
    assert_eq!(rows(&open(&storage), "FROM t").await, ["3", "4"]);

    rows(&db, "DROP TABLE t").await;
    assert!(!exists("part-").await && exists("notes.txt").await);
}

#[tokio::test]
async fn a_sweep_keeps_a_snapshots_private_files_and_deletion_vectors() {
    let (storage, clock) = test_storage();
    let db = open(&storage);
    let source = |first| {
        format!(
            "SELECT value AS id, DATE '2020-01-01' AS at FROM generate_series({first}, 100) series(value)"
        )
    };
    let options =
        "unique_key = 'id', strategy = 'timestamp', updated_at = 'at', hard_deletes = 'invalidate'";
    rows(&db, &format!("CREATE SNAPSHOT s WITH ({options}) AS {}", source(1))).await;
    for first in [11, 10, 10, 10] {
        rows(&db, &format!("REFRESH SNAPSHOT s FROM ({})", source(first))).await;
        clock.advance(8 * DAY);
    }
    assert_eq!(paths(&storage, "deletion_vector").await.len(), 2);
    let revived = "REFRESH SNAPSHOT s; SELECT count(*) FROM s WHERE dbt_valid_from > '2020-01-01'";
    assert_eq!(rows(&open(&storage), revived).await, ["10"]);
}

#[tokio::test]
async fn a_table_that_is_only_ever_replaced_is_swept_too() {
    let (storage, clock) = test_storage();
    for _ in 0..5 {
        rows(&open(&storage), "CREATE OR REPLACE TABLE t AS SELECT 1 AS n").await;
        clock.advance(2 * DAY);
    }
    assert_eq!(paths(&storage, "part-").await.len(), 2);
}

#[tokio::test]
async fn an_open_handle_notices_another_table_in_its_folder() {
    let storage = Storage::in_memory();
    let db = open(&storage);
    rows(&db, "CREATE TABLE t AS SELECT 'old' AS v").await;
    for path in paths(&storage, "").await {
        storage.store.delete(&path.into()).await.unwrap();
    }
    rows(&open(&storage), "CREATE TABLE t AS SELECT 'new' AS v").await;
    assert_eq!(rows(&db, "FROM t").await, ["new"]);
}

#[tokio::test]
async fn a_type_that_the_log_could_not_hold_is_refused() {
    let storage = Storage::in_memory();
    let nested =
        |depth| format!("CREATE TABLE t (s {}INT{})", "STRUCT(a ".repeat(depth), ")".repeat(depth));
    assert_fails(&open(&storage), &nested(33), &["more than 32 deep"]).await;
    rows(&open(&storage), &nested(32)).await;
    assert_eq!(rows(&open(&storage), "SELECT count(*) FROM t").await, ["0"]);
}

#[tokio::test]
async fn any_name_stays_in_the_folder_and_only_our_files_are_removed() {
    let outer = tempfile::tempdir().unwrap();
    let db = open_folder(&outer.path().join("db"));
    let names = [
        "..",
        "../..",
        "/tmp/x",
        "a/b",
        "a\\b",
        ".",
        " ",
        "%2e%2e",
        "~2e",
        "名前",
        "_delta_log",
        "_hindsql",
        "a\nb",
    ];
    for (number, name) in names.iter().enumerate() {
        let table = format!(r#""{name}"."{name}""#);
        let script = format!(
            r#"CREATE SCHEMA "{name}"; CREATE TABLE {table} AS SELECT {number}; FROM {table}"#
        );
        assert_eq!(rows(&db, &script).await, [number.to_string()]);
    }
    assert_eq!(outer.path().read_dir().unwrap().count(), 1);
    assert_eq!(outer.path().join("db").read_dir().unwrap().count(), names.len() + 1);

    rows(&db, "CREATE TABLE t AS SELECT 1").await;
    let like_ours = "part-abadabad-0000-4000-8000-000000000000.parquet";
    let own_file = outer
        .path()
        .join("db/main/t")
        .read_dir()
        .unwrap()
        .flatten()
        .find(|entry| entry.path().is_file());
    let own_bytes = std::fs::read(own_file.unwrap().path()).unwrap();
    let theirs = [
        "part-00000.parquet",
        "deletion_vector_notes.bin",
        &format!("backup/{like_ours}"),
        &format!("../export/{like_ours}"),
    ];
    let [theirs @ .., crashed] =
        [theirs[0], theirs[1], theirs[2], theirs[3], &format!("../unfinished/{like_ours}")].map(
            |name| {
                let file = outer.path().join("db/main/t").join(name);
                std::fs::create_dir_all(file.parent().unwrap())
                    .and_then(|()| std::fs::write(&file, "PAR1"))
                    .unwrap();
                file
            },
        );
    std::fs::write(&crashed, own_bytes).unwrap();
    rows(&db, "VACUUM RETAIN 0 HOURS").await;
    assert!(crashed.exists());
    rows(&db, "VACUUM t RETAIN 0 HOURS PURGE; DROP TABLE t; VACUUM RETAIN 0 HOURS PURGE").await;
    assert!(theirs.iter().all(|file| file.exists()) && !crashed.exists());
    assert_eq!(rows(&db, "CREATE TABLE unfinished AS SELECT 2; FROM unfinished").await, ["2"]);
}

#[tokio::test]
async fn requests_do_not_grow_with_a_tables_age() {
    let (storage, store) = Watched::new(&Storage::in_memory(), i64::MAX);
    rows(&open(&storage), "CREATE TABLE t AS SELECT 0 AS n").await;
    let (table, mut counts) =
        (hindsql_store::Table::new(storage.clone(), "main/t".into()), Vec::new());
    for age in [12, 2012] {
        while let Some(state) = table.latest().await.unwrap().filter(|state| state.version < age) {
            let mut commit = hindsql_store::Transaction::begin(&table, state.clone(), 1);
            commit.set_property("test.age", &state.version).unwrap();
            commit.finish("AGE", Ok(())).await.unwrap();
        }
        let db = open(&storage);
        store.take_requests();
        for sql in ["SELECT count(*) FROM t", "FROM t", "FROM t", "UPDATE t SET n = n + 1"] {
            rows(&db, sql).await;
            counts.push(store.take_requests());
        }
    }
    assert_eq!(counts, [5, 4, 3, 5].repeat(2));
}
