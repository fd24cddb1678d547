//! Finds how far the jobs that slow others' small calls must be slowed themselves.
//!
//! Latency falls off steeply as a queue stops being full, and then hardly at all. So a brake begins lightly,
//! is tightened for as long as that helps, and is eased again while the victims are well. Easing may put them back
//! where they began until it has been noticed, so it is tried only once the culprits have lost as much.
//!
//! Its strength is what it takes from the culprits over what it leaves them. In a simple queue, the time
//! that a call waits is inversely proportional to that.

use ebbtide_core::Seconds;
use ebbtide_wire::Resource;

use crate::diagnosis::{Culprits, Harm};

/// Calls may take this many times as long as normal. Below the second number the brake is eased.
const TOLERATED: f64 = 1.5;
const COMFORTABLE: f64 = 1.25;
/// Victims that lose less than this share of one job's time are not worth a brake.
const LEAST_LOSS: f64 = 0.05;
/// For bytes, which fill a link evenly, and for calls, which come to a server at random.
const FIRST_STRENGTH: [f64; 2] = [0.11, 1.5];
/// A weaker brake is taken off. The strongest leaves a tenth.
const WEAKEST: f64 = 0.04;
const STRONGEST: f64 = 9.0;
const TIGHTENED_BY: std::ops::Range<f64> = 1.25..2.5;
const EASED_BY: f64 = 1.25;
/// The price of the next easing is multiplied by the first after one that went well, and else by the second.
const PRICED_BY: [f64; 2] = [0.5, 4.0];
/// A step has helped if it has left this share of the victims' loss. After so many that have not, the brake
/// goes back to the last that did.
const HELPED: f64 = 0.8;
const MOST_FRUITLESS: u32 = 3;
/// The culprits' own rate is measured for this long.
const MEASURED_FOR: Seconds = Seconds(0.7);
/// Reports cover a second and come at any time in the next, so only these show a step's full effect.
const SETTLES_IN: Seconds = Seconds(1.9);
/// People pause between commands, so the brake stays for this long with nobody to protect.
const LINGERS_FOR: Seconds = Seconds(4.0);

/// Why a brake has come off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    HarmEnded,
    DidNotHelp,
}

pub struct Brake {
    pub culprits: Culprits,
    /// What they reach unbraked, once that is known, and what they use now.
    full: Option<f64>,
    used: f64,
    strength: f64,
    /// The last strength that helped, the slowdown under it, and how many steps have followed.
    best: (f64, f64, u32),
    /// The slowdown that brought it on.
    unbraked: f64,
    /// The slowdown that is put up with. It is raised where braking has been seen not to do better.
    aim: f64,
    /// What the victims lose by an easing that goes wrong, and what the culprits must lose before the next.
    risk: Seconds,
    price: Seconds,
    changed_at: Seconds,
    /// When it was last seen to be needed.
    needed_at: Seconds,
    has_bound: bool,
}

impl Harm {
    fn slowdown(self) -> f64 {
        self.time / self.at_rest
    }

    pub(super) fn is_worth_a_brake(self) -> bool {
        self.slowdown() > TOLERATED && (self.time - self.at_rest).0 >= LEAST_LOSS
    }
}

impl Brake {
    pub fn new(now: Seconds, culprits: Culprits, harm: Harm) -> Self {
        let risk = SETTLES_IN * (harm.time - harm.at_rest).0;
        Self {
            risk,
            price: risk,
            strength: FIRST_STRENGTH[culprits.resource as usize],
            culprits,
            full: None,
            used: 0.0,
            best: (0.0, harm.slowdown(), 0),
            unbraked: harm.slowdown(),
            aim: TOLERATED,
            changed_at: now,
            needed_at: now,
            has_bound: false,
        }
    }

    pub fn resource(&self) -> Resource {
        self.culprits.resource
    }

    /// None while the culprits are still being measured.
    pub fn rate(&self) -> Option<f64> {
        self.full.map(|full| full / (1.0 + self.strength))
    }

    /// Takes what the culprits use together, and whether the brake is holding them up.
    pub fn measure(&mut self, now: Seconds, elapsed: Seconds, used: f64, is_pressed: bool) {
        let weight = if self.used == 0.0 { 1.0 } else { (elapsed / MEASURED_FOR * 2.0).min(1.0) };
        self.used += (used - self.used) * weight;
        self.has_bound |= is_pressed;
        if self.full.is_none() && now - self.changed_at >= MEASURED_FOR && self.used > 0.0 {
            (self.full, self.changed_at) = (Some(self.used.min(self.culprits.most)), now);
        }
    }

    /// To be called with each second's harm to all the others.
    pub fn adjust(&mut self, now: Seconds, harm: Harm) -> Result<(), Release> {
        // Calls that are quick under the brake take little time, and would take much without it.
        let has_victims = harm.time.0 * self.unbraked >= LEAST_LOSS / 10.0;
        if has_victims
            && (self.has_bound
                || (self.full.is_some() && self.used > 0.0 && harm.is_worth_a_brake()))
        {
            self.needed_at = now;
        }
        let Some(full) = self.full.filter(|_| now - self.needed_at <= LINGERS_FOR) else {
            return (now - self.needed_at <= LINGERS_FOR).then_some(()).ok_or(Release::HarmEnded);
        };
        if !has_victims || now - self.changed_at < SETTLES_IN {
            return Ok(());
        }
        let (slowdown, has_bound) = (harm.slowdown(), std::mem::take(&mut self.has_bound));
        let was_eased = self.strength < self.best.0;
        if slowdown <= self.aim || !harm.is_worth_a_brake() {
            self.price = self.price * if was_eased { PRICED_BY[0] } else { 1.0 };
            self.best = (self.strength, slowdown, 0);
            let is_paid =
                (now - self.changed_at) * (self.strength / (1.0 + self.strength)) >= self.price;
            if is_paid
                && slowdown - 1.0 < (self.aim - 1.0) * (COMFORTABLE - 1.0) / (TOLERATED - 1.0)
            {
                (self.strength, self.changed_at) = (self.strength / EASED_BY, now);
            }
            return (self.strength >= WEAKEST).then_some(()).ok_or(Release::HarmEnded);
        }
        self.risk = self.risk.max(SETTLES_IN * (harm.time - harm.at_rest).0);
        if was_eased {
            self.price = self.price.max(self.risk) * PRICED_BY[1];
            (self.strength, self.changed_at) = (self.best.0, now);
            return Ok(());
        }
        if slowdown - 1.0 < (self.best.1 - 1.0) * HELPED || self.best.1 <= self.aim {
            self.best = (self.strength, slowdown, 0);
        } else {
            self.best.2 += 1;
        }
        self.changed_at = now;
        if self.best.2 >= MOST_FRUITLESS || (self.strength >= STRONGEST && self.best.2 > 0) {
            return self.give_up(slowdown);
        }
        if has_bound {
            let factor =
                ((slowdown - 1.0) / (self.aim - 1.0)).clamp(TIGHTENED_BY.start, TIGHTENED_BY.end);
            self.strength = (self.strength * factor).min(STRONGEST);
        } else {
            self.full = Some(full.min(self.used).max(full / TIGHTENED_BY.end));
        }
        Ok(())
    }

    /// Goes back to the last strength that helped. The slowdown that is left has another cause.
    fn give_up(&mut self, slowdown: f64) -> Result<(), Release> {
        (self.strength, self.aim) = (self.best.0, 1.0 + (slowdown.max(self.best.1) - 1.0) / HELPED);
        self.best.2 = 0;
        (self.strength >= WEAKEST).then_some(()).ok_or(Release::DidNotHelp)
    }
}
