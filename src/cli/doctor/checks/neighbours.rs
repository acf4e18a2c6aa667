//! What else in the cluster places TPU pods, or hands out their chips.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Verdict, or_ok};
use crate::{
    admission::Mode,
    cli::doctor::{
        api::{name, text},
        facts::{Facts, TpuPod},
        finding::{Finding, counted, some_of},
    },
    model::{
        Change,
        names::{TPU, TPU_DRIVER, is_stock_scheduler, mentions_tpus, ours},
    },
    translate::{index::Indexed, wire},
};

pub(super) fn check(facts: &Facts) -> Vec<Finding> {
    let verdicts = [
        second_installation(facts),
        Ok(Vec::from_iter(diverting_webhook(facts))),
        schedulers(facts),
        device_classes(facts),
        pod_groups(facts),
        slice_controller(facts),
    ];
    let findings = verdicts.into_iter().flat_map(|it| it.unwrap_or_else(|finding| vec![finding]));
    or_ok(findings.collect(), "Nothing else was found to place TPU pods or to hand out chips.")
}

fn second_installation(facts: &Facts) -> Verdict {
    let placing = facts.installations.as_ref()?.iter().filter(|it| it.mode != Mode::Observe);
    let names: Vec<_> = placing.map(|it| format!("{}/{}", it.namespace, it.name)).collect();
    Ok(Vec::from_iter((names.len() > 1).then(|| {
        let message = format!("{} each give out the same slices.", some_of(names));
        Finding::problem(message, "Uninstall all but one.")
    })))
}

/// Once our own webhook is there, its check finds this.
fn diverting_webhook(facts: &Facts) -> Option<Finding> {
    let scheduler = text(&facts.probe.outcome.as_ref().ok()?["spec"]["schedulerName"]);
    (!facts.may_have_webhooks() && !is_stock_scheduler(scheduler)).then(|| {
        Finding::warning(
            format!("A webhook sends TPU pods to {scheduler:?}, so slicekeeper won't place them."),
            "Exempt TPU pods from that webhook.",
        )
    })
}

/// Pods that another scheduler places, and those that wait for a slicekeeper which won't come.
fn schedulers(facts: &Facts) -> Verdict {
    let pods = facts.pods.as_ref()?;
    let installation = facts.installation();
    let own = installation.map_or(ours::NAME, |it| &it.policy.scheduler_name);
    let names_us = |pod: &TpuPod| pod.scheduler == own && !is_stock_scheduler(own);
    let subject =
        |names: Vec<&String>| format!("{} ({})", counted(names.len(), "TPU pod"), some_of(names));
    let mut findings = Vec::new();

    let mode = installation.map(|it| it.mode);
    let is_gone = mode == Some(Mode::Observe)
        || (mode.is_none() && facts.installations.is_ok() && !facts.may_have_webhooks());
    let is_stranded = |pod: &&TpuPod| {
        (pod.has_our_gate && is_gone)
            || (names_us(pod) && !pod.is_bound && (is_gone || mode == Some(Mode::Gates)))
    };
    let stranded: Vec<_> = pods.iter().filter(is_stranded).map(|pod| &pod.name).collect();
    if !stranded.is_empty() {
        let fix = if is_gone {
            "Run `slicekeeper ungate`, and recreate the pods that it tells you to."
        } else {
            "Delete them, so that their controllers recreate them."
        };
        let message = format!("An earlier install or mode has left {} waiting.", subject(stranded));
        findings.push(Finding::problem(message, fix));
    }

    let mut others = BTreeMap::<_, Vec<_>>::new();
    for pod in pods.iter().filter(|pod| !is_stock_scheduler(&pod.scheduler) && !names_us(pod)) {
        others.entry(&pod.scheduler).or_default().push(&pod.name);
    }
    findings.extend(others.into_iter().map(|(scheduler, names)| {
        Finding::warning(
            format!("{scheduler:?} schedules {}, and may take hosts that we hold.", subject(names)),
            "Remove their schedulerName, or give that scheduler node pools of its own.",
        )
    }));
    Ok(findings)
}

/// The classes that seem to be for TPUs, and whose claims placement would not take for such.
fn device_classes(facts: &Facts) -> Verdict {
    let is_unread = |class: &&Value| {
        let spec = &class["spec"];
        let is_for_tpus = mentions_tpus(name(class))
            || spec["extendedResourceName"] == TPU
            || mentions_tpus(&spec["selectors"].to_string());
        let is_read = matches!(
            wire::DeviceClass::deserialize(*class).map(Indexed::applied),
            Ok(Change::DeviceClass(_, Some(it))) if it.driver.as_deref() == Some(TPU_DRIVER)
        );
        is_for_tpus && !is_read && name(class) != TPU_DRIVER
    };
    let classes = facts.device_classes.as_ref()?.iter().filter(is_unread);
    let finding = |class| {
        Finding::warning(
            format!(
                "The DeviceClass {} seems to hand out TPUs, but slicekeeper can't tell that it \
                 does, and won't place the pods that claim it.",
                name(class)
            ),
            format!("Claim {TPU_DRIVER}, or add the selector device.driver == '{TPU_DRIVER}'."),
        )
    };
    Ok(classes.map(finding).collect())
}

fn pod_groups(facts: &Facts) -> Verdict {
    let groups = facts.pod_groups.as_ref()?;
    Ok(Vec::from_iter((!groups.is_empty()).then(|| {
        Finding::warning(
            format!(
                "There are native PodGroups ({}). slicekeeper doesn't read their minCount, and is \
                 untested beside their gang scheduling.",
                some_of(groups)
            ),
            "Give TPU pods the basic policy, and not the gang policy.",
        )
    })))
}

/// Kueue's slice controller forms the Slices of what Kueue admits.
fn slice_controller(facts: &Facts) -> Verdict {
    if facts.installation().is_some_and(|it| !it.policy.manage_slices || it.mode == Mode::Observe) {
        return Ok(Vec::new());
    }
    let mut checks = facts.admission_checks.as_ref()?.iter();
    let check = checks.find(|it| it["spec"]["controllerName"] == "accelerator.gke.io/slice");
    Ok(Vec::from_iter(check.map(|check| {
        Finding::warning(
            format!(
                "Kueue's AdmissionCheck {} forms Slices, and knows nothing of those that \
                 slicekeeper forms for other workloads.",
                name(check)
            ),
            "Submit all work on dynamic hosts through Kueue, or set placement.sliceManagement=false.",
        )
    })))
}
