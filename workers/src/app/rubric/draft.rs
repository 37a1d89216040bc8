//! A rubric that someone writes in the browser. It is only ever text: nothing here takes a path.

use juror_base::model::{Error, Result};
use juror_core::{Rubric, RubricRef, limits::FILE_BYTES};
use juror_engine::catalog::Written;
use juror_store::{Author, StoredVersion};

use super::{Published, versions};
use crate::app::{App, rollout};

/// The wordings that the store lacks, or that differ from what is live.
pub struct Offers {
    /// The shipped rubrics and the files of which no version is stored.
    pub unused: Vec<Written>,
    /// Today's wording of each shipped rubric that is live in an earlier one.
    pub newer: Vec<Written>,
    /// The files that do not have their rubric's live wording.
    pub not_live: Vec<Written>,
}

pub fn offers(app: &App, stored: &[StoredVersion]) -> Result<Offers> {
    let has_wording =
        |it: &Written| stored.iter().any(|own| own.rubric.digest() == it.rubric.digest());
    let has_name = |it: &Written| stored.iter().any(|own| own.rubric.name() == it.rubric.name());
    let live = || stored.iter().filter(|it| it.live).map(|it| &it.rubric);
    let (mut not_live, unused): (Vec<_>, _) =
        app.written_rubrics()?.into_iter().partition(has_name);
    not_live.retain(|it| it.path.is_some() && live().all(|own| own.digest() != it.rubric.digest()));
    let newer = live().filter_map(|it| Written::successor_of(it)).filter(|it| !has_wording(it));
    Ok(Offers { unused, newer: newer.collect(), not_live })
}

/// Returns the text of a stored version. A rubric that the store lacks is a file or a shipped one.
pub async fn starting_text(app: &App, reference: &RubricRef) -> Result<String> {
    let stored = app.store().await?.rubrics.find(reference).await?.map(|it| it.text());
    let is_meant = |it: &Written| it.rubric.name() == reference.name && reference.version.is_none();
    let written = app.written_rubrics()?.into_iter().find(is_meant).map(|it| it.source);
    stored.or(written).ok_or_else(|| Error::not_found(format!("there is no rubric `{reference}`")))
}

/// Writes a rubric that asks a plain question, under a name that no other rubric has.
pub async fn text_for_a_question(app: &App, question: &str) -> Result<String> {
    let known = super::list(app).await?;
    Ok(Rubric::text_for_a_question(question, |name| known.iter().any(|it| it.name == name)))
}

/// Checks a rubric's text as `juror rubric check` checks a file, and that its judges exist.
pub async fn draft(app: &App, source: &str) -> Result<Written> {
    if source.len() > FILE_BYTES {
        return Err(Error::invalid(format!(
            "it is larger than the limit of {} MiB",
            FILE_BYTES >> 20
        )));
    }
    let rubric =
        tokio::task::block_in_place(|| Rubric::from_yaml(source)).map_err(Error::invalid)?;
    super::check_fit(app, &rubric).await?;
    rollout::check_judge(app.store().await?, &app.config, &rubric).await?;
    Ok(Written { rubric: rubric.into(), source: source.to_owned(), path: None })
}

/// Publishes a checked [`draft`]. The browser has the only copy of its text, so it is refused if the
/// store would drop an edit. A wording that does not go live must leave the live role alone.
pub async fn publish_draft(app: &App, draft: &Written, by: &Author) -> Result<Published> {
    let Written { rubric, source, .. } = draft;
    let versions = app.store().await?.rubrics.all().await?;
    let own = || versions.iter().filter(|it| it.rubric.name() == rubric.name());
    let is_this_wording = |it: &&StoredVersion| it.rubric.digest() == rubric.digest();
    if let Some(known) = own().find(is_this_wording) {
        let counts = |line: &&str| !line.trim().is_empty() && !line.starts_with("role:");
        if !known.source.lines().filter(counts).eq(source.lines().filter(counts)) {
            return Err(Error::conflict(format!(
                "this wording is version {} already, and a version never changes. A new description, examples or comments are stored with the next change of wording.",
                known.version
            )));
        }
    }
    let live = own().find(|it| it.live).filter(|live| !is_this_wording(live));
    if let Some(live) = live.filter(|live| live.role != rubric.role()) {
        return Err(Error::conflict(format!(
            "all versions share one role, so this would change the live one's at once. Keep `role: {}` here. To change the role, edit only that in the live version.",
            live.role
        )));
    }
    versions::store_version(app, draft, by).await
}
