//! A judge's API key. It comes from the environment, or from a command if the key expires.

use std::{process::Stdio, sync::Arc, time::Duration};

use juror_base::config::{JudgeConfig, KeyCommand};
use juror_core::limits::clip;
use tokio::{
    process::Command,
    sync::Mutex,
    time::{Instant, timeout},
};

use super::endpoint::Host;

/// How long a failure of the key command is cached, so that the calls which waited for the command
/// do not each run it again.
const FAILURE_CACHED_FOR: Duration = Duration::from_secs(1);

/// The source of a judge's API key.
pub(super) enum Keys {
    /// A key that was read from the environment at the start: `None` if the server needs no key,
    /// and an error if the key is missing.
    Fixed(Result<Option<Arc<str>>, String>),
    Renewed(Renewed),
}

/// A key that `api_key_command` prints, and that is fetched again when it expires.
pub(super) struct Renewed {
    command: KeyCommand,
    /// How long a key is used before the command is run again.
    lifetime: Duration,
    /// How long the command may take.
    command_timeout: Duration,
    /// The lock is held while the command runs, so that calls share one run.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    last: Option<Cached>,
    /// How many keys in a row the judge has refused.
    refused: u32,
}

/// What the key command last gave.
struct Cached {
    key: Result<Arc<str>, String>,
    until: Instant,
}

impl Keys {
    pub(super) fn new(config: &JudgeConfig, host: Host) -> Self {
        match &config.api_key_command {
            Some(command) => Self::Renewed(Renewed {
                command: command.clone(),
                lifetime: Duration::from_secs(config.api_key_seconds.into()),
                command_timeout: Duration::from_secs_f64(config.timeout_seconds() / 2.0),
                state: Mutex::default(),
            }),
            None => Self::Fixed(from_environment(config, host)),
        }
    }

    /// Fails if a key is missing from the environment. A key command is not run to check it.
    pub(super) fn ready(&self) -> Result<(), String> {
        match self {
            Self::Fixed(Err(missing)) => Err(missing.clone()),
            _ => Ok(()),
        }
    }

    /// The key for the next call. It runs the key command if the last key has expired.
    pub(super) async fn current(&self) -> Result<Option<Arc<str>>, String> {
        let renewed = match self {
            Self::Fixed(key) => return key.clone(),
            Self::Renewed(renewed) => renewed,
        };
        let mut state = renewed.state.lock().await;
        if let Some(Cached { key, until }) = &state.last
            && Instant::now() < *until
        {
            return key.clone().map(Some);
        }
        let key = renewed.run().await.map_err(|why| format!("`api_key_command` {why}"));
        let lifetime = if key.is_ok() { renewed.lifetime } else { FAILURE_CACHED_FOR };
        state.last = Some(Cached { key: key.clone(), until: Instant::now() + lifetime });
        key.map(Some)
    }

    /// Records whether the judge `refused` `key`, and if so drops the key. Returns whether a new
    /// key is worth trying at once, which it is not after two keys in a row were refused.
    pub(super) async fn report(&self, key: Option<&Arc<str>>, refused: bool) -> bool {
        let (Self::Renewed(renewed), Some(key)) = (self, key) else { return false };
        let mut state = renewed.state.lock().await;
        // Many calls may report one key, and its refusal must count only once.
        if matches!(&state.last, Some(Cached { key: Ok(current), .. }) if Arc::ptr_eq(current, key))
        {
            state.refused = if refused { state.refused.saturating_add(1) } else { 0 };
            state.last.take_if(|_| refused);
        }
        refused && state.refused <= 1
    }
}

impl Renewed {
    /// Runs the key command. An error is the end of a sentence about that command.
    async fn run(&self) -> Result<Arc<str>, String> {
        let words = self.command.words();
        let (program, arguments) = words.split_first().ok_or("is empty")?;
        let mut command = Command::new(program);
        let running = command.args(arguments).stdin(Stdio::null()).kill_on_drop(true).output();
        let output = timeout(self.command_timeout, running)
            .await
            .map_err(|_| {
                format!("took over {:?}, half of `timeout_seconds`", self.command_timeout)
            })?
            .map_err(|error| format!("cannot start `{program}`: {error}"))?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(format!("ended with {}: {}", output.status, clip(said.trim(), 300)));
        }
        match String::from_utf8_lossy(&output.stdout).trim() {
            key if key.is_empty() || key.contains(char::is_control) => {
                Err("must print the key on one line, and nothing else".to_owned())
            }
            key => Ok(key.into()),
        }
    }
}

/// Reads the key from the variable that the config names. A provider's usual variable is the
/// default only for that provider's own host, so that its key is never sent to another.
fn from_environment(config: &JudgeConfig, host: Host) -> Result<Option<Arc<str>>, String> {
    let usual = match host {
        Host::OpenAi => Some("OPENAI_API_KEY"),
        Host::Anthropic => Some("ANTHROPIC_API_KEY"),
        Host::TypeSafe => Some("TYPESAFE_API_KEY"),
        _ => None,
    };
    let Some(variable) = config.api_key_env.as_deref().or(usual) else { return Ok(None) };
    match std::env::var(variable).as_deref().map(str::trim) {
        Ok(key) if key.contains(char::is_control) => {
            Err("its key holds a control character".to_owned())
        }
        Ok(key) if !key.is_empty() => Ok(Some(key.into())),
        // Someone may have put the key itself in `api_key_env`, so the name is shown only if it is
        // in capitals, as keys are not.
        _ if variable.contains(char::is_lowercase) => {
            Err("the environment variable that `api_key_env` names is not set".to_owned())
        }
        _ => Err(format!("set {variable} to its API key")),
    }
}
