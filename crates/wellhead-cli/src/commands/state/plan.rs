//! What `seek` and `forget` share: they show their changes, and make them only when told to.

use wellhead::state::{Edit, Editing};

use crate::table::{print, time};
use crate::{Failure, terminal};

/// Prints `shown`, and with `execute` stores all of `edits`. With `reopens`, closed windows are
/// opened again.
pub(super) fn carry_out(
    editing: Editing,
    (edits, reopens): (Vec<(usize, Edit)>, bool),
    shown: &[String],
    execute: bool,
) -> Result<(), Failure> {
    // A closed pipe counts as success elsewhere, and here would hide that nothing was changed.
    print(shown)
        .map_err(|_| Failure::Other("cannot write the output, so nothing was changed".into()))?;
    let reopened = editing.frontier.filter(|_| reopens);
    if let Some(frontier) = reopened {
        terminal::say(format_args!(
            "The windows before {} are closed, and this opens them again. The next run writes \
             those that it reads records of a second time, with only those records.",
            time(frontier)
        ));
    }
    terminal::say(match (edits.is_empty() && reopened.is_none(), execute) {
        (true, _) => "There is nothing to change.",
        (false, false) => "Nothing was changed. To make these changes, add --execute.",
        (false, true) => editing
            .apply(edits, reopens)
            .map(|()| "The changes are stored.")?,
    });
    Ok(())
}
