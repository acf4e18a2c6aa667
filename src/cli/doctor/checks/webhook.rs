//! Whether the webhooks are those of the mode, cover any namespace, and answer a TPU pod.

use serde_json::Value;

use super::Verdict;
use crate::{
    admission::Mode,
    cli::doctor::{
        api::{items, name, text},
        facts::{Facts, Webhooks},
        finding::{Finding, counted},
        installation::Installation,
        probe::Probe,
    },
    model::names::ours,
};

pub(super) fn check(facts: &Facts) -> Verdict {
    // This needs no right but to create a pod, and says the most.
    if let Err(refusal) = &facts.probe.outcome
        && refusal.contains("failed calling webhook")
        && refusal.contains(".slicekeeper.io\"")
    {
        let message = format!("TPU pods are refused: {refusal}");
        return Err(Finding::problem(message, unreachable_fix(facts, refusal)));
    }
    let webhooks = facts.webhooks.as_ref()?;
    let installation = facts.installation();
    match (installation.map(|it| it.mode), webhooks.all().next()) {
        (None, None) => return Ok(Vec::new()),
        (Some(Mode::Observe), None) => return Ok(vec![Finding::ok("Observe mode has none.")]),
        (Some(Mode::Observe), Some(left)) => {
            let message = format!("Observe mode has no webhooks, but {} is left.", name(left));
            return Err(Finding::problem(message, removal(webhooks)));
        }
        _ => {}
    }
    for (kind, found) in [("mutating", &webhooks.mutating), ("validating", &webhooks.validating)] {
        if found.is_empty() {
            let message = format!("The {kind} webhook is missing, so TPU pods get past it.");
            return Err(Finding::problem(message, "Upgrade the chart, which restores it."));
        }
    }
    let namespaces = facts.namespaces.as_ref()?;
    let covered = namespaces.iter().filter(|it| webhooks.cover(it)).count();
    if covered == 0 {
        return Err(Finding::warning(
            "The webhooks cover no namespace, so slicekeeper places no pod.",
            "Label a namespace to match webhook.namespaceSelector, or change that value.",
        ));
    }
    let Probe { namespace, outcome } = &facts.probe;
    let pod = outcome.as_ref().map_err(|refusal| {
        Finding::skipped(
            format!("A dry-run TPU pod in {namespace} was refused: {refusal}"),
            "Name a namespace in which you may create TPU pods, with -n.",
        )
    })?;
    judge_admitted(pod, namespace, installation)?;
    Ok(vec![Finding::ok(format!(
        "It answered a dry-run pod in {namespace}, and covers {covered} of {}.",
        counted(namespaces.len(), "namespace")
    ))])
}

/// Fails unless the pod has what our webhook adds, and would come before placement.
fn judge_admitted(
    pod: &Value,
    namespace: &str,
    installation: Option<&Installation>,
) -> Result<(), Finding> {
    let spec = &pod["spec"];
    let has = |list: &Value, name: &str| items(list).iter().any(|it| it["name"] == name);
    if !items(&spec["containers"]).iter().any(|it| has(&it["env"], "TPU_ACCELERATOR_TYPE")) {
        return Err(Finding::problem(
            format!("A dry-run TPU pod in {namespace} got past the webhook, as real ones will."),
            "With webhook.failurePolicy=Ignore, this is how a failed call looks. Mend the server \
             and its certificate, and let the control plane reach its port.",
        ));
    }
    let scheduler = text(&spec["schedulerName"]);
    let is_handed_over = installation.is_none_or(|it| {
        scheduler == &*it.policy.scheduler_name && it.mode == Mode::Extender
            || has(&spec["schedulingGates"], ours::GATE)
    });
    if is_handed_over {
        return Ok(());
    }
    Err(Finding::problem(
        format!("A dry-run TPU pod in {namespace} went to the scheduler {scheduler:?}, not to us."),
        "Let a rollout end. Otherwise another webhook sets schedulerName; exempt TPU pods from it.",
    ))
}

fn unreachable_fix(facts: &Facts, refusal: &str) -> String {
    let says = |words: &[&str]| words.iter().any(|word| refusal.contains(word));
    let is_abandoned =
        facts.installations.as_ref().is_ok_and(|all| all.iter().all(|it| it.mode == Mode::Observe));
    match &facts.webhooks {
        Ok(webhooks) if is_abandoned => removal(webhooks),
        _ if says(&["x509", "certificate"]) => {
            "Mend the certificate or its CA. If those are sound, the pods serve an older one; \
             restart them."
                .into()
        }
        _ if says(&["deadline exceeded", "timeout", "Timeout"]) => {
            "Let the control plane reach server.port on the nodes, in the firewall and in any \
             NetworkPolicy."
                .into()
        }
        _ => "Get a replica ready, and see that the Service selects it.".into(),
    }
}

fn removal(webhooks: &Webhooks) -> String {
    let mutating = webhooks.mutating.iter().map(|it| ("mutating", it));
    let all = mutating.chain(webhooks.validating.iter().map(|it| ("validating", it)));
    let names = all.map(|(kind, it)| format!("{kind}webhookconfiguration/{}", name(it)));
    let names = names.collect::<Vec<_>>().join(" ");
    format!("If no server is meant to answer, run `kubectl delete {names}`.")
}
