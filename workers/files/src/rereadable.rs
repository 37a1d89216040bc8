//! A file or a pipe that can be read more than once.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use juror_base::model::Result;

use super::Input;

/// Where to read an input from, each time from its start.
#[derive(Clone)]
pub enum Rereadable {
    /// If this is a pipe, it gives its content only once.
    Path(PathBuf),
    /// The content of a pipe, in a temporary file that has no name.
    Copy { name: String, file: Arc<File> },
}

/// Reads a shared file from a position of its own.
struct Reader {
    file: Arc<File>,
    position: u64,
}

impl Rereadable {
    /// Copies the content if `self` is a pipe, so that every later read gets all of it.
    pub fn kept(self) -> Result<Self> {
        match self {
            Self::Path(path) if path == Path::new("-") || !path.is_file() => {
                let input = Input::open(&path)?;
                Ok(Self::Copy { name: input.name.clone(), file: Arc::new(input.seekable()?) })
            }
            kept => Ok(kept),
        }
    }

    pub fn open(&self) -> Result<Input> {
        match self {
            Self::Path(path) => Input::open(path),
            Self::Copy { name, file } => {
                Ok(Input::of(name, Reader { file: file.clone(), position: 0 }))
            }
        }
    }
}

impl Read for Reader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(into, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}
