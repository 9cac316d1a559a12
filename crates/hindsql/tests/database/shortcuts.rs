//! Our sorts, windows and groupings against stock DataFusion's, and what they hand over to those.

use std::fs::File;

use datafusion::parquet::file::metadata::ParquetMetaDataReader;
use fastrand::Rng;
use hindsql::{Database, Options};

use crate::plans::{assert_same, engines};
use crate::support::{assert_fails, for_each_seed, open, rows, test_storage};

const COLUMNS: [&str; 9] = [
    "few",
    "many",
    "narrow",
    "txt",
    "far",
    "few > 3",
    "CAST(narrow AS DOUBLE)",
    "CAST(narrow AS DECIMAL(9, 2))",
    "CAST(many % 300 AS VARCHAR)",
];

fn some_of(random: &mut Rng, most: usize, write: impl Fn(&mut Rng, &str) -> String) -> String {
    let count = random.usize(1..=most);
    let chosen = random.choose_multiple(COLUMNS, count);
    chosen.into_iter().map(|column| write(random, column)).collect::<Vec<_>>().join(", ")
}

fn order(random: &mut Rng) -> String {
    some_of(random, 3, |random, column| {
        let (way, nulls) = (random.choice(["ASC", "DESC"]), random.choice(["FIRST", "LAST"]));
        format!("{column} {} NULLS {}", way.unwrap(), nulls.unwrap())
    })
}

async fn takes_shortcut(db: &Database, sql: &str, to: &str) -> bool {
    let plan = rows(db, &format!("EXPLAIN {sql}")).await;
    plan.iter().any(|line| line.contains("Shortcut to") && line.contains(to))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sort_gives_the_same_order() {
    for_each_seed(4, |seed| async move {
        let (mut random, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let engines = engines(&mut random, &[20_000], folder.path(), true).await;
        for _ in 0..8 {
            let sql = format!("SELECT id, txt FROM t0 ORDER BY {}, id DESC", order(&mut random));
            assert!(takes_shortcut(&engines.0, &sql, "SortExec").await, "{sql}");
            assert_same(&engines, &sql, seed).await;
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_window_gives_the_same_values() {
    const ALL: &str = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING";
    // Each with whether it needs an order without ties, and its frame.
    const CALLS: [(&str, bool, &str); 17] = [
        ("row_number()", true, ""),
        ("rank()", false, ""),
        ("dense_rank()", false, ""),
        ("lag(txt)", true, ""),
        ("lead(many, 2, -1)", true, ""),
        ("lag(far, -3)", true, ""),
        ("lead(narrow, 0)", true, ""),
        ("first_value(many)", true, ""),
        ("last_value(txt)", true, ALL),
        ("sum(many)", false, ""),
        ("sum(narrow)", true, "ROWS UNBOUNDED PRECEDING"),
        ("count(txt)", false, ""),
        ("count(*)", true, "ROWS UNBOUNDED PRECEDING"),
        ("sum(many)", false, ALL),
        ("max(txt)", false, ALL),
        ("min(far)", false, ALL),
        ("count(few)", false, ALL),
    ];
    const LEFT_ALONE: [(&str, bool, &str); 5] = [
        ("lag(many) IGNORE NULLS", true, ""),
        ("first_value(many) IGNORE NULLS", true, ""),
        ("sum(many) FILTER (WHERE few > 2)", true, ""),
        ("sum(many)", true, "ROWS 2 PRECEDING"),
        ("last_value(many)", true, ""),
    ];
    for_each_seed(3, |seed| async move {
        let (mut random, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let size = [20_000, 900, 3000][seed as usize % 3];
        let engines = engines(&mut random, &[size], folder.path(), true).await;
        for (call, is_strict, frame) in CALLS.into_iter().chain(LEFT_ALONE) {
            let by = some_of(&mut random, 2, |_, column| column.to_owned());
            let order = order(&mut random) + if is_strict { ", id" } else { "" };
            let sql = format!(
                "SELECT id, {call} OVER (PARTITION BY {by} ORDER BY {order} {frame}) FROM t0 ORDER BY id"
            );
            let is_usual = CALLS.contains(&(call, is_strict, frame));
            assert_eq!(takes_shortcut(&engines.0, &sql, "WindowAggExec").await, is_usual, "{sql}");
            assert_same(&engines, &sql, seed).await;
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_sum_of_doubles_or_decimals_is_right_or_overflows() {
    let db = open(&test_storage().0);
    let sums = |values: &str| {
        format!(
            "SELECT sum(v) OVER (PARTITION BY k ORDER BY n) FROM (VALUES {values}) t(k, n, v) ORDER BY k, n"
        )
    };
    let doubles = sums("(1, 1, NULL), (1, 2, 0.5e0), (1, 3, NULL), (1, 3, 2e0), (2, 1, 1e0)");
    assert_eq!(rows(&db, &doubles).await, ["", "0.5", "2.5", "2.5", "1.0"]);
    assert_eq!(rows(&db, &sums("(1, 1, 1.25), (1, 2, -3.5)")).await, ["1.25", "-2.25"]);
    for digit in ["6", "9"] {
        let huge = format!("'{}'::DECIMAL(38, 0)", digit.repeat(38));
        assert_fails(&db, &sums(&format!("(1, 1, {huge}), (1, 2, {huge})")), &["overflows"]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_grouping_gives_the_same_groups() {
    // The later ones outgrow the shortcut midway.
    const KEYS: [&str; 11] = [
        "few",
        "many",
        "few > 3",
        "-id",
        "CAST(few AS VARCHAR)",
        "few, CAST(many % 5 AS VARCHAR), few > 1",
        "narrow",
        "id * 40",
        "CAST(id * id * id AS VARCHAR)",
        "CASE WHEN id > 30000 THEN txt ELSE 'short' END",
        "few, CASE WHEN id > 30000 THEN many END",
    ];
    for_each_seed(2, |seed| async move {
        let (mut random, folder) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let engines = engines(&mut random, &[80_000], folder.path(), true).await;
        rows(&engines.0, "SET threads = 2").await;
        for keys in KEYS {
            let sql = format!(
                "SELECT min(id) AS first, {keys}, count(*), sum(many), max(txt), count(far) FILTER (WHERE few > 2)
                 FROM t0 GROUP BY {keys} ORDER BY first"
            );
            assert!(takes_shortcut(&engines.0, &sql, "AggregateExec").await, "{sql}");
            assert_same(&engines, &sql, seed).await;
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_that_outgrows_the_limit_is_handed_over_whole() {
    let limit = Options { memory_limit: Some(16 << 20), threads: 1.try_into().ok() };
    let db = Database::in_memory(limit).unwrap();
    let sql = "SELECT count(*), max(r), sum(r) FROM
        (SELECT row_number() OVER (PARTITION BY least(n // 10, 2000) ORDER BY n) AS r FROM range(820000) t(n))";
    let total = 2000 * 55 + 800_000_u64 * 800_001 / 2;
    assert_eq!(rows(&db, sql).await, [format!("820000,800000,{total}")]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lookup_in_a_plain_table_finds_rare_and_common_values() {
    let db = open(&test_storage().0);
    rows(&db, "CREATE TABLE t AS SELECT n, n % 50000 AS k, least(n, 150000) AS late, 'v' || n AS v FROM range(300000) t(n);
               DELETE FROM t WHERE n = 50007").await;
    let found = rows(&db, "SELECT v FROM t WHERE k IN (7, 49999) AND n < 160000").await;
    assert_eq!(found, ["v7", "v49999", "v99999", "v100007", "v149999", "v150007"]);
    let common = "SELECT count(v), sum(n) FROM t WHERE late IN (3, 150000)";
    assert_eq!(rows(&db, common).await, ["150001,33749925003"]);
    rows(&db, "UPDATE t SET v = 'new' WHERE k = 8").await;
    assert_eq!(rows(&db, "SELECT count(*), sum(n) FROM t WHERE v = 'new'").await, ["6,750048"]);
}

#[tokio::test]
async fn only_the_fields_of_a_struct_that_are_used_are_read() {
    let (db, folder) = (open(&test_storage().0), tempfile::tempdir().unwrap());
    let path = folder.path().join("nested.parquet");
    let file = format!("'{}'", path.display());
    let values =
        "CASE WHEN n > 0 THEN {'a': 'x' || n, 'b': {'c': n, 'd': [n]}, 'e': nullif(n, 2)} END";
    rows(&db, &format!("COPY (SELECT {values} AS s FROM range(3) t(n)) TO {file}")).await;
    let both = format!("SELECT s.e, s FROM {file} WHERE s.b.c = 1");
    assert_eq!(rows(&db, &both).await, ["1,\"{'a': x1, 'b': {'c': 1, 'd': [1]}, 'e': 1}\""]);

    let footer =
        ParquetMetaDataReader::new().parse_and_finish(&File::open(&path).unwrap()).unwrap();
    let (start, length) = footer.row_group(0).column(0).byte_range();
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[start as usize..][..length as usize].fill(0xFF);
    std::fs::write(&path, bytes).unwrap();
    assert_eq!(rows(&db, &format!("SELECT s.e, s.b.d FROM {file}")).await, [",", "1,[1]", ",[2]"]);
    assert_fails(&db, &both, &["cannot read"]).await;
}

#[tokio::test]
async fn what_a_shortcut_would_make_of_its_rows_counts_against_the_limit() {
    let limit = Options { memory_limit: Some(24 << 20), threads: 1.try_into().ok() };
    let db = Database::in_memory(limit).unwrap();
    let copies = "SELECT first_value(s) OVER (PARTITION BY n // 9 ORDER BY n) FROM (SELECT n, [n] AS s FROM range(99) t(n))";
    assert!(!takes_shortcut(&db, copies, "WindowAggExec").await);
    let nested = "SELECT count(x), max(r) FROM (SELECT x, row_number() OVER (ORDER BY h) AS r FROM
        (SELECT n * 7919 % 100003 AS h, {'a': arrow_cast(repeat('x', 200) || n, 'Utf8View')} AS x FROM range(100000) t(n)))";
    assert_eq!(rows(&db, nested).await, ["100000,100000"]);
    let spilled = "SELECT spill_count > 0 FROM system.query_log";
    assert_eq!(rows(&db, spilled).await.pop().unwrap(), "true");
}
