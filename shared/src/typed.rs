//! Helps to explain mistakes in files that people type or paste, where the parser's own message
//! would not.

/// Whether a character looks like a space, or is invisible, but is not a space to YAML or TOML.
fn is_false_space(character: char) -> bool {
    (character.is_whitespace() && !character.is_ascii()) || character == '\u{200b}'
}

/// Returns an error message that points at a no-break space or the like, if that is why `source`
/// cannot be parsed. `error_line` is where the parser gave up. `fails_there` parses another text,
/// and says whether the parser gives up on the same line of that text too.
pub fn explain_unusual_space(
    source: &str,
    error_line: usize,
    fails_there: impl Fn(&str) -> bool,
) -> Option<String> {
    if !source.contains(is_false_space) || fails_there(&source.replace(is_false_space, " ")) {
        return None;
    }
    // Blame the last such space up to the error. The parser may notice only on a later line, and
    // earlier lines may rightly have such spaces inside their strings.
    let first_in_line = |(number, line): (usize, &str)| {
        let (column, space) = (1..).zip(line.chars()).find(|(_, it)| is_false_space(*it))?;
        Some((number, column, space))
    };
    let spaces: Vec<(usize, usize, char)> =
        (1..).zip(source.lines()).filter_map(first_in_line).collect();
    let (line, column, space) =
        spaces.iter().rfind(|(line, ..)| *line <= error_line).or(spaces.first())?;
    let name = match space {
        '\u{a0}' | '\u{202f}' | '\u{2007}' => "a no-break space",
        _ => "an unusual space",
    };
    Some(format!(
        "line {line}: column {column} has {name} (U+{:04X}), as text from a web page may; type a plain space there",
        u32::from(*space)
    ))
}

/// Returns the cause of a regular expression's error in one line, without the copy of the pattern
/// that the `regex` crate draws above it.
pub(crate) fn regex_error_cause(error: &regex::Error) -> String {
    let message = error.to_string();
    message.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
}

/// Finds the last key in the start of a line, such as `usd` in `usd = ` or `scale` in
/// `scale: [1, `, so that an error can name the key whose value is wrong.
pub fn last_key(line_start: &str) -> Option<&str> {
    let (before, _) = line_start.rsplit_once([':', '='])?;
    let key = before.trim_end().rsplit([' ', '{', ',']).next()?;
    Some(key.trim_matches(['"', '\''])).filter(|key| !key.is_empty())
}
