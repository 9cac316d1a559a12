//! Real processes that are killed, interrupted, or refused by the disk.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::{files_under, hindsql, run};

const HINDSQL: &str = env!("CARGO_BIN_EXE_hindsql");
/// Rows that do not compress, without end.
const ENDLESS: &str = "SELECT range AS k, range::TEXT || random() AS v FROM range(1000000000000)";

fn start(folder: &Path, flags: &[&str], sql: &str) -> Child {
    let mut command = Command::new(HINDSQL);
    command.args(["sql", "--db", "db", "--format", "json", "-c", sql]).args(flags);
    command.current_dir(folder).env("TMPDIR", folder);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn wait_until(holds: impl Fn() -> bool) {
    assert!((0..12_000).any(|_| holds() || (sleep(Duration::from_millis(10)), false).1));
}

#[test]
fn four_writers_that_are_killed_at_random_lose_nothing() {
    const LIVES: u64 = 5;
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    run(folder, "db", "CREATE TABLE t AS SELECT -1 AS batch, 0 AS n");
    let writer = |writer: u64| {
        let (mut rng, mut acknowledged) = (Rng::with_seed(writer), Vec::new());
        for life in 0..LIVES {
            // One statement adds a batch and counts it, and so must be redone when it loses a race.
            let step = |batch| {
                format!(
                    "MERGE INTO t USING (SELECT if(range = 0, -1, {batch}) AS batch FROM range(11)) s ON t.batch = s.batch
                     WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (s.batch, 0); SELECT {batch} AS b;"
                )
            };
            let first = (writer * LIVES + life) * 100;
            let mut child = start(folder, &[], &(first..first + 50).map(step).collect::<String>());
            let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
            let mut said = Vec::from_iter(lines.by_ref().take(rng.usize(1..3)));
            sleep(Duration::from_millis(rng.u64(..150)));
            child.kill().unwrap();
            said.extend(lines);
            assert_eq!(String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap(), "");
            acknowledged.extend((first..first + said.len() as u64).map(|batch| batch.to_string()));
        }
        acknowledged
    };
    let acknowledged = std::thread::scope(|scope| {
        [0, 1, 2, 3]
            .map(|number| scope.spawn(move || writer(number)))
            .map(|own| own.join().unwrap())
            .concat()
    });
    let faults = format!(
        "SELECT count(*) - sum(n) - 1 AS uncounted, count(*) FILTER (size <> 10) - 1 AS torn, count(*) FILTER (batch IN ({})) AS kept
         FROM (SELECT batch, sum(n) AS n, count(*) AS size FROM t GROUP BY batch)",
        acknowledged.join(", ")
    );
    assert_eq!(
        run(folder, "db", &faults),
        format!("uncounted,torn,kept\n0,0,{}\n", acknowledged.len())
    );

    run(folder, "db", "CHECK TABLE t; OPTIMIZE TABLE t FINAL; VACUUM RETAIN 0 HOURS PURGE");
    let mut left = files_under(&folder.join("db/main/t"));
    left.retain(|file| !file.file_name().unwrap().to_string_lossy().starts_with(['0', '_']));
    assert_eq!(left.len(), 1, "{left:?}");
}

fn table_and_files(folder: &Path) -> Vec<PathBuf> {
    run(folder, "db", "CREATE TABLE t AS SELECT 0 AS k, '' AS v");
    files_under(folder)
}

#[test]
fn a_disk_that_refuses_a_write_leaves_the_table_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let before = table_and_files(folder.path());
    for (blocks, sql, cause) in [
        (0, "ALTER TABLE t ADD COLUMN w INT".to_owned(), "cannot write"),
        (64, format!("INSERT INTO t {ENDLESS} LIMIT 50000"), "cannot write"),
        (64, format!("COPY ({ENDLESS} LIMIT 50000) TO 'out.csv'"), "cannot write"),
        (64, format!("FROM ({ENDLESS} LIMIT 2000000) ORDER BY v"), "cannot spill"),
    ] {
        // A limit on the size of files is a full disk that needs no privileges.
        let limited = format!(
            r#"trap '' XFSZ; ulimit -f {blocks}; exec "$0" sql --db db --memory-limit 40MB --threads 2 -c "$1""#
        );
        let output = Command::new("sh")
            .args(["-c", &limited, HINDSQL, &sql])
            .current_dir(&folder)
            .output()
            .unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(1) && error.contains(cause) && error.contains("too large"),
            "{error}"
        );
        assert_eq!(files_under(folder.path()), before, "{sql}");
    }
}

#[test]
fn a_read_only_folder_can_be_read() {
    let folder = tempfile::tempdir().unwrap();
    let (before, program) = (table_and_files(folder.path()), folder.path().join("hindsql"));
    let chmod = |mode| {
        Command::new("chmod").args(["-R", mode, "db"]).current_dir(&folder).status().unwrap()
    };
    fs::hard_link(HINDSQL, &program).or_else(|_| fs::copy(HINDSQL, &program).map(drop)).unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    chmod("a-w,a+rX");
    let sql = |sql: &str| {
        let mut command = Command::new(&program);
        // Nothing is read-only to root.
        if folder.path().metadata().unwrap().uid() == 0 {
            command.uid(65534);
        }
        command.args(["sql", "--db", "db", "-c", sql]).current_dir(&folder).output().unwrap()
    };
    assert!(sql("CHECK TABLE t; CREATE TEMP TABLE u AS FROM t; FROM u").status.success());
    for write in
        ["INSERT INTO t VALUES (1, '')", "DROP TABLE t", "CREATE TABLE u (n INT)", "VACUUM"]
    {
        let error = String::from_utf8(sql(write).stderr).unwrap();
        assert!(
            error.contains("cannot write") && error.contains("Permission denied"),
            "{write}: {error}"
        );
    }
    chmod("u+w");
    assert_eq!(files_under(&folder.path().join("db")), before);
}

#[test]
fn ctrl_c_removes_what_the_statement_had_written() {
    let folder = tempfile::tempdir().unwrap();
    let before = table_and_files(folder.path());
    for sql in [format!("INSERT INTO t {ENDLESS}"), format!("COPY ({ENDLESS}) TO 'out.csv'")] {
        let child = start(folder.path(), &[], &sql);
        wait_until(|| files_under(folder.path()) != before);
        Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
        assert_eq!(child.wait_with_output().unwrap().status.code(), Some(130));
        assert_eq!(files_under(folder.path()), before, "{sql}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_killed_process_leaves_no_spill_file() {
    let folder = tempfile::tempdir().unwrap();
    let before = table_and_files(folder.path());
    let flags = ["--memory-limit", "40MB", "--threads", "2"];
    let mut child = start(folder.path(), &flags, &format!("FROM ({ENDLESS}) ORDER BY v"));
    let is_spill = |open: fs::DirEntry| {
        let is_ours = open.path().read_link().is_ok_and(|file| file.starts_with(&folder));
        is_ours && open.path().metadata().is_ok_and(|file| file.nlink() == 0 && file.len() > 0)
    };
    wait_until(|| {
        fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap().flatten().any(is_spill)
    });
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!(files_under(folder.path()), before);
}

#[test]
fn a_join_that_outgrows_the_limit_says_what_to_do() {
    let side = "(SELECT range::TEXT AS k FROM range(3000000))";
    let join = format!("SELECT count(*) FROM {side} a JOIN {side} b USING (k)");
    let error = hindsql(Path::new("."), &["sql", "--memory-limit", "8MiB", "-c", &join], "").stderr;
    assert!(
        error.contains("a join holds one side in memory, and that is over the limit of 8.0 MB"),
        "{error}"
    );
}
