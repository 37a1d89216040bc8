//! Rubric versions, and which of them is live.

use jiff::Timestamp;
use juror_core::{Rubric, RubricRef};
use sqlx::{Sqlite, query::QueryScalar, sqlite::SqliteArguments};

use super::{Database, Result, StoreError, now};

#[derive(Clone)]
pub struct Rubrics(Database);

pub struct StoredVersion {
    pub version: u32,
    pub live: bool,
    pub published_at: Timestamp,
    pub rubric: Rubric,
    /// The file as it was first published, comments included.
    pub source: String,
    /// A role cannot change a score, so it belongs to the rubric and follows the latest publish.
    pub role: String,
}

/// What publishing did.
pub struct Published {
    pub version: u32,
    pub minted: bool,
    pub live_version: u32,
}

type VersionRow = (u32, u32, i64, String, String, String);

macro_rules! select_versions {
    ($rest:literal) => {
        concat!(
            "SELECT version, live_version, published_at, definition, source, role
             FROM rubric_versions JOIN rubrics USING (name) ",
            $rest
        )
    };
}

impl Rubrics {
    pub(super) fn new(database: Database) -> Self {
        Self(database)
    }

    /// Mints the next version unless the content is known. Only a first version goes live.
    pub async fn publish(&self, rubric: &Rubric, source: &str) -> Result<Published> {
        let mut transaction = self.0.write().await?;
        let published_at = now(&mut transaction).await?.as_millisecond();
        let inserted = sqlx::query(
            "INSERT INTO rubric_versions (name, version, digest, definition, source, published_at)
             SELECT $1, COALESCE(MAX(version), 0) + 1, $2, $3, $4, $5
             FROM rubric_versions WHERE name = $1
             ON CONFLICT (name, digest) DO NOTHING",
        )
        .bind(rubric.name())
        .bind(rubric.digest())
        .bind(rubric.to_json())
        .bind(source)
        .bind(published_at)
        .execute(&mut *transaction)
        .await?;
        let live_version = sqlx::query_scalar(
            "INSERT INTO rubrics (name, live_version, role) VALUES ($1, 1, $2)
             ON CONFLICT (name) DO UPDATE SET role = excluded.role RETURNING live_version",
        )
        .bind(rubric.name())
        .bind(rubric.role().to_string())
        .fetch_one(&mut *transaction)
        .await?;
        let version = version_of(rubric).fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(Published { version, minted: inserted.rows_affected() > 0, live_version })
    }

    /// The version that `reference` pins, or else the live one.
    pub async fn find(&self, reference: &RubricRef) -> Result<Option<StoredVersion>> {
        let query = sqlx::query_as(select_versions!(
            "WHERE name = $1 AND version = COALESCE($2, live_version)"
        ));
        let query = query.bind(&reference.name).bind(reference.version);
        query.fetch_optional(&self.0.readers).await?.map(read).transpose()
    }

    /// The number of the version with this content.
    pub async fn version_of(&self, rubric: &Rubric) -> Result<Option<u32>> {
        Ok(version_of(rubric).fetch_optional(&self.0.readers).await?)
    }

    /// Every version, by name and number.
    pub async fn all(&self) -> Result<Vec<StoredVersion>> {
        let query = sqlx::query_as(select_versions!("ORDER BY name, version"));
        query.fetch_all(&self.0.readers).await?.into_iter().map(read).collect()
    }
}

fn version_of(rubric: &Rubric) -> QueryScalar<'_, Sqlite, u32, SqliteArguments> {
    sqlx::query_scalar("SELECT version FROM rubric_versions WHERE name = $1 AND digest = $2")
        .bind(rubric.name())
        .bind(rubric.digest())
}

fn read(row: VersionRow) -> Result<StoredVersion> {
    let (version, live_version, published_at, definition, source, role) = row;
    Ok(StoredVersion {
        version,
        live: version == live_version,
        published_at: Timestamp::from_millisecond(published_at).map_err(StoreError::new)?,
        rubric: Rubric::from_json(&definition).map_err(StoreError::new)?,
        source,
        role,
    })
}
