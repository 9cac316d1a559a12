//! The version of some files: a digest of their paths, sizes, times and inodes.
//!
//! It is taken before they are read. A file system dates writes by a clock that moves in ticks, so a
//! second write in the tick of the first can leave all of that alone. Invariant: a digest is trusted
//! only if the tick of the last change was over before the files were opened.

use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use hindsql_sql::files_matching;
use hindsql_store::{Clock, SystemClock};
use md5::{Digest, Md5};

use super::Inputs;

const SECOND_NANOS: i128 = 1_000_000_000;
/// Twice the longest tick of a kernel's clock.
const TICK_NANOS: i128 = 20_000_000;
/// That of a file system that keeps no fractions of a second.
const COARSE_TICK_NANOS: i128 = 2 * SECOND_NANOS + TICK_NANOS;

/// What to do about a file whose tick is not over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    Wait,
    /// Read it at once, and promise nothing. For statements whose inputs may never be asked for.
    None,
}

/// When its content or name last changed, when it claims to have, and which file it is.
#[cfg(unix)]
fn identity(file: &Metadata) -> Option<[i128; 3]> {
    use std::os::unix::fs::MetadataExt;
    let nanos = |seconds: i64, nanos: i64| i128::from(seconds) * SECOND_NANOS + i128::from(nanos);
    let changed = nanos(file.ctime(), file.ctime_nsec());
    Some([changed, nanos(file.mtime(), file.mtime_nsec()), file.ino().into()])
}

#[cfg(not(unix))]
fn identity(file: &Metadata) -> Option<[i128; 3]> {
    let nanos = |time: std::io::Result<std::time::SystemTime>| {
        i128::try_from(time.ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos()).ok()
    };
    let modified = nanos(file.modified())?;
    Some([modified, modified, nanos(file.created())?])
}

/// The digest, and when the last of the files' ticks ends. `None` if one is gone, or is a pipe or a
/// device, whose times say nothing of what it will give.
fn version(paths: &[PathBuf]) -> Option<(String, i128)> {
    let (mut digest, mut settled) = (Md5::new(), 0);
    for path in paths {
        let file = fs::metadata(path).ok().filter(Metadata::is_file)?;
        let [changed, modified, inode] = identity(&file)?;
        let path = path.as_os_str().as_encoded_bytes();
        for number in [path.len() as i128, file.len().into(), changed, modified, inode] {
            digest.update(number.to_le_bytes());
        }
        digest.update(path);
        let tick = if changed % SECOND_NANOS == 0 { COARSE_TICK_NANOS } else { TICK_NANOS };
        settled = settled.max(changed + tick);
    }
    Some((hex::encode(digest.finalize()), settled))
}

pub(super) fn still_match(directory: &str, pattern: &str, digest: &str) -> bool {
    let paths = files_matching(Path::new(directory), pattern).ok();
    paths.and_then(|paths| version(&paths)).is_some_and(|(now, _)| now == digest)
}

/// Says whether the time has come. One far ahead is by another machine's clock.
async fn wait_until(nanos: i128, patience: Patience) -> bool {
    // Not the database's clock, which a test may have replaced: the files are dated by this one.
    let left = nanos - i128::from(SystemClock.now_micros()) * 1000;
    let sleep = move || std::thread::sleep(Duration::from_nanos(left as u64));
    left <= 0
        || patience == Patience::Wait
            && left <= COARSE_TICK_NANOS
            && SpawnedTask::spawn_blocking(sleep).join().await.is_ok()
}

impl Inputs {
    /// The `paths` that `pattern` names in `directory`. They may be opened once this returns.
    pub(crate) async fn of_files(
        (directory, pattern): (&Path, &str),
        paths: &[PathBuf],
        patience: Patience,
    ) -> Self {
        let mut inputs = Self::default();
        let directory = if Path::new(pattern).is_absolute() { Path::new("") } else { directory };
        match version(paths) {
            Some((digest, settled)) if wait_until(settled, patience).await => {
                inputs.add_digest(&directory.to_string_lossy(), pattern, &digest);
            }
            Some(_) => inputs.add_unknown(format!("{pattern} had only just been written")),
            None => inputs.add_unknown(format!("{pattern} is not an ordinary file")),
        }
        inputs
    }
}
