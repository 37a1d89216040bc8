//! Turns a sample into a case, and adds cases to a suite's text without changing the rest.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Case, EvaluatorEntry, Message, Speaker, Suite, layout};
use crate::job::as_text;

impl Case {
    /// Makes a case from a job's fields, to be scored by `rubrics`. The case will ask the model
    /// again, so the job's own output is left out. A session's `turns`, or an `input` that is a
    /// list of plain messages, become `messages`. Any other input becomes text.
    pub fn of_job(
        id: &str,
        job: &Value,
        rubrics: Vec<String>,
        description: String,
    ) -> Result<Self, String> {
        let text = |field| job.get(field).map(|value| as_text(value).into_owned());
        let list = |field: &str| job[field].as_array().cloned();
        let history = job["turns"].as_array().and_then(|turns| messages_of(turns));
        let messages = history.or_else(|| Vec::<Message>::deserialize(&job["input"]).ok());
        if messages.is_none() && job.get("input").is_none() {
            return Err("the job has no `input` to send to a model".to_owned());
        }
        let schema = job.get("schema").map(|schema| {
            schema
                .as_str()
                .and_then(|text| serde_json::from_str(text).ok())
                .unwrap_or_else(|| schema.clone())
        });
        Ok(Self {
            id: id.to_owned(),
            description: Some(description),
            input: text("input").filter(|_| messages.is_none()),
            messages,
            expected: text("expected"),
            criteria: text("criteria"),
            context: text("context").filter(|_| !job["context"].is_array()),
            documents: list("context"),
            steps: list("steps"),
            schema,
            rubric: job.get("checklist").and_then(|items| Vec::deserialize(items).ok()),
            evaluators: Some(rubrics.into_iter().map(EvaluatorEntry::Plain).collect()),
            ..Self::default()
        })
    }
}

/// Returns a conversation up to the user's last message, or `None` if it has no such message.
fn messages_of(turns: &[Value]) -> Option<Vec<Message>> {
    let said = |role, text: &Value| {
        (!text.is_null()).then(|| Message { role, content: as_text(text).into_owned() })
    };
    let both =
        |it: &Value| [said(Speaker::User, &it["input"]), said(Speaker::Assistant, &it["output"])];
    let mut messages = Vec::from_iter(turns.iter().flat_map(both).flatten());
    messages.truncate(messages.iter().rposition(|it| it.role == Speaker::User)? + 1);
    Some(messages)
}

pub(super) fn is_blank(line: &str) -> bool {
    line.trim().is_empty() || line.trim().starts_with('#')
}

/// Finds the line of a key `cases` that has no case.
pub(super) fn empty_list_in(source: &str) -> Option<usize> {
    let mut lines = source.lines().enumerate().filter(|(_, line)| !is_blank(line));
    let (at, rest) =
        lines.find_map(|(at, line)| Some((at, line.strip_prefix("cases:")?.trim())))?;
    let has_items = lines.next().is_some_and(|(_, line)| line.starts_with([' ', '-', '[']));
    (rest == "[]" || rest.is_empty() && !has_items).then_some(at)
}

impl Case {
    /// Whether this case asks what `other` does, on the same evidence, and has all of its evaluators.
    pub fn covers(&self, other: &Self) -> bool {
        let asked = |it: &Self| json!([it.input, it.messages, it.context, it.documents, it.steps]);
        let names =
            |it: &Self| Vec::from_iter(it.evaluators.iter().flatten().map(|it| it.full().name));
        let own = names(self);
        asked(self) == asked(other) && names(other).iter().all(|name| own.contains(name))
    }
}

/// Returns the suite's text with the `new` cases added. A text with nothing but comments becomes a
/// list of those cases.
pub fn add_cases(source: &str, new: &[Case]) -> Result<String, String> {
    let without_nulls = |case| {
        let mut fields = json!(case);
        fields.as_object_mut().expect("a case is an object").retain(|_, value| !value.is_null());
        fields
    };
    let item = serde_saphyr::to_string(&Vec::from_iter(new.iter().map(without_nulls)))
        .map_err(|error| error.to_string())?;
    if Suite::has_no_cases(source) {
        let mut lines = Vec::from_iter(source.lines().map(|line| format!("{line}\n")));
        match empty_list_in(source) {
            Some(at) => lines[at] = format!("cases:\n{item}"),
            None => lines.push(item),
        }
        let text = lines.concat();
        return Suite::from_yaml(&text).map(|_| text);
    }
    let by_id = |suite: Suite| {
        HashMap::<_, _>::from_iter(
            suite.cases.into_iter().map(|it| (it.case.id.clone(), json!(it.case))),
        )
    };
    let known = by_id(Suite::from_yaml(source)?);
    if let Some(case) = new.iter().find(|case| known.contains_key(&case.id)) {
        return Err(case.blame("the suite has it already"));
    }
    // Indent the new cases like the first case, and use the file's own line endings.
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

    // Append the cases if the result parses correctly. It does not if other keys follow the list,
    // and they then go first in the list.
    let last = format!("{source}{}{item}", if source.ends_with('\n') { "" } else { end });
    let first = [lines[..dash].concat(), item, lines[dash..].concat()].concat();
    let has_the_cases = |text: &String| {
        let all = Suite::from_yaml(text).map(by_id).unwrap_or_default();
        all.len() == cases.len() + new.len()
            && new.iter().all(|case| all.get(&case.id) == Some(&json!(case)))
    };
    [last, first].into_iter().find(has_the_cases).ok_or_else(|| not_a_block.to_owned())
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
            "cases: []\n# Kept.\npass_mark: 0.5",
            "# Kept.\npass_mark: 0.5\ncases:\n",
            "# Kept.\n- {id: a, input: b, expected: c, evaluators: [exact-match]}",
            "cases:\r\n    -\r\n      id: a # Kept.\r\n      input: b\r\n      expected: c\r\nevaluators:\r\n    - exact-match\r\n",
        ] {
            let text = add_cases(source, std::slice::from_ref(&case)).unwrap();
            let suite = Suite::from_yaml(&text).unwrap();
            assert!(suite.cases.iter().any(|known| json!(known.case) == json!(case)), "{text}");
            assert_eq!(text.contains("# Kept."), !source.is_empty());
            assert!(
                add_cases(&text, std::slice::from_ref(&case))
                    .unwrap_err()
                    .contains("has it already")
            );
        }
    }
}
