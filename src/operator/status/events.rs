//! Kubernetes events: one for each change of state that a new status shows.

use kube::Resource;
use kube::runtime::events::{Event, EventType, Recorder};

use crate::api::model::ModelDeployment;
use crate::api::status::ModelStatus;
use crate::decide::divergence::Status;
use crate::decide::phase::State;

/// The API server's limit, in bytes.
const LONGEST_NOTE: usize = 1024;

/// In the background, since an event is never worth waiting for.
pub fn publish(recorder: &Recorder, model: &ModelDeployment, events: Vec<Event>) {
    let (recorder, model) = (recorder.clone(), model.object_ref(&()));
    tokio::spawn(async move {
        for event in events {
            if let Err(error) = recorder.publish(&event, &model).await {
                tracing::debug!(model = model.name, "recording an event: {error}");
            }
        }
    });
}

/// The recorder folds events with the same reason and action into one that keeps the first note, so
/// the action holds what tells two apart.
fn event(is_warning: bool, reason: &str, note: &str) -> Event {
    Event {
        type_: if is_warning { EventType::Warning } else { EventType::Normal },
        reason: reason.into(),
        note: Some(note[..note.floor_char_boundary(LONGEST_NOTE)].into()),
        action: format!("Reconcile-{}", crate::api::marks::short_hash(note.as_bytes())),
        secondary: None,
    }
}

/// It tells of no trouble, and of no decision.
pub fn is_routine(event: &Event) -> bool {
    event.type_ == EventType::Normal && !["Scaled", "Advised"].contains(&&*event.reason)
}

pub fn changes(before: &ModelStatus, after: &ModelStatus) -> Vec<Event> {
    let mut events = Vec::new();
    for entry in after.scaling_history.iter().filter(|entry| !before.scaling_history.contains(entry)) {
        let reason =
            if after.advised_replicas.is_some() && entry.pool.is_none() { "Advised" } else { "Scaled" };
        let pool = entry.pool.as_ref().map(|pool| format!("{pool} ")).unwrap_or_default();
        events.push(event(
            false,
            reason,
            &format!("From {} to {} {pool}replicas. {}", entry.from, entry.to, entry.reason),
        ));
    }
    if let (Some(old), Some(new)) = (&before.revision, &after.revision)
        && old != new
        && after.rollback.is_none()
    {
        events.push(event(false, "NewRevision", &format!("Revision {new} replaces {old}.")));
    }
    if let Some(known) =
        after.verification.as_ref().filter(|known| before.verification.as_ref() != Some(known))
    {
        let reason = if known.result == Status::Passed { "Verified" } else { "VerificationSkipped" };
        let is_news = known.result != Status::Failed && before.stable_revision() != Some(&known.revision);
        events.extend(
            is_news.then(|| event(false, reason, &format!("Revision {}: {}", known.revision, known.message))),
        );
    }
    if let Some((old, new)) = before.canary.as_ref().zip(after.canary.as_ref())
        && old.revision == new.revision
        && old.step + 1 == new.step
    {
        let (is_untried, next) = (new.untried > old.untried, new.percent);
        let how = if is_untried { "ended with too few requests to compare" } else { "has ended" };
        events.push(event(
            is_untried,
            "CanaryStep",
            &format!("Step {} {how}; revision {} now gets {next}%.", old.step, new.revision),
        ));
    }
    if let Some(rolled_back) = after.condition("RolledBack").filter(|_| before.rollback != after.rollback) {
        events.push(event(true, "RolledBack", &rolled_back.message));
    }
    let [old, new] = [before, after].map(|status| status.weights.as_ref()?.cache_problem.as_ref());
    events.extend(new.filter(|_| old != new).map(|problem| event(true, "CacheUnusable", problem)));
    let mut has_served = before.ready_replicas > 0 && before.served_revision == after.served_revision;
    for backend in &after.backends {
        let is_known =
            before.backends.iter().any(|old| old.name() == backend.name() && old.reason == backend.reason);
        // Of the replicas that simply come up, the first is news enough.
        let was_troubled =
            before.backends.iter().any(|old| old.name() == backend.name() && old.state < State::Starting);
        let is_routine =
            backend.state == State::Serving && !was_troubled && std::mem::replace(&mut has_served, true);
        if !is_known && !is_routine && backend.state != State::Starting && backend.state != State::Terminating
        {
            let is_warning = matches!(backend.state, State::Pending | State::Unwell | State::Failed);
            events.push(event(
                is_warning,
                &backend.reason,
                &format!("{}: {}", backend.name(), backend.message),
            ));
        }
    }
    // What keeps pods from being created belongs to no backend, and neither do the spec's faults.
    let troubles = after.conditions.iter().filter(|now| {
        now.type_ == "Degraded" && now.status == "True" && now.reason != "RolledBack"
            || ["TooSlowAlone", "InvalidSchedule"].contains(&&*now.reason)
    });
    for now in troubles {
        if !before.conditions.iter().any(|old| old.type_ == now.type_ && old.reason == now.reason)
            && !after.backends.iter().any(|backend| backend.reason == now.reason)
        {
            events.push(event(true, &now.reason, &now.message));
        }
    }
    events
}
