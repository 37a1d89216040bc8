//! Slices: the parts of the traffic that a figure can be limited to, or broken down by.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde_json::{Map, Value};

use crate::{
    Hasher, Job, TRACE_FIELD, as_text,
    limits::{SLICES_OF_A_KIND, clip, is_name},
    tags::CUT_MARKER,
};

/// The keys under which a document that is given as an object may have its own id.
const DOCUMENT_ID_KEYS: [&str; 3] = ["id", "document_id", "doc_id"];
const TOOL_KINDS: [&str; 5] = ["tool", "tool_call", "tool_use", "function", "function_call"];
const FORMS: &str = "write variant=V, tag:NAME=V, tool=NAME, tool_error=NAME, document=ID, \
                     category:RUBRIC=LABEL or score:NAME=V";
/// How much of a document's text stands for it, where its id may be only a hash.
const DOCUMENT_START_BYTES: usize = 80;

/// The samples that have one thing in common. It is written as `KIND=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slice {
    pub kind: SliceKind,
    pub value: String,
}

/// What the samples of a [`Slice`] have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SliceKind {
    Variant,
    /// The value of the tag with this name.
    Tag(String),
    /// A tool that a step called.
    Tool,
    /// A tool that failed in a step.
    ToolError,
    /// A document that was retrieved.
    Document,
    /// The label that the categorical rubric with this name gave.
    Category(String),
    /// The outside score with this name, such as a user's thumbs.
    Score(String),
}

impl SliceKind {
    /// The kinds that are read from a sample's text. A result shows its own variant and tags.
    pub const IN_SAMPLES: [Self; 3] = [Self::Tool, Self::ToolError, Self::Document];

    pub fn is_a_score(&self) -> bool {
        matches!(self, Self::Score(_))
    }
}

impl Slice {
    /// The slice of an outside score. Its value has one spelling for each number.
    pub fn of_score(name: &str, score: f64) -> Self {
        Self { kind: SliceKind::Score(name.to_owned()), value: (score + 0.0).to_string() }
    }

    /// Lists the slices that a job's `steps` and `context` put it in, sorted and without repeats.
    pub fn in_sample(job: &Map<String, Value>) -> Vec<Self> {
        let steps = job.get("steps").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let calls = steps.iter().filter(|step| is_a_tool_call(step));
        let failed_calls = calls.clone().filter(|step| has_failed(step));
        let name = |step: &Value| step["name"].as_str().map(str::to_owned);

        let mut slices = first_distinct(SliceKind::Tool, calls.filter_map(name));
        slices.extend(first_distinct(SliceKind::ToolError, failed_calls.filter_map(name)));
        slices.extend(first_distinct(SliceKind::Document, documents(job).map(|it| it.id)));
        slices
    }

    /// Whether a job is in this slice, as a rule reads it: a value that ends in `*` matches by its
    /// start. A job that is not yet judged is in no category, and has no outside score.
    pub fn holds(&self, job: &Job) -> bool {
        let fits = |value: &String| match self.value.strip_suffix('*') {
            Some(start) => value.starts_with(start),
            None => *value == self.value,
        };
        match &self.kind {
            SliceKind::Variant => job.variant.iter().any(fits),
            SliceKind::Tag(name) => job.tags.get(name).is_some_and(fits),
            SliceKind::Category(_) | SliceKind::Score(_) => false,
            SliceKind::Tool | SliceKind::ToolError | SliceKind::Document => {
                let own = Self::in_sample(job.all_fields());
                own.iter().any(|own| own.kind == self.kind && fits(&own.value))
            }
        }
    }

    /// For a document's slice, the first words of that document in `job`.
    pub fn first_words(&self, job: &Map<String, Value>) -> Option<String> {
        let is_meant = |it: &Document<'_>| self.kind == SliceKind::Document && it.id == self.value;
        let content = documents(job).find(is_meant)?.content;
        Some(clip(as_text(text_of(content)).trim_start(), DOCUMENT_START_BYTES))
    }
}

impl<'de> serde::Deserialize<'de> for Slice {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl serde::Serialize for Slice {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// One document of a job's `context`.
pub struct Document<'a> {
    /// The document's own id, or else a hash of its text.
    pub id: String,
    pub content: &'a Value,
}

/// Lists a job's documents. A `context` that is not a list is one document.
pub fn documents(job: &Map<String, Value>) -> impl Iterator<Item = Document<'_>> {
    let all = match job.get("context") {
        Some(Value::Array(documents)) => documents.as_slice(),
        other => other.map_or(&[][..], std::slice::from_ref),
    };
    let is_a_document = |content: &&Value| match content {
        Value::String(text) => !text.trim().is_empty() && !text.starts_with(CUT_MARKER),
        other => !other.is_null(),
    };
    let traced_id = |at: usize| job.get(TRACE_FIELD)?.get("document_ids")?.get(at);
    let numbered = all.iter().enumerate().filter(move |(_, content)| is_a_document(content));
    numbered.map(move |(at, content)| Document { id: document_id(content, traced_id(at)), content })
}

/// A document's text, without what a retriever adds to it each time, such as a score.
pub(crate) fn text_of(content: &Value) -> &Value {
    ["text", "content", "page_content"].iter().find_map(|key| content.get(key)).unwrap_or(content)
}

fn document_id(content: &Value, traced_id: Option<&Value>) -> String {
    let is_an_id = |id: &&Value| id.is_number() || id.as_str().is_some_and(|id| !id.is_empty());
    let holders = [content, &content["metadata"]];
    let in_content =
        holders.into_iter().flat_map(|it| DOCUMENT_ID_KEYS.iter().filter_map(|key| it.get(key)));
    match traced_id.into_iter().chain(in_content).find(is_an_id) {
        Some(id) => as_text(id).into_owned(),
        None => {
            format!("{:012x}", Hasher::new("document").json(text_of(content)).finish().head() >> 16)
        }
    }
}

/// Juror writes `"kind": "tool"`. A job that brings its own steps may spell that otherwise, or list
/// nothing but tools and give no kind.
fn is_a_tool_call(step: &Value) -> bool {
    let kind = step["kind"].as_str().or(step["type"].as_str());
    kind.is_none_or(|kind| TOOL_KINDS.iter().any(|known| kind.eq_ignore_ascii_case(known)))
}

fn has_failed(step: &Value) -> bool {
    match &step["error"] {
        Value::Null => false,
        Value::Bool(has_failed) => *has_failed,
        Value::Number(code) => code.as_f64() != Some(0.0),
        Value::String(message) => !message.is_empty(),
        Value::Array(errors) => !errors.is_empty(),
        Value::Object(details) => !details.is_empty(),
    }
}

/// Makes slices of the first distinct `values`, up to the limit.
fn first_distinct(kind: SliceKind, values: impl Iterator<Item = String>) -> Vec<Slice> {
    let mut distinct = BTreeSet::new();
    for value in values.filter(|value| !value.is_empty()) {
        distinct.insert(value);
        if distinct.len() == SLICES_OF_A_KIND {
            break;
        }
    }
    distinct.into_iter().map(|value| Slice { kind: kind.clone(), value }).collect()
}

impl fmt::Display for SliceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variant => f.write_str("variant"),
            Self::Tag(name) => write!(f, "tag:{name}"),
            Self::Tool => f.write_str("tool"),
            Self::ToolError => f.write_str("tool_error"),
            Self::Document => f.write_str("document"),
            Self::Category(rubric) => write!(f, "category:{rubric}"),
            Self::Score(name) => write!(f, "score:{name}"),
        }
    }
}

impl fmt::Display for Slice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.kind, self.value)
    }
}

impl FromStr for SliceKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':').unwrap_or((text, "")) {
            ("variant", "") => Ok(Self::Variant),
            ("tool", "") => Ok(Self::Tool),
            ("tool_error", "") => Ok(Self::ToolError),
            ("document", "") => Ok(Self::Document),
            ("tag", name) if !name.is_empty() => Ok(Self::Tag(name.to_owned())),
            ("category", rubric) if is_name(rubric) => Ok(Self::Category(rubric.to_owned())),
            ("score", name) if is_name(name) => Ok(Self::Score(name.to_owned())),
            ("score", _) => Err("a slice by an outside score needs that score's name".to_owned()),
            ("category", _) => Err("a slice by a category needs its rubric's name".to_owned()),
            ("tag", _) => Err("a slice by a tag needs the tag's name".to_owned()),
            _ => Err(format!("`{}` is no kind of slice", clip(text, 80))),
        }
    }
}

impl FromStr for Slice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some((kind, value)) = text.split_once('=') else {
            return Err(format!(
                "`{}` is not a slice, since it has no `=`; {FORMS}",
                clip(text, 80)
            ));
        };
        // A value may start with a space, unless the spaces are round the `=`.
        let value = if kind.ends_with(' ') { value.trim_start() } else { value };
        let kind = kind.trim().parse().map_err(|why| format!("{why}; {FORMS}"))?;
        // A tag may have an empty value, and nothing else can.
        if value.is_empty() && !matches!(kind, SliceKind::Tag(_)) {
            return Err(format!("the slice `{kind}=` has no value; {FORMS}"));
        }
        if let SliceKind::Score(name) = &kind {
            let number = value.parse::<f64>().ok().or(value.parse::<bool>().ok().map(f64::from));
            let number = number.filter(|number| number.is_finite());
            let why = || format!("the slice `{kind}` takes a number, as in {kind}=0");
            return number.map(|number| Self::of_score(name, number)).ok_or_else(why);
        }
        Ok(Self { kind, value: value.to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn slices_of(job: Value) -> Vec<String> {
        Slice::in_sample(job.as_object().unwrap()).iter().map(Slice::to_string).collect()
    }

    #[test]
    fn a_sample_is_in_a_slice_for_each_tool_failure_and_document() {
        let job = json!({
            "steps": [
                {"kind": "llm", "name": "chat", "error": "overloaded"},
                {"kind": "tool", "name": "track", "error": "timeout"},
                {"kind": "tool", "name": "track", "error": null},
                {"kind": "tool", "name": "refund", "error": ""},
                "not a step",
            ],
            "context": [{"id": 7, "text": "a"}, {"doc_id": "faq"}, "[Cut by Juror: 3 more]", " "],
        });
        let expected =
            ["tool=refund", "tool=track", "tool_error=track", "document=7", "document=faq"];
        assert_eq!(slices_of(job), expected);
    }

    #[test]
    fn steps_that_an_application_wrote_itself_give_slices_too() {
        let steps = json!([
            {"name": "a", "error": {"code": 500}},
            {"type": "tool_call", "name": "b", "error": {}},
            {"kind": "TOOL", "name": "c", "error": 0},
            {"type": "retriever", "name": "d"},
        ]);
        assert_eq!(
            slices_of(json!({"steps": steps})),
            ["tool=a", "tool=b", "tool=c", "tool_error=a"]
        );
    }

    /// The index keeps hashes of these ids, so they are a stored format.
    #[test]
    fn a_document_without_an_id_is_known_by_its_text() {
        let alone = slices_of(json!({"context": "Returns take 14 days."}));
        assert_eq!(alone, ["document=7aa4ed974c9e"]);
        assert_eq!(slices_of(json!({"context": vec!["Returns take 14 days."; 2]})), alone);
    }

    #[test]
    fn a_sample_is_in_a_limited_number_of_slices() {
        let context = Value::from_iter((0..5000).map(|id| json!({"id": id})));
        assert_eq!(slices_of(json!({"context": context})).len(), SLICES_OF_A_KIND);
    }

    #[test]
    fn a_slice_reads_back_as_it_is_written_or_is_refused_with_the_cause() {
        for text in ["variant=v2", "tag:a:b=c=d", "tag:a=", "tool_error=x", "document=7"] {
            assert_eq!(text.parse::<Slice>().unwrap().to_string(), text);
        }
        assert_eq!("tool = track".parse::<Slice>(), "tool=track".parse());
        for (text, cause) in [
            ("tool", "has no `=`"),
            ("locale=tr", "`locale` is no kind of slice; write variant=V, tag:NAME=V"),
            ("tag=tr", "needs the tag's name"),
            ("document=", "has no value"),
        ] {
            assert!(text.parse::<Slice>().unwrap_err().contains(cause), "{text}");
        }
    }
}
