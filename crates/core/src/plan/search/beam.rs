//! A beam search for a run in which the jobs lose little.

use std::collections::HashSet;

use super::world::{Choice, JobState, Progress, World};

const MOST_CHOICES: usize = 6;

pub struct Beam {
    pub width: usize,
    /// Of the run.
    pub length: f64,
    /// What a good run costs each second. It makes states at different times comparable.
    pub usual_cost: f64,
}

struct Branch {
    score: f64,
    signature: u64,
    parent: u32,
    choice: Choice,
    tally: Progress,
    /// Where its jobs are in the buffer.
    at: usize,
}

impl Beam {
    /// The choices of the best run found, and what it costs each second.
    pub fn search(&self, world: &mut World, start: &[JobState]) -> (Vec<Choice>, f64) {
        let (size, most) = (start.len(), if self.width == 1 { 1 } else { MOST_CHOICES });
        let (mut tallies, mut states) = (vec![Progress::default()], start.to_vec());
        // For each step, where each kept state came from.
        let (mut trail, mut steps) = (Vec::<(u32, Choice)>::new(), Vec::new());
        let (mut branches, mut grown) = (Vec::<Branch>::new(), Vec::new());
        let (mut choices, mut seen) = (Vec::new(), HashSet::new());
        while tallies[0].now < self.length {
            for ((tally, jobs), parent) in tallies.iter().zip(states.chunks(size)).zip(0..) {
                world.choices(jobs, most, &mut choices);
                for &choice in &choices {
                    let (mut tally, at) = (*tally, grown.len());
                    grown.extend_from_slice(jobs);
                    let jobs = &mut grown[at..];
                    world.step(&mut tally, jobs, choice, |_, _, _| {});
                    let score = tally.cost - self.usual_cost * tally.now + world.outlook(jobs);
                    let signature = world.signature(jobs);
                    branches.push(Branch { score, signature, parent, choice, tally, at });
                }
            }
            world.work += 40.0 * branches.len() as f64;
            branches.sort_unstable_by(|a, b| a.score.total_cmp(&b.score).then(a.at.cmp(&b.at)));
            steps.push(trail.len());
            tallies.clear();
            states.clear();
            for kept in branches.drain(..).filter(|it| seen.insert(it.signature)).take(self.width) {
                trail.push((kept.parent, kept.choice));
                tallies.push(kept.tally);
                states.extend_from_slice(&grown[kept.at..][..size]);
            }
            grown.clear();
            seen.clear();
        }
        let mut state = 0;
        let back = steps.iter().rev().map(|first| {
            let (parent, choice) = trail[first + state];
            state = parent as usize;
            choice
        });
        let mut choices: Vec<Choice> = back.collect();
        choices.reverse();
        (choices, tallies[0].cost / tallies[0].now)
    }
}
