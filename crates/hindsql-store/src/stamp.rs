//! Telling from one `stat` that a local file or folder is as it was.
//!
//! A file system dates changes by a clock that moves in ticks, so a second change in the tick of the
//! first can leave the times alone. A stamp therefore stands only for what is read after its tick.

use std::fs::Metadata;
use std::time::Duration;

use crate::{Clock, SystemClock};

const SECOND_NANOS: i128 = 1_000_000_000;
/// Twice the longest tick of a kernel's clock.
const TICK: Duration = Duration::from_millis(20);

/// What any change to a file, or to the names in a folder, changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    bytes: u64,
    inode: u64,
    /// When its content or its name last changed, in nanoseconds since 1970.
    changed: i128,
    /// When it claims to have, which a program can set.
    modified: i128,
}

impl Stamp {
    /// The tick of a file system that keeps no fractions of a second.
    pub const LONGEST_TICK: Duration = Duration::from_secs(2).saturating_add(TICK);

    /// `None` on a system that does not say when a file changed.
    pub fn of(file: &Metadata) -> Option<Self> {
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            let time = |seconds, nanos| i128::from(seconds) * SECOND_NANOS + i128::from(nanos);
            Some(Self {
                bytes: file.len(),
                inode: file.ino(),
                changed: time(file.ctime(), file.ctime_nsec()),
                modified: time(file.mtime(), file.mtime_nsec()),
            })
        }
        #[cfg(not(unix))]
        {
            let modified = file.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
            let modified = i128::try_from(modified.as_nanos()).ok()?;
            // A folder's time is not kept up on every file system there.
            file.is_file().then_some(Self {
                bytes: file.len(),
                inode: 0,
                changed: modified,
                modified,
            })
        }
    }

    /// How long it is until the tick of the last change is over.
    pub fn time_to_settle(&self) -> Duration {
        let tick = if self.changed % SECOND_NANOS == 0 { Self::LONGEST_TICK } else { TICK };
        // Not a `Storage`'s clock, which a test may have replaced: files are dated by this one.
        let now = i128::from(SystemClock.now_micros()) * 1000;
        let left = (self.changed + tick.as_nanos() as i128 - now).max(0);
        Duration::from_nanos(u64::try_from(left).unwrap_or(u64::MAX))
    }

    /// All of it, for a digest.
    pub fn numbers(&self) -> [i128; 4] {
        [self.bytes.into(), self.inode.into(), self.changed, self.modified]
    }
}
