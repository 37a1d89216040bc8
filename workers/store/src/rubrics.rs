//! Rubric versions, which of them is live, and how each wording did in its latest probe.

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use juror_base::model::{self, Error};
use juror_core::{Role, Rollout, Rubric, RubricRef, Trial, probing::ProbeRates};
use moka::sync::Cache;
use serde::Deserialize;

use crate::{
    Author, Database, Result, StoreError, audit,
    db::{
        session::{Session, time},
        sql::Sql,
    },
};

/// Versions are never deleted, so the cache of compiled ones needs a bound.
const MOST_COMPILED_VERSIONS: u64 = 1024;

#[derive(Clone)]
pub struct Rubrics(Database);

/// One version of a rubric. Its wording never changes once it is stored.
#[derive(Clone)]
pub struct StoredVersion {
    pub version: u32,
    pub live: bool,
    /// Whether this version is live, or was live before a promotion that has not been rolled back.
    pub was_live: bool,
    pub published_at: Timestamp,
    pub rubric: Arc<Rubric>,
    /// The file as it was first published, comments included.
    pub source: String,
    /// The rubric's role. A role cannot change a score, so all versions share that of the latest
    /// publish.
    pub role: Role,
}

impl StoredVersion {
    /// The text to edit or to save, which has the role that the rubric has now.
    pub fn text(&self) -> String {
        Rubric::text_with_role(&self.source, self.role)
    }
}

/// What publishing did.
pub struct Published {
    pub version: u32,
    /// Whether the content was new, and so got a new version number.
    pub minted: bool,
    pub live_version: u32,
}

/// A row of [`SELECT_VERSIONS`]. A rubric with only drafts has no row in `rubrics`, and so no live
/// version, role or rollout.
type VersionRow = (i64, Option<i64>, i64, String, String, Option<String>, Option<String>);

const SELECT_VERSIONS: &str =
    "SELECT version, live_version, published_at, definition, source, role, rollout
     FROM rubric_versions LEFT JOIN rubrics USING (name)";

/// The part of a stored rollout that lists the versions which were live before.
#[derive(Default, Deserialize)]
#[serde(default)]
struct History {
    earlier: Vec<i64>,
}

impl Rubrics {
    pub(super) fn new(database: Database) -> Self {
        Self(database)
    }

    /// Stores the rubric as its next version, unless a version has the same content. It becomes the
    /// live version only if the rubric has none.
    pub async fn publish(&self, rubric: &Rubric, source: &str) -> Result<Published> {
        let mut transaction = self.0.locked().await?;
        let (version, minted) = mint(&mut transaction, rubric, source).await?;
        let sql = Sql::new(
            "INSERT INTO rubrics (name, live_version, role) VALUES ($1, $2, $3)
             ON CONFLICT (name) DO UPDATE SET role = excluded.role RETURNING live_version",
        );
        let sql = sql.bind(rubric.name()).bind(Some(version)).bind(rubric.role().to_string());
        let live_version =
            number(&mut transaction, sql).await?.expect("the statement returns one row");
        transaction.commit().await?;
        Ok(Published { version, minted, live_version })
    }

    /// Stores the rubric as a version, unless one has the same content, and returns its number. The
    /// live version and the role do not change.
    pub async fn keep_draft(&self, rubric: &Rubric, source: &str) -> Result<u32> {
        let mut transaction = self.0.locked().await?;
        let (version, _) = mint(&mut transaction, rubric, source).await?;
        transaction.commit().await.map(|()| version)
    }

    /// Finds the version that `reference` pins, or else the live one.
    pub async fn find(&self, reference: &RubricRef) -> Result<Option<StoredVersion>> {
        let sql = Sql::new(SELECT_VERSIONS)
            .then(" WHERE name = $1 AND version = COALESCE($2, live_version)");
        let sql = sql.bind(&reference.name).bind(reference.version);
        self.0.reader().await?.row(sql).await?.map(read).transpose()
    }

    pub async fn rollout(&self, name: &str) -> Result<Option<Rollout>> {
        rollout(&mut self.0.reader().await?, name).await
    }

    /// Lists the versions that are live or on trial, each with its rubric's trial.
    pub async fn in_use(&self) -> Result<Vec<(StoredVersion, Option<Trial>)>> {
        let sql = Sql::new("SELECT name, rollout FROM rubrics ORDER BY name");
        let rubrics = self.0.reader().await?.rows::<(String, String)>(sql).await?;
        let mut in_use = Vec::new();
        for (name, rollout) in rubrics {
            let trial = serde_json::from_str::<Rollout>(&rollout)?.trial;
            for version in [None].into_iter().chain(trial.map(|trial| Some(trial.version))) {
                in_use.extend(
                    self.find(&RubricRef { name: name.clone(), version })
                        .await?
                        .map(|found| (found, trial)),
                );
            }
        }
        Ok(in_use)
    }

    /// Lists the live versions that follow another rubric.
    pub async fn followers(&self) -> Result<Vec<Arc<Rubric>>> {
        let sql = Sql::new(
            "SELECT definition FROM rubrics JOIN rubric_versions USING (name)
             WHERE version = live_version AND definition LIKE '%\"follows\":%' ORDER BY name",
        );
        let rows = self.0.reader().await?.rows::<(String,)>(sql).await?;
        let mut live = rows.into_iter().map(|(it,)| compiled(it)).collect::<Result<Vec<_>>>()?;
        live.retain(|rubric| rubric.follows().is_some());
        Ok(live)
    }

    /// Changes a rollout. `change` gives the words for the audit trail, or else why it refuses.
    pub async fn update_rollout(
        &self,
        name: &str,
        change: impl FnOnce(&mut Rollout) -> Result<String, String>,
        by: &Author,
    ) -> model::Result<Rollout> {
        let mut transaction = self.0.locked().await?;
        let changed = rollout(&mut transaction, name).await?.ok_or_else(|| {
            format!("`{name}` has no live version; `juror rubric publish FILE` makes one")
        });
        let (entry, rollout) =
            match changed.and_then(|mut rollout| Ok((change(&mut rollout)?, rollout))) {
                Ok(changed) => changed,
                Err(why) => {
                    transaction.commit().await?;
                    return Err(Error::conflict(why));
                }
            };
        let sql = Sql::new("UPDATE rubrics SET live_version = $2, rollout = $3 WHERE name = $1");
        transaction
            .run(
                sql.bind(name)
                    .bind(Some(rollout.live))
                    .bind(serde_json::to_string(&rollout).map_err(StoreError::from)?),
            )
            .await?;
        audit::commit(transaction, entry, by).await?;
        Ok(rollout)
    }

    /// Finds the number of the stored version that has this content.
    pub async fn version_of(&self, rubric: &Rubric) -> Result<Option<u32>> {
        version_of(&mut self.0.reader().await?, rubric).await
    }

    pub async fn keep_probe(&self, rubric: &Rubric, rates: &ProbeRates) -> Result<()> {
        let sql = Sql::new(
            "INSERT INTO probes (digest, rates) VALUES ($1, $2)
             ON CONFLICT (digest) DO UPDATE SET rates = excluded.rates",
        );
        let sql = sql.bind(rubric.digest()).bind(serde_json::to_string(rates)?);
        self.0.writer().await?.run(sql).await
    }

    pub async fn latest_probe(&self, rubric: &Rubric) -> Result<Option<ProbeRates>> {
        let sql = Sql::new("SELECT rates FROM probes WHERE digest = $1").bind(rubric.digest());
        let row = self.0.reader().await?.row::<(String,)>(sql).await?;
        crate::results::records::parse(row.map(|row| row.0))
    }

    /// Lists every version, sorted by name and number.
    pub async fn all(&self) -> Result<Vec<StoredVersion>> {
        let rows = self.0.reader().await?.rows(Sql::new(SELECT_VERSIONS)).await?;
        let mut all = rows.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        // They are sorted here, because PostgreSQL's order would depend on its locale.
        all.sort_by(|a, b| (a.rubric.name(), a.version).cmp(&(b.rubric.name(), b.version)));
        Ok(all)
    }
}

async fn rollout(session: &mut Session, name: &str) -> Result<Option<Rollout>> {
    let sql = Sql::new("SELECT live_version, rollout FROM rubrics WHERE name = $1").bind(name);
    let Some((live, json)) = session.row::<(i64, String)>(sql).await? else { return Ok(None) };
    let mut rollout: Rollout = serde_json::from_str(&json)?;
    rollout.live = live as u32;
    Ok(Some(rollout))
}

async fn version_of(session: &mut Session, rubric: &Rubric) -> Result<Option<u32>> {
    let sql = Sql::new("SELECT version FROM rubric_versions WHERE name = $1 AND digest = $2");
    number(session, sql.bind(rubric.name()).bind(rubric.digest())).await
}

async fn number(session: &mut Session, sql: Sql<'_>) -> Result<Option<u32>> {
    Ok(session.row::<(i64,)>(sql).await?.map(|(version,)| version as u32))
}

/// Returns the number of the version with this content, and whether it had to be added.
async fn mint(session: &mut Session, rubric: &Rubric, source: &str) -> Result<(u32, bool)> {
    if let Some(known) = version_of(session, rubric).await? {
        return Ok((known, false));
    }
    let sql = Sql::new(
        "INSERT INTO rubric_versions (name, version, digest, definition, source, published_at)
         SELECT $1, COALESCE(MAX(version), 0) + 1, $2, $3, $4, $5
         FROM rubric_versions WHERE name = $1 RETURNING version",
    );
    let sql = sql.bind(rubric.name()).bind(rubric.digest()).bind(rubric.to_json());
    let sql = sql.bind(source).bind(session.now().await?);
    Ok((number(session, sql).await?.expect("the statement returns one row"), true))
}

fn read(row: VersionRow) -> Result<StoredVersion> {
    let (version, live_version, published_at, definition, source, role, rollout) = row;
    let rubric = compiled(definition)?;
    let role = role.map(|role| serde_json::from_value(role.into())).transpose()?;
    let History { earlier } = crate::results::records::parse(rollout)?.unwrap_or_default();
    let live = Some(version) == live_version;
    Ok(StoredVersion {
        version: version as u32,
        live,
        was_live: live || earlier.contains(&version),
        published_at: time(published_at)?,
        role: role.unwrap_or(rubric.role()),
        rubric,
        source,
    })
}

/// Compiles a stored definition, or takes it from a cache. A version's wording never changes, and a
/// server reads every version for most of its pages.
fn compiled(definition: String) -> Result<Arc<Rubric>> {
    static COMPILED: LazyLock<Cache<String, Arc<Rubric>>> =
        LazyLock::new(|| Cache::new(MOST_COMPILED_VERSIONS));
    let compile = || Rubric::from_json(&definition).map(Arc::new);
    COMPILED.try_get_with_by_ref(&definition, compile).map_err(StoreError::new)
}
