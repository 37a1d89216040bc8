//! A temporary file for text that is needed again later, and that could be too much for memory.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    os::unix::fs::FileExt,
};

/// An append-only temporary file, which is created by the first append and deleted on drop.
#[derive(Default)]
pub(super) struct Scratch {
    file: Option<BufWriter<File>>,
    end: u64,
}

/// Where the bytes of one append are in a [`Scratch`].
#[derive(Clone, Copy)]
pub(super) struct Extent {
    offset: u64,
    pub(super) length: usize,
}

impl Scratch {
    pub(super) fn is_empty(&self) -> bool {
        self.end == 0
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> io::Result<Extent> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(BufWriter::new(tempfile::tempfile()?)),
        };
        file.write_all(bytes)?;
        let extent = Extent { offset: self.end, length: bytes.len() };
        self.end += bytes.len() as u64;
        Ok(extent)
    }

    pub(super) fn flush(&mut self) -> io::Result<()> {
        self.file.as_mut().map_or(Ok(()), Write::flush)
    }

    /// Reads back bytes that were appended before the last [`Self::flush`].
    pub(super) fn read(&self, extent: Extent) -> io::Result<Vec<u8>> {
        let file = self.file.as_ref().ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut bytes = vec![0; extent.length];
        file.get_ref().read_exact_at(&mut bytes, extent.offset)?;
        Ok(bytes)
    }
}
