//! Tells the monitor of a run what its splits are called, and what its commit waits for.

use wellhead_core::state::Wait;
use wellhead_core::{Result, Resume};

use super::Session;
use crate::state::splits::Split;
use crate::status::{CommitWait, Monitor, Since};

impl<A> Session<A> {
    /// Has `monitor` follow this run, and reports on it beside the state file. Nothing may be
    /// restored yet. `steps` names those at each level of shuffles.
    pub fn report_to(&mut self, monitor: Monitor, steps: Vec<String>) -> Result<()> {
        self.store.report(&monitor)?;
        (self.monitor, self.steps) = (monitor, steps);
        Ok(())
    }

    /// Begins to follow the restriction of these splits, or of one input.
    pub(super) fn add_element(&mut self, splits: Vec<Split>, at: &Resume) {
        let name = match splits.as_slice() {
            [one] if one.source.is_empty() || one.label.starts_with(&one.source) => {
                one.label.clone()
            }
            [one] if one.label != "whole" => format!("{}: {}", one.source, one.label),
            [first, ..] => first.source.clone(),
            [] => String::new(),
        };
        self.monitor.add(name, *at);
        self.elements.add(splits, at.ticket);
    }

    /// Call this after each change of the ledger.
    pub(super) fn note_wait(&self) {
        let step = |level: usize| self.steps.get(level).cloned().unwrap_or_default();
        let oldest = self.ledger.oldest().map(|(recorded, wait)| Since {
            time: recorded.time,
            what: match wait {
                Wait::Bundle => CommitWait::Bundle,
                Wait::Watermark { level, until } => CommitWait::Watermark(step(level), until),
                Wait::Hold { level } => CommitWait::Hold(step(level)),
                Wait::End => CommitWait::End,
                Wait::Nothing => self
                    .folder_with_rows()
                    .map_or(CommitWait::Bundle, CommitWait::Files),
            },
        });
        self.monitor.note_wait(oldest);
    }
}
