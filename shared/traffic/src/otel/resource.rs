//! The attributes that the spans of one process share, such as `service.name`.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use juror_core::{Redactor, size};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{RawSpan, attributes};
use crate::{conventions, exceeds_limit, json::Record, mapping};

/// An OpenTelemetry resource. Its spans share it and copy only the attributes that they read, since
/// a large resource copied into many spans would multiply a request's memory.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Resource {
    attributes: Record,
    tags: Record,
    session: Option<String>,
    /// Each attribute's name, keyed by its lower case. The first of several spellings wins.
    #[serde(skip)]
    names: HashMap<String, String>,
    #[serde(skip)]
    pub(crate) is_too_large: bool,
    /// The bytes that have been read since [`Resource::take_bytes_read`] was last called.
    #[serde(skip)]
    copied: AtomicUsize,
}

impl Resource {
    /// Reads an OTLP `Resource` in its JSON encoding.
    pub fn new(resource: &Value) -> Arc<Self> {
        match exceeds_limit([resource]) {
            true => Self::too_large(),
            false => Self::with_attributes(attributes(&resource["attributes"])),
        }
    }

    /// Stands in for a resource that is past the limits, so that its spans are passed over as
    /// invalid.
    pub fn too_large() -> Arc<Self> {
        Arc::new(Self { is_too_large: true, ..Self::default() })
    }

    pub fn with_attributes(attributes: Map<String, Value>) -> Arc<Self> {
        if exceeds_limit(attributes.values()) {
            return Self::too_large();
        }
        let mut raw = RawSpan { attributes, ..RawSpan::default() };
        let (tags, session) = conventions::tags_and_session_of_resource(&mut raw);
        let names = raw.attributes.keys().rev().map(|it| (it.to_ascii_lowercase(), it.clone()));
        let names = names.collect();
        Arc::new(Self { names, attributes: raw.attributes, tags, session, ..Self::default() })
    }

    /// Roughly the bytes that have been read from the resource since the last call of this method.
    /// They count towards the intake's limit on what one request may expand to.
    pub(crate) fn take_bytes_read(&self) -> usize {
        self.copied.swap(0, Ordering::Relaxed)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Value> {
        let value = self.attributes.get(name)?;
        self.copied.fetch_add(size::as_text(value), Ordering::Relaxed);
        Some(value)
    }

    pub(crate) fn get_in_any_case(&self, name: &str) -> Option<&Value> {
        self.get(self.names.get(&name.to_ascii_lowercase())?)
    }

    pub(crate) fn tags(&self) -> &Record {
        &self.tags
    }

    pub(crate) fn session(&self) -> Option<&String> {
        self.session.as_ref()
    }

    /// Roughly the memory that the resource takes.
    pub(crate) fn bytes(&self) -> usize {
        self.attributes.values().chain(self.tags.values()).map(size::in_memory).sum()
    }

    /// The redacted copy that is stored with a span: the tags, the session and the values at
    /// `paths`.
    pub(crate) fn for_storing(&self, paths: &[String], redactor: &Redactor) -> Self {
        let mut kept = Self {
            attributes: mapping::narrowed(&self.attributes, paths),
            tags: self.tags.clone(),
            session: self.session.clone(),
            ..Self::default()
        };
        redactor.redact_span_record(&mut kept.attributes);
        redactor.redact_span_record(&mut kept.tags);
        redactor.redact_span_session(&mut kept.session);
        kept
    }
}
