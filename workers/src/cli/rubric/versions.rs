//! `juror rubric publish`, `list`, `show` and `diff`.

use std::path::Path;

use jiff::Timestamp;
use juror_core::{Category, EvaluatorKind, Role, RubricId, RubricRef};
use serde::Serialize;
use serde_json::json;

use crate::{
    catalog::{Catalog, Found, Written},
    cli::{
        exit::Exit,
        terminal::{Format, table},
    },
    config::Config,
    model::{Error, Result},
    store::{Store, StoredVersion},
};

/// One version, or a file that is not one yet.
#[derive(Serialize)]
struct Described {
    name: String,
    version: Option<u32>,
    digest: String,
    live: bool,
    category: Category,
    role: Role,
    evaluators: Vec<EvaluatorKind>,
    description: Option<String>,
    published_at: Option<Timestamp>,
    /// The file, for a rubric that is not stored.
    origin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<String>,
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
            category: rubric.scale().category,
            role: stored.map_or(rubric.role(), |stored| stored.role),
            evaluators: rubric.evaluators().collect(),
            description: rubric.description().map(str::to_owned),
            published_at: stored.map(|stored| stored.published_at),
            origin,
            source: None,
        }
    }

    fn cells(&self) -> [String; 6] {
        let state = match &self.origin {
            Some(origin) => format!("not stored: {origin}"),
            None => if self.live { "live" } else { "stored" }.to_owned(),
        };
        [
            self.name.clone(),
            self.version.map_or("-".to_owned(), |version| version.to_string()),
            state,
            self.category.as_str().to_owned(),
            self.role.to_string(),
            self.digest.chars().take("sha256:".len() + 12).collect(),
        ]
    }
}

pub(super) async fn publish(file: &Path, config: &Config, format: Format) -> Result<Exit> {
    let Written { rubric, source, .. } = Written::read(file)?;
    let published = Store::open(&config.store).await?.rubrics.publish(&rubric, &source).await?;
    let (name, version, live) = (rubric.name(), published.version, published.live_version);
    let data = json!({
        "name": name, "version": version, "digest": rubric.digest(),
        "minted": published.minted, "live": version == live,
    });
    format.print(&data, |_| {
        let done = if published.minted { "Published" } else { "Already published as" };
        if version == live {
            return format!("{done} {name}@{version}, which is live.");
        }
        format!("{done} {name}@{version}. {name}@{live} stays live; `juror rollout shadow {name}@{version} --percent 10` tries this one.")
    })?;
    Ok(Exit::Done)
}

pub(super) async fn list(config: &Config, format: Format) -> Result<Exit> {
    let stored = match Store::open_existing(&config.store).await? {
        Some(store) => store.rubrics.all().await?,
        None => Vec::new(),
    };
    let mut written = Catalog::of_files(&config.rubrics, None)?.0.written();
    // A live rubric replaces the shipped one of its name.
    let covers = |known: &StoredVersion, file: &Written| {
        known.rubric.digest() == file.rubric.digest()
            || (known.live && file.path.is_none() && known.rubric.name() == file.rubric.name())
    };
    written.retain(|file| !stored.iter().any(|known| covers(known, file)));
    let stored = stored.into_iter().map(|stored| Found::Stored(stored.into()));
    let all = stored.chain(written.into_iter().map(Found::Written));
    let mut all: Vec<_> = all.map(|found| Described::new(&found)).collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    format.print(&all, |all| {
        table(
            ["NAME", "VERSION", "STATE", "CATEGORY", "ROLE", "DIGEST"],
            all.iter().map(Described::cells),
        )
    })?;
    Ok(Exit::Done)
}

pub(super) async fn show(choice: &str, config: &Config, format: Format) -> Result<Exit> {
    let store = Store::open_existing(&config.store).await?;
    let found = as_published(choice, config, store.as_ref()).await?;
    let id = identify(&found, store.as_ref()).await?;
    let source = found.source().replace("\r\n", "\n");
    let described =
        Described { version: id.version, source: Some(source.clone()), ..Described::new(&found) };
    format.print(&described, |described| format!("# {id} {}\n{source}", described.digest))?;
    Ok(Exit::Done)
}

pub(super) async fn diff(
    old: &str,
    new: Option<&str>,
    config: &Config,
    format: Format,
) -> Result<Exit> {
    let store = Store::open_existing(&config.store).await?;
    let store = store.as_ref();
    let (old, new) = match new {
        Some(new) => {
            (as_published(old, config, store).await?, as_published(new, config, store).await?)
        }
        None => {
            let new = super::as_scored(old, config, store).await?;
            let live = RubricRef { name: new.rubric().name().to_owned(), version: None };
            let missing =
                || Error::invalid(format!("`{live}` has no live version to compare with"));
            (stored(&live, store).await?.ok_or_else(missing)?, new)
        }
    };
    let (old_id, new_id) = (identify(&old, store).await?, identify(&new, store).await?);
    let [old_text, new_text] = [&old, &new].map(|found| found.source().replace("\r\n", "\n"));
    let label = |found: &Found, id: &RubricId| match found {
        Found::Written(written) => written.origin(),
        Found::Stored(_) => id.to_string(),
    };
    let lines = similar::TextDiff::from_lines(&old_text, &new_text);
    let diff =
        lines.unified_diff().header(&label(&old, &old_id), &label(&new, &new_id)).to_string();
    let same = old_id.digest == new_id.digest;
    format.print(
        &json!({"old": old_id, "new": new_id, "same_digest": same, "diff": diff}),
        |_| {
            if same {
                format!("{diff}Nothing that can change a score differs.")
            } else {
                diff.clone()
            }
        },
    )?;
    Ok(Exit::Done)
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

/// Here a bare name means the live version, and a file only if the store has none.
async fn as_published(choice: &str, config: &Config, store: Option<&Store>) -> Result<Found> {
    if let Ok(reference) = choice.parse()
        && let Some(found) = stored(&reference, store).await?
    {
        return Ok(found);
    }
    super::as_scored(choice, config, store).await
}

async fn stored(reference: &RubricRef, store: Option<&Store>) -> Result<Option<Found>> {
    let Some(store) = store else { return Ok(None) };
    Ok(store.rubrics.find(reference).await?.map(|stored| Found::Stored(stored.into())))
}
