//! The life of our ProvisioningRequests: asked for, answered, retried and withdrawn.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use crate::{
    model::{
        Host, Name, NodeTerm, Progress, Request, RequestOwner, RequestSpec, Requirement, SliceId,
        Time, Worker, format_duration,
        names::{HOSTNAME, autoscaler, gke, kinds},
    },
    planner::{
        Action, Outbox, Reason,
        schedule::{JobShortfall, SETTLING, Shortfall},
        state::{Requester, State},
    },
};

/// How long hosts that are on their way may take. It is what GKE allows a TPU node pool.
const DELIVERY: Duration = Duration::from_hours(10);
/// What a gang's hosts are asked for beyond its run limit and the wait for its other slices.
const STARTING: Duration = Duration::from_mins(5);
/// The longest that GKE lends queued hosts for.
const LONGEST_LOAN: Duration = Duration::from_hours(7 * 24);

/// Brings a requester's requests into line with what it lacks.
pub(super) fn provide(state: &mut State, outbox: &mut Outbox, shortfall: &Shortfall) {
    let Shortfall { requester, lead, replicated_jobs } = shortfall;
    let (now, patience) = (state.clock.uptime(), patience(state, replicated_jobs));
    let is_short = replicated_jobs.iter().any(|job| job.missing > 0);
    let request_state = state.request_states.waits(requester, now);
    let partial_since =
        request_state.set_partial(is_short && replicated_jobs.iter().any(|job| job.arrived > 0));
    if partial_since.is_some_and(|since| since + patience <= now) {
        // Long enough for the autoscaler to remove them, which it does after 10 idle minutes.
        let pause = state.policy.incomplete_after.saturating_mul(2);
        request_state.pause(pause);
        let [waited, pause] = [patience, pause].map(format_duration);
        let message = format!(
            "it has had only some of its slices for {waited}, so they are let go for {pause}"
        );
        return complain(state, outbox, lead, message);
    }
    if state.inventory.is_unsynced(kinds::REQUESTS) {
        return;
    }
    for job in replicated_jobs {
        adjust(state, outbox, shortfall, job);
    }
    let request_state = state.request_states.waits(requester, now);
    request_state.set_open(is_short && request_state.may_ask(now));
    request_state
        .set_expecting(replicated_jobs.iter().any(|job| job.missing > 0 && job.coming > 0));
}

/// How long a workload keeps some of its slices while it lacks others. To let them go wastes what they
/// have cost, so it waits for as long as the rest are known to be coming, or are in GKE's queue.
fn patience(state: &State, jobs: &[JobShortfall]) -> Duration {
    let is_due = |job: &JobShortfall| job.missing <= job.coming || is_queued(state, &job.pod);
    let usual = state.policy.incomplete_after;
    if jobs.iter().all(is_due) { DELIVERY.max(usual) } else { usual }
}

fn is_queued(state: &State, pod: &Worker) -> bool {
    pod.demand.requires(gke::QUEUED) == Some("true")
        || state.policy.provision_class.as_deref() == Some(autoscaler::QUEUED_CLASS)
}

fn adjust(state: &mut State, outbox: &mut Outbox, shortfall: &Shortfall, job: &JobShortfall) {
    let (requester, now) = (&shortfall.requester, state.clock.uptime());
    let mut requests: Vec<_> =
        requester.requests_for(&state.inventory, &job.pod).cloned().collect();
    // The oldest that were provisioned stand for the slices that have come.
    requests.sort_by_key(|request| (!request.is_provisioned(), request.created));
    let mut standing = 0;
    for (nth, request) in requests.iter().enumerate() {
        let failure = failure(state, request, &job.pod).filter(|_| nth >= job.arrived);
        if let Some(words) = &failure {
            back_off(state, outbox, shortfall, request, words);
        }
        if failure.is_some() || standing == job.arrived + job.missing {
            withdraw(outbox, request);
        } else {
            standing += 1;
        }
    }
    let due = (job.arrived + job.missing).saturating_sub(requests.len());
    let request_state = state.request_states.get(requester);
    if due > 0
        && request_state.may_ask(now)
        // A workload whose pods are coming or going can seem to lack slices for a moment.
        && request_state.has_waited(SETTLING)
        && let Some(spec) = request_spec(state, shortfall, &job.pod).map(Arc::new)
    {
        let names = (0..).map(|n: usize| Name::from(format!("{}{n}", requester.prefix(&job.pod))));
        let unused = names.filter(|name| requests.iter().all(|it| it.name != *name)).take(due);
        outbox
            .actions
            .extend(unused.map(|name| Action::CreateRequest { name, spec: spec.clone() }));
    }
}

/// Why a request whose slice has not come will bring none, if that is known.
fn failure(state: &State, request: &Request, pod: &Worker) -> Option<Name> {
    let has_passed = |since: &Time, span| *since + span <= state.clock.now();
    match &request.progress {
        Progress::Open => None,
        Progress::Provisioned(since) => has_passed(since, DELIVERY)
            .then(|| format!("no slice came within {}", format_duration(DELIVERY)).into()),
        Progress::Found(since, words) if !has_hosts_to_find(state, request, pod) => {
            has_passed(since, DELIVERY).then(|| words.clone())
        }
        Progress::Found(since, words) | Progress::Expired(since, words) => {
            let patience = if is_arriving(state, request, pod) { DELIVERY } else { SETTLING };
            has_passed(since, patience).then(|| words.clone())
        }
        Progress::Failed(words) => Some(words.clone()),
    }
}

/// Whether a host shows that the request doesn't rule out. If none does, the autoscaler has found
/// hosts that are on their way.
fn has_hosts_to_find(state: &State, request: &Request, pod: &Worker) -> bool {
    let is_single = pod.demand.shape.hosts() == Some(1);
    selected_hosts(state, pod).any(|host| is_single || request.created <= host.created + SETTLING)
}

/// Whether a new host stands idle. Asking again would rule its pool out, and so fill a second.
fn is_arriving(state: &State, request: &Request, pod: &Worker) -> bool {
    selected_hosts(state, pod).any(|host| {
        request.created <= host.created
            && state.inventory.occupants(&host.name).next().is_none()
            && state.claims.claimant(&host.name).is_none()
            && state.set_aside.provisioned_for(&host.name).is_none()
    })
}

fn selected_hosts<'a>(state: &'a State, pod: &'a Worker) -> impl Iterator<Item = &'a Host> {
    state
        .inventory
        .hosts()
        .filter(|host| pod.demand.selects(&host.name, |key| host.labels.get(key)))
}

fn back_off(
    state: &mut State,
    outbox: &mut Outbox,
    shortfall: &Shortfall,
    request: &Request,
    words: &Name,
) {
    let request_state = state.request_states.waits(&shortfall.requester, state.clock.uptime());
    if request_state.tell(&request.uid, words) {
        let (name, pause) = (&request.name, format_duration(request_state.back_off()));
        let message =
            format!("request {name} has brought no slice ({words}); it is made again in {pause}");
        complain(state, outbox, &shortfall.lead, message);
    }
}

/// Notes that the API server would not take a request.
pub(super) fn note_refused(
    state: &mut State,
    outbox: &mut Outbox,
    name: &Name,
    spec: &RequestSpec,
    answer: &str,
) {
    let Some(requester) = Requester::named(&spec.namespace, name) else { return };
    let request_state = state.request_states.waits(&requester, state.clock.uptime());
    request_state.back_off();
    if !request_state.tell(name, &answer.into()) {
        return;
    }
    let (reason, message) =
        (Reason::ProvisioningFailed, format!("request {name} was refused: {answer}"));
    match &spec.owner {
        RequestOwner::Workload(id) => {
            let owner = state.inventory.owner_by_uid(&id.uid);
            if let Some(workload) = owner.and_then(|it| it.workload.as_ref()) {
                outbox.tell_workload(workload, reason, message);
            }
        }
        RequestOwner::Pod { uid, .. } => {
            if let Some(pod) = state.inventory.pod(uid) {
                outbox.tell(pod, reason, message);
            }
        }
    }
}

fn complain(state: &State, outbox: &mut Outbox, pod: &Worker, message: String) {
    match state.workload_of(pod) {
        Some(workload) => outbox.tell_workload(workload, Reason::ProvisioningFailed, message),
        None => outbox.tell(pod, Reason::ProvisioningFailed, message),
    }
}

fn withdraw(outbox: &mut Outbox, Request { namespace, name, uid, .. }: &Request) {
    let (namespace, name, uid) = (namespace.clone(), name.clone(), uid.clone());
    outbox.actions.push(Action::DeleteRequest { namespace, name, uid });
}

/// Withdraws the requests of requesters that a whole pass over the queue has not found waiting.
pub(crate) fn sweep_requests(state: &State, outbox: &mut Outbox) {
    let is_wanted = |request: &&Request| {
        Requester::of(request).is_some_and(|it| state.request_states.is_waiting(&it))
    };
    let unwanted: Vec<_> = state.inventory.requests().filter(|it| !is_wanted(it)).collect();
    if unwanted.is_empty() || state.inventory.is_unsynced(kinds::REQUESTS) {
        return;
    }
    // Until a pod is bound, only its request keeps the autoscaler from offering a slice to another.
    let unbound = state.claims.iter().map(|(id, _)| id).filter(|id| state.is_unbound(id));
    let starting: BTreeSet<_> =
        unbound.filter_map(|id| state.requester(id, state.gangs.representative(id)?)).collect();
    for request in unwanted {
        if !(request.is_provisioned()
            && Requester::of(request).is_some_and(|it| starting.contains(&it)))
        {
            withdraw(outbox, request);
        }
    }
}

/// A request for one of the slices that are lacking, for pods like `pod`.
fn request_spec(state: &State, shortfall: &Shortfall, pod: &Worker) -> Option<RequestSpec> {
    let Shortfall { lead, replicated_jobs, .. } = shortfall;
    let mut demand = pod.demand.clone();
    let class = state.policy.provision_class.clone()?;
    let is_queued = is_queued(state, pod);
    // Any pool of the accelerator would otherwise do.
    if !demand.mentions(gke::TOPOLOGY) {
        let topology = demand.shape.topology?.to_string();
        let selector = demand.node_selector.iter().chain([(gke::TOPOLOGY, &*topology)]);
        demand.node_selector = selector.collect();
    }
    let exclusions = exclusions(state, pod);
    if !exclusions.is_empty() {
        demand.node_terms.resize_with(demand.node_terms.len().max(1), NodeTerm::default);
        for term in &mut demand.node_terms {
            term.match_expressions.extend_from_slice(&exclusions);
        }
    }
    let slices: usize = replicated_jobs.iter().map(|job| job.arrived + job.missing).sum();
    let wait =
        if slices > 1 { patience(state, replicated_jobs) } else { state.policy.incomplete_after };
    let margin = STARTING.saturating_add(wait);
    let run =
        demand.max_run.map_or(LONGEST_LOAN, |limit| limit.saturating_add(margin).min(LONGEST_LOAN));
    Some(RequestSpec {
        namespace: lead.namespace.clone(),
        owner: state.workload_of(lead).map_or_else(
            || RequestOwner::Pod { name: lead.name.clone(), uid: lead.uid.clone() },
            |workload| RequestOwner::Workload(workload.id.clone()),
        ),
        class: if is_queued { autoscaler::QUEUED_CLASS.into() } else { class },
        run: is_queued.then_some(run),
        hosts: demand.shape.hosts()?,
        chips: pod.chips,
        volumes: pod.volumes.iter().filter_map(|key| Some(key.split_once('/')?.1.into())).collect(),
        demand,
    })
}

/// Rules out the hosts that exist, since the autoscaler would take any empty one to be usable.
fn exclusions(state: &State, pod: &Worker) -> Vec<Requirement> {
    let mut values: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for host in selected_hosts(state, pod).filter(|host| host.chips > 0) {
        let slice = host.wiring.as_ref().and_then(|wiring| wiring.slice.as_ref());
        // A pool of single hosts must stay free to grow.
        let key = match slice {
            Some((_, SliceId::Host(name))) if state.inventory.occupants(name).next().is_some() => {
                continue;
            }
            Some((_, SliceId::Host(_))) => HOSTNAME,
            _ => gke::NODE_POOL,
        };
        if let Some(value) = host.labels.get(key) {
            values.entry(key).or_default().insert(value);
        }
    }
    let exclude = |(key, values): (&str, BTreeSet<&str>)| Requirement {
        key: key.to_owned(),
        operator: "NotIn".to_owned(),
        values: values.into_iter().map(str::to_owned).collect(),
    };
    values.into_iter().map(exclude).collect()
}
