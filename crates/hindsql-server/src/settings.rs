//! The settings that PostgreSQL's clients ask for, and set, as they connect.

/// That of the PostgreSQL whose catalog is imitated.
pub(crate) const VERSION: &str = "16.0";

/// Each one's value, and the others that mean the same here.
const FIXED: [(&str, &str, &[&str]); 9] = [
    ("server_version", VERSION, &[]),
    ("server_version_num", "160000", &[]),
    ("server_encoding", "UTF8", &[]),
    ("client_encoding", "UTF8", &["utf-8", "unicode"]),
    ("datestyle", "ISO, YMD", &["iso", "iso, mdy", "iso, dmy"]),
    ("standard_conforming_strings", "on", &["true"]),
    ("transaction_isolation", "read committed", &[]),
    ("search_path", "main", &["default"]),
    ("statement_timeout", "0", &["default"]),
];

/// They change nothing that we send.
const HINTS: [&str; 5] = [
    "application_name",
    "client_min_messages",
    "extra_float_digits",
    "idle_in_transaction_session_timeout",
    "lock_timeout",
];

pub(crate) fn show(name: &str) -> Option<&'static str> {
    let name = if name == "transaction isolation level" { "transaction_isolation" } else { name };
    let fixed = FIXED.iter().find(|(own, ..)| *own == name).map(|(_, value, _)| *value);
    fixed.or(["timezone", "time zone"].contains(&name).then_some("UTC"))
}

/// Whether `SET name = value`, in lower case, asks for what is so already.
pub(crate) fn is_in_force(name: &str, value: &str) -> bool {
    let means = |(own, fixed, others): &(&str, &str, &[&str])| {
        *own == name && (fixed.eq_ignore_ascii_case(value) || others.contains(&value))
    };
    HINTS.contains(&name) || FIXED.iter().any(means)
}
