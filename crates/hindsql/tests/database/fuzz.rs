//! Mangled input for each parser of ours. It may be refused, but never panic, hang or overflow the
//! stack. `HINDSQL_SEEDS` runs more.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;

use crate::files::Folder;
use crate::support::{assert_fails, for_each_seed, rows, try_rows};

const PATIENCE: Duration = Duration::from_secs(120);

const TABLES: &str = "CREATE TABLE t (a INT PRIMARY KEY, b TEXT, d DATE, j JSON);
    INSERT INTO t VALUES (1, 'x', '2026-01-13', '[1]'), (2, NULL, NULL, NULL)";

/// With a space between tokens. None can write a file.
const STATEMENTS: &[&str] = &[
    "SELECT DISTINCT ON ( a ) a , b AS c FROM t WHERE a NOT IN ( 1 , NULL ) ORDER BY ALL LIMIT 2 OFFSET 1",
    "SELECT * EXCLUDE ( b ) REPLACE ( a + 1 AS a ) , COLUMNS ( 'a' ) FROM t AS u ( a , b )",
    "WITH c AS ( FROM t ) SELECT a , ( SELECT max ( a ) FROM c WHERE c . a < t . a ) FROM t",
    "SELECT sum ( a ) FILTER ( WHERE a > 0 ) OVER ( PARTITION BY b ORDER BY d ROWS 1 PRECEDING ) FROM t QUALIFY true",
    "FROM t ASOF LEFT JOIN t AS u ON t . a >= u . a FULL JOIN ( VALUES ( 1 ) ) v ( z ) USING ( z )",
    "SELECT a FROM t UNION ALL BY NAME SELECT b FROM t EXCEPT ALL SELECT 1 , '2'",
    "SELECT [ x + 1 FOR x IN [ 1 , 2 ] IF x > 1 ] [ 1 : 2 ] , { 'k' : j -> 0 } . k , list_filter ( [ 1 ] , x -> x = 1 ) FROM t",
    "SELECT CASE a WHEN 1 THEN - 1.5 :: DECIMAL ( 4 , 1 ) END , d + INTERVAL 1 DAY , count ( * ) FROM t GROUP BY ALL",
    "PIVOT t ON b USING sum ( a ) GROUP BY d",
    "UNPIVOT t ON a , b INTO NAME k VALUE v",
    "SELECT unnest ( [ a ] ) FROM t USING SAMPLE 1 ROWS",
    "DESCRIBE SELECT a // 2 , b || 'x' ILIKE '%' FROM t VERSION AS OF 1",
    "CREATE OR REPLACE TEMP TABLE u ( a INT NOT NULL DEFAULT 1 , s STRUCT ( k INT [ ] ) , UNIQUE ( a ) )",
    "CREATE TABLE r ( k UInt64 , v Nullable ( DateTime64 ( 3 , 'UTC' ) ) , e Enum8 ( 'a' = 1 ) ) ENGINE = ReplacingMergeTree ( ) ORDER BY ( k ) SETTINGS index_granularity = 1",
    "CREATE SNAPSHOT s WITH ( unique_key = 'a' , strategy = 'check' , check_cols = [ 'b' ] ) AS FROM t ; REFRESH SNAPSHOT s",
    "INSERT INTO t ( a , b ) VALUES ( 1 , DEFAULT ) ON CONFLICT ( a ) DO UPDATE SET b = excluded . b",
    "UPDATE t SET b = u . b FROM t AS u WHERE t . a = u . a ; DELETE FROM t WHERE EXISTS ( SELECT 1 )",
    "MERGE INTO t USING ( SELECT 1 AS a ) u ON t . a = u . a WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT ( a ) VALUES ( u . a )",
    "ALTER TABLE t ADD COLUMN IF NOT EXISTS c INT DEFAULT 0 , RENAME COLUMN b TO e",
    "CREATE VIEW w ( x ) AS SELECT a FROM t ; CREATE INDEX i ON t ( b ) ; DROP VIEW IF EXISTS w",
    "OPTIMIZE TABLE t FINAL ; VACUUM t ; SHOW TABLES ; SET integer_division = true",
];
const ODD_TOKENS: &str =
    "( ) [ ] { } , ; . * : '' \"\" 'é' ' $1 ? 0 -1 1e999 9223372036854775808 NULL /*";

const CSV: &[&str] = &[
    "id,name,day\n1,\"a, \"\"b\"\"\",2026-01-13\n2,é,2026-02-03 10:00\n",
    "sep=;\r\nReport\r\n\r\nid;price;day\r\n1;1.234,5;13.01.2026\r\n",
    "a\tb\n\"x\\\"\"\t1e3\n, \"y\"|\n",
];
const CSV_OPTIONS: &[&str] = &[
    "",
    ", header = false, null_padding = true",
    ", skip = 1, ignore_errors = true",
    ", escape = '\\', quote = ''''",
    ", quote = ',', thousands = ' '",
    ", columns = {'a': 'DECIMAL(9,2)', 'b': 'TEXT', 'c': 'DATE'}",
];
const JSON: &[&str] = &[
    "{\"a\":1,\"b\":{\"c\":[1,2.5e3]},\"d\":\"2026-01-13\"}\n{\"A\":\"\\u00e9\\\"é\",\"b\":null}\n",
    "[{\"a\":[[],{}],\"\":true},\n{\"a\":[{\"a\":-0}]}]",
];
const PATHS: &[&str] = &["$.b.c[#-1]", "$.\"a\"[*].*", "/b/c/0~1", "$[-9223372036854775808]"];
const TIME_FORMATS: &[&str] = &["%Y-%m-%d %H:%M:%S.%f%z", "%-d %B %y %I%p %Z", "%G%V%u %j %s %%%c"];
const TIMES: &[&str] = &["2026-01-13 10:00:00.5+01", "3 May 26 09PM", "2026011 013 99999999999"];
const PRINTF: &[&str] = &["%-+08,.2f|%5s|%%%x", "{0:é^+9,.3f} {{{1}}} {:x}"];
const ODD_CHARACTERS: &str = "\"'\\,;\t|\r\n \0é€😀{}[]:%$#*.-+09e";

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// A few of `parts` dropped, repeated, swapped or replaced by `spare` ones.
fn mangled<T: Clone>(random: &mut Rng, mut parts: Vec<T>, spare: &[T]) -> Vec<T> {
    for _ in 0..random.usize(1..4) {
        let Some(at) = random.choice(0..parts.len()) else { break };
        let end = parts.len().min(at + random.usize(1..5));
        let other = spare[random.usize(..spare.len())].clone();
        match random.u8(..9) {
            0 => drop(parts.remove(at)),
            1 => drop(parts.drain(at..end)),
            2 => drop(parts.splice(at..at, parts[at..end].to_vec())),
            3 => parts.swap(at, end - 1),
            4 => parts.truncate(end),
            5 | 6 => parts.insert(at, other),
            _ => parts[at] = other,
        }
    }
    parts
}

fn mangled_text(random: &mut Rng, samples: &[&str]) -> String {
    let spare: Vec<_> = ODD_CHARACTERS.chars().chain(samples.concat().chars()).collect();
    let sample = pick(random, samples).chars().collect();
    mangled(random, sample, &spare).into_iter().collect()
}

fn mangled_literal(random: &mut Rng, samples: &[&str]) -> String {
    format!("'{}'", mangled_text(random, samples).replace('\'', "''"))
}

async fn survives(folder: &Folder, sql: &str, input: &str) {
    let run = AssertUnwindSafe(try_rows(&folder.db, sql)).catch_unwind();
    match tokio::time::timeout(PATIENCE, run).await {
        Ok(Ok(Ok(_))) => {}
        Ok(Ok(Err(refusal))) if !refusal.contains("panic") => {}
        _ => panic!("a panic or a hang in: {sql}\n{input:?}"),
    }
}

#[tokio::test]
async fn statements() {
    for_each_seed(20, |seed| async move {
        let (folder, random) = (Folder::new(), &mut Rng::with_seed(seed));
        rows(&folder.db, TABLES).await;
        for statement in STATEMENTS {
            let others = [statement, pick(random, STATEMENTS), ODD_TOKENS];
            let spare: Vec<_> = others.iter().flat_map(|text| text.split(' ')).collect();
            let sql = mangled(random, statement.split(' ').collect(), &spare).join(" ");
            survives(&folder, &sql, "").await;
        }
    })
    .await;
}

#[tokio::test]
async fn csv_and_json_files() {
    for_each_seed(20, |seed| async move {
        let (folder, random) = (Folder::new(), &mut Rng::with_seed(seed));
        for options in CSV_OPTIONS {
            let (csv, json) = (mangled_text(random, CSV), mangled_text(random, JSON));
            let sql = format!("FROM read_csv({}{options})", folder.write("a.csv", &csv));
            survives(&folder, &sql, &csv).await;
            survives(&folder, &format!("FROM {}", folder.write("a.json", &json)), &json).await;
        }
    })
    .await;
}

#[tokio::test]
async fn paths_and_formats() {
    for_each_seed(40, |seed| async move {
        let (folder, random) = (Folder::new(), &mut Rng::with_seed(seed));
        let [json, path, format, time, printf] = [JSON, PATHS, TIME_FORMATS, TIMES, PRINTF]
            .map(|samples| mangled_literal(random, samples));
        let calls = [
            format!("json_extract('{{\"a\":[{{}}],\"b\":{{\"c\":[1]}}}}', {path})"),
            format!("json({json}), json_keys({json})"),
            format!("strftime(TIMESTAMPTZ '2026-01-13 10:00:00', {format})"),
            format!("strptime({time}, {format})"),
            format!("strptime({time}, '{}')", pick(random, TIME_FORMATS)),
            format!("printf({printf}, -1234.5, 'é', 255)"),
            format!("format({printf}, -1234.5, 'é', 255)"),
        ];
        for call in calls {
            survives(&folder, &format!("SELECT {call}"), "").await;
        }
    })
    .await;
}

#[tokio::test]
async fn deep_json() {
    let folder = Folder::new();
    for (open, close) in [("[", "]"), ("{\"a\":", "}")] {
        let deep = format!("{}\"INT\"{}", open.repeat(20_000), close.repeat(20_000));
        survives(&folder, &format!("FROM {}", folder.write("a.json", &deep)), open).await;
        for call in ["json('@')", "from_json('1', '@')", "'@' -> '$.a[0]'"] {
            survives(&folder, &format!("SELECT {}", call.replace('@', &deep)), open).await;
        }
    }
}

#[tokio::test]
async fn sql_past_a_limit_is_refused() {
    let nested = |open: &str, close: &str, n| format!("{}1{}", open.repeat(n), close.repeat(n));
    let ctes: Vec<_> = (0..2_001).map(|at| format!("c{at} AS (SELECT 1)")).collect();
    let cases = [
        (nested("(", ")", 401), "400 brackets"),
        (nested("", " OR true", 10_001), "10000 ANDs"),
        (nested("", " || 'a'", 2_001), "2000 operators"),
        (nested("", " + 1", 257), "256 operators"),
        (nested("abs(", ")", 257), "256 operators"),
        (nested("(SELECT ", ")", 17), "16 subqueries"),
        (nested("coalesce(", ", 2)", 17), "16 subqueries"),
        (nested("", " EXCEPT SELECT 2", 257), "256 EXCEPTs"),
        (format!("1 FROM t{}", ", t".repeat(256)), "256 tables"),
        (format!("(WITH {} SELECT 1)", ctes.join(", ")), "2000 queries"),
    ];
    let folder = Folder::new();
    for (sql, limit) in cases {
        assert_fails(&folder.db, &format!("SELECT {sql}"), &[limit]).await;
    }
    for sql in [nested("coalesce(NULL, ", ")", 20), nested("(SELECT ", ")", 8)] {
        assert_eq!(rows(&folder.db, &format!("SELECT {sql}")).await, ["1"]);
    }
}

#[tokio::test]
async fn a_huge_cross_join_can_be_cancelled() {
    let (folder, sql) =
        (Folder::new(), "SELECT max(a.range + b.range) FROM range(1000000) a, range(1000000) b");
    assert!(tokio::time::timeout(Duration::from_millis(500), folder.db.sql(sql)).await.is_err());
}
