//! Recognises ordinary text that looks like an email address, a phone number or a secret, so that
//! it is not redacted.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

use super::compiled;

/// Matches the end of a file name that has an `@` in it. No top-level domain has one of these
/// names. `ann@example.com.pdf` is not matched, since it does contain an address.
const FILE_NAME: &str = r"(?xi) @ (?: [^.]+ | [0-9.]+ x? )
    \. (?: png | jpe?g | gif | svg | webp | avif | ico | pdf | css | js | json | tgz ) $";
/// Matches a decimal number with a plus sign. Domain registrars write a phone number as
/// `+1.4155550132`, so nine or ten digits after a country code and a point are not taken for a
/// fraction.
const AMOUNT: &str = r"(?x-u) ^ \+ (?:
    (?: [0-9]{4,15} \. [0-9]{1,4} | [0-9]{1,3} \. (?: [0-9]{5,8} | [0-9]{11,17} ) )
        (?: $ | [.-] $ | [.-] [^0-9] | [^0-9.-] )
  | [0-9]{1,3} (?: [\x20.] [0-9]{3} ){2,4} , [0-9]{2} \b
)";
/// Matches what follows a secret's name without being a secret: code that fetches it, a variable
/// that holds it, or a word such as "required".
const NOT_A_SECRET: &str = r"(?x-u) ^ (?:
    [A-Za-z_] [A-Za-z0-9_.]* (?: \[ [A-Za-z_.]* | \( (?: [A-Za-z_.(]* \)* )? ) :?
  | [a-z_] [a-z_.]{3,} (?: [0-9]{2} [a-z_.0-9]* )? [(\[] [a-z_.0-9:(\[)]*
  | (?: [a-z]+ _ token | (?: api | secret | private | access ) _ key | [A-Za-z_]+ _TYPES ) \)*
  | (?: process\.env | settings | config | self | this ) \. [A-Za-z_.]+ \)*
  | (?: [A-Za-z_]+ \. [A-Za-z_.]* )? (?i: password | secret | token | (?: api _? )? key ) [).:]*
  | (?: get | new | old | user | hashed ) [A-Z] [A-Za-z]* [).:]*
  | https?:// [A-Za-z./_-]+ | [0-9]{1,2} - [a-z]+ \.? | [A-Z]+ (?: _ [A-Z]+ )* _ (?: KEY | TOKEN | SECRET | PASSWORD ) \)*
  | (?i: required | optional | undefined | redacted ) \.?
) $";
/// Matches the stand-ins that documentation writes for a secret, such as `YOUR_API_KEY`.
const BLANK: &str = r"(?x-u) ^ (?:
    (?: [a-z]{2,4} [-_] )? (?: (?i: your ) [A-Za-z_-]* | [xX*.]+ )
  | \$ [A-Z_]+ | \$? \{ [A-Za-z_.]+ \} | < [A-Za-z_-]+ >? | \[ [A-Za-z_-]+ \]? | %s | %\( [a-z_]+ \)s
  | (?i: pass (?: word )? )
) \.? $";
/// Matches an identifier that starts with a key's prefix, or ordinary words after `Bearer`.
const WORDS: &str = r"(?x-u) ^ (?:
    (?: pk | rk | hf | npm | sk ) (?: _ [a-z]{1,14} ){2,}
  | sk-learn [a-z-]* | [0-9]{1,2} - [a-z]+
  | [a-z]{1,14} (?: [/-] [a-z]{1,14} )+ \.?
  | [A-Z]{1,14} (?: _ [A-Z]{1,14} )+
) $";
/// Matches text that ends in "secret: ", after which a plain word continues the sentence.
const PROSE: &str = r"(?x-u) (?: ^ | [\s*] ) [Ss]ecret \** : \** \x20 $";
/// A word shorter than this is not taken for a password, as in "the password is 12 characters
/// long".
const SHORTEST_IN_A_SENTENCE: usize = 6;

static FILE_NAME_REGEX: LazyLock<Regex> = LazyLock::new(|| compiled(FILE_NAME));
static AMOUNT_REGEX: LazyLock<regex::bytes::Regex> =
    LazyLock::new(|| regex::bytes::Regex::new(AMOUNT).expect("it is valid"));
static BLANK_REGEX: LazyLock<Regex> = LazyLock::new(|| compiled(BLANK));
static WORDS_REGEX: LazyLock<Regex> = LazyLock::new(|| compiled(WORDS));
static PROSE_REGEX: LazyLock<Regex> = LazyLock::new(|| compiled(PROSE));
static NOT_A_SECRET_REGEX: LazyLock<Regex> = LazyLock::new(|| compiled(NOT_A_SECRET));

/// Whether an apparent email address is a file name, such as `logo@2x.png`.
pub(super) fn is_a_file_name(address: &str) -> bool {
    FILE_NAME_REGEX.is_match(address)
}

/// Whether an apparent phone number is an amount such as `+1234567.89`, or a latitude such as
/// `+51.5073509`.
pub(super) fn starts_with_an_amount(text: &str) -> bool {
    AMOUNT_REGEX.is_match(text.as_bytes())
}

/// Whether the `value` after a secret's name only refers to a secret, as `os.environ[` does.
pub(super) fn only_refers_to_a_secret(text: &str, value: &Range<usize>) -> bool {
    let before = &text[text.floor_char_boundary(value.start.saturating_sub(16))..value.start];
    let starts_a_menu_path = [" >", " →"].iter().any(|next| text[value.end..].starts_with(next));
    let value = &text[value.clone()];
    let is_words = value.chars().all(|it| it.is_ascii_alphabetic() || "_.)".contains(it));
    let is_a_variable = before.ends_with(" = ") && value.contains(['_', '.']);
    NOT_A_SECRET_REGEX.is_match(value)
        || BLANK_REGEX.is_match(value)
        || (is_words && (is_a_variable || starts_a_menu_path || PROSE_REGEX.is_match(before)))
}

/// Whether a `value` with the shape of a secret is ordinary text, such as `pk_customer_order_lines`
/// or the `<password>` in an example URL.
pub(super) fn only_looks_like_a_secret(text: &str, value: &Range<usize>) -> bool {
    let is_in_a_url = text[value.end..].starts_with('@');
    let value = &text[value.clone()];
    let is_ordinary = value.len() < SHORTEST_IN_A_SENTENCE
        || (WORDS_REGEX.is_match(value) && !is_named_like_a_key(value));
    BLANK_REGEX.is_match(value) || (is_ordinary && !is_in_a_url)
}

/// Whether a value of plain words is a key all the same. People make up such keys for their own
/// servers, such as `sk-local-admin-key`.
fn is_named_like_a_key(value: &str) -> bool {
    let has_a_prefix =
        ["sk-", "xox", "glpat-", "sk_live", "sk_test"].map(|it| value.starts_with(it));
    has_a_prefix.contains(&true) && !value.starts_with("sk-learn")
}
