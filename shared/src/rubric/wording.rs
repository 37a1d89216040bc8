//! Reads a rubric's own words for the people who write it and who label under it.

use serde_json::json;

use super::{Role, Rubric, RubricError};
use crate::limits::clip;

const MEANING_BYTES: usize = 160;
const NAME_WORDS: usize = 4;
/// Words that open a question, and say nothing of its subject.
const OPENING_WORDS: [&str; 14] = [
    "a", "an", "are", "can", "did", "do", "does", "has", "is", "it", "reply", "the", "was", "were",
];

impl Rubric {
    /// Returns the description without a last sentence on the fields that the rubric needs, or else
    /// the name.
    pub fn question(&self) -> &str {
        let description = self.description().unwrap_or(self.name());
        description.split_once("? Needs ").map_or(description, |it| &description[..=it.0.len()])
    }

    /// Returns what the templates say of one score, on a line such as `3: Resolved.`
    pub fn meaning_of(&self, score: &str) -> Option<String> {
        let lines = self.templates().into_iter().flat_map(str::lines).map(str::trim);
        let mut lines = lines.skip_while(|line| after_score(line, score).is_none());
        let first = after_score(lines.next()?, score)?;
        let goes_on = |line: &&str| line.starts_with(char::is_alphabetic);
        let meaning = Vec::from_iter([first].into_iter().chain(lines.take_while(goes_on)));
        Some(clip(&meaning.join(" "), MEANING_BYTES))
    }

    /// Writes the file of a rubric that scores 1 where the answer to a plain `question` is yes. Its
    /// name comes from the question, with a number if another rubric has that name.
    pub fn text_for_a_question(question: &str, is_taken: impl Fn(&str) -> bool) -> String {
        let question = Vec::from_iter(question.split_whitespace()).join(" ");
        let lower_case = question.to_lowercase();
        let words = lower_case.split(|c: char| !c.is_ascii_alphanumeric());
        let words = words.filter(|it| (1..=15).contains(&it.len()) && !OPENING_WORDS.contains(it));
        let name = Vec::from_iter(words.take(NAME_WORDS)).join("_");
        let name = if name.starts_with(char::is_alphabetic) { &name } else { "new_rubric" };
        let numbered = (2..).map(|number| format!("{name}_{number}"));
        let name = [name.to_owned()].into_iter().chain(numbered).find(|name| !is_taken(name));
        // The question is text, even if it has Jinja's braces.
        let in_a_template = question.replace('{', "{{ '{' }}");
        include_str!("question.yaml")
            .replacen("$IN_A_TEMPLATE", &in_a_template, 1)
            .replacen("$QUESTION", &json!(question).to_string(), 1)
            .replacen("$NAME", &json!(name).to_string(), 1)
    }

    /// Returns a rubric's text with `role` as its role. A text whose keys do not start their lines
    /// is returned as it is.
    pub fn text_with_role(source: &str, role: Role) -> String {
        let has_the_role = |text: &str| Self::from_yaml(text).is_ok_and(|it| it.role() == role);
        if has_the_role(source) {
            return source.to_owned();
        }
        let old = source.lines().find(|line| line.starts_with("role:"));
        let lines = source.lines().map(|line| match Some(line) == old {
            true => format!("role: {role}\n"),
            false if old.is_none() && line.starts_with("name:") => {
                format!("{line}\nrole: {role}\n")
            }
            false => format!("{line}\n"),
        });
        Some(String::from_iter(lines)).filter(|it| has_the_role(it)).unwrap_or(source.to_owned())
    }
}

fn after_score<'a>(line: &'a str, score: &str) -> Option<&'a str> {
    let rest = line.trim_start_matches("- ").strip_prefix(score)?.trim_start();
    Some(rest.strip_prefix([':', '=', '-', '–'])?.strip_prefix(' ')?.trim())
}

impl RubricError {
    /// Returns the line of `source`, from 1, that an error's `message` is about. A message names a
    /// line of the file, a line of a template, an example, or a key.
    pub fn line_in(message: &str, source: &str) -> Option<usize> {
        let number = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
        let lines = Vec::from_iter(source.lines());
        let line_of = |key: &str| {
            let has_it = |line: &&str| line.split_once(':').is_some_and(|it| it.0 == key);
            Some(lines.iter().position(has_it)? + 1)
        };
        let first_key = || line_of(message.split('`').nth(1)?);
        if let Some(rest) = message.strip_prefix("line ").filter(|it| it.contains(" of `")) {
            let key = first_key()?;
            let is_a_block = lines[key - 1].split_once(':')?.1.trim().starts_with('|');
            return Some(if is_a_block { key + number(rest)? } else { key });
        }
        if let Some(rest) = message.strip_prefix("example ") {
            let key = line_of("examples")?;
            let dash = |line: &str| line.find('-').filter(|at| line[..*at].trim().is_empty());
            let indent = lines[key..].iter().find_map(|line| dash(line));
            let mut items =
                (key..lines.len()).filter(|at| indent.is_some() && dash(lines[*at]) == indent);
            let wanted: usize = number(rest)?;
            return Some(items.nth(wanted.saturating_sub(1)).map_or(key, |at| at + 1));
        }
        let in_the_file = message.split("line ").skip(1).find_map(number);
        in_the_file.or_else(first_key).map(|line| line.clamp(1, lines.len().max(1)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_mistake_is_found_at_its_line() {
        let good = "name: a\ncategory: binary\nprompt: |\n  Is it kind?\n  {{ output }}\nexamples:\n  - job: {output: a}\n    score: 1\n  - job: {output: b}\n    score: 0\n";
        for (old, new, line) in [
            ("name: a", "name: a b", 1),
            ("category: binary", "categry: binary", 2),
            ("category: binary", "category: binary\nno_reply: 7", 3),
            ("{{ output }}", "{{ output | }}", 5),
            ("  {{ output }}", "  Nothing", 3),
            ("score: 0", "score: 3", 9),
            ("{output: a}", "{output: [a}", 7),
        ] {
            let source = good.replace(old, new);
            let message = Rubric::from_yaml(&source).unwrap_err().to_string();
            assert_eq!(RubricError::line_in(&message, &source), Some(line), "{message}");
        }
    }

    #[test]
    fn any_question_makes_a_rubric_that_asks_it_as_it_was_typed() {
        for (question, name) in [
            ("Does the reply promise a refund?", "promise_refund"),
            ("Is it {{ 7 * 7 }}, {% raw %} or: #1 \"$NAME\" $QUESTION?", "new_rubric"),
            ("返信は丁寧ですか", "new_rubric"),
            ("Is it null?", "null"),
            ("Is it a refusal?", "refusal_3"),
        ] {
            let is_taken = |name: &str| ["refusal", "refusal_2"].contains(&name);
            let rubric =
                Rubric::from_yaml(&Rubric::text_for_a_question(question, is_taken)).unwrap();
            assert_eq!((rubric.name(), rubric.question()), (name, question));
            let job = crate::job::tests::job(json!({"output": "Hello."}));
            let ask = rubric.evaluate(&job).unwrap().questions.remove(0).ask;
            assert!(
                matches!(ask, crate::Ask::Verdict(prompt, _) if prompt.system.contains(question))
            );
        }
    }

    #[test]
    fn a_reviewer_gets_the_bare_question_and_what_each_score_means() {
        let source = "name: a\ndescription: Is it done? Needs `context`.\ncategory: ordinal\nscale: [1, 10]\nprompt: |\n  10: All of\n  it.\n  1 = None.\n\n  Rate {{ output }}";
        let rubric = Rubric::from_yaml(source).unwrap();
        assert_eq!(rubric.question(), "Is it done?");
        let meanings = ["10", "1", "2"].map(|score| rubric.meaning_of(score));
        assert_eq!(
            meanings.each_ref().map(Option::as_deref),
            [Some("All of it."), Some("None."), None]
        );
    }
}
