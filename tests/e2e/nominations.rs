//! In a large fleet, kube-scheduler is told which host to try first.

use crate::support::{Cluster, Mode, Node, Object, Shape, Workload, nodes, wait_for};

const SHAPE: Shape = Shape::v6e("4x4");

#[test]
fn the_rest_of_a_gang_binds_where_it_is_nominated() {
    let mut cluster = Cluster::bare();
    cluster.never_reuse();
    cluster.add_nodes(nodes::pools("p", 2, SHAPE));
    cluster.add_nodes((0..500).map(|nth| Node::plain(&format!("cpu-{nth}"))));
    cluster.serve(Mode::Extender, &[]);
    let job = Workload::job("job", SHAPE);
    cluster.submit_pods(&job, 0..1);
    cluster.wait_running(&job, 1);

    let scheduler = cluster.replica().scheduler.as_ref().unwrap();
    scheduler.signal("STOP");
    cluster.submit_pods(&job, 1..4);
    let nominated = wait_for("every waiting pod to be nominated", || {
        let host = |pod: &Object| pod["status"]["nominatedNodeName"].as_str().map(str::to_owned);
        cluster.pods_of(&job)[1..].iter().map(host).collect::<Option<Vec<_>>>()
    });
    scheduler.signal("CONT");
    cluster.wait_whole(&job);
    let pods = cluster.pods_of(&job);
    assert_eq!(pods[1..].iter().filter_map(Object::host).collect::<Vec<_>>(), nominated);
}
