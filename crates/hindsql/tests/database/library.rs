//! What a program can do that SQL alone cannot.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use hindsql::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use hindsql::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use hindsql::chrono::{NaiveDate, TimeDelta};
use hindsql::{CancellationToken, ErrorKind, HardDeletes, Storage, Strategy, Value, text};

use crate::support::{assert_fails, open, open_folder, rows};

#[tokio::test]
async fn any_text_stays_text() {
    let (db, mut rng) = (open(&Storage::in_memory()), fastrand::Rng::with_seed(1));
    let pieces = [
        "'", "\\", "\"", "?", "$1", "$$", "--", "/*", ";", "\n", "\r", "\0", "é", "E", " ", ")",
        "`",
    ];
    for _ in 0..200 {
        let given: String = (0..rng.u8(..8)).map(|_| rng.choice(pieces).unwrap()).collect();
        let sql = "SELECT '?é' /* ? */ AS a, -- ?\r\n ?::TEXT AS b, ? AS c";
        let found = db.sql(sql).bind(&given).bind(&given).await.unwrap();
        assert!(
            [1, 2].iter().all(|&at| text::formatter(found[0].column(at))
                .unwrap()
                .value(0)
                .to_string()
                == given),
            "{given:?}"
        );
    }
}

#[tokio::test]
async fn each_kind_of_value_keeps_its_type() {
    let (db, day) = (open(&Storage::in_memory()), NaiveDate::from_ymd_opt(2026, 1, 2).unwrap());
    let time = day.and_hms_micro_opt(3, 4, 5, 6).unwrap();
    for (value, expected) in [
        (Value::from(-5), "-5 INTEGER"),
        (u64::MAX.into(), "18446744073709551615 UBIGINT"),
        (0.1.into(), "0.1 DOUBLE"),
        (f64::NEG_INFINITY.into(), "-inf DOUBLE"),
        (Value::Decimal("-12.50".into()), "-12.50 DECIMAL(4,2)"),
        (vec![0_u8, b'a'].into(), r"\x00a BLOB"),
        (day.into(), "2026-01-02 DATE"),
        (time.into(), "2026-01-02 03:04:05.000006 TIMESTAMP"),
        (TimeDelta::hours(-25).into(), "-1 day -01:00:00 INTERVAL"),
        (vec![Value::from("a"), Value::Null].into(), "[a, NULL] VARCHAR[]"),
    ] {
        let found = db.sql("SELECT $1::TEXT || ' ' || typeof($1)").bind(value).await.unwrap();
        assert_eq!(text::formatter(found[0].column(0)).unwrap().value(0).to_string(), expected);
    }
    let is_two = db.sql("SELECT 1 -? = 2").bind(-1).await.unwrap();
    assert!(is_two[0].column(0).as_boolean().value(0));
    assert_fails(&db, "SELECT ?, ?", &["takes 2 parameters, and was given 0"]).await;
    assert!(db.sql("SELECT ?").bind(Value::Decimal("1; DROP TABLE t".into())).await.is_err());
}

#[tokio::test]
async fn a_registered_name_is_replaced_and_belongs_to_its_session() {
    let db = open(&Storage::in_memory());
    rows(&db, "CREATE TABLE frame AS SELECT -1 AS n; CREATE VIEW stored AS FROM frame").await;
    for count in [3, 20_000] {
        let batch = RecordBatch::try_from_iter([(
            "N",
            Arc::new(Int64Array::from_iter_values(0..count)) as ArrayRef,
        )])
        .unwrap();
        db.register_batches("Frame", batch.schema(), vec![batch]).unwrap();
        assert_eq!(rows(&db, "SELECT count(n) FROM frame").await, [count.to_string()]);
    }
    let last_wins = "CREATE TABLE r ENGINE = ReplacingMergeTree ORDER BY k AS SELECT 1 AS k, n FROM frame; FROM r";
    assert_eq!(rows(&db, last_wins).await, ["1,19999"]);
    assert_eq!(rows(&db, "FROM stored").await, ["-1"]);
    assert_eq!(rows(&db.session(), "FROM frame").await, ["-1"]);
    assert_fails(&db, "DELETE FROM frame", &["is registered"]).await;
    db.register_batches(
        "other",
        Arc::new(Schema::new(vec![Field::new("n", DataType::Int8, true)])),
        Vec::new(),
    )
    .unwrap();
    assert_fails(&db, "CREATE VIEW v AS FROM other", &["would outlive other"]).await;
    assert!(db.unregister("frame"));
    assert_eq!(rows(&db, "FROM frame").await, ["-1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_statement_stops_and_writes_nothing() {
    let (db, token) = (open(&Storage::in_memory()), CancellationToken::new());
    let endless = "FROM range(1000000000000000)";
    let mut stream = db.sql(endless).cancelled_by(token.clone()).stream().await.unwrap();
    let write = db.sql(&format!("CREATE TABLE t AS {endless}")).cancelled_by(token.clone());
    let write = tokio::spawn(write.into_future());
    assert!(stream.try_next().await.unwrap().is_some());
    token.cancel();
    assert_eq!(stream.try_next().await.unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(stream.next().await.is_none());
    assert_eq!(write.await.unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
    assert_fails(&db, "FROM t", &["there is no table"]).await;
}

#[tokio::test]
async fn builders_take_any_names_and_types() {
    let db = open(&Storage::in_memory());
    let types = [
        DataType::Int8,
        DataType::UInt64,
        DataType::Decimal128(12, 2),
        DataType::Timestamp(TimeUnit::Microsecond, None),
        DataType::Utf8View,
    ];
    let fields = ["a\"b", "it's", "c", "d", "e"]
        .into_iter()
        .zip(types)
        .map(|(name, own)| Field::new(name, own, name == "e"));
    let columns = Schema::new(fields.collect::<Vec<_>>());
    for _ in 0..2 {
        let table = db.replacing_table("main.\"r r\"", &["a\"b"]).version("it's");
        table.if_not_exists().create(&columns).await.unwrap();
    }
    assert_eq!(*db.sql("FROM \"r r\"").stream().await.unwrap().schema(), columns);

    let snapshot = db
        .snapshot("s", &["it's"], Strategy::CheckAllBut(&["noise"]))
        .hard_deletes(HardDeletes::NewRecord);
    snapshot.with_no_data().create("SELECT 1 AS \"it's\", 0 AS noise -- the end").await.unwrap();
    let noon = NaiveDate::from_ymd_opt(2026, 1, 2).unwrap().and_hms_opt(12, 0, 0).unwrap();
    assert_eq!(db.refresh("s").at(noon).run().await.unwrap().inserted, 1);
    let counts = db
        .refresh("s")
        .from("SELECT ? AS \"it's\", 0 AS noise")
        .bind(2)
        .dry_run()
        .run()
        .await
        .unwrap();
    assert_eq!((counts.inserted, counts.deleted), (1, 1));
    assert_eq!(rows(&db, "SELECT dbt_valid_from FROM s").await, ["2026-01-02 12:00:00"]);
}

#[tokio::test]
async fn a_confined_session_reaches_only_its_own_tables_and_views() {
    let folder = tempfile::tempdir().unwrap();
    let db = open_folder(&folder.path().join("db"));
    db.create_database("other").unwrap();
    let setup = "COPY (SELECT 1 AS n) TO 'a.csv'; CREATE TABLE other.main.t AS SELECT 2 AS n; CREATE TABLE t (n INT);
        CREATE VIEW v AS FROM 'a.csv' UNION ALL FROM other.main.t";
    rows(&db, setup).await;
    let guest = db.session().confined();
    assert_eq!(rows(&guest, "INSERT INTO t FROM v; SELECT sum(n) FROM t").await, ["3"]);
    for sql in [
        "FROM 'a.csv'",
        "FROM read_csv('a.csv')",
        "COPY t FROM 'a.csv'",
        "COPY t TO 'b.csv'",
        "CREATE TEMP VIEW w AS FROM 'a.csv'",
        "CREATE VIEW w AS FROM 'a.csv'",
        "CREATE VIEW w AS FROM other.main.t",
        "CREATE SNAPSHOT w WITH (unique_key = 'n', strategy = 'check', check_cols = 'all') AS FROM 'a.csv' WITH NO DATA",
        "FROM other.main.t",
        "FROM other.system.tables",
        "DESCRIBE HISTORY other.main.t",
        "DROP TABLE other.main.t",
        "CREATE TABLE other.main.u (n INT)",
        "CREATE SCHEMA other.s",
        "ATTACH 'postgres://me@localhost/db' AS p",
    ] {
        assert_fails(&guest, sql, &["here, where only"]).await;
    }
}

#[tokio::test]
async fn builders_take_deletes() {
    let db = open(&Storage::in_memory());
    let types = [("id", DataType::Int64), ("v", DataType::Int64), ("is gone", DataType::UInt8)];
    let columns = Schema::new(types.map(|(name, of)| Field::new(name, of, false)).to_vec());
    let table = db.replacing_table("r", &["id"]).version_and_marker("v", "is gone");
    table.create(&columns).await.unwrap();
    let insert = "INSERT INTO r VALUES (1, 2, 1), (1, 1, 0), (2, 1, 0); SELECT id FROM r";
    assert_eq!(rows(&db, insert).await, ["2"]);

    let events = |day| format!("SELECT 1 AS id, TIMESTAMP '2026-01-0{day}' AS at");
    let snapshot = db.snapshot("s", &["id"], Strategy::Timestamp("at"));
    snapshot.hard_deletes(HardDeletes::Invalidate).create(&events(1)).await.unwrap();
    db.refresh("s").from_changes(&events(2), Some("id = 1")).run().await.unwrap();
    assert_eq!(rows(&db, "SELECT dbt_valid_to FROM s").await, ["2026-01-02 00:00:00"]);
}
