//! Dry runs, and taking a bad run back.

use fastrand::Rng;
use hindsql::Storage;

use crate::support::{day, for_each_seed, open, paths, rows};

fn random_run(rng: &mut Rng, step: i64, more: &str) -> String {
    let (keys, salt) = (rng.u8(1..8), rng.u8(1..5));
    let source = format!(
        "SELECT range AS id, range * {salt} % 3 AS plan, {} AS at{more} FROM range({keys})",
        day(step)
    );
    match rng.u8(..3) {
        0 => format!(
            "REFRESH SNAPSHOT h FROM CHANGES ({}) DELETE WHEN plan = 1",
            source.replace(" AS at", " - INTERVAL 30 HOUR AS at")
        ),
        _ => format!("REFRESH SNAPSHOT h AT {} FROM ({source})", day(step)),
    }
}

async fn random_mistake(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let create = format!(
        "CREATE SNAPSHOT h WITH (unique_key = 'id', strategy = 'check', check_cols = 'plan', updated_at = 'at', hard_deletes = '{}')
         AS SELECT 0 AS id, 0 AS plan, {} AS at WITH NO DATA",
        if rng.bool() { "invalidate" } else { "new_record" },
        day(0)
    );
    let storage = Storage::in_memory();
    let (careful, hasty) = (open(&Storage::in_memory()), open(&storage));
    rows(&careful, &create).await;
    rows(&hasty, &create).await;
    for step in 2..10 {
        if rng.u8(..3) == 0 {
            let good =
                rows(&hasty, "DESCRIBE HISTORY h").await[0].split(',').next().unwrap().to_owned();
            // Far in the future, with a column too many, and with an option changed.
            rows(&hasty, &random_run(&mut rng, 100, ", 1.5 AS stray")).await;
            rows(&hasty, "ALTER SNAPSHOT h SET (hard_deletes = 'new_record'); OPTIMIZE TABLE h")
                .await;
            rows(&hasty, &format!("RESTORE TABLE h TO VERSION AS OF {good}")).await;
        }
        let (run, before) = (random_run(&mut rng, step, ""), paths(&storage, "").await);
        let foreseen = rows(&hasty.clone().read_only(), &format!("{run} DRY RUN")).await;
        assert_eq!(paths(&storage, "").await, before, "seed {seed}");
        assert_eq!(rows(&hasty, &run).await, foreseen, "seed {seed}");
        assert_eq!(rows(&careful, &run).await, foreseen, "seed {seed}");
        let everything = "FROM h ORDER BY ALL";
        assert_eq!(rows(&hasty, everything).await, rows(&careful, everything).await, "seed {seed}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_and_a_replay_equal_never_having_made_the_mistake() {
    for_each_seed(20, random_mistake).await;
}
