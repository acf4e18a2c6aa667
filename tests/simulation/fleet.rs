//! The model's hardware, and every way that it can be cut into slices.

use std::iter;

use fastrand::Rng;

use crate::{closures::Closure, scenario::Second};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) accelerator: &'static str,
    pub(crate) topology: &'static str,
    pub(crate) hosts: usize,
    /// Whether a pod asks for it as part of a 4x4 pool.
    pub(crate) sub_slice: bool,
}

impl Shape {
    /// The shape that a pod of this one selects hosts by.
    pub(crate) fn pool(self) -> Self {
        if self.sub_slice { STATIC[2] } else { self }
    }
}

const fn v6e(topology: &'static str, hosts: usize, sub_slice: bool) -> Shape {
    Shape { accelerator: "tpu-v6e-slice", topology, hosts, sub_slice }
}

const fn tpu7x(topology: &'static str, hosts: usize) -> Shape {
    Shape { accelerator: "tpu7x", topology, hosts, sub_slice: false }
}

const STATIC: [Shape; 4] =
    [v6e("2x2", 1, false), v6e("2x4", 2, false), v6e("4x4", 4, false), v6e("2x4", 2, true)];
/// The five partitions, then a slice of two cubes.
pub(crate) const DYNAMIC: [Shape; 6] = [
    tpu7x("2x2x1", 1),
    tpu7x("2x2x2", 2),
    tpu7x("2x2x4", 4),
    tpu7x("2x4x4", 8),
    tpu7x("4x4x4", 16),
    tpu7x("4x4x8", 32),
];
pub(crate) const CUBE: usize = 16;

/// A set of hosts, one bit each.
pub(crate) type Hosts = u64;

pub(crate) fn each(hosts: Hosts) -> impl Iterator<Item = usize> {
    let rests = iter::successors(Some(hosts), |rest| Some(rest & rest.checked_sub(1)?));
    rests.take_while(|rest| *rest != 0).map(|rest| rest.trailing_zeros() as usize)
}

pub(crate) fn span(first: usize, count: usize) -> Hosts {
    ((1 << count) - 1) << first
}

#[derive(Clone, Debug)]
pub(crate) struct Host {
    /// The first host of its pool or cube.
    pub(crate) pool: usize,
    /// The shape of its pool; none on a dynamic host.
    pub(crate) wired: Option<Shape>,
    pub(crate) block: usize,
    /// When its Node appeared. Until then it is not ready either.
    pub(crate) registered: Option<Second>,
    pub(crate) ready: bool,
    /// Whether it was scaled down, and has not been ordered again.
    is_removed: bool,
    /// When the autoscaler last had a reason to keep it.
    pub(crate) needed_at: Second,
    pub(crate) is_protected: bool,
    /// The Slice that GKE has labelled it with.
    pub(crate) slice: Option<(String, Shape)>,
    /// Our annotation on its Node.
    pub(crate) kept_for: Option<String>,
    pub(crate) closure: Option<Closure>,
    /// Our record of when its taint appeared.
    pub(crate) tainted_at: Option<String>,
}

pub(crate) struct Fleet {
    pub(crate) hosts: Vec<Host>,
    pub(crate) is_dynamic: bool,
    /// Every set of hosts that could serve a shape, by brute force.
    sites: Vec<(Shape, Hosts)>,
}

impl Fleet {
    pub(crate) fn random(rng: &mut Rng) -> Self {
        let mut fleet =
            Self { hosts: Vec::new(), is_dynamic: rng.usize(..4) == 0, sites: Vec::new() };
        if fleet.is_dynamic {
            (0..rng.usize(1..=3)).for_each(|_| fleet.add_cube(usize::from(rng.usize(..4) == 0)));
        } else {
            (0..rng.usize(2..=6)).for_each(|_| fleet.add_pool(STATIC[rng.usize(..4).min(2)]));
        }
        fleet
    }

    /// A cube, or a few pools, in which small jobs can keep larger ones waiting.
    pub(crate) fn divisible(rng: &mut Rng) -> Self {
        let mut fleet = Self { hosts: Vec::new(), is_dynamic: rng.bool(), sites: Vec::new() };
        if fleet.is_dynamic {
            fleet.add_cube(0);
        } else {
            (0..rng.usize(2..=4)).for_each(|_| fleet.add_pool(STATIC[2]));
        }
        fleet
    }

    /// A shape of two hosts, and one that several of those can be in the way of.
    pub(crate) fn small_and_large(&self) -> [Shape; 2] {
        if self.is_dynamic { [DYNAMIC[1], DYNAMIC[3]] } else { [STATIC[3], STATIC[2]] }
    }

    fn add(&mut self, count: usize, wired: Option<Shape>, block: usize) -> usize {
        let pool = self.hosts.len();
        let host = Host {
            pool,
            wired,
            block,
            registered: Some(Second::MIN),
            ready: true,
            is_removed: false,
            needed_at: 0,
            is_protected: false,
            slice: None,
            kept_for: None,
            closure: None,
            tainted_at: None,
        };
        self.hosts.resize(pool + count, host);
        pool
    }

    fn add_pool(&mut self, shape: Shape) {
        let first = self.add(shape.hosts, Some(shape), 0);
        self.sites.push((shape, span(first, shape.hosts)));
        if shape.hosts == 4 {
            self.sites.extend([0, 2].map(|half| (STATIC[3], span(first + half, 2))));
        }
    }

    /// Adds a pool whose hosts have yet to register.
    pub(crate) fn order_pool(&mut self, shape: Shape) {
        let pool = self.removed_pool(shape).unwrap_or_else(|| {
            self.add_pool(shape);
            span(self.hosts.len() - shape.hosts, shape.hosts)
        });
        self.unregister(pool, false);
    }

    pub(crate) fn remove_pool(&mut self, pool: Hosts) {
        self.unregister(pool, true);
    }

    fn unregister(&mut self, pool: Hosts, is_removed: bool) {
        for number in each(pool) {
            let host = &mut self.hosts[number];
            (host.registered, host.ready, host.is_removed) = (None, false, is_removed);
            (host.kept_for, host.is_protected) = (None, false);
        }
    }

    fn removed_pool(&self, shape: Shape) -> Option<Hosts> {
        let removed = self.those(|host| host.is_removed);
        self.sites(shape).find(|pool| pool & removed != 0)
    }

    /// How many more pools of a shape there is room for.
    pub(crate) fn room_for(&self, shape: Shape) -> usize {
        (Hosts::BITS as usize - self.hosts.len()) / shape.hosts
    }

    pub(crate) fn can_add(&self, shape: Shape) -> bool {
        self.room_for(shape) > 0 || self.removed_pool(shape).is_some()
    }

    pub(crate) fn pools(&self) -> impl Iterator<Item = Hosts> {
        self.sites.iter().filter(|(shape, _)| !shape.sub_slice).map(|(_, hosts)| *hosts)
    }

    fn add_cube(&mut self, block: usize) {
        let first = self.add(CUBE, None, block);
        for shape in &DYNAMIC[..5] {
            let starts = (first..first + CUBE).step_by(shape.hosts);
            self.sites.extend(starts.map(|start| (*shape, span(start, shape.hosts))));
        }
        for other in (0..first).step_by(CUBE).filter(|&other| self.hosts[other].block == block) {
            self.sites.push((DYNAMIC[5], span(other, CUBE) | span(first, CUBE)));
        }
    }

    pub(crate) fn random_shape(&self, rng: &mut Rng) -> Shape {
        if self.is_dynamic {
            // Large gangs take long to simulate, so they are rarer.
            DYNAMIC[[0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5][rng.usize(..12)]]
        } else {
            STATIC[rng.usize(..4)]
        }
    }

    pub(crate) fn sites(&self, shape: Shape) -> impl Iterator<Item = Hosts> {
        self.sites.iter().filter(move |(of, _)| *of == shape).map(|(_, hosts)| *hosts)
    }

    /// The sites that a reservation of this shape can hold. It doesn't tell parts from wholes.
    pub(crate) fn bookable(&self, shape: Shape) -> impl Iterator<Item = Hosts> {
        self.sites
            .iter()
            .filter(move |(of, _)| of.topology == shape.topology)
            .map(|(_, hosts)| *hosts)
    }

    pub(crate) fn broken(&self) -> Hosts {
        self.those(|host| !host.ready)
    }

    pub(crate) fn closed(&self) -> Hosts {
        self.those(|host| host.closure.is_some())
    }

    pub(crate) fn unregistered(&self) -> Hosts {
        self.those(|host| host.registered.is_none())
    }

    pub(crate) fn ordered(&self) -> Hosts {
        self.those(|host| host.registered.is_none() && !host.is_removed)
    }

    /// The hosts whose labels match the selector of a pod of this shape.
    pub(crate) fn selected(&self, shape: Shape) -> Hosts {
        self.those(|host| {
            let labelled = host.wired.or(host.slice.as_ref().map(|(_, shape)| *shape));
            labelled.is_some_and(|it| it.topology == shape.pool().topology)
        })
    }

    pub(crate) fn those(&self, test: impl Fn(&Host) -> bool) -> Hosts {
        self.hosts.iter().enumerate().map(|(at, host)| Hosts::from(test(host)) << at).sum()
    }
}

/// The most of these sites that can be had at once. They are equal in size, so greed is exact.
pub(crate) fn disjoint(sites: impl Iterator<Item = Hosts>) -> Vec<Hosts> {
    let mut taken = 0;
    let take = |site: &Hosts| {
        let is_free = site & taken == 0;
        taken |= if is_free { *site } else { 0 };
        is_free
    };
    sites.filter(take).collect()
}
