//! A text file as blocks of whole records, which can be parsed on any core.

use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use hindsql_store::SourceFile;

use super::options::Options;

/// A few thousand rows, which stay in a core's cache while each column is read from them.
const BLOCK_BYTES: usize = 512 << 10;
const MAX_RECORD_BYTES: usize = 256 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Packing {
    Plain,
    Gzip,
    Zstd,
}

impl Packing {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name.to_lowercase().as_str() {
            "none" | "uncompressed" => Self::Plain,
            "gzip" | "gz" => Self::Gzip,
            "zstd" | "zst" => Self::Zstd,
            _ => return plan_err!("a text file's compression is gzip, zstd or none, not {name}"),
        })
    }

    /// What a path's ending says, and the path without that ending.
    pub fn of(path: &Path) -> (Self, PathBuf) {
        match path.extension().and_then(|ending| Self::named(ending.to_str()?).ok()) {
            Some(packing) => (packing, path.with_extension("")),
            None => (Self::Plain, path.to_owned()),
        }
    }
}

/// How a file's bytes become text.
#[derive(Debug, Clone, Copy)]
pub(super) struct Decoding {
    packing: Option<Packing>,
    encoding: Option<&'static Encoding>,
}

impl Decoding {
    pub fn new(options: &mut Options) -> Result<Self> {
        let packing = options.text(&["compression"])?.filter(|name| !name.starts_with("auto"));
        let encoding = options.parsed(
            &["encoding"],
            "a name such as 'windows-1252' or 'shift_jis'",
            |name| Encoding::for_label(name.replace("latin-1", "latin1").as_bytes()),
        )?;
        Ok(Self { packing: packing.as_deref().map(Packing::named).transpose()?, encoding })
    }

    /// A byte-order mark decides the encoding.
    pub fn open(self, path: &SourceFile) -> Result<Blocks> {
        let open = || {
            let file = path.stream()?;
            std::io::Result::<Box<dyn Read + Send>>::Ok(
                match self.packing.unwrap_or(Packing::of(path).0) {
                    Packing::Plain => file,
                    Packing::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(
                        BufReader::with_capacity(BLOCK_BYTES, file),
                    )),
                    Packing::Zstd => Box::new(zstd::Decoder::new(file)?),
                },
            )
        };
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(self.encoding).bom_override(true).strip_bom(true).utf8_passthru(true);
        let text = Box::new(decoder.build(open().map_err(|cause| unreadable(path, &cause))?));
        Ok(Blocks { path: path.to_path_buf(), text, ahead: Vec::new(), line: 1, is_read: false })
    }
}

fn unreadable(path: &Path, cause: &std::io::Error) -> DataFusionError {
    exec_datafusion_err!("cannot read {}: {cause}", path.display())
}

pub(super) struct Blocks {
    path: PathBuf,
    text: Box<dyn Read + Send>,
    ahead: Vec<u8>,
    /// Of the start of `ahead`.
    line: usize,
    is_read: bool,
}

pub(super) struct Block {
    pub bytes: Vec<u8>,
    pub first_line: usize,
    pub is_last: bool,
}

fn count_lines(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

impl Blocks {
    fn read_more(&mut self) -> Result<()> {
        let more = BLOCK_BYTES.max(self.ahead.len());
        self.ahead.reserve(more);
        let read = self.text.by_ref().take(more as u64).read_to_end(&mut self.ahead);
        self.is_read = read.map_err(|cause| unreadable(&self.path, &cause))? < more;
        Ok(())
    }

    /// The next records. `cut` finds the end of the last whole one in some text, if there is one.
    pub fn next(&mut self, cut: impl Fn(&[u8]) -> Option<usize>) -> Result<Option<Block>> {
        let end = loop {
            if self.is_read {
                break self.ahead.len();
            }
            if self.ahead.len() > MAX_RECORD_BYTES {
                let (path, line, most) = (self.path.display(), self.line, MAX_RECORD_BYTES >> 20);
                return Err(exec_datafusion_err!(
                    "{path}, line {line}: a record is over {most} MB long; a quote may never be closed"
                ));
            }
            self.read_more()?;
            if let Some(end) = cut(&self.ahead).filter(|&end| end > 0 && !self.is_read) {
                break end;
            }
        };
        let rest = self.ahead.split_off(end);
        let block = Block {
            bytes: std::mem::replace(&mut self.ahead, rest),
            first_line: self.line,
            is_last: self.is_read,
        };
        self.line += count_lines(&block.bytes);
        Ok((end > 0).then_some(block))
    }

    /// Returns the end of `block`, from `offset` on, to be read again.
    fn put_back(&mut self, block: &Block, offset: usize) {
        self.ahead.splice(..0, block.bytes[offset..].iter().copied());
        self.line = block.first_line + count_lines(&block.bytes[..offset]);
    }

    pub fn skip_lines(&mut self, mut lines: usize) -> Result<()> {
        while lines > 0
            && let Some(block) = self.next(|text| memchr::memrchr(b'\n', text).map(|at| at + 1))?
        {
            match memchr::memchr_iter(b'\n', &block.bytes).nth(lines - 1) {
                Some(last) => {
                    self.put_back(&block, last + 1);
                    break;
                }
                None => lines -= count_lines(&block.bytes),
            }
        }
        Ok(())
    }

    pub fn skip_bytes(&mut self, count: usize) -> Result<()> {
        while self.ahead.len() < count && !self.is_read {
            self.read_more()?;
        }
        let skipped = count.min(self.ahead.len());
        self.line += count_lines(&self.ahead[..skipped]);
        self.ahead.drain(..skipped);
        Ok(())
    }

    /// The start of what is left, without taking it.
    pub fn peek(&mut self) -> Result<&[u8]> {
        if !self.is_read && self.ahead.len() < BLOCK_BYTES {
            self.read_more()?;
        }
        Ok(&self.ahead)
    }

    /// All the blocks, ending at the first error.
    pub fn cut_by(
        mut self,
        cut: impl Fn(&[u8]) -> Option<usize> + Send,
    ) -> impl Iterator<Item = Result<Block>> + Send {
        let mut has_failed = false;
        std::iter::from_fn(move || {
            let block = if has_failed { None } else { self.next(&cut).transpose() };
            has_failed = matches!(block, Some(Err(_)));
            block
        })
    }
}

impl Block {
    pub fn error_at(
        &self,
        path: &Path,
        offset: usize,
        problem: impl std::fmt::Display,
    ) -> DataFusionError {
        let line = self.first_line + count_lines(&self.bytes[..offset.min(self.bytes.len())]);
        exec_datafusion_err!("{}, line {line}: {problem}", path.display())
    }

    /// `reader` is the function that takes an `encoding`.
    pub fn text(&self, path: &Path, reader: &str) -> Result<&str> {
        std::str::from_utf8(&self.bytes).map_err(|cause| {
            let problem = format!("this is not UTF-8; name the file's encoding, as in {reader}(path, encoding = 'windows-1252'), or its compression");
            self.error_at(path, cause.valid_up_to(), problem)
        })
    }
}
