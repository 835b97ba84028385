//! Recognises the marks of the ready-made sources, by the id of the source and by their checksums.

#[cfg(feature = "kafka")]
use wellhead::kafka::KafkaMark;
use wellhead::read::CheckpointMark;
use wellhead::read_files::ReadFilesMark;
use wellhead::tail::TailMark;

pub(super) const TAILED: &str = "lines of ";

pub(super) enum Mark {
    #[cfg(feature = "kafka")]
    Kafka(KafkaMark),
    Tail(TailMark),
    Rows(ReadFilesMark),
}

impl Mark {
    /// `None` for the mark of any other source.
    pub(super) fn of(source: &str, bytes: Option<&[u8]>) -> Option<Self> {
        match source {
            #[cfg(feature = "kafka")]
            "Kafka" => KafkaMark::decode(bytes?).map(Self::Kafka).ok(),
            _ if source.starts_with(TAILED) => TailMark::decode(bytes?).map(Self::Tail).ok(),
            _ if source.starts_with("rows of ") => {
                ReadFilesMark::decode(bytes?).map(Self::Rows).ok()
            }
            _ => None,
        }
    }
}

/// Whether `source` is the id of a watch over files.
pub(super) fn matches_files(source: &str) -> bool {
    let rest = (source.strip_prefix("files")).map(|it| it.trim_start_matches(" and their updates"));
    rest.is_some_and(|it| it.is_empty() || it.starts_with(" matching "))
}
