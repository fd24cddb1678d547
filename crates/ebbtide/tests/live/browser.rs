//! Debian's Chromium, driven through WebDriver.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

pub const BROWSER: &str = "the packages chromium, chromium-driver and curl";

pub fn has_browser() -> bool {
    ["chromium", "chromedriver", "curl"].into_iter().all(has)
}

pub struct Browser {
    session: String,
    _driver: Process,
}

fn call(method: &str, url: &str, body: &Value) -> Value {
    let mut curl = Command::new("curl");
    curl.args([
        "-sS",
        "--noproxy",
        "*",
        "-m",
        "90",
        "-X",
        method,
        "--data-binary",
        &body.to_string(),
        url,
    ]);
    serde_json::from_slice::<Value>(&curl.output().unwrap().stdout).unwrap_or_default()["value"]
        .take()
}

impl Browser {
    pub fn start(site: &Site) -> Self {
        // It picks a port that is free for IPv6, and quits if that is taken for IPv4.
        let driver = site.spawn(
            "driver",
            "until HOME=$AWAY TMPDIR=$AWAY chromedriver --port=0; do
                tail -n 1 $AWAY/driver.log | grep -q 'port not available'
            done",
        );
        let port = || {
            Some(
                site.log("driver")
                    .split_once("successfully on port ")?
                    .1
                    .split_once('.')?
                    .0
                    .to_owned(),
            )
        };
        until("the driver is up", || port().is_some());
        let arguments = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let wanted = json!({ "goog:chromeOptions": { "args": arguments }, "goog:loggingPrefs": { "browser": "ALL" } });
        let url = format!("http://127.0.0.1:{}/session", port().unwrap());
        let made = call("POST", &url, &json!({ "capabilities": { "alwaysMatch": wanted } }));
        let id = made["sessionId"].as_str().unwrap_or_else(|| panic!("{made}"));
        Self { session: format!("{url}/{id}"), _driver: driver }
    }

    #[track_caller]
    fn post(&self, command: &str, body: Value) -> Value {
        let answer = call("POST", &format!("{}/{command}", self.session), &body);
        assert!(answer.get("error").is_none(), "{answer}");
        answer
    }

    pub fn open(&self, url: &str) {
        self.post("url", json!({ "url": url }));
    }

    #[track_caller]
    pub fn value(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    pub fn text(&self, selector: &str) -> String {
        let text = self.value(&format!("document.querySelector({selector:?})?.textContent"));
        text.as_str().unwrap_or_default().into()
    }

    /// The cells of the table with this title.
    pub fn rows(&self, title: &str) -> Vec<Vec<String>> {
        let selector = format!("[data-key={title:?}] tbody tr");
        let rows = format!("[...document.querySelectorAll({selector:?})]");
        serde_json::from_value(
            self.value(&format!("{rows}.map(row => [...row.cells].map(it => it.textContent))")),
        )
        .unwrap()
    }

    pub fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        self.post("actions", json!({ "actions": [{ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) }] }));
    }

    pub fn resize(&self, width: u32) {
        let screen =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": true });
        self.post(
            "goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": screen }),
        );
    }

    pub fn prefer(&self, scheme: &str) {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.post(
            "goog/cdp/execute",
            json!({ "cmd": "Emulation.setEmulatedMedia", "params": features }),
        );
    }

    /// All that the console has had since the last call.
    pub fn complaints(&self) -> Value {
        self.post("se/log", json!({ "type": "browser" }))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        call("DELETE", &self.session, &json!({}));
    }
}
