//! The version of some files: a digest of their paths, sizes, times and inodes, or in a bucket of
//! their tags.
//!
//! Invariant: it is taken before they are read, and trusted only if each one's [`Stamp`] had settled
//! by then.

use std::fs::{self, Metadata};
use std::path::Path;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use hindsql_sql::files_matching;
use hindsql_store::{SourceFile, Stamp};
use md5::{Digest, Md5};

use super::Inputs;

/// What to do about a file whose stamp has not settled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    Wait,
    /// Read it at once, and promise nothing. For statements whose inputs may never be asked for.
    None,
}

/// The digest, and how long it takes to settle. `None` if a file is gone, or is a pipe or a device,
/// whose times say nothing of what it will give.
fn version(paths: &[SourceFile]) -> Option<(String, Duration)> {
    let (mut digest, mut left) = (Md5::new(), Duration::ZERO);
    for path in paths {
        if let Some(object) = path.listed() {
            digest.update(format!("{:?}", (path.to_str()?, object.size, object.e_tag.as_ref()?)));
            continue;
        }
        let stamp = Stamp::of(&fs::metadata(&**path).ok().filter(Metadata::is_file)?)?;
        let path = path.as_os_str().as_encoded_bytes();
        for number in stamp.numbers().into_iter().chain([path.len() as i128]) {
            digest.update(number.to_le_bytes());
        }
        digest.update(path);
        left = left.max(stamp.time_to_settle());
    }
    Some((hex::encode(digest.finalize()), left))
}

pub(super) fn still_match(directory: &str, pattern: &str, digest: &str) -> bool {
    let paths = files_matching(Path::new(directory), pattern).ok();
    paths.and_then(|paths| version(&paths)).is_some_and(|(now, _)| now == digest)
}

/// Says whether it did. A time longer than any tick means that another machine's clock is ahead.
async fn wait(time: Duration, patience: Patience) -> bool {
    time.is_zero()
        || patience == Patience::Wait
            && time <= Stamp::LONGEST_TICK
            && SpawnedTask::spawn_blocking(move || std::thread::sleep(time)).join().await.is_ok()
}

impl Inputs {
    /// The `paths` that `pattern` names in `directory`. They may be opened once this returns.
    pub(crate) async fn of_files(
        (directory, pattern): (&Path, &str),
        paths: &[SourceFile],
        patience: Patience,
    ) -> Self {
        let mut inputs = Self::default();
        let directory = if Path::new(pattern).is_absolute()
            || paths.iter().any(|path| path.listed().is_some())
        {
            Path::new("")
        } else {
            directory
        };
        match version(paths) {
            Some((digest, left)) if wait(left, patience).await => {
                inputs.add_digest(&directory.to_string_lossy(), pattern, &digest);
            }
            Some(_) => inputs.add_unknown(format!("{pattern} had only just been written")),
            None => inputs.add_unknown(format!("{pattern} is not an ordinary file")),
        }
        inputs
    }
}
