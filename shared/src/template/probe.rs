//! A trial run of a template. Some mistakes, such as a misspelt filter, show only when it runs.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use minijinja::{
    Environment, Error, ErrorKind, Value,
    value::{Enumerator, Object, ObjectRepr},
};

/// Renders a template for a job that has every field, and for a job that has none, so that both
/// branches of an `is defined` test run. Returns whether the template read any field.
pub(super) fn try_out(environment: &Environment<'_>, name: &str) -> Result<bool, Error> {
    let globals = environment.globals().map(|(name, _)| name.to_owned()).collect();
    let job = Arc::new(AnyJob { globals, was_read: AtomicBool::new(false) });
    for context in [Value::from_dyn_object(job.clone()), Value::UNDEFINED] {
        let rendered = environment.get_template(name)?.render_captured_to(context, std::io::sink());
        // Once a field has been read, the made-up values may be the cause of any other error.
        if let Err(error) = rendered
            && (matches!(error.kind(), ErrorKind::UnknownFilter | ErrorKind::UnknownTest)
                || (error.kind() == ErrorKind::OutOfFuel && !job.was_read.load(Ordering::Relaxed)))
        {
            return Err(error);
        }
    }
    Ok(job.was_read.load(Ordering::Relaxed))
}

/// A made-up job that has every field, and records whether any field was read.
#[derive(Debug)]
struct AnyJob {
    globals: Vec<String>,
    was_read: AtomicBool,
}

impl Object for AnyJob {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        if self.globals.iter().any(|global| key.as_str() == Some(global)) {
            return None;
        }
        self.was_read.store(true, Ordering::Relaxed);
        Some(Value::from_object(Anything { depth: 0 }))
    }
}

/// A made-up value that is a list of one item and also has every attribute, down to a few levels.
#[derive(Debug)]
struct Anything {
    depth: u8,
}

impl Object for Anything {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, _: &Value) -> Option<Value> {
        let depth = self.depth + 1;
        Some(if depth < 6 { Value::from_object(Self { depth }) } else { "text".into() })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(1)
    }
}
