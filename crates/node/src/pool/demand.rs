//! How many spares of each shape there should be. No I/O.
//!
//! A few always follow the latest creates. Beyond those, a shape gets as many as its largest burst of the last
//! minute took. A shape that has been asked for only once gets none.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::Instant;

/// A burst is the sandboxes that were made within this time, and are all alive at once.
const BURST: Duration = Duration::from_secs(1);
const BURST_MEMORY: Duration = Duration::from_secs(60);
const MOST_SHAPES: usize = 64;

/// A sandbox counts as alive until this is dropped.
pub struct Alive {
    _token: Arc<()>,
}

struct History<S> {
    shape: S,
    is_repeated: bool,
    /// The creates of the burst that is under way.
    creates: VecDeque<(Instant, Weak<()>)>,
    /// The size of each burst that no later one has reached. So the oldest is the largest.
    bursts: VecDeque<(Instant, usize)>,
}

impl<S> History<S> {
    fn new(shape: S) -> Self {
        Self { shape, is_repeated: false, creates: VecDeque::new(), bursts: VecDeque::new() }
    }

    fn add_create(&mut self, alive: &Alive, now: Instant, most: usize) {
        self.creates.retain(|(at, sandbox)| now - *at < BURST && sandbox.strong_count() > 0);
        self.creates.push_back((now, Arc::downgrade(&alive._token)));
        if self.creates.len() > most {
            self.creates.pop_front();
        }
        let size = self.creates.len();
        self.bursts.retain(|(at, earlier)| *earlier > size && now - *at < BURST_MEMORY);
        self.bursts.push_back((now, size));
    }

    fn largest_burst(&self, now: Instant) -> usize {
        match self.bursts.iter().find(|(at, _)| now - *at < BURST_MEMORY) {
            Some((_, size)) if self.is_repeated => *size,
            _ => 0,
        }
    }
}

pub struct Demand<S> {
    /// How many spares there are at rest.
    usual: usize,
    most: usize,
    /// The shapes of the latest creates, oldest first. There are `usual` at most.
    latest: VecDeque<S>,
    /// The shape that was asked for last is the last.
    histories: VecDeque<History<S>>,
}

impl<S: Clone + PartialEq> Demand<S> {
    /// Until there are creates to go by, it wants spares of the `expected` shape.
    pub fn new(usual: usize, most: usize, expected: Option<S>) -> Self {
        let mut demand = Self { usual, most, latest: VecDeque::new(), histories: VecDeque::new() };
        if let Some(shape) = expected {
            demand.latest.resize(usual, shape.clone());
            demand.histories.push_back(History { is_repeated: true, ..History::new(shape) });
        }
        demand
    }

    pub fn most(&self) -> usize {
        self.most
    }

    pub fn note_create(&mut self, shape: S, now: Instant) -> Alive {
        let known = self.histories.iter().position(|history| history.shape == shape);
        let mut history = match known.and_then(|index| self.histories.remove(index)) {
            Some(mut history) => {
                if !history.is_repeated {
                    // Its first create counts now.
                    self.latest.push_back(shape.clone());
                    history.is_repeated = true;
                }
                self.latest.push_back(shape);
                history
            }
            None => History::new(shape),
        };
        let alive = Alive { _token: Arc::new(()) };
        history.add_create(&alive, now, self.most);
        self.histories.push_back(history);
        self.latest.drain(..self.latest.len().saturating_sub(self.usual));
        self.histories.drain(..self.histories.len().saturating_sub(MOST_SHAPES));
        alive
    }

    pub fn forget(&mut self, shape: &S) {
        self.latest.retain(|other| other != shape);
        self.histories.retain(|history| history.shape != *shape);
    }

    pub fn forget_bursts(&mut self) {
        for history in &mut self.histories {
            history.creates.clear();
            history.bursts.clear();
        }
    }

    /// How many spares of each shape are wanted. If the bursts need more than the most, they share equally.
    pub fn targets(&self, now: Instant) -> Vec<(&S, usize)> {
        let mut targets: Vec<(&S, usize)> = Vec::new();
        let mut bursts = Vec::new();
        for history in self.histories.iter().rev() {
            targets.push((&history.shape, 0));
            bursts.push(history.largest_burst(now));
        }
        for shape in &self.latest {
            match targets.iter_mut().find(|(other, _)| *other == shape) {
                Some((_, count)) => *count += 1,
                None => targets.push((shape, 1)),
            }
        }
        let mut room = self.most.saturating_sub(self.latest.len());
        for level in 1..=bursts.iter().copied().max().unwrap_or(0) {
            for ((_, count), burst) in targets.iter_mut().zip(&bursts) {
                if room > 0 && *count < level && level <= *burst {
                    *count += 1;
                    room -= 1;
                }
            }
        }
        targets.retain(|(_, count)| *count > 0);
        targets
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn burst(demand: &mut Demand<char>, shape: char, count: usize, at: Instant) -> Vec<Alive> {
        (0..count).map(|_| demand.note_create(shape, at)).collect()
    }

    #[test]
    fn a_burst_is_remembered_for_a_minute_and_then_only_the_usual_few_are_wanted() {
        let (mut demand, start) = (Demand::new(4, 256, Some('a')), Instant::now());
        assert_eq!(demand.targets(start), [(&'a', 4)]);
        burst(&mut demand, 'b', 100, start);
        burst(&mut demand, 'b', 30, start + BURST_MEMORY / 2);
        assert_eq!(demand.targets(start + BURST_MEMORY / 2), [(&'b', 100)]);
        assert_eq!(demand.targets(start + BURST_MEMORY), [(&'b', 30)]);
        assert_eq!(demand.targets(start + 2 * BURST_MEMORY), [(&'b', 4)]);
    }

    #[test]
    fn sandboxes_that_are_not_alive_together_or_come_slowly_are_no_burst() {
        let (mut demand, start) = (Demand::new(4, 256, None), Instant::now());
        for _ in 0..100 {
            demand.note_create('a', start);
        }
        let _slow: Vec<_> = (0..20).map(|second| demand.note_create('a', start + second * BURST)).collect();
        assert_eq!(demand.targets(start + 20 * BURST), [(&'a', 4)]);
    }

    #[test]
    fn a_shape_gets_spares_from_its_second_create_until_it_is_forgotten() {
        let (mut demand, now) = (Demand::new(4, 4, Some('a')), Instant::now());
        demand.note_create('b', now);
        assert_eq!(demand.targets(now), [(&'a', 4)]);
        demand.note_create('b', now);
        assert_eq!(demand.targets(now), [(&'b', 2), (&'a', 2)]);
        demand.forget(&'b');
        assert_eq!(demand.targets(now), [(&'a', 2)]);
    }

    #[test]
    fn a_large_burst_leaves_room_for_the_others_and_never_passes_the_bound() {
        let (mut demand, now) = (Demand::new(4, 100, None), Instant::now());
        burst(&mut demand, 'a', 10, now);
        burst(&mut demand, 'b', 80, now);
        burst(&mut demand, 'c', 5000, now);
        assert_eq!(demand.targets(now), [(&'c', 45), (&'b', 45), (&'a', 10)]);
        demand.forget_bursts();
        assert_eq!(demand.targets(now), [(&'c', 4)]);
    }
}
