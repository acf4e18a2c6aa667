//! A gang that a quota on pods keeps from becoming whole stops nobody, and keeps nobody waiting.

use serde_json::json;
use slicekeeper::planner::Wait;

use super::{assert_unharmed, assert_untouched, fragile, job, start, urgent};
use crate::{
    support::{Cluster, Mode, Owner, Shape, Workload, in_both_modes, nodes, wait_until},
    waits::told,
};

in_both_modes!(
    a_job_that_cannot_have_all_its_pods_preempts_nobody,
    jobs_that_starve_each_other_of_pods_do_not_keep_the_slices,
);

fn a_job_that_cannot_have_all_its_pods_preempts_nobody(mode: Mode) {
    let cluster = start(mode, &[], 1, &[]);
    let low = Owner::job(job("low"));
    let before = cluster.run(&low);
    cluster.allow_pods("team", 1);

    let preemptor = urgent("urgent").namespace("team");
    cluster.submit(&preemptor);
    told(&cluster, &[&preemptor], &Wait::Quota("few-pods".into()));
    assert_untouched(&cluster, &[(&low, &before)]);

    cluster.allow_pods("team", 2);
    cluster.wait_whole(&preemptor);
}

fn jobs_that_starve_each_other_of_pods_do_not_keep_the_slices(mode: Mode) {
    let shape = Shape::v6e("4x4");
    let cluster = Cluster::with_flags(mode, &["--incomplete-after=3s"]);
    cluster.add_nodes(nodes::pools("pool", 2, shape));
    cluster.allow_pods("team", 4);
    let starved =
        ["three", "one"].map(|it| Owner::job(fragile(Workload::job(it, shape)).namespace("team")));
    // Submitted together, they would share the four pods by chance.
    let [three, one] = &starved;
    let parallelism = |pods: usize| json!({ "parallelism": pods });
    cluster.apply(&three.clone().spec(&parallelism(3)));
    wait_until("three pods", || cluster.pods_of(&three.gangs[0]).len() == 3);
    cluster.apply(one);
    wait_until("the fourth pod", || cluster.pods_of(&one.gangs[0]).len() == 1);
    cluster.patch(&three.manifest, &json!({ "spec": parallelism(4) }));

    let rivals = ["rival0", "rival1"].map(|name| Workload::job(name, shape));
    cluster.submit_all(&rivals);
    wait_until("a whole gang on each slice", || {
        let gangs = rivals.iter().chain(starved.iter().flat_map(|it| &it.gangs));
        gangs.filter(|gang| cluster.is_running(gang)).count() == 2
    });
    for owner in &starved {
        assert_unharmed(&cluster, owner);
    }
}
