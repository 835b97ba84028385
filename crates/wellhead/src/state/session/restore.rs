//! Gives each split and input what earlier runs stored of it.

use wellhead_core::read::{Bounds, CheckpointMark, Marks, ReadRestriction};
use wellhead_core::state::{Change, Saved};
use wellhead_core::watch::{KeyHash, Polling};
use wellhead_core::{Result, Timestamp};

use super::Session;
use crate::state::splits::Split;
use crate::state::{Claim, SplitNames};
use crate::system::fresh_ticket;

const LONGEST_LABEL: usize = 200;

/// The event times and the encoded outputs that a cap held back.
pub type HeldOutputs = Vec<(Timestamp, Vec<u8>)>;

fn key_of(name: &[u8]) -> Vec<u8> {
    KeyHash::Sha256.of(name).to_be_bytes().to_vec()
}

impl<A> Session<A> {
    /// The occurrences that a split of `source`, or with `""` an input, may claim under `name`, each
    /// with its details if it is stored. That is the next one alone, or with `all` each stored one
    /// that this run has not taken, and last a new one.
    pub fn vacancies(
        &self,
        source: &str,
        name: &[u8],
        all: bool,
    ) -> Result<Vec<(u32, Option<String>)>> {
        let key = key_of(name);
        let next = self.store.next_occurrence(source, &key)?;
        let (mut occurrences, highest) = match all {
            true => self.store.untaken(source, &key)?,
            false => (Vec::new(), 0),
        };
        occurrences.push(next.max(highest + 1));
        let with_details = |n| Ok((n, self.store.details_of((source, &key, n))?));
        occurrences.into_iter().map(with_details).collect()
    }

    /// Fails if a split of `source` is stored, and is not among `names`.
    pub fn check_splits(&self, source: &str, names: &[String]) -> Result<()> {
        self.store.check_splits(source, names)
    }

    /// What is left to read of these splits. `claims` are for each of them, or for none.
    pub fn restore_read(
        &mut self,
        names: &SplitNames,
        claims: &[Claim],
        bounds: Bounds,
    ) -> Result<ReadRestriction> {
        if let Some(all) = &names.all {
            self.check_splits(&names.source, all)?;
        }
        self.store.is_unmoved = false;
        let (mut splits, mut marks, mut watermark) = (Vec::new(), Vec::new(), Timestamp::MAX);
        for (place, name) in names.own.iter().enumerate() {
            let claim = claims.get(place).cloned().unwrap_or_default();
            let (split, stored) = self.take(&names.source, name.as_bytes(), name.clone(), claim)?;
            let position = stored.map(|(saved, _)| saved.position);
            if position.as_ref().is_some_and(|p| p.mark.is_none()) {
                log::warn!(
                    "An earlier run began to read {name:?} of {:?}, and stored no mark of it, so it \
                     is opened without one. If it then starts at the end of its stream, records \
                     are missed. Have its reader give a mark before its first record.",
                    names.source
                );
            }
            watermark = watermark.min(position.as_ref().map_or(Timestamp::MIN, |p| p.watermark));
            marks.push(position.and_then(|position| position.mark));
            splits.push(split);
        }
        let mut restriction = ReadRestriction::initial(bounds, fresh_ticket());
        if let ReadRestriction::Reading(reading) = &mut restriction {
            reading.resume.watermark = watermark.max(self.ledger.first_watermark());
            if marks.iter().any(Option::is_some) {
                reading.mark = Some(Marks(marks).encode()?);
            }
            self.add_element(splits, &reading.resume);
        }
        Ok(restriction)
    }

    /// `initial` with what is stored of the input that is encoded as `key`.
    pub fn restore_watch(&mut self, key: &[u8], label: &str, initial: Polling) -> Result<Polling> {
        self.restore_input((key, label, Claim::default()), initial, None, |_, _| {
            Ok(None)
        })
    }

    /// Like [`Self::restore_watch`]. An input without a stored cursor starts at `first_cursor`, in
    /// later runs too. `recode` gets the stored details and any held outputs, and gives those in
    /// their present encoding if that is another.
    pub fn restore_input(
        &mut self,
        (key, label, claim): (&[u8], &str, Claim),
        initial: Polling,
        first_cursor: Option<Vec<u8>>,
        recode: impl FnOnce(&str, &HeldOutputs) -> Result<Option<HeldOutputs>>,
    ) -> Result<Polling> {
        let label = label.chars().take(LONGEST_LABEL).collect();
        let (split, stored) = self.take("", key, label, claim)?;
        let (mut polling, mut recoded) = (initial, None);
        if let Some((mut saved, details)) = stored {
            if !saved.held.is_empty() {
                // The new details must not be stored with outputs in the old encoding.
                recoded = recode(&details, &saved.held)
                    .inspect_err(|error| self.failure = Some(error.to_string()))?;
            }
            saved.held = recoded.clone().unwrap_or(saved.held);
            polling = polling.restored(saved);
        }
        let starts = first_cursor.is_some_and(|cursor| polling.start_at(cursor));
        let change = (starts || recoded.is_some()).then(|| match recoded {
            Some(held_added) => Change {
                held_kept: 0,
                held_added,
                ..polling.unchanged()
            },
            None => polling.unchanged(),
        });
        self.urgent
            .extend(change.map(|change| (split.clone(), Some(change))));
        polling.resume.watermark = polling.resume.watermark.max(self.ledger.first_watermark());
        self.add_element(vec![split], &polling.resume);
        Ok(polling)
    }

    /// Gives the split, and what is stored of it with its details.
    fn take(
        &mut self,
        source: &str,
        name: &[u8],
        label: String,
        claim: Claim,
    ) -> Result<(Split, Option<(Saved, String)>)> {
        let key = key_of(name);
        let mut split = Split {
            occurrence: match claim.occurrence {
                Some(occurrence) => occurrence,
                None => self.store.next_occurrence(source, &key)?,
            },
            source: source.to_owned(),
            key,
            label,
            details: String::new(),
        };
        let Some((saved, appendix)) = self.store.take(&split)? else {
            if !self.ledger.is_open() {
                log::warn!(
                    "{:?} has no stored position, and the last run was cut off. Its records in \
                     windows that that run had written are late. If it is new, give them an \
                     allowed_lateness.",
                    split.label
                );
            }
            split.details = claim.details.unwrap_or_default();
            return Ok((split, None));
        };
        split.details = claim.details.unwrap_or_else(|| appendix.details.clone());
        if appendix.finished || split.details != appendix.details {
            self.urgent.push((split.clone(), None));
        }
        Ok((split, Some((saved, appendix.details))))
    }
}
