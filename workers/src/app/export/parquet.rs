//! Writes results as Parquet, a row group at a time.

use std::{
    io::{self, Write},
    sync::Arc,
};

use jiff::Timestamp;
use juror_core::{JobResult, as_text};
use parquet::{
    basic::Compression,
    data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type},
    errors::Result,
    file::{
        properties::WriterProperties,
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::parser::parse_message_type,
};
use serde_json::Value;

use super::columns::{self, Kind};

/// A row group ends once its values take about this much memory.
const GROUP_BYTES: usize = 32 << 20;

pub struct ParquetWriter<W: Write + Send> {
    file: SerializedFileWriter<W>,
    with_samples: bool,
    rows: Vec<Vec<Value>>,
    bytes: usize,
}

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new(into: W, with_samples: bool) -> io::Result<Self> {
        let field = |(name, _, kind): columns::Column| match kind {
            Kind::Text => format!("OPTIONAL BYTE_ARRAY {name} (STRING);"),
            Kind::Number => format!("OPTIONAL DOUBLE {name};"),
            Kind::Count => format!("OPTIONAL INT64 {name};"),
            Kind::Flag => format!("OPTIONAL BOOLEAN {name};"),
            Kind::Time => format!("OPTIONAL INT64 {name} (TIMESTAMP(MICROS, true));"),
        };
        let fields = String::from_iter(columns::all(with_samples).map(field));
        let schema = parse_message_type(&format!("message results {{ {fields} }}"))?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let file = SerializedFileWriter::new(into, Arc::new(schema), Arc::new(properties))?;
        Ok(Self { file, with_samples, rows: Vec::new(), bytes: 0 })
    }

    pub fn add(&mut self, result: &JobResult, job: Option<&Value>) -> io::Result<()> {
        let row = columns::values(result, job, self.with_samples);
        self.bytes += row.iter().map(juror_core::size::in_memory).sum::<usize>();
        self.rows.push(row);
        if self.bytes >= GROUP_BYTES {
            self.write_group()?;
        }
        Ok(())
    }

    /// Writes the rest of the rows and the footer, without which the file cannot be read.
    pub fn finish(mut self) -> io::Result<()> {
        self.write_group()?;
        self.file.into_inner()?.flush()
    }

    fn write_group(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        self.bytes = 0;
        let mut group = self.file.next_row_group()?;
        for (at, (.., kind)) in columns::all(self.with_samples).enumerate() {
            let column = group.next_column()?.expect("the schema has each column");
            let values = rows.iter().map(|row| &row[at]);
            let text = |it: &Value| (!it.is_null()).then(|| ByteArray::from(&*as_text(it)));
            let time = |it: &Value| Some(it.as_str()?.parse::<Timestamp>().ok()?.as_microsecond());
            match kind {
                Kind::Text => write_column::<ByteArrayType>(column, values.map(text)),
                Kind::Number => write_column::<DoubleType>(column, values.map(Value::as_f64)),
                Kind::Count => write_column::<Int64Type>(column, values.map(Value::as_i64)),
                Kind::Flag => write_column::<BoolType>(column, values.map(Value::as_bool)),
                Kind::Time => write_column::<Int64Type>(column, values.map(time)),
            }?;
        }
        group.close().map(drop)
    }
}

fn write_column<T: DataType>(
    mut column: SerializedColumnWriter<'_>,
    values: impl Iterator<Item = Option<T::T>>,
) -> Result<()> {
    let (is_present, values): (Vec<_>, Vec<_>) =
        values.map(|it| (i16::from(it.is_some()), it)).unzip();
    let present = Vec::from_iter(values.into_iter().flatten());
    column.typed::<T>().write_batch(&present, Some(&is_present), None)?;
    column.close()
}
