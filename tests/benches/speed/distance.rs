//! Eight workers whose PostgreSQL is on loopback, and then 2 ms away.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use juror_tests::Worker;

use crate::{
    JOBS, SLOW, at_least, repeated,
    rig::{Servers, Store, jobs},
    table::{median, target},
};

const ROUND_TRIP: Duration = Duration::from_millis(2);

pub async fn run(servers: &Servers) {
    println!();
    for (case, latency, each, count) in
        [("an instant judge", Duration::ZERO, 250, JOBS), ("a 500 ms judge", SLOW, 64, JOBS / 3)]
    {
        let once = async |is_far: bool| {
            let rig = servers.rig(Store::Postgres, each, latency).await;
            let near = rig.store_url().to_owned();
            let url = if is_far { far_from(&near) } else { near };
            rig.fill(jobs("", 0..count)).await;
            let start = |_| rig.project.command("work").env("JUROR_STORE", &url).spawn().unwrap();
            let fleet = join_all((0..8).map(start).map(Worker::watch)).await;
            rig.judge.received(count / 5).await;
            let (started, calls) = (Instant::now(), rig.judge.calls());
            rig.judge.received(count * 9 / 10).await;
            let rate = (rig.judge.calls() - calls) as f64 / started.elapsed().as_secs_f64();
            rig.published(count).await;
            join_all(fleet.into_iter().map(Worker::stop)).await;
            rig.check(count, count).await;
            rig.clear_away().await;
            rate
        };
        let runs = repeated(async || [once(false).await, once(true).await]).await;
        let [near, far] = [0, 1].map(|at| median(runs.iter().map(|run| run[at])));
        let measure = format!("2 ms away, {case}, {far:.0} jobs/s to {near:.0} on loopback");
        target(&measure, far / near, at_least(0.8));
    }
}

/// The URL through a proxy that delays each request. It has threads, since tokio's timers count whole milliseconds.
fn far_from(url: &str) -> String {
    let server = url[url.find("127.0.0.1:").unwrap()..].split('/').next().unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
    thread::spawn(move || {
        for client in listener.incoming() {
            join(client.unwrap(), TcpStream::connect(&server).unwrap()).unwrap();
        }
    });
    url
}

fn join(mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || io::copy(&mut server, &mut client).and(client.shutdown(Shutdown::Both)));
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 18];
        while let Ok(length @ 1..) = from_client.read(&mut buffer) {
            let _ = sender.send((Instant::now() + ROUND_TRIP, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in receiver {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to_server.write_all(&bytes)?;
        }
        to_server.shutdown(Shutdown::Both)
    });
    Ok(())
}
