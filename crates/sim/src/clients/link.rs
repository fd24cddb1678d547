//! The way from the clients to storage: one queue of limited bandwidth.

use std::collections::VecDeque;

use ebbtide_core::{Bytes, Rate, Seconds};

use crate::random::Random;
use crate::scenario::{Background, Client, Queue, Scenario};

/// The bandwidth is drawn anew this often.
const NOISE_EVERY: Seconds = Seconds(0.1);
/// Less than this is rounding error.
pub const CRUMB: Bytes = Bytes(1.0);

/// One process's traffic, as running sums.
#[derive(Clone, Default)]
pub struct Flow {
    pub job: usize,
    pub sent: Bytes,
    served: Bytes,
    /// What the client knows to have been served.
    pub confirmed: Bytes,
    /// Answers on their way: when each arrives, and what it confirms.
    answers: VecDeque<(Seconds, Bytes)>,
}

pub struct Link<'a> {
    pub flows: Vec<Flow>,
    /// By job, the bytes served in the last step.
    pub served: Vec<Bytes>,
    client: Client,
    bandwidth: Rate,
    background: &'a [Background],
    /// By job, what its nodes can move.
    caps: Vec<Rate>,
    /// Flows and bytes, in order of arrival.
    queue: VecDeque<(usize, Bytes)>,
    /// What the last step left unused. A process acts only between steps, and is not to lose by that.
    spare: Bytes,
    noise: (Random, f64, Seconds),
}

impl<'a> Link<'a> {
    pub fn new(scenario: &'a Scenario, client: Client) -> Self {
        let jobs = scenario.jobs();
        let flows = jobs.iter().enumerate().flat_map(|(job, it)| {
            std::iter::repeat_n(Flow { job, ..Flow::default() }, it.processes as usize)
        });
        Self {
            flows: flows.collect(),
            served: vec![Bytes::ZERO; jobs.len()],
            client,
            bandwidth: scenario.storage.bandwidth,
            background: &scenario.background,
            caps: jobs.iter().map(|job| job.demand).collect(),
            queue: VecDeque::new(),
            spare: Bytes::ZERO,
            noise: (Random::new(scenario.seed, "noise", ""), 1.0, Seconds::ZERO),
        }
    }

    /// Returns what must be confirmed for these bytes to have arrived.
    pub fn send(&mut self, flow: usize, bytes: Bytes) -> Bytes {
        if self.client.queue == Queue::Arrival && bytes >= CRUMB {
            self.queue.push_back((flow, bytes));
        }
        self.flows[flow].sent += bytes;
        self.flows[flow].sent
    }

    pub fn is_idle(&self) -> bool {
        self.flows.iter().all(|flow| flow.sent - flow.confirmed < CRUMB)
    }

    /// How long a small call would now wait for the bytes ahead of it.
    pub fn queued(&self) -> Seconds {
        self.queue.iter().map(|(_, bytes)| *bytes).sum::<Bytes>() / self.bandwidth
    }

    /// Serves the step that ends at `now`.
    pub fn serve(&mut self, now: Seconds, step: Seconds) {
        let fresh = self.rate(now) * step;
        self.served.fill(Bytes::ZERO);
        let left = match self.client.queue {
            Queue::Fair => self.serve_fairly(now, step, fresh + self.spare),
            Queue::Arrival => self.serve_in_order(now, step, fresh + self.spare),
        };
        self.spare = left.min(fresh);
        for flow in &mut self.flows {
            while let Some(&(_, confirmed)) = flow.answers.front().filter(|(at, _)| *at <= now) {
                flow.confirmed = confirmed;
                flow.answers.pop_front();
            }
        }
    }

    fn rate(&mut self, now: Seconds) -> Rate {
        let (random, factor, until) = &mut self.noise;
        if now >= *until {
            (*factor, *until) =
                (1.0 + random.between(-1.0, 1.0) * self.client.noise, now + NOISE_EVERY);
        }
        let is_on =
            |it: &&Background| now >= it.start && (now - it.start).0 % (it.on + it.off).0 < it.on.0;
        (self.bandwidth - self.background.iter().filter(is_on).map(|it| it.rate).sum()) * *factor
    }

    /// Serves as much of `most` as the flow has waiting and its job's nodes can move.
    fn take(&mut self, now: Seconds, step: Seconds, flow: usize, most: Bytes) -> Bytes {
        let flow = &mut self.flows[flow];
        let room = self.caps[flow.job] * step - self.served[flow.job];
        let bytes = most.min(flow.sent - flow.served).min(room).max(Bytes::ZERO);
        if bytes > Bytes::ZERO {
            flow.served += bytes;
            flow.answers.push_back((now + self.client.latency, flow.served));
            self.served[flow.job] += bytes;
        }
        bytes
    }

    fn serve_fairly(&mut self, now: Seconds, step: Seconds, mut left: Bytes) -> Bytes {
        let waiting = self.flows.iter().enumerate().filter(|(_, flow)| flow.sent > flow.served);
        let mut hungry = Vec::from_iter(waiting.map(|(index, _)| index));
        while !hungry.is_empty() && left >= CRUMB {
            let mut flows = vec![0.0; self.caps.len()];
            hungry.iter().for_each(|flow| flows[self.flows[*flow].job] += 1.0);
            let share = left / hungry.len() as f64;
            let room = |job: usize| (self.caps[job] * step - self.served[job]) / flows[job];
            let shares = Vec::from_iter((0..flows.len()).map(|job| share.min(room(job))));
            hungry.retain(|&flow| {
                let taken = self.take(now, step, flow, shares[self.flows[flow].job]);
                left -= taken;
                taken >= share * (1.0 - 1e-9)
            });
        }
        left
    }

    fn serve_in_order(&mut self, now: Seconds, step: Seconds, mut left: Bytes) -> Bytes {
        let mut index = 0;
        while let Some(&(flow, bytes)) = self.queue.get(index).filter(|_| left >= CRUMB) {
            let taken = self.take(now, step, flow, bytes.min(left));
            left -= taken;
            self.queue[index].1 -= taken;
            if self.queue[index].1 < CRUMB * 1e-3 {
                self.queue.remove(index);
            } else {
                index += 1;
            }
        }
        left
    }
}
