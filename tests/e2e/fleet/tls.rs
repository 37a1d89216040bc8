//! TLS to every peer, and secrets that stay secret.

use juror_tests::{
    Certificates, Project, Proxy, Reply, Run, ScriptedJudge, Service, budget, eventually, jobs,
};
use serde_json::json;

const KEY: &str = "key-0123456789abcdef";
const BROKER_PASSWORD: &str = "broker-0123456789";

#[tokio::test]
async fn every_peer_is_verified_and_no_secret_shows_at_any_log_level() {
    let (certificates, stranger) = (Certificates::generate(), Certificates::generate());
    let folder = Some(certificates.folder());
    let (broker, postgres) =
        tokio::join!(Service::own_broker(1, folder), Service::own_postgres(folder));
    broker.command(&format!("ctl 0 change_password guest {BROKER_PASSWORD}")).await;
    let broker_url = broker.url.replace(":guest@", &format!(":{BROKER_PASSWORD}@"));
    let store_password = postgres.url.split([':', '@']).nth(2).unwrap();
    let judge = ScriptedJudge::start(|call| match call.prompt().ends_with('0') {
        true => Reply::error(400, json!({"message": format!("Bad request with {KEY}.")})),
        false => call.verdict(1),
    })
    .await;
    let front = Proxy::adding_tls(judge.url(), &certificates).await;
    let judge_config = judge.config().replace(judge.url(), &front.url);
    let config = format!("{judge_config}api_key_env = 'KEY'\nmax_attempts = 1\n{}", budget(1.0));
    let mut project = Project::with_config(&config);
    for (name, value) in [
        ("KEY", KEY),
        ("JUROR_BROKER", &broker_url),
        ("JUROR_STORE", &postgres.url),
        ("JUROR_LOG", "trace"),
        ("SSL_CERT_FILE", &certificates.authority()),
    ] {
        project.set_env(name, value);
    }

    let mut shown = Vec::new();
    let mut run = async |words: &str, changes: &[(&str, &str)]| {
        let run = Run::of(project.command(words).envs(changes.to_vec()).spawn().unwrap()).await;
        shown.extend([run.stdout.clone(), run.stderr.clone()]);
        run
    };
    project.write("jobs.jsonl", jobs(0..2).join("\n"));
    let distrust = ("SSL_CERT_FILE", &*stranger.authority());
    run("submit jobs.jsonl", &[distrust]).await.exits(2).says("certificate");
    run("budget", &[distrust]).await.exits(2).says("certificate");
    let by_name = postgres.url.replace("127.0.0.1", "localhost");
    run("budget", &[("JUROR_STORE", &by_name)]).await.exits(2).says("certificate");
    let own_root = format!("{}&sslrootcert={}", postgres.url, certificates.authority());
    run("budget", &[distrust, ("JUROR_STORE", &own_root)]).await.exits(0);
    run("score jobs.jsonl", &[distrust, ("JUROR_STORE", "sqlite://juror.db")]).await.exits(3);
    assert_eq!(judge.calls(), 0);
    let wrong = |url: &str| url.replace('@', "x@");
    run("work", &[("JUROR_STORE", &wrong(&postgres.url))]).await.exits(2).says("password");
    run("work", &[("JUROR_BROKER", &wrong(&broker_url))]).await.exits(2).says("ACCESS_REFUSED");

    let worker = project.worker().await;
    run("submit jobs.jsonl", &[]).await.exits(0);
    eventually("results", async || run("results", &[]).await.results().len() == 2).await;
    assert_eq!(run("results --status scored", &[]).await.results().len(), 1);
    assert_eq!(judge.log()[0].headers["authorization"], format!("Bearer {KEY}"));
    shown.extend([worker.get("/metrics").await.1, worker.stop_for_its_log().await]);
    for secret in [KEY, BROKER_PASSWORD, store_password] {
        let as_bytes = format!("{:?}", secret.as_bytes()).replace(['[', ']'], "");
        let mut lines = shown.iter().flat_map(|text| text.lines());
        assert_eq!(lines.find(|line| line.contains(secret) || line.contains(&as_bytes)), None);
    }
}
