//! `ASOF JOIN` against the subquery that defines it.

use fastrand::Rng;
use hindsql::Storage;

use crate::support::{for_each_seed, open, rows};

async fn random_joins(seed: u64) {
    let (mut rng, db) = (Rng::with_seed(seed), open(&Storage::in_memory()));
    let time = ["{}", "{} / 2", "'t' || {}", "DATE '2026-01-01' + {}", "{}::DECIMAL(30, 2)"];
    let (time, key) = (rng.choice(time).unwrap(), rng.choice(["{}", "'k' || {}"]).unwrap());
    for table in ["l", "r"] {
        let mut number = |below: u8| match rng.u8(..=below) {
            0 => "NULL::INT".to_owned(),
            some => some.to_string(),
        };
        let mut row = |n| {
            let (key, time) = (key.replace("{}", &number(6)), time.replace("{}", &number(12)));
            format!("({n}, {key}, {}, {time})", number(2))
        };
        let values = (0..40).map(&mut row).collect::<Vec<_>>().join(", ");
        let kept = rng.choice([0, 3, 10, 40]).unwrap();
        let rows_kept =
            format!("FROM (VALUES {values}) t(n, k, j, t) WHERE n < {kept} OR '{table}' = 'l'");
        rows(&db, &format!("CREATE TABLE {table} AS {rows_kept}")).await;
    }
    rows(
        &db,
        "CREATE TABLE copy (n Int64, t Nullable(String)) ENGINE = ReplacingMergeTree ORDER BY n",
    )
    .await;
    for _ in 0..3 {
        let keys = [
            "",
            "l.k = r.k AND",
            "l.k IS NOT DISTINCT FROM r.k AND",
            "l.k = r.k AND r.j = l.j AND",
        ];
        let (order, nearest) =
            rng.choice([(">=", "max"), (">", "max"), ("<=", "min"), ("<", "min")]).unwrap();
        let on = format!("{} l.t {order} r.t", rng.choice(keys).unwrap());
        let filters = ["true", "l.n % 2 = 0", "RIGHT IS NULL", "RIGHT <> l.t"];
        let (filter, kind) = (rng.choice(filters).unwrap(), rng.choice(["LEFT", ""]).unwrap());
        let (own, theirs) = (filter.replace("RIGHT", "r.t"), filter.replace("RIGHT", "found"));
        let joined = format!("SELECT l.n, r.t::TEXT FROM l ASOF {kind} JOIN r ON {on} WHERE {own}");
        let defined = format!(
            "SELECT n, found::TEXT FROM (SELECT *, (SELECT {nearest}(r.t) FROM r WHERE {on}) AS found FROM l) l
             WHERE {theirs} AND ('{kind}' = 'LEFT' OR found IS NOT NULL) ORDER BY 1"
        );
        let expected = rows(&db, &defined).await;
        assert_eq!(
            rows(&db, &format!("{joined} ORDER BY 1")).await,
            expected,
            "seed {seed}: {joined}"
        );
        // A replacing table's insert plans its source otherwise, to keep the order.
        let copied = format!("TRUNCATE copy; INSERT INTO copy {joined}; FROM copy ORDER BY n");
        assert_eq!(rows(&db, &copied).await, expected, "seed {seed}: {copied}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_asof_join_finds_the_nearest_row() {
    for_each_seed(30, random_joins).await;
}
