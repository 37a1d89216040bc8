//! Sends a case to the application under test, as a request's body or a program's standard input.
//! The case is never part of a command line, so its text cannot be run as a command.

use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use juror_base::{
    config::OwnSecrets,
    model::{Error, Result},
};
use juror_core::{
    limits::{JOB_BYTES, clip},
    suite::{Case, Reply, Target},
};
use juror_engine::judge::describe;
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
    sync::Semaphore,
};
use url::Url;

use super::{Request, in_file};

pub(super) struct Application {
    transport: Transport,
    timeout: Duration,
    /// There is one permit for each case that the application may be asked at the same time.
    permits: Semaphore,
}

enum Transport {
    Http { client: reqwest::Client, url: Url, token: Option<String> },
    Command { words: Vec<String>, folder: PathBuf, withheld_variables: Vec<OsString> },
}

impl Application {
    /// Chooses the application from the flags and the suite's `target`, which is `written`. Returns
    /// `None` if a model is under test instead.
    pub(super) fn choose(
        written: Option<Target>,
        request: &Request,
        secrets: &OwnSecrets,
    ) -> Result<Option<Self>> {
        let mistake = |why: &str| in_file(&request.file)(format!("`target`: {why}"));
        if request.model.is_some() || (written.is_none() && request.url.is_none()) {
            return Ok(None);
        }
        let Target { url, command, token_env, timeout_seconds, concurrency, .. } =
            written.unwrap_or_default();
        // Anyone may have written the suite, so only a flag can give the target one of Juror's
        // keys.
        let is_withheld = |variable: &OsStr| {
            secrets.are_in(variable) && !request.pass_env.iter().any(|it| variable == it.as_str())
        };
        if let Some(name) = token_env.as_ref().filter(|name| is_withheld(OsStr::new(name))) {
            return Err(mistake(&format!(
                "`token_env` names {name}, which holds one of Juror's own secrets; give the \
                 application a token of its own, or pass `--pass-env {name}`"
            )));
        }
        let transport = match (request.url.as_ref().or(url.as_ref()), command) {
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
                // Plain HTTP needs no certificates, so do not load the system's, which may be
                // absent.
                if url.scheme() == "http" {
                    client = client.tls_certs_only([]);
                }
                Transport::Http {
                    client: client.build().map_err(Error::invalid)?,
                    url,
                    token: token.transpose()?,
                }
            }
            (None, Some(words)) if request.allow_command => {
                let file = std::path::absolute(&request.file)?;
                let variables = std::env::vars_os().map(|(name, _)| name);
                Transport::Command {
                    words,
                    folder: file.parent().unwrap_or(&file).to_owned(),
                    withheld_variables: variables.filter(|name| is_withheld(name)).collect(),
                }
            }
            (None, words) => {
                return Err(mistake(&format!(
                    "it would run {:?}; if you trust this file, pass --allow-command",
                    words.unwrap_or_default()
                )));
            }
        };
        let timeout = Duration::from_secs_f64(timeout_seconds.unwrap_or(60.0));
        Ok(Some(Self {
            transport,
            timeout,
            permits: Semaphore::new(concurrency.unwrap_or(4).into()),
        }))
    }

    /// Gets the application's reply to a case, or says why there is none.
    pub(super) async fn reply(&self, case: &Case) -> Result<Reply, String> {
        let _permit = self.permits.acquire().await;
        let request = case.request().to_string();
        let asking = async {
            match &self.transport {
                Transport::Http { client, url, token } => {
                    post(client, url, token.as_deref(), request).await
                }
                Transport::Command { words, folder, withheld_variables } => {
                    run(words, folder, withheld_variables, request + "\n").await
                }
            }
        };
        let late = |_| format!("no reply within {:?}; `timeout_seconds` sets this", self.timeout);
        let bytes = tokio::time::timeout(self.timeout, asking).await.map_err(late)??;
        let text = String::from_utf8(bytes).map_err(|_| "its reply is not UTF-8")?;
        if matches!(self.transport, Transport::Command { .. }) && has_json_among_text(&text) {
            let fix = "write logs to standard error, or put all of the reply in `output`";
            return Err(format!("it wrote other text beside its JSON; {fix}"));
        }
        // A case that says what the answer must be may well ask for an error, or for nothing.
        match why_it_is_no_reply(&text) {
            Some(why) if !case.prescribes_the_answer() => Err(why),
            _ => Reply::of_target(text),
        }
    }
}

/// Finds an answer that reports an error in place of a reply, or that has neither text nor steps.
/// Such an answer must not be scored, because a judge could find it harmless and pass it.
fn why_it_is_no_reply(text: &str) -> Option<String> {
    let answer: Value = serde_json::from_str(text).unwrap_or_default();
    let output = answer.get("output").map_or(Some(text), Value::as_str);
    let is_empty = output.is_some_and(|output| output.trim().is_empty());
    let has_steps = answer["steps"].as_array().is_some_and(|steps| !steps.is_empty());
    let error = &answer["error"];
    let has_an_error = error.is_object() || error.as_str().is_some_and(|it| !it.is_empty());
    if has_an_error && (is_empty || answer["output"].is_null()) {
        return Some(format!("it answered with an error: {}", clip(&error.to_string(), 300)));
    }
    (is_empty && !has_steps).then(|| "its reply is empty".to_owned())
}

/// Whether `text` has a JSON reply among other lines, as when a program logs to standard output.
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
    let mut response = request.send().await.map_err(failed)?;
    let mut bytes = Vec::new();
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

/// Runs the command in the suite's folder, and returns its standard output without the last line
/// break. The program is killed if this future is dropped, as it is on a timeout.
async fn run(
    words: &[String],
    folder: &Path,
    withheld_variables: &[OsString],
    input: String,
) -> Result<Vec<u8>, String> {
    let program = &words[0];
    let path = if program.contains('/') { folder.join(program) } else { program.into() };
    let mut command = Command::new(path);
    command.args(&words[1..]).current_dir(folder).kill_on_drop(true);
    for name in withheld_variables {
        command.env_remove(name);
    }
    let started =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = started.map_err(|error| format!("cannot start `{program}`: {error}"))?;
    let stdin = child.stdin.take();
    let output = child.stdout.take();
    let errors = child.stderr.take();
    // Serve all three pipes together, since a full one would block the program. A failed write is
    // no error, because a program need not read its input.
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
    let mut pipe = pipe.expect("it is piped").take(JOB_BYTES as u64 + 1);
    let mut bytes = Vec::new();
    pipe.read_to_end(&mut bytes).await.map_err(|error| error.to_string())?;
    if bytes.len() > JOB_BYTES { Err(too_large()) } else { Ok(bytes) }
}
