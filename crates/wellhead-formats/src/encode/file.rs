//! One file that is being written.

use std::io::{self, BufWriter, Write};

use super::csv::CsvLines;
use super::packing::Packer;
use super::{Encoder, Layout, Rows, no_row, unfit};
use crate::encoding::Charset;
use crate::print::{Floats, print_value};
use crate::values::{Cell, Flaw};

const MARK: &[u8] = "\u{feff}".as_bytes();

/// After an error, the file is of no use. A row that cannot be written gives one of the kind
/// `InvalidData`.
pub struct FileEncoder<W: Write + Send>(Kind<W>);

enum Kind<W: Write + Send> {
    Lines(Box<Lines<W>>),
    #[cfg(feature = "parquet")]
    Parquet(Box<super::parquet::ParquetFile<W>>),
}

enum Printer {
    Text,
    Json,
    Csv(CsvLines),
}

struct Lines<W: Write> {
    out: BufWriter<Packer<W>>,
    printer: Printer,
    charset: Charset,
    line: Vec<u8>,
    /// Before compression.
    size: u64,
    has_rows: bool,
}

fn invalid(flaw: Flaw) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, unfit(flaw))
}

impl Encoder {
    /// Begins a file for rows that were [prepared](Self::prepare) with `layout`.
    pub fn begin<W: Write + Send>(&self, layout: &Layout, out: W) -> io::Result<FileEncoder<W>> {
        let settings = &self.settings;
        let printer = match layout {
            Layout::Text => Printer::Text,
            Layout::Csv(names) => Printer::Csv(CsvLines::new(settings, names.clone())),
            #[cfg(feature = "parquet")]
            Layout::Parquet(fields) => {
                let file = super::parquet::ParquetFile::new(fields, settings.packing, out)?;
                return Ok(FileEncoder(Kind::Parquet(Box::new(file))));
            }
            _ => Printer::Json,
        };
        let mut lines = Lines {
            out: Packer::new(settings.packing, out)?,
            printer,
            charset: self.charset,
            line: Vec::new(),
            size: 0,
            has_rows: false,
        };
        if self.has_mark() {
            lines.out.write_all(MARK)?;
            lines.size = MARK.len() as u64;
        }
        if let (Printer::Csv(csv), true) = (&mut lines.printer, settings.read_as.header) {
            csv.print_header(&mut lines.line).map_err(invalid)?;
            lines.write_line(u64::MAX)?;
        }
        Ok(FileEncoder(Kind::Lines(Box::new(lines))))
    }
}

impl<W: Write + Send> FileEncoder<W> {
    /// Writes the rows at `places`, which ascend, until the file would have more than `limit` bytes. Gives how many
    /// it wrote. A file takes its first row whatever its size.
    pub fn write(&mut self, rows: &Rows, places: &[usize], limit: u64) -> io::Result<usize> {
        match &mut self.0 {
            #[cfg(feature = "parquet")]
            Kind::Parquet(file) => file.write(rows, places, limit),
            Kind::Lines(lines) => {
                for (count, &place) in places.iter().enumerate() {
                    lines.print(rows.cell(place)).map_err(invalid)?;
                    if !lines.write_line(if lines.has_rows { limit } else { u64::MAX })? {
                        return Ok(count);
                    }
                    lines.has_rows = true;
                }
                Ok(places.len())
            }
        }
    }

    /// Writes out the rows that it holds in memory, if they take more than `bytes`.
    #[cfg_attr(not(feature = "parquet"), expect(unused_variables))]
    pub fn hold_at_most(&mut self, bytes: usize) -> io::Result<()> {
        match &mut self.0 {
            #[cfg(feature = "parquet")]
            Kind::Parquet(file) => file.hold_at_most(bytes),
            Kind::Lines(_) => Ok(()),
        }
    }

    /// Writes the end of the file.
    pub fn finish(self) -> io::Result<W> {
        match self.0 {
            #[cfg(feature = "parquet")]
            Kind::Parquet(file) => file.finish(),
            Kind::Lines(lines) => lines.out.into_inner()?.finish(),
        }
    }
}

impl<W: Write> Lines<W> {
    fn print(&mut self, row: Cell<'_>) -> Result<(), Flaw> {
        self.line.clear();
        let text = match (&mut self.printer, row) {
            (Printer::Csv(csv), _) => return csv.print_row(&mut self.line, row),
            (Printer::Json, Cell::Row(..) | Cell::Fields(_)) => {
                return print_value(&mut self.line, row, Floats::Bare);
            }
            (Printer::Json, _) => return Err(no_row(row)),
            (Printer::Text, Cell::Row(columns, row)) if columns.num_columns() == 1 => {
                Cell::in_row(columns, 0, row)
            }
            (Printer::Text, _) => row,
        };
        let bytes = match text {
            Cell::Text(text) => text.as_bytes(),
            Cell::Bytes(bytes) => bytes,
            other => {
                return Err(Flaw::new(format_args!(
                    "it is {}, and not a line of text. Make it a str, or choose another format",
                    other.kind()
                )));
            }
        };
        if bytes.contains(&b'\n') || bytes.ends_with(b"\r") {
            let why = "has a line break, so it would not be read back as it is. Take that out, or \
                       write JSON lines";
            return Err(Flaw::of(&String::from_utf8_lossy(bytes), why));
        }
        self.line.extend(bytes);
        Ok(())
    }

    /// Gives whether the line fits.
    fn write_line(&mut self, limit: u64) -> io::Result<bool> {
        self.line.push(b'\n');
        // A reader takes one away.
        if self.size == 0 && self.line.starts_with(MARK) {
            self.line.splice(..0, MARK.iter().copied());
        }
        let bytes = self.charset.encode(&self.line).map_err(invalid)?;
        let fits = self.size + bytes.len() as u64 <= limit;
        if fits {
            self.out.write_all(&bytes)?;
            self.size += bytes.len() as u64;
        }
        Ok(fits)
    }
}
