//! Headless Chromium with a report open, driven over its DevTools pipe.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;
use testrig_report::html;
use testrig_report::model::Report;
use testrig_testkit::{settings, wait_until};

use crate::runs::written;

/// Chromium reads commands from descriptor 3 and answers on 4. The time limit ends a hung test.
const LAUNCH: &str = r#"exec timeout 300 chromium --headless --remote-debugging-pipe --disable-gpu \
    --disable-quic --no-first-run --disable-background-networking --disable-component-update \
    --disable-sync --host-resolver-rules='MAP * ~NOTFOUND' --window-size=1280,900 \
    --user-data-dir=profile "$@" about:blank 3<&0 4>&1 </dev/null >&2"#;

/// A desk's screen and a phone's.
pub const WIDTHS: [u32; 2] = [1280, 390];

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    last_id: u64,
    /// What the page asked for, besides itself.
    pub requests: Vec<String>,
    folder: TempDir,
}

impl Browser {
    pub fn open(report: &Report) -> Self {
        Self::open_beside(report, &[])
    }

    /// With files, each a name and its content, in the page's folder.
    pub fn open_beside(report: &Report, files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in files {
            fs::write(folder.path().join(name), content).unwrap();
        }
        let page = folder.path().join("report.html");
        fs::write(&page, written(|out| html::write(report, out))).unwrap();
        let mut process = Command::new("sh")
            .args(["-c", LAUNCH, "sh"])
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .current_dir(&folder)
            .env("HOME", folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(folder.path().join("log")).unwrap())
            .spawn()
            .unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser =
            Self { process, replies, session: None, last_id: 0, requests: Vec::new(), folder };

        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Page", "Runtime", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.load("Page.navigate", json!({"url": format!("file://{}", page.display())}));
        browser
    }

    /// Sends a command that loads the page, and waits until it has.
    pub fn load(&mut self, method: &str, params: Value) {
        self.send(method, params);
        while self.receive()["method"] != "Page.domContentEventFired" {}
    }

    /// Opens the page anew on a screen of this width, with `hash` in its address.
    pub fn visit(&mut self, width: u32, hash: &str) {
        let screen =
            json!({"width": width, "height": 844, "deviceScaleFactor": 1, "mobile": width < 800});
        self.call("Emulation.setDeviceMetricsOverride", screen);
        self.load("Page.navigate", json!({"url": "about:blank"}));
        let page = self.folder.path().join("report.html");
        self.load("Page.navigate", json!({"url": format!("file://{}{hash}", page.display())}));
    }

    /// Waits until `condition`, a script, is true.
    pub fn wait_for(&mut self, condition: &str) {
        wait_until(condition, || self.eval(condition) == true);
    }

    pub fn back(&mut self) {
        self.eval(
            "new Promise((done) => { addEventListener('popstate', () => done()); history.back() })",
        );
    }

    /// Saves a picture of the whole page, if `TESTRIG_SCREENSHOTS` names a folder for it.
    pub fn screenshot(&mut self, name: &str) {
        let Some(folder) = settings::optional("TESTRIG_SCREENSHOTS") else { return };
        let mut clip = self.call("Page.getLayoutMetrics", json!({}))["cssContentSize"].take();
        clip["scale"] = 1.into();
        let shot = self
            .call("Page.captureScreenshot", json!({"clip": clip, "captureBeyondViewport": true}));
        let bytes = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        fs::write(folder.join(format!("{name}.png")), bytes).unwrap();
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params);
        loop {
            let mut reply = self.receive();
            if reply["id"] == self.last_id {
                assert!(reply["error"].is_null(), "{method}: {reply}");
                return reply["result"].take();
            }
        }
    }

    fn send(&mut self, method: &str, params: Value) {
        self.last_id += 1;
        let mut command = json!({"id": self.last_id, "method": method, "params": params});
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        self.process.stdin.as_ref().unwrap().write_all(format!("{command}\0").as_bytes()).unwrap();
    }

    /// Fails the test if the page's scripts throw.
    fn receive(&mut self) -> Value {
        let mut bytes = Vec::new();
        self.replies.read_until(0, &mut bytes).unwrap();
        let log = self.folder.path().join("log");
        assert!(bytes.pop() == Some(0), "Chromium ended: {}", fs::read_to_string(log).unwrap());
        let message: Value = serde_json::from_slice(&bytes).unwrap();
        assert!(message["method"] != "Runtime.exceptionThrown", "{message:#}");
        if message["method"] == "Network.requestWillBeSent"
            && message["params"]["type"] != "Document"
        {
            self.requests.push(message["params"]["request"]["url"].to_string());
        }
        message
    }

    pub fn eval(&mut self, script: &str) -> Value {
        let params = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let mut reply = self.call("Runtime.evaluate", params);
        assert!(reply["exceptionDetails"].is_null(), "{script}: {reply:#}");
        reply["result"]["value"].take()
    }

    /// The text of each element that matches.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        serde_json::from_value(self.eval(&format!("{all}.map((it) => it.textContent)"))).unwrap()
    }

    #[track_caller]
    pub fn assert_shows(&mut self, selector: &str, text: &str) {
        let shown = self.texts(selector).concat();
        assert!(shown.contains(text), "expected {text:?} in {selector}, found {shown:?}");
    }

    /// Clicks, with the mouse, the middle of the first element that matches.
    pub fn click(&mut self, selector: &str) {
        let mut event = self.eval(&format!(
            "{{ const it = document.querySelector({});
                it.scrollIntoView({{ block: 'center' }});
                const {{ x, y, width, height }} = it.getBoundingClientRect();
                ({{ x: x + width / 2, y: y + height / 2, button: 'left', clickCount: 1 }}) }}",
            json!(selector)
        ));
        for phase in ["mousePressed", "mouseReleased"] {
            event["type"] = phase.into();
            self.call("Input.dispatchMouseEvent", event.clone());
        }
    }

    pub fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            _ => (0, if key.len() == 1 { key } else { "" }),
        };
        let mut event = json!({"key": key, "windowsVirtualKeyCode": code, "text": text});
        for phase in ["keyDown", "keyUp"] {
            event["type"] = phase.into();
            self.call("Input.dispatchKeyEvent", event.clone());
        }
    }

    /// Replaces the text of the filter.
    pub fn search(&mut self, text: &str) {
        self.press("Escape");
        self.press("/");
        self.call("Input.insertText", json!({"text": text}));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Waiting closes the pipe first, on which Chromium ends with all its processes.
        let _ = self.process.wait();
    }
}
