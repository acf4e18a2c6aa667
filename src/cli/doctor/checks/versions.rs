//! Whether the cluster, the server, its sidecar and this command are of versions that fit.

use super::Verdict;
use crate::{
    admission::Mode,
    cli::doctor::{facts::Facts, finding::Finding},
};

const OURS: &str = env!("CARGO_PKG_VERSION");
/// Scheduling gates and webhook match conditions are stable from here on.
const OLDEST_KUBERNETES: Release = (1, 30);

/// A major and a minor version.
type Release = (u32, u32);

fn release(version: &str) -> Option<Release> {
    let mut numbers = version.trim_start_matches('v').split(['.', '-', '+']);
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn tag(image: &str) -> &str {
    let named = image.split('@').next().unwrap_or_default();
    let last = named.rsplit('/').next().unwrap_or_default();
    last.split_once(':').map_or("", |(_, tag)| tag)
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
    Ok(findings)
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
