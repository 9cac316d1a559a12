//! Random statements on a replacing table, against a map.

use std::collections::BTreeMap;

use fastrand::Rng;
use hindsql::{Database, Options, Storage};

use crate::support::{for_each_seed, rows, test_storage};

/// A key's columns, its `ORDER BY`, and the columns' values for the model's key `n`.
const SHAPES: [(&str, &str, &str); 8] = [
    ("a UInt64, b UInt8", "a", "n, 0"),
    ("a Int64, b UInt8", "a", "n * n * 7 - 1000, 0"),
    ("a String, b UInt8", "a", "'a long shared prefix ' || n, 0"),
    ("a UUID, b UInt8", "a", "md5(toString(n)), 0"),
    ("a Int16, b UInt32", "(a, b)", "n // 5000 - 1, n % 5000"),
    ("a Nullable(Float64), b Decimal(30,2)", "(a, b)", "nullif(n % 3, 0) - 1.5, n"),
    ("a String, b Int32", "(lower(a), b + 1)", "if(val % 2 = 0, 'K', 'k') || n % 7, n // 7"),
    ("a UInt64, b UInt8", "a", "if(n % 50 = 49, 18446744073709551615 - n, n), 0"),
];

#[derive(Debug, Clone, Copy, PartialEq)]
struct Row {
    val: i64,
    extra: i64,
    ver: i64,
    del: bool,
}

type Model = BTreeMap<i64, Row>;

struct Run {
    rng: Rng,
    storage: Storage,
    options: Options,
    db: Database,
    key_values: &'static str,
    keys: i64,
    model: Model,
    log: Vec<String>,
}

impl Run {
    async fn sql(&mut self, sql: String) -> Vec<String> {
        self.log.push(sql.clone());
        rows(&self.db, &sql).await
    }

    fn live(&self) -> impl Iterator<Item = (i64, Row)> {
        self.model.iter().filter(|(_, row)| !row.del).map(|(n, row)| (*n, *row))
    }

    /// Keys in order or scattered, some several times, with versions that tie, rise and fall.
    async fn insert(&mut self, step: i64, is_partial: bool) {
        let Self { rng, keys, .. } = self;
        let (keys, most) = (*keys, if step == 0 || rng.bool() { *keys * 3 / 2 } else { 20 });
        let (count, first) = (rng.i64(most / 2..most), rng.i64(0..keys) * i64::from(rng.bool()));
        let (stride, versions) = ([1, 1, 3, 7919][rng.usize(..4)], rng.i64(1..5));
        let (lowest, deleted_every) = (rng.i64(0..=step) - 3, [3, 11, i64::MAX][rng.usize(..3)]);
        let mut batch = Vec::new();
        for i in 0..count {
            let row = Row {
                val: step * 1_000_000 + i,
                extra: if is_partial { -1 } else { i },
                ver: lowest + i % versions,
                del: i % deleted_every == 2,
            };
            batch.push(((first + i * stride) % keys, row));
        }
        // As if they came one at a time, oldest first.
        batch.sort_by_key(|(_, row)| row.ver);
        for (n, mut row) in batch {
            match self.model.get(&n) {
                Some(stored) if stored.ver > row.ver => continue,
                Some(stored) if is_partial && !stored.del => row.extra = stored.extra,
                _ => {}
            }
            self.model.insert(n, row);
        }
        let (extra, i) = if is_partial { ("", "") } else { (", extra", ", i") };
        let source = format!(
            "SELECT value AS i, ({first} + value * {stride}) % {keys} AS n, {step} * 1000000 + value AS val FROM range({count}) series(value)"
        );
        let sql = format!(
            "INSERT INTO t (a, b, n, val, ver, del{extra}) SELECT {}, n, val, {lowest} + i % {versions}, i % {deleted_every} = 2{i} FROM ({source}) SETTINGS partial_update = {is_partial}",
            self.key_values
        );
        self.sql(sql).await;
    }

    async fn change(&mut self) {
        let (every, limit) = (self.rng.i64(2..9), self.rng.i64(0..self.keys));
        let filter = format!("WHERE val % {every} = 0 AND n <= {limit}");
        let chosen: Vec<_> =
            self.live().filter(|(n, row)| row.val % every == 0 && *n <= limit).collect();
        let (sql, change): (_, fn(Row) -> Option<Row>) = match self.rng.u8(..4) {
            0 => ("DELETE FROM t", |_| None),
            1 => ("UPDATE t SET del = 1", |row| Some(Row { del: true, ..row })),
            2 => ("UPDATE t SET ver = ver + 2", |row| Some(Row { ver: row.ver + 2, ..row })),
            _ => ("ALTER TABLE t UPDATE extra = extra + 1", |row| {
                Some(Row { extra: row.extra + 1, ..row })
            }),
        };
        for (n, row) in chosen {
            self.model.remove(&n);
            self.model.extend(change(row).map(|row| (n, row)));
        }
        self.sql(format!("{sql} {filter}")).await;
    }

    async fn check(&mut self, seed: u64) {
        let line = |(n, row): (i64, Row)| format!("{n},{},{},{}", row.val, row.extra, row.ver);
        let (n, from) = (self.rng.i64(0..self.keys), self.rng.i64(0..self.keys));
        let key = format!(
            "SELECT {} FROM (SELECT {n}::BIGINT AS n, {}::BIGINT AS val)",
            self.key_values,
            self.model.get(&n).map_or(0, |row| row.val)
        );
        let key = rows(&self.db, &key).await.concat();
        let by_key = match key.split_once(',').unwrap() {
            ("", b) => format!("a IS NULL AND b = {b}"),
            (uuid, _) if uuid.len() == 32 => format!("a = toUUID('{uuid}')"),
            (a, b) if a.parse::<f64>().is_ok() => format!("a = {a} AND b = {b}"),
            (a, b) => format!("a ILIKE '{a}' AND b = {b}"),
        };
        let questions: [(_, &(dyn Fn(i64) -> bool + Sync)); 3] = [
            ("true".to_owned(), &|_| true),
            (format!("n BETWEEN {from} AND {from} + 9"), &|own| (from..from + 10).contains(&own)),
            (by_key, &|own| own == n),
        ];
        for (filter, wanted) in questions {
            let sql = format!("SELECT n, val, extra, ver FROM t WHERE {filter}");
            let expected: Vec<_> = self.live().filter(|(n, _)| wanted(*n)).map(line).collect();
            let mut actual = rows(&self.db, &sql).await;
            actual
                .sort_by_cached_key(|line| line.split(',').next().unwrap().parse::<i64>().unwrap());
            assert!(actual == expected, "seed {seed}: {sql}\nafter {:#?}", self.log);
        }
        let counts = "SELECT (SELECT count() FROM t), tombstones, dead_rows * 3 <= (SELECT count() FROM t SETTINGS final = 0) FROM system.tables";
        let (live, all) = (self.live().count(), self.model.len());
        assert_eq!(
            rows(&self.db, counts).await,
            [format!("{live},{},true", all - live)],
            "seed {seed}: {:#?}",
            self.log
        );
    }
}

async fn random_statements(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (columns, key, key_values) = SHAPES[seed as usize % SHAPES.len()];
    // Large enough for several pages; and, under the limit, for several slices and merges.
    let (keys, steps) =
        [(12, 30), (9000, 12), (400, 30), (30_000, 5)][seed as usize / SHAPES.len() % 4];
    let memory_limit = (keys > 10_000).then_some(8 << 20);
    let options = Options { memory_limit, threads: rng.usize(1..4).try_into().ok() };
    let (storage, clock) = test_storage();
    let db = Database::with_storage("test", storage.clone(), options.clone()).unwrap();
    let mut run =
        Run { rng, storage, options, db, key_values, keys, model: Model::new(), log: Vec::new() };
    run.sql(format!(
        "CREATE TABLE t ({columns}, n Int64, val Int64, extra Int64 DEFAULT -1, ver Int32, del UInt8)
         ENGINE = ReplacingMergeTree(ver, del) ORDER BY {key} SETTINGS allow_nullable_key = 1"
    ))
    .await;

    let mut saved: Option<(String, Model)> = None;
    for step in 0..steps {
        clock.advance(run.rng.i64(0..1_000_000));
        match if step < 2 { 0 } else { run.rng.u8(..20) } {
            0..8 => run.insert(step, false).await,
            8..10 => run.insert(step, true).await,
            10..13 => run.change().await,
            13 => drop(run.sql("OPTIMIZE TABLE t".into()).await),
            14 => drop(run.sql("OPTIMIZE TABLE t FINAL".into()).await),
            15 => {
                run.model.retain(|_, row| !row.del);
                run.sql("OPTIMIZE TABLE t FINAL CLEANUP".into()).await;
            }
            choice @ 16..18 => {
                let moving = "CREATE TABLE c CLONE t; DROP TABLE t; RENAME TABLE c TO t";
                run.sql(if choice == 16 { "VACUUM t RETAIN 0 HOURS" } else { moving }.into()).await;
                saved = None;
            }
            _ => match saved.take() {
                None => {
                    saved = Some((
                        run.sql("SELECT version FROM system.tables".into()).await.concat(),
                        run.model.clone(),
                    ))
                }
                Some((version, model)) => {
                    run.sql(format!("RESTORE TABLE t TO VERSION AS OF {version}")).await;
                    run.model = model;
                }
            },
        }
        if run.rng.u8(..3) == 0 {
            run.db =
                Database::with_storage("test", run.storage.clone(), run.options.clone()).unwrap();
        }
        run.check(seed).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_statements_match_a_map() {
    for_each_seed(32, random_statements).await;
}
