//! Refuses a Parquet file that would take too much memory, before any row is assembled. A few
//! kilobytes can decompress to a huge page, or repeat one entry of a dictionary a million times in
//! a list.

use std::{
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use juror_core::limits::{JOB_VALUES, clip};
use parquet::{
    basic::Type,
    column::{
        page::{Page, PageMetadata, PageReader},
        reader::{ColumnReader, ColumnReaderImpl, get_column_reader},
    },
    data_type::DataType,
    errors::{ParquetError, Result},
    file::reader::{FileReader, RowGroupReader},
};

use super::headers::PageSizes;

/// The limit on the largest page plus the dictionary, summed over all columns, since the library
/// holds all of those at once.
const PAGE_BYTES: usize = 256 << 20;
/// The limit on the largest cell, summed over all columns.
const ROW_BYTES: usize = 64 << 20;
/// The bytes that each value in a list counts as, in addition to its text.
const VALUE_BYTES: usize = ROW_BYTES / JOB_VALUES;
/// The library reads up to this many rows of each column at once, and keeps all their pages.
const MOST_ROWS_AT_ONCE: usize = 64;

/// Checks the whole file against the limits, and returns how many rows the library may read at
/// once.
pub(super) fn rows_at_once(file: &File, reader: &dyn FileReader) -> Result<usize> {
    let mut most_for_a_row = 1;
    for number in 0..reader.num_row_groups() {
        most_for_a_row = most_for_a_row.max(check_group(file, &*reader.get_row_group(number)?)?);
    }
    Ok((PAGE_BYTES / 2 / most_for_a_row).clamp(1, MOST_ROWS_AT_ONCE))
}

/// Checks one row group against the limits, and returns the most memory that reading one more of
/// its rows at once can take.
fn check_group(file: &File, group: &dyn RowGroupReader) -> Result<usize> {
    let columns = group.metadata().columns();
    let too_large = |what: &str, sizes: &[usize], limit: usize| {
        let largest = columns.iter().zip(sizes).max_by_key(|(_, bytes)| **bytes);
        let name = largest.map(|(column, _)| column.column_path().string()).unwrap_or_default();
        ParquetError::General(format!(
            "unpacked, its {what} larger than the limit of {} MiB, above all in the column `{}`",
            limit >> 20,
            clip(&name, 80)
        ))
    };

    // First check the pages, whose headers give their sizes with nothing decompressed.
    let pages = columns.iter().map(|column| PageSizes::read(file, column));
    let pages = pages.collect::<std::io::Result<Vec<_>>>()?;
    let held = Vec::from_iter(pages.iter().map(|it| it.dictionary + it.largest_page));
    let held_bytes: usize = held.iter().sum();
    if held_bytes > PAGE_BYTES {
        return Err(too_large("pages are", &held, PAGE_BYTES));
    }

    // Then check the rows. A single value is no larger than its page, so a column's cells are
    // measured only if it holds lists, or if the pages are large.
    let mut cells = held;
    for (number, column) in columns.iter().enumerate() {
        if column.column_descr().max_rep_level() > 0 || held_bytes > ROW_BYTES / 2 {
            cells[number] = largest_cell(group, number)?;
        }
    }
    let row_bytes: usize = cells.iter().sum();
    if row_bytes > ROW_BYTES {
        return Err(too_large("rows are", &cells, ROW_BYTES));
    }
    Ok(row_bytes + pages.iter().map(|it| it.largest_page).sum::<usize>())
}

/// The size of the largest cell in the column `number`. Measuring stops at the first cell that is
/// larger than a row may be.
fn largest_cell(group: &dyn RowGroupReader, number: usize) -> Result<usize> {
    let column = group.metadata().column(number).column_descr_ptr();
    // A decoded value takes 4 bytes for its definition and repetition levels, plus its own size.
    let decoded_bytes = 4 + match column.physical_type() {
        Type::BOOLEAN | Type::INT32 | Type::FLOAT => 4,
        Type::INT64 | Type::DOUBLE => 8,
        _ => 32,
    };
    let values = Arc::new(AtomicUsize::new(0));
    let pages = CountedPages {
        pages: group.get_column_page_reader(number)?,
        values: values.clone(),
        most_values: if column.max_rep_level() > 0 {
            PAGE_BYTES / decoded_bytes
        } else {
            usize::MAX
        },
    };
    match get_column_reader(column, Box::new(pages)) {
        ColumnReader::BoolColumnReader(cells) => measure(cells, &values, |_| 0),
        ColumnReader::Int32ColumnReader(cells) => measure(cells, &values, |_| 0),
        ColumnReader::Int64ColumnReader(cells) => measure(cells, &values, |_| 0),
        ColumnReader::Int96ColumnReader(cells) => measure(cells, &values, |_| 0),
        ColumnReader::FloatColumnReader(cells) => measure(cells, &values, |_| 0),
        ColumnReader::DoubleColumnReader(cells) => measure(cells, &values, |_| 0),
        ColumnReader::ByteArrayColumnReader(cells) => measure(cells, &values, |it| it.len()),
        ColumnReader::FixedLenByteArrayColumnReader(cells) => {
            measure(cells, &values, |it| it.len())
        }
    }
}

/// The size of the largest of `cells`, which are read one row at a time. A text is only a slice of
/// its page or dictionary at this stage, so measuring copies no text.
fn measure<T: DataType>(
    mut cells: ColumnReaderImpl<T>,
    values_in_pages: &AtomicUsize,
    text_bytes: impl Fn(&T::T) -> usize,
) -> Result<usize> {
    let mut definitions = Vec::new();
    let mut repetitions = Vec::new();
    let mut values = Vec::new();
    let mut largest = 0;
    while largest <= ROW_BYTES {
        values_in_pages.store(0, Ordering::Relaxed);
        let (rows, _, levels) =
            cells.read_records(1, Some(&mut definitions), Some(&mut repetitions), &mut values)?;
        if rows == 0 && levels == 0 {
            break;
        }
        largest = largest.max(levels * VALUE_BYTES + values.iter().map(&text_bytes).sum::<usize>());
        definitions.clear();
        repetitions.clear();
        values.clear();
    }
    Ok(largest)
}

/// A page reader that refuses the pages of a huge list before they are decoded. The library decodes
/// a list whole, and a few bytes can repeat a value a billion times.
struct CountedPages {
    pages: Box<dyn PageReader>,
    /// How many values are in the pages that were read for the current row.
    values: Arc<AtomicUsize>,
    most_values: usize,
}

impl PageReader for CountedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let page = self.pages.get_next_page()?;
        let own = page.iter().filter(|page| page.is_data_page()).map(Page::num_values).sum::<u32>()
            as usize;
        if self.values.fetch_add(own, Ordering::Relaxed) + own > self.most_values {
            return Err(ParquetError::General(format!(
                "unpacked, a page of its lists is larger than the limit of {} MiB",
                PAGE_BYTES >> 20
            )));
        }
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.pages.at_record_boundary()
    }
}

impl Iterator for CountedPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
