//! Shares a rate out so that what one does not use goes to the others.

/// On a rate. `want` may be infinite.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub weight: f64,
    pub want: f64,
}

/// What each unit of weight may have, so that all together use no more than `rate`. Those that want less
/// than that take only what they want. If all do, it is what the greediest could rise to.
pub fn level(rate: f64, claims: impl Iterator<Item = Claim>) -> f64 {
    let mut claims = Vec::from_iter(claims);
    claims.sort_by(|a, b| (a.want / a.weight).total_cmp(&(b.want / b.weight)));
    let (mut left, mut weight) = (rate, claims.iter().map(|it| it.weight).sum::<f64>());
    let Some((_, modest)) = claims.split_last() else { return rate };
    for claim in modest {
        if claim.want > left / weight * claim.weight {
            break;
        }
        (left, weight) = (left - claim.want, weight - claim.weight);
    }
    left / weight
}

/// What each of so many may start on, before it has said what it wants. It changes in steps, so that one more
/// does not change it for all the others.
pub fn first_part(rate: f64, count: usize) -> f64 {
    rate / count.max(1).next_power_of_two() as f64
}
