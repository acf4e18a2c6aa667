//! Whether the cluster, the server, its sidecar and this command are of versions that fit.

use super::Verdict;
use crate::{
    admission::Mode,
    cli::doctor::{facts::Facts, finding::Finding},
};

const OURS: &str = env!("CARGO_PKG_VERSION");
/// Scheduling gates and webhook match conditions are stable from here on.
const OLDEST_KUBERNETES: Release = (1, 30);

/// Each neighbour's name, the name of its image, and its oldest release that is understood.
/// `docs/neighbours.md` has the same table.
const NEIGHBOURS: [(&str, &str, Release); 2] =
    [("JobSet", "jobset", (0, 8)), ("Kueue", "kueue", (0, 12))];

/// A major and a minor version.
type Release = (u32, u32);

fn release(version: &str) -> Option<Release> {
    let mut numbers = version.trim_start_matches('v').split(['.', '-', '+']);
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn tag(image: &str) -> &str {
    name_and_tag(image).1
}

fn name_and_tag(image: &str) -> (&str, &str) {
    let named = image.split('@').next().unwrap_or_default();
    let last = named.rsplit('/').next().unwrap_or_default();
    last.split_once(':').unwrap_or((last, ""))
}

fn kubernetes(Facts { version, .. }: &Facts) -> Result<Release, Finding> {
    release(version).ok_or_else(|| {
        let message = format!("The API server gives its version as {version:?}.");
        Finding::skipped(message, "Compare the versions yourself, with `kubectl version`.")
    })
}

pub(super) fn cluster(facts: &Facts) -> Verdict {
    let version = &facts.version;
    let (major, minor) = OLDEST_KUBERNETES;
    let mut findings = vec![if kubernetes(facts)? < OLDEST_KUBERNETES {
        let message = format!("Kubernetes {version} is too old for slicekeeper.");
        Finding::problem(message, format!("Upgrade the cluster to {major}.{minor} or later."))
    } else {
        Finding::ok(format!("Kubernetes {version} is supported."))
    }];
    if let Some(server) = facts.installation().map(|it| tag(&it.image))
        && release(server).is_some_and(|it| Some(it) != release(OURS))
    {
        findings.push(Finding::warning(
            format!("The server is {server} and this command {OURS}, so the two may disagree."),
            format!("Use the command line of release {server}, or upgrade the chart."),
        ));
    }
    // Without the right to list Deployments, the check of the server says that it was skipped.
    findings.extend(facts.controller_images.iter().flatten().filter_map(|it| neighbour(it)));
    Ok(findings)
}

fn neighbour(image: &str) -> Option<Finding> {
    let (program, tag) = name_and_tag(image);
    let (name, _, oldest) = NEIGHBOURS.into_iter().find(|(_, known, _)| *known == program)?;
    let wanted = format!("{}.{} or later", oldest.0, oldest.1);
    Some(match release(tag) {
        Some(found) if found >= oldest => Finding::ok(format!("{name} {tag} is supported.")),
        Some(_) => Finding::warning(
            format!("{name} {tag} is too old, so slicekeeper may misread its workloads."),
            format!("Upgrade it to {wanted}."),
        ),
        None => Finding::skipped(
            format!("The image {image} doesn't tell its version."),
            format!("See for yourself that {name} is {wanted}."),
        ),
    })
}

/// Kubernetes supports a scheduler of the API server's minor version, or of the one before.
pub(super) fn sidecar(facts: &Facts) -> Verdict {
    let Some(installation) = facts.installation().filter(|it| it.mode == Mode::Extender) else {
        return Ok(Vec::new());
    };
    let Some(image) = installation.sidecar_image() else {
        return Err(Finding::skipped(
            "There is no sidecar, and doctor can't see whether your scheduler calls slicekeeper.",
            "Compare its configuration with what `slicekeeper scheduler-config` prints.",
        ));
    };
    let (major, minor) = kubernetes(facts)?;
    let (tag, version) = (tag(image), &facts.version);
    let wanted = version.split(['-', '+']).next().unwrap_or_default();
    let fix = format!("Upgrade the chart, with scheduler.image.tag empty or {wanted}.");
    let skew = |words| format!("kube-scheduler {tag} is {words} the cluster's {version}");
    Ok(vec![match release(tag) {
        None => Finding::skipped(format!("The image {image} doesn't tell its version."), fix),
        Some(it) if it == (major, minor) => {
            Finding::ok(format!("kube-scheduler {tag} matches the cluster."))
        }
        Some(it) if it > (major, minor) => Finding::problem(skew("newer than") + ".", fix),
        Some(it) if it == (major, minor.saturating_sub(1)) => Finding::warning(
            skew("one version behind") + ", so the cluster's next upgrade leaves it unsupported.",
            fix,
        ),
        Some(_) => Finding::problem(skew("over one version behind") + ".", fix),
    }])
}
