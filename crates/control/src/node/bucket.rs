//! Turns a phase's rate into budget at its gate.

use ebbtide_core::{Rate, Seconds};

use super::meter::GateState;

/// Unused budget is kept for this long.
const BURST_CREDIT: Seconds = Seconds(0.02);

/// A change to a gate's budget, which threads are spending meanwhile.
#[derive(Clone, Copy, Debug, Default)]
pub enum Refill {
    #[default]
    Leave,
    Set(i64),
    Add {
        earned: i64,
        most: i64,
    },
}

impl Refill {
    pub fn applied_to(self, budget: i64) -> Option<i64> {
        match self {
            Self::Leave => None,
            Self::Set(budget) => Some(budget),
            Self::Add { earned, most } => Some(budget.saturating_add(earned).min(most)),
        }
    }
}

#[derive(Default)]
pub struct TokenBucket {
    limit: Option<Rate>,
}

impl TokenBucket {
    pub fn state(&self) -> GateState {
        match self.limit {
            None => GateState::Open,
            Some(Rate::ZERO) => GateState::Paused,
            Some(_) => GateState::Limited,
        }
    }

    /// `allowance` is what the burst may still move whatever its limit.
    pub fn set(
        &mut self,
        elapsed: Seconds,
        limit: Option<Rate>,
        allowance: u64,
        in_phase: bool,
    ) -> Refill {
        let (before, allowance) = (std::mem::replace(&mut self.limit, limit), allowance as i64);
        match (before.filter(|_| in_phase), limit) {
            (_, None) => Refill::Leave,
            (None, Some(_)) => Refill::Set(allowance),
            (Some(earned_at), Some(rate)) => Refill::Add {
                earned: (earned_at * elapsed).0 as i64,
                most: allowance.max((rate * BURST_CREDIT).0 as i64),
            },
        }
    }
}
