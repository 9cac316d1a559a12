//! What sessions share and what they keep apart; pins, notes and read-only handles.

use hindsql::{ErrorKind, Storage};

use crate::support::{assert_fails, name, open, open_folder, rows};

#[tokio::test]
async fn a_session_has_its_own_settings_and_temporary_tables() {
    let db = open(&Storage::in_memory());
    rows(&db, "SET integer_division = true; CREATE TEMP TABLE x AS SELECT 1 AS n").await;
    let session = db.session();
    assert_fails(&session, "FROM x", &["there is no table x"]).await;
    rows(&session, "CREATE TABLE t AS SELECT 7 / 2 AS n; RESET integer_division").await;
    assert_eq!(rows(&db, "SELECT 7 / 2, t.n, x.n FROM t, x").await, ["3,3,1"]);
}

#[tokio::test]
async fn a_read_only_session_writes_only_temporary_tables() {
    let directory = tempfile::tempdir().unwrap();
    let db = open_folder(&directory.path().join("shop"));
    let options = "WITH (unique_key = 'id', strategy = 'check', check_cols = 'all')";
    rows(&db, "CREATE SCHEMA s; CREATE TABLE t AS SELECT 1 AS id; CREATE INDEX i ON t (id)").await;
    rows(&db, &format!("CREATE SNAPSHOT h {options} AS FROM t")).await;
    let reader = db.read_only().session();
    let writes = format!(
        "CREATE TABLE u (id INT); CREATE TABLE u CLONE t; CREATE VIEW u AS FROM t; CREATE SCHEMA u;
        CREATE SNAPSHOT u {options} AS FROM t; REFRESH SNAPSHOT h; ALTER SNAPSHOT h AS FROM t;
        INSERT INTO t VALUES (2); UPDATE t SET id = 2; DELETE FROM t; TRUNCATE t;
        MERGE INTO t USING h ON t.id = h.id WHEN MATCHED THEN DELETE; EXPLAIN ANALYZE DELETE FROM t;
        ALTER TABLE t ADD COLUMN x INT; RENAME TABLE t TO u; CREATE INDEX j ON t (id); DROP INDEX i;
        OPTIMIZE TABLE t; VACUUM t; RESTORE TABLE t TO VERSION AS OF 0;
        DROP TABLE t; DROP SNAPSHOT h; DROP SCHEMA s; COPY t TO 'out.csv'"
    );
    for sql in writes.split(';') {
        assert_eq!(reader.sql(sql).await.unwrap_err().kind(), ErrorKind::ReadOnly, "{sql}");
    }
    assert_eq!(reader.create_database("raw").unwrap_err().kind(), ErrorKind::ReadOnly);
    assert_eq!(reader.set_note("a", Vec::new()).await.unwrap_err().kind(), ErrorKind::ReadOnly);
    rows(&reader, "CREATE TEMP TABLE x AS t; INSERT INTO x FROM t; RENAME TABLE x TO y").await;
    assert_eq!(rows(&reader, "FROM y").await, ["1"]);
}

#[tokio::test]
async fn a_pin_holds_until_its_table_is_written_from_here() {
    let storage = Storage::in_memory();
    let (db, other) = (open(&storage), open(&storage));
    rows(&db, "CREATE TABLE t AS SELECT 1 AS n; CREATE VIEW v AS SELECT sum(n) AS total FROM t")
        .await;
    db.session().pin(&name("v")).await.unwrap();
    rows(&other, "INSERT INTO t VALUES (2); CREATE OR REPLACE VIEW v AS SELECT -sum(n) FROM t")
        .await;

    let session = db.session();
    assert_eq!(rows(&session, "CREATE TABLE c CLONE t; FROM v, t, c").await, ["1,1,1"]);
    assert_eq!(db.relation(&name("t")).await.unwrap().unwrap().rows, 1);
    assert!(other.first_change(&session.inputs()).await.unwrap().is_some());
    assert_fails(&db, "INSERT INTO t VALUES ('x')", &["x"]).await;
    assert_eq!(db.first_change(&session.inputs()).await.unwrap(), None);

    assert_eq!(rows(&session, "INSERT INTO t FROM t; FROM v").await, ["6"]);
    assert_fails(&db, "DROP VIEW v; FROM v", &["there is no table v"]).await;
    assert!(db.pin(&name("v")).await.is_err());
}

#[tokio::test]
async fn a_views_plan_is_never_used_again_once_it_would_differ() {
    let directory = tempfile::tempdir().unwrap();
    let [db, other] = [(); 2].map(|()| open_folder(&directory.path().join("shop")));
    rows(&db, "CREATE SCHEMA s; CREATE TABLE t AS SELECT 7 AS n").await;
    rows(&db, "CREATE VIEW s.half AS SELECT (n / 2)::DOUBLE AS n FROM t").await;
    rows(&db, "CREATE VIEW v AS SELECT sum(n) FROM s.half").await;
    let steps = [
        (&db, "SET integer_division = true", "3.0"),
        (&db, "RESET integer_division", "3.5"),
        (&other, "INSERT INTO t VALUES (1)", "4.0"),
        (&other, "OPTIMIZE TABLE t FINAL; VACUUM t RETAIN 0 HOURS", "4.0"),
        (&db, "CREATE TEMP TABLE t AS SELECT 2 AS n", "1.0"),
        (&db, "DROP TABLE t", "4.0"),
        (&other, "CREATE TABLE s.t AS SELECT 10 AS n", "5.0"),
        (
            &other,
            "CREATE OR REPLACE VIEW s.half AS WITH c AS MATERIALIZED (FROM t) FROM c UNION ALL FROM c",
            "20",
        ),
        (&other, "UPDATE s.t SET n = 1", "2"),
    ];
    for (writer, sql, expected) in steps {
        // Long enough for the logs' folders to be known by their stamps.
        tokio::time::sleep(std::time::Duration::from_millis(30)).await;
        rows(&db, "FROM v").await;
        rows(writer, sql).await;
        assert_eq!(rows(&db, "FROM v").await, [expected], "{sql}");
    }
    rows(&db, "CREATE VIEW a AS FROM t; CREATE VIEW b AS FROM a; FROM b").await;
    assert_fails(&db, "CREATE OR REPLACE VIEW a AS FROM b", &["would read itself"]).await;
}

#[tokio::test]
async fn relations_and_notes_can_be_looked_up() {
    let storage = Storage::in_memory();
    let db = open(&storage);
    rows(&db, "CREATE SCHEMA Shop; CREATE TABLE shop.T (a DECIMAL(5, 2), b TIMESTAMPTZ, c INT[])")
        .await;
    assert_eq!(db.schemas("TEST").await.unwrap(), ["main", "Shop"]);
    let [table] = &db.relations("test", "shop").await.unwrap()[..] else { panic!() };
    let casts =
        table.columns().into_iter().map(|one| format!("NULL::{} AS {}", one.data_type, one.name));
    let query = format!("SELECT {}", casts.collect::<Vec<_>>().join(", "));
    assert_eq!((&*table.name, db.columns_of(&query).await.unwrap()), ("T", table.columns()));
    for missing in ["t", "nowhere.t", "nowhere.shop.t"] {
        assert!(db.relation(&name(missing)).await.unwrap().is_none());
    }
    assert!(db.relations("nowhere", "shop").await.unwrap().is_empty());

    assert_eq!(db.note("../tests").await.unwrap(), None);
    for bytes in [vec![1], vec![2, 3]] {
        db.set_note("../tests", bytes.clone()).await.unwrap();
        assert_eq!(open(&storage).note("../tests").await.unwrap(), Some(bytes));
    }
}
