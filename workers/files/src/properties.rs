//! Property tests: a table of any text reads back the same, however an editor or a tool saved it.

use std::io::Cursor;

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use serde_json::{Map, Value};

use super::{Content, Input};

/// The limit on a record, which is well above any row that [`table`] makes.
const LIMIT: usize = 4096;

type Row = Map<String, Value>;

#[derive(Clone, Copy, Debug)]
enum Encoding {
    Utf8,
    Utf8WithBom,
    Utf16LeWithBom,
    Utf16BeWithBom,
}

/// How a file of text was saved.
#[derive(Clone, Copy, Debug)]
struct Saving {
    encoding: Encoding,
    line_ending: &'static str,
    ends_its_last_line: bool,
}

impl Saving {
    fn save(self, lines: &[String]) -> Vec<u8> {
        let mut text = lines.join(self.line_ending);
        if self.ends_its_last_line {
            text += self.line_ending;
        }
        let with_bom = format!("\u{feff}{text}");
        match self.encoding {
            Encoding::Utf8 => text.into_bytes(),
            Encoding::Utf8WithBom => with_bom.into_bytes(),
            Encoding::Utf16LeWithBom => {
                with_bom.encode_utf16().flat_map(u16::to_le_bytes).collect()
            }
            Encoding::Utf16BeWithBom => {
                with_bom.encode_utf16().flat_map(u16::to_be_bytes).collect()
            }
        }
    }
}

fn saving() -> impl Strategy<Value = Saving> {
    use Encoding::*;
    let encoding = select(vec![Utf8, Utf8WithBom, Utf16LeWithBom, Utf16BeWithBom]);
    (encoding, select(vec!["\n", "\r\n"]), any::<bool>()).prop_map(
        |(encoding, line_ending, ends_its_last_line)| Saving {
            encoding,
            line_ending,
            ends_its_last_line,
        },
    )
}

/// Short text that is rich in the characters which mean something in CSV or JSON. It has no NUL,
/// with which the CSV reader marks the end of a file.
fn cell() -> impl Strategy<Value = String> {
    let special = select(Vec::from_iter(",;\t|\"\\ \r\n{}[]:é😀\u{feff}".chars()));
    let other = any::<char>().prop_filter("no NUL", |character| *character != '\0');
    vec(prop_oneof![3 => special, 1 => other], 0..12).prop_map(String::from_iter)
}

/// Rows with the columns `id`, `input` and `output`. Each has a plain id, since the CSV reader
/// leaves out a row that is blank, repeats the header or looks like a footer.
fn table() -> impl Strategy<Value = Vec<Row>> {
    vec((cell(), cell()), 1..8).prop_map(|cells| {
        let rows = cells.into_iter().enumerate().map(|(number, (input, output))| {
            let fields = [("id", format!("row-{number}")), ("input", input), ("output", output)];
            Row::from_iter(fields.map(|(name, text)| (name.to_owned(), Value::String(text))))
        });
        rows.collect()
    })
}

/// The header and the rows of `rows` as CSV. Unless `quotes_all`, a cell is quoted only if it has
/// to be.
fn as_csv(rows: &[Row], separator: &str, quotes_all: bool) -> Vec<String> {
    let quote = |cell: &Value| {
        let text = cell.as_str().unwrap();
        match quotes_all || text.contains(['"', '\r', '\n']) || text.contains(separator) {
            true => format!("\"{}\"", text.replace('"', "\"\"")),
            false => text.to_owned(),
        }
    };
    let mut lines = vec![["id", "input", "output"].join(separator)];
    lines.extend(rows.iter().map(|row| Vec::from_iter(row.values().map(quote)).join(separator)));
    lines
}

fn as_json_lines(rows: &[Row]) -> Vec<String> {
    rows.iter().map(|row| serde_json::to_string(row).unwrap()).collect()
}

/// What a reader made of a file.
#[derive(Default)]
struct ReadBack {
    /// The records that could be read.
    rows: Vec<Row>,
    /// The line on which each of `rows` starts.
    lines: Vec<u64>,
    /// The lines of the records that could not be read.
    bad_lines: Vec<u64>,
}

fn read(bytes: Vec<u8>) -> ReadBack {
    let mut file = Input::of("file", Cursor::new(bytes)).records(&["id"], LIMIT).unwrap();
    let mut read = ReadBack::default();
    while let Some(record) = file.next().unwrap() {
        let row = match record.content {
            Content::Json(json) => serde_json::from_slice(&json).ok(),
            Content::Row(row) => Some(row),
            Content::TooLarge | Content::Damaged(_) => None,
        };
        match row {
            Some(row) => {
                read.rows.push(row);
                read.lines.push(record.line);
            }
            None => read.bad_lines.push(record.line),
        }
    }
    read
}

proptest! {
    #![proptest_config(Config {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_table_reads_back_from_csv_with_the_line_of_each_row(
        rows in table(),
        separator in select(vec![",", ";", "\t", "|"]),
        quotes_all in any::<bool>(),
        saving in saving(),
    ) {
        let lines = as_csv(&rows, separator, quotes_all);
        let read = read(saving.save(&lines));
        prop_assert_eq!(read.rows, rows);
        prop_assert!(read.bad_lines.is_empty());
        // A row takes one more line for each line feed in its cells.
        let mut expected = 2;
        for (line, text) in read.lines.into_iter().zip(&lines[1..]) {
            prop_assert_eq!(line, expected);
            expected += 1 + text.matches('\n').count() as u64;
        }
    }

    #[test]
    fn a_space_after_each_separator_is_no_part_of_a_quoted_cell(
        rows in table(),
        saving in saving(),
    ) {
        prop_assert_eq!(read(saving.save(&as_csv(&rows, ", ", true))).rows, rows);
    }

    #[test]
    fn any_table_reads_back_from_json_lines(rows in table(), saving in saving()) {
        let read = read(saving.save(&as_json_lines(&rows)));
        prop_assert_eq!(read.lines, Vec::from_iter(1..=rows.len() as u64));
        prop_assert_eq!(read.rows, rows);
        prop_assert!(read.bad_lines.is_empty());
    }

    #[test]
    fn any_table_reads_back_from_a_json_array(
        rows in table(),
        is_indented in any::<bool>(),
        saving in saving(),
    ) {
        let array = Value::from_iter(rows.clone());
        let json = if is_indented { format!("{array:#}") } else { array.to_string() };
        let read = read(saving.save(&Vec::from_iter(json.lines().map(str::to_owned))));
        prop_assert_eq!(read.rows, rows);
        prop_assert!(read.bad_lines.is_empty());
    }

    #[test]
    fn a_json_line_that_is_cut_short_or_too_large_spoils_only_itself(
        rows in table(),
        position in any::<prop::sample::Index>(),
        length in 0..2 * LIMIT,
        saving in saving(),
    ) {
        let mut lines = as_json_lines(&rows);
        let at = position.index(lines.len() + 1);
        lines.insert(at, format!("{{\"id\": \"{}", "x".repeat(length)));
        let read = read(saving.save(&lines));
        prop_assert_eq!(read.rows, rows);
        prop_assert_eq!(read.bad_lines, vec![at as u64 + 1]);
    }
}
