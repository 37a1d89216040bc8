//! A real Chromium, through WebDriver.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{client, eventually};

/// It reaches loopback alone.
const FLAGS: [&str; 6] = [
    "--headless",
    "--no-sandbox",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    driver: Child,
    session: String,
}

impl Browser {
    pub async fn start() -> Self {
        let mut driver = Command::new("chromedriver");
        let driver = driver.arg("--port=0").process_group(0).stdout(Stdio::piped()).spawn();
        let mut driver = driver.expect("install chromium-driver");
        let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines();
        let port = loop {
            let line = crate::signal("chromedriver", lines.next_line()).await.unwrap().unwrap();
            if let Some((_, port)) = line.split_once("started successfully on port ") {
                break port.trim_end_matches('.').to_owned();
            }
        };
        tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
        let mut browser = Self { driver, session: format!("http://127.0.0.1:{port}/session") };
        let wanted = json!({"goog:chromeOptions": {"args": FLAGS}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let made = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        browser.session += &format!("/{}", made["sessionId"].as_str().unwrap());
        browser
    }

    async fn try_post(&self, path: &str, body: Value) -> Result<Value, Value> {
        let response = client()
            .post(format!("{}{path}", self.session))
            .body(body.to_string())
            .send()
            .await
            .unwrap();
        let has_succeeded = response.status().is_success();
        let value =
            serde_json::from_slice::<Value>(&response.bytes().await.unwrap()).unwrap()["value"]
                .take();
        if has_succeeded { Ok(value) } else { Err(value) }
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        self.try_post(path, body).await.unwrap()
    }

    pub async fn open(&self, url: &str) {
        self.post("/url", json!({"url": url})).await;
    }

    /// The value of a JavaScript expression.
    pub async fn value(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .await
    }

    /// What the first element that matches shows.
    pub async fn text(&self, selector: &str) -> String {
        let text =
            self.value(&format!("document.querySelector({}).innerText", json!(selector))).await;
        text.as_str().unwrap().to_owned()
    }

    /// Waits for the page that it leads to.
    pub async fn click(&self, selector: &str) {
        let element = self.element(selector).await;
        self.leave_by(self.post(&format!("{element}/click"), json!({}))).await;
    }

    /// Replaces the text of a field by typing.
    pub async fn fill(&self, selector: &str, text: &str) {
        let element = self.element(selector).await;
        self.post(&format!("{element}/clear"), json!({})).await;
        self.post(&format!("{element}/value"), json!({"text": text})).await;
    }

    /// Waits until the page has an element that matches, through any reloads.
    pub async fn shows(&self, selector: &str) {
        let script = format!(
            "return document.readyState == 'complete' && !!document.querySelector({})",
            json!(selector)
        );
        let has_it = json!({"script": script, "args": []});
        eventually(selector, async || {
            self.try_post("/execute/sync", has_it.clone()).await == Ok(true.into())
        })
        .await;
    }

    /// Returns the path of the first element that matches.
    async fn element(&self, selector: &str) -> String {
        let found =
            self.post("/element", json!({"using": "css selector", "value": selector})).await;
        format!(
            "/element/{}",
            found.as_object().unwrap().values().next().unwrap().as_str().unwrap()
        )
    }

    /// Waits for the page that the last of these keys leads to.
    pub async fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let actions = json!({"actions": [{"type": "key", "id": "keys", "actions": Value::from_iter(strokes)}]});
        self.leave_by(self.post("/actions", actions)).await;
    }

    async fn leave_by(&self, action: impl Future<Output = Value>) {
        self.value("window.isOld = true").await;
        action.await;
        let is_new = json!({"script": "return !window.isOld && document.readyState == 'complete'", "args": []});
        eventually("the next page", async || {
            self.try_post("/execute/sync", is_new.clone()).await == Ok(true.into())
        })
        .await;
    }

    pub async fn become_a_phone(&self) {
        let size = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true});
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": size}),
        )
        .await;
    }

    /// Since the last look. What the content security policy blocks is among them.
    pub async fn errors(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"})).await
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let group = nix::unistd::Pid::from_raw(self.driver.id().unwrap() as i32);
        let _ = nix::sys::signal::killpg(group, nix::sys::signal::Signal::SIGKILL);
    }
}
