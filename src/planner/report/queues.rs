//! How each queue stands: for its status, for `status`, and for the metrics.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
    time::Duration,
};

use serde::Serialize;

use super::Title;
use crate::{
    model::{Name, Queue, QueueStatus, Share, approximate, catalog::Catalog},
    planner::{
        QueueUse,
        gang_id::GangId,
        placement,
        schedule::{Snapshot, broken_budget, is_protected},
        state::{Account, ClaimState, State},
    },
};

/// The most sentences in each list of a status.
const MOST_LISTED: usize = 10;

/// One queue's chips of one accelerator.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueReport {
    pub name: Name,
    pub accelerator: Option<Name>,
    pub guaranteed: u64,
    pub limit: Option<u64>,
    pub weight: u32,
    pub used: u64,
    pub borrowed: u64,
    pub waiting: u64,
    /// The chips that it has held over about the last day, on average.
    pub recent_use: f64,
    /// What is wrong with the queue, and which of its borrowers can't be moved.
    pub notes: Vec<String>,
}

/// The accounts that have a quota, hold chips or wait for some. Without queues, none.
pub(super) fn shares(snapshot: &Snapshot) -> BTreeMap<Account, Share> {
    let (state, mut shares) = (snapshot.state, BTreeMap::<_, Share>::new());
    if state.inventory.queues.is_empty() {
        return shares;
    }
    for Queue { name, quotas, .. } in state.inventory.queues.iter() {
        let account = |it: &Name| Account { queue: name.clone(), accelerator: it.clone() };
        shares.extend(quotas.keys().map(|it| (account(it), Share::default())));
    }
    for (account, holding) in snapshot.ledger().iter() {
        let quota = state.inventory.queues.named(&account.queue).quota(&account.accelerator);
        let (used, borrowed) = (holding.held, holding.held.saturating_sub(quota.guaranteed));
        shares.insert(account.clone(), Share { used, borrowed, waiting: 0 });
    }
    let queued = state.agenda.queued().iter().flat_map(|key| state.gangs.in_group(key));
    for (_, gang) in queued.filter(|(id, _)| !state.claims.contains(id)) {
        let Some(pod) = gang.samples().first() else { continue };
        let (stated, pods) = (&pod.demand.shape, gang.pods().len());
        let chips =
            stated.topology.map_or(u64::from(pod.chips) * pods as u64, |it| it.chips().into());
        let likely = || {
            Some(placement::shapes(&state.inventory, stated, pods).into_iter().next()?.accelerator)
        };
        if let Some(accelerator) = stated.accelerator.clone().or_else(likely) {
            shares.entry(state.account(&pod.namespace, &accelerator)).or_default().waiting += chips;
        }
    }
    shares
}

/// By queue, the default one included if it has anything to show.
pub(super) fn queue_statuses(state: &State) -> BTreeMap<Name, QueueStatus> {
    let (snapshot, queues) = (Snapshot::of(state), &state.inventory.queues);
    let mut queue_statuses: BTreeMap<_, _> = (queues.iter().zip(problems(state)))
        .map(|(queue, problems)| {
            (
                queue.name.clone(),
                QueueStatus { guarantees: queue.guarantees(), problems, ..QueueStatus::default() },
            )
        })
        .collect();
    let shares = shares(&snapshot);
    for (queue, sentence) in unmovable(&snapshot, &shares) {
        let listed = &mut queue_statuses.entry(queue.clone()).or_default().unmovable;
        listed.extend((listed.len() < MOST_LISTED).then_some(sentence));
    }
    for (Account { queue, accelerator }, share) in shares {
        queue_statuses.entry(queue).or_default().shares.insert(accelerator, share);
    }
    queue_statuses
}

/// For each queue, in order.
fn problems(state: &State) -> impl Iterator<Item = Vec<String>> {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::embedded);
    let inventory = &state.inventory;
    let mut promised = BTreeMap::<_, u64>::new();
    for (accelerator, quota) in inventory.queues.iter().flat_map(|queue| &queue.quotas) {
        *promised.entry(accelerator).or_default() += quota.guaranteed;
    }
    inventory.queues.iter().map(move |queue| {
        let of_quotas = queue.quotas.iter().filter_map(|(accelerator, quota)| {
            let (fleet, promised) = (inventory.chips(accelerator), *promised.get(accelerator)?);
            if fleet == 0 && CATALOG.accelerator(accelerator).is_none() {
                Some(format!("accelerator {accelerator} is unknown, and no host has it"))
            } else {
                (quota.guaranteed > 0 && promised > fleet).then(|| {
                    format!("guarantees of {accelerator} add up to {promised} chips, and the fleet has {fleet}")
                })
            }
        });
        let of_namespaces = queue.namespaces.iter().filter_map(|namespace| {
            let owner = &inventory.queues.of(namespace).name;
            (*owner != queue.name).then(|| format!("namespace {namespace} is in the older queue {owner}"))
        });
        // Whoever may not list namespaces sees none, and can't tell which are missing.
        let is_missing = |it: &&Name| !inventory.namespaces.is_empty() && !inventory.namespaces.contains_key(*it);
        let missing = queue.namespaces.iter().filter(is_missing).map(|it| format!("namespace {it} does not exist"));
        of_quotas.chain(of_namespaces).chain(missing).take(MOST_LISTED).collect()
    })
}

/// The workloads of borrowing queues that nobody could preempt, by queue.
fn unmovable<'a>(
    snapshot: &Snapshot<'a>,
    shares: &BTreeMap<Account, Share>,
) -> BTreeSet<(&'a Name, String)> {
    let state = snapshot.state;
    let budgeted: BTreeSet<_> = state.inventory.budgets.values().map(|it| &it.namespace).collect();
    let describe = |(id, placement): (&GangId, &placement::Placement)| {
        let pod = state.gangs.get(id).running().next()?;
        let account = state.account(&pod.namespace, &placement.shape.accelerator);
        shares
            .get(&account)
            .filter(|share| share.borrowed > 0 && !state.places.is_guaranteed(id))?;
        let cause = if let Some(reservation) = snapshot.bookings().of_gang(id) {
            format!("it runs under reservation {reservation}")
        } else if is_protected(state, id) && state.inventory.is_admitted(pod) {
            "Kueue admitted it".to_owned()
        } else {
            budgeted.get(&pod.namespace)?;
            format!(
                "disruption budget {} protects it",
                broken_budget(state, [id], &BTreeSet::new())?.name
            )
        };
        Some((&state.queue_of(id).name, format!("{}: {cause}", Title::of(pod))))
    };
    let claims = state.claims.iter().filter(|_| shares.values().any(|share| share.borrowed > 0));
    claims.map(|(id, claim)| (id, claim.placement())).filter_map(describe).collect()
}

pub(super) fn reports(state: &State) -> Vec<QueueReport> {
    let mut reports = Vec::new();
    for (name, QueueStatus { shares, problems, unmovable, .. }) in queue_statuses(state) {
        let queue = state.inventory.queues.named(&name);
        let unmovable = unmovable.into_iter().map(|it| format!("cannot move {it}"));
        let mut notes: Vec<_> = problems.into_iter().chain(unmovable).collect();
        let idle = shares.is_empty().then(|| (None, Share::default()));
        for (accelerator, share) in
            shares.into_iter().map(|(it, share)| (Some(it), share)).chain(idle)
        {
            let account = Account {
                queue: name.clone(),
                accelerator: accelerator.clone().unwrap_or_default(),
            };
            let quota = queue.quota(&account.accelerator);
            reports.push(QueueReport {
                name: name.clone(),
                accelerator,
                guaranteed: quota.guaranteed,
                limit: quota.limit,
                weight: queue.weight,
                used: share.used,
                borrowed: share.borrowed,
                waiting: share.waiting,
                recent_use: (state.recent_use.of(&account) * 10.0).round() / 10.0,
                notes: std::mem::take(&mut notes),
            });
        }
    }
    reports
}

pub(crate) fn queue_uses(state: &State, span: Duration) -> Vec<QueueUse> {
    let snapshot = Snapshot::of(state);
    let (shares, mut working) = (shares(&snapshot), BTreeMap::<_, u64>::new());
    for (id, claim) in state.claims.iter().filter(|_| !shares.is_empty()) {
        if claim.state() == ClaimState::Running
            && let Some(pod) = state.gangs.get(id).running().next()
        {
            let shape = &claim.placement().shape;
            let account = state.account(&pod.namespace, &shape.accelerator);
            *working.entry(account).or_default() += u64::from(shape.topology.chips());
        }
    }
    let over_span = |chips| approximate(chips) * span.as_secs_f64();
    let charge = |(account, Share { used, borrowed, .. }): (Account, _)| QueueUse {
        used: over_span(used),
        borrowed: over_span(borrowed),
        idle: over_span(used.saturating_sub(working.get(&account).copied().unwrap_or(0))),
        queue: account.queue,
        accelerator: account.accelerator,
    };
    shares.into_iter().map(charge).collect()
}
