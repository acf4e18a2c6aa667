//! Nothing is kept for a workload that is not coming back.

use serde_json::json;

use super::{SHAPE, failure_policy, job, job_set, max_restarts, run_all, start};
use crate::support::{Cluster, Controller, Mode, Owner, Workload, in_both_modes, shape::NODE_POOL};

in_both_modes!(a_workload_that_ends_frees_its_slice_at_once);

type Ending = fn(&Cluster, &Owner);

/// A slice that was kept would fail this, because the default grace is longer than any wait.
fn a_workload_that_ends_frees_its_slice_at_once(mode: Mode) {
    let finish: Ending = |cluster, owner| cluster.finish(&owner.gangs[0]);
    let fail: Ending = |cluster, owner| cluster.fail_pod(&owner.gangs[0]);
    let delete: Ending = |cluster, owner| cluster.delete(&owner.manifest);
    let suspend: Ending = |cluster, owner| cluster.set_suspended(owner, true);
    let scale_down: Ending = |cluster, owner| {
        cluster.patch(&owner.manifest, &json!({ "spec": { "replicas": 0 } }));
    };
    let set = |name| job_set(name, 1).spec(&max_restarts(3));
    let group = |name| Owner::leader_worker_set(&Workload::bare_pods(name, SHAPE), 1, 1);
    let cases = [
        (Owner::job(job("finished-job")), finish),
        (Owner::job(job("failed-job")), fail),
        (Owner::job(job("deleted-job")), delete),
        (Owner::job(job("suspended-job")), suspend),
        (set("finished-set"), finish),
        (set("failed-set").spec(&failure_policy("FailJobSet")), fail),
        (set("spent-set").spec(&max_restarts(0)), fail),
        (set("deleted-set"), delete),
        (set("suspended-set"), suspend),
        (group("deleted-group"), delete),
        (group("scaled-group"), scale_down),
    ];
    let controllers = [Controller::JobSet, Controller::LeaderWorkerSet];
    let cluster = start(mode, &controllers, cases.len(), &[]);
    let runs = run_all(&cluster, &cases.clone().map(|(owner, _)| owner));

    let mut heirs = Vec::new();
    for ((owner, end), run) in cases.iter().zip(&runs) {
        let heir = Workload::job(&format!("heir-of-{}", owner.name), SHAPE);
        heirs.push(heir.selector(NODE_POOL, run.slices.first().unwrap()));
        end(&cluster, owner);
    }
    cluster.submit_all(&heirs);
    for heir in &heirs {
        cluster.wait_whole(heir);
    }
}
