//! Saves the first request bodies that arrive, so that `juror rules test` can try rules on them.

use std::{
    fs::OpenOptions,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use juror_base::model::{Error, Result};

pub struct Capture {
    folder: PathBuf,
    /// How many bodies to save.
    most: u32,
    /// How many bodies have been saved, or tried.
    taken: AtomicU32,
    /// The start time, which keeps the names of files from different runs apart.
    started: String,
}

impl Capture {
    pub fn new(folder: PathBuf, most: u32) -> Result<Self> {
        std::fs::create_dir_all(&folder)
            .map_err(|error| Error::invalid(format!("{}: {error}", folder.display())))?;
        tracing::warn!(
            "the next {most} bodies are saved in {} as they come, without redaction",
            folder.display()
        );
        let started = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S").to_string();
        Ok(Self { folder, most, taken: AtomicU32::new(0), started })
    }

    /// Saves `body` in a file whose name ends in `ending`, unless enough have been saved. Only the
    /// owner may read the file, since it is not redacted. A failure is logged and fails no request.
    pub(super) fn save(&self, ending: &str, body: &[u8]) {
        let Ok(before) =
            self.taken.fetch_update(Relaxed, Relaxed, |it| (it < self.most).then_some(it + 1))
        else {
            return;
        };
        let path = self.folder.join(format!(
            "{}-{}-{:03}.{ending}",
            self.started,
            std::process::id(),
            before + 1
        ));
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path);
        match file.and_then(|mut file| file.write_all(body)) {
            Ok(()) => tracing::info!("saved {}", path.display()),
            Err(error) => tracing::warn!("{} cannot be saved: {error}", path.display()),
        }
    }
}
