//! Publishes, lists, shows and compares the versions of rubrics.

use std::path::Path;

use jiff::Timestamp;
use juror_base::model::{Error, Result};
use juror_core::{Evaluator, Role, RubricId, RubricKind, RubricRef};
use juror_engine::catalog::{Found, Written};
use juror_store::{Author, Store, StoredVersion};
use serde::Serialize;

use crate::app::App;

/// One version, or a file that is not one yet.
#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "RubricVersion")]
pub struct Described {
    pub name: String,
    pub version: Option<u32>,
    pub digest: String,
    pub live: bool,
    pub category: RubricKind,
    pub role: Role,
    pub evaluators: Vec<Evaluator>,
    pub description: Option<String>,
    pub published_at: Option<Timestamp>,
    /// The file, for a rubric that is not stored.
    pub origin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

impl Described {
    fn new(found: &Found) -> Self {
        let rubric = found.rubric();
        let (stored, origin) = match found {
            Found::Stored(stored) => (Some(stored), None),
            Found::Written(written) => (None, Some(written.origin())),
        };
        Self {
            name: rubric.name().to_owned(),
            version: stored.map(|stored| stored.version),
            digest: rubric.digest().to_owned(),
            live: stored.is_some_and(|stored| stored.live),
            category: rubric.kind(),
            role: stored.map_or(rubric.role(), |stored| stored.role),
            evaluators: rubric.evaluators().collect(),
            description: rubric.description().map(str::to_owned),
            published_at: stored.map(|stored| stored.published_at),
            origin,
            source: None,
        }
    }
}

/// What publishing a file did.
#[derive(Serialize)]
pub struct Published {
    pub name: String,
    pub version: u32,
    digest: String,
    /// Whether a new version was made. It is false if the store had this content already.
    pub minted: bool,
    pub live: bool,
    #[serde(skip)]
    pub live_version: u32,
}

/// How the texts of two rubrics differ.
#[derive(Serialize)]
pub struct Diff {
    old: RubricId,
    new: RubricId,
    /// Whether nothing that can change a score differs.
    pub same_digest: bool,
    pub diff: String,
}

/// Stores a file as its rubric's next version, unless the store has its content. The name of a
/// shipped rubric means its built-in wording.
pub async fn publish(app: &App, file: &Path, by: &Author) -> Result<Published> {
    match file.to_str().filter(|_| !file.is_file()).and_then(Written::shipped) {
        Some(shipped) => store_version(app, &shipped, by).await,
        None => store_version(app, &super::read_checked(app, file).await?, by).await,
    }
}

/// Publishes a wording. If that changes anything, the audit trail says who did it.
pub(super) async fn store_version(app: &App, written: &Written, by: &Author) -> Result<Published> {
    let Written { rubric, source, .. } = written;
    let (name, role) = (rubric.name(), rubric.role());
    let rubrics = &app.store().await?.rubrics;
    let live = rubrics.find(&RubricRef { name: name.to_owned(), version: None }).await?;
    let published = rubrics.publish(rubric, source).await?;
    let change = format!("rubric publish {name}@{}", published.version);
    match live.map(|live| live.role) {
        Some(old) if old != role => {
            app.record(format!("{change}, from {old} to {role}"), by).await?
        }
        Some(_) if !published.minted => {}
        _ => app.record(change, by).await?,
    }
    Ok(Published {
        name: rubric.name().to_owned(),
        version: published.version,
        digest: rubric.digest().to_owned(),
        minted: published.minted,
        live: published.version == published.live_version,
        live_version: published.live_version,
    })
}

/// Lists the stored versions, and the files and shipped rubrics that are not stored.
pub async fn list(app: &App) -> Result<Vec<Described>> {
    let stored = match app.existing_store().await? {
        Some(store) => store.rubrics.all().await?,
        None => Vec::new(),
    };
    let mut written = app.written_rubrics()?;
    // A live rubric replaces the shipped one of its name, unless that is its newer wording.
    let covers = |known: &StoredVersion, file: &Written| {
        known.rubric.digest() == file.rubric.digest()
            || (known.live
                && file.path.is_none()
                && known.rubric.name() == file.rubric.name()
                && Written::successor_of(&known.rubric).is_none())
    };
    written.retain(|file| !stored.iter().any(|known| covers(known, file)));
    let stored = stored.into_iter().map(|stored| Found::Stored(stored.into()));
    let all = stored.chain(written.into_iter().map(Found::Written));
    let mut all: Vec<_> = all.map(|found| Described::new(&found)).collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(all)
}

/// Describes one rubric, with its text. A bare name means the live version.
pub async fn show(app: &App, choice: &str) -> Result<Described> {
    let found = as_published(app, choice).await?;
    let id = identify(&found, app.existing_store().await?).await?;
    let source = Some(found.source().replace("\r\n", "\n"));
    Ok(Described { version: id.version, source, ..Described::new(&found) })
}

/// Compares two rubrics. Without `new`, it compares the live version of `old` with its file.
pub async fn diff(app: &App, old: &str, new: Option<&str>) -> Result<Diff> {
    let store = app.existing_store().await?;
    let (old, new) = match new {
        Some(new) => (as_published(app, old).await?, as_published(app, new).await?),
        None => {
            let new = super::as_scored(app, old).await?;
            let live = RubricRef { name: new.rubric().name().to_owned(), version: None };
            let missing =
                || Error::invalid(format!("`{live}` has no live version to compare with"));
            (stored(&live, store).await?.ok_or_else(missing)?, new)
        }
    };
    let old_id = identify(&old, store).await?;
    let new_id = identify(&new, store).await?;
    let [old_text, new_text] = [&old, &new].map(|found| found.source().replace("\r\n", "\n"));
    let heading = |found: &Found, id: &RubricId| match found {
        Found::Written(written) => written.origin(),
        Found::Stored(_) => id.to_string(),
    };
    let lines = similar::TextDiff::from_lines(&old_text, &new_text);
    let diff =
        lines.unified_diff().header(&heading(&old, &old_id), &heading(&new, &new_id)).to_string();
    Ok(Diff { same_digest: old_id.digest == new_id.digest, old: old_id, new: new_id, diff })
}

/// Names a rubric, with the number of the stored version that has its content.
pub(super) async fn identify(found: &Found, store: Option<&Store>) -> Result<RubricId> {
    let rubric = found.rubric();
    let version = match store {
        Some(store) => store.rubrics.version_of(rubric).await?,
        None => None,
    };
    Ok(RubricId {
        name: Some(rubric.name().to_owned()),
        version,
        digest: Some(rubric.digest().to_owned()),
    })
}

/// Finds a rubric, where a bare name means the live version, and the file only if none is live.
async fn as_published(app: &App, choice: &str) -> Result<Found> {
    if let Ok(reference) = choice.parse()
        && let Some(found) = stored(&reference, app.existing_store().await?).await?
    {
        return Ok(found);
    }
    super::as_scored(app, choice).await
}

async fn stored(reference: &RubricRef, store: Option<&Store>) -> Result<Option<Found>> {
    let Some(store) = store else { return Ok(None) };
    Ok(store.rubrics.find(reference).await?.map(|stored| Found::Stored(stored.into())))
}
