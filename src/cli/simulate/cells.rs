//! The values in a file of runs, as programs write them and spreadsheets save them.
//!
//! Each error is a sentence that follows the quoted value.

use std::{ops::RangeInclusive, time::Duration};

use jiff::{Timestamp, civil::DateTime, tz::Offset};

use crate::model::{Time, parse_duration};

const LONGEST: Duration = Duration::from_hours(366 * 24);

/// How a file writes its numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Numbers {
    /// As in 1,234.5. A spreadsheet that has a decimal comma separates its columns otherwise.
    DecimalPoint,
    /// Either mark may be the decimal one.
    Unknown,
}

/// An instant in whole seconds, as Kubernetes keeps them, and whether its zone was stated.
pub(super) fn time(text: &str) -> Result<(Time, bool), String> {
    let zoned = text.parse::<Timestamp>().ok().map(|stamp| (stamp, true));
    let in_utc = || Some((Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok()?, false));
    match zoned.or_else(in_utc) {
        Some((stamp, _)) if stamp.as_second() < 0 => Err("is before 1970".to_owned()),
        Some((stamp, has_zone)) => Ok((Time(stamp.as_second() * 1000), has_zone)),
        None => Err("is not a time; write it as in 2030-01-31T18:00:00Z".to_owned()),
    }
}

/// A spreadsheet writes TRUE.
pub(super) fn flag(text: &str) -> Result<bool, String> {
    text.to_lowercase().parse().map_err(|_| "is not true or false".to_owned())
}

impl Numbers {
    pub(super) fn whole<T: TryFrom<i64>>(
        self,
        text: &str,
        range: RangeInclusive<i64>,
    ) -> Result<T, String> {
        // A whole float is displayed without a point.
        let number = self.read(text)?.and_then(|it| it.to_string().parse().ok());
        let number = number.filter(|it| range.contains(it)).and_then(|it| T::try_from(it).ok());
        number.ok_or_else(|| {
            format!("is not a whole number from {} to {}", range.start(), range.end())
        })
    }

    /// Seconds, which are rounded, or a duration such as `1h30m`.
    pub(super) fn duration(self, text: &str) -> Result<Duration, String> {
        let seconds = self.read(text)?.and_then(|it| Duration::try_from_secs_f64(it.round()).ok());
        match seconds.or_else(|| parse_duration(text).ok()) {
            Some(duration) if duration > LONGEST => Err("is longer than a year".to_owned()),
            Some(duration) => Ok(duration),
            None => Err("is not a length of time; write seconds, as in 5400, or 1h30m".to_owned()),
        }
    }

    fn read(self, text: &str) -> Result<Option<f64>, String> {
        let is_grouped_by = |mark: char, digits: &str| {
            let mut groups = digits.trim_start_matches('-').split(mark);
            let first = groups.next().unwrap_or_default();
            digits.contains(mark)
                && (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && groups.all(|group| group.len() == 3)
        };
        let decimal = match text.chars().rfind(|c| matches!(c, '.' | ',')) {
            Some(mark) if is_grouped_by(mark, text) => match (self, text.matches(mark).count()) {
                (Self::Unknown, 1) => {
                    let fix = "save the column without thousands separators or decimals";
                    return Err(format!("could have a decimal or a thousands separator; {fix}"));
                }
                (Self::DecimalPoint, 1) if mark == '.' => Some(mark),
                _ => None,
            },
            mark => mark,
        };
        let (whole, fraction) = decimal.and_then(|it| text.rsplit_once(it)).unwrap_or((text, "0"));
        let marks = [',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}'];
        let grouping = marks.into_iter().find(|&mark| is_grouped_by(mark, whole));
        let whole = grouping.map_or_else(|| whole.to_owned(), |mark| whole.replace(mark, ""));
        let number = if decimal.is_some() { format!("{whole}.{fraction}") } else { whole };
        Ok(number.parse().ok().filter(|number: &f64| number.is_finite()))
    }
}

#[cfg(test)]
mod tests {
    use super::{Numbers::*, *};

    #[test]
    fn a_number_is_read_only_if_it_has_one_meaning() {
        for (text, with_points, unknown) in [
            ("5400", Some(5400), Some(5400)),
            ("5400.4", Some(5400), Some(5400)),
            ("5400,00", Some(5400), Some(5400)),
            ("5,400", Some(5400), None),
            ("5.400", Some(5), None),
            ("0.600", Some(1), Some(1)),
            ("5,400.00", Some(5400), Some(5400)),
            ("5.400,00", Some(5400), Some(5400)),
            ("1.005.400", Some(1_005_400), Some(1_005_400)),
            ("5\u{a0}400", Some(5400), Some(5400)),
            ("5.4E+03", Some(5400), Some(5400)),
            ("1h30m", Some(5400), Some(5400)),
            ("54 00", None, None),
            ("5,4,0", None, None),
            ("-5", None, None),
            ("inf", None, None),
            ("1e300", None, None),
        ] {
            let read = |numbers: Numbers| numbers.duration(text).ok().map(|it| it.as_secs());
            assert_eq!((read(DecimalPoint), read(Unknown)), (with_points, unknown), "{text}");
        }
        assert_eq!(Unknown.whole("4.0", 1..=8), Ok(4));
        assert!(Unknown.whole::<u32>("4.5", 1..=8).is_err());
    }
}
