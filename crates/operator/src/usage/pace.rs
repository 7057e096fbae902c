//! Spreads the requests of a round over time. All at once, they would take every thread, and an edit would wait behind them.

use std::time::Duration;

/// About half of this is processor time.
const TIME_PER_CLAIM: Duration = Duration::from_micros(200);
/// Requests start in small groups, since waking the process for each would cost more.
const STEP_MILLIS: u32 = 8;

pub(super) struct Pace {
    per_claim: Duration,
    next: Duration,
}

impl Pace {
    /// The last third of the interval is left for requests that time out.
    pub fn new(claims: usize, interval: Duration) -> Self {
        let share = (interval / 3 * 2).checked_div(claims.try_into().unwrap_or(u32::MAX));
        Self { per_claim: TIME_PER_CLAIM.min(share.unwrap_or_default()), next: Duration::ZERO }
    }

    /// How long after the round's start the next request is due. That is the same in each round, so a claim is sampled
    /// as often as without it.
    pub fn delay(&mut self, claims: usize) -> Duration {
        let due = self.next;
        self.next += self.per_claim * claims.try_into().unwrap_or(u32::MAX);
        Duration::new(due.as_secs(), due.subsec_millis() / STEP_MILLIS * STEP_MILLIS * 1_000_000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_nodes_are_asked_at_once_and_any_number_within_two_thirds_of_the_interval() {
        let last_start = |nodes: usize, seconds| {
            let mut pace = Pace::new(nodes * 20, Duration::from_secs(seconds));
            (0..nodes).map(|_| pace.delay(20).as_millis()).max()
        };
        let starts = [(0, 30), (2, 30), (500, 30), (5000, 30), (5000, 120), (20_000, 30), (5000, 3)];
        assert_eq!(
            starts.map(|(nodes, seconds)| last_start(nodes, seconds)),
            [None, Some(0), Some(1992), Some(19_992), Some(19_992), Some(19_992), Some(1992)]
        );
    }
}
