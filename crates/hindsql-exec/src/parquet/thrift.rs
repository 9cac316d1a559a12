//! Hiding the fields that some writers added to a footer under numbers that Parquet later used.
//!
//! Dremio's list in a column's field 15 is one. Thrift's rule is to skip a field of the wrong type,
//! but the parquet crate reads it as the integer that it expects.

/// `FileMetaData.row_groups`, `RowGroup.columns` and `ColumnChunk.meta_data`.
const COLUMN_METADATA: [i64; 3] = [4, 1, 3];
/// The first of a column's fields that are newer than such writers. They only help to skip rows.
const FIRST_NEW_FIELD: i64 = 15;
const MAX_DEPTH: usize = 32;
const STRUCT: u8 = 12;

/// `footer` without any column's newest fields; `None` if it is not Thrift's compact form.
pub(super) fn without_private_fields(footer: &[u8]) -> Option<Vec<u8>> {
    let mut copier = Copier { rest: footer, out: Vec::new(), path: Vec::new() };
    copier.value(STRUCT, 0).map(|()| copier.out)
}

struct Copier<'a> {
    rest: &'a [u8],
    out: Vec<u8>,
    path: Vec<i64>,
}

impl Copier<'_> {
    fn bytes(&mut self, count: usize) -> Option<&[u8]> {
        let taken = self.rest.split_off(..count)?;
        self.out.extend_from_slice(taken);
        Some(taken)
    }

    fn varint(&mut self) -> Option<usize> {
        let length = self.rest.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
        Some(
            self.bytes(length)?
                .iter()
                .rev()
                .fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)),
        )
    }

    fn value(&mut self, kind: u8, depth: usize) -> Option<()> {
        match kind {
            _ if depth > MAX_DEPTH => None,
            1..=3 => self.bytes(1).map(drop),
            4..=6 => self.varint().map(drop),
            7 => self.bytes(8).map(drop),
            8 => self.varint().and_then(|length| self.bytes(length).map(drop)),
            9 | 10 => {
                let header = self.bytes(1)?[0];
                let count =
                    if header >> 4 == 15 { self.varint()? } else { usize::from(header >> 4) };
                (0..count).try_for_each(|_| self.value(header & 15, depth + 1))
            }
            STRUCT => self.fields(depth),
            _ => None,
        }
    }

    fn fields(&mut self, depth: usize) -> Option<()> {
        let (mut id, mut cut) = (0, None);
        loop {
            let (start, header) = (self.out.len(), self.bytes(1)?[0]);
            if header == 0 {
                self.out.drain(cut.unwrap_or(start)..start);
                return Some(());
            }
            id = if header >> 4 == 0 {
                (self.varint()? as u16 >> 1).into()
            } else {
                id + i64::from(header >> 4)
            };
            cut = cut.or((self.path == COLUMN_METADATA && id >= FIRST_NEW_FIELD).then_some(start));
            // A field's header holds its boolean.
            if header & 15 > 2 {
                self.path.push(id);
                self.value(header & 15, depth + 1)?;
                self.path.pop();
            }
        }
    }
}
