//! The tags that Juror puts on jobs and results.

/// The tag of a result whose job is in a slice of its rule's `always`. Its value is an
/// [`Inclusion`](crate::sampling::Inclusion).
pub const ALWAYS_TAG: &str = "juror.always";

/// The tag that says what the job covers: `trace` or `session`.
pub const SCOPE_TAG: &str = "juror.scope";
/// The tag that counts the spans from which the job was made. Of two jobs with the same id, the job
/// with more spans is newer.
pub const SPANS_TAG: &str = "juror.spans";
/// The tag of a session that is judged while it is still going on, because it has not gone idle for
/// a long time.
pub const OPEN_TAG: &str = "juror.open";
/// The tag of a job that cannot be judged, and exists only to replace an earlier job. Its value
/// says why.
pub const UNJUDGED_TAG: &str = "juror.unjudged";
/// The tag that says what Juror cut from a job to keep it within the limits.
pub const CUT_TAG: &str = "juror.cut";
/// The start of the marker that Juror writes in a job's field where it cut something out.
pub const CUT_MARKER: &str = "[Cut by Juror:";
/// The tag of a job whose application gave the user no reply. Its value says why.
pub const NO_REPLY_TAG: &str = "juror.no_reply";
/// The tag of a trace that searched and still has no `context`. Its value says why.
pub const NO_CONTEXT_TAG: &str = "juror.no_context";
