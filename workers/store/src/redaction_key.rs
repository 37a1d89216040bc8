//! Detects processes that share a store and have different redaction keys. One customer would then
//! have two hashes, and so two budgets, and `forget` would find only one of them.

use juror_base::{config::Config, model::Error};

use crate::{Result, Store, db::sql::Sql};

impl Store {
    /// Refuses a config that hashes personal data under another key than the store's. It writes nothing.
    pub async fn check_redaction_key(&self, config: &Config) -> anyhow::Result<()> {
        let Some(own) = fingerprint(config).filter(|_| config.redactor.needs_a_key()) else {
            return Ok(());
        };
        match self.noted_fingerprint().await? {
            Some(noted) if noted != own && config.replaces_key.as_ref() != Some(&noted) => {
                Err(Error::invalid(self.mismatch(&noted)).into())
            }
            _ => Ok(()),
        }
    }

    /// Records the config's key as the store's, if the store has none or the config replaces it,
    /// and otherwise checks that they agree. A process that stores results calls this as it starts.
    pub async fn adopt_redaction_key(&self, config: &Config) -> anyhow::Result<()> {
        let Some(own) = fingerprint(config) else { return Ok(()) };
        let mut noted = self.noted_fingerprint().await?;
        if noted.is_none() || noted == config.replaces_key {
            let sql = Sql::new(
                "INSERT INTO redaction_key (id, fingerprint) VALUES (1, $1) ON CONFLICT (id)
                 DO UPDATE SET fingerprint = excluded.fingerprint WHERE redaction_key.fingerprint = $2",
            );
            let sql = sql.bind(own.as_str()).bind(noted.as_deref().unwrap_or_default());
            self.database.writer().await?.run(sql).await?;
            noted = self.noted_fingerprint().await?;
        }
        match noted.filter(|noted| *noted != own) {
            Some(other) if config.redactor.needs_a_key() => {
                return Err(Error::invalid(self.mismatch(&other)).into());
            }
            Some(other) => tracing::warn!("{}", self.mismatch(&other)),
            None => {}
        }
        Ok(())
    }

    async fn noted_fingerprint(&self) -> Result<Option<String>> {
        let sql = Sql::new("SELECT fingerprint FROM redaction_key");
        Ok(self.database.reader().await?.row(sql).await?.map(|(noted,)| noted))
    }

    fn mismatch(&self, noted: &str) -> String {
        format!(
            "the store {} is used with another redaction key. Set JUROR_REDACT_KEY as its other \
             processes have it. To change the key on purpose, write `replaces_key = \"{noted}\"` \
             under `[redact]`",
            self.location
        )
    }
}

/// A short hash of the key, which can tell two keys apart and is too short to reveal one.
fn fingerprint(config: &Config) -> Option<String> {
    Some(config.redactor.keyed_hash("fingerprint", "")?.short()[..8].to_owned())
}
