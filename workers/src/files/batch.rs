//! The input of an OpenAI batch, for joining to its output. The requests wait in a scratch file.

use std::{collections::HashMap, fs::File, io::Write, os::unix::fs::FileExt, path::Path};

use juror_core::{
    InvalidJob,
    limits::{JOB_BYTES, clip},
    traffic::batch_id,
};
use serde_json::{Map, Value};

use super::Input;
use crate::model::Result;

pub(super) struct Requests {
    scratch: File,
    /// Each request's start and length.
    places: HashMap<String, (u64, usize)>,
}

impl Requests {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut file = Input::open(path)?.records(&["custom_id"], JOB_BYTES)?;
        let (mut scratch, mut places, mut end) = (tempfile::tempfile()?, HashMap::new(), 0);
        while let Some(record) = file.next()? {
            let line = record
                .content
                .into_fields(&Default::default())
                .map_err(|why| file.mistake(record.line, why))?;
            let no_request =
                || file.mistake(record.line, "a batch's request has `custom_id` and `body`");
            let (id, body) = batch_id(&line).zip(line.get("body")).ok_or_else(no_request)?;
            let body = body.to_string();
            scratch.write_all(body.as_bytes())?;
            if places.insert(id.to_owned(), (end, body.len())).is_some() {
                return Err(file.mistake(record.line, format!("`{}` comes twice", clip(id, 80))));
            }
            end += body.len() as u64;
        }
        Ok(Self { scratch, places })
    }

    /// Gives a line of a batch's output its `request`, and leaves any other record as it is.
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
        let invalid = |message| InvalidJob { message, id: Some(id.to_owned()), rubric: None };
        let &(start, length) = requests
            .places
            .get(id)
            .ok_or_else(|| invalid("no request has this `custom_id`".to_owned()))?;
        let mut body = vec![0; length];
        let read = requests
            .scratch
            .read_exact_at(&mut body, start)
            .and_then(|()| Ok(serde_json::from_slice(&body)?));
        let request =
            read.map_err(|error| invalid(format!("its request cannot be read back: {error}")))?;
        record.insert("request".to_owned(), request);
        Ok(record)
    }
}
