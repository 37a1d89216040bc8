//! Raises `judge_drift` when audits show that a rubric which escalates agrees with its strong judge
//! less often than its certificate says. It watches every such rubric, whatever its role.

use std::collections::{BTreeMap, HashMap};

use futures_util::TryStreamExt;
use jiff::Timestamp;
use juror_analysis::report::percent;
use juror_base::model::{Alarm, AlarmKind, Result, ResultView};
use juror_core::stats::AgreementWatch;
use juror_store::{Store, StoredVersion};
use serde::{Deserialize, Serialize};

use super::{find_open, version_of};

/// What is known of each version that escalates, by its alarm's subject.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Audits(BTreeMap<String, Watched>);

#[derive(Default, Serialize, Deserialize)]
struct Watched {
    watch: AgreementWatch,
    /// An agreement that someone has accepted in place of the certified one.
    accepted: Option<f64>,
}

fn subject(version: &StoredVersion) -> String {
    format!("{}@{} audits", version.rubric.name(), version.version)
}

impl Watched {
    fn expected(&self, version: &StoredVersion) -> f64 {
        self.accepted.unwrap_or(version.rubric.certified_agreement())
    }
}

impl Audits {
    /// Reads the live results of the `escalating` versions whose cursors are above `from` and at most
    /// `to`.
    pub(super) async fn read(
        &mut self,
        store: &Store,
        escalating: &[StoredVersion],
        from: i64,
        to: i64,
    ) -> Result<()> {
        self.0.retain(|known, _| escalating.iter().any(|version| subject(version) == *known));
        let names = Vec::from_iter(escalating.iter().map(|it| it.rubric.name()));
        let results = store.alarms.live_results(&names, from, to).await?;

        // The results of one group were all escalated or settled, and audited, alike.
        let of_groups: HashMap<_, _> =
            results.iter().map(|it| (it.facts.group, it.cursor)).collect();
        let mut rows = store.records.rows_at(of_groups.into_values().collect(), false);
        let mut views = HashMap::new();
        while let Some(row) = rows.try_next().await? {
            views.extend(
                ResultView::parse(row.json.as_bytes()).ok().map(|it| (it.facts().group, it)),
            );
        }
        for result in results {
            let version = version_of(escalating, &result.rubric, result.version);
            if let Some((version, view)) = version.zip(views.get(&result.facts.group))
                && let Some(escalated) = view.escalated
            {
                let watched = self.0.entry(subject(version)).or_default();
                watched.watch.add(!escalated, view.audit_agreed, watched.expected(version));
            }
        }
        Ok(())
    }

    pub(super) fn alarms(
        &self,
        escalating: &[StoredVersion],
        open: &[Alarm],
        now: Timestamp,
    ) -> Vec<Alarm> {
        let alarm = |version: &StoredVersion| {
            let subject = subject(version);
            let watched = self.0.get(&subject).filter(|it| it.watch.has_fallen())?;
            if let Some(raised) = find_open(open, AlarmKind::JudgeDrift, &subject) {
                return Some(raised.clone());
            }
            let name = version.rubric.name();
            Some(Alarm {
                rubric: Some(name.to_owned()),
                version: Some(version.version),
                summary: format!(
                    "Audits show that {name}@{} lately agrees with its strong judge on about {} of the \
                     samples, where it should on {}.",
                    version.version,
                    percent(watched.watch.agreement()),
                    percent(watched.expected(version))
                ),
                advice: format!(
                    "The audited mean still holds, and single scores are less sure. `juror rubric tune \
                     {name}` finds a setting for today's traffic, and `juror alarms accept {name}` takes \
                     this agreement as the usual one."
                ),
                ..Alarm::new(AlarmKind::JudgeDrift, subject, now)
            })
        };
        escalating.iter().filter_map(alarm).collect()
    }

    pub(super) fn raised(&self, alarm: &Alarm) -> bool {
        self.0.contains_key(&alarm.subject)
    }

    pub(super) fn accept(&mut self, rubric: &str) {
        let own =
            self.0.iter_mut().filter(|(subject, _)| subject.split('@').next() == Some(rubric));
        for (_, watched) in own.filter(|(_, watched)| watched.watch.has_fallen()) {
            *watched = Watched { accepted: Some(watched.watch.agreement()), ..Watched::default() };
        }
    }
}
