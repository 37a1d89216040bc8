//! Writes results as a table for other programs: CSV for a spreadsheet, or Parquet for a data frame.
//! Both have the same columns.

mod columns;
mod parquet;
pub mod spreadsheet;

pub use self::parquet::ParquetWriter;
