//! Whether the server has its rights, runs, and has a replica that decides.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde_json::Value;

use super::{Verdict, or_ok};
use crate::{
    cli::{
        doctor::{
            api::{items, name, text},
            facts::Facts,
            finding::{Finding, counted},
            installation::{Installation, SIDECAR},
        },
        layout::listing,
    },
    cluster::{Cause, Degradation},
    model::{format_roughly, names::ours},
    translate::wire::parse_time,
};

/// What a Lease may be overdue by, since the holder's clock is not ours.
const CLOCK_SKEW: Duration = Duration::from_secs(15);
const MOST_RIGHTS: usize = 8;

pub(super) fn rights(facts: &Facts) -> Verdict {
    let mut by_loss = BTreeMap::<_, Vec<_>>::new();
    let denied = facts.denied.as_ref()?;
    // While placement itself lacks a right, what else is lost would only bury that.
    let is_grave = denied.iter().any(|right| right.loss.is_none());
    for right in denied {
        by_loss.entry(right.loss.filter(|_| !is_grave)).or_default().push(right.to_string());
    }
    let installation = facts.installation();
    let finding = |(loss, rights): (Option<&str>, Vec<String>)| {
        let denied = listing(rights, MOST_RIGHTS);
        let Some(account) = installation.map(Installation::account) else {
            return Finding::problem(
                format!("You can't install the chart, since you lack these rights: {denied}."),
                "Have a cluster admin install it.",
            );
        };
        let lacks = format!("The ServiceAccount {account} lacks these rights: {denied}.");
        let fix = "Upgrade the chart, which restores its roles and their bindings.";
        match loss {
            Some(loss) => Finding::warning(format!("{lacks} So {loss}."), fix),
            None => Finding::problem(lacks, fix),
        }
    };
    let news = match installation {
        None => "You may create the chart's cluster-wide objects.",
        Some(_) => "The server has the rights that its settings need.",
    };
    Ok(or_ok(by_loss.into_iter().map(finding).collect(), news))
}

pub(super) fn replicas(facts: &Facts) -> Verdict {
    facts.installations.as_ref()?;
    let Some((installation, server)) = facts.installed() else {
        return Ok(vec![if facts.may_have_webhooks() {
            Finding::skipped(
                "There is no Deployment of the chart to check.",
                "If you run `slicekeeper serve` in another way, read its /readyz and its log.",
            )
        } else {
            Finding::ok("slicekeeper is not installed.")
        }]);
    };
    let Installation { namespace, name, mode, deployment, .. } = installation;
    let pods = server.pods.as_ref()?;
    let wanted = deployment["spec"]["replicas"].as_u64().and_then(|it| it.try_into().ok());
    let (ready, wanted) = (pods.iter().filter(|pod| is_ready(pod)).count(), wanted.unwrap_or(1));
    let mode = text(&serde_json::json!(mode)).to_owned();
    let state = format!(
        "{namespace}/{name} is in {mode} mode, with {ready} of {} ready",
        counted(wanted, "replica")
    );
    let mut findings = Vec::new();
    // A rollout that is stuck has all its old replicas, and a new one that isn't ready.
    if ready < wanted.max(pods.len()).max(1) {
        let (cause, fix) = match pods.iter().find(|pod| !is_ready(pod)) {
            Some(pod) => unready(installation, pod),
            None => absent(installation),
        };
        let level = if ready == 0 { Finding::problem } else { Finding::warning };
        findings.push(level(format!("{state}. {cause}."), fix));
    }
    findings.extend(degradations(pods, facts.denied.is_ok()).iter().map(|degradation| {
        let logs = installation.kubectl(&format!("logs deploy/{name}"));
        Finding::warning(format!("The server {degradation}."), format!("{logs} says why."))
    }));
    Ok(or_ok(findings, state + "."))
}

fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    let conditions = items(&object["status"]["conditions"]);
    conditions.iter().find(|it| it["type"] == kind && it["status"] == status)
}

fn is_ready(pod: &Value) -> bool {
    condition(pod, "Ready", "True").is_some()
}

fn sentence(message: &Value) -> &str {
    text(message).trim_end_matches('.')
}

/// Why a replica is not ready, and the fix.
fn unready(installation: &Installation, pod: &Value) -> (String, String) {
    let name = name(pod);
    if let Some(unscheduled) = condition(pod, "PodScheduled", "False") {
        return (
            format!("Pod {name} has no node: {}", sentence(&unscheduled["message"])),
            "Add a node without TPUs, or change the chart's nodeSelector and tolerations.".into(),
        );
    }
    let mut statuses = items(&pod["status"]["containerStatuses"]).iter();
    let waiting = statuses.find(|status| status["state"]["waiting"].is_object());
    let [container, image, reason] = ["/name", "/image", "/state/waiting/reason"]
        .map(|field| waiting.and_then(|it| it.pointer(field)).map_or("", text));
    let read = |command: String| format!("{} says why.", installation.kubectl(&command));
    match reason {
        "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
            let fix = if container == SIDECAR {
                "Nothing is placed without it. Private nodes need NAT to reach its registry, or a \
                 copy in yours as scheduler.image.repository. Gates mode needs no such image."
            } else {
                "Push it, or correct image.repository, image.tag or imagePullSecrets."
            };
            (format!("Pod {name} can't pull {image}"), fix.into())
        }
        "CrashLoopBackOff" => (
            format!("The container {container} of pod {name} keeps crashing"),
            read(format!("logs {name} -c {container} --previous")),
        ),
        "" => (format!("Pod {name} is not ready"), read(format!("logs {name}"))),
        _ => (format!("Pod {name} is in {reason}"), read(format!("describe pod {name}"))),
    }
}

/// Why a replica has no pod, and the fix.
fn absent(installation: &Installation) -> (String, String) {
    let Installation { name, deployment, .. } = installation;
    if deployment["spec"]["replicas"] == 0 {
        return ("It is scaled to zero".into(), "Upgrade the chart with --set replicas=2.".into());
    }
    let failure = condition(deployment, "ReplicaFailure", "True");
    let cause = failure.map(|it| format!(": {}", sentence(&it["message"]))).unwrap_or_default();
    let describe = installation.kubectl(&format!("describe replicaset {name}"));
    (format!("A pod has not been created{cause}"), format!("{describe} says why."))
}

/// What the replicas say that they do without, but for what other checks have found.
fn degradations(pods: &[Value], knows_rights: bool) -> BTreeSet<Degradation> {
    let published = pods.iter().map(|pod| text(&pod["metadata"]["annotations"][ours::DEGRADED]));
    let all = published.flat_map(|json| serde_json::from_str::<Vec<_>>(json).unwrap_or_default());
    all.filter(|it: &Degradation| match it.cause {
        Cause::Missing => false,
        Cause::Forbidden | Cause::ReadOnly => !knows_rights,
        Cause::Failing => true,
    })
    .collect()
}

pub(super) fn decider(facts: &Facts) -> Verdict {
    let Some((installation, server)) = facts.installed() else { return Ok(Vec::new()) };
    let Some(lease) = installation.lease() else { return Ok(Vec::new()) };
    let spec = &server.lease.as_ref()?["spec"];
    let container = if installation.sidecar_image().is_some() { SIDECAR } else { ours::NAME };
    let logs = installation.kubectl(&format!("logs deploy/{} -c {container}", installation.name));
    let undecided = |cause: String| {
        Finding::problem(format!("No replica decides: {cause}."), format!("{logs} says why."))
    };
    let Some(holder) = spec["holderIdentity"].as_str().filter(|it| !it.is_empty()) else {
        return Err(undecided(format!("nobody holds the Lease {lease}")));
    };
    let age = facts.now.since(parse_time(text(&spec["renewTime"])).unwrap_or_default());
    if age > Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or(0)) + CLOCK_SKEW {
        let age = format_roughly(age);
        return Err(undecided(format!("the Lease {lease} was last renewed {age} ago")));
    }
    let holder = holder.rsplit_once('_').map_or(holder, |(host, _)| host);
    match server.pods.as_ref()?.iter().find(|pod| name(pod) == holder) {
        Some(pod) if is_ready(pod) => Ok(vec![Finding::ok(format!("Pod {holder} decides."))]),
        Some(_) => Err(Finding::problem(
            format!("No replica decides: pod {holder} holds the Lease, and is not ready."),
            format!("{} says why.", installation.kubectl(&format!("logs {holder}"))),
        )),
        None => Err(Finding::problem(
            format!(
                "No replica decides: {holder}, which is none of them, holds the Lease {lease}."
            ),
            "If that pod has just stopped, wait a few seconds. If it is another scheduler, give it \
             a Lease of its own.",
        )),
    }
}
