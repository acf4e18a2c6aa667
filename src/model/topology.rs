//! The chip layout of a slice, such as `2x4` or `4x4x8`.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Two or three positive dimensions whose product fits a `u32`. Ordered by size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Topology {
    chips: u32,
    /// The last is 0 in a two-dimensional topology.
    dimensions: [u32; 3],
}

/// Text that is not spelled the way GKE spells a topology.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not a topology; write two or three numbers joined by \"x\", such as 2x4 or 4x4x8"
)]
pub struct TopologyError(String);

impl Topology {
    /// The largest partition, and the unit that larger slices are built from.
    pub const CUBE: Self = Self { chips: 64, dimensions: [4, 4, 4] };

    /// The chips in a slice of this topology.
    pub fn chips(self) -> u32 {
        self.chips
    }

    /// The two or three dimensions, as written.
    pub fn dimensions(&self) -> &[u32] {
        let count = if self.dimensions[2] == 0 { 2 } else { 3 };
        &self.dimensions[..count]
    }

    /// The hosts in a slice, unless hosts of this size don't divide it.
    pub fn hosts(self, chips_per_host: u32) -> Option<u32> {
        self.chips.is_multiple_of(chips_per_host).then(|| self.chips / chips_per_host)
    }

    /// The cubes in a slice, if it is built from whole cubes.
    pub fn cubes(self) -> Option<u32> {
        let whole = self.dimensions.iter().all(|&side| side > 0 && side.is_multiple_of(4));
        whole.then_some(self.chips / Self::CUBE.chips)
    }

    /// The topology of the partitions that a slice is formed from: cubes, or else itself.
    #[must_use]
    pub fn unit(self) -> Self {
        if self.cubes().is_some() { Self::CUBE } else { self }
    }
}

impl FromStr for Topology {
    type Err = TopologyError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Node labels are compared as text, so `04x4` and `+4x4` are not `4x4`.
        let side = |part: &str| part.parse::<u32>().ok().filter(|_| !part.starts_with(['0', '+']));
        let parse = || {
            let sides: Vec<u32> = text.splitn(4, 'x').map(side).collect::<Option<_>>()?;
            let chips = sides.iter().try_fold(1, |product, &side| side.checked_mul(product))?;
            match sides[..] {
                [a, b] => Some(Self { chips, dimensions: [a, b, 0] }),
                [a, b, c] => Some(Self { chips, dimensions: [a, b, c] }),
                _ => None,
            }
        };
        parse().ok_or_else(|| TopologyError(text.to_owned()))
    }
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dimensions {
            [a, b, 0] => write!(f, "{a}x{b}"),
            [a, b, c] => write!(f, "{a}x{b}x{c}"),
        }
    }
}

impl TryFrom<String> for Topology {
    type Error = TopologyError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Topology> for String {
    fn from(topology: Topology) -> Self {
        topology.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_chips_hosts_and_cubes() {
        for (text, chips, hosts, cubes) in [
            ("1x1", 1, None, None),
            ("2x4", 8, Some(2), None),
            ("8x8", 64, Some(16), None),
            ("2x4x4", 32, Some(8), None),
            ("4x8x8", 256, Some(64), Some(4)),
        ] {
            let topology: Topology = text.parse().unwrap();
            assert_eq!(
                (topology.chips(), topology.hosts(4), topology.cubes()),
                (chips, hosts, cubes)
            );
            assert_eq!(topology.hosts(0), None);
            assert_eq!(topology.to_string(), text);
        }
    }

    #[test]
    fn refuses_other_spellings() {
        for text in ["", "4", "4X4", "04x4", "+4x4", "4x", "0x4", "4x4 ", "2x2x2x2", "99999x99999"]
        {
            assert!(text.parse::<Topology>().is_err(), "{text}");
        }
    }
}
