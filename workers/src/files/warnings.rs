//! What in a file of jobs is allowed, and is probably not what its owner meant.

use std::{collections::BTreeMap, sync::Arc};

use juror_core::traffic::{Exchange, Mapping, PassedOver};

use crate::model::{Observer, counted};

/// A mapped path that this many records lack is reported at once, before most of the spend.
const PATIENCE: u64 = 100;

pub(super) struct InputWarnings {
    observer: Arc<dyn Observer>,
    file: String,
    exchanges: u64,
    unmatched: Vec<String>,
    passed_over: BTreeMap<PassedOver, u64>,
    /// The first one's line, and how many there are.
    empty_rows: Option<(u64, u64)>,
    pub(super) lacks_requests: bool,
}

impl InputWarnings {
    pub(super) fn new(file: &str, mapping: &Mapping, observer: Arc<dyn Observer>) -> Self {
        let optional = mapping.0.iter().filter(|(field, _)| *field != "output");
        let unmatched = optional.map(|(_, path)| path.clone()).collect();
        Self {
            file: file.to_owned(),
            unmatched,
            observer,
            exchanges: 0,
            passed_over: BTreeMap::new(),
            empty_rows: None,
            lacks_requests: false,
        }
    }

    pub(super) fn see(&mut self, exchange: &Exchange) {
        self.unmatched.retain(|path| exchange.find(path).is_none());
        self.exchanges += 1;
        if self.exchanges == PATIENCE {
            self.tell_of_the_start();
        }
    }

    pub(super) fn pass_over(&mut self, why: PassedOver) {
        *self.passed_over.entry(why).or_default() += 1;
    }

    /// Such as a row of totals.
    pub(super) fn empty_row(&mut self, line: u64) {
        self.empty_rows.get_or_insert((line, 0)).1 += 1;
    }

    pub(super) fn tell(mut self) {
        if (1..PATIENCE).contains(&self.exchanges) {
            self.tell_of_the_start();
        }
        if let Some((line, rows)) = self.empty_rows {
            let rows = counted(rows, "row");
            self.note(format!(
                "an empty output counts as an empty reply: {rows}, from line {line}"
            ));
        }
        let counts =
            self.passed_over.iter().map(|(why, count)| format!("{count} {}", why.as_str()));
        if !self.passed_over.is_empty() {
            self.note(format!("passed over {}", counts.collect::<Vec<_>>().join(", ")));
        }
    }

    fn tell_of_the_start(&mut self) {
        for path in std::mem::take(&mut self.unmatched) {
            self.note(format!("no record so far has anything at `{path}`; check --map"));
        }
        if self.lacks_requests {
            self.note("a batch's output has no prompts; pass its input as --requests".to_owned());
        }
    }

    fn note(&self, warning: String) {
        self.observer.note(&format!("{}: {warning}", self.file));
    }
}
