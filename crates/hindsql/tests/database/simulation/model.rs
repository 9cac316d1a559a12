//! The statements of a simulation, and what each does to tables that are only lists of rows.

use std::collections::BTreeMap;

use fastrand::Rng;

pub const NAMES: [&str; 2] = ["a", "b"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    Replacing,
    Snapshot,
}

/// A key, a value, and whether it is current. Values never repeat, so a doubled statement shows.
pub type Row = (i64, i64, bool);
pub type Tables = BTreeMap<&'static str, Vec<Row>>;

#[derive(Debug, Clone)]
pub enum Action {
    Create,
    /// An insert, or a refresh.
    Write(Vec<(i64, i64)>),
    Update(i64),
    Delete(i64),
    Optimize,
    Vacuum(&'static str),
    Restore(u64, Vec<Row>),
    CloneTo(&'static str),
    RenameTo(&'static str),
    Drop,
}

#[derive(Debug, Clone)]
pub struct Statement {
    pub kind: Kind,
    pub table: &'static str,
    pub action: Action,
}

/// A table's version at some time, and its rows.
pub type Past = (&'static str, u64, Vec<Row>);

impl Kind {
    pub fn query(self, table: &str) -> String {
        match self {
            Self::Snapshot => format!("SELECT k, v, dbt_valid_to IS NULL FROM {table}"),
            _ => format!("SELECT k, v, true FROM {table}"),
        }
    }
}

impl Statement {
    /// `value` is one that no other statement has.
    pub fn random(
        rng: &mut Rng,
        kind: Kind,
        (tables, pasts): (&Tables, &[Past]),
        value: i64,
    ) -> Self {
        let table = rng.choice(tables.keys().copied().collect::<Vec<_>>()).unwrap_or(NAMES[0]);
        let other = NAMES[usize::from(table == NAMES[0])];
        let past = rng.choice(pasts).filter(|(name, ..)| *name == table);
        let action = match (rng.u8(..24), kind) {
            _ if tables.is_empty() && rng.u8(..4) > 0 => Action::Create,
            (0..=2, Kind::Plain | Kind::Replacing) => Action::Update(rng.i64(0..2)),
            (3, _) => Action::Delete(rng.i64(0..6)),
            (4..=6, _) => Action::Optimize,
            (7..=9, _) => {
                Action::Vacuum(rng.choice(["", "RETAIN 0 HOURS", "RETAIN 0 HOURS PURGE"]).unwrap())
            }
            (10 | 11, _) if let Some((_, version, rows)) = past => {
                Action::Restore(*version, rows.clone())
            }
            (12, _) => Action::CloneTo(other),
            (13 | 14, Kind::Plain | Kind::Replacing) => Action::RenameTo(other),
            (15, _) => Action::Drop,
            _ => Action::Write(
                (0..6)
                    .filter(|&key| key == value % 6 || rng.bool())
                    .map(|key| (key, value))
                    .collect(),
            ),
        };
        Self { kind, table, action }
    }

    pub fn spans_tables(&self) -> bool {
        matches!(self.action, Action::CloneTo(_) | Action::RenameTo(_))
    }

    pub fn sql(&self) -> String {
        let t = self.table;
        let values = |rows: &[(i64, i64)]| {
            Vec::from_iter(rows.iter().map(|row| format!("{row:?}"))).join(", ")
        };
        match (&self.action, self.kind) {
            (Action::Create, Kind::Plain) => format!("CREATE TABLE {t} (k BIGINT, v BIGINT)"),
            (Action::Create, Kind::Replacing) => format!("CREATE TABLE {t} (k Int64, v Int64) ENGINE = ReplacingMergeTree(v) ORDER BY k"),
            (Action::Create, Kind::Snapshot) => format!(
                "CREATE SNAPSHOT {t} WITH (unique_key = 'k', strategy = 'check', check_cols = 'v', hard_deletes = 'invalidate')
                 AS SELECT 0 AS k, 0 AS v WITH NO DATA"
            ),
            (Action::Write(rows), Kind::Snapshot) => format!("REFRESH SNAPSHOT {t} FROM (FROM (VALUES {}) t(k, v))", values(rows)),
            (Action::Write(rows), _) => format!("INSERT INTO {t} VALUES {}", values(rows)),
            (Action::Update(half), _) => format!("UPDATE {t} SET v = v + 1000 WHERE k % 2 = {half}"),
            (Action::Delete(key), _) => format!("DELETE FROM {t} WHERE k = {key}"),
            (Action::Optimize, _) => format!("OPTIMIZE TABLE {t} FINAL"),
            (Action::Vacuum(clauses), _) => format!("VACUUM {t} {clauses}"),
            (Action::Restore(version, _), _) => format!("RESTORE TABLE {t} TO VERSION AS OF {version}"),
            (Action::CloneTo(other), _) => format!("CREATE TABLE {other} CLONE {t}"),
            (Action::RenameTo(other), _) => format!("RENAME TABLE {t} TO {other}"),
            (Action::Drop, Kind::Snapshot) => format!("DROP SNAPSHOT {t}"),
            (Action::Drop, _) => format!("DROP TABLE {t}"),
        }
    }

    /// The tables after it, or `None` if it must be refused.
    pub fn applied(&self, before: &Tables) -> Option<Tables> {
        let mut tables = before.clone();
        if let Action::Create = self.action {
            return tables.insert(self.table, Vec::new()).is_none().then_some(tables);
        }
        let mut rows = tables.remove(self.table)?;
        match &self.action {
            Action::Write(new) => self.write(&mut rows, new),
            Action::Update(half) => {
                rows.iter_mut().filter(|row| row.0 % 2 == *half).for_each(|row| row.1 += 1000)
            }
            Action::Delete(key) => rows.retain(|row| row.0 != *key),
            Action::Restore(_, past) => rows.clone_from(past),
            Action::CloneTo(other) | Action::RenameTo(other) => {
                tables.insert(other, rows.clone()).is_none().then_some(())?;
            }
            Action::Create | Action::Optimize | Action::Vacuum(_) | Action::Drop => {}
        }
        if !matches!(self.action, Action::Drop | Action::RenameTo(_)) {
            rows.sort_unstable();
            tables.insert(self.table, rows);
        }
        Some(tables)
    }

    fn write(&self, rows: &mut Vec<Row>, new: &[(i64, i64)]) {
        if self.kind == Kind::Snapshot {
            rows.iter_mut().for_each(|row| row.2 = false);
        }
        rows.extend(new.iter().map(|&(key, value)| (key, value, true)));
        if self.kind == Kind::Replacing {
            rows.sort_unstable_by(|a, b| b.cmp(a));
            rows.dedup_by_key(|row| row.0);
        }
    }
}
