//! A scratch folder with a config, in which the real `juror` binary runs.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, LazyLock, OnceLock},
};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::{io::AsyncWriteExt, process::Command};

use crate::{Queues, ScriptedJudge, Service, Worker};

/// The rubric `polite`, which every project with a judge has.
pub const RUBRIC: &str =
    "name: polite\ncategory: binary\nmax_output_tokens: 50\nprompt: 'Polite? {{ output }}'\n";

/// Cargo builds another package's binary for no test, so this does, in the test's own profile.
/// `JUROR_TEST_BINARY` names another, such as the last release, on which a new test should fail.
static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(other) = std::env::var_os("JUROR_TEST_BINARY") {
        return other.into();
    }
    let mut build = std::process::Command::new(env!("CARGO"));
    build.args(["build", "--quiet", "--workspace", "--bin", "juror"]);
    if cfg!(feature = "containers") {
        build.args(["--features", "juror-tests/containers"]);
    }
    let test = std::env::current_exe().unwrap();
    let folder = test.ancestors().nth(2).unwrap();
    // Each profile but `dev` builds into a folder of its own name.
    if let Some(profile) = folder.file_name().filter(|name| *name != "debug") {
        build.arg("--profile").arg(profile);
    } else {
        // With a test among the targets, Cargo picks the features that `cargo test` picked, and
        // so compiles no dependency a second time.
        build.args(["--test", "e2e"]);
    }
    // Build scripts watch these, and would run again for having seen this package's.
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_")) {
        build.env_remove(name);
    }
    assert!(build.env_remove("CARGO_MANIFEST_DIR").status().unwrap().success());
    folder.join("juror")
});

static RESULT_SCHEMA: LazyLock<jsonschema::Validator> = LazyLock::new(|| {
    let schema = serde_json::from_str(include_str!("../../schemas/result.json")).unwrap();
    jsonschema::validator_for(&schema).unwrap()
});

/// A `[[budgets]]` entry that never resets, open for more keys.
pub fn budget(usd: f64) -> String {
    format!("[[budgets]]\nname = 'all'\nper = 'total'\nusd = {usd}\n")
}

/// Distinct jobs of one size for the rubric `polite`.
pub fn jobs(numbers: std::ops::Range<usize>) -> Vec<String> {
    let job = |n| json!({"id": format!("job-{n}"), "rubric": "polite", "output": format!("Reply {n:06}")});
    numbers.map(|n| job(n).to_string()).collect()
}

/// Whether sampling at this rate takes the job or session with this id, worked out without Juror.
pub fn is_drawn(id: &str, rate: f64) -> bool {
    let mut hash = Sha256::new();
    for part in ["sampling", id] {
        hash.update([b"b", &(part.len() as u64).to_be_bytes()[..], part.as_bytes()].concat());
    }
    let head = u64::from_be_bytes(hash.finalize()[..8].try_into().unwrap());
    (head as f64 / 2_f64.powi(64)) < rate
}

/// Reads an amount of dollars.
pub fn nanos(usd: &Value) -> u64 {
    (usd.as_f64().unwrap() * 1e9).round() as u64
}

pub struct Project {
    folder: tempfile::TempDir,
    namespace: String,
    own_broker: Option<String>,
    /// The broker of a project that has none of its own, from when it first needs one.
    shared_broker: OnceLock<Arc<Service>>,
    environment: Vec<(String, String)>,
}

/// A command that has ended.
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Project {
    pub fn empty() -> Self {
        let namespace = format!("test-{:016x}", fastrand::u64(..));
        Self {
            folder: tempfile::tempdir().unwrap(),
            namespace,
            own_broker: None,
            shared_broker: OnceLock::new(),
            environment: Vec::new(),
        }
    }

    /// A project with the rubric `polite`, this judge, and a budget to spare.
    pub fn judged_by(judge: &ScriptedJudge) -> Self {
        Self::with_config(&format!("{}{}", judge.config(), budget(100.0)))
    }

    /// A project with the rubric `polite`.
    pub fn with_config(config: &str) -> Self {
        let project = Self::empty();
        project.write("rubrics/polite.yaml", RUBRIC);
        project.configure(config);
        project
    }

    /// A config with `[redact]` gets the key that it needs.
    pub fn configure(&self, config: &str) {
        if config.contains("[redact]") {
            self.write(".juror-key/redact.key", "the tests' redaction key");
        }
        let own = format!("store = 'sqlite://juror.db'\nnamespace = '{}'\n", self.namespace);
        self.write("juror.toml", own + config);
    }

    pub fn set_env(&mut self, name: &str, value: &str) {
        self.environment.push((name.to_owned(), value.to_owned()));
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path().join(name)).unwrap()
    }

    /// Publishes `polite` with this word in place of its question.
    pub async fn publish(&self, question: &str) {
        self.write("next.yaml", RUBRIC.replace("Polite?", question));
        self.run("rubric publish next.yaml").await.exits(0);
    }

    /// `juror` with these words. It sees none of the environment, so no real key or store, and it
    /// fetches no prices.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(&*BINARY);
        command.args(words.split_whitespace()).current_dir(self.path()).kill_on_drop(true);
        command.env_clear().env("JUROR_LISTEN", "127.0.0.1:0").env("JUROR_GRPC_LISTEN", "off");
        command.env("JUROR_PRICES_URL", "off");
        if ["work", "serve", "submit", "dead", "doctor", "status", "backfill", "forget"]
            .iter()
            .any(|command| words.starts_with(command))
        {
            command.env("JUROR_BROKER", self.broker_url());
        }
        // A server reloads its file, so one that is given none gets a copy that no later change reaches.
        if ["work", "serve"].contains(&words) {
            let copy = format!("{:016x}.juror.toml", fastrand::u64(..));
            if fs::copy(self.path().join("juror.toml"), self.path().join(&copy)).is_ok() {
                command.args(["--config", &copy]);
            }
        }
        command.envs(self.environment.clone());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Bash on a script of the project's, which finds `juror` on its path and ends at the first failure.
    pub fn shell(&self, script: &str) -> Command {
        let path =
            format!("{}:{}", BINARY.parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut command = Command::new("bash");
        command.args(["-eu", script]).current_dir(self.path()).env_clear().env("PATH", path);
        command.env("JUROR_LISTEN", "127.0.0.1:0").env("JUROR_GRPC_LISTEN", "off");
        command.env("JUROR_PRICES_URL", "off");
        command
            .env("JUROR_BROKER", self.broker_url())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub async fn run(&self, words: &str) -> Run {
        self.run_on(words, &[] as &[&str]).await
    }

    /// Runs a command with these lines as its standard input.
    pub async fn run_on(&self, words: &str, lines: &[impl ToString]) -> Run {
        let mut child = self.command(words).spawn().unwrap();
        let input: String = lines.iter().map(|line| line.to_string() + "\n").collect();
        let mut stdin = child.stdin.take().unwrap();
        // The command may rightly end before it has read everything.
        tokio::spawn(async move { stdin.write_all(input.as_bytes()).await });
        Run::of(child).await
    }

    pub async fn score(&self, jobs: &[impl ToString]) -> Run {
        self.run_on("score -", jobs).await
    }

    /// The first budget, as `juror budget` shows it.
    pub async fn budget(&self) -> Value {
        self.run("budget").await.exits(0).json()[0].take()
    }

    /// The worst case of one call for any of [`jobs`].
    pub async fn one_hold(&self) -> u64 {
        let planned = self.run_on("score - --dry-run", &jobs(0..1)).await.exits(0).json();
        nanos(&planned["worst_case_usd"])
    }

    /// Starts `juror work`, and waits until it consumes.
    pub async fn worker(&self) -> Worker {
        self.start_worker().await.ready().await
    }

    /// Starts `juror work`, and waits until it listens.
    pub async fn start_worker(&self) -> Worker {
        Worker::watch(self.command("work").spawn().unwrap()).await
    }

    /// Starts `work` or `serve` so that it follows changes to the config, and waits until it is ready.
    pub async fn reloading(&self, server: &str) -> Worker {
        let child = self.command(&format!("{server} --config juror.toml")).spawn().unwrap();
        Worker::watch(child).await.ready().await
    }

    /// Starts `juror serve`, and waits until it takes traffic.
    pub async fn intake(&self) -> Worker {
        Worker::watch(self.command("serve").spawn().unwrap()).await.ready().await
    }

    pub async fn queues(&self) -> Queues {
        Queues::connect(self.broker_url(), &self.namespace).await
    }

    /// Takes a RabbitMQ other than the shared one.
    pub fn use_broker(&mut self, broker: &Service) {
        self.own_broker = Some(broker.url.clone());
    }

    pub fn broker_url(&self) -> &str {
        self.own_broker
            .as_deref()
            .unwrap_or_else(|| &self.shared_broker.get_or_init(Service::shared_broker).url)
    }
}

impl Run {
    pub async fn of(child: tokio::process::Child) -> Self {
        let output = crate::signal("juror to end", child.wait_with_output()).await.unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let code = output.status.code().unwrap_or_else(|| panic!("{}: {stderr}", output.status));
        Self { code, stdout, stderr }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "{:?} should say {words:?}", self.stderr);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The output as results. Each must match the published schema, and have a score or a cause.
    pub fn results(&self) -> Vec<Value> {
        let results = self.lines();
        for result in &results {
            RESULT_SCHEMA.validate(result).unwrap();
            let scored = result["status"] == "scored";
            // A label with a description is a verdict with no score.
            let has_a_verdict = result["score"].is_number() || result["label"].is_string();
            assert_eq!(has_a_verdict, scored, "{result}");
            // A rubric may give a score to a run with no reply, which keeps its cause.
            if result["cause"]["kind"] != "no_reply" {
                assert_eq!(result["cause"].is_null(), scored, "{result}");
            }
        }
        results
    }
}
