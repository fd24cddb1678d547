//! Slurm's accounting, as `sacct` prints it with any columns.

mod columns;
mod rows;
mod sheet;
mod values;

use std::collections::{HashMap, HashSet};

use columns::{Columns, Fault, Row};
use sheet::Sheet;
use values::Calendar;

use crate::table::{Header, SEPARATORS};
use crate::{Import, ReadError};

const EXAMPLE: &str = "JobID,Start,Elapsed,NNodes,NCPUS";

pub(crate) fn has_header(text: &str) -> bool {
    Sheet::find(text).is_some()
}

/// Jobs are gathered over all files, since dumps may overlap and a job's steps follow it.
#[derive(Default)]
pub struct Reader {
    /// By id, the job's latest run.
    latest: HashMap<String, Option<usize>>,
    seen: HashSet<(String, u64)>,
}

impl Reader {
    /// `names` are those of the columns, for a file with no header.
    pub fn read(
        &mut self,
        name: &str,
        text: &str,
        names: &[String],
        import: &mut Import,
    ) -> Result<(), ReadError> {
        let named = || {
            let sample = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
            let separator =
                SEPARATORS.into_iter().max_by_key(|it| sample.matches(char::from(*it)).count())?;
            (!names.is_empty())
                .then(|| Sheet::separated(Header::of(&names.join("|"), b'|'), separator, text, 0))
        };
        let sheet = Sheet::find(text).or_else(named).ok_or_else(|| match text.trim() {
            "" => ReadError::new(name, "it is empty"),
            _ => ReadError::new(name, format_args!(
                "it has no header with a column JobID; name its columns in order, as in --columns {EXAMPLE}"
            )),
        })?;
        let columns = Columns::of(&sheet.header).map_err(|cause| {
            ReadError::new(name, format_args!("{cause}; try `sacct -P -o {EXAMPLE}`"))
        })?;
        let calendar = sheet.calendar(name, &columns)?;
        sheet.each(&columns, |cells, line| {
            let row = Row { cells, columns: &columns, header: &sheet.header };
            if let Err(fault) = self.take(&row, &calendar, import) {
                import.reject(&fault, format_args!("{name}:{line}"));
            }
        });
        Ok(())
    }

    fn take(&mut self, row: &Row, calendar: &Calendar, import: &mut Import) -> Result<(), Fault> {
        let columns = row.columns;
        if row.cells.iter().skip(columns.width).any(|cell| !cell.is_empty()) {
            return Err("the row has more cells than the header".into());
        }
        let id =
            row.text(Some(columns.id)).filter(|id| id.starts_with(|c: char| c.is_ascii_digit()));
        let id = id.ok_or("the row has no job id")?;
        if let Some((job, _)) = id.split_once('.') {
            let Some(known) = self.latest.get(job) else {
                import.pass_over("a step of a job that has no row");
                return Ok(());
            };
            let moved = row.bytes()?;
            let sums = known.map(|index| &mut import.jobs[index].bytes);
            for (sum, more) in sums.into_iter().flatten().zip(moved) {
                *sum = sum.iter().copied().chain(more).reduce(u64::saturating_add);
            }
            import.pass_over("a step, which counts as part of its job");
            return Ok(());
        }
        self.latest.insert(id.into(), None);
        let job = match row.job(id, calendar)? {
            Ok(job) if self.seen.insert((id.into(), job.start.0.to_bits())) => job,
            other => {
                import.pass_over(other.err().unwrap_or("the same run is in an earlier row"));
                return Ok(());
            }
        };
        // Where a job's own row has counters, they are its steps' already.
        if job.bytes.iter().all(|bytes| bytes.unwrap_or(0) == 0) {
            self.latest.insert(id.into(), Some(import.jobs.len()));
        }
        import.jobs.push(job);
        Ok(())
    }
}
