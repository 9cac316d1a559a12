//! Work that does not fit the memory limit.

use hindsql::{Database, Options, Storage};

use crate::support::{assert_fails, open, rows};

/// Each day a tenth of the keys change, a tenth are missing, and yesterday's missing ones return.
fn extract(day: u32) -> String {
    format!(
        "SELECT 'a key too long for a view ' || value AS id, CASE WHEN value % 10 = {day} + 5 THEN {day} END AS v
         FROM generate_series(1, 60000) series(value) WHERE value % 10 <> {day}"
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn a_spilled_run_gives_the_history_of_one_in_memory() {
    let limit = Options { memory_limit: Some(4 << 20), threads: 2.try_into().ok() };
    let (small, large) = (Database::in_memory(limit).unwrap(), open(&Storage::in_memory()));
    let create = format!(
        "CREATE SNAPSHOT s WITH (unique_key = 'id', strategy = 'check', check_cols = 'all', hard_deletes = 'invalidate')
         AS {} WITH NO DATA",
        extract(0)
    );
    rows(&small, &create).await;
    rows(&large, &create).await;

    let twice = |day| {
        format!(
            "REFRESH SNAPSHOT s FROM ({} UNION ALL SELECT 'a key too long for a view 9', 1)",
            extract(day)
        )
    };
    for (day, mode) in [(1, "invalidate"), (2, "invalidate"), (3, "new_record"), (4, "new_record")]
    {
        assert_fails(&small, &twice(day), &["in 1 row, such as 'a key too long for a view 9'"])
            .await;
        let alter = format!("ALTER SNAPSHOT s SET (hard_deletes = '{mode}');");
        let refresh = format!("REFRESH SNAPSHOT s AT '2026-01-0{day}' FROM ({})", extract(day));
        let plan = rows(&small, &format!("{alter} EXPLAIN ANALYZE {refresh}")).await.concat();
        assert!(
            plan.contains("spill_count=")
                && !plan.contains("strategy=check, metrics=[spill_count=0"),
            "{plan}"
        );
        rows(&large, &format!("{alter} {refresh}")).await;
    }
    let history = "SELECT * FROM s";
    let (mut spilled, mut unspilled) = (rows(&small, history).await, rows(&large, history).await);
    spilled.sort();
    unspilled.sort();
    assert_eq!(spilled.len(), 54_000 + 3 * (6_000 + 12_000) + 2 * 6_000);
    assert!(spilled == unspilled);
}

#[tokio::test(flavor = "multi_thread")]
async fn sorts_and_groupings_spill_and_a_join_ends() {
    let limit = Options { memory_limit: Some(24 << 20), threads: 2.try_into().ok() };
    let db = Database::in_memory(limit).unwrap();
    let create = "CREATE TABLE t AS SELECT repeat('k', 60) || range * 7919 % 400009 AS k, range % 1000 AS g FROM range(400000)";
    rows(&db, create).await;
    for (sql, expected) in [
        ("SELECT max(n) FROM (SELECT row_number() OVER (ORDER BY k) AS n FROM t)", "400000"),
        (
            "SELECT max(n) FROM (SELECT row_number() OVER (PARTITION BY g ORDER BY k) AS n FROM t)",
            "400",
        ),
        ("SELECT count(n) FROM (SELECT k, max(g) AS n FROM t GROUP BY k)", "400000"),
    ] {
        assert_eq!(rows(&db, sql).await, [expected]);
        let spilled = "SELECT spill_count > 0 FROM system.query_log";
        assert_eq!(rows(&db, spilled).await.pop().unwrap(), "true", "{sql}");
    }
    assert_fails(
        &db,
        "SELECT count(*) FROM (FROM t EXCEPT FROM t)",
        &["out of memory", "raise the limit"],
    )
    .await;
}
