//! Tries what a cluster adds: Slurm's plugin, and MUNGE.

use std::path::{Path, PathBuf};
use std::{env, fs};

use ebbtide_client::net::{Method, Munge};
use ebbtide_daemon::config::Config;
use rustix::fs::{Access, access};
use wildmatch::WildMatch;

use super::check::Check;

const USUAL_PROGRAM: &str = "/usr/local/bin/ebbtide";
/// Of `include` lines in plugstack.conf.
const MOST_NESTING: u32 = 8;

/// The plugin's line in Slurm's config.
struct Line {
    place: String,
    words: Vec<String>,
}

impl Line {
    fn setting(&self, name: &str) -> Option<&str> {
        self.words.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }
}

/// None where there is neither Slurm nor a use for MUNGE.
pub fn checks(config: Option<&Config>) -> Vec<Check> {
    let stack = plugin_stack();
    let line = stack.as_deref().and_then(|stack| find_line(stack, MOST_NESTING));
    let listen = config.and_then(|it| it.listen.as_ref()).filter(|it| it.method == Method::Munge);
    let socket = (listen.and_then(|it| it.munge_socket.clone()))
        .or(env::var_os("EBBTIDE_MUNGE_SOCKET").map(PathBuf::from))
        .or(line.as_ref().and_then(|line| line.setting("munge_socket")).map(PathBuf::from));
    let needs_munge = listen.is_some()
        || socket.is_some()
        || line.as_ref().is_some_and(|line| line.setting("server").is_some());
    let slurm = stack.map(|stack| plugin(&stack, line.as_ref()));
    slurm.into_iter().chain(needs_munge.then(|| munge(socket))).collect()
}

fn plugin_stack() -> Option<PathBuf> {
    let usual = ["/etc/slurm/slurm.conf", "/run/slurm/conf/slurm.conf"].map(PathBuf::from);
    let mut configs = env::var_os("SLURM_CONF").map(PathBuf::from).into_iter().chain(usual);
    let (config, text) =
        configs.find_map(|path| Some((path.clone(), fs::read_to_string(path).ok()?)))?;
    let settings = text.lines().filter_map(|line| line.split('#').next()?.split_once('='));
    let mut named = settings.filter(|(key, _)| key.trim().eq_ignore_ascii_case("PlugStackConfig"));
    Some(config.with_file_name(named.next_back().map_or("plugstack.conf", |(_, path)| path.trim())))
}

fn find_line(stack: &Path, nesting: u32) -> Option<Line> {
    let text = fs::read_to_string(stack).ok()?;
    text.lines().zip(1..).find_map(|(line, number)| {
        let words = Vec::from_iter(line.split('#').next()?.split_whitespace().map(String::from));
        if words.first()? == "include" {
            let pattern = stack.with_file_name(words.get(1)?);
            let names = WildMatch::new(pattern.file_name()?.to_str()?);
            let files = fs::read_dir(pattern.parent()?).ok()?.flatten();
            let mut files = files.filter(|it| names.matches(&it.file_name().to_string_lossy()));
            return files.find_map(|it| find_line(&it.path(), nesting.checked_sub(1)?));
        }
        let is_ours = |word: &String| word.contains("ebbtide") || word.starts_with("program=");
        words
            .iter()
            .any(is_ours)
            .then(|| Line { place: format!("{}:{number}", stack.display()), words })
    })
}

fn plugin(stack: &Path, line: Option<&Line>) -> Check {
    const NAME: &str = "slurm";
    let Some(line @ Line { place, words }) = line else {
        return Check::ok(
            NAME,
            format!("{stack:?} has no plugin of Ebbtide's, so jobs need `ebbtide run`"),
        );
    };
    // A bare name is looked up in Slurm's own PluginDir.
    let library = words.get(1).map(Path::new).filter(|path| path.is_absolute());
    let program = line.setting("program").unwrap_or(USUAL_PROGRAM);
    if let Some((library, Err(error))) = library.map(|it| (it, access(it, Access::READ_OK))) {
        let finding = format!("{place}: cannot read the plugin {library:?}: {error}");
        Check::failed(NAME, finding, "build it there with `ebbtide slurm-plugin -o FILE`")
    } else if let Err(error) = access(program, Access::EXEC_OK) {
        let finding = format!("{place}: the plugin cannot start {program:?}: {error}");
        Check::failed(NAME, finding, "set program= to where `ebbtide` is installed on every node")
    } else if words[0] != "optional" {
        let finding = format!("{place}: every job fails on a node where the plugin does not load");
        Check::warning(NAME, finding, "begin the line with `optional`")
    } else {
        Check::ok(NAME, format!("{place} loads the plugin, which starts {program:?}"))
    }
}

fn munge(socket: Option<PathBuf>) -> Check {
    const NAME: &str = "munge";
    let munge = Munge::at(socket);
    match munge.encode(&[]).and_then(|credential| munge.decode(&credential)) {
        Ok((uid, _)) => {
            Check::ok(NAME, format!("munged makes and accepts a credential for user {uid}"))
        }
        Err(cause) => Check::failed(NAME, cause, "start munged, or correct `munge_socket`"),
    }
}
