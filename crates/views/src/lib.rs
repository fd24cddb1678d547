//! Charts and pages. A chart is drawn here as SVG, so that a report, the dashboard and a figure for a
//! paper all show the same thing, and a page needs no script to be read.
//!
//! Nothing here touches a file or the network, and all text that it is given stays text.
#![forbid(unsafe_code)]

mod chart;
mod draw;
mod page;

pub use chart::{Axis, Chart, Colour, Mark, Series, Shape, Unit};
pub use page::{Block, Page, Table, frame};
