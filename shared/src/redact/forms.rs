//! Describes the public "form" of a key or a card number, which is enough for a check to find a
//! leak after the secret itself is gone.
//!
//! A form keeps the issuer's prefix and the punctuation. Each run of other characters is reduced to
//! a character class and a length, as in `sk-proj-<x24>` or `4<d3> <d4> <d4> <d4>`. A password has
//! no form. Forms are stored in hexadecimal, so that no secret scanner takes a form for a key.

use std::sync::LazyLock;

use regex::Regex;

use super::builtin::{self, Builtin};

/// The letter and the characters of each class, with the narrowest class first.
const CLASSES: [(char, &str); 8] = [
    ('d', "0123456789"),
    ('h', "0123456789abcdef"),
    ('l', "abcdefghijklmnopqrstuvwxyz"),
    ('u', "ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
    ('m', "0123456789abcdefghijklmnopqrstuvwxyz"),
    ('v', "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
    ('a', "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"),
    ('x', "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"),
];
/// Ends a form that describes only the start of its secret.
const AND_MORE: char = '?';
/// The longest form, before it is encoded as hexadecimal.
const FORM_BYTES: usize = 128;
/// The most bytes of a secret that a form describes.
const LONGEST_SECRET: usize = 4096;

/// Matches one part of a key. The capture group is a run of random characters. The other
/// alternatives are the same in all keys of a kind, so they reveal nothing.
const PART_OF_A_KEY: &str = r"(?x-u)
    ^ (?: sk | pk | rk ) [-_]
        (?: (?: proj | svcacct | admin | live | test | lf | or-v1 | ant (?: - (?: api | admin | oat ) 0[0-9] )? ) [-_] )?
  | ^ (?: gh[pousr]_ | github_pat_ | glpat- | xox[abeprs]- | hf_ | gsk_ | npm_ | whsec_ )
  | ^ (?: AIza (?: Sy )? | AKIA | ASIA | eyJ ) | \.eyJ
  | [._-]
  | ( [A-Za-z0-9]+ )";
/// Matches one part of a card number. The first digits are kept, since they only name the network.
const PART_OF_A_CARD: &str = r"^(?:4|6011|[0-9]{2})|[\s\p{Pd}]|([0-9]+)";
const PRIVATE_KEY_HEADER: &str = r"^-----BEGIN [A-Z ]{0,32}PRIVATE KEY-----";
/// Matches one part of a form: a class with a length, or literal text.
const PART_OF_A_FORM: &str = r"<([a-z])([0-9]{1,4})>|[^<?]+";

static REGEXES: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [PART_OF_A_KEY, PART_OF_A_CARD, PRIVATE_KEY_HEADER, PART_OF_A_FORM].map(super::compiled)
});

/// Returns the form of a value as it was written, in hexadecimal. Only card numbers and keys with a
/// known prefix have a form.
pub(super) fn of(kind: Builtin, written: &str) -> Option<String> {
    let [part_of_a_key, part_of_a_card, private_key_header, _] = &*REGEXES;
    let (parts, length) = match kind {
        Builtin::Card => (part_of_a_card, written.len()),
        Builtin::Secret => match private_key_header.find(written) {
            Some(header) => return Some(hex::encode(format!("{}{AND_MORE}", header.as_str()))),
            None => (part_of_a_key, builtin::length_of_key_at_start(written)?),
        },
        _ => return None,
    };
    // After `Bearer`, a sentence's full stop is replaced along with the key, so the form includes
    // it.
    let length = length + usize::from(&written[length..] == ".");
    let mut form = String::new();
    let mut described = 0;
    for part in parts.captures_iter(&written[..length]) {
        let found = part.get_match();
        let text = match part.get(1) {
            Some(run) => format!("<{}{}>", class_of(run.as_str())?, run.len()),
            None => found.as_str().to_owned(),
        };
        let fits = found.end() <= LONGEST_SECRET && form.len() + text.len() < FORM_BYTES;
        if found.start() > described || !fits {
            break;
        }
        form.push_str(&text);
        described = found.end();
    }
    form.extend((described < written.len()).then_some(AND_MORE));
    (described > 0).then(|| hex::encode(form))
}

/// Returns the letter of the narrowest class that holds all of `run`. A short run is never classed
/// as hexadecimal, since that would reveal too much about each of its characters.
fn class_of(run: &str) -> Option<char> {
    let mut classes = CLASSES.iter().filter(|(letter, _)| *letter != 'h' || run.len() >= 16);
    classes.find(|(_, all)| run.chars().all(|it| all.contains(it))).map(|(letter, _)| *letter)
}

/// What a form says about one stretch of a secret.
pub(super) enum Part {
    /// The stretch is exactly this text.
    Known(String),
    /// The stretch has `length` characters, each of which is in `class`.
    Run { class: &'static str, length: usize },
    /// Not even the length of the stretch is known.
    Unknown,
}

/// Parses a form. Forms arrive inside jobs and cannot be trusted, so whatever cannot be parsed
/// becomes [`Part::Unknown`].
pub(super) fn parts(form: &str) -> Vec<Part> {
    let bytes = hex::decode(form).ok().filter(|it| it.len() <= FORM_BYTES);
    let form = bytes.and_then(|it| String::from_utf8(it).ok()).unwrap_or_default();
    let [.., part_of_a_form] = &*REGEXES;
    let mut parts = Vec::new();
    let mut read = 0;
    let mut random = 0;
    for part in part_of_a_form.captures_iter(&form) {
        let found = part.get_match();
        let class = part
            .get(1)
            .and_then(|it| CLASSES.iter().find(|(letter, _)| it.as_str().starts_with(*letter)));
        let length: usize = part.get(2).and_then(|it| it.as_str().parse().ok()).unwrap_or(0);
        random += length;
        if found.start() > read || random > LONGEST_SECRET {
            break;
        }
        parts.push(match class {
            Some(&(_, class)) => Part::Run { class, length },
            None => Part::Known(found.as_str().to_owned()),
        });
        read = found.end();
    }
    if form.is_empty() || read < form.len() {
        parts.push(Part::Unknown);
    }
    parts
}
