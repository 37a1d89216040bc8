//! The filters by which a person chooses results. The command line's flags and the HTTP query's
//! parameters are both made from this one list, so neither can lack a filter that the other has.
//!
//! To add a filter, give `ResultQuery` a field for it, and add an entry here.

/// Passes the list of filters to the macro `$declare`, which makes a struct of them. The list is a
/// macro and no struct because only `cli/` may use the library that parses flags.
///
/// An entry has its help text, the settings of its flag, any settings of its query parameter, and
/// `name => field of ResultQuery: type`. After `as` comes the parameter's type, where that is text
/// that has yet to be parsed.
macro_rules! result_filters {
    ($declare:ident) => {
        $declare! {
            /// Only this rubric: NAME, or NAME@N for one version
            #[flag(long, short)]
            rubric => rubric: Option<RubricRef> as Option<String>,
            /// Only scored, error or skipped
            #[flag(long, value_parser = named::<Status>)]
            status => status: Option<Status>,
            /// Only errors or skips with this cause, such as judge_rejected
            #[flag(long, value_parser = named::<CauseKind>)]
            cause => cause: Option<CauseKind>,
            /// Only live, shadow or offline
            #[flag(long, value_parser = named::<Lane>)]
            lane => lane: Option<Lane>,
            /// Only this job id
            #[flag(long, value_name = "ID")]
            job => job_id: Option<String>,
            /// Only this session
            #[flag(long)]
            session => session: Option<String>,
            /// Only this variant
            #[flag(long)]
            variant => variant: Option<String>,
            /// Only those with all of these tags
            #[flag(long, value_name = "NAME=VALUE", value_parser = pair)]
            #[parameter(serde(default), schemars(description = "`NAME=VALUE`. A result must have them all."))]
            tag => tags: Vec<(String, String)> as Vec<String>,
            /// Only those in all of these slices, such as tool_error=search, document=ID or category:topics=billing
            #[flag(long)]
            #[parameter(serde(default), schemars(description = "Such as `tool_error=search`. A result must be in them all."))]
            slice => slices: Vec<Slice> as Vec<String>,
            /// Only those that the judge gave this label
            #[flag(long)]
            label => label: Option<String>,
            /// Only those whose sample, reason or cause has this text
            #[flag(long, value_name = "TEXT")]
            search => search: Option<String>,
            /// Only scores from this one up
            #[flag(long, value_name = "SCORE", allow_negative_numbers = true)]
            min_score => min_score: Option<f64>,
            /// Only scores up to this one
            #[flag(long, value_name = "SCORE", allow_negative_numbers = true)]
            max_score => max_score: Option<f64>,
            /// Only samples from this time on: 2026-12-01, 2026-12-01T10:00:00Z, 36h or 7d
            #[flag(long, value_name = "TIME", value_parser = moment)]
            since => since: Option<Timestamp> as Option<String>,
            /// Only samples before this time
            #[flag(long, value_name = "TIME", value_parser = moment)]
            until => until: Option<Timestamp> as Option<String>,
        }
    };
}

pub(crate) use result_filters;
