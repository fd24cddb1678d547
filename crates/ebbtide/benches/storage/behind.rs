//! Writing behind, against writing directly, against dropping syncs, and against copying in the background.
//! Each time is that of a whole command, so it includes the last drain.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::ensure;
use ebbtide_core::units::MIB;
use ebbtide_testbed::harness::{Harness, Process};
use tempfile::TempDir;

use crate::synthetic::Mount;
use crate::{Options, PROGRAM};

const HERE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/storage");
/// It copies each new checkpoint as it appears, and the rest at the end.
const COPIER: &str = r#"copy() { for it in ckpt ckpt.? state.cpt; do test ! -e $it || { cp -pu $it "$TO" && sync "$TO/$it"; }; done; }
    while test ! -e ended; do copy; sleep 0.2; done &"#;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    /// On local storage alone, which stands for computing with no I/O.
    Local,
    Direct,
    Scheduled,
    Behind,
    WithoutSyncs,
    Copied,
}

/// Fields drop in this order.
struct Stage {
    _daemon: Process,
    harness: Harness,
    local: PathBuf,
    _memory: TempDir,
}

impl Stage {
    fn new(mount: &Mount) -> anyhow::Result<Self> {
        let (harness, memory) = (mount.harness()?, tempfile::tempdir_in("/dev/shm")?);
        Ok(Self {
            _daemon: harness.serve("")?,
            harness,
            local: memory.path().into(),
            _memory: memory,
        })
    }

    /// Returns its time in seconds.
    fn time(&self, way: Way, script: &str) -> anyhow::Result<f64> {
        let (shared, local) =
            (tempfile::tempdir_in(self.harness.data())?, tempfile::tempdir_in(&self.local)?);
        let is_scheduled = matches!(way, Way::Scheduled | Way::Behind);
        let mut command = if is_scheduled {
            self.harness.command()
        } else {
            Command::new(if way == Way::WithoutSyncs { "eatmydata" } else { "env" })
        };
        if is_scheduled {
            command.args(["run", "--quiet"]);
        }
        if way == Way::Behind {
            command
                .args(["--write-behind=ckpt*", "--write-behind=*.cpt", "--local"])
                .arg(&self.local);
        }
        let script = if way == Way::Copied {
            format!("{COPIER} {script}; : > ended; wait; copy")
        } else {
            script.into()
        };
        command
            .args(["sh", "-c", &script])
            .env("TO", shared.path())
            .env("HERE", HERE)
            .stdout(Stdio::null());
        command.current_dir(if matches!(way, Way::Local | Way::Copied) { &local } else { &shared });
        command.env("OMPI_ALLOW_RUN_AS_ROOT", "1").env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
        let began = Instant::now();
        ensure!(Process::start(&mut command)?.0.wait()?.success(), "{script} has failed");
        Ok(began.elapsed().as_secs_f64())
    }

    fn together(&self, jobs: &[(Way, &str)]) -> anyhow::Result<Vec<f64>> {
        std::thread::scope(|scope| {
            let started = Vec::from_iter(
                jobs.iter().map(|(way, script)| scope.spawn(|| self.time(*way, script))),
            );
            started.into_iter().map(|it| it.join().expect("it only waits")).collect()
        })
    }
}

/// Each checkpoint takes this many seconds of the bandwidth.
fn saves(mount: &Mount, seconds: f64, count: u32, pause: f64) -> String {
    format!(
        "/usr/bin/python3 $HERE/saves.py {} {count} {pause}",
        (mount.bandwidth.0 * seconds / MIB).ceil()
    )
}

pub fn measure(options: &Options, mount: &Mount) -> anyhow::Result<()> {
    let name = |case: &str| format!("{}/behind/{case}", options.label);
    let inputs = tempfile::tempdir_in("/dev/shm")?;
    let gromacs = format!(
        "gmx -quiet mdrun -s {}/argon.tpr -nt 1 -cpt 0 -noconfout 2>/dev/null",
        inputs.path().display()
    );
    for (case, script) in [
        ("python", &*saves(mount, 0.4, 25, 0.7)),
        ("lammps", "lmp -log none -in $HERE/restarts.lammps"),
        ("gromacs", &gromacs),
    ] {
        options.cases.case(&name(case), || {
            if case == "gromacs" && !inputs.path().join("argon.tpr").exists() {
                ensure!(
                    Command::new(format!("{HERE}/argon"))
                        .current_dir(&inputs)
                        .output()?
                        .status
                        .success(),
                    "it needs GROMACS"
                );
            }
            let stage = Stage::new(mount)?;
            let computing = stage.time(Way::Local, script)?;
            let blocked = |way| stage.time(way, script).map(|time| time - computing);
            let direct = blocked(Way::Direct)?;
            Ok(vec![
                ("computing, in seconds", None, computing),
                ("blocked directly, in seconds", None, direct),
                ("share of that left, behind", Some(0.1), blocked(Way::Behind)? / direct),
                ("with eatmydata", None, blocked(Way::WithoutSyncs)? / direct),
                ("with a background copy", None, blocked(Way::Copied)? / direct),
            ])
        })?;
    }
    options.cases.case(&name("periodic"), || {
        let (stage, script) = (Stage::new(mount)?, saves(mount, 0.35, 12, 2.0));
        let least = stage.time(Way::Local, &script)? + 0.35;
        let mean = |way| {
            anyhow::Ok(stage.together(&[(way, &*script); 4])?.iter().sum::<f64>() / 4.0 / least)
        };
        Ok(vec![
            ("behind / computing and one drain", Some(1.05), mean(Way::Behind)?),
            ("directly", None, mean(Way::Direct)?),
            ("with eatmydata", None, mean(Way::WithoutSyncs)?),
            ("with a background copy", None, mean(Way::Copied)?),
        ])
    })?;
    options.cases.case(&name("beside"), || {
        let stage = Stage::new(mount)?;
        let (took, rival) = (stage.local.join("took"), saves(mount, 1.0, 1, 0.0) + "; sleep 5");
        let beside = |way, rivals: &[Way]| {
            let origin = format!("ORIGIN={}", ebbtide_host::wall_clock().0 + 4.0);
            let own = format!("{origin} TOOK={} {}", took.display(), saves(mount, 1.0, 1, 0.8));
            let rival = format!("{origin} {rival}");
            stage.together(&Vec::from_iter(
                rivals.iter().map(|it| (*it, &*rival)).chain([(way, &*own)]),
            ))?;
            anyhow::Ok(std::fs::read_to_string(&took)?.trim().parse::<f64>()?)
        };
        let (alone, scheduled) =
            (beside(Way::Direct, &[])?, beside(Way::Scheduled, &[Way::Behind; 3])?);
        if options.logs {
            eprintln!("{}", std::fs::read_to_string(stage.harness.home().join("daemon.log"))?);
        }
        Ok(vec![
            ("beside three drains / alone", Some(1.3), scheduled / alone),
            (
                "beside three background copies",
                None,
                beside(Way::Direct, &[Way::Copied; 3])? / alone,
            ),
        ])
    })?;
    options.cases.case(&name("unmatched"), || {
        let (stage, megabytes) = (Stage::new(mount)?, (mount.bandwidth.0 * 3.0 / MIB).ceil());
        let script = format!("tar -C /usr/include -c linux | tar x; dd if=/dev/zero of=out bs=64k count={megabytes}x16 conv=fsync status=none");
        // The first job on a mount pays for learning it.
        stage.time(Way::Scheduled, &script)?;
        Ok(vec![("with the option / without", Some(1.03), stage.time(Way::Behind, &script)? / stage.time(Way::Scheduled, &script)?)])
    })?;
    if !Path::new("/dev/fuse").exists() {
        return Ok(());
    }
    options.cases.case(&name("slow-local"), || {
        let slow = Harness::on_backed_testbed(PROGRAM.as_ref(), mount.bandwidth / 4.0)?;
        let (stage, script) =
            (Stage { local: slow.data().into(), ..Stage::new(mount)? }, saves(mount, 1.0, 10, 1.0));
        Ok(vec![(
            "with the option / without",
            Some(1.05),
            stage.time(Way::Behind, &script)? / stage.time(Way::Scheduled, &script)?,
        )])
    })
}
