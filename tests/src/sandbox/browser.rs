//! A headless Chromium, driven through ChromeDriver.

use std::{net::TcpListener, process::Command};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{PATIENCE, Process, fetch, until};
use crate::command::eventually;

pub struct Browser {
    address: std::net::SocketAddr,
    session: String,
    _driver: Process,
    _home: TempDir,
}

impl Browser {
    pub fn start(extra: &[&str]) -> Result<Self> {
        let (home, address) = (tempfile::tempdir()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?);
        let mut command = Command::new("chromedriver");
        command.arg(format!("--port={}", address.port())).env("HOME", home.path()).env("TMPDIR", home.path());
        let driver = Process::start(&mut command, home.path().join("log"))?;
        eventually("ChromeDriver answers", PATIENCE, || fetch(address, "GET /status", "", ""))?;
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
            "--window-size=1280,1000",
        ];
        arguments.extend(extra.iter().copied().chain(rustix::process::geteuid().is_root().then_some("--no-sandbox")));
        let options = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let mut browser = Self { address, session: String::new(), _driver: driver, _home: home };
        let started = browser.post("", &json!({"capabilities": {"alwaysMatch": options}}))?;
        browser.session = format!("/{}", started["sessionId"].as_str().context("no session began")?);
        Ok(browser)
    }

    fn send(&self, method: &str, path: &str, body: &str) -> Result<Value> {
        let (status, text) = fetch(self.address, &format!("{method} /session{}{path}", self.session), "", body)?;
        ensure!(status == 200, "{method} {path}: {text}");
        Ok(serde_json::from_str::<Value>(&text)?["value"].take())
    }

    fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.send("POST", path, &body.to_string())
    }

    pub fn open(&self, url: &str) -> Result<()> {
        self.post("/url", &json!({"url": url})).map(drop)
    }

    /// The value of an expression in the page, awaited.
    pub fn value(&self, expression: &str) -> Result<Value> {
        self.post("/execute/sync", &json!({"script": format!("return {expression}"), "args": []}))
    }

    /// What a reader sees of the first element that matches. Empty if there is none, or it is hidden.
    pub fn text(&self, selector: &str) -> Result<String> {
        Ok(self.texts(selector)?.into_iter().next().unwrap_or_default())
    }

    /// Of each element that matches and is shown.
    pub fn texts(&self, selector: &str) -> Result<Vec<String>> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        Ok(serde_json::from_value(
            self.value(&format!("{all}.filter(it => it.checkVisibility()).map(it => it.innerText)"))?,
        )?)
    }

    /// Waits for something in the page, and fails with what the page shows.
    pub fn until(&self, what: &str, holds: impl FnMut() -> Result<bool>) -> Result<()> {
        until(what, holds).with_context(|| format!("{:?}\n{:?}", self.text("body"), self.errors()))
    }

    pub fn until_text(&self, selector: &str, part: &str) -> Result<()> {
        self.until(&format!("{selector} shows {part:?}"), || Ok(self.text(selector)?.contains(part)))
    }

    pub fn until_texts(&self, selector: &str, texts: &[&str]) -> Result<()> {
        self.until(&format!("{selector} shows {texts:?}"), || Ok(self.texts(selector)? == texts))
    }

    /// With the real mouse, so far from the element's top left corner.
    pub fn click(&self, selector: &str, offset: u32) -> Result<()> {
        self.press(selector, offset, 0)
    }

    /// Clicks with the middle button, and goes to the tab that this opens.
    pub fn open_in_new_tab(&self, selector: &str, offset: u32) -> Result<()> {
        let tabs = || anyhow::Ok(serde_json::from_value::<Vec<Value>>(self.send("GET", "/window/handles", "")?)?);
        let old = tabs()?;
        self.press(selector, offset, 1)?;
        let new = eventually("a tab opens", PATIENCE, || {
            tabs()?.into_iter().find(|tab| !old.contains(tab)).context("there is no new one")
        })?;
        self.post("/window", &json!({"handle": new})).map(drop)
    }

    fn press(&self, selector: &str, offset: u32, button: u8) -> Result<()> {
        let locate = "it => (it.scrollIntoView({block: 'center'}), it.getBoundingClientRect())";
        let corner = self.value(&format!("({locate})(document.querySelector({}))", json!(selector)))?;
        let [x, y] = ["x", "y"].map(|axis| corner[axis].as_f64().unwrap_or_default() as u32 + offset);
        let actions = json!([
            {"type": "pointerMove", "x": x, "y": y},
            {"type": "pointerDown", "button": button},
            {"type": "pointerUp", "button": button},
        ]);
        self.post("/actions", &json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]})).map(drop)
    }

    /// With the real keyboard, over what a field holds. A newline is the Enter key.
    pub fn type_in(&self, selector: &str, text: &str) -> Result<()> {
        self.value(&format!("(it => (it.focus(), it.select?.()))(document.querySelector({}))", json!(selector)))?;
        let keys = text.chars().map(|key| if key == '\n' { '\u{e007}' } else { key });
        let actions: Vec<_> =
            keys.flat_map(|key| ["keyDown", "keyUp"].map(|action| json!({"type": action, "value": key}))).collect();
        self.post("/actions", &json!({"actions": [{"type": "key", "id": "keyboard", "actions": actions}]})).map(drop)
    }

    /// What scripts have thrown, and what the page's policy has blocked, since the last call.
    pub fn errors(&self) -> Result<Vec<Value>> {
        let entries: Vec<Value> = serde_json::from_value(self.post("/se/log", &json!({"type": "browser"}))?)?;
        Ok(entries.into_iter().filter(|entry| entry["source"] != "network").collect())
    }

    /// Of the whole page, as PNG.
    pub fn picture(&self) -> Result<Vec<u8>> {
        let size = self.value("document.documentElement.getBoundingClientRect()")?;
        let clip = json!({"x": 0, "y": 0, "width": size["width"], "height": size["height"], "scale": 1});
        let command = json!({"cmd": "Page.captureScreenshot", "params": {"clip": clip, "captureBeyondViewport": true}});
        let reply = self.post("/goog/cdp/execute", &command)?;
        Ok(BASE64_STANDARD.decode(reply["data"].as_str().context("no picture was taken")?)?)
    }
}

/// Killing the driver alone would leave the browser running.
impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.send("DELETE", "", "");
    }
}
