//! What a malleable job declares of itself.

use ebbtide_core::elastic::{Model, Sample};
use ebbtide_core::{Bytes, Seconds};

use super::file::MalleableTable;
use super::{Job, Storage};

#[derive(Clone, Debug)]
pub struct Malleable {
    pub max_nodes: u32,
    pub resize_cost: Seconds,
    /// Of computing alone.
    pub curve: Model,
}

fn point(size: u32, compute: Seconds) -> Sample {
    Sample { size, compute, communication: Seconds::ZERO, io: None }
}

impl Malleable {
    /// `compute` is the job's own, for an iteration on its own `nodes`.
    pub(super) fn new(
        table: &MalleableTable,
        nodes: u32,
        compute: Seconds,
    ) -> Result<Self, String> {
        let max_nodes = table.max_nodes.0 as u32;
        let mut points =
            Vec::from_iter(table.compute.iter().map(|(size, time)| point(size.0 as u32, time.0)));
        if max_nodes < nodes {
            return Err(format!("`max_nodes` must be at least the job's {nodes} nodes"));
        } else if points.len() > 1000 {
            return Err("`compute` may list 1000 sizes at most".into());
        } else if Model::new(points.clone()).samples().len() < points.len() {
            return Err("`compute` lists a number of nodes twice".into());
        }
        if points.iter().all(|point| point.size != nodes) && compute > Seconds::ZERO {
            points.push(point(nodes, compute));
        }
        if let [only] = points[..] {
            points.push(point(only.size * 2, only.compute / 2.0));
        }
        let resize_cost = table.resize_cost.map_or(Seconds::ZERO, |time| time.0);
        Ok(Self { max_nodes, resize_cost, curve: Model::new(points) })
    }

    /// With the time of a phase too, which more nodes shorten until they fill the storage.
    pub(crate) fn model_on(&self, job: &Job, storage: &Storage) -> Model {
        let (each, all) =
            (job.demand / f64::from(job.nodes), storage.intake() * job.targets.len() as f64);
        let volume: Bytes = job.steps.iter().map(|step| step.volume).sum();
        let filling = ((all / each).ceil() as u32).clamp(job.nodes, self.max_nodes);
        let sizes = self.curve.samples().iter().map(|it| it.size).chain([
            job.nodes,
            filling,
            self.max_nodes,
        ]);
        Model::new(sizes.map(|size| Sample {
            io: Some(volume / all.min(each * f64::from(size))),
            ..self.curve.at(size).unwrap_or(point(size, Seconds::ZERO))
        }))
    }
}
