//! The input file of an OpenAI batch. A batch's output has replies and no prompts, so each reply is
//! joined to its request. The requests are kept in a scratch file, to save memory.

use std::{collections::HashMap, path::Path};

use juror_base::model::Result;
use juror_core::{
    InvalidJob,
    limits::{JOB_BYTES, clip},
};
use juror_traffic::batch_id;
use serde_json::{Map, Value};

use super::{
    Input,
    scratch::{Extent, Scratch},
};

pub(super) struct Requests {
    scratch: Scratch,
    /// Where each request's body is in `scratch`, by its `custom_id`.
    bodies: HashMap<String, Extent>,
}

impl Requests {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut file = Input::open(path)?.records(&["custom_id"], JOB_BYTES)?;
        let mut scratch = Scratch::default();
        let mut bodies = HashMap::new();
        while let Some(record) = file.next()? {
            let line = record
                .content
                .into_fields(&Default::default())
                .map_err(|why| file.mistake(record.line, why))?;
            let no_request =
                || file.mistake(record.line, "a batch's request has `custom_id` and `body`");
            let (id, body) = batch_id(&line).zip(line.get("body")).ok_or_else(no_request)?;
            let extent = scratch.append(body.to_string().as_bytes())?;
            if bodies.insert(id.to_owned(), extent).is_some() {
                return Err(file.mistake(record.line, format!("`{}` comes twice", clip(id, 80))));
            }
        }
        scratch.flush()?;
        Ok(Self { scratch, bodies })
    }

    /// Adds the field `request` to a line of a batch's output, and returns any other record as it
    /// is. A line of a batch's input is refused, since it has no reply to score.
    pub(super) fn join(
        requests: Option<&Self>,
        mut record: Map<String, Value>,
    ) -> Result<Map<String, Value>, InvalidJob> {
        let Some(id) = batch_id(&record) else { return Ok(record) };
        if record.contains_key("body") && record.contains_key("url") {
            return Err(InvalidJob::unreadable(
                "this is a batch's input; score its output, with this as --requests".to_owned(),
            ));
        }
        let Some(requests) = requests else { return Ok(record) };
        let invalid =
            |message| InvalidJob { id: Some(id.to_owned()), ..InvalidJob::unreadable(message) };
        let extent = requests.bodies.get(id);
        let extent = extent.ok_or_else(|| invalid("no request has this `custom_id`".to_owned()))?;
        let read =
            requests.scratch.read(*extent).and_then(|body| Ok(serde_json::from_slice(&body)?));
        let request =
            read.map_err(|error| invalid(format!("its request cannot be read back: {error}")))?;
        record.insert("request".to_owned(), request);
        Ok(record)
    }
}
