//! One row of a file of labels, as Juror, a person or another tool wrote it.

use juror_base::model::Grade;
use juror_core::{Rubric, RubricRef};
use juror_traffic::{Mapping, label_studio_labels, mend_json, plain_id};
use serde_json::{Map, Value};

use super::{Content, own_export::without_formula_guard, records::Record};

/// The values of Langfuse's `source` and Phoenix's `annotator_kind` for a score that no person
/// gave.
const MACHINES: [&str; 3] = ["eval", "llm", "code"];

/// One label as a file gives it, before it is checked against a rubric.
pub struct LabelRow {
    pub line: u64,
    pub job_id: String,
    /// The sample's variant. Only Juror's own exports have it.
    pub variant: Option<String>,
    /// Whether the row is from Juror's own export, and says that its sample was drawn at random.
    pub random: bool,
    /// Whether the row says that its sample was not drawn at random. If the row says neither, both
    /// this and `random` are false.
    pub is_chosen: bool,
    /// How much a random label counts. Only Juror's own exports have it.
    pub weight: Option<f64>,
    /// The label as it is written, which is empty if the row has not been filled in.
    pub label: String,
    /// Whether the tool that wrote the file marks the row as skipped.
    pub is_marked_skipped: bool,
    pub is_by_a_machine: bool,
    /// The question that the label answers, in a file that may hold the labels of several rubrics.
    pub question: Option<String>,
    /// Whether `question` is from a `rubric` column. If not, it is a name from another tool.
    pub names_a_rubric: bool,
    /// The person who gave the label.
    pub by: Option<String>,
    pub note: Option<String>,
}

impl LabelRow {
    /// The labels in one record of a file. `mapping` says where the fields are. A record of Juror's
    /// own export gives no label if it is for another rubric than `rubric`.
    pub fn all_of(
        record: Record,
        mapping: &Mapping,
        rubric: Option<&str>,
    ) -> Result<Vec<Self>, String> {
        let row = Row { fields: fields(record.content)?, mapping };
        if row.is_an_export() && rubric.is_some() && row.text("rubric").as_deref() != rubric {
            return Ok(Vec::new());
        }
        row.labels(record.line)
    }

    /// Whether the row is filled in, and does not decline to answer. A word such as `N/A` declines,
    /// unless it is one of `rubric`'s categories.
    pub fn has_a_label(&self, rubric: Option<&Rubric>) -> bool {
        !self.label.is_empty() && !Grade::is_declined(&self.label, rubric)
    }
}

/// The fields of a record, or why it has none.
fn fields(content: Content) -> Result<Map<String, Value>, String> {
    match content {
        Content::Row(row) => Ok(row),
        Content::Json(json) if json.trim_ascii().starts_with(b"{") => {
            let json = mend_json(&json).map_or(json, |mended| mended.json);
            serde_json::from_slice(&json).map_err(|error| {
                let why = error.to_string().replace(" at line 1 column ", " at column ");
                format!("it is not JSON: {why}")
            })
        }
        Content::Json(_) => {
            Err("it is neither a JSON object nor under a CSV header with `id` and `label`"
                .to_owned())
        }
        Content::TooLarge => Err("it is larger than a job may be".to_owned()),
        Content::Damaged(why) => Err(why),
    }
}

/// A record of a file of labels, with the user's `--map`.
struct Row<'a> {
    fields: Map<String, Value>,
    mapping: &'a Mapping,
}

impl Row<'_> {
    /// Whether `juror results` or `juror label export` wrote this row.
    fn is_an_export(&self) -> bool {
        let has = |name: &str| self.fields.contains_key(name);
        has("job_id") && has("rubric") && (has("lane") || has("by"))
    }

    /// Who or what gave the score, if the row is from Phoenix's or Langfuse's export of all scores.
    fn source_of_score(&self) -> Option<String> {
        let is_from_langfuse = self.first_text(&["dataType", "data_type"]).is_some();
        self.text("annotator_kind").or_else(|| self.text("source").filter(|_| is_from_langfuse))
    }

    fn is_by_a_machine(&self) -> bool {
        self.source_of_score().is_some_and(|source| MACHINES.contains(&&*source.to_lowercase()))
    }

    /// The name of the score in a tracing tool's export, or else the name of the row's rubric.
    fn question(&self) -> Option<String> {
        if self.source_of_score().is_some() {
            return self.first_text(&["annotation_name", "name"]);
        }
        Some(self.text("rubric")?.to_lowercase().parse::<RubricRef>().ok()?.name)
    }

    /// The value at `path` as text, or `None` if it is missing, null or empty.
    fn text(&self, path: &str) -> Option<String> {
        let value = Mapping::find(&self.fields, path).filter(|value| !value.is_null())?;
        // In an export as JSON, the rubric is an object.
        let text = text(value.get("name").unwrap_or(&value));
        let text = if self.is_an_export() { without_formula_guard(&text).to_owned() } else { text };
        Some(text).filter(|text| !text.is_empty())
    }

    fn first_text(&self, paths: &[&str]) -> Option<String> {
        paths.iter().find_map(|path| self.text(path))
    }

    /// The text at the path that `--map` gives the field, or else at one of its usual paths.
    fn field(&self, name: &str, usual: &[&str]) -> Option<String> {
        self.mapping.0.get(name).map_or_else(|| self.first_text(usual), |path| self.text(path))
    }

    /// The labels in this row. There is exactly one, except in a Label Studio task, which has one
    /// for each of its answers.
    fn labels(&self, line: u64) -> Result<Vec<LabelRow>, String> {
        let is_mapped = |field| self.mapping.0.contains_key(field);
        let task = label_studio_labels(&self.fields);
        let task_id = task.as_ref().and_then(|task| task.job_id.clone());
        let id =
            task_id.filter(|_| !is_mapped("id")).or_else(|| self.field("id", &["job_id", "id"]));
        let id = id.ok_or("it has no `id`; try --map id=FIELD")?;
        let exported = |field| self.text(field).filter(|_| self.is_an_export());
        let is_set = |field| exported(field).is_some_and(|it| it.eq_ignore_ascii_case("true"));
        let weight = exported("weight").map(|text| {
            let weight =
                text.replace(',', ".").parse().ok().filter(|it: &f64| it.is_finite() && *it > 0.0);
            weight.ok_or("its `weight` is not a number above 0")
        });
        let weight = weight.transpose()?;
        let row = || LabelRow {
            weight,
            line,
            job_id: plain_id(&id).to_owned(),
            variant: exported("variant"),
            random: is_set("random"),
            is_chosen: exported("random").is_some_and(|it| it.eq_ignore_ascii_case("false")),
            label: self.field("label", &["label"]).unwrap_or_default(),
            is_marked_skipped: is_set("skipped"),
            is_by_a_machine: self.is_by_a_machine(),
            question: self.question(),
            names_a_rubric: self.source_of_score().is_none() && self.question().is_some(),
            by: self.field("by", &["by", "authorUserName", "authorUserId"]),
            note: self.field("note", &["note"]),
        };
        let answers = task.filter(|_| !is_mapped("label")).map(|task| task.answers);
        let Some(answers) = answers.filter(|answers| !answers.is_empty()) else {
            return Ok(vec![row()]);
        };
        let rows = answers.into_iter().map(|answer| {
            let row = row();
            LabelRow {
                label: answer.value.as_ref().map(text).unwrap_or_default(),
                is_marked_skipped: answer.value.is_none(),
                question: answer.question,
                names_a_rubric: false,
                by: row.by.clone().or(answer.by),
                ..row
            }
        });
        Ok(rows.collect())
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned())
}
