//! The snapshot keys and flags that dbt lacks.

use crate::sandbox::{Sandbox, assert_has, files_under};

const VERSIONS: &str =
    "select id, plan, day(dbt_valid_from), day(dbt_valid_to) from dev.plans order by all";

fn project(config: &str, rows: &str) -> Sandbox {
    Sandbox::new(&format!(
        "== snapshots/plans.sql
{{% snapshot plans %}}
{{{{ config(unique_key='id', strategy='timestamp', updated_at='at', hard_deletes='invalidate', {config}) }}}}
select * from 'plans.csv'
{{% endsnapshot %}}
== plans.csv
{rows}"
    ))
}

#[test]
fn a_snapshot_can_read_a_change_log() {
    let events = "op,id,plan,at\nU,1,free,2026-01-01\nU,1,team,2026-01-05";
    let shop = project("changes=true, delete_when=\"op = 'D'\"", events);
    assert_eq!(shop.ran("build"), "plans");
    assert_eq!(shop.ran("build"), "");
    shop.write("plans.csv", "op,id,plan,at\nD,1,,2026-01-07\nU,1,pro,2026-01-03\n");
    assert_eq!(shop.ran("build"), "plans");
    assert_eq!(shop.rows(VERSIONS), "1,free,1,3|1,pro,3,5|1,team,5,7");
}

#[test]
fn a_dry_run_counts_and_the_guard_refuses() {
    let shop =
        project("max_deleted_fraction=0.5", "id,plan,at\n1,free,2026-01-01\n2,free,2026-01-01");
    let dry_run = || shop.attempt("snapshot --dry-run").unwrap().outcomes[0].message.clone();
    assert_eq!(dry_run(), "would be created");
    assert_eq!(shop.ran("snapshot"), "plans");
    shop.write("plans.csv", "id,plan,at\n1,pro,2026-01-02\n");
    assert_eq!(dry_run(), "would have 0 inserted, 1 updated, 1 deleted, 0 unchanged");
    shop.write("plans.csv", "id,plan,at\n3,pro,2026-01-02\n");
    assert_has(&shop.failed("snapshot"), "would delete 2 of 2 keys");
    assert_eq!(shop.rows(VERSIONS), "1,free,1,|2,free,1,");
}

#[test]
fn a_history_from_dbt_is_adopted_once() {
    let shop = project("history_from=\"from 'old.csv'\"", "id,plan,at\n1,team,2026-01-05");
    shop.write(
        "old.csv",
        "id,plan,at,dbt_scd_id,dbt_updated_at,dbt_valid_from,dbt_valid_to
1,free,2026-01-01,a,2026-01-01,2026-01-01,
1,pro,2026-01-03,b,2026-01-03,2026-01-03,
",
    );
    assert_has(&shop.failed("snapshot"), "several open versions in 1 row");
    shop.edit("snapshots/plans.sql", "history_from", "repair=true, history_from");
    assert_eq!(shop.ran("snapshot"), "plans");
    assert_has(&shop.hear(), "were repaired");
    let report = files_under(&shop.path("target/repairs")).next().unwrap();
    assert_has(&std::fs::read_to_string(report).unwrap(), "several open versions,changed");

    std::fs::remove_file(shop.path("old.csv")).unwrap();
    assert_eq!(shop.ran("snapshot --force"), "plans");
    assert_eq!(shop.rows(VERSIONS), "1,free,1,3|1,pro,3,5|1,team,5,");
}
