//! Finds the event time in a line.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};
use wellhead_core::read::WatermarkPolicy;
use wellhead_core::{Result, Timestamp};

use super::misconfigured;

const ISO_8601: &str =
    r"(?-u)\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:[Zz]|[+-]\d\d:?\d\d)?";

/// How far a line may lie behind the one before, at least and at most, in the hour that comes twice
/// when the clocks go back.
const DISORDER: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(1200));

pub(super) const CONTAINER: &str = "container";

/// How lines tell their time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LineTime {
    /// A `strptime` format, which is read from the start of the text. `iso8601` stands for the first
    /// time of that form anywhere in it, and `container` for the time that a container's runtime
    /// gave the line.
    pub format: String,
    /// A regular expression that finds the text: its first group, or else all of its match. By
    /// default the text is the line.
    pub pattern: Option<String>,
    /// The zone of times that name none, such as `Europe/Paris`.
    pub zone: String,
    /// How much older a line may be than the newest before it, in any file.
    pub out_of_orderness: Duration,
    /// After this long without a line, the watermark follows the clock.
    pub idle_timeout: Option<Duration>,
    /// The runner's watermark when the run began, which may be later than that of the mark.
    #[doc(hidden)]
    pub first_watermark: Timestamp,
}

impl LineTime {
    /// Times in UTC, and in order.
    pub fn new(format: impl Into<String>) -> Self {
        Self {
            format: format.into(),
            pattern: None,
            zone: "UTC".into(),
            out_of_orderness: Duration::ZERO,
            idle_timeout: None,
            first_watermark: Timestamp::MIN,
        }
    }
}

pub(super) fn regex(expression: &str, what: &str) -> Result<Regex> {
    Regex::new(expression).map_err(|error| {
        misconfigured(format!(
            "{what} is not a regular expression that can be used: {error}"
        ))
    })
}

enum Form {
    Iso(Regex),
    Format(String),
}

struct TimeParser {
    form: Form,
    pattern: Option<Regex>,
    zone: TimeZone,
    disorder: Duration,
}

/// What is known of when a line was written.
#[derive(Clone, Copy)]
struct Context {
    now: Timestamp,
    /// The time of the line before it in its file, and the latest of any file.
    last: Option<Timestamp>,
    newest: Option<Timestamp>,
}

impl TimeParser {
    fn new(time: &LineTime) -> Result<Self> {
        let zone = TimeZone::get(&time.zone)
            .ok()
            .or((time.zone == "UTC").then_some(TimeZone::UTC));
        let mut parser = Self {
            form: Form::Format(time.format.clone()),
            pattern: None,
            disorder: time.out_of_orderness.clamp(DISORDER.0, DISORDER.1),
            zone: zone.ok_or_else(|| {
                misconfigured(format!(
                    "this machine knows no time zone {:?}, such as Europe/Paris",
                    time.zone
                ))
            })?,
        };
        if ["iso8601", CONTAINER].contains(&time.format.as_str()) {
            parser.form = Form::Iso(regex(ISO_8601, "iso8601")?);
        } else {
            // A format that cannot read what it writes would leave every line without a time.
            let now = jiff::Timestamp::now();
            let sample =
                jiff::fmt::strtime::format(&time.format, &now.to_zoned_datetime(TimeZone::UTC));
            if sample
                .ok()
                .and_then(|sample| {
                    parser.parse(
                        sample.as_bytes(),
                        Context {
                            now: micros(now),
                            last: None,
                            newest: None,
                        },
                    )
                })
                .is_none()
            {
                return Err(misconfigured(format!(
                    "the timestamp format {:?} does not give a date and a time. Use iso8601, or such as \"%Y-%m-%d %H:%M:%S\".",
                    time.format
                )));
            }
        }
        parser.pattern = time
            .pattern
            .as_ref()
            .map(|pattern| regex(pattern, "the timestamp pattern"))
            .transpose()?;
        Ok(parser)
    }

    fn parse(&self, mut text: &[u8], context: Context) -> Option<Timestamp> {
        if let Some(pattern) = &self.pattern {
            let found = pattern.captures(text)?;
            text = found.get(1).or(found.get(0))?.as_bytes();
        }
        match &self.form {
            Form::Iso(iso) => {
                let text = str::from_utf8(iso.find(text)?.as_bytes()).ok()?;
                (text.parse().ok().map(micros))
                    .or_else(|| self.in_zone(text.parse().ok()?, context))
            }
            Form::Format(format) => {
                let (mut time, _) = BrokenDownTime::parse_prefix(format, text).ok()?;
                if let Some(time) = self.instant(&time, context) {
                    return Some(time);
                }
                // Syslog names no year. It is the latest one that does not lie ahead.
                let soon = context.now + Duration::from_secs(2 * 86_400);
                let year = TimeZone::UTC
                    .to_datetime(jiff::Timestamp::from_microsecond(soon.micros()).ok()?)
                    .year();
                time.year()
                    .is_none()
                    .then_some([year, year - 1])?
                    .into_iter()
                    .find_map(|year| {
                        time.set_year(Some(year)).ok()?;
                        self.instant(&time, context).filter(|&time| time <= soon)
                    })
            }
        }
    }

    fn instant(&self, time: &BrokenDownTime, context: Context) -> Option<Timestamp> {
        match time.timestamp().is_some() || time.offset().is_some() {
            true => time.to_timestamp().ok().map(micros),
            false => self.in_zone(time.to_datetime().ok()?, context),
        }
    }

    /// A time that came twice is the second once the log has passed the first, or if that is now.
    fn in_zone(&self, time: DateTime, context: Context) -> Option<Timestamp> {
        let both = self.zone.to_ambiguous_timestamp(time);
        let first = micros(both.compatible().ok()?);
        if !both.is_ambiguous() {
            return Some(first);
        }
        let second = micros(both.later().ok()?);
        let is_near = |time: &Timestamp| *time <= second + self.disorder;
        let before = context.last.or(context.newest.filter(is_near));
        let is_now = is_near(&context.now) && second <= context.now + self.disorder;
        Some(if is_now || before > Some(first + self.disorder) {
            second
        } else {
            first
        })
    }
}

pub(super) fn now() -> Timestamp {
    micros(jiff::Timestamp::now())
}

fn micros(time: jiff::Timestamp) -> Timestamp {
    Timestamp::from_micros(time.as_microsecond())
}

/// The event times that were parsed from one file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct FileTimes {
    last: Timestamp,
    latest: Timestamp,
}

/// Gives lines their event times, and follows them with a watermark.
pub(super) struct EventClock {
    parser: TimeParser,
    policy: WatermarkPolicy,
    out_of_orderness: Duration,
    first_watermark: Timestamp,
    newest: Option<Timestamp>,
}

impl EventClock {
    pub(super) fn new(time: &LineTime, now: Timestamp) -> Result<Self> {
        Ok(Self {
            parser: TimeParser::new(time)?,
            policy: WatermarkPolicy::new(time.out_of_orderness, time.idle_timeout, now),
            out_of_orderness: time.out_of_orderness,
            first_watermark: time.first_watermark,
            newest: None,
        })
    }

    pub(super) fn newest(&self) -> Option<Timestamp> {
        self.newest
    }

    pub(super) fn observe(&mut self, time: Timestamp, now: Timestamp) {
        self.newest = self.newest.max(Some(time));
        self.policy.observe(time, now);
    }

    /// The event time in `text`, and whether it tells one. If not, it gets that of the line before,
    /// and is never late.
    pub(super) fn stamp(
        &mut self,
        text: &[u8],
        file: &mut Option<FileTimes>,
        now: Timestamp,
        watermark: Timestamp,
    ) -> (Timestamp, bool) {
        let (last, newest) = (file.map(|times| times.last), self.newest);
        let Some(time) = self.parser.parse(text, Context { now, last, newest }) else {
            let earliest = watermark.max(self.first_watermark);
            return (last.or(newest).unwrap_or(now).max(earliest), false);
        };
        // One line that claims a time to come must not close every window until then.
        let last = time.min(now);
        let latest = file.map_or(last, |times| times.latest.max(last));
        *file = Some(FileTimes { last, latest });
        self.observe(last, now);
        (time, true)
    }

    /// The watermark, while files with these times have more to read.
    pub(super) fn watermark(
        &mut self,
        behind: impl Iterator<Item = Option<FileTimes>>,
        now: Timestamp,
    ) -> Timestamp {
        let held = behind.map(|times| {
            times.map_or(Timestamp::MIN, |times| times.latest - self.out_of_orderness)
        });
        held.fold(self.policy.watermark(now), Timestamp::min)
    }
}
