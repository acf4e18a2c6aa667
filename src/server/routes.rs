//! The routes. Each handler decodes, asks and encodes.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::header::CONTENT_TYPE,
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use parking_lot::RwLock;
use serde::Serialize;
use tokio::time::{sleep, timeout};
use tracing::debug;

use super::{
    ADMISSION_LIMIT, BodyReader, EXTENDER_LIMIT, Error, close_connection, json,
    metrics::{self, Metrics, Route},
    require_trusted_peer,
    tls::Tls,
};
use crate::{
    admission::{Eviction, EvictionVerdict, Rules},
    cluster::{
        Sidecar,
        controller::{Controller, Unavailable},
        evictions::Evictions,
    },
    model::{Time, Worker},
    translate::extender::{FilterReply, Offer, Preemption},
};

/// How long a review of an eviction may take. After that, the eviction passes.
const EVICTION_TIMEOUT: Duration = Duration::from_secs(3);

/// What the routes share.
pub struct App {
    pub rules: RwLock<Rules>,
    /// Whether the rules know the queues and reservations. Until then a pod could get around them.
    pub knows_governance: AtomicBool,
    pub controller: Controller,
    pub metrics: Metrics,
    /// The one user who may change the annotations that placement trusts.
    pub own_user: OnceLock<Option<String>>,
    pub draining: AtomicBool,
    pub sidecar: Option<Sidecar>,
    /// Without this, every eviction passes.
    pub evictions: Option<Evictions>,
    tls: Tls,
    reviews: BodyReader,
    /// Apart from reviews, which anyone may send.
    extender_calls: BodyReader,
}

type Shared = State<Arc<App>>;

impl App {
    pub fn new(rules: Rules, controller: Controller, tls: Tls) -> Self {
        Self {
            rules: RwLock::new(rules),
            knows_governance: AtomicBool::new(false),
            controller,
            metrics: Metrics::default(),
            own_user: OnceLock::new(),
            draining: AtomicBool::new(false),
            sidecar: None,
            evictions: None,
            tls,
            reviews: BodyReader::new(ADMISSION_LIMIT),
            extender_calls: BodyReader::new(EXTENDER_LIMIT),
        }
    }

    pub fn router(self: Arc<Self>) -> Router {
        Router::new()
            .route("/filter", post(filter))
            .route("/prioritize", post(prioritize))
            .route("/preempt", post(preempt))
            .route_layer(middleware::from_fn(require_trusted_peer))
            .route("/mutate", post(mutate))
            .route("/validate", post(validate))
            .route("/evict", post(evict))
            .route("/healthz", get(healthz))
            .route("/healthz/scheduler", get(scheduler_healthz))
            .route("/readyz", get(readyz))
            .route("/metrics", get(scrape))
            .with_state(self)
    }
}

/// A reply, and the verdict that it is counted under.
type Answer = Result<(&'static str, Response), Error>;

fn encode(verdict: &'static str, reply: &impl Serialize) -> Answer {
    Ok((verdict, json(serde_json::to_vec(reply)?)))
}

fn allowed_if(is_allowed: bool) -> &'static str {
    if is_allowed { "allowed" } else { "refused" }
}

/// Reads a body and answers it, counting the verdict and the time.
async fn measure(
    route: &Route,
    body: Body,
    reader: &BodyReader,
    answer: impl FnOnce(&[u8]) -> Answer,
) -> Response {
    let start = Instant::now();
    count(route, start, reader.read(body).await.and_then(|body| answer(body.bytes())))
}

/// The same for an answer that waits for the planner, which no thread of the runtime may do.
async fn consult(
    app: &Arc<App>,
    route: &Route,
    body: Body,
    answer: fn(&App, &[u8]) -> Answer,
) -> Response {
    let (start, shared) = (Instant::now(), app.clone());
    let answer = match app.extender_calls.read(body).await {
        Ok(body) => app.controller.in_turn(move || answer(&shared, body.bytes())).await,
        Err(error) => Err(error),
    };
    count(route, start, answer)
}

fn count(route: &Route, start: Instant, answer: Answer) -> Response {
    let (verdict, response) = answer.unwrap_or_else(|error| ("error", error.into_response()));
    route.observe(verdict, start);
    response
}

async fn mutate(State(app): Shared, body: Body) -> Response {
    let answer = |review: &[u8]| {
        let reply = app.rules.read().mutate(review)?;
        encode(reply.verdict(), &reply)
    };
    measure(&app.metrics.mutate, body, &app.reviews, answer).await
}

async fn validate(State(app): Shared, body: Body) -> Response {
    let answer = |review: &[u8]| {
        let reply =
            app.rules.read().validate(review, app.own_user.get().and_then(Option::as_deref))?;
        encode(reply.verdict(), &reply)
    };
    measure(&app.metrics.validate, body, &app.reviews, answer).await
}

async fn evict(State(app): Shared, body: Body) -> Response {
    let (start, own_user) = (Instant::now(), app.own_user.get().and_then(Option::as_deref));
    let answer = async {
        let eviction = Eviction::parse(app.reviews.read(body).await?.bytes(), own_user)?;
        let must_wait =
            timeout(EVICTION_TIMEOUT, holds_off(&app, &eviction)).await == Ok(Some(true));
        encode(allowed_if(!must_wait), &eviction.reply(must_wait))
    };
    count(&app.metrics.evict, start, answer.await)
}

/// Whether an eviction has to wait for a move, which this may begin. Any trouble lets it pass.
async fn holds_off(app: &App, eviction: &Eviction) -> Option<bool> {
    let (evictions, (namespace, name)) = app.evictions.as_ref().zip(eviction.pod.as_ref())?;
    let log = |error: &_| debug!(namespace, pod = name, %error, "an eviction is not held off");
    let pod = evictions.worker(namespace, name).await.inspect_err(log).ok()??;
    let verdict = app.rules.read().judge_eviction(&pod, Time::now());
    match verdict {
        EvictionVerdict::Pass => Some(false),
        EvictionVerdict::Wait => Some(true),
        EvictionVerdict::Move => evictions.ask_for_move(&pod).await.inspect_err(log).ok(),
    }
}

/// The pod that passed on a full offer, and not on its nominated node alone.
#[derive(Clone)]
struct ScannedFor(Arc<Worker>);

async fn filter(State(app): Shared, body: Body) -> Response {
    let answer = |app: &App, body: &[u8]| {
        let offer = Offer::parse(body)?;
        let Some(worker) = &offer.worker else {
            return encode("allowed", &offer.reply(&offer.pass_all()));
        };
        let names = offer.names();
        match app.controller.with_planner(|planner, now| planner.filter(worker, &names, now)) {
            Ok(verdict) => {
                let has_passed = !verdict.passed.is_empty();
                let (verdict, mut reply) = encode(allowed_if(has_passed), &offer.reply(&verdict))?;
                if has_passed && names.len() > 1 {
                    reply.extensions_mut().insert(ScannedFor(worker.clone()));
                }
                Ok((verdict, reply))
            }
            Err(cause) => {
                let (verdict, reply) =
                    encode("unavailable", &FilterReply::error(&cause.to_string()))?;
                Ok((
                    verdict,
                    if cause == Unavailable::Standby { close_connection(reply) } else { reply },
                ))
            }
        }
    };
    let mut reply = consult(&app, &app.metrics.filter, body, answer).await;
    if let Some(ScannedFor(pod)) = reply.extensions_mut().remove() {
        // kube-scheduler would outrun the writes, and scan for each pod that it reached first.
        while is_nominating(&app, &pod).await {
            sleep(Duration::from_millis(3)).await;
        }
    }
    reply
}

async fn is_nominating(app: &Arc<App>, pod: &Arc<Worker>) -> bool {
    let (shared, pod) = (app.clone(), pod.clone());
    let ask =
        move || shared.controller.with_planner(|planner, now| planner.is_nominating(&pod, now));
    app.controller.in_turn(ask).await == Ok(true)
}

async fn prioritize(State(app): Shared, body: Body) -> Response {
    let answer = |app: &App, body: &[u8]| {
        let offer = Offer::parse(body)?;
        let names = offer.names();
        let scores = offer.worker.as_ref().and_then(|worker| {
            app.controller.with_planner(|planner, _| planner.prioritize(worker, &names)).ok()
        });
        encode("allowed", &offer.scores(scores.unwrap_or_else(|| vec![0; names.len()])))
    };
    consult(&app, &app.metrics.prioritize, body, answer).await
}

async fn preempt(State(app): Shared, body: Body) -> Response {
    let answer = |app: &App, body: &[u8]| {
        let mut call = Preemption::parse(body)?;
        let Some(worker) = &call.worker else { return encode("allowed", &call) };
        let allowed = app
            .controller
            .with_planner(|planner, now| planner.allow_preemption(worker, &call.plans(), now));
        // This reply has no field for an error. One makes the scheduler try the pod again.
        let Ok(allowed) = allowed else {
            let reply = Error::Unavailable("placement is not available").into_response();
            return Ok(("unavailable", close_connection(reply)));
        };
        let verdict = allowed_if(allowed.contains(&true));
        call.retain(allowed);
        encode(verdict, &call)
    };
    consult(&app, &app.metrics.preempt, body, answer).await
}

async fn scrape(State(app): Shared) -> impl IntoResponse {
    let shared = app.clone();
    let readings = app.controller.in_turn(move || shared.controller.readings()).await;
    let degradations = app.controller.degradations().borrow().clone();
    let text = app.metrics.render(readings.as_ref(), &degradations, app.tls.expiry());
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text)
}

async fn healthz(State(app): Shared) -> Result<&'static str, Error> {
    app.controller.is_alive().then_some("ok\n").ok_or(Error::Unavailable("the decision loop hangs"))
}

/// A container has one liveness probe, and the sidecar must be restarted for either of two reasons:
/// it hangs, or it may be holding the Lease for a server that does.
async fn scheduler_healthz(State(app): Shared) -> Result<&'static str, Error> {
    if let Some(sidecar) = &app.sidecar
        && !sidecar.is_alive().await
    {
        return Err(Error::Unavailable("kube-scheduler fails its health check"));
    }
    healthz(State(app)).await
}

async fn readyz(State(app): Shared) -> Result<&'static str, Error> {
    if app.draining.load(Ordering::Relaxed) {
        Err(Error::Unavailable("shutting down"))
    } else if app.controller.has_synced()
        && app.knows_governance.load(Ordering::Relaxed)
        && app.own_user.get().is_some()
    {
        Ok("ok\n")
    } else {
        Err(Error::Unavailable("the caches are not synced yet"))
    }
}
