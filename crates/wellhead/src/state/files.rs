//! The rows of the files that a job has committed.

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use serde::{Deserialize, Serialize};
use wellhead_core::Result;
use wellhead_core::state::{seal, unseal};
use wellhead_sources::write_files::StagedFile;

use super::State;
use super::file::{self, Fault, within};

/// A file whose rows are committed.
#[derive(Serialize, Deserialize)]
pub(super) struct Committed {
    pub(super) folder: String,
    pub(super) file: StagedFile,
    pub(super) is_published: bool,
}

impl Committed {
    pub(super) fn path(&self) -> String {
        format!("{}{}", self.folder, self.file.name)
    }

    /// No path is emitted for a file that is set aside, so its row goes once it is published.
    pub(super) fn write(&self, connection: &Connection, job: i64) -> Result<(), Fault> {
        if self.is_published && self.file.is_set_aside() {
            connection.execute("DELETE FROM files WHERE path = ?", [self.path()])?;
            return Ok(());
        }
        let query = "INSERT OR REPLACE INTO files VALUES (?, ?, ?)";
        (connection.prepare_cached(query)?).execute(params![self.path(), job, seal(self)?])?;
        Ok(())
    }
}

/// The owner of the staging folders of `job`, and its files in the order of their commits.
pub(super) fn read(
    connection: &Connection,
    job: i64,
) -> Result<(Option<u64>, Vec<Committed>), Fault> {
    if !connection.table_exists(None, "files")? {
        return Ok((None, Vec::new()));
    }
    let query = "SELECT owner FROM owners WHERE job = ?";
    let owner = connection.query_row(query, [job], |row| row.get::<_, i64>(0));
    let query = "SELECT file FROM files WHERE job = ? ORDER BY rowid";
    let mut statement = connection.prepare(query)?;
    let files = statement.query_map([job], |row| row.get::<_, Vec<u8>>(0))?;
    let files =
        files.map(|it| unseal(&it?).map_err(|_| Fault::damaged("a checksum does not match")));
    let files = files.collect::<Result<_, _>>()?;
    Ok((owner.optional()?.map(i64::cast_unsigned), files))
}

pub(super) fn write_owner(connection: &Connection, job: i64, owner: u64) -> Result<(), Fault> {
    let query = "INSERT OR REPLACE INTO owners VALUES (?, ?)";
    connection.execute(query, [job, owner.cast_signed()])?;
    Ok(())
}

pub(super) fn delete_all(connection: &Connection, job: i64) -> Result<(), Fault> {
    connection.execute("DELETE FROM files WHERE job = ?", [job])?;
    connection.execute("DELETE FROM owners WHERE job = ?", [job])?;
    Ok(())
}

impl State {
    /// Notes that the job has done its work on the paths of these published files, so that no later
    /// run emits them again. The session may have ended.
    #[doc(hidden)]
    pub fn forget_paths(&self, paths: &[String]) -> Result<()> {
        within(&self.path, || {
            let mut connection = file::connect(&self.path)?;
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for path in paths {
                (transaction.prepare_cached("DELETE FROM files WHERE path = ?")?)
                    .execute([path])?;
            }
            Ok(transaction.commit()?)
        })
    }
}
