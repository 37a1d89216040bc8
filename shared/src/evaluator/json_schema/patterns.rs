//! Counts the work of a schema's regular expressions.
//!
//! The engine limits one match and one compiled pattern, and says only whether it stayed within
//! the limit. So each is tried under rising limits, and pays for those that it needed.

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

/// The last of each is the engine's own limit.
const BACKTRACKS: [usize; 5] = [16, 256, 4096, 65_536, 1_000_000];
const SIZES: [usize; 4] = [8 << 10, SMALL_BYTES, 1 << 20, 10 << 20];
/// Up to this size, a match without backtracking costs no more than reading its text.
const SMALL_BYTES: usize = 64 << 10;
const BACKTRACK_STEPS: usize = 16;
/// The engine may read the whole text between two backtracks, and seldom does.
const BYTES_FOR_A_BACKTRACK_STEP: usize = 64;

type Options<'a> = ValidationOptions<'a, Arc<dyn Retrieve>, Metered>;

pub(super) struct Patterns {
    /// Those that compile.
    all: BTreeMap<String, Arc<Pattern>>,
    /// Those under a `patternProperties` that are not cheap.
    for_names: Vec<Arc<Pattern>>,
    /// The most patterns under one `patternProperties`.
    most_for_a_name: usize,
    /// No less than they take, compiled.
    pub(super) bytes: usize,
}

struct Pattern {
    source: String,
    /// The least of `SIZES` in which each of its parts compiles.
    size: usize,
    /// How many of its constructs need backtracking. Each splits it into parts.
    breaks: usize,
    /// One for each of `BACKTRACKS`.
    engines: [OnceLock<Option<Validator>>; BACKTRACKS.len()],
}

impl Patterns {
    pub(super) fn of(schema: &Value) -> Result<Self, String> {
        let names: BTreeSet<_> = objects(schema).flat_map(name_patterns).collect();
        let texts = objects(schema).filter_map(|object| object.get("pattern")?.as_str());
        let (mut all, mut bytes) = (BTreeMap::new(), 0);
        for source in texts.chain(names.iter().copied()).collect::<BTreeSet<_>>() {
            let breaks = breaks(source);
            let mut sizes = SIZES.into_iter();
            // One that compiles under no limit is left for the validator to refuse.
            let (size, pattern) = loop {
                let Some(size) = sizes.next() else { break (SIZES[2], None) };
                if bytes + size * (1 + breaks) > SCHEMA_PATTERN_BYTES {
                    let limit = SCHEMA_PATTERN_BYTES >> 20;
                    return Err(format!("its patterns compile past the limit of {limit} MiB"));
                }
                let pattern = Pattern {
                    source: source.to_owned(),
                    size,
                    breaks,
                    engines: Default::default(),
                };
                if pattern.engine(0).is_some() {
                    break (size, Some(pattern));
                }
            };
            bytes += size * (1 + breaks);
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

    /// Takes over the keyword `pattern`, if the schema has one that is not cheap.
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

    /// Several keywords match names, so none can be taken over. Instead each name that the
    /// validator reads is matched beforehand.
    pub(super) fn pay_for_name(&self, name: &str) {
        work::spend(self.most_for_a_name * (1 + name.len() / STEP_BYTES));
        for pattern in &self.for_names {
            pattern.matches(name);
        }
    }

    /// Compiling matches the names under `properties` against the patterns beside them.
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

/// Counts whatever is not known to match in linear time, so it may count too many.
fn breaks(source: &str) -> usize {
    let (mut rest, mut breaks) = (source.as_bytes(), 0);
    loop {
        let (length, is_break) = match rest {
            [] => return breaks,
            [b'\\', next, ..] if next.is_ascii_alphanumeric() => {
                (2, !b"dDsSwWpPfnrtvxuc0".contains(next))
            }
            [b'\\', next, ..] => (2, matches!(next, b'<' | b'>')),
            [b'(', b'?', b':', ..] => (3, false),
            [b'(', b'?' | b'*', ..] | [b'*' | b'+' | b'?' | b'}', b'+', ..] => (2, true),
            _ => (1, false),
        };
        (rest, breaks) = (&rest[length..], breaks + usize::from(is_break));
    }
}

impl Pattern {
    fn is_cheap(&self) -> bool {
        self.breaks == 0 && self.size <= SMALL_BYTES
    }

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

    fn matches(&self, text: &str) -> bool {
        let (value, dearness) = (Value::from(text), self.size.div_ceil(SMALL_BYTES));
        let reading = (BACKTRACK_STEPS + text.len() / STEP_BYTES) * dearness * (1 + self.breaks);
        let backtrack = BACKTRACK_STEPS + text.len() / BYTES_FOR_A_BACKTRACK_STEP * dearness;
        for (level, most) in BACKTRACKS.into_iter().enumerate() {
            let backtracks = if self.breaks == 0 && level == 0 { 0 } else { most };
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
