//! Decides what a redacted output was certain to contain. The "outline" of an output is its text
//! with each secret's placeholder replaced by that secret's public form.
//!
//! Trying a regular expression on made-up keys could match by luck. So the expression's automaton
//! (an NFA) reads the outline itself, and takes a step only if every character that could be at
//! that position allows the step.

use std::{collections::HashMap, ops::Range};

use regex::Regex;
use regex_automata::{
    nfa::thompson::{NFA, State},
    util::primitives::StateID,
};

use super::{
    FORMS_FIELD, SECRET_PLACEHOLDER,
    forms::{self, Part},
};
use crate::{Job, job::as_text};

/// Only this many secrets in an output keep their forms, which bounds the size of a job and the
/// work of a check.
pub(super) const MOST_FORMS: usize = 64;
/// How many bytes on each side of a secret are searched for a match.
const REACH_BYTES: usize = 256;

/// An output with gaps where its secrets' random characters were.
#[derive(Default)]
pub(crate) struct Outline {
    /// The text, in which each gap is filled with one of the characters that it could hold.
    text: String,
    /// The gaps in `text`, in order.
    gaps: Vec<Gap>,
    /// The ranges of `text` that are near a secret with a form, in order.
    windows: Vec<Range<usize>>,
}

/// A stretch of an outline whose characters are not known.
struct Gap {
    range: Range<usize>,
    /// The characters that each position may hold, or `None` if not even the gap's length is known.
    class: Option<&'static str>,
}

impl Outline {
    /// Builds the outline of a job's output. Returns `None` if the job has no forms.
    pub(crate) fn of_output(job: &Job) -> Option<Self> {
        let forms = job.field(FORMS_FIELD)?;
        let output = as_text(job.output());
        let mut outline = Self::default();
        let mut copied = 0;
        let mut seen = HashMap::<&str, usize>::new();
        let mut with_forms = 0;
        for found in SECRET_PLACEHOLDER.find_iter(&output) {
            let earlier = seen.entry(found.as_str()).or_default();
            let form = forms[found.as_str()][*earlier].as_str().filter(|_| with_forms < MOST_FORMS);
            *earlier += 1;
            // A card number that was a JSON number gained quotes when it was redacted. They become
            // gaps that nothing matches, so that no match depends on them.
            let may_have_been_a_number = !job.output().is_string()
                && found.as_str().starts_with("[CARD")
                && output[copied..found.start()].ends_with('"')
                && output[found.end()..].starts_with('"');
            let quotes = usize::from(may_have_been_a_number);
            outline.text.push_str(&output[copied..found.start() - quotes]);
            let start = outline.text.len();
            outline.add_gap("\"", quotes, Some(""));
            for part in forms::parts(form.unwrap_or_default()) {
                match part {
                    Part::Known(text) => outline.text.push_str(&text),
                    Part::Run { class, length } => {
                        outline.add_gap(&class[..1], length, Some(class))
                    }
                    Part::Unknown => outline.add_gap("?", 1, None),
                }
            }
            outline.add_gap("\"", quotes, Some(""));
            if form.is_some() {
                with_forms += 1;
                outline.add_window(start);
            }
            copied = found.end() + quotes;
        }
        outline.text.push_str(&output[copied..]);
        Some(outline)
    }

    fn add_gap(&mut self, character: &str, length: usize, class: Option<&'static str>) {
        let start = self.text.len();
        self.text.push_str(&character.repeat(length));
        self.gaps.extend((length > 0).then_some(Gap { range: start..start + length, class }));
    }

    /// Adds the window around a secret that runs from `start` to the current end of the text.
    /// Windows that overlap are merged.
    fn add_window(&mut self, start: usize) {
        let start = start.saturating_sub(REACH_BYTES);
        let end = self.text.len() + REACH_BYTES;
        match self.windows.last_mut() {
            Some(last) if last.end >= start => last.end = end,
            _ => self.windows.push(start..end),
        }
    }

    /// Whether the original output certainly contained `words`, ignoring case. `words` must be in
    /// lower case.
    pub(crate) fn surely_has_words(&self, words: &str) -> bool {
        let starts = [0].into_iter().chain(self.gaps.iter().map(|gap| gap.range.end));
        let ends = self.gaps.iter().map(|gap| gap.range.start).chain([self.text.len()]);
        starts.zip(ends).any(|(start, end)| self.text[start..end].to_lowercase().contains(words))
    }

    /// Whether `pattern` matches at or near a secret for every secret that has the same form.
    pub(crate) fn surely_matches(&self, pattern: &Regex) -> bool {
        let Ok(automaton) = NFA::new(pattern.as_str()) else { return false };
        self.windows.iter().any(|window| self.matches_within(&automaton, window))
    }

    /// Runs the automaton over one window, starting a new match at every character.
    fn matches_within(&self, automaton: &NFA, window: &Range<usize>) -> bool {
        let text = self.text.as_bytes();
        let is_unknown = |at: usize| self.gap_at(at).is_some_and(|gap| gap.class.is_none());
        let mut visited_at = vec![None; automaton.states().len()];
        let mut states = Vec::new();
        for at in window.start..=window.end.min(text.len()) {
            let possible = match self.gap_at(at) {
                Some(gap) => gap.class.unwrap_or_default().as_bytes(),
                None => text.get(at..=at).unwrap_or_default(),
            };
            // The characters of a class all look alike to `\b`, `^` and `$`, so the filler in
            // `text` can answer for them.
            let can_look_around = !is_unknown(at) && !is_unknown(at.saturating_sub(1));
            states.extend(self.text.is_char_boundary(at).then_some(automaton.start_anchored()));
            let mut after = Vec::new();
            while let Some(id) = states.pop() {
                if visited_at[id.as_usize()].replace(at) == Some(at) {
                    continue;
                }
                match automaton.state(id) {
                    State::Match { .. } => return true,
                    State::Capture { next, .. } => states.push(*next),
                    State::Union { alternates } => states.extend(alternates.iter().copied()),
                    State::BinaryUnion { alt1, alt2 } => states.extend([*alt1, *alt2]),
                    State::Look { look, next } => {
                        if can_look_around && automaton.look_matcher().matches(*look, text, at) {
                            states.push(*next);
                        }
                    }
                    state => after.extend(step_for_all(state, possible)),
                }
            }
            states = after;
        }
        false
    }

    fn gap_at(&self, at: usize) -> Option<&Gap> {
        let next = self.gaps.partition_point(|gap| gap.range.end <= at);
        self.gaps.get(next).filter(|gap| gap.range.start <= at)
    }
}

/// Returns the state that follows `state`, if every one of the `possible` bytes leads to that same
/// state.
fn step_for_all(state: &State, possible: &[u8]) -> Option<StateID> {
    let mut steps = possible.iter().map(|&byte| match state {
        State::ByteRange { trans } => trans.matches_byte(byte).then_some(trans.next),
        State::Sparse(transitions) => transitions.matches_byte(byte),
        State::Dense(transitions) => transitions.matches_byte(byte),
        _ => None,
    });
    let first = steps.next()??;
    steps.all(|step| step == Some(first)).then_some(first)
}
