//! Throwaway RabbitMQ, PostgreSQL, PgBouncer and Prometheus servers.
//!
//! Each has a helper process that cleans up when its standard input closes. That happens however
//! the tests end, and also for servers in statics, which are never dropped.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, Command, Stdio},
    sync::{Arc, LazyLock, Mutex},
};

use testcontainers::{
    ContainerRequest, GenericImage, ImageExt, core::WaitFor, runners::SyncRunner,
};

static BROKER: LazyLock<Service> = LazyLock::new(|| {
    shared("JUROR_TEST_RABBITMQ_IMAGE", "rabbitmq:4.2", "rabbitmq.sh", |image| {
        let image = image.with_wait_for(WaitFor::message_on_stdout("Server startup complete"));
        Service::in_container(image.into(), 5672, "amqp://guest:guest@ADDRESS/%2f")
    })
});

static POSTGRES: LazyLock<Service> = LazyLock::new(|| {
    shared("JUROR_TEST_POSTGRES_IMAGE", "postgres:17", "postgres.sh", |image| {
        // The official image first runs a server for its set-up, which logs to standard output.
        let image = image
            .with_wait_for(WaitFor::message_on_stderr("ready to accept connections"))
            .with_env_var("POSTGRES_PASSWORD", "throwaway")
            .with_cmd(["-N", "300"]);
        Service::in_container(image, 5432, "postgres://postgres:throwaway@ADDRESS/postgres")
    })
});

/// An image that is named must work. The default one is used only if Docker has it already, and
/// no local server is asked for.
fn shared(
    variable: &str,
    default_image: &str,
    script: &str,
    in_container: fn(GenericImage) -> Service,
) -> Service {
    let default = || {
        if std::env::var_os("JUROR_RABBITMQ_SERVER").is_some() {
            return None;
        }
        let inspected = Command::new("docker").args(["image", "inspect", default_image]).output();
        inspected.is_ok_and(|output| output.status.success()).then(|| default_image.to_owned())
    };
    let Some(image) = std::env::var(variable).ok().or_else(default) else {
        return Service::from_script(&mut local(script, None));
    };
    let (name, tag) = image.rsplit_once(':').expect("the image is NAME:TAG");
    let image = GenericImage::new(name, tag);
    // On a thread of its own, since the caller may be inside an async runtime.
    std::thread::spawn(move || in_container(image)).join().expect("the container starts")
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
    /// The RabbitMQ that the whole test binary shares.
    pub fn broker() -> &'static Self {
        &BROKER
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

    fn in_container(image: ContainerRequest<GenericImage>, port: u16, url: &str) -> Self {
        let container = image
            // The password is no secret, so the port stays on loopback.
            .with_host_config_modifier(move |host| {
                let on_loopback = serde_json::json!([{"HostIp": "127.0.0.1", "HostPort": ""}]);
                let bindings = serde_json::json!({format!("{port}/tcp"): on_loopback});
                host.publish_all_ports = Some(false);
                host.port_bindings = serde_json::from_value(bindings).unwrap();
            })
            .start()
            .unwrap();
        let remover = Command::new("sh")
            .args(["-c", r#"read -r _; docker rm --force --volumes "$0""#, container.id()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let address = format!("127.0.0.1:{}", container.get_host_port_ipv4(port).unwrap());
        std::mem::forget(container);
        Self { url: url.replace("ADDRESS", &address), helper: Arc::new(Mutex::new(remover)) }
    }
}

/// A script writes one line and then waits, so the reader has nothing buffered when it is dropped.
fn next_line(helper: &mut Child) -> Option<String> {
    BufReader::new(helper.stdout.as_mut()?).lines().next()?.ok()
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap()
}
