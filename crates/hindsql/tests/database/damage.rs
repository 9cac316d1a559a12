//! Damage is named, and never read.

use fastrand::Rng;
use hindsql::{ErrorKind, Storage};
use object_store::ObjectStoreExt;
use object_store::path::Path;

use crate::support::{assert_fails, open, paths, rows, try_rows};

const QUERY: &str = "SELECT count(*), sum(k), max(v) FROM t";

/// A table with a checkpoint, entries after that, a deletion vector, and a file of several blocks.
async fn table() -> Storage {
    let storage = Storage::in_memory();
    let deletes: String = (0..12).map(|key| format!("DELETE FROM t WHERE k = {key};")).collect();
    let create = "CREATE TABLE t AS SELECT range AS k, md5(range::TEXT) AS v FROM range(2000)";
    rows(&open(&storage), &format!("{create}; {deletes} VACUUM t RETAIN 0 HOURS")).await;
    storage
}

async fn replace(storage: &Storage, path: &str, bytes: Option<Vec<u8>>) -> Vec<u8> {
    let (store, path) = (&storage.store, Path::from(path));
    let old = async { store.get(&path).await?.bytes().await }.await.unwrap_or_default();
    match bytes {
        Some(bytes) => drop(store.put(&path, bytes.into()).await.unwrap()),
        None => store.delete(&path).await.unwrap(),
    }
    old.into()
}

#[tokio::test]
async fn a_harmed_file_gives_the_right_answer_or_its_name() {
    let (storage, mut rng) = (table().await, Rng::with_seed(1));
    let (expected, mut refused) = (rows(&open(&storage), QUERY).await, 0);
    assert!(rows(&open(&storage), "CHECK TABLE t").await[0].starts_with("ok,13,1,"));
    for path in paths(&storage, "main/t/").await {
        let whole = replace(&storage, &path, None).await;
        let last_line = whole[..whole.len() - 1].iter().rposition(|&byte| byte == b'\n');
        let mut harmed = vec![Vec::new(), whole[..last_line.unwrap_or(7) + 1].to_vec()];
        for _ in 0..if path.ends_with(".json") { 2 } else { 12 } {
            let mut altered = whole.clone();
            altered[rng.usize(..whole.len())] ^= 1 << rng.u8(..8);
            harmed.push(altered);
        }
        for bytes in harmed {
            replace(&storage, &path, Some(bytes)).await;
            let (db, is_hint) = (open(&storage), path.ends_with("_last_checkpoint"));
            match db.sql(QUERY).await {
                Ok(_) => assert_eq!(rows(&db, QUERY).await, expected, "{path}"),
                Err(error) => {
                    assert!(
                        error.kind() == ErrorKind::Unreadable && error.to_string().contains(&path),
                        "{error}"
                    );
                    refused += 1;
                }
            }
            let check = try_rows(&db, "CHECK TABLE t").await;
            assert_eq!(check.is_err_and(|error| error.contains(&path)), !is_hint, "{path}");
        }
        replace(&storage, &path, Some(whole)).await;
    }
    assert!(refused > 40, "{refused}");
}

#[tokio::test]
async fn a_gap_in_the_log_is_never_read_past_or_filled() {
    let folder = tempfile::tempdir().unwrap();
    for storage in [Storage::in_memory(), Storage::local(folder.path()).unwrap()] {
        let (early, entry) = (open(&storage), "main/t/_delta_log/00000000000000000001.json");
        rows(&early, "CREATE TABLE t (k INT, v INT)").await;
        rows(&open(&storage), "INSERT INTO t VALUES (1, 1); INSERT INTO t VALUES (2, 2)").await;
        replace(&storage, entry, None).await;
        for db in [early, open(&storage)] {
            assert_fails(&db, QUERY, &[entry, "gap"]).await;
            assert_fails(&db, "INSERT INTO t VALUES (3, 3)", &[entry, "gap"]).await;
        }
        let next = replace(&storage, &entry.replace("1.json", "2.json"), None).await;
        replace(&storage, entry, Some(next)).await;
        assert_fails(&open(&storage), QUERY, &[entry, "altered"]).await;
    }
}

#[tokio::test]
async fn a_check_lists_every_damaged_file() {
    let storage = table().await;
    let harmed =
        [paths(&storage, "part-").await.remove(0), paths(&storage, "03.json").await.remove(0)];
    let db = open(&storage);
    rows(&db, QUERY).await;
    for path in &harmed {
        replace(&storage, path, None).await;
    }
    assert_fails(&db, "CHECK TABLE t", &[&harmed[0], &harmed[1]]).await;
}

#[tokio::test]
async fn a_check_finds_a_broken_rule() {
    let snapshot = "CREATE SNAPSHOT t WITH (unique_key = 'k', strategy = 'check', check_cols = 'all') AS SELECT 1 AS k";
    for create in [
        "CREATE TABLE t (k INT PRIMARY KEY); INSERT INTO t VALUES (1)",
        "CREATE TABLE t ENGINE = ReplacingMergeTree ORDER BY k AS SELECT 1 AS k",
        snapshot,
    ] {
        let storage = Storage::in_memory();
        rows(&open(&storage), &format!("{create}; CHECK TABLE t; CREATE TABLE twin CLONE t")).await;
        // As only a bug could: the twin's files are added with no key matched.
        let [table, twin] = ["main/t", "main/twin"]
            .map(|name| hindsql_store::Table::new(storage.clone(), name.into()));
        let mut bug =
            hindsql_store::Transaction::begin(&table, table.latest().await.unwrap().unwrap(), 1);
        bug.copy_from(&twin, &twin.latest().await.unwrap().unwrap()).await.unwrap();
        bug.record("rows", 1);
        bug.finish("BUG", Ok(())).await.unwrap();
        assert_fails(&open(&storage), "CHECK TABLE t", &["t failed its check", "key 1"]).await;
    }
}

#[tokio::test]
async fn another_format_is_refused() {
    let (storage, path) = (Storage::in_memory(), "main/t/_delta_log/00000000000000000000.json");
    rows(&open(&storage), "CREATE TABLE t (id INT)").await;
    let entry = String::from_utf8(replace(&storage, path, None).await).unwrap();
    for (old, new, cause) in [
        (r#"format":"1""#, r#"format":"2""#, "newer format"),
        ("hindsql", "other", "did not write"),
    ] {
        replace(&storage, path, Some(entry.replace(old, new).into())).await;
        assert_fails(&open(&storage), "FROM t", &[cause]).await;
        assert_fails(&open(&storage), "DROP TABLE t", &[cause]).await;
    }
}

#[tokio::test]
async fn damage_spreads_to_no_other_version_or_table() {
    let storage = table().await;
    rows(&open(&storage), "CREATE TABLE u AS SELECT 1 AS n; UPDATE u SET n = 2").await;
    let old = String::from_utf8(
        replace(&storage, "main/u/_delta_log/00000000000000000000.json", None).await,
    )
    .unwrap();
    replace(&storage, "main/u/_delta_log/00000000000000000000.json", Some(old.clone().into()))
        .await;
    let first = paths(&storage, "u/part-")
        .await
        .into_iter()
        .find(|path| old.contains(&path["main/u/".len()..]))
        .unwrap();
    replace(&storage, &first, None).await;
    assert_fails(&open(&storage), "RESTORE TABLE u TO VERSION AS OF 0", &[&first]).await;

    replace(&storage, "main/t/_delta_log/00000000000000000003.json", Some(Vec::new())).await;
    assert_fails(&open(&storage), "UPDATE u SET n = 3; VACUUM RETAIN 0 HOURS", &["03.json"]).await;
    assert_eq!(paths(&storage, "u/part-").await.len(), 1);

    let updates = "UPDATE v SET n = n + 1;".repeat(11);
    rows(&open(&storage), &format!("CREATE TABLE v AS SELECT 0 AS n; {updates}")).await;
    replace(&storage, "main/v/_delta_log/00000000000000000003.json", Some(Vec::new())).await;
    rows(&open(&storage), "DROP TABLE v").await;
    assert_eq!(paths(&storage, "v/part-").await, [""; 0]);
}
