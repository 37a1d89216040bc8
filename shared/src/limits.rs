//! The stated limits on input. `docs/jobs.md` lists them for users.

/// The largest job, as a queue message or a line of a file.
pub const JOB_BYTES: usize = 4 << 20;
/// The most JSON values in a record, or in an output that is checked against a schema, as
/// [`crate::size`] counts them.
pub const JOB_VALUES: usize = 2_500_000;
/// The most JSON values in a span, a resource or a call's log, including JSON that is held inside
/// strings.
pub const CALL_VALUES: usize = 1_000_000;
/// The most messages in the request of one model call.
pub const CALL_MESSAGES: usize = 100_000;
/// The most spans that are read from one trace.
pub const TRACE_SPANS: usize = 1000;
/// The most bytes of stored spans that are read from one trace.
pub const TRACE_BYTES: usize = 16 << 20;
/// The most traces that are read from one session.
pub const SESSION_TRACES: usize = 500;
/// The most text in each of the fields `steps`, `context` and `turns` of a job that is made from a
/// trace or a session. A rule's `max_evidence_bytes` overrides it.
pub const EVIDENCE_BYTES: usize = 256 << 10;
/// The most tools, failed tools or documents of one sample that each put it in a slice.
pub(crate) const SLICES_OF_A_KIND: usize = 100;
/// The longest `id`, `variant` or `session` of a job.
pub const ID_BYTES: usize = 1024;
/// The longest name of a rubric, a judge or a budget.
pub(crate) const NAME_BYTES: usize = 64;
/// The largest rubric or config file.
pub const FILE_BYTES: usize = 1 << 20;
/// The largest JSON Schema, as text.
pub(crate) const SCHEMA_BYTES: usize = 256 << 10;
/// The most memory that a JSON Schema's regular expressions may take once they are compiled.
pub(crate) const SCHEMA_PATTERN_BYTES: usize = 128 << 20;
/// The most work for checking one output against its JSON Schema. A step is about one look at a
/// value.
pub(crate) const SCHEMA_STEPS: u64 = 100_000_000;
/// The largest intermediate text that a template may build while it renders.
pub(crate) const TEMPLATE_TEXT_BYTES: usize = 32 << 20;
/// The most template instructions that may run to render one message.
pub(crate) const TEMPLATE_STEPS: u64 = 1_000_000;
/// The largest rendered message for a judge.
pub(crate) const PROMPT_BYTES: usize = 8 << 20;
/// The largest body of a judge's HTTP reply.
pub const REPLY_BYTES: usize = 1 << 20;

/// Whether `name` can name a rubric, a judge or a budget. Names appear in routing keys, metric
/// labels and file names, so they hold nothing that is special in any of those.
pub fn is_name(name: &str) -> bool {
    (1..=NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}

/// The rule that [`is_name`] checks, in words for error messages.
pub const NAME_RULE: &str = "use 1 to 64 letters, digits, `_` or `-`";

/// Cuts `text` to at most `bytes` and adds an ellipsis, so that a message can quote input of any
/// size. Shorter text is unchanged.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(bytes)])
}

/// A session that never goes idle is judged anyway, each time that it has waited for this many idle
/// timeouts.
pub const MOST_IDLE_PERIODS: u32 = 10;
