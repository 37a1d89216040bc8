//! Puts a case to the application under test. The case is a request's body or a program's standard
//! input, and never part of a command line.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use juror_core::{
    limits::{JOB_BYTES, clip},
    suite::{Case, Reply, Target},
};
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
    sync::Semaphore,
};
use url::Url;

use super::{Request, in_file};
use crate::{
    judge::describe,
    model::{Error, Result},
};

pub(super) struct Application {
    way: Way,
    timeout: Duration,
    turns: Semaphore,
}

enum Way {
    Http { client: reqwest::Client, url: Url, token: Option<String> },
    Command { words: Vec<String>, folder: PathBuf },
}

impl Application {
    /// `None` if a model is under test.
    pub(super) fn choose(written: Option<Target>, request: &Request) -> Result<Option<Self>> {
        let mistake = |why: &str| in_file(&request.file)(format!("`target`: {why}"));
        if request.model.is_some() || (written.is_none() && request.url.is_none()) {
            return Ok(None);
        }
        let Target { url, command, token_env, timeout_seconds, concurrency, .. } =
            written.unwrap_or_default();
        let way = match (request.url.as_ref().or(url.as_ref()), command) {
            (Some(url), _) => {
                let url =
                    Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
                let url =
                    url.ok_or_else(|| mistake("the URL must start with http:// or https://"))?;
                let token = token_env.map(|name| {
                    let token = std::env::var(&name).ok().filter(|it| !it.trim().is_empty());
                    token.ok_or_else(|| mistake(&format!("set {name} to its token")))
                });
                let mut client =
                    reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
                if url.scheme() == "http" {
                    client = client.tls_certs_only([]);
                }
                Way::Http {
                    client: client.build().map_err(Error::invalid)?,
                    url,
                    token: token.transpose()?,
                }
            }
            (None, Some(words)) if request.allow_command => {
                let file = std::path::absolute(&request.file)?;
                Way::Command { words, folder: file.parent().unwrap_or(&file).to_owned() }
            }
            (None, words) => {
                return Err(mistake(&format!(
                    "it would run {:?}; if you trust this file, pass --allow-command",
                    words.unwrap_or_default()
                )));
            }
        };
        let timeout = Duration::from_secs_f64(timeout_seconds.unwrap_or(60.0));
        Ok(Some(Self { way, timeout, turns: Semaphore::new(concurrency.unwrap_or(4).into()) }))
    }

    pub(super) async fn reply(&self, case: &Case) -> Result<Reply, String> {
        let (_turn, request) = (self.turns.acquire().await, case.request().to_string());
        let asking = async {
            match &self.way {
                Way::Http { client, url, token } => {
                    post(client, url, token.as_deref(), request).await
                }
                Way::Command { words, folder } => run(words, folder, request + "\n").await,
            }
        };
        let late = |_| format!("no reply within {:?}; `timeout_seconds` sets this", self.timeout);
        let bytes = tokio::time::timeout(self.timeout, asking).await.map_err(late)??;
        let text = String::from_utf8(bytes).map_err(|_| "its reply is not UTF-8")?;
        if matches!(self.way, Way::Command { .. }) && has_json_among_text(&text) {
            let fix = "write logs to standard error, or put all of the reply in `output`";
            return Err(format!("it wrote other text beside its JSON; {fix}"));
        }
        Reply::of_target(text)
    }
}

/// Whether a line starts an object with `output` that is not all of the text.
fn has_json_among_text(text: &str) -> bool {
    let has_output = |start: usize| {
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>();
        matches!(values.next(), Some(Ok(value)) if value.get("output").is_some())
    };
    let mut starts = [0].into_iter().chain(text.match_indices("\n{").map(|(at, _)| at + 1));
    serde_json::from_str::<Value>(text).is_err() && starts.any(has_output)
}

fn too_large() -> String {
    format!("its reply is larger than the limit of {} MiB", JOB_BYTES >> 20)
}

async fn post(
    client: &reqwest::Client,
    url: &Url,
    token: Option<&str>,
    body: String,
) -> Result<Vec<u8>, String> {
    let request = client.post(url.clone()).header(CONTENT_TYPE, "application/json").body(body);
    let request =
        token.into_iter().fold(request, |request, token| request.bearer_auth(token.trim()));
    let failed = |error| {
        format!("no reply from {}: {}", url.host_str().unwrap_or_default(), describe(error))
    };
    let (mut response, mut bytes) = (request.send().await.map_err(failed)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        bytes.extend(chunk);
        if bytes.len() > JOB_BYTES {
            return Err(too_large());
        }
    }
    match response.status() {
        status if status.is_success() => Ok(bytes),
        status => {
            Err(format!("HTTP {status}: {}", clip(String::from_utf8_lossy(&bytes).trim(), 300)))
        }
    }
}

/// The line break that ends a program's output is no part of its reply.
async fn run(words: &[String], folder: &Path, input: String) -> Result<Vec<u8>, String> {
    let program = &words[0];
    let path = if program.contains('/') { folder.join(program) } else { program.into() };
    let mut command = Command::new(path);
    command.args(&words[1..]).current_dir(folder).kill_on_drop(true);
    let started =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = started.map_err(|error| format!("cannot start `{program}`: {error}"))?;
    let (stdin, output, errors) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    // A program need not read its input.
    let writing = async move {
        let _ = stdin.expect("it is piped").write_all(input.as_bytes()).await;
        Ok(())
    };
    let ((), mut output, errors) = tokio::try_join!(writing, read_all(output), read_all(errors))?;
    let status = child.wait().await.map_err(|error| error.to_string())?;
    if !status.success() {
        let said = String::from_utf8_lossy(&errors);
        let last = said.trim().lines().last().unwrap_or_default();
        return Err(format!("`{program}` ended with {status}: {}", clip(last, 300)));
    }
    output.pop_if(|last| *last == b'\n');
    Ok(output)
}

async fn read_all(pipe: Option<impl AsyncRead + Unpin>) -> Result<Vec<u8>, String> {
    let (mut pipe, mut bytes) = (pipe.expect("it is piped").take(JOB_BYTES as u64 + 1), Vec::new());
    pipe.read_to_end(&mut bytes).await.map_err(|error| error.to_string())?;
    if bytes.len() > JOB_BYTES { Err(too_large()) } else { Ok(bytes) }
}
