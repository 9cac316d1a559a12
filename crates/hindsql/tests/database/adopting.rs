//! Adopting random histories, sound and damaged.

use fastrand::Rng;
use hindsql::Storage;

use crate::support::{assert_sound, day, for_each_seed, open, rows, try_rows};

#[derive(Debug, Clone, Copy)]
struct Version {
    id: u8,
    number: usize,
    from: Option<i64>,
    to: Option<i64>,
    is_tombstone: bool,
}

/// With gaps, empty intervals and keys that have gone.
fn sound_history(rng: &mut Rng) -> Vec<Version> {
    let mut versions = Vec::new();
    for id in 0..4 {
        let mut time = rng.i64(0..3);
        for left in (0..rng.u8(1..5)).rev() {
            let (from, is_tombstone) = (Some(time), rng.u8(..4) == 0);
            time += rng.i64(0..3);
            let to = (left > 0 || rng.bool()).then_some(time);
            versions.push(Version { id, number: versions.len(), from, to, is_tombstone });
            time += i64::from(rng.u8(..4) == 0);
        }
    }
    versions
}

fn damage(rng: &mut Rng, versions: &mut Vec<Version>) {
    let (at, time) = (rng.usize(..versions.len()), Some(rng.i64(0..10)));
    match rng.u8(..6) {
        0 => versions.push(versions[at]),
        1 => versions.push(Version { number: 100 + versions.len(), ..versions[at] }),
        2 => versions[at].to = None,
        3 => versions[at].to = time,
        4 => versions[at].from = time,
        _ => versions[at].from = None,
    }
    // Rows with one id must be copies, or no repair could make the ids unique.
    let changed = versions[at];
    versions
        .iter_mut()
        .filter(|other| other.number == changed.number)
        .for_each(|other| *other = changed);
}

fn export(versions: &[Version]) -> String {
    let time = |time: Option<i64>| time.map_or("NULL::TIMESTAMP".to_owned(), day);
    let row = |Version { id, number, from, to, is_tombstone }: &Version| {
        let mark = if *is_tombstone { "True" } else { "False" };
        format!(
            "({id}, {number}, 'v{number}', {}, {}, {}, '{mark}')",
            day(0),
            time(*from),
            time(*to)
        )
    };
    let rows = versions.iter().map(row).collect::<Vec<_>>().join(", ");
    format!(
        "FROM (VALUES {rows}) t(id, plan, dbt_scd_id, dbt_updated_at, dbt_valid_from, dbt_valid_to, dbt_is_deleted)"
    )
}

fn adopt(name: &str, history: &str, repair: bool) -> String {
    format!(
        "CREATE SNAPSHOT {name} WITH (unique_key = 'id', strategy = 'check', check_cols = 'plan', updated_at = '{}',
             hard_deletes = 'new_record', repair = {repair})
         HISTORY FROM ({history}) AS SELECT range::INT AS id, -1 AS plan FROM range(4) WITH NO DATA",
        day(0).replace('\'', "''")
    )
}

async fn random_adoption(seed: u64) {
    let (mut rng, db, context) =
        (Rng::with_seed(seed), open(&Storage::in_memory()), format!("seed {seed}"));
    let all = async |from: &str| rows(&db, &format!("SELECT * FROM ({from}) ORDER BY ALL")).await;
    let mut versions = sound_history(&mut rng);
    rng.shuffle(&mut versions);
    assert_eq!(rows(&db, &adopt("sound", &export(&versions), true)).await, [""; 0], "{context}");
    assert_eq!(all("FROM sound").await, all(&export(&versions)).await, "{context}");

    (0..rng.u8(1..6)).for_each(|_| damage(&mut rng, &mut versions));
    let damaged = export(&versions);
    let report = rows(&db, &adopt("mended", &damaged, true)).await;
    assert_sound(&db, "mended", "id", &context).await;
    let refusal = try_rows(&db, &adopt("strict", &damaged, false)).await;
    assert_eq!(
        refusal.is_err_and(|error| error.contains("unsound")),
        !report.is_empty(),
        "{context}"
    );

    // The report is all that lies between the export and the snapshot.
    let mut replayed = all(&damaged).await;
    for line in &report {
        let cells: Vec<_> = line.rsplitn(11, ',').collect();
        let [mark, to, from, updated, scd, plan, id, new_to, new_from, action, _] = cells[..]
        else {
            panic!("{line}")
        };
        let old = [id, plan, scd, updated, from, to, mark].join(",");
        replayed.remove(replayed.iter().position(|row| *row == old).unwrap());
        replayed.extend(
            (action == "changed")
                .then(|| [id, plan, scd, updated, new_from, new_to, mark].join(",")),
        );
    }
    let mut mended = all("FROM mended").await;
    replayed.sort();
    mended.sort();
    assert_eq!(replayed, mended, "{context}");

    rng.shuffle(&mut versions);
    rows(&db, &adopt("reordered", &export(&versions), true)).await;
    assert_eq!(all("FROM reordered").await, all("FROM mended").await, "{context}");
    assert_eq!(rows(&db, &adopt("again", "FROM mended", true)).await, [""; 0], "{context}");

    // A run dated before it all must still find where each key's history ends.
    rows(&db, &format!("REFRESH SNAPSHOT mended AT {}", day(0))).await;
    assert_sound(&db, "mended", "id", &context).await;
    assert_eq!(
        rows(&db, "SELECT count(*) FROM mended WHERE plan = -1 AND dbt_valid_to IS NULL").await,
        ["4"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn repair_gives_a_sound_history_and_leaves_a_sound_one_alone() {
    for_each_seed(40, random_adoption).await;
}
