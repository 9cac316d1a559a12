//! Clones and renames on disk, and a rename that is cut short.

use hindsql::Storage;

use crate::support::{open, paths, rows, try_rows};
use crate::watched_store::Watched;

const TABLE: &str = "CREATE TABLE a (k UInt8, ver UInt8, del UInt8) ENGINE = ReplacingMergeTree(ver, del) ORDER BY k
    AS SELECT number, 1, 0 FROM numbers(10); INSERT INTO a VALUES (1, 2, 0), (2, 2, 1)";

#[cfg(unix)]
#[tokio::test]
async fn a_clone_shares_its_origins_files_and_outlives_it() {
    use std::os::unix::fs::MetadataExt;

    let folder = tempfile::tempdir().unwrap();
    let storage = Storage::local(folder.path()).unwrap();
    rows(&open(&storage), &format!("{TABLE}; CREATE TABLE b CLONE a")).await;
    let links = async || {
        let files = paths(&storage, "main/b/")
            .await
            .into_iter()
            .filter(|path| !path.contains("_delta_log"));
        files.map(|path| folder.path().join(path).metadata().unwrap().nlink()).collect::<Vec<_>>()
    };
    assert_eq!(links().await, [2; 4]);
    rows(&open(&storage), "OPTIMIZE TABLE a FINAL; VACUUM a RETAIN 0 HOURS; DROP TABLE a").await;
    assert_eq!(links().await, [1; 4]);
    assert_eq!(
        rows(&open(&storage), "INSERT INTO b VALUES (2, 1, 0); SELECT count(), sum(ver) FROM b")
            .await,
        ["9,10"]
    );
}

#[tokio::test]
async fn a_rename_cut_short_leaves_the_table_under_one_name() {
    for writes in 0.. {
        for is_taken_meanwhile in [false, true] {
            let storage = Storage::in_memory();
            rows(&open(&storage), TABLE).await;
            let (dying, store) = Watched::new(&storage, writes);
            let outcome = try_rows(&open(&dying), "RENAME TABLE a TO b").await;

            let db = open(&storage);
            if is_taken_meanwhile {
                rows(&db, "CREATE TABLE IF NOT EXISTS b (other INT)").await;
            }
            rows(&db, "SHOW TABLES").await;
            let names = rows(&db, "SELECT name FROM system.tables WHERE total_rows = 9").await;
            assert!(names == ["b"] || names == ["a"] && outcome.is_err(), "{writes}: {names:?}");
            assert_eq!(rows(&db, &format!("SELECT sum(ver) FROM {}", names[0])).await, ["10"]);
            if !store.has_died() {
                assert!(writes > 6 && paths(&storage, "main/a/part-").await.is_empty());
                return;
            }
        }
    }
}
