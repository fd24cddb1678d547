//! The five papers' main results, computed afresh beside the published ones.

pub mod buffers;
pub mod calciom;
pub mod congestion;
mod exhibit;
pub mod malleability;
pub mod persched;

use ebbtide_views::Table;
pub use exhibit::{Claim, Exhibit, Paper};

pub fn finding(papers: &[Paper]) -> String {
    let exhibits = || papers.iter().flat_map(|paper| &paper.exhibits);
    let claims = || exhibits().flat_map(|exhibit| &exhibit.claims);
    format!(
        "In simulation, {} of {} tables and figures reproduce whole, and {} of their {} claims hold.",
        exhibits().filter(|it| it.reproduces).count(),
        exhibits().count(),
        claims().filter(|it| it.holds).count(),
        claims().count()
    )
}

impl Exhibit {
    pub fn verdict(&self) -> &'static str {
        match self.claims.iter().any(|claim| claim.holds) {
            _ if self.reproduces => "reproduces",
            true => "reproduces only in part",
            false => "does not reproduce",
        }
    }

    pub fn heading(&self) -> String {
        format!("{} ({})", self.title, self.verdict())
    }

    pub fn remark(&self) -> String {
        self.cause
            .map_or(self.method.into(), |cause| format!("{} Why it differs: {cause}", self.method))
    }

    pub fn table(&self) -> Table {
        let row = |Claim { what, published, ours, holds }: &Claim| {
            let decimals = [0.1, 10.0, 10.0].iter().filter(|it| ours.abs() < **it).count() + 1;
            vec![
                what.clone(),
                published.clone(),
                format!("{ours:.decimals$}"),
                if *holds { "yes" } else { "NO" }.into(),
            ]
        };
        Table::new(&["CLAIM", "PUBLISHED", "OURS", "HOLDS"], 1, self.claims.iter().map(row))
    }
}
