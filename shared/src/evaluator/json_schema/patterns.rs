//! Counts the work of a schema's regular expressions.
//!
//! The regex engine can limit the backtracking of one match and the size of one compiled pattern,
//! but it reports only whether the limit was passed. So each match and each compilation is tried
//! under rising limits, and is charged for the limits that it needed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use jsonschema::{
    Keyword, PatternOptions, Retrieve, ValidationError, ValidationOptions, Validator,
    error::ValidationErrorKind as Kind, json::Node,
};
use serde_json::{Map, Value, json};

use super::{
    compile::objects,
    metered::{Instance, Metered, STEP_BYTES},
    work::{self, Stopped},
};
use crate::limits::{SCHEMA_PATTERN_BYTES, clip};

/// The rising limits on backtracking. The last is the engine's default.
const BACKTRACKS: [usize; 5] = [16, 256, 4096, 65_536, 1_000_000];
/// The rising limits on a compiled pattern's size. The last is the engine's default.
const SIZES: [usize; 4] = [8 << 10, SMALL_BYTES, 1 << 20, 10 << 20];
/// Up to this size, a match without backtracking costs no more than reading its text.
const SMALL_BYTES: usize = 64 << 10;
/// The least number of steps that one backtrack is charged.
const BACKTRACK_STEPS: usize = 16;
/// Each backtrack is charged one more step for this many bytes of the text. The engine may read the
/// whole text between two backtracks, but it seldom does.
const BYTES_FOR_A_BACKTRACK_STEP: usize = 64;

type Options<'a> = ValidationOptions<'a, Arc<dyn Retrieve>, Metered>;

/// The regular expressions of one schema.
pub(super) struct Patterns {
    /// Every pattern that compiles, by its source.
    all: BTreeMap<String, Arc<Pattern>>,
    /// The patterns under `patternProperties` that are not cheap to match.
    for_names: Vec<Arc<Pattern>>,
    /// The largest number of patterns under any one `patternProperties`.
    most_for_a_name: usize,
    /// An upper bound on the memory of the compiled patterns.
    pub(super) bytes: usize,
}

struct Pattern {
    source: String,
    /// The smallest of `SIZES` within which each part of the pattern compiles.
    size: usize,
    /// How many constructs in the pattern need backtracking. The engine compiles the parts between
    /// them separately.
    backtracking_constructs: usize,
    /// The pattern compiled under each limit in `BACKTRACKS`, on first use.
    engines: [OnceLock<Option<Validator>>; BACKTRACKS.len()],
}

impl Patterns {
    /// Compiles all of a schema's patterns, and fails if they take too much memory.
    pub(super) fn of(schema: &Value) -> Result<Self, String> {
        let names: BTreeSet<_> = objects(schema).flat_map(name_patterns).collect();
        let texts = objects(schema).filter_map(|object| object.get("pattern")?.as_str());
        let mut all = BTreeMap::new();
        let mut bytes = 0;
        for source in texts.chain(names.iter().copied()).collect::<BTreeSet<_>>() {
            let backtracking_constructs = backtracking_constructs(source);
            let mut sizes = SIZES.into_iter();
            // A pattern that compiles under none of the limits is left for the validator to refuse.
            let (size, pattern) = loop {
                let Some(size) = sizes.next() else { break (SIZES[2], None) };
                if bytes + size * (1 + backtracking_constructs) > SCHEMA_PATTERN_BYTES {
                    let limit = SCHEMA_PATTERN_BYTES >> 20;
                    return Err(format!("its patterns compile past the limit of {limit} MiB"));
                }
                let pattern = Pattern {
                    source: source.to_owned(),
                    size,
                    backtracking_constructs,
                    engines: Default::default(),
                };
                if pattern.engine(0).is_some() {
                    break (size, Some(pattern));
                }
            };
            bytes += size * (1 + backtracking_constructs);
            all.extend(pattern.map(|pattern| (source.to_owned(), Arc::new(pattern))));
        }
        let for_names = names.iter().filter_map(|name| all.get(*name)).filter(|it| !it.is_cheap());
        let most = objects(schema).map(|object| name_patterns(object).count()).max();
        let patterns = Self {
            for_names: for_names.cloned().collect(),
            most_for_a_name: most.unwrap_or(0),
            all,
            bytes,
        };
        patterns.pay_for_declared_names(schema)?;
        Ok(patterns)
    }

    /// Replaces the validator's `pattern` keyword with a metered version, unless every pattern is
    /// cheap.
    pub(super) fn meter<'a>(self: &Arc<Self>, options: Options<'a>) -> Options<'a> {
        if self.all.values().all(|pattern| pattern.is_cheap()) {
            return options;
        }
        let patterns = self.clone();
        options.with_keyword("pattern", move |_, source, _| {
            match source.as_str().and_then(|source| patterns.all.get(source)) {
                Some(pattern) => Ok(Box::new(PatternKeyword(pattern.clone()))),
                None => Err(ValidationError::custom(format!(r#"{source} is not a "regex""#))),
            }
        })
    }

    /// Charges for matching one property name. Several keywords match names against
    /// `patternProperties`, so no single keyword can be replaced to meter that. Instead, each name
    /// that the validator reads is matched here first.
    pub(super) fn pay_for_name(&self, name: &str) {
        work::spend(self.most_for_a_name * (1 + name.len() / STEP_BYTES));
        for pattern in &self.for_names {
            pattern.matches(name);
        }
    }

    /// Charges for the matching that compilation itself does: the validator matches each name under
    /// `properties` against the `patternProperties` beside it.
    fn pay_for_declared_names(&self, schema: &Value) -> Result<(), String> {
        let beside = objects(schema).filter(|object| object.contains_key("patternProperties"));
        let names = beside.filter_map(|object| object.get("properties")?.as_object()).flatten();
        work::begin_compiling();
        match work::run(|| names.for_each(|(name, _)| self.pay_for_name(name))) {
            Err(Stopped::Unchecked(_)) => {
                Err("matching the names under `properties` takes too long".to_owned())
            }
            _ => Ok(()),
        }
    }
}

fn name_patterns(object: &Map<String, Value>) -> impl Iterator<Item = &str> {
    let patterns = object.get("patternProperties").and_then(Value::as_object);
    patterns.into_iter().flat_map(Map::keys).map(String::as_str)
}

/// Counts the constructs that may need backtracking, such as lookarounds and backreferences.
/// Anything not known to match in linear time counts, so the count may be too high.
fn backtracking_constructs(source: &str) -> usize {
    let mut rest = source.as_bytes();
    let mut backtracking_constructs = 0;
    loop {
        let (length, needs_backtracking) = match rest {
            [] => return backtracking_constructs,
            [b'\\', next, ..] if next.is_ascii_alphanumeric() => {
                (2, !b"dDsSwWpPfnrtvxuc0".contains(next))
            }
            [b'\\', next, ..] => (2, matches!(next, b'<' | b'>')),
            [b'(', b'?', b':', ..] => (3, false),
            [b'(', b'?' | b'*', ..] | [b'*' | b'+' | b'?' | b'}', b'+', ..] => (2, true),
            _ => (1, false),
        };
        rest = &rest[length..];
        backtracking_constructs += usize::from(needs_backtracking);
    }
}

impl Pattern {
    fn is_cheap(&self) -> bool {
        self.backtracking_constructs == 0 && self.size <= SMALL_BYTES
    }

    /// Returns the pattern compiled under the limit `BACKTRACKS[level]`.
    fn engine(&self, level: usize) -> Option<&Validator> {
        let build = || {
            let limits = PatternOptions::fancy_regex()
                .size_limit(self.size)
                .backtrack_limit(BACKTRACKS[level]);
            let options = jsonschema::draft202012::options().with_pattern_options(limits);
            options.build(&json!({"pattern": self.source})).ok()
        };
        self.engines[level].get_or_init(build).as_ref()
    }

    /// Matches `text`, paying in advance for each limit that is tried. Stops the whole check if the
    /// steps or the limits run out.
    fn matches(&self, text: &str) -> bool {
        let value = Value::from(text);
        let cost_factor = self.size.div_ceil(SMALL_BYTES);
        let reading = (BACKTRACK_STEPS + text.len() / STEP_BYTES)
            * cost_factor
            * (1 + self.backtracking_constructs);
        let backtrack = BACKTRACK_STEPS + text.len() / BYTES_FOR_A_BACKTRACK_STEP * cost_factor;
        for (level, most) in BACKTRACKS.into_iter().enumerate() {
            let backtracks = if self.backtracking_constructs == 0 && level == 0 { 0 } else { most };
            if !work::try_spend(reading + backtracks * backtrack) {
                break;
            }
            let Some(engine) = self.engine(level) else { break };
            match engine.validate(&value) {
                Err(error) if matches!(error.kind(), Kind::BacktrackLimitExceeded { .. }) => {}
                decided => return decided.is_ok(),
            }
        }
        let source = clip(&self.source, 200);
        work::stop(Stopped::Unchecked(format!(
            "the `schema` pattern `{source}` takes too long on this output"
        )))
    }
}

/// The metered replacement for the `pattern` keyword.
struct PatternKeyword(Arc<Pattern>);

impl<'i> Keyword<'i, Metered> for PatternKeyword {
    fn validate(&self, instance: Instance<'i>) -> Result<(), ValidationError<'i>> {
        let Some(text) = instance.as_string().filter(|text| !self.0.matches(text)) else {
            return Ok(());
        };
        let quoted = super::violations::quote(&text);
        Err(ValidationError::custom(format!(r#"{quoted} does not match "{}""#, self.0.source)))
    }

    fn is_valid(&self, instance: Instance<'i>) -> bool {
        instance.as_string().is_none_or(|text| self.0.matches(&text))
    }
}
