//! The daemon's settings, and the file that gives them.

mod rules;
mod site;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use ebbtide_client::net::Method;
use ebbtide_control::coordinator;
use ebbtide_core::elastic::{Settings, Strategy};
use ebbtide_core::policy::{Objective, Parameters, PolicyMaker, PolicyName, Threshold};
use ebbtide_core::toml_file::{FileError, TomlFile};
use ebbtide_core::written::{Count, Positive};
use ebbtide_core::{Rate, Rules, Seconds, Sharing};
use ebbtide_history::Retention;
use ebbtide_host::mounts::{self, Mount};
use ebbtide_wire::{MOST_DIRECTORIES, PATH_BYTES};
pub use rules::Rule;
use rules::RuleTable;
use serde::Deserialize;
use site::{AuthTable, LimitsTable, User};
pub use site::{Limits, Listen};
use toml::Spanned;

const LARGEST_FILE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Enforce,
    /// Follow jobs, and delay nothing.
    Observe,
    /// Enforce and observe by turns, so that the gain can be measured.
    Trial,
}

impl Mode {
    pub const CHOICES: &[(&str, Self)] =
        &[("enforce", Self::Enforce), ("observe", Self::Observe), ("trial", Self::Trial)];
}

ebbtide_core::named_choices!(Mode, "mode");

/// When `protect` takes there to be work outside Ebbtide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Logins {
    /// While the daemon sees some on its own host.
    #[default]
    Seen,
    Always,
    Never,
}

impl Logins {
    pub const CHOICES: &[(&str, Self)] =
        &[("seen", Self::Seen), ("always", Self::Always), ("never", Self::Never)];
}

ebbtide_core::named_choices!(Logins, "choice for logins");

#[derive(Clone, Debug, PartialEq)]
pub struct Filesystem {
    /// Absolute, with links resolved.
    pub path: String,
    pub bandwidth: Option<Rate>,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub policy: PolicyMaker,
    /// It was given on the command line, and a reload does not replace it.
    pub is_policy_given: bool,
    pub parameters: Parameters,
    pub mode: Mode,
    /// For how long a trial enforces or observes at a time.
    pub trial_block: Seconds,
    pub rules: Rules,
    /// Whether a job's cached writes may be written back for it.
    pub flush: bool,
    /// Whether long calls may be made in pieces.
    pub split: bool,
    /// Whether a job that slows others' small calls is braked.
    pub protect: bool,
    pub logins: Logins,
    /// With none, every disk-backed or network file system is scheduled.
    pub filesystems: Vec<Filesystem>,
    /// By Lustre's name for a file system, the name that it has here.
    pub lustre_paths: BTreeMap<String, String>,
    pub retention: Retention,
    pub elastic: Elastic,
    pub listen: Option<Listen>,
    /// The dashboard's address, and what whoever serves it has made of that.
    pub http: Option<String>,
    pub http_bound: Option<std::net::SocketAddr>,
    pub limits: Limits,
    /// Besides root and the daemon's own user.
    pub admins: Vec<u32>,
    /// For jobs. The first that matches applies.
    pub job_rules: Vec<Rule>,
    /// A job with less time left is never held.
    pub time_limit_margin: Seconds,
    /// Where it was read from, and whether [`Config::share`] followed.
    pub file: Option<(PathBuf, bool)>,
    /// Of what was left out, each with its place.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Elastic {
    pub settings: Settings,
    /// Of each node that is not listed. With none, what the node has.
    pub cores: Option<u64>,
    /// The cores of nodes on which any job may spawn ranks.
    pub nodes: BTreeMap<String, u64>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            policy: PolicyName::default().into(),
            is_policy_given: false,
            parameters: Parameters::default(),
            mode: Mode::default(),
            trial_block: ebbtide_core::trial::USUAL_BLOCK,
            rules: Rules { max_wait: Seconds(60.0), ..Rules::default() },
            flush: true,
            split: true,
            protect: false,
            logins: Logins::default(),
            filesystems: Vec::new(),
            lustre_paths: BTreeMap::new(),
            retention: Retention::default(),
            elastic: ElasticTable::default().resolve(),
            listen: None,
            http: None,
            http_bound: None,
            limits: LimitsTable::default().resolve(),
            admins: Vec::new(),
            job_rules: Vec::new(),
            time_limit_margin: Seconds(300.0),
            file: None,
            warnings: Vec::new(),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfigFile {
    policy: Option<PolicyName>,
    threshold: Option<Threshold>,
    objective: Option<Objective>,
    mode: Option<Mode>,
    trial_block: Option<Spanned<Seconds>>,
    sharing: Option<Sharing>,
    keep_started: Option<bool>,
    max_wait: Option<Seconds>,
    flush: Option<bool>,
    split: Option<bool>,
    protect: Option<bool>,
    logins: Option<Logins>,
    #[serde(default)]
    filesystem: Vec<FilesystemTable>,
    #[serde(default)]
    history: HistoryTable,
    #[serde(default)]
    elastic: ElasticTable,
    listen: Option<Spanned<String>>,
    http: Option<Spanned<String>>,
    advertise: Option<String>,
    standby: Option<bool>,
    auth: Option<AuthTable>,
    #[serde(default)]
    limits: LimitsTable,
    #[serde(default)]
    admins: Vec<Spanned<User>>,
    #[serde(default)]
    rule: Vec<RuleTable>,
    time_limit_margin: Option<Seconds>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [elastic] section, with a `strategy`")]
struct ElasticTable {
    strategy: Option<Strategy>,
    uncertainty: Option<Seconds>,
    trials: Option<bool>,
    cores: Option<Count<1_000_000>>,
    #[serde(default)]
    node: Vec<NodeTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [[elastic.node]] section")]
struct NodeTable {
    name: String,
    cores: Count<1_000_000, 0>,
}

impl ElasticTable {
    fn resolve(self) -> Elastic {
        let (strategy, trials) = (self.strategy.unwrap_or_default(), self.trials.unwrap_or(true));
        Elastic {
            settings: Settings { strategy, uncertainty: self.uncertainty, trials },
            cores: self.cores.map(|cores| cores.0),
            nodes: self
                .node
                .into_iter()
                .map(|node| (node.name.trim().into(), node.cores.0))
                .collect(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [history] section")]
struct HistoryTable {
    jobs: Option<Count<100_000_000, 0>>,
    age: Option<Positive<Seconds>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FilesystemTable {
    path: Spanned<String>,
    bandwidth: Option<Spanned<Rate>>,
    lustre: Option<String>,
}

impl Config {
    pub(crate) fn settings(&self) -> coordinator::Settings {
        let filesystems = self.filesystems.iter().map(|fs| (fs.path.clone(), fs.bandwidth));
        coordinator::Settings {
            policy: self.policy.build(&self.parameters),
            rules: self.rules,
            enforces: self.mode != Mode::Observe,
            flush: self.flush,
            filesystems: filesystems.collect(),
        }
    }

    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read the config {path:?}"))?;
        ensure!(bytes.len() as u64 <= LARGEST_FILE, "{path:?}: a config may be 1 MiB at most");
        let file = TomlFile::decode(&path.to_string_lossy(), &bytes)?;
        let config = Self::parse(&file, path.parent().unwrap_or(Path::new("")))?;
        Ok(Self { file: Some((std::path::absolute(path)?, false)), ..config })
    }

    /// Adds the names of the Lustre file systems that this host has mounted.
    pub(crate) fn find_lustre(&mut self) {
        let all = mounts::all();
        let mut paths = Vec::from_iter(self.filesystems.iter().map(|it| it.path.clone()));
        if paths.is_empty() {
            paths.extend(
                all.iter()
                    .filter(|it| it.lustre_name().is_some())
                    .map(|it| mounts::name_of(&all, it.device)),
            );
        }
        paths.sort_by_key(String::len);
        for path in paths {
            if let Some(name) = mounts::holding(&all, path.as_ref()).and_then(Mount::lustre_name) {
                self.lustre_paths.entry(name.into()).or_insert(path);
            }
        }
    }

    /// Listens on any free port for those who have the key, unless it listens already.
    pub fn share(&mut self) {
        let (address, method) = ("0.0.0.0:0".into(), Method::Key);
        self.listen.get_or_insert(Listen {
            address,
            advertise: None,
            standby: false,
            method,
            munge_socket: None,
        });
        self.file.iter_mut().for_each(|(_, is_shared)| *is_shared = true);
    }

    /// The settings as they act. Nobody is held or resized while the daemon observes or rests.
    pub fn acting(&self, rests: bool) -> Self {
        let mut acting = self.clone();
        if rests || self.mode == Mode::Observe {
            (acting.mode, acting.elastic.settings.strategy) = (Mode::Observe, Strategy::OFF);
        }
        acting
    }

    pub(crate) fn log_warnings(&self) {
        self.warnings
            .iter()
            .for_each(|warning| tracing::warn!(?warning, "the config is used in part"));
    }

    /// Relative paths start from `base`.
    fn parse(file: &TomlFile, base: &Path) -> Result<Self, FileError> {
        let given: ConfigFile = file.parse()?;
        let mut config = Self::default();
        config.policy = given.policy.unwrap_or_default().into();
        config.parameters = Parameters {
            threshold: given.threshold.unwrap_or_default(),
            objective: given.objective.unwrap_or_default(),
        };
        config.mode = given.mode.unwrap_or(config.mode);
        if let Some(block) = given.trial_block {
            config.trial_block = *block.get_ref();
            if !(1.0..=604_800.0).contains(&config.trial_block.0) {
                return Err(file.error(block.span(), "a trial's block is from 1 s to 7 days long"));
            }
        }
        config.flush = given.flush.unwrap_or(config.flush);
        config.split = given.split.unwrap_or(config.split);
        config.protect = given.protect.unwrap_or(config.protect);
        config.logins = given.logins.unwrap_or(config.logins);
        config.rules = Rules {
            sharing: given.sharing.unwrap_or(config.rules.sharing),
            keep_started: given.keep_started.unwrap_or(config.rules.keep_started),
            max_wait: given.max_wait.unwrap_or(config.rules.max_wait),
        };
        config.retention = Retention {
            jobs: given.history.jobs.map_or(config.retention.jobs, |jobs| jobs.0),
            age: given.history.age.map_or(config.retention.age, |age| age.0),
        };
        config.elastic = given.elastic.resolve();
        config.limits = given.limits.resolve();
        config.time_limit_margin = given.time_limit_margin.unwrap_or(config.time_limit_margin);
        let warnings = &mut config.warnings;
        config.admins = given.admins.iter().flat_map(|it| site::uid(file, it, warnings)).collect();
        config.job_rules = rules::resolve(given.rule, file, warnings)?;
        config.http =
            given.http.map(|it| site::address(file, &it, "127.0.0.1:7601")).transpose()?;
        if let Some(address) = given.listen {
            let refuse = |cause| file.error(address.span(), cause);
            let cause = r#"`listen` is refused without [auth]; add that section, with method = "munge" or "key""#;
            let AuthTable { method, munge_socket } = given.auth.ok_or_else(|| refuse(cause))?;
            let address = site::address(file, &address, "0.0.0.0:7600")?;
            let (advertise, standby) = (given.advertise, given.standby.unwrap_or(false));
            config.listen = Some(Listen { address, advertise, standby, method, munge_socket });
        }
        for table in given.filesystem {
            let refuse = |cause: &str| file.error(table.path.span(), cause);
            if config.filesystems.len() == MOST_DIRECTORIES {
                return Err(refuse(&format!(
                    "a config may list {MOST_DIRECTORIES} file systems at most"
                )));
            }
            let path = resolve(base, table.path.get_ref()).map_err(|cause| refuse(&cause))?;
            if config.filesystems.iter().any(|other| other.path == path) {
                return Err(refuse(&format!("{path:?} is listed twice")));
            }
            if let Some(bandwidth) = table.bandwidth.as_ref().filter(|rate| rate.get_ref().0 < 1.0)
            {
                return Err(file.error(
                    bandwidth.span(),
                    "bandwidth must be more than zero; leave it out to have it learned",
                ));
            }
            config.lustre_paths.extend(table.lustre.map(|name| (name.trim().into(), path.clone())));
            config
                .filesystems
                .push(Filesystem { path, bandwidth: table.bandwidth.map(Spanned::into_inner) });
        }
        Ok(config)
    }
}

fn resolve(base: &Path, written: &str) -> Result<String, String> {
    if written.trim().is_empty() {
        return Err("the path is empty".into());
    }
    let path: PathBuf = (base.join(written).canonicalize())
        .or_else(|_| base.join(written.trim()).canonicalize())
        .map_err(|error| format!("cannot use the directory {written:?}: {error}"))?;
    match path.to_str() {
        _ if !path.is_dir() => Err(format!("{written:?} is not a directory")),
        Some(text) if text.len() < PATH_BYTES => Ok(text.into()),
        Some(_) => Err(format!("the path must be shorter than {PATH_BYTES} bytes")),
        None => Err(format!("{written:?} leads to a path that is not UTF-8")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(bytes: &[u8]) -> Result<Config, String> {
        TomlFile::decode("site.toml", bytes)
            .and_then(|file| Config::parse(&file, Path::new("/")))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn reads_files_as_people_save_them() {
        let text = "\u{feff}Policy = \" FCFS\"\r\n\r\nMAX-WAIT='2 Min'\r\n[[FileSystem]]\r\n Path = \"proc/ \"\r\nbandwidth=\"3gb/s\"\r\n[[filesystem]]\r\npath='/dev'";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            let config = parse(bytes).unwrap();
            assert_eq!((config.policy.name(), config.rules.max_wait), ("fcfs", Seconds(120.0)));
            let listed: Vec<_> =
                config.filesystems.iter().map(|fs| (&*fs.path, fs.bandwidth)).collect();
            assert_eq!(listed, [("/proc", Some(Rate(3e9))), ("/dev", None)]);
        }
    }

    #[test]
    fn a_user_who_has_left_is_passed_over_with_a_warning() {
        let text =
            "admins = ['gone', 7]\n[[rule]]\nuser = 'gone'\nexempt = true\n[[rule]]\nuser = 7";
        let config = parse(text.as_bytes()).unwrap();
        assert_eq!((&config.admins[..], config.job_rules.len()), (&[7][..], 1));
        assert!(!config.job_rules[0].matches(0, "job", &[], [""; 3]));
        assert!(config.warnings[1].starts_with("site.toml:3:8"), "{:?}", config.warnings);
    }

    #[test]
    fn errors_name_the_place_and_the_cause() {
        let nested = format!("policy = {}", "[".repeat(5000));
        for (text, place, cause) in [
            ("\npolcy = 'auto'", "2:1", "did you mean `policy`"),
            ("policy = 'srtp'", "1:10", "did you mean \"srpt\""),
            ("policy = 'auto'\nPOLICY = 'fcfs'", "", "twice"),
            ("max_wait = 60", "1:12", "a time such as"),
            ("listen = '127.0.0.1:7600'", "1:10", "refused without [auth]"),
            ("listen = '7600'\nauth.method = 'key'", "1:10", "an address and a port"),
            ("[[rule]]\nweight = 0", "2:10", "from 0.01 to 100"),
            ("[[rule]]\nrate = '0 MB/s'", "2:8", "1 kB/s or more"),
            ("[[rule]]\nops = 0", "2:7", "from 1"),
            ("[[rule]]\nshare = 0.6\n[[rule]]\nshare = '50%'", "4:9", "more than the whole"),
            ("[[rule]]\nshare = 30", "2:9", "such as 0.3"),
            ("[[rule]]\naccount = ' '", "2:11", "empty"),
            ("trial_block = '10 ms'", "1:15", "from 1 s to 7 days"),
            ("threshold = 0.5", "1:13", "a dilation of 1 or more"),
            ("max_wait = '-1 s'", "1:12", "negative"),
            ("[filesystem]\npath = '/'", "1:1", "double brackets"),
            ("[[filesystem]]\nbandwidth = '1 GB/s'", "1:1", "missing key `path`"),
            ("[[filesystem]]\npath = '/no/such'", "2:8", "No such file"),
            ("[[filesystem]]\npath = '/dev/null'", "2:8", "not a directory"),
            ("[[filesystem]]\npath = '/'\nbandwidth = '0 GB/s'", "3:13", "more than zero"),
            ("[[filesystem]]\npath = '/'\n[[filesystem]]\npath = '/.'", "4:8", "twice"),
            (&nested, "1:", "recurs"),
        ] {
            let error = parse(text.as_bytes()).unwrap_err();
            assert!(
                error.starts_with(&format!("site.toml:{place}")) && error.contains(cause),
                "{error}"
            );
        }
        assert!(
            parse(b"# ok\n# \xe9\n").unwrap_err().starts_with("site.toml:2: this is not UTF-8")
        );
    }
}
