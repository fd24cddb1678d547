//! A directory in which to run the real binary.

use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

pub struct Sandbox(pub TempDir);

impl Sandbox {
    pub fn empty() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn put(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    /// In the script, `ebbtide` is the binary under test.
    pub fn shell(&self, script: &str) -> Output {
        let script = format!("export TZ=UTC; ebbtide() {{ \"$0\" \"$@\"; }}; {script}");
        let arguments = ["-euc", &script, env!("CARGO_BIN_EXE_ebbtide")];
        Command::new("bash").args(arguments).current_dir(self.0.path()).output().unwrap()
    }

    #[track_caller]
    pub fn text(&self, script: &str) -> String {
        let output = self.shell(script);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{script} --json"))).unwrap()
    }
}
