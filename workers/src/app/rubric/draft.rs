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
    let stored = app.store().await?.rubrics.find(reference).await?.map(|it| it.source);
    let is_meant = |it: &Written| it.rubric.name() == reference.name && reference.version.is_none();
    let written = app.written_rubrics()?.into_iter().find(is_meant).map(|it| it.source);
    stored.or(written).ok_or_else(|| Error::not_found(format!("there is no rubric `{reference}`")))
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

/// Publishes a checked [`draft`], and records who did.
pub async fn publish_draft(app: &App, draft: &Written, by: &Author) -> Result<Published> {
    let published = versions::store_version(app, draft).await?;
    app.record(format!("rubric publish {}@{}", published.name, published.version), by).await?;
    Ok(published)
}
