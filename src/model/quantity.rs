//! Kubernetes resource quantities, parsed exactly.
//!
//! The API server keeps spellings such as `+4`, `04` and `4e0` as they were written, so all of
//! them have to read the same here.

use std::str::FromStr;

/// A non-negative amount in thousandths, rounded up as the API server rounds it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(u64);

/// Why text is not a usable quantity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    /// It doesn't follow the grammar.
    #[error("is not a quantity")]
    Malformed,
    /// It is below zero.
    #[error("is negative")]
    Negative,
    /// It is beyond anything that a node could offer.
    #[error("is too large")]
    TooLarge,
}

impl Quantity {
    /// The amount in thousandths of its unit.
    pub fn millis(self) -> u64 {
        self.0
    }

    /// The amount, if it is a whole number.
    pub fn whole(self) -> Option<u64> {
        self.0.is_multiple_of(1000).then_some(self.0 / 1000)
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = unsigned.split_at(end.unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(QuantityError::Malformed);
        }
        let (tens, twos) = scale(suffix).ok_or(QuantityError::Malformed)?;

        let (digits, shift) = significand(whole, fraction);
        if digits == 0 {
            return Ok(Self(0));
        }
        if text.starts_with('-') {
            return Err(QuantityError::Negative);
        }
        let amount = digits.checked_mul(1 << twos);
        let exponent = i64::from(tens) + shift + 3;
        let power = u32::try_from(exponent.abs()).ok().and_then(|n| 10_u128.checked_pow(n));
        let millis = match (amount, power) {
            (Some(amount), Some(power)) if exponent >= 0 => amount.checked_mul(power),
            (Some(amount), Some(power)) => Some(amount.div_ceil(power)),
            (Some(_), None) if exponent < 0 => Some(1),
            _ => None,
        };
        millis.and_then(|millis| millis.try_into().ok()).map(Self).ok_or(QuantityError::TooLarge)
    }
}

/// The number as digits and a power of ten. Digits past the twentieth only round it up.
fn significand(whole: &str, fraction: &str) -> (u128, i64) {
    let (mut digits, mut shift, mut inexact) = (0_u128, 0_i64, false);
    for (position, byte) in whole.bytes().chain(fraction.bytes()).enumerate() {
        shift -= i64::from(position >= whole.len());
        if digits < 10_u128.pow(19) {
            digits = digits * 10 + u128::from(byte - b'0');
        } else {
            shift += 1;
            inexact |= byte != b'0';
        }
    }
    (digits + u128::from(inexact), shift)
}

/// The powers of ten and of two that a suffix stands for.
fn scale(suffix: &str) -> Option<(i32, u32)> {
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    let decimal = DECIMAL.into_iter().zip((-9..).step_by(3)).map(|(name, tens)| (name, (tens, 0)));
    let binary = BINARY.into_iter().zip((10..).step_by(10)).map(|(name, twos)| (name, (0, twos)));
    match decimal.chain(binary).find(|&(name, _)| name == suffix) {
        Some((_, scale)) => Some(scale),
        None => Some((suffix.strip_prefix(['e', 'E'])?.parse().ok()?, 0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<u64, QuantityError> {
        text.parse().map(Quantity::millis)
    }

    #[test]
    fn every_spelling_of_four_reads_the_same() {
        let long = format!("4.{}", "0".repeat(100));
        let padded = format!("{}4", "0".repeat(100));
        for text in [
            "4",
            "+4",
            "04",
            "4.",
            "4.0",
            "4e0",
            "4E+0",
            "40e-1",
            "4000m",
            "0.004k",
            ".4e1",
            " 4",
            "3.9999",
            "4000000u",
            "0.00390625Ki",
            &long,
            &padded,
        ] {
            assert_eq!(parse(text), Ok(4000), "{text}");
        }
    }

    #[test]
    fn reads_suffixes_and_extremes() {
        for (text, millis) in [
            ("1Ki", 1_024_000),
            ("1.5Gi", 1_610_612_736_000),
            ("200G", 200_000_000_000_000),
            ("3500m", 3500),
            ("1n", 1),
            ("1e-99", 1),
            ("4.00000000000000000000000001", 4001),
            ("-0", 0),
            ("0e99", 0),
        ] {
            assert_eq!(parse(text), Ok(millis), "{text}");
        }
    }

    #[test]
    fn names_what_is_wrong() {
        for text in ["", "four", ".", "1..2", "4K", "4e", "4 Gi", "--4", "4e1.5"] {
            assert_eq!(parse(text), Err(QuantityError::Malformed), "{text}");
        }
        for text in ["1000000000000000000000", "1e99", "9Ei", "1e2147483647"] {
            assert_eq!(parse(text), Err(QuantityError::TooLarge), "{text}");
        }
        assert_eq!(parse("-4"), Err(QuantityError::Negative));
    }
}
