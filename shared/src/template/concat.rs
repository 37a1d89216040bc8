//! Guards the `~` operator, which turns a list into text however large the list is. The template
//! engine has no hook for operators, so the source is rewritten to pass each operand through a
//! filter that checks its size.

use std::collections::BTreeMap;

use minijinja::{
    Environment, Error, Template, Value,
    machinery::{Instruction, Token, get_compiled_template, tokenize},
};

use super::text_size;

const FILTER: &str = "_operand";
/// `OPEN` and `CLOSE` go around each operand. They wrap it in a list, since the engine would charge
/// fuel for text that passed through the filter directly.
const OPEN: &str = "([";
const CLOSE: &str = "]|_operand)[0]";

/// Adds a template to the environment, with each operand of `~` guarded.
pub(super) fn add_template(
    environment: &mut Environment<'static>,
    name: &'static str,
    source: &str,
) -> Result<(), Error> {
    environment.add_template_owned(name, source.to_owned())?;
    let insertions = insertions(&environment.get_template(name)?)?;
    if insertions.is_empty() {
        return Ok(());
    }
    let mut guarded = source.to_owned();
    for (at, text) in insertions.into_iter().rev() {
        guarded.insert_str(at, text);
    }
    environment.add_filter(FILTER, |list: Value| {
        text_size::check(&list.get_item_by_index(0)?).map(|()| list)
    });
    environment.add_template_owned(name, guarded)
}

/// Returns the text to insert around each operand of `~`, with its byte offset in the source, in
/// ascending order.
fn insertions(template: &Template<'_, '_>) -> Result<Vec<(usize, &'static str)>, Error> {
    let instructions = &get_compiled_template(template).instructions;
    // Find each chain such as `a ~ b ~ c`. All its operators have spans that start at `a`, and the
    // last span ends at `c`.
    let mut chains = BTreeMap::new();
    for (index, instruction) in (0..).map_while(|index| Some((index, instructions.get(index)?))) {
        if let (Instruction::StringConcat, Some(span)) = (instruction, instructions.get_span(index))
        {
            chains.insert(span.start_offset as usize, span.end_offset as usize);
        }
    }
    let mut insertions = Vec::new();
    for (start, end) in chains {
        insertions.extend([(start, OPEN), (end, CLOSE)]);
        let mut depth = 0;
        for token in tokenize(&template.source()[start..end], true, Default::default()) {
            let (token, span) = token?;
            let at = start + span.start_offset as usize;
            match token {
                Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
                Token::ParenClose | Token::BracketClose | Token::BraceClose => depth -= 1,
                Token::Tilde if depth == 0 => insertions.extend([(at, CLOSE), (at + 1, OPEN)]),
                _ => {}
            }
        }
    }
    insertions.sort_unstable();
    Ok(insertions)
}
