//! The batch APIs of OpenAI and Anthropic, behind the steps that both have: submit, find, poll,
//! read and delete. A batch is cheaper than ordinary calls, and may take a day.

mod anthropic;
mod http;
mod openai;
mod terms;

use jiff::{SignedDuration, Timestamp};
use juror_base::config::Api;
use juror_core::{Ask, Hasher, Usd, limits::REPLY_BYTES};
use serde_json::Value;

pub use self::{
    http::{BatchError, Kind},
    terms::BatchPrice,
};
use super::{Billed, Fault, Judge, Reply, Request, endpoint::Response};

/// How long after its hold a batched call may be priced. A listed price can change on a set date,
/// so the hold covers the dearer end of this period.
pub const PRICED_WITHIN: SignedDuration = SignedDuration::from_hours(48);
/// How far a provider's clock may be behind ours, when a listing is searched by time.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_mins(10);
/// The most pages of a listing that one search reads.
const MOST_PAGES: usize = 200;

type Result<T> = std::result::Result<T, BatchError>;

/// The batch API of one judge.
#[derive(Clone, Copy)]
pub struct BatchApi<'a>(&'a Judge);

/// A batch as the provider shows it once it has ended.
#[derive(Default)]
pub struct Ended {
    /// The paths from which the batch's results are read, each as a list of URL segments.
    pub results: Vec<Vec<String>>,
    /// How many calls the provider says that it answered, or `u64::MAX` if it does not say. If
    /// fewer answers are read, some billed calls are missing from the results.
    pub answered: u64,
    /// Why the provider did not run the batch at all.
    pub failure: Option<BatchError>,
    /// The batch's last status, such as `completed` or `expired`.
    pub status: String,
}

/// One call's line in a batch's results.
pub struct Line {
    /// The `custom_id` that the call was submitted with.
    pub id: String,
    /// The HTTP status and body of the reply. `None` if the call expired or was cancelled before it
    /// ran.
    pub reply: Option<(u16, String)>,
}

/// What came of looking for a batch whose submission got no answer.
pub enum Search {
    /// The provider has the batch, under this id.
    Found(String),
    Absent,
    /// The provider has a batch that may be ours, and that cannot be identified until it ends.
    NotYetKnown,
}

impl Judge {
    pub fn batch_api(&self) -> BatchApi<'_> {
        BatchApi(self)
    }

    /// Whether this judge sends `ask` in a batch. Embeddings are cheap, so they never wait for one.
    pub fn batches(&self, ask: &Ask) -> bool {
        self.config.batch && matches!(ask, Ask::Verdict(..))
    }

    /// A key that is equal in all processes that can send and collect each other's batched calls:
    /// those whose judge has the same name, address and model.
    pub fn batch_key(&self) -> String {
        let hasher = Hasher::new("batches")
            .part(&*self.name)
            .part(self.endpoint.url().as_str())
            .part(&self.config.model);
        self.config.batch_model.iter().fold(hasher, Hasher::part).finish().short()
    }
}

/// Whose batch API a judge has. The config lets no judge of another kind send batches.
#[derive(Clone, Copy)]
enum Provider {
    OpenAi,
    Anthropic,
}

impl BatchApi<'_> {
    fn provider(&self) -> Provider {
        if self.0.config.api == Api::Anthropic { Provider::Anthropic } else { Provider::OpenAi }
    }

    /// Uploads a batch's calls as a file and returns the file's id, or `None` for an API that takes
    /// no file. Each call is its id and its JSON body. The file is named after the batch's `name`,
    /// so that it can be found if the upload gets no answer.
    pub async fn upload(self, name: &str, calls: &[(String, String)]) -> Result<Option<String>> {
        match self.provider() {
            Provider::OpenAi => openai::upload(self, name, calls).await.map(Some),
            Provider::Anthropic => Ok(None),
        }
    }

    /// Creates the batch, which is the step that costs money, and returns the provider's id for it.
    /// `file` is what [`Self::upload`] returned.
    pub async fn submit(
        self,
        name: &str,
        file: Option<&str>,
        calls: &[(String, String)],
    ) -> Result<String> {
        match file {
            Some(file) => openai::submit(self, name, file).await,
            None => anthropic::submit(self, calls).await,
        }
    }

    /// Looks for the batch `name`, whose submission got no answer, so that it is not paid for
    /// twice. It has `calls` calls, whose ids all start with `name`. `known` lists the provider's
    /// ids of other batches, which need not be examined.
    pub async fn find(
        self,
        name: &str,
        calls: u64,
        sent_at: Timestamp,
        known: &[String],
    ) -> Result<Search> {
        match self.provider() {
            Provider::OpenAi => openai::find(self, name, sent_at - CLOCK_SLACK).await,
            Provider::Anthropic => {
                anthropic::find(self, name, calls, sent_at - CLOCK_SLACK, known).await
            }
        }
    }

    /// Checks that the server has a batch API and that the key may use it, by listing one batch,
    /// which is free.
    pub async fn try_out(self) -> Result<()> {
        let path: &[&str] = match self.provider() {
            Provider::OpenAi => &["batches"],
            Provider::Anthropic => &["messages", "batches"],
        };
        let page = self.get(path, &[("limit", "1")]).await?;
        page.get("data").map(drop).ok_or_else(|| BatchError::unreadable("a list"))
    }

    /// Asks whether the batch `id` has ended. Returns `None` while it is still running.
    pub async fn poll(self, id: &str) -> Result<Option<Ended>> {
        match self.provider() {
            Provider::OpenAi => openai::poll(self, id).await,
            Provider::Anthropic => anthropic::poll(self, id).await,
        }
    }

    /// Asks the provider to stop the batch `id`. Calls that have run are still billed, and their
    /// results can be read once the batch has ended.
    pub async fn cancel(self, id: &str) -> Result<()> {
        match self.provider() {
            Provider::OpenAi => self.post(&["batches", id, "cancel"], None).await.map(drop),
            Provider::Anthropic => {
                self.post(&["messages", "batches", id, "cancel"], None).await.map(drop)
            }
        }
    }

    /// Parses one line of a batch's results. Returns `None` if the line names no call.
    pub fn line(self, text: &str) -> Option<Line> {
        let line: Value = serde_json::from_str(text).ok()?;
        let reply = match self.provider() {
            Provider::OpenAi => openai::reply(&line),
            Provider::Anthropic => anthropic::reply(&line),
        };
        Some(Line { id: line["custom_id"].as_str()?.to_owned(), reply })
    }

    /// Deletes every copy of the calls' text that the provider keeps. With `stray_since`, it also
    /// looks for a file that was uploaded since then and whose id never arrived.
    pub async fn delete(
        self,
        name: &str,
        id: Option<&str>,
        file: Option<&str>,
        stray_since: Option<Timestamp>,
    ) -> Result<()> {
        match (self.provider(), id) {
            (Provider::OpenAi, _) => {
                openai::delete(self, name, id, file, stray_since.map(|since| since - CLOCK_SLACK))
                    .await
            }
            (Provider::Anthropic, Some(id)) => self.delete_at(&["messages", "batches", id]).await,
            (Provider::Anthropic, None) => Ok(()),
        }
    }

    /// What a line of results says that its call cost, before the batch's discount. Neither
    /// provider bills a call that failed in a batch.
    pub fn billed(self, status: u16, body: &str) -> Billed {
        let body: Value = serde_json::from_str(body).unwrap_or_default();
        match Billed::of_reply(&body, self.0.usage(&body)) {
            Billed::Unknown { stated: Usd::ZERO } if !(200..300).contains(&status) => {
                Billed::Nothing
            }
            billed => billed,
        }
    }

    /// Reads the status and body from a line of results as the reply to an ordinary call.
    pub fn read(self, request: &Request, status: u16, body: String) -> Reply {
        let response =
            Response { status, retry_after: None, oversized: body.len() > REPLY_BYTES, body };
        let mut reply = self.0.reply(request, &response);
        // For an ordinary call, the circuit breaker finds out whether the sample or the account is
        // forbidden. It never sees batched calls, so a probe has to find out.
        if let Err(Fault::Forbidden(message)) = reply.text {
            reply.text = Err(Fault::Unexplained(message));
        }
        reply
    }
}
