//! Node pools, and the cloud's side of growing them.
//!
//! Either autoscaler buys a host by creating its Node. A webhook counts or refuses that, so both
//! are judged by the same record.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use serde_json::json;

use super::super::super::{
    Kind, Node, Object, Shape,
    plane::ControlPlane,
    shape::NODE_POOL,
    wait_until,
    webhook::{Verdict, Webhook},
};

/// The label and the taint of a pool with queued provisioning.
pub const QUEUED: &str = "cloud.google.com/gke-queued";

/// A node pool that the autoscaler may resize. It begins empty.
#[derive(Clone)]
pub struct Pool {
    pub(super) name: String,
    pub(super) max: usize,
    shape: Shape,
    initial: usize,
    queued: bool,
}

impl Pool {
    /// One slice, which has all of its hosts or none.
    pub fn slice(name: &str, shape: Shape) -> Self {
        Self { name: name.to_owned(), max: shape.hosts(), shape, initial: 0, queued: false }
    }

    /// Such pools, called `{prefix}0`, `{prefix}1` and so on.
    pub fn slices(prefix: &str, count: usize, shape: Shape) -> Vec<Self> {
        (0..count).map(|index| Self::slice(&format!("{prefix}{index}"), shape)).collect()
    }

    /// Up to `max` hosts, which come and go one by one.
    pub fn single_hosts(name: &str, max: usize, shape: Shape) -> Self {
        assert_eq!(shape.hosts(), 1, "{shape:?} is not a single host");
        Self { max, ..Self::slice(name, shape) }
    }

    /// Begins with this many hosts, which don't count as bought.
    pub fn with_hosts(self, initial: usize) -> Self {
        Self { initial, ..self }
    }

    pub fn full(self) -> Self {
        Self { initial: self.max, ..self }
    }

    /// Grows only for a request of GKE's queued class.
    pub fn queued(self) -> Self {
        Self { queued: true, ..self }
    }

    pub(super) fn is_queued(&self) -> bool {
        self.queued
    }

    pub(super) fn is_zero_or_max(&self) -> bool {
        self.shape.hosts() > 1
    }

    pub(super) fn has(&self, node: &Object) -> bool {
        node.label(NODE_POOL) == Some(&self.name)
    }

    pub(super) fn host(&self, index: usize) -> Node {
        let mut node = Node::tpu(&self.name, index, self.shape);
        if self.queued {
            node.label(QUEUED, "true").taint(QUEUED, "true");
            node.label("cloud.google.com/gke-flex-start", "true");
        }
        super::real::enrol(&mut node, self);
        node
    }
}

pub(super) struct Cloud {
    pools: Vec<Pool>,
    books: Arc<Mutex<Books>>,
    _webhook: Webhook,
}

#[derive(Default)]
struct Books {
    sold_out: BTreeSet<String>,
    /// The pool of each host that was bought.
    sales: Vec<String>,
}

impl Cloud {
    pub(super) fn open(plane: &ControlPlane, pools: Vec<Pool>) -> Self {
        let api = plane.admin();
        let initial = pools.iter().flat_map(|pool| (0..pool.initial).map(|it| pool.host(it).0));
        api.create_all(&initial.collect::<Vec<_>>());

        let names: Vec<_> = pools.iter().map(|pool| &pool.name).collect();
        let scope = json!({
            "name": "hosts.cloud.example.com",
            "objectSelector": {
                "matchExpressions": [{ "key": NODE_POOL, "operator": "In", "values": names }],
            },
            "rules": [{
                "apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"], "operations": ["CREATE"],
            }],
        });
        let books = Arc::<Mutex<Books>>::default();
        let webhook = Webhook::serve(plane, Kind::MUTATING_WEBHOOKS, &scope, {
            let books = books.clone();
            move |request| match request["dryRun"].as_bool() {
                Some(true) => Verdict::Deny("the cloud is open".to_owned()),
                _ => books.lock().sell(&request["object"].clone().into()),
            }
        });
        wait_until("the cloud's webhook to take effect", || {
            let refusal = api.dry_run(&pools[0].host(pools[0].max).0).err();
            refusal.is_some_and(|it| it.message.contains("the cloud is open"))
        });
        Self { pools, books, _webhook: webhook }
    }

    pub(super) fn pools(&self) -> Vec<Pool> {
        self.pools.clone()
    }

    pub(super) fn set_sold_out(&self, pool: &str, sold_out: bool) {
        let pools = &mut self.books.lock().sold_out;
        pools.remove(pool);
        pools.extend(sold_out.then(|| pool.to_owned()));
    }

    pub(super) fn sales(&self) -> Vec<String> {
        self.books.lock().sales.clone()
    }
}

impl Books {
    fn sell(&mut self, node: &Object) -> Verdict {
        let pool = node.label(NODE_POOL).expect("a pool");
        if self.sold_out.contains(pool) {
            return Verdict::Deny(format!("{pool} is sold out"));
        }
        self.sales.push(pool.to_owned());
        // The real autoscaler's simulated nodes all have their template's host name.
        let path = "/metadata/labels/kubernetes.io~1hostname";
        Verdict::Patch(json!([{ "op": "replace", "path": path, "value": node.name() }]))
    }
}
