//! Spill files that cannot be left behind.
//!
//! They are stretches of a few *arenas*: files with no name, which the operating system frees when
//! the last stretch is dropped or the process dies. So a thousand spills need no thousand open files.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use datafusion::common::resources_err;
use datafusion::error::Result;
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use futures::{Stream, stream};
use parking_lot::Mutex;

const ARENA_BYTES: u64 = 1 << 30;
/// Smaller writes are gathered into one of this size.
const STRETCH_BYTES: usize = 128 << 10;

/// Where a database spills.
#[derive(Debug, Clone)]
pub struct Scratch(Arc<Arenas>);

#[derive(Debug)]
struct Arenas {
    /// The first that can be written is used.
    folders: Vec<PathBuf>,
    /// One for each task that is writing at this moment, so that none waits for another.
    open: Mutex<Vec<Weak<Arena>>>,
}

#[derive(Debug)]
struct Arena {
    file: Mutex<File>,
    length: AtomicU64,
    folder: PathBuf,
}

#[derive(Clone)]
struct Stretch {
    arena: Arc<Arena>,
    start: u64,
    length: usize,
}

impl Scratch {
    /// In `TMPDIR` if that is set. Otherwise in the database's `folder`, since `/tmp` is often memory.
    pub fn new(folder: Option<PathBuf>) -> Self {
        let own = folder.filter(|_| std::env::var_os("TMPDIR").is_none());
        let folders = own.into_iter().chain([std::env::temp_dir()]).collect();
        Self(Arc::new(Arenas { folders, open: Mutex::default() }))
    }

    fn take_arena(&self) -> io::Result<Arc<Arena>> {
        let mut open = self.0.open.lock();
        if let Some(arena) = std::iter::from_fn(|| open.pop()).find_map(|arena| arena.upgrade()) {
            return Ok(arena);
        }
        let mut failure = io::ErrorKind::NotFound.into();
        for folder in &self.0.folders {
            match tempfile::tempfile_in(folder) {
                Ok(file) => {
                    return Ok(Arc::new(Arena {
                        file: Mutex::new(file),
                        length: 0.into(),
                        folder: folder.clone(),
                    }));
                }
                Err(cause) => failure = cannot_spill(folder, &cause),
            }
        }
        Err(failure)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<Stretch> {
        let arena = self.take_arena()?;
        let start = arena.length.fetch_add(bytes.len() as u64, Relaxed);
        let mut file = arena.file.lock();
        let written = file.seek(SeekFrom::Start(start)).and_then(|_| file.write_all(bytes));
        written.map_err(|cause| cannot_spill(&arena.folder, &cause))?;
        drop(file);
        self.0.open.lock().extend((start < ARENA_BYTES).then(|| Arc::downgrade(&arena)));
        Ok(Stretch { arena, start, length: bytes.len() })
    }
}

fn cannot_spill(folder: &std::path::Path, cause: &io::Error) -> io::Error {
    let remedy = "free some space there, set TMPDIR to another folder, or raise the memory limit";
    io::Error::other(format!("cannot spill to {}: {cause}; {remedy}", folder.display()))
}

impl Stretch {
    fn read(self) -> Result<Bytes> {
        let (mut bytes, mut file) = (Vec::with_capacity(self.length), self.arena.file.lock());
        file.seek(SeekFrom::Start(self.start))?;
        Read::by_ref(&mut *file).take(self.length as u64).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }
}

#[derive(Clone)]
struct Spilled {
    scratch: Scratch,
    stretches: Arc<Mutex<Vec<Stretch>>>,
}

impl TempFileFactory for Scratch {
    fn create_temp_file(&self, purpose: &str) -> Result<Arc<dyn SpillFile>> {
        // DataFusion's exchange can wait for ever on a file whose writer is waiting for it.
        if purpose == "SpillPool" {
            return resources_err!("too many rows are waiting between tasks; SET threads = 1");
        }
        Ok(Arc::new(Spilled { scratch: self.clone(), stretches: Arc::default() }))
    }
}

impl SpillFile for Spilled {
    fn size(&self) -> Option<u64> {
        Some(self.stretches.lock().iter().map(|stretch| stretch.length as u64).sum())
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        // By number, since a spill may be read while it is still being written.
        let (stretches, mut numbers) = (Arc::clone(&self.stretches), 0..);
        let next = move || stretches.lock().get(numbers.next()?).cloned();
        Ok(Box::pin(stream::iter(std::iter::from_fn(next).map(Stretch::read))))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(Writer { target: self.clone(), waiting: Vec::new() }))
    }
}

struct Writer {
    target: Spilled,
    waiting: Vec<u8>,
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(4 * STRETCH_BYTES);
        self.waiting.extend_from_slice(&bytes[..taken]);
        if self.waiting.len() >= STRETCH_BYTES {
            self.flush()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.waiting.is_empty() {
            let stretch = self.target.scratch.append(&self.waiting)?;
            self.target.stretches.lock().push(stretch);
            self.waiting.clear();
        }
        Ok(())
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> Result<()> {
        self.flush()?;
        self.waiting = Vec::new();
        Ok(())
    }
}
