//! The built-in patterns for personal data and secrets. Where a kind of value has a checksum, only
//! values with a valid checksum are replaced.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use strum::{IntoStaticStr, VariantArray};

use super::{
    cards, compiled, lookalikes,
    plain::{DISGUISED, Plain},
};

// The order of the first four variants is the order of `REGEXES`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "UPPERCASE")]
pub(super) enum Builtin {
    Email,
    Phone,
    Card,
    Iban,
    Secret,
}

const EMAIL: &str = r"(?x)
    [\p{Latin}\p{Greek}\p{Cyrillic}0-9_] [\p{Latin}\p{Greek}\p{Cyrillic}0-9._%+'-]*
    @ (?: [\p{Latin}\p{Greek}\p{Cyrillic}0-9-]+ \. )+ [\p{Latin}\p{Greek}\p{Cyrillic}]{2,}";
/// Matches a phone number that has a country code, the North American layout, or a leading 0 and a
/// separator. Bare digits are not matched, since they are as often something else.
const PHONE: &str = r"(?x)
    \+ [1-9] (?: [\x20\xA0./-]? (?: \( [0-9]{1,4} \) | [0-9] ) ){6,16}
  | (?: 1 [\x20.-] )? (?: \( [2-9][0-9]{2} \) [\x20\xA0]? | [2-9][0-9]{2} [\x20\xA0.-] )
        [0-9]{3} [\x20\xA0.-] [0-9]{4}
  | 0 [1-9] (?: [\x20\xA0.] [0-9]{2} ){4}
  | \(? 0 [1-9][0-9]{0,3} \)? [\x20\xA0/-] [0-9]{3,8} (?: [\x20\xA0-] [0-9]{2,4} ){0,2}";
const CARD: &str = r"(?x)
    [2-6][0-9]{12,18}
  | [2-6][0-9]{3} (?: [\x20\xA0-] [0-9]{4} ){3}
  | 3[0-9]{3} [\x20\xA0-] [0-9]{6} [\x20\xA0-] [0-9]{4,5}";
const IBAN: &str = r"[A-Za-z]{2}[0-9]{2}(?:[\x20\xA0-]?[A-Za-z0-9]){11,30}";
/// The patterns that recognise a secret by its shape or its context. If a pattern has a capture
/// group, only that group is the secret. They are searched one by one, since a combined pattern
/// could take quadratic time.
const SECRETS: [&str; 13] = [
    r"\b (?: sk | pk | rk ) [-_] [A-Za-z0-9_-]{16,}",
    r"\b (?: gh[pousr]_ | github_pat_ | glpat- | xox[abeprs]- | hf_ | gsk_ | npm_ | whsec_ | AIza )
        [A-Za-z0-9_-]{16,}",
    r"\b (?: AKIA | ASIA ) [A-Z0-9]{16} \b",
    r"\b eyJ [A-Za-z0-9_-]{8,} \. [A-Za-z0-9_-]{8,} \. [A-Za-z0-9_-]*",
    r"-----BEGIN [A-Z\x20]* PRIVATE \x20 KEY----- [A-Za-z0-9+/=\s]* (?: -----END [A-Z\x20]* KEY----- )?",
    r"\b (?i: bearer ) \x20+ ( [A-Za-z0-9._~+/-]{16,} =* )",
    r":// [A-Za-z0-9._%-]* : ( [!-.0-?A-~]+ (?: @ [A-Za-z0-9!$%*+_-]+ )* ) @",
    r#"(?i: authorization ) ["'*]* \x20? [:=] [\x20"'*`]* (?i: basic | token | apikey ) \x20+
        ( [A-Za-z0-9._~+/-]{8,} =* )"#,
    // With no `:` or `=` just before it, only a word with a digit in it is taken for the password.
    r#"(?i: password | passphrase ) \x20 (?: is | was | to ) :? \x20 ["'*`]* ( WITH_A_DIGIT )"#,
    r#"(?i: --password \x20 ["']? | <password> | password: \r? \n | \b pwd=
        | NAMES ", \x20? "value": \x20? " ) ( WITH_A_DIGIT )"#,
    r#"\b curl \x20 [\x20-~]{0,200}? (?: -u | --user ) \x20 ["']? [A-Za-z0-9._@-]+ : ( WITH_A_DIGIT )"#,
    r"\b AccountKey= ( [A-Za-z0-9+/]{8,} =* )",
    // Quotes show where a password with spaces or commas ends. It must have a digit next to a
    // letter, which a message such as "must have 8 characters" does not. An escaped quote is
    // searched as two quotes, and does not end the password.
    r#"(?i: password | passwd | passphrase ) "? \x20? [:=] \x20? "
        ( (?u: [^"\n] | "" )* (?: [A-Za-z][0-9] | [0-9][A-Za-z] ) (?u: [^"\n] | "" )* ) ""#,
];
/// Stands in for `WITH_A_DIGIT` in the patterns above: a word that has at least one digit.
const WITH_A_DIGIT: &str = r"[A-Za-z!@\#$%^&_+-]* [0-9] [A-Za-z0-9!@\#$%^&_+-]*";
/// How many patterns at the start of `SECRETS` match a one-line key with a known prefix.
const PREFIXED_KEYS: usize = 4;
/// A quick filter. Every secret, every card number and every placeholder with a mark contains a
/// match, so text without a match needs no further search for secrets.
const SIGNS: &str = r"(?x-u)
    (?: sk | pk | rk ) [-_] [A-Za-z0-9_-]{16}
  | gh[pousr]_ | github_pat_ | glpat- | xox[abeprs]- | hf_ | gsk_ | npm_ | whsec_ | AIza | AKIA | ASIA
  | eyJ | -----BEGIN | :// [A-Za-z0-9._%\\-]* : | (?i: bearer | authorization | pwd= ) | NAMES
  | curl \x20 | AccountKey=
  | (?: [0-9] (?u: [\x20\xA0-] )? ){13}
  | \[ (?: SECRET | CARD ) [\#~]";
/// Matches a value that follows a secret's name, as in `password: VALUE`. The name and the value
/// may be in quotes, or in Markdown's bold or code.
const NAMED_SECRET: &str = r#"NAMES ["'*`]* \x20? [:=] (?: \*{1,2} \x20 | __ \x20 | \*\* )? \x20{0,4}
    (?: \*\* )? ["'`]* ( [!\#-&(-+\--:<-\[^_a-z|~]{8,} )"#;
/// Stands in for `NAMES` in the patterns above: the names that introduce a secret.
const SECRET_NAMES: &str = r"(?i:password|passwd|passphrase|secret|(?:api|access|secret|private)[\x20_-]?key|(?:access|api|auth|bot|refresh|session)[\x20_-]?token|id_token)";
/// Matches an extension, which may follow a phone number with no space.
const EXTENSION: &str = r"^(?i:x|ext\.?)[0-9]{1,6}\b";

/// Each country that has IBANs, followed by the length of its IBANs.
const IBAN_LENGTHS: &str = "AD24 AE23 AL28 AT20 AZ28 BA20 BE16 BG22 BH22 BI27 BR29 BY28 CH21 CR22 \
    CY28 CZ24 DE22 DJ27 DK18 DO28 EE20 EG29 ES24 FI18 FK18 FO18 FR27 GB22 GE22 GI23 GL18 GR27 GT28 \
    HN28 HR21 HU28 IE22 IL23 IQ23 IS26 IT27 JO30 KW30 KZ20 LB28 LC32 LI21 LT20 LU20 LV21 LY25 MC27 \
    MD24 ME22 MK19 MN20 MR27 MT31 MU30 NI28 NL18 NO15 OM23 PK24 PL28 PS29 PT25 QA29 RO24 RS22 RU33 \
    SA24 SC31 SD18 SE24 SI19 SK24 SM27 SO23 ST25 SV28 TL23 TN24 TR26 UA29 VA22 VG24 XK20 YE30";

static REGEXES: LazyLock<[Regex; 4]> = LazyLock::new(|| [EMAIL, PHONE, CARD, IBAN].map(compiled));
static SECRET_REGEXES: LazyLock<[Regex; 13]> = LazyLock::new(|| SECRETS.map(secret_regex));
static NAMED_SECRET_REGEX: LazyLock<Regex> = LazyLock::new(|| secret_regex(NAMED_SECRET));
static SIGNS_REGEX: LazyLock<Regex> = LazyLock::new(|| compiled(&signs()));
static SIGN_OR_DISGUISE_REGEX: LazyLock<Regex> =
    LazyLock::new(|| compiled(&format!("(?:{})|(?:{DISGUISED})", signs())));
static EXTENSION_REGEX: LazyLock<Regex> = LazyLock::new(|| compiled(EXTENSION));
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| compiled(&format!("{SECRET_NAMES}$")));

fn secret_regex(pattern: &str) -> Regex {
    compiled(&format!(
        "(?x-u){}",
        pattern.replace("NAMES", SECRET_NAMES).replace("WITH_A_DIGIT", WITH_A_DIGIT)
    ))
}

fn signs() -> String {
    SIGNS.replace("NAMES", SECRET_NAMES)
}

/// Whether `text` needs a full search for secrets. For nearly all ordinary text, one pass shows
/// that it does not.
pub(super) fn may_have_a_secret(text: &str) -> bool {
    SIGN_OR_DISGUISE_REGEX.is_match(text)
        && (SIGNS_REGEX.is_match(text)
            || Plain::of(text).is_some_and(|plain| SIGNS_REGEX.is_match(&plain.text)))
}

/// If a field's name says that it holds a secret, returns a prefix to put before its value, so that
/// the patterns for text such as `secret=VALUE` find the value.
pub(super) fn secret_prefix(field: &str) -> Option<&'static str> {
    if field.eq_ignore_ascii_case("authorization") {
        return Some("authorization=");
    }
    SECRET_NAME.is_match(field).then_some("secret=")
}

/// If `secret` starts with a key that has a known prefix, returns the length of that key.
pub(super) fn length_of_key_at_start(secret: &str) -> Option<usize> {
    let mut keys = SECRET_REGEXES[..PREFIXED_KEYS].iter().filter_map(|regex| regex.find(secret));
    keys.find(|key| key.start() == 0).map(|key| key.end())
}

/// Finds secrets by their shape and by the name before them, leaving out lookalikes.
fn find_secrets(text: &str) -> Vec<Range<usize>> {
    let secret = |all: regex::Captures<'_>| Some(all.iter().flatten().last()?.range());
    let by_form = SECRET_REGEXES.iter().flat_map(|regex| regex.captures_iter(text));
    let by_form =
        by_form.filter_map(secret).filter(|it| !lookalikes::only_looks_like_a_secret(text, it));
    let by_name = NAMED_SECRET_REGEX.captures_iter(text).filter_map(secret);
    let by_name = by_name.filter(|it| !lookalikes::only_refers_to_a_secret(text, it));
    // A full stop or a closing bracket after a password belongs to the sentence.
    let trimmed =
        |it: Range<usize>| it.start..it.start + text[it].trim_end_matches(['.', ')']).len();
    by_form.chain(by_name.map(trimmed)).collect()
}

impl Builtin {
    /// Finds values of this kind in `text`, and in `plain`, which is the same text without
    /// typography and escapes. The ranges are offsets in `text`, and may overlap. `field` is the
    /// name of the field that holds the text, or is empty.
    pub(super) fn find(self, field: &str, text: &str, plain: Option<&Plain>) -> Vec<Range<usize>> {
        let find_in = |text: &str| {
            let mut ranges = self.find_as_written(text);
            if self == Self::Card {
                ranges.retain(|it| cards::is_a_card(&text[it.clone()], &text[..it.start], field));
            }
            ranges
        };
        let mut ranges = find_in(text);
        if let Some(plain) = plain {
            ranges.extend(find_in(&plain.text).into_iter().map(|range| plain.in_original(range)));
        }
        ranges
    }

    fn find_as_written(self, text: &str) -> Vec<Range<usize>> {
        let Some(regex) = REGEXES.get(self as usize) else { return find_secrets(text) };
        if let Self::Email = self {
            let found = regex.find_iter(text);
            let addresses = found.filter(|found| !lookalikes::is_a_file_name(found.as_str()));
            return addresses.map(|found| found.range()).collect();
        }
        // A match that turns out to be invalid may overlap a valid value, so the search resumes one
        // byte after its start.
        let mut ranges = Vec::new();
        let mut from = 0;
        while let Some(found) = regex.find_at(text, from) {
            let start = found.start();
            let end = match self {
                _ if !starts_a_word(text, start) => None,
                Self::Phone => end_of_phone(text, found.range()),
                _ => self
                    .valid_length(found.as_str())
                    .map(|length| start + length)
                    .filter(|end| ends_a_word(text, *end)),
            };
            from = end.unwrap_or(start + 1);
            ranges.extend(end.map(|end| start..end));
        }
        ranges
    }

    /// Validates a match, and returns the length of the value at its start. An IBAN's match can run
    /// on into the next word.
    fn valid_length(self, found: &str) -> Option<usize> {
        let digits: Vec<_> = found.chars().filter_map(|letter| letter.to_digit(10)).collect();
        match self {
            Self::Phone if found.starts_with('+') => (digits.len() >= 8).then_some(found.len()),
            Self::Phone => (digits.len() >= 10).then_some(found.len()),
            Self::Card => {
                // This is Luhn's checksum.
                let doubled = |(at, digit): (usize, &u32)| {
                    if at % 2 == 1 { digit * 2 % 10 + digit / 5 } else { *digit }
                };
                (digits.iter().rev().enumerate().map(doubled).sum::<u32>() % 10 == 0)
                    .then_some(found.len())
            }
            _ => {
                // An IBAN has its country's length, and leaves 1 modulo 97 once its first four
                // characters are moved to the end.
                let country = found[..2].to_uppercase();
                let length = IBAN_LENGTHS
                    .split(' ')
                    .find_map(|it| it.strip_prefix(&country))?
                    .parse()
                    .ok()?;
                let own = found.char_indices().filter_map(|(at, it)| Some((at, it.to_digit(36)?)));
                let own: Vec<_> = own.take(length).collect();
                let append = |rest: u32, (_, value): &(_, u32)| {
                    (rest * if *value > 9 { 100 } else { 10 } + value) % 97
                };
                let is_valid = own[4..].iter().chain(&own[..4]).fold(0, append) == 1;
                Some(own.get(length - 1)?.0 + 1).filter(|_| is_valid)
            }
        }
    }

    /// Returns the canonical spelling of a value, so that every way of writing it gets the same
    /// placeholder.
    pub(super) fn canonical(self, value: &str) -> String {
        let plain = Plain::of(value).filter(|_| self != Self::Secret);
        let value = plain.as_ref().map_or(value, |plain| &plain.text);
        let kept = || value.replace("(0)", "").replace(|it: char| !it.is_alphanumeric(), "");
        match self {
            Self::Email => value.to_lowercase(),
            Self::Phone => {
                let digits = kept();
                // The last ten digits are the same with or without a country code.
                digits[digits.ceil_char_boundary(digits.len().saturating_sub(10))..].to_owned()
            }
            Self::Card | Self::Iban => kept().to_uppercase(),
            Self::Secret => value.to_owned(),
        }
    }
}

/// Returns where the phone number in a match ends, or `None` if the match is not a phone number.
/// The match may run on into the next word, such as the 9 of `9am`, and the number then ends at the
/// space before that word.
fn end_of_phone(text: &str, found: Range<usize>) -> Option<usize> {
    let (before, rest) = text.split_at(found.start);
    let mut number = &text[found.clone()];
    if ends_a_long_number(before, number) || lookalikes::starts_with_an_amount(rest) {
        return None;
    }
    loop {
        Builtin::Phone.valid_length(number)?;
        let end = found.start + number.len();
        if ends_a_word(text, end) || EXTENSION_REGEX.is_match(&text[end..]) {
            return Some(end);
        }
        number = number.rsplit_once([' ', '\u{a0}'])?.0;
    }
}

/// Whether the characters next to a match, read away from it, make it part of something longer,
/// such as a UUID or a decimal fraction.
fn is_joined(mut letters: impl Iterator<Item = char>) -> bool {
    match letters.next() {
        Some('-') => {
            let word: String = letters.take_while(char::is_ascii_alphanumeric).take(8).collect();
            word.contains(|it: char| it.is_ascii_digit())
                && word.chars().all(|it| it.is_ascii_hexdigit())
        }
        Some('.') => letters.next().is_some_and(|next| next.is_ascii_digit()),
        next => next.is_some_and(|next| next.is_ascii_alphanumeric()),
    }
}

/// Whether a match is only the end of an account number. Those are written in groups of four
/// digits, and a later group may start with 0 as a phone number does.
fn ends_a_long_number(before: &str, found: &str) -> bool {
    let is_group = |it: &&[u8]| it.get(4) == Some(&b' ') && it[..4].iter().all(u8::is_ascii_digit);
    let before = before.as_bytes().rchunks(5);
    let own = found.as_bytes().chunks(5);
    before.take(2).chain(own.take(2)).filter(is_group).count() == 4
}

fn starts_a_word(text: &str, at: usize) -> bool {
    text[at..].starts_with(['+', '(']) || !is_joined(text[..at].chars().rev())
}

fn ends_a_word(text: &str, at: usize) -> bool {
    !is_joined(text[at..].chars())
}
