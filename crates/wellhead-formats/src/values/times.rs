//! Dates and times as people write them.

use std::sync::LazyLock;

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};
use regex::{Captures, Regex};
use wellhead_core::{Error, ErrorKind};

use super::Flaw;
use super::numbers::scaled;
use crate::{Decoding, EpochUnit, RepeatedHour};

pub(crate) const SECOND: i128 = 1_000_000_000;
pub(crate) const DAY: i128 = 86_400 * SECOND;
/// The days since 1970 of the years 1 to 9999, which are all that Python has.
pub(crate) const DAYS: std::ops::RangeInclusive<i128> = -719_162..=2_932_896;
pub(crate) const EPOCH: DateTime = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = [
    "monday",
    "tuesday",
    "wednesday",
    "thursday",
    "friday",
    "saturday",
    "sunday",
];
const FILLERS: [&str; 10] = ["t", "at", "of", "st", "nd", "rd", "th", "年", "月", "日"];

#[expect(clippy::unwrap_used, reason = "the expression is constant")]
static TIME_OF_DAY: LazyLock<Regex> = LazyLock::new(|| {
    let expression = r"(?xi) [^0-9]
        ([0-9]{1,2}) : ([0-9]{2}) (?: : ([0-9]{2}) (?: [.,] ([0-9]{1,18}) )? )?
        (?: \s* ([ap]) \.? m \.? )?
        (?: \s* (z|utc|gmt) )?
        (?: \s* ([+-]) ([0-9]{1,2}) (?: :? ([0-9]{2}) )? (?: \s utc )? )?";
    Regex::new(expression).unwrap()
});

/// A time on some wall clock, and that clock's offset from UTC if it was given.
pub(crate) type Written = (DateTime, Option<Offset>);

/// What the user has said about dates and times.
#[derive(Clone, Debug)]
pub(crate) struct Calendar {
    day_first: Option<bool>,
    format: Option<String>,
    zone: TimeZone,
    is_utc: bool,
    repeated_hour: Option<RepeatedHour>,
    epoch_unit: Option<EpochUnit>,
}

fn unknown(text: &str) -> Flaw {
    let why = "is not a date in a usual spelling. For another spelling, set date_format, such as \
               \"%Y-%m-%d %H:%M\"";
    Flaw::of(text, why)
}

/// The nanoseconds from 1970 to `time`, on the same clock.
pub(crate) fn nanos_of(time: DateTime) -> i128 {
    time.duration_since(EPOCH).as_nanos()
}

impl Calendar {
    pub(crate) fn new(settings: &Decoding) -> Result<Self, Error> {
        let refuse = |message| Error::new(ErrorKind::Configuration, message);
        let zone = match settings.timezone.as_str() {
            "UTC" => TimeZone::UTC,
            name => TimeZone::get(name).map_err(|_| {
                refuse(format!(
                    "this machine knows no time zone {name:?}, such as Europe/Paris"
                ))
            })?,
        };
        let calendar = Self {
            day_first: settings.day_first,
            format: settings.date_format.clone(),
            zone,
            is_utc: settings.timezone == "UTC",
            repeated_hour: settings.repeated_hour,
            epoch_unit: settings.epoch_unit,
        };
        if let Some(format) = &calendar.format {
            // A format that cannot read what it writes would make every row bad.
            let sample = jiff::Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC);
            let sample = jiff::fmt::strtime::format(format, &sample).ok();
            if sample
                .and_then(|sample| calendar.by_format(&sample))
                .is_none()
            {
                return Err(refuse(format!(
                    "the date_format {format:?} does not give a date, as \"%d/%m/%Y %H:%M\" does"
                )));
            }
        }
        Ok(calendar)
    }

    /// Whether a time with no offset is in UTC. `None` if the user's own format goes first.
    #[inline]
    pub(super) fn is_utc_with_no_format(&self) -> Option<bool> {
        self.format.is_none().then_some(self.is_utc)
    }

    fn by_format(&self, text: &str) -> Option<Written> {
        let time = BrokenDownTime::parse(self.format.as_ref()?, text).ok()?;
        match time.timestamp() {
            Some(instant) => Some((Offset::UTC.to_datetime(instant), Some(Offset::UTC))),
            None => Some((time.to_datetime().ok()?, time.offset())),
        }
    }

    /// What `text` says. `None` if it is a bare number, and so no written date.
    pub(crate) fn read(&self, text: &str) -> Result<Option<Written>, Flaw> {
        if let Some(written) = self.by_format(text) {
            return Ok(Some(written));
        }
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        if is_digits(whole) && is_digits(fraction) {
            return Ok(compact(text).filter(|_| self.epoch_unit.is_none()));
        }
        // This parser would take a zone's name in brackets, and say nothing of it.
        if let Ok(pieces) = Pieces::parse(text)
            && (pieces.time_zone_annotation().is_none() || pieces.offset().is_some())
        {
            let time = pieces.date().to_datetime(pieces.time().unwrap_or_default());
            return Ok(Some((time, pieces.to_numeric_offset())));
        }
        self.by_words(text).map(Some)
    }

    fn by_words(&self, text: &str) -> Result<Written, Flaw> {
        // Bounds the work on text that is no date at all.
        if text.len() > 100 {
            return Err(unknown(text));
        }
        let Some(found) = TIME_OF_DAY.captures(text) else {
            return Ok((self.date(text, text)?.into(), None));
        };
        let (time, offset) = time_of_day(&found).ok_or_else(|| unknown(text))?;
        let [before, after] = [
            found.get(1).map(|it| it.start()),
            found.get(0).map(|it| it.end()),
        ];
        let rest = [&text[..before.unwrap_or(0)], &text[after.unwrap_or(0)..]].join(" ");
        Ok((self.date(&rest, text)?.to_datetime(time), offset))
    }

    /// `words` is `text` without its time of day.
    fn date(&self, words: &str, text: &str) -> Result<Date, Flaw> {
        let lower = words.to_lowercase();
        let is_space = |c: char| c.is_whitespace() || ",./-:".contains(c);
        let mut month = None;
        for word in lower.split(|c: char| is_space(c) || c.is_ascii_digit()) {
            let begins = |name: &&str| word.len() >= 3 && name.starts_with(word);
            match MONTHS.iter().position(begins) {
                Some(place) if month.is_none() => month = Some(place as i16 + 1),
                _ if word.is_empty() || FILLERS.contains(&word) || WEEKDAYS.iter().any(begins) => {}
                _ => return Err(unknown(text)),
            }
        }
        let numbers = words
            .split(|c: char| !c.is_ascii_digit())
            .filter(|it| !it.is_empty());
        let numbers = numbers.map(|digits| Some((digits.parse::<i16>().ok()?, digits.len())));
        let numbers: Vec<_> = numbers
            .collect::<Option<_>>()
            .ok_or_else(|| unknown(text))?;
        // As `strptime` has it.
        let full = |year, digits| match (digits, year) {
            (2, ..69) => 2000 + year,
            (2, _) => 1900 + year,
            _ => year,
        };
        let (year, month, day) = match (month, numbers.as_slice()) {
            (Some(month), &[(year, 4), (day, ..=2)]) => (year, month, day),
            (Some(month), &[(day, ..=2), (year, digits @ (2 | 4))]) => {
                (full(year, digits), month, day)
            }
            (None, &[(year, 4), (month, ..=2), (day, ..=2)]) => (year, month, day),
            (None, &[(first, ..=2), (second, ..=2), (year, digits @ (2 | 4))]) => {
                let day_first = self.day_first.or(match (first, second) {
                    // Where dates have dots, the day comes first.
                    (_, ..=12) if words.contains('.') => Some(true),
                    // The year may come first, too.
                    _ if digits == 2 => None,
                    (13.., _) => Some(true),
                    (_, 13..) => Some(false),
                    _ => (first == second).then_some(true),
                });
                let why = "is ambiguous: either the day or the month may come first. Set \
                           day_first, or a date_format";
                match day_first.ok_or_else(|| Flaw::of(text, why))? {
                    true => (full(year, digits), second, first),
                    false => (full(year, digits), first, second),
                }
            }
            _ => return Err(unknown(text)),
        };
        // Both have at most two digits.
        Date::new(year, month as i8, day as i8).map_err(|_| {
            let why = format_args!("is no date: {year} has no day {day} in month {month}");
            Flaw::of(text, why)
        })
    }

    /// The nanoseconds since 1970 in UTC.
    pub(crate) fn instant(&self, (time, offset): Written) -> Result<i128, Flaw> {
        let offset = match offset {
            Some(offset) => offset,
            None => match (
                self.zone.to_ambiguous_timestamp(time).offset(),
                self.repeated_hour,
            ) {
                (AmbiguousOffset::Unambiguous { offset }, _)
                | (AmbiguousOffset::Gap { before: offset, .. }, _)
                | (AmbiguousOffset::Fold { before: offset, .. }, Some(RepeatedHour::First))
                | (AmbiguousOffset::Fold { after: offset, .. }, Some(RepeatedHour::Second)) => {
                    offset
                }
                (AmbiguousOffset::Fold { .. }, None) => {
                    return Err(Flaw::new(format_args!(
                        "{time} is ambiguous: it came twice when the clocks went back. Set \
                         repeated_hour to \"first\" or \"second\""
                    )));
                }
            },
        };
        Ok(nanos_of(time) - i128::from(offset.seconds()) * SECOND)
    }

    /// The nanoseconds since 1970 of a number in plain text.
    pub(crate) fn since_epoch(&self, plain: &str, may_be_days: bool) -> Result<i128, Flaw> {
        let too_large = || Flaw::of(plain, "is not a time since 1970");
        let size = scaled(plain, 0).ok_or_else(too_large)?.0.unsigned_abs();
        // No unit but one puts a number between the years 1973 and 2286.
        let scale = match (self.epoch_unit, size.checked_ilog10().unwrap_or(0)) {
            (None, _) if may_be_days && (25_000..75_000).contains(&size) => {
                let why = "is ambiguous: it may be a spreadsheet's count of days. Save the column \
                           as dates, or set epoch_unit to \"s\" for seconds since 1970";
                return Err(Flaw::of(plain, why));
            }
            (Some(EpochUnit::Seconds), _) | (None, 8 | 9) => 9,
            (Some(EpochUnit::Millis), _) | (None, 12) => 6,
            (None, 11) if compact(plain).is_none() => 6,
            (Some(EpochUnit::Micros), _) | (None, 14 | 15) => 3,
            (Some(_), _) | (None, 17 | 18) => 0,
            _ => {
                let why = "is ambiguous: it may be a date or a count since 1970. Set date_format, \
                           such as \"%d%m%Y\", or set epoch_unit, such as \"s\"";
                return Err(Flaw::of(plain, why));
            }
        };
        Ok(scaled(plain, scale).ok_or_else(too_large)?.0)
    }
}

/// Such as `20260102` and `20260102103000`.
fn compact(digits: &str) -> Option<Written> {
    let time = match digits.len() {
        8 => Date::strptime("%Y%m%d", digits).ok()?.into(),
        12 => DateTime::strptime("%Y%m%d%H%M", digits).ok()?,
        14 => DateTime::strptime("%Y%m%d%H%M%S", digits).ok()?,
        _ => return None,
    };
    (1900..2200).contains(&time.year()).then_some((time, None))
}

fn time_of_day(found: &Captures<'_>) -> Option<(Time, Option<Offset>)> {
    let text = |group| found.get(group).map(|it| it.as_str());
    let number = |group| text(group).map_or(Some(0), |digits| digits.parse::<i8>().ok());
    let hour = match (number(1)?, text(5)) {
        (hour, None) => hour,
        (hour @ 1..=12, Some("p" | "P")) => hour % 12 + 12,
        (hour @ 1..=12, _) => hour % 12,
        _ => return None,
    };
    let nanos = format!("{:0<9.9}", text(4).unwrap_or("")).parse().ok()?;
    let east = i32::from(number(8)?) * 3600 + i32::from(number(9)?) * 60;
    let offset = Offset::from_seconds(if text(7) == Some("-") { -east } else { east }).ok()?;
    let time = Time::new(hour, number(2)?, number(3)?, nanos).ok()?;
    Some((time, text(6).or(text(7)).map(|_| offset)))
}
