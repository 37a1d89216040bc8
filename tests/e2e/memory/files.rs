//! Long files, and small ones that unpack to a great size.

use std::{
    io::{Cursor, Write},
    sync::Arc,
};

use parquet::{
    basic::{Compression, ZstdLevel},
    data_type::{ByteArray, ByteArrayType},
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::parser::parse_message_type,
};
use serde_json::json;
use zip::{ZipWriter, write::SimpleFileOptions};

use super::{assert_below, measure, on_sqlite};

const SHEET: &str = "xl/worksheets/sheet1.xml";
const SHARED: &str = "xl/sharedStrings.xml";

async fn schema_checks(count: usize) {
    let project = on_sqlite("").project;
    let job = |number| json!({"id": format!("job-{number}"), "output": "[1]"}).to_string() + "\n";
    project.write("jobs.jsonl", String::from_iter((0..count).map(job)));
    let run = measure(&project, "score jobs.jsonl --rubric any").await;
    assert_eq!(run.code, 0, "{}", run.stderr);
    assert_below(&format!("{count} schema checks, in {} threads", run.threads), run.mib, 250);
    let cores = std::thread::available_parallelism().unwrap().get() as u64;
    assert!(run.threads < 50 + 2 * cores, "{} threads", run.threads);
}

#[tokio::test]
async fn schema_checks_take_few_threads() {
    schema_checks(1500).await;
}

#[tokio::test]
#[ignore = "slow: run `make test-slow`"]
async fn at_scale_schema_checks_take_few_threads() {
    schema_checks(15_000).await;
}

/// One row, whose `output` is a list of these texts.
fn parquet(texts: &[ByteArray], has_a_dictionary: bool) -> Vec<u8> {
    let schema = "message job { required group output (LIST) {
        repeated group list { required binary element (UTF8); } } }";
    let settings = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_dictionary_enabled(has_a_dictionary)
        .set_statistics_enabled(parquet::file::properties::EnabledStatistics::None);
    let schema = Arc::new(parse_message_type(schema).unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, settings.build().into()).unwrap();
    let mut group = file.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let repetitions = Vec::from_iter((0..texts.len()).map(|number| i16::from(number > 0)));
    let definitions = vec![1; texts.len()];
    column
        .typed::<ByteArrayType>()
        .write_batch(texts, Some(&definitions), Some(&repetitions))
        .unwrap();
    column.close().unwrap();
    group.close().unwrap();
    file.into_inner().unwrap()
}

/// Its header is `output`, and `row` has the cells below that.
fn workbook(shared_text: &str, row: &str) -> Vec<u8> {
    let relation = |kind: &str, target: &str| {
        let kind =
            format!("http://schemas.openxmlformats.org/officeDocument/2006/relationships/{kind}");
        format!(
            r#"<Relationships><Relationship Id="one" Type="{kind}" Target="{target}"/></Relationships>"#
        )
    };
    let sheets = r#"<workbook><sheets><sheet name="Jobs" r:id="one"/></sheets></workbook>"#;
    let header = r#"<row><c t="inlineStr"><is><t>output</t></is></c></row>"#;
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in [
        ("_rels/.rels", relation("officeDocument", "xl/workbook.xml")),
        ("xl/_rels/workbook.xml.rels", relation("worksheet", "worksheets/sheet1.xml")),
        ("xl/workbook.xml", sheets.to_owned()),
        (SHARED, format!("<sst><si><t>{shared_text}</t></si></sst>")),
        (SHEET, format!("<worksheet><sheetData>{header}<row>{row}</row></sheetData></worksheet>")),
    ] {
        // Packing would only take time, since the archive states the unpacked size either way.
        let unpacked =
            SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        archive.start_file(name, unpacked).unwrap();
        archive.write_all(content.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

async fn assert_refused(name: &str, content: Vec<u8>, limit: &str) {
    let project = on_sqlite("").project;
    project.write(name, content);
    let run = measure(&project, &format!("score {name} --rubric any")).await;
    assert_below(name, run.mib, 250);
    assert!(run.code == 2 && run.stderr.contains(limit), "{name}: {}", run.stderr);
}

fn text(bytes: usize) -> ByteArray {
    vec![b'x'; bytes].into()
}

const SHARED_CELL: &str = r#"<c t="s"><v>0</v></c>"#;

fn inline_cell(bytes: usize) -> String {
    format!(r#"<c t="inlineStr"><is><t>{}</t></is></c>"#, "x".repeat(bytes))
}

#[tokio::test]
async fn a_file_that_unpacks_to_a_huge_row_is_refused_first() {
    let project = on_sqlite("").project;
    project.write("small.parquet", parquet(&[text(1), text(2)], true));
    project.write("small.xlsx", workbook("[1]", SHARED_CELL));
    for name in ["small.parquet", "small.xlsx"] {
        let results = project.run(&format!("score {name} --rubric any")).await.exits(0).results();
        assert_eq!(results[0]["score"], 1, "{name}");
    }
    let repeats = parquet(&vec![text(100_000); 1000], true);
    assert_refused("repeats.parquet", repeats, "rows are larger than the limit of 64 MiB").await;
    let repeats = workbook(&"x".repeat(100_000), &SHARED_CELL.repeat(3000));
    assert_refused("repeats.xlsx", repeats, "row 2 is larger than the limit of 32 MiB").await;
    assert_refused("cell.xlsx", workbook("", &inline_cell(33 << 20)), "a cell in its part").await;
}

#[tokio::test]
#[ignore = "slow: run `make test-slow`"]
async fn at_scale_a_file_that_unpacks_to_a_huge_page_or_part_is_refused_first() {
    for (name, has_a_dictionary) in [("page.parquet", false), ("dictionary.parquet", true)] {
        let file = parquet(&[text(300 << 20)], has_a_dictionary);
        assert_refused(name, file, "pages are larger than the limit of 256 MiB").await;
    }
    let repeats = parquet(&vec![text(100_000); 10_000], true);
    assert_refused("repeats.parquet", repeats, "limit of 64 MiB").await;
    assert_refused("cell.xlsx", workbook("", &inline_cell(330 << 20)), "limit of 32 MiB").await;
    let shared = workbook(&"x".repeat(330 << 20), SHARED_CELL);
    assert_refused("shared.xlsx", shared, "limit of 256 MiB").await;
}
