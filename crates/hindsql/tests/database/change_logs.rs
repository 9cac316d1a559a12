//! Random change logs, against a model that sees all of a key's events at once.

use std::collections::BTreeMap;

use fastrand::Rng;
use hindsql::{Database, Options, Storage};

use crate::support::{assert_sound, day, for_each_seed, open, paths, rows};

const KEYS: i64 = 4;
const DAYS: i64 = 12;

#[derive(Debug, Clone, Copy)]
struct Event {
    id: i64,
    day: i64,
    is_delete: bool,
    plan: u8,
    seen: u8,
}

#[derive(Debug, Clone, Copy)]
struct Settings {
    checks: bool,
    overwrites: bool,
    leaves_tombstones: bool,
    has_open_end: bool,
}

impl Settings {
    fn random(rng: &mut Rng) -> Self {
        let (checks, overwrites) = (rng.u8(..3) > 0, rng.bool());
        Self { checks, overwrites, leaves_tombstones: rng.bool(), has_open_end: rng.bool() }
    }

    fn create(self) -> String {
        format!(
            "CREATE SNAPSHOT h WITH (unique_key = 'id', updated_at = 'at', {}, overwrite_cols = {},
                 hard_deletes = '{}', dbt_valid_to_current = {})
             AS SELECT 0 AS id, 0 AS plan, 0 AS seen, {} AS at WITH NO DATA",
            if self.checks {
                "strategy = 'check', check_cols = 'plan'"
            } else {
                "strategy = 'timestamp'"
            },
            if self.overwrites { "'seen'" } else { "NULL" },
            if self.leaves_tombstones { "new_record" } else { "invalidate" },
            if self.has_open_end { "'9999-12-31'" } else { "NULL" },
            day(0),
        )
    }
}

fn random_events(rng: &mut Rng) -> Vec<Event> {
    let mut events = Vec::new();
    for (id, day) in (0..KEYS).flat_map(|id| (0..DAYS).map(move |day| (id, day))) {
        let event =
            Event { id, day, is_delete: rng.u8(..4) == 0, plan: rng.u8(..2), seen: rng.u8(..50) };
        events.extend(rng.bool().then_some(event));
    }
    events
}

fn values(events: &[Event]) -> String {
    let row =
        |e: &Event| format!("({}, {}, {}, {}, {})", e.id, e.plan, e.seen, day(e.day), e.is_delete);
    let rows: Vec<_> = events.iter().map(row).collect();
    format!("(VALUES {}) t(id, plan, seen, at, gone)", rows.join(", "))
}

fn refresh(events: &[Event]) -> String {
    format!("REFRESH SNAPSHOT h FROM CHANGES (FROM {}) DELETE WHEN gone", values(events))
}

/// Each version as `id,plan,seen,from,to,is_tombstone`.
fn expected(settings: Settings, events: &[Event]) -> Vec<String> {
    let mut versions: Vec<(Event, i64, Option<i64>, bool)> = Vec::new();
    for event in events {
        let last = versions.last_mut().filter(|last| last.0.id == event.id && last.2.is_none());
        let live = last.as_ref().filter(|last| !last.3).map(|last| last.0);
        match (last, live) {
            (_, None) if event.is_delete => {}
            (Some(last), Some(live)) if event.is_delete => {
                last.2 = Some(event.day);
                versions
                    .extend(settings.leaves_tombstones.then_some((live, event.day, None, true)));
            }
            (Some(last), Some(live)) if settings.checks && live.plan == event.plan => {
                last.0.seen = if settings.overwrites { event.seen } else { live.seen };
            }
            (last, _) => {
                last.into_iter().for_each(|last| last.2 = Some(event.day));
                versions.push((*event, event.day, None, false));
            }
        }
    }
    let line = |(Event { id, plan, seen, .. }, from, to, is_tombstone): (
        Event,
        i64,
        Option<i64>,
        bool,
    )| { format!("{id},{plan},{seen},{from},{},{is_tombstone}", to.unwrap_or(-1)) };
    versions.into_iter().map(line).collect()
}

async fn versions(db: &Database, settings: Settings) -> Vec<String> {
    let sql = format!(
        "SELECT id, plan, seen, day(dbt_valid_from) - 1, coalesce(day(nullif(dbt_valid_to, '9999-12-31')), 0) - 1, {}
         FROM h ORDER BY id, dbt_valid_from",
        if settings.leaves_tombstones { "dbt_is_deleted = 'True'" } else { "false" }
    );
    rows(db, &sql).await
}

async fn any_order(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (settings, events) = (Settings::random(&mut rng), random_events(&mut rng));
    let context = format!("seed {seed}, {settings:?}");
    let at_once = open(&Storage::in_memory());
    rows(&at_once, &format!("{}; {}", settings.create(), refresh(&events))).await;
    assert_eq!(versions(&at_once, settings).await, expected(settings, &events), "{context}");

    let mut shuffled = events.clone();
    shuffled.extend(events.iter().filter(|_| rng.u8(..4) == 0));
    rng.shuffle(&mut shuffled);
    let (storage, mut rest, mut given) = (Storage::in_memory(), &shuffled[..], BTreeMap::new());
    rows(&open(&storage), &settings.create()).await;
    while !rest.is_empty() {
        let (db, batch) =
            (open(&storage), rest.split_off(..rng.usize(1..=rest.len().min(8))).unwrap());
        let counts = rows(&db, &refresh(batch)).await;
        let counted = counts[0].split(',').map(|count| count.parse::<usize>().unwrap());
        assert_eq!(counted.sum::<usize>(), batch.len(), "{context}");
        given.extend(batch.iter().map(|event| ((event.id, event.day), *event)));
        let so_far: Vec<_> = given.values().copied().collect();
        assert_eq!(versions(&db, settings).await, expected(settings, &so_far), "{context}");
        if rng.u8(..4) == 0 {
            rows(&db, "OPTIMIZE TABLE h FINAL").await;
        }
    }
    let (db, everything) = (open(&storage), "FROM h ORDER BY id, dbt_valid_from");
    assert_eq!(rows(&db, everything).await, rows(&at_once, everything).await, "{context}");

    let before = paths(&storage, "").await;
    assert_eq!(
        rows(&db, &refresh(&events)).await,
        [format!("0,0,0,{}", events.len())],
        "{context}"
    );
    assert_eq!(paths(&storage, "").await, before, "{context}");

    // An extract dated before everything finds each key's last boundary, or it would overlap.
    let stale =
        format!("SELECT range AS id, 7 AS plan, 0 AS seen, {} AS at FROM range({KEYS})", day(-1));
    rows(&db, &format!("REFRESH SNAPSHOT h AT {} FROM ({stale})", day(-1))).await;
    assert_sound(&db, "h", "id", &context).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn order_and_batching_do_not_matter() {
    for_each_seed(40, any_order).await;
}

async fn beside_extracts(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (db, settings) = (open(&Storage::in_memory()), Settings::random(&mut rng));
    rows(&db, &settings.create()).await;
    for step in 0..10 {
        let mut events = random_events(&mut rng);
        rng.shuffle(&mut events);
        events.truncate(3);
        let sql = if rng.bool() {
            refresh(&events)
        } else {
            let extract =
                format!("SELECT DISTINCT ON (id) * EXCLUDE (gone) FROM {}", values(&events));
            format!("REFRESH SNAPSHOT h AT {} FROM ({extract})", day(step))
        };
        if let Err(error) = db.sql(&sql).await {
            assert!(error.to_string().contains("two different events"), "seed {seed}: {error}");
        }
        assert_sound(&db, "h", "id", &format!("seed {seed}, step {step}")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn events_and_extracts_together_leave_a_sound_history() {
    for_each_seed(30, beside_extracts).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_larger_than_memory_gives_the_same_history() {
    let events = "SELECT 'key ' || range * 7919 % 20011 AS id, range % 3 AS plan, to_timestamp(range * 31 % 60013)::TIMESTAMP AS at,
        range % 7 = 0 AS gone FROM range(60000)";
    let script = format!(
        "CREATE SNAPSHOT h WITH (unique_key = 'id', strategy = 'check', check_cols = 'plan', updated_at = 'at',
             hard_deletes = 'new_record') AS SELECT * EXCLUDE (gone) FROM ({events}) WITH NO DATA;
         REFRESH SNAPSHOT h FROM CHANGES ({events} WHERE range % 2 = 0) DELETE WHEN gone;
         EXPLAIN ANALYZE REFRESH SNAPSHOT h FROM CHANGES ({events}) DELETE WHEN gone"
    );
    let mut histories = Vec::new();
    for memory_limit in [None, Some(6 << 20)] {
        let (storage, limit) =
            (Storage::in_memory(), Options { memory_limit, ..Options::default() });
        let limited = Database::with_storage("test", storage.clone(), limit).unwrap();
        let (plan, db) = (rows(&limited, &script).await.concat(), open(&storage));
        assert_eq!(
            plan.contains("check, metrics=[spill_count=0"),
            memory_limit.is_none(),
            "{plan}"
        );
        assert_sound(&db, "h", "id", "a large log").await;
        histories.push(rows(&db, "FROM h ORDER BY dbt_scd_id").await);
    }
    assert!(histories[0] == histories[1]);
}
