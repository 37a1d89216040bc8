//! Reads an OTLP export one span or log record at a time. Parsed whole, an export can take a
//! thousand times its size in memory.

mod json;
mod protobuf;

use std::sync::Arc;

use juror_traffic::{RawSpan, Resource};
use parking_lot::{Mutex, MutexGuard};

pub(super) use self::json::keys;
use self::{json::Json, protobuf::Protobuf};

/// A part with more bytes or more values than these counts as large. See [`LargeParts`].
const LARGE_BYTES: usize = 1 << 20;
const LARGE_VALUES: usize = 20_000;

/// Whether an export holds spans or log records.
#[derive(Clone, Copy, PartialEq)]
pub enum Signal {
    Traces,
    Logs,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Protobuf,
    Json,
}

/// The reason why some bytes are not an OTLP export.
#[derive(Debug)]
pub struct Malformed(pub String);

/// Locks that bound the memory of concurrent readers: only one large record is parsed at a time,
/// and only one large resource is kept. To avoid deadlock, a reader that needs both locks takes
/// `resource` first.
#[derive(Default)]
pub struct LargeParts {
    resource: Mutex<()>,
    record: Mutex<()>,
}

/// A callback for each span or log record, with its resource. It gets `None` for an item that
/// cannot be read.
type Visit<'a, E> = &'a mut dyn FnMut(Option<RawSpan>, &Arc<Resource>) -> Result<(), E>;

/// Takes an export in one encoding apart, as slices of its bytes. An export has groups, a group has
/// a resource and scopes, and a scope has items, which are spans or log records.
trait Parts {
    /// The export's groups: each `ResourceSpans` or `ResourceLogs`.
    fn resources(
        export: &[u8],
        signal: Signal,
    ) -> Result<impl Iterator<Item = Result<&[u8], Malformed>>, Malformed>;
    /// The resource of a group, which has the attributes that all its items share.
    fn resource(group: &[u8]) -> Result<Vec<u8>, Malformed>;
    fn scopes(group: &[u8]) -> impl Iterator<Item = Result<&[u8], Malformed>>;
    fn items(scope: &[u8]) -> impl Iterator<Item = Result<&[u8], Malformed>>;
    /// An upper bound on the values in a resource or an item, counting those of any JSON in its
    /// text.
    fn most_values(part: &[u8]) -> usize;
    /// Parses a resource. Returns `None` if it is damaged or past the limits.
    fn read_resource(resource: &[u8]) -> Option<Arc<Resource>>;
    /// Parses a span or a log record. Returns `None` if it is damaged or past the limits.
    fn read_item(item: &[u8], signal: Signal) -> Option<RawSpan>;
}

/// Calls `visit` for each span or log record of `export`.
pub fn read<E: From<Malformed>>(
    export: &[u8],
    signal: Signal,
    encoding: Encoding,
    large: &LargeParts,
    visit: Visit<'_, E>,
) -> Result<(), E> {
    match encoding {
        Encoding::Protobuf => read_parts::<Protobuf, E>(export, signal, large, visit),
        Encoding::Json => read_parts::<Json, E>(export, signal, large, visit),
    }
}

/// Whether a file that begins with `start` is an export in protobuf. The tag of field 1 is also a
/// line feed, so this looks for the tag of field 2 as well, which no text contains.
pub(super) fn is_protobuf(start: &[u8]) -> bool {
    start.first() == Some(&0x0a) && start.contains(&0x12)
}

/// Tells from an export in protobuf whether it holds spans or log records.
pub(super) fn signal_of(protobuf: &[u8]) -> Signal {
    Protobuf::signal(protobuf)
}

fn read_parts<P: Parts, E: From<Malformed>>(
    export: &[u8],
    signal: Signal,
    large: &LargeParts,
    visit: Visit<'_, E>,
) -> Result<(), E> {
    for group in P::resources(export, signal)? {
        let group = group?;
        let own = P::resource(group)?;
        let bytes = own.len();
        let values = P::most_values(&own);
        let _guard = lock_if_large(&large.resource, bytes, values);
        let resource = {
            let _guard = large.record(bytes, values);
            P::read_resource(&own).unwrap_or_else(Resource::too_large)
        };
        for scope in P::scopes(group) {
            for item in P::items(scope?) {
                let item = item?;
                // Reading an item may copy its resource, so the resource's size counts too.
                let _guard = large.record(bytes + item.len(), values + P::most_values(item));
                visit(P::read_item(item, signal), &resource)?;
            }
        }
    }
    Ok(())
}

impl LargeParts {
    /// Waits for the lock on large records if a record of this size needs it.
    pub fn record(&self, bytes: usize, values: usize) -> Option<MutexGuard<'_, ()>> {
        lock_if_large(&self.record, bytes, values)
    }
}

fn lock_if_large(lock: &Mutex<()>, bytes: usize, values: usize) -> Option<MutexGuard<'_, ()>> {
    let is_large = bytes > LARGE_BYTES || values > LARGE_VALUES;
    is_large.then(|| lock.lock())
}

fn malformed(why: impl std::fmt::Display) -> Malformed {
    Malformed(format!("it is not an OTLP export: {why}"))
}
