//! Namespaces that stand for hosts. All share the files, and each has a name and an address.

use std::fs;
use std::process::Command;

use crate::support::*;

pub const ROOT: &str = "root, to make hosts and to act as other users";

pub fn is_root() -> bool {
    works("test $(id -u) = 0 && unshare -nu ip link add name a type veth peer name b")
}

pub struct Hosts {
    /// The first has the bridge.
    holders: Vec<Process>,
}

impl Hosts {
    /// At 10.9.0.1, 10.9.0.2, …. The first has this machine's name, so that the test reaches a
    /// daemon there by its socket; the others are h1, h2, ….
    pub fn new(site: &Site, count: usize) -> Self {
        let hold = |index: usize| {
            let mut command = Command::new("unshare");
            let rename = if index == 0 { "true".into() } else { format!("hostname h{index}") };
            let script = format!("{rename} && ip link set lo up && exec sleep 600");
            let holder = Process::start(command.args(["-nu", "sh", "-c", &script])).unwrap();
            let name = format!("/proc/{}/comm", holder.0.id());
            until("the host is up", || fs::read_to_string(&name).unwrap() == "sleep\n");
            holder
        };
        let hosts = Self { holders: (0..count).map(hold).collect() };
        let (hub, mut script) = (hosts.on(0), String::new());
        script += &format!("{hub} ip link add name hub type bridge; {hub} ip link set hub up\n");
        script += &format!("{hub} ip address add 10.9.0.1/24 dev hub\n");
        for (index, holder) in hosts.holders.iter().enumerate().skip(1) {
            let (host, pid) = (hosts.on(index), holder.0.id());
            script += &format!(
                "{hub} ip link add name v{index} type veth peer name eth netns {pid}
                {hub} ip link set v{index} master hub up
                {host} ip address add 10.9.0.{}/24 dev eth; {host} ip link set eth up\n",
                index + 1
            );
        }
        site.sh(&script);
        hosts
    }

    /// What goes before a command to run it there.
    pub fn on(&self, index: usize) -> String {
        format!("nsenter -t {} -n -u", self.holders[index].0.id())
    }

    /// Its packets vanish, and it is told nothing.
    pub fn cut_off(&self, site: &Site, index: usize, is_cut: bool) {
        site.sh(&format!(
            "{} ip link set v{index} {}",
            self.on(0),
            if is_cut { "nomaster" } else { "master hub" }
        ));
    }
}

impl Site {
    /// A script in the background, with its output in `$AWAY/NAME.log`.
    pub fn spawn(&self, name: &str, script: &str) -> Process {
        Process::start(&mut self.shell(&format!("exec &> $AWAY/{name}.log; {script}"))).unwrap()
    }

    pub fn log(&self, name: &str) -> String {
        fs::read_to_string(self.harness.home().join(format!("{name}.log"))).unwrap_or_default()
    }

    /// A daemon that logs under `name`, started by `prefix`.
    pub fn serve_by(&self, prefix: &str, name: &str, config: &str) -> Process {
        fs::write(
            self.harness.home().join(format!("{name}.toml")),
            format!("{config}\n{}", self.harness.filesystem_table()),
        )
        .unwrap();
        let _ = fs::remove_file(self.harness.home().join(format!("{name}.log")));
        let mut daemon = self
            .spawn(name, &format!("exec {prefix} $EBBTIDE serve -v --config $AWAY/{name}.toml"));
        until("it serves", || self.log(name).contains("serving") || daemon.has_ended());
        assert!(!daemon.has_ended(), "{}", self.log(name));
        daemon
    }

    /// As `status --json` lists them when it is started by `prefix`.
    pub fn jobs_by(&self, prefix: &str) -> Vec<serde_json::Value> {
        let output = self.shell(&format!("{prefix} $EBBTIDE status --json")).output().unwrap();
        let status: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        status["jobs"].as_array().cloned().unwrap_or_default()
    }

    /// Until a job with this name has this value.
    #[track_caller]
    pub fn until_job(
        &self,
        prefix: &str,
        name: &str,
        key: &str,
        value: impl Into<serde_json::Value>,
    ) {
        let value = value.into();
        until(&format!("{name} has {key} {value}"), || {
            self.jobs_by(prefix).iter().any(|job| job["name"] == name && job[key] == value)
        });
    }

    /// Lets other users into the harness, with a copy of the binary at `$AWAY/ebbtide`.
    pub fn open_to_all(&self) {
        self.sh("chmod 1777 . && chmod 755 $AWAY && cp $EBBTIDE $AWAY/ebbtide");
    }
}

/// What goes before a command to run it as this user.
pub fn as_user(uid: u32) -> String {
    format!("setpriv --reuid={uid} --regid={uid} --clear-groups env -u XDG_RUNTIME_DIR")
}
