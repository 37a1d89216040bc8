//! Turns a sample into a case, and adds the case to a suite's text without changing the rest.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Case, EvaluatorEntry, Message, Suite, layout};
use crate::job::as_text;

impl Case {
    /// Makes a case from a job's fields, to be scored by `rubrics`. The case will ask the model
    /// again, so the job's own output is left out. An `input` that is a list of plain messages
    /// becomes `messages`, and any other input becomes text.
    pub fn of_job(
        id: &str,
        job: &Value,
        rubrics: Vec<String>,
        description: String,
    ) -> Result<Self, String> {
        let text = |field| job.get(field).map(|value| as_text(value).into_owned());
        let input = job.get("input").ok_or("the job has no `input` to send to a model")?;
        let messages = Vec::<Message>::deserialize(input).ok();
        let schema = job.get("schema").map(|schema| {
            schema
                .as_str()
                .and_then(|text| serde_json::from_str(text).ok())
                .unwrap_or_else(|| schema.clone())
        });
        Ok(Self {
            id: id.to_owned(),
            description: Some(description),
            input: messages.is_none().then(|| as_text(input).into_owned()),
            messages,
            expected: text("expected"),
            criteria: text("criteria"),
            context: text("context"),
            schema,
            rubric: job.get("checklist").and_then(|items| Vec::deserialize(items).ok()),
            evaluators: Some(rubrics.into_iter().map(EvaluatorEntry::Plain).collect()),
            ..Self::default()
        })
    }
}

/// Returns the suite's text with `case` added. A text with nothing but comments becomes a list of
/// that one case.
pub fn add_case(source: &str, case: &Case) -> Result<String, String> {
    let mut fields = json!(case);
    fields.as_object_mut().expect("a case is an object").retain(|_, value| !value.is_null());
    let item = serde_saphyr::to_string(&[&fields]).map_err(|error| error.to_string())?;
    if source.lines().all(|line| line.trim().is_empty() || line.trim().starts_with('#')) {
        return Ok(source.lines().map(|line| format!("{line}\n")).chain([item]).collect());
    }
    if Suite::from_yaml(source)?.cases.iter().any(|known| known.case.id == case.id) {
        return Err(case.blame("the suite has it already"));
    }
    // Indent the new case like the first case, and use the file's own line endings.
    let cases = layout(source)?.cases;
    let lines: Vec<_> = source.split_inclusive('\n').collect();
    let up_to_first = &lines[..cases.first().map_or(0, |first| first.referenced.line() as usize)];
    let not_a_block = "its cases are not a list with dashes; add the case by hand";
    let dash = up_to_first
        .iter()
        .rposition(|line| line.trim_start().starts_with('-'))
        .ok_or(not_a_block)?;
    let indent = " ".repeat(lines[dash].len() - lines[dash].trim_start().len());
    let end = if source.contains("\r\n") { "\r\n" } else { "\n" };
    let item: String = item.lines().map(|line| format!("{indent}{line}{end}")).collect();

    // Append the case if the result parses correctly. It does not if other keys follow the cases,
    // and the case then goes first in the list.
    let last = format!("{source}{}{item}", if source.ends_with('\n') { "" } else { end });
    let first = [lines[..dash].concat(), item, lines[dash..].concat()].concat();
    let has_the_case = |text: &String| {
        let added =
            Suite::from_yaml(text).ok().filter(|suite| suite.cases.len() == cases.len() + 1);
        added.is_some_and(|suite| suite.cases.iter().any(|known| json!(known.case) == json!(case)))
    };
    [last, first].into_iter().find(has_the_case).ok_or_else(|| not_a_block.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_case_is_added_whatever_the_layout_and_whatever_its_text() {
        let input = "  - id: x\n# no\r\n\u{7}'\"é: {{\n\n";
        let job = json!({"input": input, "expected": "007", "schema": "{\"const\": null}"});
        let case =
            Case::of_job("1.10", &job, vec!["exact-match".to_owned()], "Why.".to_owned()).unwrap();
        for source in [
            "",
            "# Kept.",
            "# Kept.\n- {id: a, input: b, expected: c, evaluators: [exact-match]}",
            "cases:\r\n    -\r\n      id: a # Kept.\r\n      input: b\r\n      expected: c\r\nevaluators:\r\n    - exact-match\r\n",
        ] {
            let text = add_case(source, &case).unwrap();
            let suite = Suite::from_yaml(&text).unwrap();
            assert!(suite.cases.iter().any(|known| json!(known.case) == json!(case)), "{text}");
            assert_eq!(text.contains("# Kept."), !source.is_empty());
            assert!(add_case(&text, &case).unwrap_err().contains("has it already"));
        }
    }
}
