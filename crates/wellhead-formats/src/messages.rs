//! Rows that come one by one: Kafka's values, and the lines of a log.

use std::io::Read;

use arrow_array::RecordBatch;
use wellhead_core::Error;

use crate::csv::CsvRows;
use crate::decoder::misconfigured;
use crate::encoding::Charset;
use crate::json::JsonRows;
use crate::lines::Line;
use crate::text::{LineFormat, TextRows};
use crate::{BadRow, Decoder, Format};

/// Makes a row of each message.
pub struct MessageDecoder {
    format: Box<dyn LineFormat>,
    charset: Charset,
    limit: usize,
}

impl Decoder {
    /// For messages that each stand alone. Those of CSV hold the schema's fields in order.
    pub fn messages(&self) -> Result<MessageDecoder, Error> {
        let format: Box<dyn LineFormat> = match self.settings.format {
            Some(Format::Text) => Box::new(TextRows::new(self).map_err(misconfigured)?),
            Some(Format::Csv) => Box::new(CsvRows::without_header(self).map_err(misconfigured)?),
            Some(Format::JsonLines) => Box::new(JsonRows::new(self).map_err(misconfigured)?),
            _ => {
                return Err(misconfigured(
                    "format must be \"text\", \"csv\" or \"jsonl\" here",
                ));
            }
        };
        Ok(self.of_format(format))
    }

    /// Whether the lines of a log need [`Self::messages_below`].
    pub fn needs_header(&self) -> bool {
        self.settings.format == Some(Format::Csv) && self.settings.header
    }

    /// For the lines of the CSV file at `path`, which so far starts with the UTF-8 in `head`. It also
    /// gives how many lines are no rows, the header being the last.
    pub fn messages_below(
        &self,
        path: &[u8],
        mut head: &[u8],
    ) -> Result<Option<(MessageDecoder, u64)>, BadRow> {
        let skipped = self.settings.skip_lines;
        for _ in (0..skipped).take(head.len()) {
            head = &head[Line::first(head, true).map_or(0, |line| line.length)..];
        }
        let found = CsvRows::with_header(self, path, (head, true), skipped)?;
        Ok(found.map(|(csv, start)| (self.of_format(Box::new(csv)), skipped + start.lines)))
    }

    fn of_format(&self, format: Box<dyn LineFormat>) -> MessageDecoder {
        MessageDecoder {
            format,
            charset: self.charset,
            limit: self.settings.max_row_bytes,
        }
    }
}

impl MessageDecoder {
    /// Adds the row in `message`, and gives whether there is one. The error says why it is bad.
    pub fn push(&mut self, message: &[u8]) -> Result<bool, String> {
        if message.len() > self.limit {
            return Err(BadRow::too_large(0, &[], self.limit).error);
        }
        let pushed = match self.charset.of_text(message) {
            (charset, mark) if charset == Charset::UTF_8 => self.format.push(&message[mark..]),
            (charset, mark) => {
                let mut text = Vec::new();
                let decoded = charset.decode(&message[mark..]).read_to_end(&mut text);
                decoded.map_err(|error| error.to_string())?;
                self.format.push(&text)
            }
        };
        pushed.map_err(|flaw| flaw.to_string())
    }

    /// The rows that were added since the last call.
    pub fn finish(&mut self) -> Result<RecordBatch, Error> {
        let finished = self.format.rows().finish();
        finished.map(|batch| batch.0).map_err(misconfigured)
    }
}
