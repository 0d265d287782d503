//! One model's slots at one gateway: which requests start, wait or are refused.
//!
//! After any input, call [`Admission::poll`] until it returns `None`, and again at [`Admission::poll_at`].

mod line;
mod prefill;
mod running;
mod standing;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use self::line::Line;
use self::prefill::Prefill;
use self::running::Running;
pub use self::standing::Standing;
use super::outlier::{Action, Attempt, Pulse};
use super::pool::{Allowance, Pool};
use super::queue::{Excess, FairQueue, Request, Sender, Ticket, Yielding};
use super::route::{Choice, Preference, Replica, Speed};
use super::wait::{Forecast, GenerationTimes, Upcoming};
use crate::stats::load::{ModelLoad, Observation};
use crate::stats::mean::RecentMean;
use crate::stats::targets::Targets;
use crate::stats::{Id, Seconds};

/// Between two snapshots. That is over a thousand a second, and more would teach nothing more.
const MOST_OBSERVATIONS: usize = 16;
/// What a slot is taken to yield until that has been measured.
const USUAL_TOKENS_PER_SECOND: f64 = 100.0;
/// A request that has queued for this share of its target is taken to be late.
const QUEUED_SHARE: f64 = 0.7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct QueueLimits {
    /// Across all gateways.
    pub length: u32,
    /// At this gateway.
    pub bytes: u64,
    /// A request that has waited from the first of these to the second lets its key's younger ones go first,
    /// so that an overload makes a few late and not all.
    pub yields: Option<(Seconds, Seconds)>,
}

impl QueueLimits {
    /// The rest of a target is left for the engine, and half of `max_wait` for the late to get their turn.
    pub fn yielding(targets: Targets, max_wait: Seconds) -> Option<(Seconds, Seconds)> {
        targets.ttft.or(targets.latency).map(|target| (QUEUED_SHARE * target, max_wait / 2.0))
    }
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Start {
        ticket: Ticket,
        replica: Id,
    },
    /// The queue is full, and this request had the weakest claim.
    Shed(Ticket),
    /// The one replica that could take this request has closed, or none with a free slot holds its adapter.
    Stranded(Ticket),
}

/// How a request that held a slot ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ending {
    pub tokens: u64,
    pub output: u64,
    /// Only a whole generation says how long generations take.
    pub generated: bool,
    pub attempt: Attempt,
}

#[derive(Debug)]
struct Peer {
    load: ModelLoad,
    /// A slot that is left to a gateway which cannot reach its replica would stay empty.
    reaches_all: bool,
}

#[derive(Debug)]
pub struct Admission {
    pub limits: QueueLimits,
    /// Stands in for the mean generation time until a gateway has measured one.
    pub remembered_generation: Option<Seconds>,
    /// This gateway's, among those of `peers`.
    boot: u64,
    pool: Pool,
    prefill: Prefill,
    upcoming: Vec<Upcoming>,
    queue: FairQueue,
    line: Line,
    running: FxHashMap<Ticket, Running>,
    peers: BTreeMap<u64, Peer>,
    times: GenerationTimes,
    /// Of each generation, prompt included.
    tokens: RecentMean,
    /// Between arrivals, and the last of them.
    gaps: (RecentMean, Seconds),
    observations: Vec<Observation>,
    /// The fleet-wide length is enforced once for each arrival: if every gateway shed the whole
    /// excess that it saw, together they would shed too much.
    may_shed_one: bool,
    poll_at: Option<Seconds>,
    forecast: Option<(Seconds, Forecast)>,
}

impl Admission {
    pub fn new(limits: QueueLimits, boot: u64) -> Self {
        Self {
            limits,
            boot,
            remembered_generation: None,
            pool: Pool::default(),
            prefill: Prefill::default(),
            upcoming: Vec::new(),
            queue: FairQueue::default(),
            line: Line::default(),
            running: FxHashMap::default(),
            peers: BTreeMap::new(),
            times: GenerationTimes::default(),
            tokens: RecentMean::default(),
            gaps: (RecentMean::default(), f64::NAN),
            observations: Vec::new(),
            may_shed_one: false,
            poll_at: None,
            forecast: None,
        }
    }

    pub fn set_max_wait(&mut self, max_wait: Seconds) {
        self.line.max_wait = Some(max_wait);
    }

    pub fn set_replicas(&mut self, known: impl Iterator<Item = (Id, Allowance)>, upcoming: Vec<Upcoming>) {
        let mut known: Vec<_> = known.collect();
        self.prefill.adopt(&mut known);
        self.pool.replace(
            known.into_iter(),
            self.running.values().map(|running| (&running.placement.replica, running.share())),
        );
        for peer in self.peers.values_mut() {
            let [decodes, prefills] =
                [&mut self.pool, &mut self.prefill.pool].map(|pool| pool.hear(None, Some(&peer.load), 0.0));
            peer.reaches_all = decodes && prefills;
        }
        (self.upcoming, self.forecast) = (upcoming, None);
        self.share_queue();
    }

    pub fn set_peer(&mut self, boot: u64, mut load: Option<ModelLoad>, now: Seconds) {
        let before = self.peers.remove(&boot);
        let sent = load.as_mut().map(|load| std::mem::take(&mut load.sent)).unwrap_or_default();
        let (rank, mut reaches_all) = (self.peers.range(..self.boot).count(), true);
        for pool in [&mut self.pool, &mut self.prefill.pool] {
            reaches_all &= pool.hear(before.as_ref().map(|peer| &peer.load), load.as_ref(), now);
            sent.iter().for_each(|sent| pool.overhear(sent));
            pool.turf.rank = rank + usize::from(load.is_some() && boot < self.boot);
            pool.turf.peers = self.peers.len() + usize::from(load.is_some());
        }
        self.peers.extend(load.map(|load| (boot, Peer { load, reaches_all })));
        self.share_queue();
    }

    fn share_queue(&mut self) {
        self.queue.set_remote(
            self.peers.values().filter(|peer| peer.reaches_all).flat_map(|peer| &peer.load.flows),
        );
    }

    pub fn arrive(&mut self, request: Request) {
        self.note_arrival(request.arrived);
        self.queue.push(request);
        self.may_shed_one = true;
    }

    /// As [`Self::arrive`], but a request that has nobody to wait for skips the queue. Returns its replica if it starts.
    pub fn enter(&mut self, request: Request, now: Seconds) -> Option<Id> {
        let is_first = self.queue.total_len() + self.line.count() == 0 && request.fits_any_replica();
        if !is_first || self.pool.room(&request, now).0.min(self.prefill.room(&request)) == 0 {
            self.arrive(request);
            return None;
        }
        self.note_arrival(request.arrived);
        let (request, choice) = self.line.join(request, &self.pool.view(0, now))?;
        Some(self.start(request, choice?, now))
    }

    fn note_arrival(&mut self, at: Seconds) {
        let gap = at - self.gaps.1;
        if gap >= 0.0 {
            self.gaps.0.record(gap, at);
        }
        self.gaps.1 = self.gaps.1.max(at);
    }

    pub fn first_token(&mut self, ticket: Ticket, now: Seconds) {
        self.end_prefill(ticket, Attempt::Served, now);
        if let Some(running) = self.running.get_mut(&ticket) {
            running.first_token(&mut self.pool, now);
        }
    }

    /// The replica that is to read the prompt of a request that has started, if that is not the one that answers.
    pub fn prefill_of(&self, ticket: Ticket) -> Option<&Id> {
        self.prefill.replica_of(ticket)
    }

    pub fn end_prefill(&mut self, ticket: Ticket, attempt: Attempt, now: Seconds) {
        if self.prefill_of(ticket).is_some() {
            let seen = self.prefill.end(ticket, attempt, now);
            self.keep(seen);
            self.running
                .get_mut(&ticket)
                .into_iter()
                .for_each(|running| running.begin_again(&mut self.pool, now));
        }
    }

    fn keep(&mut self, seen: Option<Observation>) {
        self.observations.extend(seen.filter(|_| self.observations.len() < MOST_OBSERVATIONS));
    }

    /// Takes a request out, whether it waits or runs.
    pub fn leave(&mut self, sender: &Sender, ticket: Ticket, ending: Ending, now: Seconds) {
        let Some(running) = self.running.remove(&ticket) else {
            match self.line.remove(ticket) {
                Some(request) => self.queue.settle(&request, 0),
                None => _ = self.queue.remove(sender, ticket),
            }
            return;
        };
        self.prefill.end(ticket, Attempt::Abandoned, now);
        let (held, seen) = (now - running.since, running.end(&mut self.pool, ending, now));
        self.keep(seen);
        let mut used = ending.tokens;
        if ending.generated {
            self.times.record(held, now);
            self.tokens.record(used as f64, now);
        } else {
            // A token count or a refused request yields no tokens, but keeps others from making theirs.
            let rate = self
                .tokens
                .value()
                .zip(self.times.recent().value())
                .map(|(tokens, time)| tokens / time.max(1e-6));
            used = used.max((held * rate.unwrap_or(USUAL_TOKENS_PER_SECOND)) as u64).max(1);
        }
        self.queue.settle(&running.request, used);
    }

    pub fn poll(&mut self, now: Seconds) -> Option<Effect> {
        self.poll_with(now, |_| None)
    }

    /// `rule` may name the replica of a request that starts. Only a simulation routes by another's rule.
    pub fn poll_with(
        &mut self,
        now: Seconds,
        mut rule: impl FnMut(&Request) -> Option<Id>,
    ) -> Option<Effect> {
        (self.poll_at, self.line.look_at) = (None, None);
        if self.queue.local_len() + self.line.count() == 0 {
            return None;
        }
        self.set_time(now);
        loop {
            let released = self.line.release(&self.pool.view(self.queue.total_len(), now));
            let next = match released {
                Some((request, choice)) => Some((request, Some(choice))),
                None => {
                    let Some(mut request) = self.next_in_queue(now) else { break };
                    request.preference = rule(&request).map_or(request.preference, Preference::Only);
                    self.line.join(request, &self.pool.view(self.queue.total_len(), now))
                }
            };
            if let Some((request, choice)) = next {
                let ticket = request.ticket;
                let Some(choice) = choice else {
                    self.queue.settle(&request, 0);
                    return Some(Effect::Stranded(ticket));
                };
                return Some(Effect::Start { ticket, replica: self.start(request, choice, now) });
            }
        }
        let arrived = std::mem::take(&mut self.may_shed_one);
        let excess = if self.queue.bytes() > self.limits.bytes {
            Excess::Bytes
        } else if self.queue.local_len() > self.limits.length {
            Excess::LocalLength
        } else if arrived && self.queue.total_len() > self.limits.length {
            Excess::TotalLength
        } else {
            return None;
        };
        self.queue.shed(excess).map(|request| Effect::Shed(request.ticket))
    }

    fn next_in_queue(&mut self, now: Seconds) -> Option<Request> {
        self.queue.pop(|next| {
            let ready;
            (ready, self.poll_at) = self.pool.room(next, now);
            ready.min(self.pool.free_slots().min(self.prefill.room(next)).saturating_sub(self.line.count()))
        })
    }

    fn start(&mut self, request: Request, chosen: Choice, now: Seconds) -> Id {
        let half = self.pool.half(chosen);
        let waited = half.and_then(|half| self.prefill.start(&request, half, chosen.to_read, now));
        let chosen = Choice { to_read: waited.map_or(chosen.to_read, |_| 0), ..chosen };
        let mut running = Running::start(&mut self.pool, request, chosen, now);
        running.waited = waited.unwrap_or(running.waited);
        let replica = running.placement.replica.clone();
        self.running.insert(running.request.ticket, running);
        replica
    }

    /// When time alone could let a request start.
    pub fn poll_at(&self) -> Option<Seconds> {
        self.poll_at.into_iter().chain(self.line.look_at).reduce(f64::min)
    }

    fn set_time(&mut self, now: Seconds) {
        self.queue.yielding =
            Yielding(self.limits.yields.map_or(0.0..0.0, |(from, until)| now - until..now - from));
    }

    /// See [`super::outlier::review`].
    pub fn review(&mut self, pulse: impl Fn(&Id) -> Pulse, now: Seconds) -> Vec<(Id, Action)> {
        let mut actions = self.pool.review(&pulse, now);
        actions.extend(self.prefill.pool.review(pulse, now));
        actions
    }

    pub fn speed(&self) -> &Speed {
        &self.pool.speed
    }

    /// What the decode pool and the prefill pool are each likely to read of `prompt`.
    pub fn to_read(&self, prompt: u64) -> [u64; 2] {
        let is_split = self.prefill.pool.slots() > 0;
        [self.pool.speed.to_read(prompt), if is_split { self.prefill.pool.speed.to_read(prompt) } else { 0 }]
    }

    pub fn slots(&self) -> u32 {
        self.pool.slots()
    }

    pub fn replica(&self, id: &str) -> Option<&Replica> {
        self.pool.get(id).or_else(|| self.prefill.pool.get(id))
    }

    pub fn has_slot(&self, ticket: Ticket) -> bool {
        self.running.contains_key(&ticket) || self.line.holds(ticket)
    }

    /// Of the gateways that hear each other, one is.
    pub fn is_first_gateway(&self) -> bool {
        self.pool.turf.rank == 0
    }

    /// Queued and processing at this gateway.
    pub fn local_counts(&self) -> (u32, u32) {
        (self.queue.local_len(), self.running.len() as u32 + self.line.count())
    }

    /// Queued and processing at all gateways.
    pub fn total_counts(&self) -> (u32, u32) {
        self.peers
            .values()
            .fold(self.local_counts(), |sum, peer| (sum.0 + peer.load.queued, sum.1 + peer.load.processing))
    }

    pub fn mean_generation(&self) -> Option<Seconds> {
        let pooled = self
            .peers
            .values()
            .map(|peer| peer.load.generation)
            .fold(self.times.recent(), RecentMean::pooled);
        pooled.value().or(self.remembered_generation)
    }

    /// Those since the last call.
    pub fn observations(&mut self) -> impl Iterator<Item = Observation> {
        self.observations.drain(..)
    }

    /// The part of this gateway's next report that admission knows.
    pub fn load(&mut self) -> ModelLoad {
        let (queued, processing) = self.local_counts();
        let (mut replicas, mut sent) = (self.pool.reports(), self.pool.sent_prompts());
        replicas.append(&mut self.prefill.pool.reports());
        replicas.sort_by(|a, b| a.id.cmp(&b.id));
        sent.append(&mut self.prefill.pool.sent_prompts());
        ModelLoad {
            queued,
            processing,
            generation: self.times.recent(),
            replicas,
            flows: self.queue.flows(),
            sent,
            ..ModelLoad::default()
        }
    }
}

#[cfg(test)]
mod tests;
