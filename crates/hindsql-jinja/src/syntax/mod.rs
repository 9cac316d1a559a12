//! From a file's text to minijinja's instructions.

mod blocks;
mod expressions;
mod names;
mod nodes;
mod respell;
mod statements;
mod tags;

pub use self::blocks::{Block, BlockKind, blocks};
pub(crate) use self::respell::respell;
pub(crate) use self::statements::Lowering;
