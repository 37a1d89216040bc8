//! Reads the sizes in the headers of a column's pages. The parquet library does not expose them,
//! and would decompress a page of any size. A header is a struct in Thrift's compact protocol.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
};

use parquet::file::metadata::ColumnChunkMetaData;

// The ids of the fields of a page's header that are read.
const PAGE_TYPE: i64 = 1;
const UNPACKED_SIZE: i64 = 2;
const PACKED_SIZE: i64 = 3;
/// The value of the field `PAGE_TYPE` for a dictionary page.
const DICTIONARY: i64 = 2;
/// The limit on nested structs. A real header has only two levels, for its type of page and for
/// statistics.
const DEEPEST_STRUCT: usize = 8;

/// The decompressed sizes of one column in one row group, in bytes.
#[derive(Default)]
pub(super) struct PageSizes {
    pub(super) dictionary: usize,
    pub(super) largest_page: usize,
}

impl PageSizes {
    pub(super) fn read(file: &File, column: &ColumnChunkMetaData) -> io::Result<Self> {
        let (start, length) = column.byte_range();
        let mut source = BufReader::with_capacity(1024, file);
        let mut sizes = Self::default();
        let mut position = start;
        while position < start.saturating_add(length) {
            source.seek(SeekFrom::Start(position))?;
            let numbers = read_struct(&mut source, DEEPEST_STRUCT)?;
            let field = |wanted| numbers.iter().find(|(id, _)| *id == wanted).map(|it| it.1);
            let size = |id| field(id).and_then(|size| u32::try_from(size).ok()).ok_or_else(damaged);
            let bytes = size(UNPACKED_SIZE)?.max(size(PACKED_SIZE)?) as usize;
            match field(PAGE_TYPE) {
                Some(DICTIONARY) => sizes.dictionary += bytes,
                _ => sizes.largest_page = sizes.largest_page.max(bytes),
            }
            position = source.stream_position()? + u64::from(size(PACKED_SIZE)?);
        }
        Ok(sizes)
    }
}

/// Reads a Thrift struct. Returns the id and the value of each integer field, and skips the other
/// fields.
fn read_struct(source: &mut BufReader<&File>, depth_left: usize) -> io::Result<Vec<(i64, i64)>> {
    let mut numbers = Vec::new();
    let mut id = 0_i64;
    loop {
        let first = byte(source)?;
        if first == 0 {
            return Ok(numbers);
        }
        // The high four bits are the id's distance from the last id, or 0 if the id follows. The
        // low four bits are the field's type.
        id = if first >> 4 == 0 { signed(source)? } else { id.saturating_add((first >> 4).into()) };
        match first & 0x0f {
            // A boolean, whose value is in the type itself.
            1 | 2 => {}
            // An integer of 16, 32 or 64 bits.
            4..=6 => numbers.push((id, signed(source)?)),
            // Bytes, after their length.
            8 => {
                let length = u32::try_from(unsigned(source)?).map_err(|_| damaged())?;
                source.seek_relative(length.into())?;
            }
            // A nested struct.
            12 if depth_left > 0 => drop(read_struct(source, depth_left - 1)?),
            _ => return Err(damaged()),
        }
    }
}

fn byte(source: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    source.read_exact(&mut byte).map(|()| byte[0])
}

/// Reads a varint: seven bits to a byte, the lowest bits first.
fn unsigned(source: &mut impl Read) -> io::Result<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = byte(source)?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(damaged())
}

/// Reads a zigzag varint, whose lowest bit is the sign.
fn signed(source: &mut impl Read) -> io::Result<i64> {
    unsigned(source).map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
}

fn damaged() -> io::Error {
    io::Error::other("a page's header is damaged")
}
