//! What counts as a change to a statement's inputs, and what does not.

use std::fs;

use hindsql::{Database, Inputs, Storage};

use crate::support::{DAY, open, open_folder, rows, test_storage};

/// Those of `sql`, as a later process would find them.
async fn inputs_of(db: &Database, sql: &str) -> Inputs {
    let session = db.session();
    rows(&session, sql).await;
    let json = serde_json::to_string(&session.inputs()).unwrap();
    let inputs = serde_json::from_str(&json).unwrap();
    assert_eq!(session.inputs(), inputs);
    inputs
}

async fn change(db: &Database, inputs: &Inputs) -> String {
    db.first_change(inputs).await.unwrap().unwrap_or_default()
}

const SHOP: &str = "
    CREATE SCHEMA s;
    CREATE TABLE t AS SELECT 1 AS id; INSERT INTO t VALUES (2);
    CREATE TABLE other (id INT);
    CREATE VIEW s.v AS SELECT * FROM t;
    CREATE TABLE r (id Int32) ENGINE = ReplacingMergeTree ORDER BY id; INSERT INTO r VALUES (1);
    CREATE SNAPSHOT h WITH (unique_key = 'id', strategy = 'check', check_cols = 'all') AS FROM t";

#[tokio::test]
async fn only_a_change_to_what_was_read_is_one() {
    let cases = [
        ("FROM t", "INSERT INTO other VALUES (1)", ""),
        ("FROM t", "OPTIMIZE TABLE t FINAL; VACUUM t RETAIN 0 HOURS", ""),
        ("FROM t", "CREATE INDEX i ON t (id); DELETE FROM t WHERE id = 9", ""),
        ("FROM h", "REFRESH SNAPSHOT h; ALTER SNAPSHOT h SET (hard_deletes = 'invalidate')", ""),
        ("INSERT INTO other FROM t", "DELETE FROM other", ""),
        ("FROM t", "DELETE FROM t WHERE id = 1; OPTIMIZE TABLE t FINAL", "t changed"),
        ("FROM t", "ALTER TABLE t ADD COLUMN x INT", "t changed"),
        ("FROM t", "RESTORE TABLE t TO VERSION AS OF 0", "t changed"),
        ("FROM t", "DROP TABLE t", "t was dropped"),
        ("FROM other", "DROP TABLE other; CREATE TABLE other (id INT)", "other changed"),
        ("FROM h", "INSERT INTO t VALUES (3); REFRESH SNAPSHOT h", "h changed"),
        ("FROM s.v", "INSERT INTO t VALUES (3)", "t changed"),
        ("FROM s.v", "CREATE OR REPLACE VIEW s.v AS SELECT -id AS id FROM t", "v changed"),
        ("SELECT (SELECT max(id) FROM t)", "TRUNCATE t", "t changed"),
        ("CREATE TABLE c CLONE t", "TRUNCATE t", "t changed"),
        ("CREATE TABLE c AS t", "ALTER TABLE t ADD COLUMN x INT", "t changed"),
        ("CREATE TEMP TABLE x AS FROM t; FROM x", "TRUNCATE t", "t changed"),
        ("FROM s.v", "CREATE TABLE s.t (id INT)", "t now means s.t"),
        ("FROM test.t", "CREATE SCHEMA test", "there is now a schema test"),
        ("FROM t", "CREATE TEMP TABLE t (id INT)", "t is now a temporary table"),
        ("FROM t", "SET integer_division = true", "the settings changed"),
        ("FROM t", "SET default_null_order = 'nulls_first'", "the settings changed"),
        ("FROM t", "SET threads = 3", ""),
    ];
    for (reads, then, expected) in cases {
        let storage = Storage::in_memory();
        let db = open(&storage);
        rows(&db, SHOP).await;
        let inputs = inputs_of(&db, reads).await;
        assert_eq!(change(&open(&storage), &inputs).await, "", "{reads}");
        rows(&db, then).await;
        assert_eq!(change(&db, &inputs).await, expected, "{reads}; {then}");
    }
}

#[tokio::test]
async fn anything_unknown_is_a_change() {
    let db = open(&Storage::in_memory());
    rows(&db, SHOP).await;
    rows(&db, "CREATE VIEW clock AS SELECT now() AS n; CREATE VIEW outer_clock AS FROM clock")
        .await;
    rows(&db, "CREATE TABLE dated (id INT, day DATE DEFAULT current_date)").await;
    let cases = [
        ("SELECT current_timestamp", "it calls now()"),
        ("SELECT localtimestamp", "it calls now()"),
        ("SELECT today()", "it calls current_date()"),
        ("SELECT current_time", "it calls current_time()"),
        ("SELECT gen_random_uuid()", "it calls uuid()"),
        ("SELECT rand64()", "it calls rand64()"),
        ("FROM outer_clock", "it calls now()"),
        ("INSERT INTO dated (id) VALUES (1)", "it calls current_date()"),
        ("INSERT INTO dated VALUES (1, DEFAULT), (2, '2020-01-01')", "it calls current_date()"),
        ("INSERT INTO dated VALUES (1, today())", "it calls current_date()"),
        ("VALUES (random())", "it calls random()"),
        ("FROM range(year(now()))", "it calls now()"),
        ("PIVOT (SELECT year(now()) AS y, 1 AS n) ON y USING sum(n)", "it calls now()"),
        ("FROM h FOR SYSTEM_TIME AS OF now()", "it calls now()"),
        (
            "CREATE SNAPSHOT n WITH (unique_key = 'id', strategy = 'timestamp', updated_at = 'now()') AS FROM t",
            "it calls now()",
        ),
        ("REFRESH SNAPSHOT n", "it calls now()"),
        ("FROM t USING SAMPLE 1 ROWS", "it calls random()"),
        ("FROM t TABLESAMPLE (50 PERCENT)", "it calls random()"),
        ("FROM system.tables", "it reads system.tables"),
        ("FROM information_schema.columns", "it reads information_schema.columns"),
        ("SHOW TABLES", "it lists the tables"),
        ("DESCRIBE HISTORY t", "it reads the history of t"),
        ("FROM r SETTINGS final = 0", "it reads the superseded rows of r"),
        ("FROM other; INSERT INTO other VALUES (1); FROM other", "other changed while it was read"),
        (
            "FROM t; SET final = 0; FROM t; RESET final",
            "its statements ran with different settings",
        ),
        ("FROM t USING SAMPLE 1 ROWS (reservoir, 7)", ""),
        ("INSERT INTO dated VALUES (1, '2020-01-01')", ""),
        ("SELECT version(), current_database(), if(id > 9, error('no'), id) FROM t", ""),
        ("MERGE INTO other USING t ON other.id = t.id WHEN MATCHED AND t.id > 1 THEN DELETE", ""),
    ];
    for (sql, expected) in cases {
        assert_eq!(change(&db, &inputs_of(&db, sql).await).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn inputs_name_their_tables_and_their_release() {
    let (storage, clock) = test_storage();
    let db = open(&storage);
    rows(&db, SHOP).await;
    let inputs = inputs_of(&db, "CREATE TEMP TABLE x AS FROM s.v; FROM x, r").await;
    let names: Vec<_> = inputs.tables().map(|name| name.to_string()).collect();
    assert_eq!(names, ["test.main.r", "test.main.t", "test.s.v"]);

    // Enough commits that change nothing for the last change to be read from a checkpoint.
    for _ in 0..25 {
        clock.advance(DAY);
        rows(&db, "VACUUM t").await;
        assert_eq!(change(&open(&storage), &inputs).await, "");
    }
    let older = serde_json::to_string(&inputs).unwrap().replace(env!("CARGO_PKG_VERSION"), "0.0.1");
    assert_eq!(change(&db, &serde_json::from_str(&older).unwrap()).await, "hindsql was upgraded");
}

#[tokio::test]
async fn a_folder_built_again_has_changed() {
    let directory = tempfile::tempdir().unwrap();
    let folder = directory.path().join("shop");
    let db = open_folder(&folder);
    rows(&db, "CREATE TABLE t AS SELECT 1 AS id").await;
    let inputs = inputs_of(&db, "FROM t").await;
    fs::remove_dir_all(&folder).unwrap();
    rows(&open_folder(&folder), "CREATE TABLE t AS SELECT 2 AS id").await;
    assert_eq!(change(&db, &inputs).await, "t changed");
}

#[tokio::test]
async fn a_pattern_changes_with_its_files() {
    let directory = tempfile::tempdir().unwrap();
    let (db, file) = (open_folder(&directory.path().join("shop")), directory.path().join("a.csv"));
    let edits: [&dyn Fn(); 4] = [
        &|| fs::write(&file, "n\n2\n").unwrap(),
        &|| {
            let before = fs::metadata(&file).unwrap().modified().unwrap();
            fs::write(&file, "n\n3\n").unwrap();
            fs::File::options().write(true).open(&file).unwrap().set_modified(before).unwrap();
        },
        &|| fs::write(file.with_file_name("b.csv"), "n\n1\n").unwrap(),
        &|| {
            ["a.csv", "b.csv"]
                .iter()
                .for_each(|one| fs::remove_file(file.with_file_name(one)).unwrap())
        },
    ];
    for edit in edits {
        fs::write(&file, "n\n1\n").unwrap();
        let inputs = inputs_of(&db, "FROM '*.csv'").await;
        assert_eq!(change(&db, &inputs).await, "");
        edit();
        assert_eq!(change(&db, &inputs).await, "*.csv changed");
    }
}

#[tokio::test]
async fn a_moved_project_does_not_go_by_the_files_of_its_old_place() {
    let directory = tempfile::tempdir().unwrap();
    let [old, new] = ["old", "new"].map(|name| directory.path().join(name));
    let db = open_folder(&old.join("shop"));
    fs::write(old.join("a.csv"), "n\n1\n").unwrap();
    let of_view = inputs_of(&db, "CREATE VIEW v AS FROM 'a.csv'").await;
    let (of_reader, of_nothing) =
        (inputs_of(&db, "FROM v").await, inputs_of(&db, "SELECT 1").await);

    // The database goes, and the file stays as it was.
    fs::create_dir(&new).unwrap();
    fs::rename(old.join("shop"), new.join("shop")).unwrap();
    let db = open_folder(&new.join("shop"));
    for inputs in [of_view, of_reader] {
        assert!(change(&db, &inputs).await.starts_with("it read its files in"));
    }
    assert_eq!(change(&db, &of_nothing).await, "");
    let renamed = open_folder(&new.join("other"));
    assert_eq!(change(&renamed, &of_nothing).await, "the database has another name");
}
