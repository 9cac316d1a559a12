//! The command as people run it, and every file in `sqllogic/` through it.
#![expect(clippy::unwrap_used, reason = "helpers fail as the tests that call them do")]

#[cfg(unix)]
mod processes;

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

struct Outcome {
    succeeded: bool,
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

fn hindsql(directory: &Path, arguments: &[&str], stdin: &str) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hindsql"));
    command
        .args(arguments)
        .current_dir(directory)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome {
        succeeded: output.status.success(),
        code: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// The CSV that `sql` prints, which must succeed.
fn run(directory: &Path, db: &str, sql: &str) -> String {
    let outcome = hindsql(directory, &["sql", "--db", db, "--format", "csv", "-c", sql], "");
    assert!(outcome.succeeded && outcome.stderr.is_empty(), "{}", outcome.stderr);
    outcome.stdout
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths
        .flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] })
        .collect();
    files.sort();
    files
}

fn repository() -> PathBuf {
    // Read at run time: one target folder may serve several checkouts.
    Path::new(&std::env::var("CARGO_MANIFEST_DIR").unwrap()).join("../..")
}

#[test]
fn every_sqllogic_file_passes() {
    let files = files_under(&repository().join("sqllogic"));
    let files: Vec<_> = files
        .iter()
        .map(|file| file.to_str().unwrap())
        .filter(|file| file.ends_with(".slt"))
        .collect();
    assert!(files.len() > 90);
    let shares = std::thread::available_parallelism().unwrap().get();
    std::thread::scope(|scope| {
        for share in 0..shares.min(files.len()) {
            let arguments: Vec<_> = ["slt"]
                .into_iter()
                .chain(files.iter().copied().skip(share).step_by(shares))
                .collect();
            scope.spawn(move || {
                let outcome = hindsql(&repository(), &arguments, "");
                assert!(
                    outcome.succeeded && outcome.stdout.ends_with(" passed, 0 failed\n"),
                    "{}",
                    outcome.stderr
                );
            });
        }
    });
}

#[test]
fn slt_reads_sqlites_forms_and_goes_on_after_a_failure() {
    let folder = tempfile::tempdir().unwrap();
    let script = "onlyif sqlite # a comment\nhalt\n
query IR nosort\nSELECT 7 / 2, 1\n----\n3\n1.000\n
query I\nSELECT 1\n----\n2\n
statement ok\nSELECT nothing\n
query II valuesort\nSELECT 2, 1\n----\n2 values hashing to 6ddb4095eb719e2a9f0a3f95677d24e0\n
query T\nSELECT 7 / 2\n----\n3\n";
    fs::write(folder.path().join("a.test"), script).unwrap();
    let outcome = hindsql(folder.path(), &["slt", "--set", "integer_division=true", "a.test"], "");
    assert_eq!(
        (outcome.succeeded, outcome.stdout.as_str()),
        (false, "3 passed, 2 failed\n"),
        "{}",
        outcome.stderr
    );
    assert!(outcome.stderr.contains("a.test:10"), "{}", outcome.stderr);
}

#[test]
fn slt_fails_only_if_a_file_falls_below_its_rate() {
    let folder = tempfile::tempdir().unwrap();
    let script = "statement ok\nCOPY (SELECT 1 AS a) TO '$__TEST_DIR__/a.csv'\n
query I\nFROM '$__TEST_DIR__/a.csv'\n----\n1\n\nquery I\nSELECT 1\n----\n2\n";
    fs::create_dir_all(folder.path().join("corpus/deep")).unwrap();
    fs::write(folder.path().join("corpus/deep/a.test"), script).unwrap();
    for (least, is_met) in [("50", true), ("50.1", false)] {
        fs::write(folder.path().join("rates"), format!("{least} deep/a.test\n")).unwrap();
        let outcome = hindsql(folder.path(), &["slt", "--rates", "rates", "corpus"], "");
        assert!(outcome.stdout.starts_with(" 50.00%"), "{}", outcome.stdout);
        assert_eq!(outcome.succeeded, is_met);
    }
}

#[test]
fn each_format_prints_each_result() {
    let sql = "CREATE TABLE t AS SELECT 'a|b,c' AS s, NULL AS n, 'NaN'::DOUBLE AS x, [1.50] AS l; FROM t; SELECT s FROM t WHERE false";
    let expected = [
        ("csv", "s,n,x,l\n\"a|b,c\",,nan,[1.50]\ns\n"),
        ("json", "[{\"s\":\"a|b,c\",\"n\":null,\"x\":\"NaN\",\"l\":[1.50]}]\n[]\n"),
        (
            "markdown",
            "| s | n | x | l |\n| --- | --- | --- | --- |\n| a\\|b,c | NULL | nan | \\[1.50] |\n\n| s |\n| --- |\n\n",
        ),
    ];
    for (format, output) in expected {
        assert_eq!(hindsql(Path::new("."), &["sql", "--format", format], sql).stdout, output);
    }
    let table = "+---+\n| a |\n+---+\n| 1 |\n+---+\n";
    assert_eq!(hindsql(Path::new("."), &[], "\u{feff}SELECT 1 AS a;\r\n").stdout, table);
}

#[test]
fn statements_run_in_order_and_stop_at_the_first_error() {
    let folder = tempfile::tempdir().unwrap();
    let outcome = hindsql(
        folder.path(),
        &["sql", "--db", "db"],
        "CREATE TABLE a (n INT); SELECT (; CREATE TABLE b (n INT)",
    );
    assert!(
        !outcome.succeeded
            && outcome.stdout.is_empty()
            && outcome.stderr.starts_with("error: syntax error")
    );
    assert_eq!(run(folder.path(), "db", "SHOW TABLES"), "schema,name,kind\nmain,a,table\n");
}

#[test]
fn a_stored_path_means_the_same_file_from_any_directory() {
    let folder = tempfile::tempdir().unwrap();
    let (here, elsewhere) = (folder.path(), &folder.path().join("elsewhere"));
    fs::create_dir(elsewhere).unwrap();
    fs::write(here.join("c.csv"), "id,v\n1,a\n").unwrap();
    let create = "CREATE VIEW v AS FROM 'c.csv';
        CREATE SNAPSHOT s WITH (unique_key = 'id', strategy = 'check', check_cols = 'all') AS FROM '*.csv'";
    run(here, "db", create);
    fs::write(here.join("c.csv"), "id,v\n1,b\n").unwrap();
    fs::write(elsewhere.join("c.csv"), "id,v\n2,decoy\n").unwrap();
    assert_eq!(
        run(elsewhere, "../db", "FROM v; REFRESH SNAPSHOT s"),
        "id,v\n1,b\ninserted,updated,deleted,unchanged\n0,1,0,0\n"
    );
}

#[test]
fn bad_input_gives_one_error_and_leaves_every_file_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let here = folder.path();
    let create = "COPY (SELECT value AS id FROM generate_series(1, 50000) series(value)) TO 'good.parquet';
        CREATE SNAPSHOT s WITH (unique_key = 'id', strategy = 'check', check_cols = 'all', hard_deletes = 'invalidate')
        AS SELECT 0 AS id";
    run(here, "db", create);
    let mut bytes = fs::read(here.join("good.parquet")).unwrap();
    fs::write(here.join("cut.parquet"), &bytes[..bytes.len() / 2]).unwrap();
    fs::write(here.join("empty.parquet"), "").unwrap();
    bytes[4..200].fill(0xFF);
    fs::write(here.join("mangled.parquet"), bytes).unwrap();

    let before = files_under(&here.join("db"));
    let sources = [
        ("'missing.parquet'", "there is no file"),
        ("'nothing-*.parquet'", "no file matches"),
        ("'cut.parquet'", "cut.parquet as Parquet"),
        ("'empty.parquet'", "empty.parquet as Parquet"),
        ("'mangled.parquet'", "mangled.parquet"),
        ("'good.parquet' UNION ALL SELECT 7", "such as 7"),
    ];
    for (source, cause) in sources {
        let outcome = hindsql(
            here,
            &["sql", "--db", "db"],
            &format!("REFRESH SNAPSHOT s FROM (SELECT * FROM {source})"),
        );
        assert!(!outcome.succeeded && outcome.stdout.is_empty());
        assert!(
            outcome.stderr.contains(cause) && outcome.stderr.lines().count() == 1,
            "{}",
            outcome.stderr
        );
        assert_eq!(files_under(&here.join("db")), before);
    }
}

#[test]
fn the_demo_keeps_a_history_and_counts_each_order_once() {
    let outcome = hindsql(&repository(), &["sql", "--format", "csv", "-f", "data/demo.sql"], "");
    assert!(outcome.stdout.contains("\n0,0,1,4\n"), "{}{}", outcome.stdout, outcome.stderr);
    assert!(outcome.stdout.ends_with("\n10000,10000,12000\n"), "{}", outcome.stdout);
}

/// A copy of the sample project.
fn shop() -> tempfile::TempDir {
    let (folder, sample) = (tempfile::tempdir().unwrap(), repository().join("data/shop"));
    for file in files_under(&sample) {
        let path = file.strip_prefix(&sample).unwrap();
        if !path.starts_with("target") && !path.starts_with("shop.hindsql") {
            fs::create_dir_all(folder.path().join(path).parent().unwrap()).unwrap();
            fs::copy(&file, folder.path().join(path)).unwrap();
        }
    }
    folder
}

#[test]
fn the_sample_project_rebuilds_only_what_a_day_of_orders_reaches() {
    let shop = shop();
    let command = |line: &str| {
        let outcome = hindsql(shop.path(), &line.split(' ').collect::<Vec<_>>(), "");
        assert!(outcome.succeeded, "{line}: {}", outcome.stderr);
        outcome
    };
    let first = command("build");
    assert!(first.stdout.is_empty() && first.stderr.contains("PASS=10 WARN=0 ERROR=0"));
    assert!(command("build").stderr.contains("(10 unchanged"));
    assert_eq!(command("build --quiet").stderr, "");

    let day = repository().join("data/orders_day3.csv");
    fs::copy(day, shop.path().join("raw/orders/2026-01-11.csv")).unwrap();
    assert_eq!(
        command("plan -s stg_orders customers_history")
            .stdout
            .lines()
            .map(|line| &line[..4])
            .collect::<BTreeSet<_>>(),
        BTreeSet::from(["run ", "skip"])
    );
    assert!(command("plan --output mermaid").stdout.starts_with("flowchart"));
    assert!(command("build").stderr.contains("(5 unchanged"));
    assert_eq!(
        command("show -s revenue_by_plan --output json --limit -1").stdout.matches("cents").count(),
        2
    );
    let query = "SELECT sum(cents) AS cents FROM dev.revenue_by_plan";
    let arguments = ["sql", "--project-dir", ".", "--format", "csv", "-c", query];
    assert_eq!(hindsql(shop.path(), &arguments, "").stdout, "cents\n14100\n");
    assert_eq!(
        command("ls -s tag:weekly+ --resource-type model --output name").stdout,
        "customers\nrevenue_by_plan\n"
    );
    assert!(command("compile -s big_orders").stdout.ends_with("where cents >= 5000\n"));
}

#[test]
fn a_project_s_exit_codes_are_dbt_s() {
    let shop = shop();
    let code = |line: &str| hindsql(shop.path(), &line.split(' ').collect::<Vec<_>>(), "").code;
    assert_eq!(code("build -s nothing"), Some(0));
    assert_eq!(code("run -s big_orders"), Some(1));
    assert_eq!(code("retry"), Some(1));
    assert_eq!(code("build -s nomethod:x"), Some(2));
    assert_eq!(code("run-operation nothing"), Some(2));
    assert_eq!(code("-q --no-use-colors source freshness --log-level debug -o f.json"), Some(0));
    assert!(shop.path().join("f.json").is_file());

    let with_target = |flags: &[&str], target| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hindsql"));
        command.arg("parse").args(flags).env("DBT_ENGINE_TARGET", target).current_dir(shop.path());
        command.output().unwrap().status.code()
    };
    assert_eq!(with_target(&[], "nothing"), Some(2));
    assert_eq!(with_target(&[], ""), Some(0));
    assert_eq!(with_target(&["-t", "prod"], "nothing"), Some(0));
}

#[test]
fn history_prints_a_timeline_with_the_changed_cells_marked() {
    let folder = tempfile::tempdir().unwrap();
    let run_at = |day: u8, rows: &str| {
        format!(
            "REFRESH SNAPSHOT s AT '2026-01-0{day}' FROM (FROM (VALUES {rows}) t(region, id, plan, seats));"
        )
    };
    let runs = [
        "CREATE SNAPSHOT s WITH (unique_key = ['region', 'id'], strategy = 'check', check_cols = 'all',
            hard_deletes = 'invalidate') AS SELECT 'eu' AS region, 1 AS id, '' AS plan, 1 AS seats WITH NO DATA;"
            .to_owned(),
        run_at(1, "('it''s', -1, 'free', 1), (NULL, 2, 'free', 1)"),
        run_at(2, "('it''s', -1, 'pro', 1)"),
    ];
    run(folder.path(), "db", &runs.concat());
    let history = |arguments: &[&str]| {
        hindsql(folder.path(), &[&["history", "--db", "db", "s"], arguments].concat(), "")
    };
    let table = history(&["it's", "-1"]).stdout;
    assert!(table.contains("*pro") && table.matches('*').count() == 1, "{table}");
    assert_eq!(
        history(&["\\N", "2", "--format", "csv"]).stdout,
        "valid_from,valid_to,change,changed_columns,region,id,plan,seats
2026-01-01 00:00:00,2026-01-02 00:00:00,inserted,,,2,free,1
2026-01-02 00:00:00,,deleted,,,,,
"
    );
    for (key, cause) in
        [(&["eu"][..], "give 2 values"), (&["eu", "x"], "'x'"), (&["eu", "9"], "no key")]
    {
        let outcome = history(key);
        assert!(!outcome.succeeded && outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
    assert!(run(folder.path(), "db", "DESCRIBE HISTORY s").contains("deleted=1"));
}

#[test]
fn a_mistake_beside_a_password_does_not_show_it() {
    for sql in
        ["ATTACH 'postgres://me:sek@ret@host/db' AS p oops", "ATTACH x 'mysql://me:sekret@host/db'"]
    {
        let error = hindsql(Path::new("."), &["sql", "-c", sql], "").stderr;
        assert!(
            error.contains("me:******") && !error.contains("sek") && !error.contains("ret"),
            "{error}"
        );
    }
}
