//! Databases in folders side by side.

use std::fs;

use crate::support::{assert_fails, open_folder, rows};

#[tokio::test]
async fn a_three_part_name_reaches_a_sibling() {
    let directory = tempfile::tempdir().unwrap();
    let shop = open_folder(&directory.path().join("shop.hindsql"));
    assert_fails(&shop, "CREATE SCHEMA raw.s", &["there is no database raw"]).await;
    for name in ["Raw", "RAW", "shop"] {
        shop.create_database(name).unwrap();
    }
    rows(&shop, "
        CREATE TABLE t AS SELECT 'shop' AS place;
        CREATE TEMP TABLE u AS SELECT 'temporary' AS place;
        CREATE SCHEMA raw.s;
        CREATE TABLE raw.main.t AS SELECT 'raw' AS place;
        CREATE TABLE raw.s.old CLONE t;
        ALTER TABLE raw.s.old RENAME TO u;
        UPDATE raw.s.u SET place = 'raw.s';
        CREATE VIEW raw.s.v AS FROM t UNION ALL FROM u UNION ALL FROM s.u UNION ALL FROM shop.main.t;
        CREATE VIEW v AS FROM RAW.s.v;
        CREATE SNAPSHOT raw.s.h WITH (unique_key = 'place', strategy = 'check', check_cols = 'all')
            AS FROM t;
        REFRESH SNAPSHOT raw.s.h
    ").await;
    let raw = open_folder(&directory.path().join("raw.hindsql"));
    for (db, view) in [(&shop, "v"), (&raw, "s.v"), (&raw, "shop.main.v")] {
        assert_eq!(
            rows(db, &format!("FROM {view} ORDER BY ALL")).await,
            ["raw", "raw.s", "raw.s", "shop"]
        );
    }
    assert_eq!(rows(&raw, "SELECT place FROM s.h").await, ["raw"]);
    let listed = "SELECT table_catalog, table_name FROM raw.information_schema.tables";
    assert_eq!(rows(&shop, listed).await, ["raw,t", "raw,h", "raw,u", "raw,v"]);
    assert_fails(&shop, "RENAME TABLE t TO raw.s.t", &["another database", "CLONE"]).await;

    let reader = shop.session();
    rows(&reader, "FROM v").await;
    rows(&raw, "DROP SNAPSHOT s.h").await;
    assert_eq!(shop.first_change(&reader.inputs()).await.unwrap(), None);
    rows(&raw, "TRUNCATE t").await;
    assert_eq!(shop.first_change(&reader.inputs()).await.unwrap().unwrap(), "t changed");
    rows(&shop, "DROP SCHEMA raw.s CASCADE").await;
    assert_eq!(shop.schemas("raw").await.unwrap(), ["main"]);
}

#[tokio::test]
async fn only_a_database_beside_it_is_a_sibling() {
    let directory = tempfile::tempdir().unwrap();
    let shop = open_folder(&directory.path().join("inner/shop"));
    for other in ["inner/Mixed", "inner/raw.hindsql", "outer"] {
        rows(&open_folder(&directory.path().join(other)), "CREATE TABLE t AS SELECT 1 AS n").await;
    }
    fs::create_dir_all(directory.path().join("inner/models/staging")).unwrap();
    assert_eq!(rows(&shop, "FROM mIXED.main.t").await, ["1"]);
    for name in ["raw", "models", "\"../outer\"", "\"..\"", "\"raw.hindsql\""] {
        assert_fails(&shop, &format!("CREATE TABLE {name}.main.u (n INT)"), &["no database"]).await;
    }
    assert!(shop.create_database("models").unwrap_err().to_string().contains("something else"));
    shop.create_database("../my db").unwrap();
    rows(&shop, "CREATE TABLE \"../My DB\".main.t (n INT)").await;
    assert!(directory.path().join("inner/~2e~2e~2fmy~20db/main/t").is_dir());
}
