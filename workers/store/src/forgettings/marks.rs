//! Recognises the jobs that one `forget` is for, by salted hashes. The announcement then does not
//! itself keep the ids and tag values that are to be forgotten.

use std::collections::BTreeSet;

use juror_base::model::JobKeys;
use juror_core::{Digest, Hasher};
use serde::{Deserialize, Serialize};

use crate::ResultQuery;

#[derive(Clone, Serialize, Deserialize)]
pub struct Marks {
    salt: String,
    /// A hash that shows whether a process has the key that these marks were made with. It is
    /// `None` if they were made without a key.
    key_check: Option<String>,
    /// A job matches if it has every hash of any one of these lists.
    wanted: BTreeSet<Vec<String>>,
    #[serde(skip)]
    key: Option<Digest>,
}

impl Marks {
    pub(super) fn new(key: Option<Digest>) -> Self {
        let salt = format!("{:032x}", fastrand::u128(..));
        let marks = Self { salt, key_check: None, wanted: BTreeSet::new(), key };
        Self { key_check: key.map(|_| marks.hash(&[])), ..marks }
    }

    /// Makes stored marks usable, by giving them their key. Returns `None` if they were made with
    /// another key.
    pub(super) fn unlocked(self, key: Option<Digest>) -> Option<Self> {
        let Some(check) = self.key_check.clone() else { return Some(self) };
        Some(Self { key, ..self }).filter(|marks| marks.hash(&[]) == check)
    }

    /// Adds the jobs that `queries` find by id, session and tags. Returns whether any query was
    /// new.
    pub(super) fn add(&mut self, queries: &[ResultQuery]) -> bool {
        let before = self.wanted.len();
        for query in queries {
            let tags = query.tags.iter().map(|(name, value)| (name, value));
            let hashes = self.hashes(query.job_id.as_deref(), query.session.as_deref(), tags);
            self.wanted.insert(hashes);
        }
        self.wanted.len() > before
    }

    /// Whether these marks were made from `queries`, and from no others.
    pub(super) fn are_exactly(&self, queries: &[ResultQuery]) -> bool {
        let mut again = Self { wanted: BTreeSet::new(), ..self.clone() };
        again.add(queries);
        again.wanted == self.wanted
    }

    pub fn matches(&self, job: &JobKeys) -> bool {
        let own = self.hashes(Some(&job.job_id), job.session.as_deref(), job.tags.iter());
        own.iter().any(|first| {
            let later = self.wanted.range(vec![first.clone()]..);
            let mut candidates = later.take_while(|list| list.first() == Some(first));
            candidates.any(|list| list.iter().all(|hash| own.contains(hash)))
        })
    }

    fn hashes<'a>(
        &self,
        job_id: Option<&str>,
        session: Option<&str>,
        tags: impl Iterator<Item = (&'a String, &'a String)>,
    ) -> Vec<String> {
        let mut hashes = Vec::from_iter(job_id.map(|id| self.hash(&["id", id])));
        hashes.extend(session.map(|id| self.hash(&["session", id])));
        hashes.extend(tags.map(|(name, value)| self.hash(&["tag", name, value])));
        hashes
    }

    fn hash(&self, parts: &[&str]) -> String {
        let key = self.key.as_ref().map(Digest::as_bytes);
        let start = Hasher::new("forgotten").part(&self.salt).optional(key);
        parts.iter().fold(start, Hasher::part).finish().short()
    }
}
