//! Instants and durations as plain values, so that decisions can take the time as an argument.

use std::{
    borrow::Cow,
    fmt,
    ops::{Add, Sub},
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An instant, in milliseconds since the Unix epoch. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub i64);

impl Time {
    /// Later than any other.
    pub const NEVER: Self = Self(i64::MAX);

    /// Reads the wall clock, which is what the cluster's timestamps are compared with.
    pub fn now() -> Self {
        Self(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    /// The time from `earlier` to this instant, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }

    /// The start of its second, hour or day, in UTC.
    #[must_use]
    pub fn floor(self, unit: Duration) -> Self {
        Self(self.0.saturating_sub(self.0.rem_euclid(millis(unit).max(1))))
    }

    /// Such as `2030-01-31`, in UTC.
    pub fn date(self) -> String {
        self.to_string().chars().take_while(|&c| c != 'T').collect()
    }

    /// Such as `2030-01-31 14:05 UTC`.
    pub fn to_the_minute(self) -> String {
        let stamp = Timestamp::from_millisecond(self.0).unwrap_or(Timestamp::MAX);
        stamp.strftime("%F %H:%M UTC").to_string()
    }
}

/// RFC 3339, in whole seconds.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Timestamp::from_second(self.0.div_euclid(1000)).unwrap_or(Timestamp::MAX).fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stamp = String::deserialize(deserializer)?.parse().map_err(de::Error::custom);
        stamp.map(|stamp: Timestamp| Self(stamp.as_millisecond()))
    }
}

impl JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

const UNITS: [(char, u64); 4] = [('d', 86_400), ('h', 3_600), ('m', 60), ('s', 1)];

/// Text that is not a duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration; write whole numbers with d, h, m or s, such as 90s, 1h30m or 7d")]
pub struct DurationError(String);

/// Reads `0`, `90s`, `1h30m` or `7d`: whole numbers with units, largest unit first.
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let parse = || {
        let mut rest = text;
        let mut seconds: u64 = 0;
        for (unit, length) in UNITS {
            if let Some((count, after)) = rest.split_once(unit) {
                seconds = seconds.checked_add(count.parse::<u64>().ok()?.checked_mul(length)?)?;
                rest = after;
            }
        }
        let whole = text == "0" || (rest.is_empty() && !text.is_empty());
        whole.then(|| Duration::from_secs(seconds))
    };
    parse().ok_or_else(|| DurationError(text.to_owned()))
}

/// Writes whole seconds in the form that [`parse_duration`] reads.
pub fn format_duration(duration: Duration) -> String {
    let mut rest = duration.as_secs();
    let mut parts = Vec::new();
    for (unit, length) in UNITS {
        if rest >= length {
            parts.push(format!("{}{unit}", rest / length));
            rest %= length;
        }
    }
    if parts.is_empty() { "0s".to_owned() } else { parts.concat() }
}

/// Writes a duration for a reader, in its largest unit and the next: `45s`, `3h5m` or `2d`.
pub fn format_roughly(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let step = UNITS.windows(2).find(|pair| seconds >= pair[0].1).map_or(1, |pair| pair[1].1);
    format_duration(Duration::from_secs(seconds - seconds % step))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_trip() {
        for (text, seconds) in [("0s", 0), ("1m30s", 90), ("2h", 7_200), ("7d1s", 604_801)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)));
            assert_eq!(format_duration(Duration::from_secs(seconds)), text);
        }
        assert_eq!(parse_duration("0"), Ok(Duration::ZERO));
        assert_eq!(parse_duration("90s"), Ok(Duration::from_secs(90)));
    }

    #[test]
    fn refuses_what_is_not_a_duration() {
        for text in ["", "90", "h", "1.5h", "-1s", "1s1h", "5ms", "1w", "99999999999999999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
