//! RabbitMQ and PostgreSQL in containers, through testcontainers.

use std::{
    process::{Command, Stdio},
    sync::{Arc, Mutex},
};

use testcontainers::{
    ContainerRequest, GenericImage, ImageExt, core::WaitFor, runners::SyncRunner,
};

use super::{Server, Service};

/// Starts `server` from `image`, which is `NAME:TAG`.
pub(super) fn in_container(server: Server, image: &str) -> Service {
    let (name, tag) = image.rsplit_once(':').expect("the image is NAME:TAG");
    let image = GenericImage::new(name, tag);
    let starting = move || match server {
        Server::RabbitMq => {
            let image = image.with_wait_for(WaitFor::message_on_stdout("Server startup complete"));
            start(image.into(), 5672, "amqp://guest:guest@ADDRESS/%2f")
        }
        Server::Postgres => {
            // The official image first runs a server for its set-up, which logs to standard output.
            let image = image
                .with_wait_for(WaitFor::message_on_stderr("ready to accept connections"))
                .with_env_var("POSTGRES_PASSWORD", "throwaway")
                .with_cmd(["-N", "300"]);
            start(image, 5432, "postgres://postgres:throwaway@ADDRESS/postgres")
        }
    };
    // The start blocks, and the caller may be inside an async runtime, so it gets its own thread.
    std::thread::spawn(starting).join().expect("the container starts")
}

fn start(image: ContainerRequest<GenericImage>, port: u16, url: &str) -> Service {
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
    Service { url: url.replace("ADDRESS", &address), helper: Arc::new(Mutex::new(remover)) }
}
