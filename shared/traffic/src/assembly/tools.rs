//! Makes one step of each use of a tool. A use may be recorded by the call that asked for it, by
//! the next call, which got its result, and by a span for each layer of code that ran it.

use std::collections::{BTreeMap, HashSet};

use juror_core::limits::TRACE_SPANS;
use serde_json::Value;

use super::SpanTree;
use crate::{
    NoJobCause,
    content::is_hidden,
    json::parse,
    message::{Message, ToolCall},
    span::{Call, Kind, Span},
};

/// The tool calls that have no span of their own.
#[derive(Default)]
pub(super) struct Unspanned {
    /// The uses, keyed by the index of the call that asked for them.
    pub(super) uses: BTreeMap<usize, Vec<ToolUse>>,
    /// How many tool calls were not read, because the trace has too many.
    pub(super) left_out: usize,
}

/// A use of a tool, as the calls to the model record it.
pub(super) struct ToolUse {
    /// The index of the span of the call that asked for the tool.
    asked_by: usize,
    pub(super) name: String,
    pub(super) arguments: String,
    pub(super) result: Option<String>,
}

/// A tool's span, prepared for comparison with tool calls.
struct ToolSpan {
    at: usize,
    arguments: Option<Value>,
    /// Whether the span's name contains the name of a tool that some call asked for.
    is_named: bool,
    /// Whether a tool call has been matched with this span.
    is_paired: bool,
}

/// Matches each tool call with the span that ran it, and returns the tool calls that have none.
pub(super) fn pair(spans: &mut [Span]) -> Unspanned {
    let mut unspanned = Unspanned::default();
    let uses = uses(spans, &mut unspanned.left_out);
    let names: HashSet<_> = uses.iter().map(|tool_use| tool_use.name.clone()).collect();
    let tool_span = |(at, span): (usize, &Span)| ToolSpan {
        at,
        arguments: span.step.input.as_deref().and_then(parse),
        is_named: names.contains(&span.name) || words(&span.name).any(|it| names.contains(it)),
        is_paired: false,
    };
    let of_tools = spans.iter().enumerate().filter(|(_, span)| span.kind == Kind::Tool);
    let mut tools: Vec<_> = of_tools.map(tool_span).collect();
    for tool_use in uses {
        let call = tool_use.asked_by;
        let arguments = parse(&tool_use.arguments);
        let has_arguments =
            arguments.as_ref().and_then(Value::as_object).is_some_and(|it| !it.is_empty());
        // A span fits by its name or, if it is named after no tool, by its arguments. The best fit
        // starts after the call, then has equal arguments, and then has the exact name.
        let fit = |tool: &ToolSpan| {
            let name = &spans[tool.at].name;
            let takes_the_same = tool.arguments == arguments;
            let is_same_tool = names_the_tool(name, &tool_use.name)
                || (!tool.is_named && has_arguments && takes_the_same);
            let rank = [tool.at > call, takes_the_same, *name == tool_use.name];
            (is_same_tool && !tool.is_paired).then_some(rank)
        };
        // `max_by_key` returns the last of equals, so reversing makes the earliest span win.
        let fitting = tools.iter_mut().rev().filter_map(|tool| Some((fit(tool)?, tool)));
        match fitting.max_by_key(|(rank, _)| *rank) {
            Some((_, tool)) => {
                tool.is_paired = true;
                complete(&mut spans[tool.at], tool_use);
            }
            None => unspanned.uses.entry(call).or_default().push(tool_use),
        }
    }
    drop_second_records(spans, &tools);
    unspanned
}

/// Whether a span's name, such as `execute_tool cancel_order`, has the tool's name as a word.
pub(super) fn names_the_tool(span_name: &str, tool: &str) -> bool {
    span_name == tool || words(span_name).any(|word| word == tool)
}

fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|letter: char| !letter.is_alphanumeric() && !"_-".contains(letter))
}

/// Gives a tool's span the name that the model used. If the instrumentation hid the span's text,
/// the calls' record of the arguments and the result replaces it.
fn complete(span: &mut Span, tool_use: ToolUse) {
    span.name = tool_use.name;
    if span.flaw.as_ref().is_none_or(|flaw| flaw.cause != NoJobCause::Redacted) {
        return;
    }
    let step = &mut span.step;
    step.input = Some(tool_use.arguments);
    if step.output.as_deref().is_some_and(is_hidden) && tool_use.result.is_some() {
        step.output = tool_use.result;
    }
    if !span.texts().any(|text| is_hidden(text)) {
        span.flaw = None;
    }
}

/// Demotes each unpaired tool span that overlaps an equal, paired one, since it is only another
/// layer's record of the same use.
fn drop_second_records(spans: &mut [Span], tools: &[ToolSpan]) {
    for extra in tools.iter().filter(|tool| !tool.is_paired) {
        let is_the_original = |tool: &ToolSpan| {
            let own = &spans[extra.at];
            let other = &spans[tool.at];
            tool.is_paired
                && own.overlaps(other)
                && names_the_tool(&own.name, &other.name)
                && (own.error.is_some() == other.error.is_some())
                && (tool.arguments == extra.arguments || own.step.output == other.step.output)
        };
        if tools.iter().any(is_the_original) {
            super::nesting::demote(&mut spans[extra.at]);
        }
    }
}

/// Lists the tool calls of a trace, each with the result that the next call was given. A forced
/// tool call is structured output, and is no use of a tool.
fn uses(spans: &[Span], left_out: &mut usize) -> Vec<ToolUse> {
    let tree = SpanTree::of(spans);
    let indexes = (0..spans.len()).filter(|at| tree.is_distinct_call(*at));
    let calls: Vec<_> = indexes.filter_map(|at| Some((at, spans[at].call.as_ref()?))).collect();
    let mut uses = Vec::new();
    for (number, (at, call)) in calls.iter().enumerate().filter(|(_, (_, call))| !call.is_forced) {
        let next = calls.get(number + 1);
        let mut results = next.map(|(_, next)| latest_results(next)).unwrap_or_default();
        for tool_call in call.reply.iter().flat_map(|reply| &reply.calls) {
            if uses.len() == 2 * TRACE_SPANS {
                *left_out += 1;
                continue;
            }
            uses.push(ToolUse {
                asked_by: *at,
                name: tool_call.name.clone(),
                arguments: tool_call.arguments.clone(),
                result: take_result(&mut results, tool_call),
            });
        }
    }
    uses
}

/// The tools' results in a call's request that come after the assistant's last message.
fn latest_results(call: &Call) -> Vec<&Message> {
    let since = call.input.iter().rev().take_while(|message| message.role != "assistant");
    let mut results: Vec<_> =
        since.filter(|message| message.role == "tool").take(2 * TRACE_SPANS).collect();
    results.reverse();
    results
}

/// Removes the result of `call` from `results`, and returns its text. Providers link the two by an
/// id, by the tool's name or only by their order.
fn take_result(results: &mut Vec<&Message>, call: &ToolCall) -> Option<String> {
    let answering = |key: Option<&String>| results.iter().position(|it| it.answers.as_ref() == key);
    let by_id = call.id.as_ref().and_then(|id| answering(Some(id)));
    let in_order = || (call.id.is_none() && !results.is_empty()).then_some(0);
    let at = by_id
        .or_else(|| answering(Some(&call.name)))
        .or_else(|| answering(None))
        .or_else(in_order)?;
    results.remove(at).text.clone()
}
