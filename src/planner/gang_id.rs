//! The name of a gang.

use std::ops::RangeInclusive;

use crate::model::Name;

/// A group, the replica within it, and which of the gangs that its pods divide into.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GangId {
    pub(crate) group: Name,
    pub(crate) replica: u32,
    pub(crate) ordinal: u32,
}

impl GangId {
    pub(crate) fn all_in(group: &Name) -> RangeInclusive<Self> {
        let at = |n| Self { group: group.clone(), replica: n, ordinal: n };
        at(0)..=at(u32::MAX)
    }

    /// A short name that is the same in every process and every release.
    pub(crate) fn digest(&self, salt: &str) -> String {
        let text = format!("{}/{}/{}{salt}", self.group, self.replica, self.ordinal);
        format!("{:016x}", fnv(&text))
    }
}

/// 64-bit FNV-1a. Its results are stored in clusters, and std's hashers may change.
pub(crate) fn fnv(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}
