//! Acknowledgements that wait for their records to be committed.

use std::collections::VecDeque;

use crate::Timestamp;

/// Stands for one turn's checkpoint until the runner commits its bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Receipt(u64);

#[derive(Debug)]
struct Pending<A> {
    receipt: Receipt,
    acknowledgement: A,
    deadline: Timestamp,
}

/// What a commit set free.
#[derive(Debug, PartialEq, Eq)]
pub struct Released<A> {
    /// To run now, oldest first.
    pub due: Vec<A>,
    /// Past their deadline, and so not to be run.
    pub expired: Vec<A>,
}

/// The acknowledgements of one unbroken run of turns on one split. Each leaves at most once.
///
/// A turn starts from the residual of the one before it, so its commit covers all earlier ones.
#[derive(Debug)]
pub struct AckQueue<A> {
    pending: VecDeque<Pending<A>>,
    next: Receipt,
}

impl<A> Default for AckQueue<A> {
    fn default() -> Self {
        Self {
            pending: VecDeque::new(),
            next: Receipt(0),
        }
    }
}

impl<A> AckQueue<A> {
    /// Notes a checkpoint. With a receipt, the host must ask to hear of the bundle's commit.
    pub fn checkpoint(
        &mut self,
        acknowledgement: Option<A>,
        deadline: Timestamp,
    ) -> Option<Receipt> {
        let receipt = self.next;
        self.next.0 += 1;
        self.pending
            .extend(acknowledgement.map(|acknowledgement| Pending {
                receipt,
                acknowledgement,
                deadline,
            }));
        (!self.pending.is_empty()).then_some(receipt)
    }

    /// Notes that the bundle of `receipt` was committed.
    pub fn committed(&mut self, receipt: Receipt, now: Timestamp) -> Released<A> {
        let safe = self.pending.partition_point(|p| p.receipt <= receipt);
        let mut released = Released {
            due: Vec::new(),
            expired: Vec::new(),
        };
        for pending in self.pending.drain(..safe) {
            if now <= pending.deadline {
                released.due.push(pending.acknowledgement);
            } else {
                released.expired.push(pending.acknowledgement);
            }
        }
        released
    }
}
