//! Throwaway RabbitMQ, PostgreSQL, PgBouncer and Prometheus servers.
//!
//! Each has a helper process that cleans up when its standard input closes. That happens however
//! the tests end, and also for servers in statics, which are never dropped.

#[cfg(feature = "containers")]
mod containers;

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, Command, Stdio},
    sync::{Arc, LazyLock, Mutex},
};

#[cfg(feature = "containers")]
use self::containers::in_container;

/// Each project leaves about 30 quorum queues behind, and RabbitMQ takes longer to declare a queue
/// the more it has. So a shared broker serves this many projects, and then a new one takes over.
const PROJECTS_PER_BROKER: usize = 20;

/// The broker that new projects get, and how many have got it.
static BROKER: Mutex<Option<(Arc<Service>, usize)>> = Mutex::new(None);

static POSTGRES: LazyLock<Service> =
    LazyLock::new(|| match std::env::var("JUROR_TEST_POSTGRES_IMAGE") {
        Ok(image) => in_container(Server::Postgres, &image),
        Err(_) => Service::from_script(&mut local("postgres.sh", None)),
    });

/// The servers that can run in a container.
enum Server {
    RabbitMq,
    Postgres,
}

#[cfg(not(feature = "containers"))]
fn in_container(_: Server, image: &str) -> Service {
    panic!("to test in the image {image}, pass `--features juror-tests/containers` to Cargo")
}

fn local(script: &str, tls_folder: Option<&Path>) -> Command {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/local");
    let mut command = Command::new(folder.join(script));
    command.envs(tls_folder.map(|folder| ("JUROR_TLS_FOLDER", folder)));
    command
}

pub struct Service {
    /// A cluster has one for each node, with spaces between them.
    pub url: String,
    helper: Arc<Mutex<Child>>,
}

impl Service {
    /// A RabbitMQ that several projects share. It stops once the last of them has ended.
    pub(crate) fn shared_broker() -> Arc<Self> {
        let start = || match std::env::var("JUROR_TEST_RABBITMQ_IMAGE") {
            Ok(image) => in_container(Server::RabbitMq, &image),
            Err(_) => Self::from_script(&mut local("rabbitmq.sh", None)),
        };
        let mut current = BROKER.lock().unwrap();
        current.take_if(|(_, projects)| *projects == PROJECTS_PER_BROKER);
        let (broker, projects) = current.get_or_insert_with(|| (Arc::new(start()), 0));
        *projects += 1;
        broker.clone()
    }

    /// The PostgreSQL that the whole test binary shares.
    pub fn postgres() -> &'static Self {
        &POSTGRES
    }

    /// A RabbitMQ that the test may break.
    pub async fn own_broker(nodes: usize, tls_folder: Option<&Path>) -> Self {
        let mut script = local("rabbitmq.sh", tls_folder);
        blocking(move || Self::from_script(script.arg(nodes.to_string()))).await
    }

    /// A PostgreSQL that the test may break.
    pub async fn own_postgres(tls_folder: Option<&Path>) -> Self {
        let mut script = local("postgres.sh", tls_folder);
        blocking(move || Self::from_script(&mut script)).await
    }

    /// A PgBouncer in transaction mode before this database, with stock settings but for these.
    pub async fn pooler(database_url: &str, settings: &[&str]) -> Self {
        let mut script = local("pgbouncer.sh", None);
        script.arg(database_url).args(settings);
        blocking(move || Self::from_script(&mut script)).await
    }

    /// A Prometheus with Juror's rules, which scrapes these addresses.
    pub(crate) async fn own_prometheus(targets: Vec<String>) -> Self {
        let mut script = local("prometheus.sh", None);
        blocking(move || Self::from_script(script.args(targets).env("JUROR_SCRAPE_INTERVAL", "1s")))
            .await
    }

    /// Runs one of the commands that the server's script lists, and returns its answer.
    pub async fn command(&self, command: &str) -> String {
        let (helper, command) = (self.helper.clone(), command.to_owned());
        blocking(move || {
            let mut helper = helper.lock().unwrap();
            writeln!(helper.stdin.as_mut().unwrap(), "{command}").unwrap();
            next_line(&mut helper).unwrap_or_else(|| panic!("`{command}` failed"))
        })
        .await
    }

    /// The process that has started the server.
    pub fn pid(&self) -> u32 {
        self.helper.lock().unwrap().id()
    }

    fn from_script(script: &mut Command) -> Self {
        let mut helper = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let url = next_line(&mut helper).expect("the server starts");
        Self { url, helper: Arc::new(Mutex::new(helper)) }
    }
}

/// A script writes one line and then waits, so the reader has nothing buffered when it is dropped.
fn next_line(helper: &mut Child) -> Option<String> {
    BufReader::new(helper.stdout.as_mut()?).lines().next()?.ok()
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap()
}
