//! People's own scores for samples, by job id.

use std::{collections::HashMap, path::Path};

use juror_core::{
    limits::{JOB_BYTES, clip},
    traffic::plain_id,
};
use serde_json::{Map, Value};

use crate::{
    files::{Content, Input},
    model::{Error, Result},
};

pub struct Labels {
    pub by_job: HashMap<String, f64>,
    /// Rows whose label is empty.
    pub blank: u64,
}

impl Labels {
    pub fn read(path: &Path) -> Result<Self> {
        let mut file = Input::open(path)?.records(&["label"], JOB_BYTES)?;
        let (mut by_job, mut blank) = (HashMap::new(), 0);
        while let Some(record) = file.next()? {
            let mistake = |why| file.mistake(record.line, why);
            let Some((id, label)) = entry(record.content).map_err(mistake)? else {
                blank += 1;
                continue;
            };
            if let Some(other) = by_job.insert(id.clone(), label).filter(|other| *other != label) {
                return Err(mistake(format!(
                    "`{}` is labelled both {other} and {label}",
                    clip(&id, 80)
                )));
            }
        }
        if by_job.is_empty() {
            return Err(Error::invalid(format!(
                "{}: it has no labels; each needs `id` and `label`",
                file.name
            )));
        }
        Ok(Self { by_job, blank })
    }
}

fn entry(content: Content) -> Result<Option<(String, f64)>, String> {
    let fields: Map<_, _> = match content {
        Content::Row(row) => row,
        Content::Json(json) if json.trim_ascii().starts_with(b"{") => {
            serde_json::from_slice(&json).map_err(|error| format!("it is not JSON: {error}"))?
        }
        Content::Json(_) => {
            return Err("it is neither a JSON object nor under a CSV header with `id` and `label`"
                .to_owned());
        }
        Content::TooLarge => return Err("it is larger than a job may be".to_owned()),
        Content::Damaged(why) => return Err(why),
    };
    let text = |name: &str| {
        let (_, value) = fields.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        Some(match value {
            Value::String(text) => text.trim().to_owned(),
            Value::Null => String::new(),
            other => other.to_string(),
        })
    };
    // In an export of results that people have added labels to, `id` is the result's own.
    let id = text("job_id")
        .or_else(|| text("id"))
        .filter(|id| !id.is_empty())
        .ok_or("it has no `id`")?;
    let label = text("label").unwrap_or_default();
    if label.is_empty() {
        Ok(None)
    } else {
        number(&label).map(|label| Some((plain_id(&id).to_owned(), label)))
    }
}

fn number(label: &str) -> Result<f64, String> {
    // Three digits after a comma could be thousands.
    let has_decimal_comma =
        label.split_once(',').is_some_and(|(whole, part)| whole == "0" || part.len() != 3);
    let number = match &*label.to_lowercase() {
        "true" | "yes" | "pass" => Some(1.0),
        "false" | "no" | "fail" => Some(0.0),
        _ if has_decimal_comma => label.replace(',', ".").parse().ok(),
        _ => label.parse().ok(),
    };
    number.filter(|number: &f64| number.abs() <= 1e9).map(|number| number + 0.0).ok_or_else(|| {
        format!(
            "the label `{}` is not a number, true or false, yes or no, or pass or fail",
            clip(label, 40)
        )
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn labels_are_read_as_people_type_them_unless_they_are_ambiguous() {
        let read = ["TRUE", "No", "4", "0,75", "3,5", "1,000", "NaN", "good"]
            .map(|label| super::number(label).ok());
        assert_eq!(
            read,
            [Some(1.0), Some(0.0), Some(4.0), Some(0.75), Some(3.5), None, None, None]
        );
    }
}
