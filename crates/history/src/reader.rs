//! Puts one question to all the histories that a command can reach.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use ebbtide_client::{ConnectError, Connection};
use ebbtide_core::text::printable;
use ebbtide_host::dirs::ServerDir;
use ebbtide_host::{say, wall_clock};
use ebbtide_wire::{Owned, Subject};

use crate::store::Store;
use crate::{Page, PastJob, Query};

enum Source {
    Daemon(Connection),
    File(PathBuf, Option<Store>),
}

/// Each source comes with whether it is another host's, whose failure is only warned of.
pub struct Reader(Vec<(Source, bool)>);

pub fn ask(daemon: &mut Connection, query: &Query) -> anyhow::Result<Page> {
    let is_known = daemon.welcome.takes_usage || query.subject() == Subject::Jobs;
    ensure!(is_known, "the daemon is of an older release, which keeps no such record; restart it");
    match daemon.history(query.clone()) {
        Ok(Page { error: Some(error), .. }) => bail!(printable(&error)),
        Err(ConnectError::Silent) => {
            bail!("the daemon runs, but the disk of its history does not answer")
        }
        page => Ok(page?),
    }
}

impl Source {
    fn page(&mut self, query: &Query) -> anyhow::Result<Page> {
        match self {
            Self::Daemon(daemon) => ask(daemon, query),
            Self::File(path, store) => {
                let mut read = || {
                    if store.is_none() {
                        std::fs::File::open(&path)?;
                        *store = Store::open(path)?;
                    }
                    let page = store.as_ref().map(|store| store.page(query, None, wall_clock()));
                    anyhow::Ok(page.transpose()?.unwrap_or_default())
                };
                read().with_context(|| format!("cannot read the history {path:?}"))
            }
        }
    }

    fn each_job(&mut self, query: &Query, take: &mut impl FnMut(PastJob)) -> anyhow::Result<()> {
        // A daemon of the first release knows few of a query's fields.
        let fits = |job: &PastJob| {
            job.fits(query)
                && query.until_s.is_none_or(|until| job.ended_at_s() <= until)
                && query.at_s.is_none_or(|at| (job.started_at_s..=job.ended_at_s()).contains(&at))
        };
        let (mut rest, mut warning) = (query.clone(), None);
        while rest.most > 0 {
            let page = self.page(&rest)?;
            warning = page.warning;
            rest.before = page.searched_to.or(page.jobs.last().map(|job| job.id));
            for job in page.jobs.into_iter().filter(fits) {
                rest.most = rest.most.saturating_sub(1);
                take(job);
            }
            if rest.before.is_none() {
                break;
            }
        }
        match warning.as_deref().map(printable) {
            Some(warning) if rest.most == query.most => bail!(warning),
            Some(warning) => say(&format!("warning: {warning}")),
            None => {}
        }
        Ok(())
    }
}

impl Reader {
    /// This host's history, through its daemon if one is running, and those of hosts that share the directory.
    pub fn open(dir: &ServerDir) -> anyhow::Result<Self> {
        let (mut sources, mut served) = (Vec::new(), None);
        match Connection::open(dir, None) {
            Ok(mut daemon) => {
                served = Some(dir.history_of(&daemon.status()?.host));
                sources.push((Source::Daemon(daemon), false));
            }
            Err(error)
                if !error.is_unreachable()
                    || (dir.histories().is_empty() && !matches!(error, ConnectError::Absent)) =>
            {
                return Err(error).with_context(|| format!("{:?}", dir.path()));
            }
            Err(_) => {}
        }
        for path in dir.histories().into_iter().filter(|path| Some(path) != served.as_ref()) {
            let is_foreign = path != dir.history() || served.is_some();
            sources.push((Source::File(path, None), is_foreign));
        }
        Ok(Self(sources))
    }

    pub fn of_file(path: &Path) -> anyhow::Result<Self> {
        let mut source = Source::File(path.into(), None);
        source.page(&Query::default())?;
        Ok(Self(vec![(source, false)]))
    }

    pub fn of_daemon(daemon: Connection) -> Self {
        Self(vec![(Source::Daemon(daemon), false)])
    }

    fn on_each(
        &mut self,
        mut read: impl FnMut(&mut Source) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut failure = None;
        self.0.retain_mut(|(source, is_foreign)| match read(source) {
            Ok(()) => true,
            Err(error) if *is_foreign => {
                say(&format!("warning: {error:#}"));
                false
            }
            Err(error) => {
                failure = Some(error);
                true
            }
        });
        failure.map_or(Ok(()), Err)
    }

    /// Gives up to `query.most` jobs of each history, the latest first, and holds only a page of them.
    pub fn each_job(&mut self, query: &Query, mut take: impl FnMut(PastJob)) -> anyhow::Result<()> {
        self.on_each(|source| source.each_job(query, &mut take))
    }

    /// The latest `query.most`, in the order in which they ended.
    pub fn jobs(&mut self, query: &Query) -> anyhow::Result<Vec<PastJob>> {
        let mut jobs = Vec::new();
        self.each_job(query, |job| jobs.push(job))?;
        jobs.reverse();
        if !query.running {
            jobs.sort_by(|a, b| a.ended_at_s().total_cmp(&b.ended_at_s()));
        }
        Ok(jobs.split_off(jobs.len().saturating_sub(query.most as usize)))
    }

    /// The totals or the load that a query asks for, of all the histories together.
    pub fn sums(&mut self, subject: Subject, query: &Query) -> anyhow::Result<Page> {
        let (mut all, query) =
            (Page::default(), Query { subject: subject.into(), ..query.clone() });
        self.on_each(|source| {
            let page = source.page(&query)?;
            all.totals.extend(page.totals);
            all.load.extend(page.load);
            Ok(())
        })?;
        Ok(all)
    }
}
