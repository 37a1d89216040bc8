//! Rubric versions, and which of them is live.

use jiff::Timestamp;
use juror_core::{Role, Rollout, Rubric, RubricRef, Trial};
use serde::Deserialize;

use super::{
    Author, Database, Result, StoreError, audit,
    session::{Session, time},
    sql::Sql,
};

#[derive(Clone)]
pub struct Rubrics(Database);

pub struct StoredVersion {
    pub version: u32,
    pub live: bool,
    /// Whether it is live, or was until a promotion that still stands.
    pub was_live: bool,
    pub published_at: Timestamp,
    pub rubric: Rubric,
    /// The file as it was first published, comments included.
    pub source: String,
    /// A role cannot change a score, so it belongs to the rubric and follows the latest publish.
    pub role: Role,
}

/// What publishing did.
pub struct Published {
    pub version: u32,
    pub minted: bool,
    pub live_version: u32,
}

/// A rubric that has only drafts has no row in `rubrics`, and so no live version, role or rollout.
type VersionRow = (i64, Option<i64>, i64, String, String, Option<String>, Option<String>);

const SELECT_VERSIONS: &str =
    "SELECT version, live_version, published_at, definition, source, role, rollout
     FROM rubric_versions LEFT JOIN rubrics USING (name)";

/// Of a rollout as it is stored.
#[derive(Default, Deserialize)]
#[serde(default)]
struct History {
    earlier: Vec<i64>,
}

impl Rubrics {
    pub(super) fn new(database: Database) -> Self {
        Self(database)
    }

    /// Mints the next version unless the content is known. It goes live if no version is.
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

    /// The version with this content, minted if need be. What is live, and its role, stay as they are.
    pub async fn keep_draft(&self, rubric: &Rubric, source: &str) -> Result<u32> {
        let mut transaction = self.0.locked().await?;
        let (version, _) = mint(&mut transaction, rubric, source).await?;
        transaction.commit().await.map(|()| version)
    }

    /// The version that `reference` pins, or else the live one.
    pub async fn find(&self, reference: &RubricRef) -> Result<Option<StoredVersion>> {
        let sql = Sql::new(SELECT_VERSIONS)
            .then(" WHERE name = $1 AND version = COALESCE($2, live_version)");
        let sql = sql.bind(&reference.name).bind(reference.version);
        self.0.reader().await?.row(sql).await?.map(read).transpose()
    }

    pub async fn rollout(&self, name: &str) -> Result<Option<Rollout>> {
        rollout(&mut self.0.reader().await?, name).await
    }

    /// The versions that are live or on trial, each with its rubric's trial.
    pub async fn in_use(&self) -> Result<Vec<(StoredVersion, Option<Trial>)>> {
        let sql = Sql::new("SELECT name, rollout FROM rubrics ORDER BY name");
        let (rubrics, mut in_use) =
            (self.0.reader().await?.rows::<(String, String)>(sql).await?, Vec::new());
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

    /// Changes a rollout. `change` gives the words for the audit trail, or else why it refuses.
    pub async fn update_rollout(
        &self,
        name: &str,
        change: impl FnOnce(&mut Rollout) -> Result<String, String>,
        by: &Author,
    ) -> Result<Result<Rollout, String>> {
        let mut transaction = self.0.locked().await?;
        let changed = rollout(&mut transaction, name).await?.ok_or_else(|| {
            format!("`{name}` has no live version; `juror rubric publish FILE` makes one")
        });
        let (entry, rollout) =
            match changed.and_then(|mut rollout| Ok((change(&mut rollout)?, rollout))) {
                Ok(changed) => changed,
                Err(why) => return transaction.commit().await.map(|()| Err(why)),
            };
        let sql = Sql::new("UPDATE rubrics SET live_version = $2, rollout = $3 WHERE name = $1");
        transaction
            .run(sql.bind(name).bind(Some(rollout.live)).bind(serde_json::to_string(&rollout)?))
            .await?;
        audit::commit(transaction, entry, by).await.map(|()| Ok(rollout))
    }

    /// The number of the version with this content.
    pub async fn version_of(&self, rubric: &Rubric) -> Result<Option<u32>> {
        version_of(&mut self.0.reader().await?, rubric).await
    }

    /// Every version, by name and number.
    pub async fn all(&self) -> Result<Vec<StoredVersion>> {
        let rows = self.0.reader().await?.rows(Sql::new(SELECT_VERSIONS)).await?;
        let mut all = rows.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        // PostgreSQL's order would depend on its locale.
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

/// The version with this content, and whether it is new.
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
    let rubric = Rubric::from_json(&definition).map_err(StoreError::new)?;
    let role = role.map(|role| serde_json::from_value(role.into())).transpose()?;
    let History { earlier } = super::records::parse(rollout)?.unwrap_or_default();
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
