//! Serves the monitors of this process to Prometheus.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Mutex;

use prometheus::{IntCounter, Opts, Registry, TextEncoder};
use tiny_http::{Header, Request, Response, Server};
use wellhead_core::{Error, ErrorKind, Result, Timestamp};

use super::monitor::COUNTERS;
use super::{Monitor, Report};
use crate::system::lock;

/// By their steps and the names of their states.
static EXPORTED: Mutex<BTreeMap<[String; 2], Monitor>> = Mutex::new(BTreeMap::new());
static SERVED: Mutex<Vec<SocketAddr>> = Mutex::new(Vec::new());

fn seconds(time: Timestamp) -> Option<f64> {
    (time > Timestamp::MIN).then(|| time.micros() as f64 / 1e6)
}

type Gauge = (&'static str, &'static str, fn(&Report) -> Option<f64>);

const GAUGES: [Gauge; 6] = [
    ("backlog_bytes", "Bytes that are left to read.", |it| {
        it.backlog.map(|bytes| bytes as f64)
    }),
    (
        "watermark_timestamp_seconds",
        "The least watermark of the splits or inputs.",
        |it| seconds(it.watermark.as_ref()?.what.0),
    ),
    (
        "last_commit_timestamp_seconds",
        "When progress was last stored.",
        |it| seconds(it.last_commit?),
    ),
    (
        "last_error_timestamp_seconds",
        "When the last error came.",
        |it| seconds(it.last_error.as_ref()?.time),
    ),
    (
        "commit_delay_seconds",
        "How long the oldest uncommitted turn has waited.",
        |it| {
            let starts = [
                it.commit.as_ref().map(|commit| commit.time),
                it.in_step.as_ref().map(|step| step.time),
                it.in_turn.as_ref().map(|turn| turn.time),
            ];
            let since = starts.into_iter().flatten().min().unwrap_or(it.time);
            Some(it.time.since(since).as_secs_f64())
        },
    ),
    (
        "failing_seconds",
        "How long a split, an input or a program has been failing.",
        |it| {
            let since = it.retrying.as_ref().map_or(it.time, |first| first.time);
            Some(it.time.since(since).as_secs_f64())
        },
    ),
];

/// The monitor with these labels, which is served from now on. `own` replaces any earlier one.
pub fn export(step: &str, state: &str, own: Option<Monitor>) -> Monitor {
    let mut exported = lock(&EXPORTED);
    let monitor = exported.entry([step.into(), state.into()]).or_default();
    if let Some(own) = own {
        *monitor = own;
    }
    monitor.count("records", 0);
    monitor.count("retries", 0);
    monitor.clone()
}

/// The address that a port, or an IP address and a port, stands for.
pub fn metrics_address(text: &str) -> Result<SocketAddr> {
    let on_loopback = text.parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let address: Option<SocketAddr> = on_loopback.or_else(|_| text.parse()).ok();
    address.filter(|it| it.port() != 0).ok_or_else(|| {
        let message = format!(
            "metrics are served at a port, such as 9464, or at an IP address and a port, such as \
             0.0.0.0:9464, and {text:?} is neither"
        );
        Error::new(ErrorKind::Configuration, message)
    })
}

/// Serves `/metrics` until the process ends. A further call with the same address does nothing.
pub fn serve_metrics(address: SocketAddr) -> Result<()> {
    let failure = |why: &dyn std::fmt::Display| {
        let message = format!("cannot serve metrics at {address}: {why}");
        Error::new(ErrorKind::Configuration, message)
    };
    let mut served = lock(&SERVED);
    if !served.contains(&address) {
        let server = Server::http(address).map_err(|error| failure(&error))?;
        let serve = move || server.incoming_requests().for_each(answer);
        (std::thread::Builder::new().spawn(serve)).map_err(|error| failure(&error))?;
        served.push(address);
    }
    Ok(())
}

fn answer(request: Request) {
    let (status, body) = match request.url().split('?').next() {
        Some("/metrics") => page().map_or_else(|error| (500, error.to_string()), |it| (200, it)),
        _ => (404, "The metrics are at /metrics.\n".into()),
    };
    let mut response = Response::from_string(body).with_status_code(status);
    if let Ok(header) = Header::from_bytes("Content-Type", prometheus::TEXT_FORMAT) {
        response.add_header(header);
    }
    // The client has gone.
    let _ = request.respond(response);
}

fn page() -> prometheus::Result<String> {
    let (exported, registry) = (lock(&EXPORTED).clone(), Registry::new());
    for ([step, state], monitor) in &exported {
        // The crate's vectors of metrics take the labels "a", "bc" and "ab", "c" for the same.
        let options = |name: &str, help: &str| {
            let named = Opts::new(name, help).namespace("wellhead");
            named.const_label("step", step).const_label("state", state)
        };
        for ((name, help), count) in COUNTERS.into_iter().zip(monitor.counts()) {
            if let Some(count) = count {
                let counter = IntCounter::with_opts(options(&format!("{name}_total"), help))?;
                counter.inc_by(count);
                registry.register(Box::new(counter))?;
            }
        }
        let report = monitor.report();
        for (name, help, value_in) in GAUGES {
            if let Some(value) = value_in(&report) {
                let gauge = prometheus::Gauge::with_opts(options(name, help))?;
                gauge.set(value);
                registry.register(Box::new(gauge))?;
            }
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}
