//! Devices that pods get through resource claims (Dynamic Resource Allocation).
//!
//! A claim names device classes, a class selects a driver's devices, and a driver lists those in
//! ResourceSlices. Only drivers and counts are followed. Selectors on a device's attributes are CEL,
//! which is left to kube-scheduler.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ahash::HashMap;

use super::{Host, Name, Outage, SliceId, Supply, names::TPU_DRIVER};

/// A claim's requests. Each lists its alternatives, of which the first that can be had is given.
pub type DeviceRequests = Arc<[Vec<DeviceRequest>]>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeviceRequest {
    pub class: Name,
    /// Unset for all that the host has.
    pub count: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceClass {
    /// The driver whose devices it selects, where its selectors plainly say so.
    pub driver: Option<Name>,
    /// Whether kube-scheduler serves a request for `google.com/tpu` from it.
    pub backs_tpu_resource: bool,
}

/// A ResourceSlice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceList {
    pub driver: Name,
    /// Unset where the devices belong to no one node.
    pub node: Option<Name>,
    pub pool: Name,
    /// Only a pool's newest generation counts.
    pub generation: i64,
    /// The devices that have no taint.
    pub usable: u32,
    /// The devices that the node should have, as far as this list tells.
    pub expected: u32,
}

/// The resource claims that a pod names.
#[derive(Clone, Debug, PartialEq)]
pub struct PodClaims {
    pub sources: Vec<ClaimSource>,
    /// The chips that it asks for under the name that Kubernetes gives the TPU class as a resource.
    pub implicit_chips: u32,
}

/// Where one of a pod's claims can be read, as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimSource {
    /// Unset until it has been made from the template.
    pub claim: Option<Name>,
    pub template: Option<Name>,
}

/// How a pod asks for its chips.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ChipRequest {
    /// As `google.com/tpu`.
    #[default]
    Resource,
    ClaimsAll,
    ClaimsCount,
}

/// What a pod's claims need of each host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceNeeds {
    pub chips: ChipRequest,
    /// For each other request, the drivers and counts of which the host must have one.
    pub others: Vec<Vec<(Name, u32)>>,
    /// The name of a claim or template that has not been seen, and so may ask for anything.
    pub unseen: Option<Name>,
}

impl DeviceNeeds {
    pub fn claims_chips(&self) -> bool {
        self.chips != ChipRequest::Resource
    }

    /// Whether a host has the devices other than chips.
    pub fn others_are_on(&self, host: &Host) -> bool {
        let has = |(driver, count): &(Name, u32)| {
            host.devices.iter().any(|(name, usable)| name == driver && usable >= count)
        };
        self.others.iter().all(|alternatives| alternatives.iter().any(has))
    }
}

/// The cluster's claims, templates, classes and ResourceSlices.
#[derive(Clone, Debug, Default)]
pub struct Devices {
    /// Whether claims can be read, so that one which is not here has yet to be made.
    pub are_followed: bool,
    claims: HashMap<Name, DeviceRequests>,
    templates: HashMap<Name, DeviceRequests>,
    /// One copy of each set of requests, and its users. Thousands of claims come of one template.
    shared: BTreeMap<DeviceRequests, usize>,
    classes: BTreeMap<Name, DeviceClass>,
    lists: HashMap<Name, DeviceList>,
    lists_by_node: HashMap<Option<Name>, BTreeSet<Name>>,
}

impl Devices {
    pub fn set_claim(&mut self, key: Name, requests: Option<DeviceRequests>) {
        set_shared(&mut self.claims, &mut self.shared, key, requests);
    }

    pub fn set_template(&mut self, key: Name, requests: Option<DeviceRequests>) {
        set_shared(&mut self.templates, &mut self.shared, key, requests);
    }

    pub fn set_class(&mut self, name: Name, class: Option<DeviceClass>) {
        match class {
            Some(class) => self.classes.insert(name, class),
            None => self.classes.remove(&name),
        };
    }

    pub fn set_list(&mut self, name: Name, list: Option<DeviceList>) {
        if let Some(DeviceList { node, .. }) = self.lists.remove(&name)
            && self.lists_by_node.get_mut(&node).is_some_and(|it| it.remove(&name) && it.is_empty())
        {
            self.lists_by_node.remove(&node);
        }
        if let Some(list) = list {
            self.lists_by_node.entry(list.node.clone()).or_default().insert(name.clone());
            self.lists.insert(name, list);
        }
    }

    pub fn list(&self, name: &str) -> Option<&DeviceList> {
        self.lists.get(name)
    }

    /// Whether the claim itself and its classes have been seen. A template can be replaced until
    /// then, and a class may yet turn out to be the TPU driver's.
    pub fn has_claim(&self, source: &ClaimSource) -> bool {
        let claim = source.claim.as_ref().and_then(|key| self.claims.get(key));
        claim.is_some_and(|all| all.iter().flatten().all(|it| self.classes.contains_key(&it.class)))
    }

    /// What a claim asks for, or else its template.
    pub fn requests(&self, source: &ClaimSource) -> Option<&DeviceRequests> {
        let claim = source.claim.as_ref().and_then(|key| self.claims.get(key));
        claim.or_else(|| self.templates.get(source.template.as_ref()?))
    }

    fn driver_of(&self, class: &str) -> Option<&Name> {
        self.classes.get(class)?.driver.as_ref()
    }

    pub fn is_for_chips(&self, request: &DeviceRequest) -> bool {
        *request.class == *TPU_DRIVER
            || self.driver_of(&request.class).is_some_and(|driver| **driver == *TPU_DRIVER)
    }

    /// What these claims need of a host, and the chips that they count. With `has_resource`, the pod
    /// gets its chips as `google.com/tpu`, and every claim is for something else.
    pub fn needs(&self, claims: &PodClaims, has_resource: bool) -> (DeviceNeeds, u32) {
        let (mut needs, mut count) = (DeviceNeeds::default(), claims.implicit_chips);
        if count > 0 && !has_resource {
            needs.chips = ChipRequest::ClaimsCount;
        }
        for source in &claims.sources {
            let Some(requests) = self.requests(source) else {
                let key = source.template.as_ref().or(source.claim.as_ref());
                let name = key.and_then(|key| key.split_once('/')).map(|(_, name)| name.into());
                needs.unseen = needs.unseen.or(name);
                continue;
            };
            for alternatives in requests.iter() {
                match alternatives.iter().find(|it| !has_resource && self.is_for_chips(it)) {
                    Some(DeviceRequest { count: None, .. }) => needs.chips = ChipRequest::ClaimsAll,
                    Some(DeviceRequest { count: Some(chips), .. }) => {
                        count = count.saturating_add(*chips);
                        if needs.chips == ChipRequest::Resource {
                            needs.chips = ChipRequest::ClaimsCount;
                        }
                    }
                    None => needs.others.extend(self.of_host(alternatives)),
                }
            }
        }
        (needs, count)
    }

    /// What a request needs of a host. Nothing, if some alternative could be met from elsewhere.
    fn of_host(&self, alternatives: &[DeviceRequest]) -> Option<Vec<(Name, u32)>> {
        let need = |request: &DeviceRequest| {
            let driver = self.driver_of(&request.class)?;
            let is_local = self.lists_on(None).all(|list| list.driver != *driver);
            is_local.then(|| (driver.clone(), request.count.unwrap_or(1)))
        };
        alternatives.iter().map(need).collect()
    }

    /// Whether a pod could be given a host's chips in the way that it asks for them.
    pub fn supplies(&self, host: &Host, needs: &DeviceNeeds) -> bool {
        match host.supply {
            Supply::Plugin => !needs.claims_chips(),
            Supply::Driver => {
                needs.claims_chips() || self.classes.values().any(|it| it.backs_tpu_resource)
            }
            // It is down, which is the better reason to give.
            Supply::None => true,
        }
    }

    fn lists_on(&self, node: Option<&Name>) -> impl Iterator<Item = &DeviceList> + Clone + use<'_> {
        let names = self.lists_by_node.get(&node.cloned()).into_iter().flatten();
        names.filter_map(|name| self.lists.get(name))
    }

    /// Adds what its ResourceSlices say to a TPU host. `old` is the copy that it replaces.
    pub fn equip(&self, host: &mut Host, old: Option<&Host>) {
        if host.wiring.is_none() && host.unsized_wiring.is_none() {
            return;
        }
        let lists = self.lists_on(Some(&host.name));
        let is_current = |list: &&DeviceList| {
            let mut pool =
                lists.clone().filter(|it| it.driver == list.driver && it.pool == list.pool);
            pool.all(|it| it.generation <= list.generation)
        };
        let (mut usable, mut expected) = (BTreeMap::<Name, u32>::new(), 0);
        for list in lists.clone().filter(is_current) {
            let total = usable.entry(list.driver.clone()).or_default();
            *total = total.saturating_add(list.usable);
            if *list.driver == *TPU_DRIVER {
                expected = expected.max(list.expected).max(*total);
            }
        }
        let chips = usable.get(TPU_DRIVER).copied();
        host.devices = usable.into_iter().collect();
        if host.supply == Supply::Plugin {
            return;
        }
        // The driver drops a failed chip from its list, which must not make the host a smaller one.
        size(host, expected.max(old.map_or(0, |old| old.chips)));
        host.supply = if chips.is_some() { Supply::Driver } else { Supply::None };
        if matches!(host.outage, None | Some(Outage::ChipsDown)) {
            host.outage = (chips.unwrap_or(0) < host.chips).then_some(Outage::ChipsDown);
        }
    }
}

/// Gives a host this many chips, if its Node doesn't tell how many it has.
fn size(host: &mut Host, chips: u32) {
    let Some(mut wiring) = host.unsized_wiring.as_deref().filter(|_| chips > 0).cloned() else {
        return;
    };
    let hosts = wiring.slice.as_ref().map(|(topology, _)| topology.hosts(chips));
    if let (Some((_, id @ SliceId::Pool(_))), Some(Some(1))) = (&mut wiring.slice, hosts) {
        *id = SliceId::Host(host.name.clone());
    }
    (host.chips, host.wiring) = (chips, (hosts != Some(None)).then_some(wiring));
}

fn set_shared(
    by_key: &mut HashMap<Name, DeviceRequests>,
    shared: &mut BTreeMap<DeviceRequests, usize>,
    key: Name,
    requests: Option<DeviceRequests>,
) {
    // An existing entry keeps its key, whose text the watch shares.
    let old = match requests {
        Some(requests) => {
            let users = shared.entry(requests);
            let copy = users.key().clone();
            *users.or_default() += 1;
            by_key.insert(key, copy)
        }
        None => by_key.remove(&key),
    };
    if let Some(old) = old
        && let Some(users) = shared.get_mut(&old)
    {
        *users -= 1;
        if *users == 0 {
            shared.remove(&old);
        }
    }
}
