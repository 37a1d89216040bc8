//! What a worker scores with under one config. A reload builds a new setup, and each job keeps the
//! setup that it began with.

use std::sync::Arc;

use juror_base::{
    config::Config,
    metrics::Metrics,
    model::{Error, Origin, Policy, Result},
};
use juror_core::Lane;
use juror_engine::{
    admission::Admission,
    catalog::{self, Catalog, LookupError},
    judge::{self, Judge},
    pipeline::Pipeline,
};
use juror_store::Store;
use juror_traffic::Rule;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{app::prices, broker};

/// How long a reload waits to declare its new queues. If that fails, the worker declares them when
/// it next connects.
const DECLARE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

/// A config, and the pipeline that was built from it.
pub struct Setup {
    pub config: Arc<Config>,
    pub pipeline: Pipeline,
}

/// The setup that is in force.
pub type Setups = watch::Receiver<Arc<Setup>>;

/// Builds setups from the parts of a worker that outlive a reload.
pub struct SetupBuilder {
    pub store: Store,
    pub metrics: Metrics,
    pub stop: CancellationToken,
}

impl SetupBuilder {
    /// Checks the judges and the sinks of `config`, and builds its admission. None of that needs
    /// the store. On a reload, the new admission shares its slots and rate limits with `before`.
    pub fn admission(&self, config: &Config, before: Option<&Admission>) -> Result<Admission> {
        let judges = judge::all(config)?;
        let stop = self.stop.child_token();
        judges.values().try_for_each(Judge::ready).map_err(Error::invalid)?;
        config.broker.feeds.iter().try_for_each(|feed| feed.sink.destination().map(drop))?;
        Ok(match before {
            Some(admission) => admission.renewed(config, judges, stop),
            None => Admission::new(config, judges, &self.store, self.metrics.clone(), stop),
        })
    }

    /// Waits for the store, joins the fleet, and builds the first setup.
    pub async fn start(&self, config: Arc<Config>, admission: Admission) -> anyhow::Result<Setup> {
        let joining = || async {
            self.store.prepare().await?;
            self.join(&config, &admission, None).await
        };
        let catalog = self.store.retry_until_reachable(joining).await?;
        let records = self.store.records.clone();
        Box::pin(prices::refresh_briefly(&self.store, &config)).await;
        let pipeline = Pipeline::new(
            &config,
            Origin::Queue,
            catalog,
            admission,
            records,
            self.metrics.clone(),
        );
        Ok(Setup { config, pipeline })
    }

    /// Builds the setup for a reloaded config. After an error, the fleet still has the budgets of
    /// `before`.
    pub async fn renew(&self, before: &Setup, config: Arc<Config>) -> Result<Setup> {
        let old = &before.pipeline.admission;
        Box::pin(prices::look_up_new_models(&self.store, &config)).await;
        let admission = self.admission(&config, Some(old))?;
        if prices::uses_the_table(&config) {
            Box::pin(prices::refresh_briefly(&self.store, &config)).await;
        }
        let catalog = self.join(&config, &admission, Some(old)).await?;
        self.metrics.configure(&config);
        let _ = tokio::time::timeout(DECLARE_TIMEOUT, broker::declare(&config.broker)).await;
        Ok(Setup { pipeline: before.pipeline.renewed(&config, catalog, admission), config })
    }

    /// Checks `config` against the store, and then announces its judges and budgets to the fleet.
    /// `before` is the admission that a reload replaces.
    async fn join(
        &self,
        config: &Config,
        admission: &Admission,
        before: Option<&Admission>,
    ) -> anyhow::Result<Catalog> {
        let Self { store, metrics, .. } = self;
        let keeps_spans = config.rules.iter().any(|rule| rule.idle().is_some());
        store.check_rights(keeps_spans, admission.has_batches()).await?;
        store.adopt_redaction_key(config).await?;
        store.erasure.note_queues(&broker::declared_queues(&config.broker)).await?;
        // Check that this worker can score each file's rubric, and start the metrics of the
        // versions that it expects at zero.
        let (catalog, live) = Catalog::of_store(&config.rubrics, store.rubrics.clone()).await?;
        catalog::warn_of_unknown_rubrics(config, store).await?;
        for version in live {
            metrics.start_version(&version.rubric, version.number, Lane::Live);
            admission.check(&version.rubric, Policy::LIVE).map_err(Error::invalid)?;
        }
        for reference in config.rules.iter().flat_map(Rule::references).collect::<Vec<_>>() {
            match catalog.resolve(&reference).await {
                Ok(version) => metrics.start_version(&version.rubric, version.number, Lane::Live),
                // A rule may name a rubric that is published later.
                Err(LookupError::Unknown(_)) => {}
                Err(LookupError::Store(error)) => return Err(error.into()),
            }
        }
        // Refuse a reload under which a version that can be scored now could not be. Otherwise a
        // slip in an edit would end its jobs as errors.
        if let Some(before) = before {
            for (version, _) in store.rubrics.in_use().await? {
                if before.check(&version.rubric, Policy::LIVE).is_ok() {
                    admission.check(&version.rubric, Policy::LIVE).map_err(Error::invalid)?;
                }
            }
        }
        // Join last, so that a config that is refused never changes the fleet's budgets.
        admission.update_pacing().await?;
        admission.join_fleet(Policy::LIVE).await?;

        // Warn of each cap in this config that is not the one in force.
        let statuses = store.ledger.peek(&config.budgets).await.unwrap_or_else(|error| {
            tracing::warn!("the caps in force cannot be read: {error}");
            Vec::new()
        });
        for (own, status) in config.whole_budgets().zip(statuses) {
            if status.budget.cap != own.cap {
                let by = if status.overridden { "`juror budget set`" } else { "another worker" };
                let name = &own.name;
                let cap = status.budget.cap;
                tracing::warn!("{by} holds the budget `{name}` to {cap}, and not to {}", own.cap);
            }
        }
        Ok(catalog)
    }
}
