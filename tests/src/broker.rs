//! One throwaway RabbitMQ for the whole test binary.
//!
//! Statics are never dropped, so a helper process cleans up when its standard input closes. That
//! happens however the tests end.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use testcontainers::{GenericImage, ImageExt, core::WaitFor, runners::SyncRunner};

const DEFAULT_IMAGE: &str = "rabbitmq:4";

/// On a thread of its own, since the caller may be inside an async runtime.
static BROKER: LazyLock<(String, Child)> =
    LazyLock::new(|| std::thread::spawn(start).join().expect("RabbitMQ starts"));

pub(crate) fn url() -> &'static str {
    &BROKER.0
}

/// An image that is named must work. The default one is used only if Docker has it already.
fn start() -> (String, Child) {
    let docker_has = |image| {
        let inspected = Command::new("docker").args(["image", "inspect", image]).output();
        inspected.is_ok_and(|output| output.status.success())
    };
    match std::env::var("JUROR_TEST_RABBITMQ_IMAGE") {
        Ok(image) => in_container(&image),
        Err(_) if docker_has(DEFAULT_IMAGE) => in_container(DEFAULT_IMAGE),
        Err(_) => from_local_install(),
    }
}

fn in_container(image: &str) -> (String, Child) {
    let (name, tag) = image.rsplit_once(':').expect("the image is NAME:TAG");
    let container = GenericImage::new(name, tag)
        .with_wait_for(WaitFor::message_on_stdout("Server startup complete"))
        // The broker's password is the default one, so its port stays on loopback.
        .with_host_config_modifier(|host| {
            let binding =
                serde_json::json!({"5672/tcp": [{"HostIp": "127.0.0.1", "HostPort": ""}]});
            host.publish_all_ports = Some(false);
            host.port_bindings = serde_json::from_value(binding).unwrap();
        })
        .start()
        .unwrap();
    let remover = Command::new("sh")
        .args(["-c", r#"read -r _; docker rm --force --volumes "$0""#, container.id()])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let port = container.get_host_port_ipv4(5672).unwrap();
    std::mem::forget(container);
    (format!("amqp://guest:guest@127.0.0.1:{port}/%2f"), remover)
}

fn from_local_install() -> (String, Child) {
    let mut script =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/local/rabbitmq.sh"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
    let url = BufReader::new(script.stdout.take().unwrap()).lines().next();
    (url.expect("RabbitMQ starts").unwrap(), script)
}
