//! What `status` and `explain` see of a cluster, and what they must admit that they can't.

use std::time::Duration;

use anyhow::ensure;
use futures_util::future::try_join_all;
use kube::Client;

use super::{
    connection::{Cluster, Connection},
    records::ADD_RECORD,
    settings::Settings,
    told::OpenRuns,
};
use crate::{
    cluster::{
        Cache, Degradation, FetchError, Hidden,
        lookup::{self, Event, Server},
        records::Unlisted,
    },
    model::{Change, Run, Time, names::kinds},
    planner::{
        Policy, Reason, Wait,
        report::{Forecast, GangReport, GangState},
    },
};

/// The most workloads whose events are read, since each costs a request.
const MOST_EVENT_READS: usize = 32;
/// Finding the servers' pods makes the API server look at every pod.
pub(super) const SERVERS_REFRESH: Duration = Duration::from_secs(30);

/// The options that these commands share.
#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    #[command(flatten)]
    connection: Connection,
    /// The server's mode and placement flags [default: those that the server publishes]
    #[arg(long, value_name = "FLAGS", env = "SLICEKEEPER_SERVER_FLAGS")]
    #[arg(value_parser = Settings::typed, allow_hyphen_values = true)]
    server_flags: Option<Settings>,
}

impl Args {
    pub(super) fn typed_namespace(&self) -> Option<&str> {
        self.connection.namespace.as_deref()
    }

    /// The rules that `--server-flags` gives, or else the defaults.
    pub(super) fn typed_policy(&self) -> Policy {
        self.server_flags.clone().unwrap_or_default().policy()
    }
}

pub(super) struct ClusterView {
    pub(super) cluster: Cluster,
    pub(super) cache: Cache,
    pub(super) settings: Settings,
    /// Why the settings may not be the server's.
    settings_caveat: Option<String>,
    servers: Vec<Server>,
    runs: Result<OpenRuns, Unlisted>,
}

impl ClusterView {
    pub(super) async fn load(args: &Args) -> anyhow::Result<Self> {
        let cluster = args.connection.connect().await?;
        let published = async {
            let servers = lookup::servers(&cluster.client).await?.unwrap_or_default();
            Ok((settings(args, &cluster.client, &servers).await?, servers))
        };
        let cache = Cache::load(&cluster.client, &cluster.namespace);
        let runs = async { Ok(OpenRuns::read(&cluster.client, &cluster.namespace).await) };
        let (cache, ((settings, settings_caveat), servers), runs) =
            tokio::try_join!(cache, published, runs).map_err(|error| cluster.describe(&error))?;
        ensure!(
            !cache.cannot_list("pods"),
            "you may not list pods in namespace {}; choose another with -n, or ask a cluster \
             admin for a role that allows it",
            cluster.namespace
        );
        Ok(Self { cluster, cache, settings, settings_caveat, servers, runs })
    }

    /// Reads the servers' pods again. If that fails, the cache will report the outage.
    pub(super) async fn refresh_servers(&mut self) {
        if let Ok(Some(servers)) = lookup::servers(&self.cluster.client).await {
            self.servers = servers;
        }
    }

    pub(super) async fn refresh_runs(&mut self) {
        self.runs = OpenRuns::read(&self.cluster.client, &self.cluster.namespace).await;
    }

    /// The same for a caller who already has the records.
    pub(super) fn set_runs<'a>(&mut self, runs: impl Iterator<Item = &'a Run>) {
        self.runs = Ok(OpenRuns::among(runs));
    }

    /// Adds to gangs what the events, the records and the rest of the queue tell, and returns the
    /// notes that go with them.
    pub(super) async fn complete(
        &self,
        forecast: &Forecast,
        gangs: &mut [GangReport],
    ) -> Vec<String> {
        let mut notes = Vec::new();
        if self.settings.policy().only_observes() {
            notes.push("The server is in observe mode, so others place every job.".to_owned());
        }
        if self.cache.outage().is_none()
            && let Err(error) = self.correct_from_events(gangs).await
        {
            notes.push(format!("Cannot read events: {error}."));
        }
        self.add_prospects(forecast, gangs);
        [self.caveats(gangs), notes].concat()
    }

    /// What the servers say that they are doing without.
    pub(super) fn degradations(&self) -> Vec<Degradation> {
        let mut all: Vec<_> = self.servers.iter().flat_map(|it| it.degradations.clone()).collect();
        all.sort();
        all.dedup();
        all
    }

    /// Runs placement on the cluster, with those of these objects that it lacks.
    pub(super) fn forecast(&self, added: Vec<Change>, now: Time) -> Forecast {
        self.forecast_of(added.into_iter().chain(self.cache.changes()), now)
    }

    /// The same, as if these changes had been made.
    pub(super) fn forecast_after(&self, changes: Vec<Change>, now: Time) -> Forecast {
        self.forecast_of(self.cache.changes().chain(changes), now)
    }

    fn forecast_of(&self, cluster: impl Iterator<Item = Change>, now: Time) -> Forecast {
        let cluster = cluster.chain(self.runs.iter().flat_map(OpenRuns::tops));
        let ages = self.runs.iter().flat_map(OpenRuns::ages);
        Forecast::with_ages(self.settings.policy(), cluster, ages, now)
    }

    /// An object's events, oldest first. A caller who may not read them gets none.
    pub(super) async fn events(&self, namespace: &str, uid: &str) -> anyhow::Result<Vec<Event>> {
        let events = lookup::events(&self.cluster.client, namespace, uid).await;
        Ok(events.map_err(|error| self.cluster.describe(&error))?.unwrap_or_default())
    }

    /// Corrects the forecast where the server knows better, by what it last told each gang's pod.
    /// An event without data is quoted as it is.
    pub(super) async fn correct_from_events(&self, gangs: &mut [GangReport]) -> anyhow::Result<()> {
        let is_partial_view = !self.cache.shows_all_hosts();
        let is_doubtful = |gang: &GangReport| {
            gang.lead.is_waiting()
                && match gang.state {
                    GangState::Startable | GangState::Starting => true,
                    GangState::Waiting => is_partial_view && !gang.lead.gated_by_others,
                    _ => false,
                }
        };
        let doubtful = gangs.chunk_by_mut(GangReport::is_like).filter(|run| is_doubtful(&run[0]));
        let reads = doubtful.enumerate().map(async |(nth, run)| {
            let told =
                if nth < MOST_EVENT_READS { self.last_wait_event(&run[0]).await? } else { None };
            let (wait, words) = told.map_or((None, None), |it| (it.wait, Some(it.message)));
            if is_partial_view || wait.as_ref().is_some_and(Wait::is_private) {
                for gang in run {
                    gang.overrule(wait.clone());
                    gang.message = gang.message.take().or_else(|| words.clone());
                }
            }
            anyhow::Ok(())
        });
        try_join_all(reads).await?;
        if is_partial_view {
            for gang in gangs {
                gang.position = None;
            }
        }
        Ok(())
    }

    /// Adds places and start times: worked out by a caller who sees the whole cluster, and otherwise
    /// as the decider has recorded them.
    pub(super) fn add_prospects(&self, forecast: &Forecast, gangs: &mut [GangReport]) {
        if self.cache.shows_all_hosts() {
            let is_hidden = |it: &Hidden| it.resource == kinds::VOLUME_CLAIMS;
            forecast.add_prospects(gangs, !self.cache.hidden.iter().any(is_hidden));
            self.runs.iter().for_each(|runs| runs.add_estimates(gangs, forecast.now()));
        } else if let Ok(runs) = &self.runs {
            runs.answer(gangs, forecast.now());
        }
    }

    async fn last_wait_event(&self, gang: &GangReport) -> anyhow::Result<Option<Event>> {
        let events = self.events(&gang.lead.namespace, &gang.lead.uid).await?;
        let reason = Reason::WaitingForSlice.to_string();
        Ok(events.into_iter().rfind(|event| event.reason == reason))
    }

    /// Why its queues, reservations and settings may not be the server's.
    pub(super) fn caveats_of_rules(&self) -> Vec<String> {
        let is_unread = |kind: &&str| {
            self.cache.cannot_list(kind) || self.cache.unsynced_kinds().any(|(it, _)| it == *kind)
        };
        let unread = [kinds::QUEUES, kinds::RESERVATIONS].into_iter().filter(is_unread);
        let caveats = unread.map(|kind| format!("Cannot read {kind}; give them with -f."));
        caveats.chain(self.settings_caveat.clone()).collect()
    }

    /// Why the picture of these gangs may be wrong.
    pub(super) fn caveats(&self, gangs: &[GangReport]) -> Vec<String> {
        let is_record = |it: &Degradation| [kinds::RUNS, kinds::USAGES].contains(&&*it.resource);
        let lacks_record = matches!(self.runs, Err(Unlisted::Missing));
        let mut troubles = self.degradations();
        troubles.retain(|it| it.is_trouble() && !(lacks_record && is_record(it)));
        let mut caveats: Vec<_> = troubles.iter().map(|it| format!("The server {it}.")).collect();
        for (kind, error) in self.cache.unsynced_kinds() {
            caveats.push(format!("Cannot read {kind}: {}.", self.cluster.describe(error)));
        }
        if lacks_record {
            caveats.push(format!("The cluster has no record of runs; {ADD_RECORD}."));
        }
        // A tenant lacks nothing if the decider has answered for all of their gangs.
        let is_tenant = !self.cache.shows_all_hosts() && self.cache.cannot_list("nodes");
        if !(is_tenant && self.runs.as_ref().is_ok_and(|runs| runs.covers(gangs))) {
            caveats.extend(self.lacks());
        }
        let outage = self.cache.outage().map(|error| self.cluster.describe(error));
        caveats.extend(outage.map(|error| format!("This is out of date: {error}.")));
        caveats
    }

    /// What the caller's rights hide.
    fn lacks(&self) -> Vec<String> {
        let hidden = |is_partial: bool| {
            let kinds = self.cache.hidden.iter();
            let kinds = kinds.filter(|hidden| hidden.visible_in.is_some() == is_partial);
            let kinds: Vec<_> = kinds.map(|Hidden { resource, .. }| *resource).collect();
            (!kinds.is_empty()).then(|| kinds.join(", "))
        };
        let namespace = &self.cluster.namespace;
        let mut caveats = Vec::new();
        caveats.extend(hidden(false).map(|kinds| format!("You may not list {kinds}.")));
        caveats.extend(hidden(true).map(|it| format!("You may list {it} only in {namespace}.")));
        if !self.cache.shows_all_hosts() {
            caveats.push("Hosts that look free may be taken, so reasons come from events.".into());
        }
        caveats.extend(self.settings_caveat.clone());
        caveats
    }
}

/// The server's settings, and why they may be wrong.
async fn settings(
    args: &Args,
    client: &Client,
    servers: &[Server],
) -> Result<(Settings, Option<String>), FetchError> {
    if let Some(typed) = &args.server_flags {
        return Ok((typed.clone(), None));
    }
    let found = match servers.first() {
        Some(server) => serde_json::from_str(&server.settings).ok(),
        None => lookup::server_args(client).await?.and_then(|args| Settings::picked(&args)),
    };
    let doubt = match servers {
        _ if found.is_none() => "Cannot read the server's flags, so the defaults are assumed",
        [Server { pod, settings, .. }, others @ ..]
            if others.iter().any(|it| it.settings != *settings) =>
        {
            &format!("The servers' flags differ, so those of pod {pod} are used")
        }
        _ => return Ok((found.unwrap_or_default(), None)),
    };
    Ok((found.unwrap_or_default(), Some(format!("{doubt}; see --server-flags."))))
}
