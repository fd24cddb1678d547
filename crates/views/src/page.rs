//! A page: a finding, and the blocks that bear it out.

use ebbtide_core::text::printable;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::Chart;

/// The first `text_columns` columns are aligned left, and the figures after them right.
#[derive(Clone, Default)]
pub struct Table {
    pub headings: Vec<String>,
    pub text_columns: usize,
    pub rows: Vec<Vec<String>>,
    /// Where each row's first cell leads, if anywhere.
    pub links: Vec<String>,
}

impl Table {
    pub fn new(
        headings: &[&str],
        text_columns: usize,
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Self {
        let headings = headings.iter().map(|heading| heading.to_string()).collect();
        Self { headings, text_columns, rows: rows.into_iter().collect(), links: Vec::new() }
    }

    /// Without the columns under these headings that have only a dash in every row.
    #[must_use]
    pub fn without_empty(mut self, headings: &[&str]) -> Self {
        for column in (0..self.headings.len()).rev() {
            if headings.contains(&&*self.headings[column])
                && self.rows.iter().all(|row| row[column] == "-")
            {
                self.headings.remove(column);
                self.rows.iter_mut().for_each(|row| drop(row.remove(column)));
                self.text_columns -= usize::from(column < self.text_columns);
            }
        }
        self
    }
}

pub enum Block {
    /// Each a name, a value and a remark.
    Figures(Vec<[String; 3]>),
    /// With a remark on how to read it.
    Chart(Chart, String),
    /// Each with a title; a table with a remark too.
    Table(String, Table, String),
    Text(String, Vec<String>),
    Code(String, String),
}

pub struct Page {
    pub title: String,
    pub finding: String,
    pub blocks: Vec<Block>,
    /// How the result came about, and how to get it again.
    pub record: String,
}

impl Block {
    pub fn html(&self) -> Markup {
        let remark = |text: &str| html! { @if !text.is_empty() { p.remark { (printable(text)) } } };
        html! {
            @match self {
                Self::Figures(figures) => dl.figures {
                    @for [name, value, note] in figures { div { dt { (name) } dd { b { (value) } span { (note) } } } }
                },
                Self::Chart(chart, note) => section {
                    h2 { (printable(&chart.title)) }
                    (remark(note))
                    .wide.chart tabindex="0" data-key=(chart.name) { (PreEscaped(chart.svg())) }
                },
                Self::Table(title, table, note) => section {
                    h2 { (printable(title)) }
                    (remark(note))
                    @if !table.rows.is_empty() { .wide tabindex="0" data-key=(title) { (table_html(table)) } }
                },
                Self::Text(title, lines) => section { h2 { (title) } @for line in lines { p { (printable(line)) } } },
                Self::Code(title, code) => section { h2 { (title) } pre.wide tabindex="0" { (code) } },
            }
        }
    }
}

fn table_html(table: &Table) -> Markup {
    let is_figure = |column: usize| column >= table.text_columns;
    html! {
        table {
            thead { tr { @for (column, it) in table.headings.iter().enumerate() {
                th.figure[is_figure(column)] scope="col" { (printable(it)) }
            } } }
            tbody { @for (index, row) in table.rows.iter().enumerate() {
                tr { @for (column, cell) in row.iter().map(|it| printable(it)).enumerate() {
                    td.figure[is_figure(column)] {
                        @match table.links.get(index).filter(|link| column == 0 && !link.is_empty()) {
                            Some(link) => a href=(link) data-key=(link) { (cell) },
                            None => (cell),
                        }
                    }
                } }
            } }
        }
    }
}

/// A whole document. It may load scripts and data from where it came from, and nothing from elsewhere.
pub fn frame(title: &str, body: Markup) -> String {
    let policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'self'; connect-src 'self'";
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(policy);
                link rel="icon" href="data:,";
                title { (printable(title)) " · Ebbtide" }
                style { (PreEscaped(include_str!("../assets/page.css"))) }
            }
            body { (body) }
        }
    };
    document.0
}

impl Page {
    /// What is inside `main`.
    pub fn content(&self) -> Markup {
        html! {
            h1 { (printable(&self.finding)) }
            @for block in &self.blocks { (block.html()) }
            footer { (printable(&self.record)) }
        }
    }

    pub fn html(&self) -> String {
        frame(
            &self.title,
            html! { header { b { "Ebbtide" } span { (printable(&self.title)) } } main { (self.content()) } },
        )
    }

    pub fn charts(&self) -> impl Iterator<Item = &Chart> {
        self.blocks
            .iter()
            .filter_map(|block| if let Block::Chart(chart, _) = block { Some(chart) } else { None })
    }
}
