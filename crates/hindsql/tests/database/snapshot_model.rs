//! Random histories, against a model that follows the documented rules row by row.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use hindsql::Storage;
use hindsql::arrow::temporal_conversions::timestamp_us_to_datetime;
use md5::{Digest, Md5};

use crate::support::{DAY, assert_sound, for_each_seed, open, paths, rows, try_rows};

const SEEDS: u64 = 40;
const STEPS: usize = 12;
const START: i64 = 20_000 * DAY;
const NEVER: i64 = 2_932_896 * DAY;

type Key = (Option<&'static str>, i64);

#[derive(Debug, Clone, PartialEq)]
struct Row {
    plan: Option<&'static str>,
    /// As SQL writes a double.
    score: Option<&'static str>,
    /// A column that the source gains and loses.
    extra: Option<i64>,
    updated_at: i64,
}

#[derive(Debug, Clone)]
struct Version {
    row: Row,
    id: String,
    updated_at: i64,
    from: i64,
    to: Option<i64>,
    is_tombstone: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Strategy {
    Timestamp,
    Check { all: bool, dated: bool },
}

#[derive(Debug, Clone, Copy)]
struct Settings {
    strategy: Strategy,
    hard_deletes: &'static str,
    has_open_end: bool,
    key_is_expression: bool,
}

impl Settings {
    fn random(rng: &mut Rng) -> Self {
        let check = Strategy::Check { all: rng.bool(), dated: rng.bool() };
        Self {
            strategy: if rng.u8(..3) == 0 { Strategy::Timestamp } else { check },
            hard_deletes: rng
                .choice(["ignore", "invalidate", "invalidate", "new_record", "new_record"])
                .unwrap(),
            has_open_end: rng.bool(),
            key_is_expression: rng.bool(),
        }
    }

    fn is_dated(self) -> bool {
        !matches!(self.strategy, Strategy::Check { dated: false, .. })
    }

    fn sql(self) -> String {
        let (strategy, check_cols) = match self.strategy {
            Strategy::Timestamp => ("timestamp", "NULL"),
            Strategy::Check { all, .. } => {
                ("check", if all { "'all'" } else { "['plan', 'score']" })
            }
        };
        format!(
            "(unique_key = ['region', '{}'], strategy = '{strategy}', check_cols = {check_cols}, updated_at = {},
              hard_deletes = '{}', dbt_valid_to_current = {})",
            if self.key_is_expression { "id + 0" } else { "id" },
            if self.is_dated() { "'updated_at'" } else { "NULL" },
            self.hard_deletes,
            if self.has_open_end { "'9999-12-31'" } else { "NULL" },
        )
    }
}

#[derive(Debug, Clone, Default)]
struct Model {
    history: BTreeMap<Key, Vec<Version>>,
    last_run: Option<i64>,
    has_extra: bool,
    has_marks: bool,
}

fn id_of(prefix: &str, start: i64) -> String {
    let format = if start % 1000 == 0 { "%F %T%.3f" } else { "%F %T%.6f" };
    let time = timestamp_us_to_datetime(start).unwrap().format(format);
    hex::encode(Md5::digest(format!("{prefix}|{time}")))
}

impl Model {
    /// The counts of the run, or `None` if it is refused.
    fn run(
        &mut self,
        settings: Settings,
        source: &BTreeMap<Key, Row>,
        with_extra: bool,
        at: i64,
    ) -> Option<[usize; 4]> {
        let mut next = self.history.clone();
        let [mut inserted, mut updated, mut deleted, mut unchanged] = [0; 4];
        for (key, row) in source {
            let row = Row { extra: row.extra.filter(|_| with_extra), ..row.clone() };
            let versions = next.entry(*key).or_default();
            match versions.last().filter(|last| last.to.is_none() && !last.is_tombstone) {
                Some(live) if !self.has_changed(settings, live, &row, with_extra) => {
                    unchanged += 1;
                    continue;
                }
                Some(_) => updated += 1,
                None => inserted += 1,
            }
            let time = if settings.is_dated() { row.updated_at } else { at };
            let boundary = versions.iter().map(|version| version.to.unwrap_or(version.from)).max();
            let last_live = versions
                .iter()
                .filter(|version| !version.is_tombstone)
                .map(|version| version.from)
                .max();
            let from = match boundary.zip(last_live) {
                Some((boundary, live)) if time < boundary || time <= live => {
                    at.max(boundary).max(live + 1)
                }
                _ => time,
            };
            if let Some(last) = versions.last_mut() {
                last.to.get_or_insert(from);
            }
            let id = id_of(&format!("{}|{}", key.0.unwrap_or_default(), key.1), from);
            versions.push(Version {
                row,
                id,
                updated_at: time,
                from,
                to: None,
                is_tombstone: false,
            });
        }
        for (_, versions) in next.iter_mut().filter(|(key, _)| !source.contains_key(key)) {
            let last = versions.last_mut().unwrap();
            if settings.hard_deletes == "ignore" || last.to.is_some() || last.is_tombstone {
                continue;
            }
            deleted += 1;
            let end = *last.to.insert(at.max(last.from));
            if settings.hard_deletes == "new_record" {
                let row = Row { extra: last.row.extra.filter(|_| with_extra), ..last.row.clone() };
                let id = id_of(&last.id, end);
                versions.push(Version {
                    row,
                    id,
                    updated_at: end,
                    from: end,
                    to: None,
                    is_tombstone: true,
                });
            }
        }
        if inserted + updated + deleted > 0 && self.last_run.is_some_and(|last| at <= last) {
            return None;
        }
        (self.history, self.last_run) = (next, self.last_run.max(Some(at)));
        self.has_extra |= with_extra;
        Some([inserted, updated, deleted, unchanged])
    }

    fn has_changed(&self, settings: Settings, live: &Version, row: &Row, with_extra: bool) -> bool {
        let score = |row: &Row| row.score.map(|score| score.trim_start_matches('-'));
        let Strategy::Check { all, .. } = settings.strategy else {
            return row.updated_at > live.updated_at;
        };
        let extra_differs = with_extra && (!self.has_extra || row.extra != live.row.extra);
        row.plan != live.row.plan
            || score(row) != score(&live.row)
            || all && (row.updated_at != live.row.updated_at || extra_differs)
    }

    /// The query for the whole history, and the rows that it should give.
    fn expected(&self, settings: Settings) -> (String, BTreeSet<String>) {
        let sql = format!(
            "SELECT region, id, plan, score, {} AS e, updated_at::BIGINT AS u, dbt_scd_id, dbt_updated_at::BIGINT AS du,
               dbt_valid_from::BIGINT AS f, dbt_valid_to::BIGINT AS t, {} AS d FROM history",
            if self.has_extra { "extra" } else { "NULL" },
            if self.has_marks { "dbt_is_deleted" } else { "'False'" },
        );
        let number =
            |number: Option<i64>| number.map_or_else(String::new, |number| number.to_string());
        let line =
            |key: &Key, Version { row, id, updated_at, from, to, is_tombstone }: &Version| {
                let (region, plan, score) = (
                    key.0.unwrap_or_default(),
                    row.plan.unwrap_or_default(),
                    row.score.unwrap_or_default(),
                );
                let (extra, to) =
                    (number(row.extra), number(to.or(settings.has_open_end.then_some(NEVER))));
                let mark = if *is_tombstone { "True" } else { "False" };
                format!(
                    "{region},{},{plan},{score},{extra},{},{id},{updated_at},{from},{to},{mark}",
                    key.1, row.updated_at
                )
            };
        (
            sql,
            self.history
                .iter()
                .flat_map(|(key, versions)| versions.iter().map(move |v| line(key, v)))
                .collect(),
        )
    }
}

fn source_sql(source: &BTreeMap<Key, Row>, with_extra: bool) -> String {
    let text = |value: Option<&str>| value.map_or("NULL".to_owned(), |value| format!("'{value}'"));
    let row = |(key, row): (&Key, &Row)| {
        let extra = row.extra.map_or("NULL".to_owned(), |extra| extra.to_string());
        format!(
            "({}, {}, {}, {}, {}, {extra}), ",
            text(key.0),
            key.1,
            text(row.plan),
            text(row.score),
            row.updated_at
        )
    };
    format!(
        "SELECT region, id, plan, score::DOUBLE AS score, arrow_cast(at, 'Timestamp(µs)') AS updated_at{}
         FROM (VALUES {}('', -1, '', '0', 0, 0)) t(region, id, plan, score, at, extra) WHERE id >= 0",
        if with_extra { ", extra" } else { "" },
        source.iter().map(row).collect::<String>(),
    )
}

fn change_source(
    rng: &mut Rng,
    source: &mut BTreeMap<Key, Row>,
    departed: &mut BTreeMap<Key, Row>,
    now: i64,
) {
    for _ in 0..rng.usize(..7) {
        let key = (rng.choice([None, Some("eu")]).unwrap(), rng.i64(0..4));
        let before = source.remove(&key);
        if let Some(row) = before.as_ref().filter(|_| rng.u8(..3) == 0) {
            departed.insert(key, row.clone());
            continue;
        }
        // Whole days, so that dates often fall exactly on earlier boundaries; some are in the future.
        let fresh = Row {
            plan: rng.choice([None, Some("free"), Some("a plan with a long name")]).unwrap(),
            score: rng.choice([None, Some("nan"), Some("0.0"), Some("-0.0"), Some("1.5")]).unwrap(),
            extra: rng.choice([None, Some(1), Some(2)]).unwrap(),
            updated_at: now + rng.i64(-3..=3) * DAY,
        };
        let row = match before.or_else(|| departed.get(&key).cloned()) {
            Some(old) if rng.u8(..4) == 0 => old,
            Some(old) if rng.u8(..3) == 0 => Row { updated_at: old.updated_at, ..fresh },
            _ => fresh,
        };
        source.insert(key, row);
    }
}

async fn random_history(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let storage = Storage::in_memory();
    let (mut db, mut settings, mut model) =
        (open(&storage), Settings::random(&mut rng), Model::default());
    let (mut source, mut departed, mut with_extra, mut now) =
        (BTreeMap::new(), BTreeMap::new(), false, START);
    let create = format!(
        "CREATE SNAPSHOT history WITH {} AS {} WITH NO DATA",
        settings.sql(),
        source_sql(&source, false)
    );
    rows(&db, &create).await;
    for step in 0..STEPS {
        let context = format!("seed {seed}, step {step}");
        model.has_marks |= settings.hard_deletes == "new_record";
        if rng.u8(..4) == 0 {
            settings = Settings::random(&mut rng);
            model.has_marks |= settings.hard_deletes == "new_record";
            rows(&db, &format!("ALTER SNAPSHOT history SET {}", settings.sql())).await;
        }
        if rng.u8(..3) == 0 {
            db = open(&storage);
        }
        with_extra ^= rng.u8(..6) == 0;
        now += rng.choice([-1, 0, 1, 1, 1, 1, 1, 2, 2, 2]).unwrap() * DAY;
        change_source(&mut rng, &mut source, &mut departed, now);

        let time = timestamp_us_to_datetime(now).unwrap();
        let refresh = format!(
            "REFRESH SNAPSHOT history AT '{time}' FROM ({})",
            source_sql(&source, with_extra)
        );
        let outcome = try_rows(&db, &refresh).await;
        match model.run(settings, &source, with_extra, now) {
            Some([inserted, updated, deleted, unchanged]) => {
                assert_eq!(
                    outcome,
                    Ok(vec![format!("{inserted},{updated},{deleted},{unchanged}")]),
                    "{context}"
                );
                let before = paths(&storage, "").await;
                assert_eq!(
                    rows(&db, &refresh).await,
                    [format!("0,0,0,{}", source.len())],
                    "repeating {context}"
                );
                assert_eq!(paths(&storage, "").await, before, "repeating {context}");
            }
            None => {
                assert!(outcome.is_err_and(|error| error.contains("not later than")), "{context}")
            }
        }
        let (sql, expected) = model.expected(settings);
        let mut actual = rows(&db, &sql).await;
        actual.sort();
        assert_eq!(actual, Vec::from_iter(expected), "{context}");
        assert_sound(&db, "history", "region, id", &context).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn random_histories_match_the_model_and_stay_sound() {
    for_each_seed(SEEDS, random_history).await;
}
