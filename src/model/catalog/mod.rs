//! The TPU generations, their machine types and the topologies that each can be wired into.

use std::{cmp::Reverse, num::NonZeroU32};

use serde::Deserialize;
use serde_json::Value;

use crate::model::Topology;

/// Every known accelerator. No two share a name.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Catalog {
    accelerators: Vec<Accelerator>,
}

/// One value of the accelerator node label.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Accelerator {
    pub name: String,
    type_prefix: String,
    cores_per_chip: NonZeroU32,
    /// Whether the containers of one pod may divide a host's chips between them.
    #[serde(default)]
    pub several_containers: bool,
    pub machines: Vec<Machine>,
}

/// A machine type: one size of host.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Machine {
    pub name: String,
    pub chips: u32,
    pub cpus: Option<u32>,
    #[serde(rename = "memoryGiB")]
    pub memory_gib: Option<u32>,
    #[serde(default)]
    topologies: Vec<Topology>,
    cubes: Option<Cubes>,
}

/// Allows every topology whose three dimensions are multiples of four, in ascending order.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Cubes {
    max_chips: u32,
    #[serde(default)]
    tolerated_chips: u32,
    #[serde(default)]
    tolerates_unsorted: bool,
}

/// Whether hosts can be wired into a topology. Ordered from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Support {
    Impossible,
    /// Google's xpk accepts it, but GKE's documentation doesn't list it.
    Undocumented,
    Documented,
}

/// Why a catalogue file can't be used.
#[derive(Debug, thiserror::Error)]
pub enum CatalogError {
    #[error("{0}")]
    Syntax(String),
    #[error("accelerator {0:?} is listed twice; merge the entries")]
    Repeated(String),
    #[error("accelerator {0:?} has no machines; list at least one")]
    NoMachines(String),
    #[error("machine {0:?} has no topologies; give it `topologies` or `cubes`")]
    NoTopologies(String),
    #[error("machine {machine:?} has {chips} chips, which don't divide topology {topology}")]
    Indivisible { machine: String, chips: u32, topology: Topology },
}

impl Catalog {
    /// The generations that this build knows.
    pub fn embedded() -> Self {
        Self::parse(include_str!("accelerators.yaml")).expect("the embedded catalogue is valid")
    }

    /// Adds the accelerators of a YAML or JSON file. One with a known name replaces the old entry.
    pub fn extend(&mut self, text: &str) -> Result<(), CatalogError> {
        let added = Self::parse(text)?;
        self.accelerators.retain(|old| added.accelerator(&old.name).is_none());
        self.accelerators.extend(added.accelerators);
        Ok(())
    }

    pub fn accelerators(&self) -> &[Accelerator] {
        &self.accelerators
    }

    pub fn accelerator(&self, name: &str) -> Option<&Accelerator> {
        self.accelerators.iter().find(|accelerator| accelerator.name == name)
    }

    /// The known name that someone who wrote `name` most likely meant.
    pub fn nearest(&self, name: &str) -> &str {
        let name = name.to_lowercase().replace("v5e", "v5-lite-pod").replace("v7", "tpu7");
        // The generation counts for more than the words around it.
        let generation = |name: &str| name.chars().find(char::is_ascii_digit);
        let distance = |known: &&Accelerator| {
            let named = name.contains(&known.type_prefix).then_some(known.type_prefix.len());
            let other_generation = generation(&name) != generation(&known.name);
            (other_generation, Reverse(named), strsim::levenshtein(&name, &known.name))
        };
        self.accelerators.iter().min_by_key(distance).map_or("", |known| &known.name)
    }

    fn parse(text: &str) -> Result<Self, CatalogError> {
        let mut value = serde_saphyr::from_str(text)
            .map_err(|error| CatalogError::Syntax(error.without_snippet().to_string()))?;
        tidy("", &mut value);
        let catalog: Self = serde_path_to_error::deserialize(value).map_err(|error| {
            let message = error.to_string().replace("a nonzero u32", "a whole number from 1");
            CatalogError::Syntax(message.replace("expected u32", "expected a whole number"))
        })?;
        for (position, accelerator) in catalog.accelerators.iter().enumerate() {
            let name = &accelerator.name;
            if catalog.accelerators[..position].iter().any(|earlier| earlier.name == *name) {
                return Err(CatalogError::Repeated(name.clone()));
            }
            if accelerator.machines.is_empty() {
                return Err(CatalogError::NoMachines(name.clone()));
            }
            accelerator.machines.iter().try_for_each(Machine::verify)?;
        }
        Ok(catalog)
    }
}

/// Reads a null field as one that was left out, `2.0` as `2`, and a value with or without quotes.
fn tidy(key: &str, value: &mut Value) {
    let holds_text = matches!(key, "name" | "typePrefix" | "topologies");
    let text = match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            return fields.iter_mut().for_each(|(key, field)| tidy(key, field));
        }
        Value::Array(items) => return items.iter_mut().for_each(|item| tidy(key, item)),
        Value::Null => return,
        Value::String(text) => text.clone(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
    };
    if holds_text {
        *value = text.into();
    } else if let Ok(whole) = text.trim_end_matches(".0").parse::<u32>() {
        *value = whole.into();
    } else if let Ok(switch) = text.parse::<bool>() {
        *value = switch.into();
    }
}

impl Accelerator {
    /// The value of `TPU_ACCELERATOR_TYPE` on a slice, which counts its cores.
    pub fn type_name(&self, topology: Topology) -> String {
        let cores = u64::from(topology.chips()) * u64::from(self.cores_per_chip.get());
        format!("{}-{cores}", self.type_prefix)
    }

    /// The best support that any of its machines has for a topology.
    pub fn support(&self, topology: Topology) -> Support {
        let each = self.machines.iter().map(|machine| machine.support(topology));
        each.max().unwrap_or(Support::Impossible)
    }

    /// Its documented topologies, in words.
    pub fn describe_topologies(&self) -> String {
        let mut listed: Vec<_> = self.machines.iter().flat_map(|m| &m.topologies).collect();
        listed.sort();
        listed.dedup();
        let mut parts: Vec<_> = listed.iter().map(ToString::to_string).collect();
        let largest = self.machines.iter().filter_map(|m| m.cubes).map(|c| c.max_chips).max();
        parts.extend(largest.map(|chips| format!("ascending multiples of 4 up to {chips} chips")));
        parts.join(", ")
    }
}

impl Machine {
    pub fn support(&self, topology: Topology) -> Support {
        if self.topologies.contains(&topology) {
            return Support::Documented;
        }
        let Some(cubes) = self.cubes.filter(|_| topology.cubes().is_some()) else {
            return Support::Impossible;
        };
        let (chips, sorted) = (topology.chips(), topology.dimensions().is_sorted());
        if sorted && chips <= cubes.max_chips {
            Support::Documented
        } else if (sorted || cubes.tolerates_unsorted)
            && chips <= cubes.max_chips.max(cubes.tolerated_chips)
        {
            Support::Undocumented
        } else {
            Support::Impossible
        }
    }

    /// The topology in which one host is the whole slice, if the machine has one.
    pub fn single_host(&self) -> Option<Topology> {
        self.topologies.iter().copied().find(|topology| topology.chips() == self.chips)
    }

    fn verify(&self) -> Result<(), CatalogError> {
        let mut units = self.topologies.clone();
        units.extend(self.cubes.map(|_| Topology::CUBE));
        if units.is_empty() {
            return Err(CatalogError::NoTopologies(self.name.clone()));
        }
        match units.into_iter().find(|topology| topology.hosts(self.chips).is_none()) {
            Some(topology) => Err(CatalogError::Indivisible {
                machine: self.name.clone(),
                chips: self.chips,
                topology,
            }),
            None => Ok(()),
        }
    }
}
