//! The hosts and the time that a command line names.

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
    time::Duration,
};

use anyhow::{bail, ensure};

use crate::{
    cli::layout::listing,
    model::{Host, Inventory, Time, names::gke, parse_duration},
    translate::wire::parse_time,
};

#[derive(Clone, Copy, Debug)]
pub(super) enum When {
    In(Duration),
    At(Time),
}

impl FromStr for When {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let span = parse_duration(if text == "now" { "0" } else { text }).ok();
        span.map(Self::In).or(parse_time(text).map(Self::At)).ok_or(
            "write a duration from now, such as 90m, or a time with its zone, such as \
             2030-01-31T06:00:00Z",
        )
    }
}

impl When {
    /// In whole seconds, as the annotation has it.
    pub(super) fn at(self, now: Time) -> anyhow::Result<Time> {
        let time = match self {
            Self::In(span) => now + span,
            Self::At(time) => time,
        };
        ensure!(now <= time, "{time} is in the past; give a later time, or --by now");
        Ok(time.floor(Duration::from_secs(1)))
    }
}

/// The TPU hosts of these pools or names, in order. With no names, all of them.
pub(super) fn hosts<'a>(
    inventory: &'a Inventory,
    names: &[String],
) -> anyhow::Result<Vec<&'a Host>> {
    let fleet = || inventory.hosts().filter(|host| host.chips > 0);
    let is_named = |host: &Host, name: &str| {
        // `kubectl get -o name` adds the kind.
        *host.name == *name.trim_start_matches("node/")
            || host.labels.get(gke::NODE_POOL) == Some(name)
    };
    if let Some(unknown) = names.iter().find(|name| !fleet().any(|host| is_named(host, name))) {
        let pools: BTreeSet<_> = fleet().filter_map(|it| it.labels.get(gke::NODE_POOL)).collect();
        let mut pools = Vec::from_iter(pools);
        pools.sort_by_key(|pool| strsim::levenshtein(pool, unknown));
        match listing(pools.into_iter().map(str::to_owned), 5) {
            none if none.is_empty() => bail!("{unknown:?} names no TPU host; the cluster has none"),
            pools => {
                bail!("{unknown:?} is no node pool or node with TPUs; the cluster has {pools}")
            }
        }
    }
    let chosen =
        fleet().filter(|host| names.is_empty() || names.iter().any(|it| is_named(host, it)));
    Ok(chosen.map(|host| (&host.name, host)).collect::<BTreeMap<_, _>>().into_values().collect())
}
