//! When versions start and end: the rules that keep a history sound. Times are microseconds.

/// Where a key's history stands before a new version is added.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Past {
    /// The latest time at which any of its versions starts or ends.
    pub boundary: i64,
    /// Whether its last live version began there. Another may not, or the two would share an id.
    pub live_at_boundary: bool,
}

/// The start of a version that the source dates `time`, in a run at `run_at`.
pub(crate) fn start(time: i64, run_at: i64, past: Past) -> i64 {
    let earliest = past.boundary.saturating_add(past.live_at_boundary.into());
    if time >= earliest { time } else { run_at.max(earliest) }
}

/// The end of a version that began at `valid_from` and is missing from a run at `run_at`.
pub(crate) fn deletion(valid_from: i64, run_at: i64) -> i64 {
    run_at.max(valid_from)
}

/// The time of a run that names none: `now` to the millisecond, and after the last run.
pub(crate) fn default_run_time(now: i64, last_run: Option<i64>) -> i64 {
    let now = now - now.rem_euclid(1000);
    last_run.map_or(now, |last| now.max(last.saturating_add(1000)))
}
