//! Slurm's accounting, as `sacct` prints it with any columns.

mod calendar;
mod columns;
mod job;
mod rows;
mod runs;
mod sheet;
#[cfg(test)]
mod tests;
mod values;

use std::collections::HashSet;
use std::convert::Infallible;
use std::fmt::Display;

use calendar::{Calendar, day_and_month};
use columns::{Columns, Content, id_column};
use jiff::tz::TimeZone;
use job::{Format, Outcome, Row};
use runs::{Runs, Step};
use sheet::{Layout, Sheet};
use values::is_id;

use crate::numbers::Numbers;
use crate::table::{Header, is_total};
use crate::{Fault, Import, ReadError};

const EXAMPLE: &str = "JobID,Start,Elapsed,NNodes,NCPUS";
/// A start, a run time and a count have at least so many between them.
const DIGITS_OF_A_JOB: usize = 12;

pub(crate) fn has_header(text: &str) -> bool {
    Sheet::find(text).is_some()
}

/// Whether most of the first lines have a job's id and a time among their cells.
pub(crate) fn has_rows(text: &str) -> bool {
    let sample = sheet::sample(text);
    let lines = Vec::from_iter(sample.lines().filter(|line| !line.trim().is_empty()));
    let is_time = |cell: &&str| {
        let is_epoch = cell.len() == 10 && cell.parse::<u32>().is_ok();
        is_epoch || cell.starts_with(|c: char| c.is_ascii_digit()) && cell.contains(':')
    };
    sheet::layouts(sample).iter().any(|layout| {
        let rows = lines.iter().map(|line| layout.cells(line)).filter(|cells| {
            let is_prose = cells.contains(&"=") || cells[0].starts_with('#');
            cells.len() > 3
                && !is_prose
                && cells.iter().any(|it| is_id(it))
                && cells.iter().any(is_time)
        });
        2 * rows.count() > lines.len()
    })
}

pub(crate) fn no_header(name: &str) -> ReadError {
    ReadError::new(
        name,
        format_args!(
            "it has no header with a column JobID; name its columns in order, as in --columns {EXAMPLE}"
        ),
    )
}

/// Jobs are gathered over all files, since exports may overlap.
pub struct Reader {
    runs: Runs,
    clusters: HashSet<String>,
    /// That of times which name none.
    zone: TimeZone,
}

impl Default for Reader {
    fn default() -> Self {
        Self { runs: Runs::default(), clusters: HashSet::new(), zone: TimeZone::system() }
    }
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
        if text.trim().is_empty() {
            return Err(ReadError::new(name, "it is empty"));
        }
        let named = || Sheet::named(text, names).filter(|_| !names.is_empty());
        let mut sheet = Sheet::find(text).or_else(named).ok_or_else(|| no_header(name))?;
        let columns = Columns::of(&sheet.header).map_err(|cause| {
            ReadError::new(name, format_args!("{cause}; try `sacct -P -o {EXAMPLE}`"))
        })?;
        if columns.give_one_task() {
            let doubt = "its bytes are those of one task in each step; export TRESUsageInTot and \
                         TRESUsageOutTot, or NTasks with AveDiskRead and AveDiskWrite";
            import.doubt(doubt, name);
        }
        sheet.settle_quoting(&columns);
        let (format, mut strays) = (self.format(name, &sheet, &columns)?, Vec::new());
        sheet.each(&columns, |cells, line| {
            let place = format_args!("{name}:{line}");
            match self.take(&Row { cells, format: &format }, &sheet.layout, place, import) {
                Ok(stray) => strays.extend(stray.map(|step| (step, line))),
                Err(fault) => import.fail(fault, place)?,
            }
            Ok(())
        })?;
        for (step, line) in strays {
            self.runs.add_stray_step(step, format_args!("{name}:{line}"), import);
        }
        Ok(())
    }

    /// Goes through the whole file to learn how it writes dates and numbers.
    fn format<'a>(
        &self,
        name: &str,
        sheet: &'a Sheet,
        columns: &'a Columns,
    ) -> Result<Format<'a>, ReadError> {
        let (mut numbers, mut most, mut first) = (Numbers::default(), [0; 2], None);
        let Ok(()) = sheet.each(columns, |cells, line| {
            for (content, text) in columns.contents.iter().zip(cells) {
                if matches!(content, Content::Time | Content::Number) {
                    numbers.learn(text);
                }
                if let Some(pair) =
                    (*content == Content::Time).then(|| day_and_month(text)).flatten()
                {
                    most = [0, 1].map(|it| most[it].max(pair[it]));
                    first.get_or_insert_with(|| (line, text.to_string()));
                }
            }
            Ok::<_, Infallible>(())
        });
        if let Some((line, text)) = first.filter(|_| (most[0] > 12) == (most[1] > 12)) {
            return Err(ReadError::new(
                format_args!("{name}:{line}"),
                format_args!(
                    "nothing tells whether {text:?} has the day or the month first; save dates as 2024-12-31T23:59:00"
                ),
            ));
        }
        let calendar = Calendar { is_day_first: most[0] > 12, zone: self.zone.clone() };
        Ok(Format { header: &sheet.header, columns, calendar, numbers })
    }

    /// Returns a step whose job is not known yet.
    fn take(
        &mut self,
        row: &Row,
        layout: &Layout,
        place: impl Display + Copy,
        import: &mut Import,
    ) -> Result<Option<Step>, Fault> {
        let columns = row.format.columns;
        let Some(id) = row.text(Some(columns.id)).filter(|id| is_id(id)) else {
            return take_other(row, layout, import).map(|()| None);
        };
        // What is cut from a step's name is not needed.
        let (job, step) = id.split_once('.').map_or((id, None), |(job, step)| (job, Some(step)));
        if job.ends_with('+') {
            return Err(row.cut_short(Some(columns.id)));
        }
        row.check_digits(Some(columns.id))?;
        let key = (row.text(columns.cluster).unwrap_or_default().to_lowercase(), job.to_owned());
        let shape = check_cells(row, layout);
        let names_cluster = shape.is_ok() && !key.0.is_empty();
        if names_cluster && self.clusters.insert(key.0.clone()) && self.clusters.len() == 2 {
            import.doubt("jobs of several clusters are taken to share one storage", place);
        }
        if let Some(name) = step {
            let start = row.moment(columns.start).ok().flatten().filter(|_| shape.is_ok());
            let bytes = match shape.and_then(|()| row.bytes()) {
                Ok(bytes) => Some(bytes),
                Err(Fault::Row(reason)) => {
                    import.reject(&reason, place);
                    None
                }
                Err(fault) => return Err(fault),
            };
            // In the hour that clocks repeat, the order of the rows tells more.
            let start = start.filter(|it| it[0] == it[1]).map(|it| it[0]);
            let step = Step { job: key, name: name.into(), start, bytes };
            return Ok(self.runs.add_step(step, place, import));
        }
        let is_aligned = shape.is_ok();
        let reason = match shape.and_then(|()| row.job(id)) {
            Ok(Outcome::Job(job, is_open)) => {
                if is_open {
                    let doubt = "a time is in the hour that the clocks repeat, and is taken to be \
                                 the earlier one; export times with SLURM_TIME_FORMAT=%s";
                    import.doubt(doubt, place);
                }
                self.runs.add(key, *job, place, import);
                return Ok(None);
            }
            Ok(Outcome::None(reason)) => Ok(reason),
            Err(fault) => Err(fault),
        };
        self.runs.add_none(key);
        import.miss(row.processor_seconds().filter(|_| is_aligned));
        import.pass_over(reason?);
        Ok(None)
    }
}

fn check_cells(row: &Row, layout: &Layout) -> Result<(), Fault> {
    let columns = row.format.columns;
    if matches!(layout, Layout::Spaced) && row.cells.len() != columns.width() {
        Err("spaces separate the cells, and some cell is empty or holds a space; `sacct -P` avoids that".into())
    } else if columns.have_spare(row.cells) {
        Err("the row has more cells than the header, and nothing tells which of them hold the separator; \
             choose another with `sacct -P --delimiter`".into())
    } else if columns.lack_cells(row.cells) {
        Err("the row has fewer cells than the header".into())
    } else {
        Ok(())
    }
}

/// For a row with no job's id.
fn take_other(row: &Row, layout: &Layout, import: &mut Import) -> Result<(), Fault> {
    if row.format.header.is_repeated(row.cells) {
        Ok(())
    } else if id_column(&Header::named(row.cells.iter().copied())).is_some() {
        Err(Fault::File(
            "this header differs from the first; give each export as a file of its own".into(),
        ))
    } else if row.cells.iter().find(|cell| !cell.is_empty()).is_some_and(|cell| is_total(cell)) {
        import.pass_over("a row of totals");
        Ok(())
    } else {
        // A note, or a line of a job's script, has few digits and took no time.
        let digits = row.cells.iter().flat_map(|it| it.bytes()).filter(u8::is_ascii_digit).count();
        let shape = check_cells(row, layout);
        if digits >= DIGITS_OF_A_JOB {
            import.miss(row.processor_seconds().filter(|_| shape.is_ok()));
            shape?;
        }
        Err("the row has no job id".into())
    }
}
