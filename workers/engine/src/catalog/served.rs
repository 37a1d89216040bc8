//! The rubric files as a server sees them. They are loaded ahead, so that no request reads the
//! folder. A mistake in one file must break no page, so the last good wording of that file stays in
//! use until the file is mended.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use juror_base::model::Result;
use parking_lot::Mutex;

use super::{Written, files, rubric_files};

/// A server's one copy of its rubrics folder, which lasts across reloads of its config.
#[derive(Default)]
pub struct ServedFiles {
    /// Only [`Self::reload`] locks this, so no request waits for the disk or for a compilation.
    files: Mutex<BTreeMap<PathBuf, KnownFile>>,
    /// The last good wording of each rubric, by name.
    in_use: Mutex<BTreeMap<String, Written>>,
    mistakes: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct KnownFile {
    /// The bytes that the file had when it was last compiled.
    content: Option<Vec<u8>>,
    last_good: Option<Written>,
    mistake: Option<String>,
}

impl ServedFiles {
    pub fn load(folder: &Path) -> Self {
        let files = Self::default();
        files.reload(folder);
        files
    }

    /// Reads `folder` again, and compiles the files that have changed. Each mistake is logged when
    /// it first appears.
    pub fn reload(&self, folder: &Path) {
        let mistakes = self.read(folder).unwrap_or_else(|error| [error.to_string()].into());
        let mut known = self.mistakes.lock();
        for mistake in mistakes.difference(&known) {
            tracing::warn!("a rubric file cannot be used: {mistake}");
        }
        *known = mistakes;
    }

    /// Returns the usable files, and the shipped rubrics that none of them replaces.
    pub fn written(&self) -> Vec<Written> {
        let in_use = self.in_use.lock().clone();
        files::with_shipped(in_use)
    }

    /// Returns the user's file for the rubric `name`, or else the shipped rubric of that name.
    pub(super) fn named(&self, name: &str) -> Option<Written> {
        let own = self.in_use.lock().get(name).cloned();
        own.or_else(|| Written::shipped(name))
    }

    /// Returns what was wrong in the folder when it was last read. Each message names its file.
    pub fn mistakes(&self) -> Vec<String> {
        self.mistakes.lock().iter().cloned().collect()
    }

    /// Brings the rubrics in use up to date with `folder`, and returns the mistakes in it.
    fn read(&self, folder: &Path) -> Result<BTreeSet<String>> {
        let paths = rubric_files(folder)?;
        let mut known_files = self.files.lock();
        known_files.retain(|path, _| paths.contains(path));
        let mut mistakes = BTreeSet::new();
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for path in paths {
            let file = known_files.entry(path.clone()).or_default();
            file.update(&path);
            mistakes.extend(file.mistake.clone());
            if let Some(good) = &file.last_good {
                by_name.entry(good.rubric.name().to_owned()).or_default().push(good.clone());
            }
        }
        // If several files claim one name and none is named for it, the earlier choice stays.
        let mut in_use = self.in_use.lock();
        in_use.retain(|name, _| by_name.contains_key(name));
        for (name, candidates) in by_name {
            match files::choose(&name, candidates) {
                Ok(file) => drop(in_use.insert(name, file)),
                Err(error) => drop(mistakes.insert(error.to_string())),
            }
        }
        Ok(mistakes)
    }
}

impl KnownFile {
    /// Compiles the file if its bytes have changed. `Written::read` reports one that is too large.
    fn update(&mut self, path: &Path) {
        let fits = fs::metadata(path)
            .is_ok_and(|about| about.len() <= juror_core::limits::FILE_BYTES as u64);
        let content = fits.then(|| fs::read(path).ok()).flatten();
        if content.is_some() && content == self.content {
            return;
        }
        self.content = content;
        self.mistake = None;
        match Written::read(path) {
            Ok(good) => self.last_good = Some(good),
            Err(error) => self.mistake = Some(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reload_reads_the_folder_and_a_broken_file_keeps_its_last_good_wording() {
        let folder = juror_tests::Project::empty();
        let write = |text: &str| fs::write(folder.path().join("same.yaml"), text).unwrap();
        let good = "name: same\nevaluators: [exact-match]";
        let files = ServedFiles::load(folder.path());
        write(good);
        assert!(files.named("same").is_none());
        files.reload(folder.path());
        write("name: [same");
        assert!(files.mistakes().is_empty());
        files.reload(folder.path());
        assert!(files.mistakes()[0].contains("same.yaml"));
        assert!(files.written().iter().any(|file| file.source == good));
    }
}
