//! Fills a rubric's Jinja templates with a job's fields. Sample text is only ever a value: it is
//! never escaped, and never read as a template.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior, Value,
    value::{Kwargs, Serde},
};
use serde::Serialize;

use crate::{
    Hasher, Job,
    limits::{PROMPT_BYTES, TEMPLATE_STEPS},
};

/// Where `fence` finds the sample's hash. Templates cannot spell this name.
const MARK: &str = "fence mark";

/// The two messages that a judge receives.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Prompt {
    pub system: String,
    pub user: String,
}

#[derive(Debug)]
pub(crate) struct Templates {
    environment: Environment<'static>,
    /// The job fields that either template can read.
    variables: BTreeSet<String>,
}

impl Templates {
    pub(crate) fn compile(system: &str, prompt: &str) -> Result<Self, String> {
        let mut environment = environment();
        let mut variables = BTreeSet::new();
        for (name, source) in [("system", system), ("prompt", prompt)] {
            environment.add_template_owned(name, source.to_owned()).map_err(|e| explain(&e))?;
            let template = environment.get_template(name).map_err(|e| explain(&e))?;
            variables.extend(template.undeclared_variables(false));
        }
        variables.retain(|name| environment.globals().all(|(global, _)| global != name));
        Ok(Self { environment, variables })
    }

    pub(crate) fn reads_the_job(&self) -> bool {
        !self.variables.is_empty()
    }

    pub(crate) fn render<'a>(
        &self,
        job: &'a Job,
        default_schema: Option<&'a serde_json::Value>,
    ) -> Result<Prompt, String> {
        let field = |name: &str| job.field(name).or(default_schema.filter(|_| name == "schema"));
        let fields = || self.variables.iter().filter_map(|name| Some((name, field(name)?)));
        // Only fields that can be rendered feed the mark, so that others never miss the cache.
        let mark = Hasher::new("fence").fields(fields()).finish().to_string();
        let context: Value = fields()
            .map(|(name, value)| (name.clone(), Value::from(Serde(value))))
            .chain([(MARK.to_owned(), Value::from(mark))])
            .collect::<BTreeMap<_, _>>()
            .into();
        let render = |name| {
            let mut text = Bounded::default();
            let rendered = self
                .environment
                .get_template(name)
                .and_then(|template| template.render_captured_to(context.clone(), &mut text));
            match rendered {
                Ok(_) => Ok(String::from_utf8_lossy(&text.0).into_owned()),
                Err(error) => Err(explain(&error) + &self.absent_fields(&error, field)),
            }
        };
        Ok(Prompt { system: render("system")?, user: render("prompt")? })
    }

    fn absent_fields<T>(&self, error: &Error, field: impl Fn(&str) -> Option<T>) -> String {
        let absent = self.variables.iter().filter(|name| field(name).is_none());
        let absent: Vec<_> = absent.map(|name| format!("`{name}`")).collect();
        if error.kind() != ErrorKind::UndefinedError || absent.is_empty() {
            return String::new();
        }
        format!("; the job has no {}", absent.join(" and no "))
    }
}

fn environment() -> Environment<'static> {
    let mut environment = Environment::new();
    // Printing a missing field fails, while `{% if context %}` can still ask for one.
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(TEMPLATE_STEPS));
    environment.set_debug(true);
    environment.set_formatter(|out, _, value| {
        // What reaches here undefined is an `if` expression without an `else`.
        if !value.is_undefined() {
            out.write_str(&as_text(value)?)?;
        }
        Ok(())
    });
    environment.add_filter("fence", fence);
    environment.add_filter("tojson", to_json);
    environment.add_filter("string", |value: &Value| as_text(value));
    environment
}

/// Text as it is, and any other value as JSON.
fn as_text(value: &Value) -> Result<String, Error> {
    value.as_str().map_or_else(|| json(value, false), |text| Ok(text.to_owned()))
}

/// Unlike Jinja's `tojson`, this leaves `<`, `>` and `&` alone.
fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    options.assert_all_used()?;
    json(value, indent.is_some())
}

fn json(value: &Value, pretty: bool) -> Result<String, Error> {
    if value.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    let json =
        if pretty { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) };
    json.map_err(|error| Error::new(ErrorKind::BadSerialization, error.to_string()))
}

/// Wraps a value in tags that carry the sample's own hash, which the sample cannot contain.
fn fence(state: &State, value: &Value, label: Option<&str>) -> Result<String, Error> {
    let text = as_text(value)?;
    let hash = state.lookup(MARK).unwrap_or_default().to_string();
    let mut marks = (16..hash.len()).map(|length| &hash[..length]);
    let mark = marks.find(|mark| !text.contains(mark)).unwrap_or(&hash);
    let label = label.unwrap_or("sample");
    Ok(format!("<{label}-{mark}>\n{text}\n</{label}-{mark}>"))
}

fn explain(error: &Error) -> String {
    let (name, line) = (error.name().unwrap_or("prompt"), error.line().unwrap_or(1));
    let cause = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => format!("it passed the limit of {TEMPLATE_STEPS} steps"),
        (ErrorKind::WriteFailure, _) => {
            return format!("`{name}` renders past the limit of {} MiB", PROMPT_BYTES >> 20);
        }
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    format!("line {line} of `{name}`: {cause}")
}

#[derive(Default)]
struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > PROMPT_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::job::tests::job;

    fn render(template: &str, fields: serde_json::Value) -> Result<String, String> {
        Ok(Templates::compile("", template)?.render(&job(fields), None)?.user)
    }

    #[test]
    fn sample_text_is_neither_escaped_nor_expanded() {
        let text = "<b>& {{ x }} {% raw %} \"q\" \0 \u{202e}😀\n";
        assert_eq!(render("[{{ output }}]", json!({"output": text})).unwrap(), format!("[{text}]"));
    }

    #[test]
    fn nested_values_render_as_json_in_their_own_order() {
        let fields = json!({"output": {"z": [true, null, 1.5], "a": "<b>&'"}});
        for template in ["{{ output }}", "{{ output | tojson }}", "{{ output | string }}"] {
            let rendered = render(template, fields.clone()).unwrap();
            assert_eq!(rendered, r#"{"z":[true,null,1.5],"a":"<b>&'"}"#);
        }
    }

    #[test]
    fn a_missing_field_is_an_error_however_it_is_used() {
        for template in [
            "{{ input }}",
            "{{ input | fence }}",
            "{{ input | tojson }}",
            "{{ input | upper }}",
            "{{ input.text }}",
            "{{ 'a' ~ input }}",
            "{% for turn in input %}{% endfor %}",
        ] {
            let error = render(template, json!({"output": "", "input": null})).unwrap_err();
            assert!(error.contains("the job has no `input`"), "{template}: {error}");
        }
        assert!(render("{{ output.text }}", json!({"output": {}})).is_err());
    }

    #[test]
    fn an_optional_field_can_be_asked_for() {
        let template = "{% if input %}x{% endif %}{{ input | default('none') }}{{ 'y' if input }}";
        assert_eq!(render(template, json!({"output": ""})).unwrap(), "none");
    }

    #[test]
    fn a_sample_cannot_close_its_own_fence() {
        let fenced = |text: &str| render("{{ output | fence }}", json!({"output": text})).unwrap();
        let first = fenced("hello");
        let second = fenced(&first);
        assert_eq!(second.matches(second.lines().last().unwrap()).count(), 1);
        assert!(second.contains(&first));
    }

    #[test]
    fn the_fence_depends_only_on_what_is_rendered_and_works_in_macros() {
        let template = "{{ output | fence('reply') }}";
        let plain = render(template, json!({"output": "a"})).unwrap();
        assert!(plain.starts_with("<reply-") && plain.len() > 40, "{plain}");
        assert_eq!(plain, render(template, json!({"output": "a", "id": "x", "n": 1})).unwrap());
        let in_macro = "{% macro m(x) %}{{ x | fence('reply') }}{% endmacro %}{{ m(output) }}";
        assert_eq!(plain, render(in_macro, json!({"output": "a"})).unwrap());
    }

    #[test]
    fn work_and_size_are_bounded() {
        let spin = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        assert!(render(spin, json!({"output": ""})).unwrap_err().contains("1000000 steps"));
        let flood = "{% for a in range(9999) %}{{ output }}{% endfor %}";
        let error = render(flood, json!({"output": "x".repeat(1 << 20)})).unwrap_err();
        assert!(error.contains("8 MiB"), "{error}");
    }
}
