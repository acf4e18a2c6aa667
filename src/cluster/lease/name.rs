//! The `NS/NAME` by which flags name a Lease.

use std::{fmt, str::FromStr};

/// Where a Lease is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseName {
    pub namespace: String,
    pub name: String,
}

impl FromStr for LeaseName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'))
        };
        match text.split_once('/') {
            Some((namespace, name)) if is_name(namespace) && is_name(name) => {
                Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
            }
            _ => Err("write NAMESPACE/NAME in lower case, such as kube-system/slicekeeper"),
        }
    }
}

impl fmt::Display for LeaseName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_only_a_namespace_and_a_name() {
        assert_eq!("a-1/b.c".parse::<LeaseName>().unwrap().to_string(), "a-1/b.c");
        for text in ["", "a", "a/", "/b", "a/b/c", "A/b", "a/..", "a/b?watch"] {
            assert!(text.parse::<LeaseName>().is_err(), "{text}");
        }
    }
}
