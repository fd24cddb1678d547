//! `import` and `advise`, through the real binary.

mod advise;
mod darshan;
#[path = "../sandbox/mod.rs"]
mod sandbox;
mod text;

use sandbox::Sandbox;
use serde_json::Value;

impl Sandbox {
    /// What a script says as it exits with 2.
    #[track_caller]
    fn refusal(&self, script: &str) -> String {
        let output = self.shell(script);
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), &*output.stdout), (Some(2), &[][..]), "{said}");
        said
    }
}

/// These keys of each item of a list.
fn pick(list: &Value, keys: &str) -> Value {
    let row = |item: &Value| Value::from_iter(keys.split(' ').map(|key| item[key].clone()));
    list.as_array().unwrap().iter().map(row).collect()
}
