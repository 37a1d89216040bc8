//! Tells a card number from an id. The checksum is not enough, since one long number in ten passes
//! it.

use std::sync::LazyLock;

use regex::Regex;

/// Matches the prefixes and lengths that the large networks issue: Visa, Mastercard, American
/// Express, Diners Club, JCB, Discover and UnionPay.
const ISSUED: &str = r"(?x-u) ^ (?:
    4 \d{15} | 5[1-5] \d{14} | 2[2-7] \d{14} | 3[47] \d{13} | 3[068] \d{12} | 35 \d{14}
  | 6011 \d{12} | 6[245] \d{14}
) $";
/// Matches a word that suggests a payment card.
const NAMES_A_CARD: &str = r"(?xi-u) card | karte | carte | tarjeta | visa | amex | maestro | credit
    | debit | (?: \b | _ ) (?: cc | pan ) (?: \b | _ )";
/// Matches the end of a text, or of a field's name, that says that an id comes next.
const NAMES_AN_ID: &str = r#"(?x-u) (?:
    (?: (?: \b | _ ) (?i: id | ref | sku | imei | isbn | user | run | job | case ) | [a-z] I[dD]
      | (?i: order | trace | span | invoice | tracking | ticket | transaction | reference | serial
           | shipment | parcel | booking | request | session | conversation | customer | tenant
           | timestamp | status ) ) s?
    (?: [\x20_-]? (?i: number | num | no | nr | code | is | was ) )*
) [\x20\#:=/.*`"'\[(_-]{0,6} $"#;
/// How many bytes before a number are searched for words that say what it is.
const NAME_BYTES: usize = 40;

static REGEXES: LazyLock<[Regex; 3]> =
    LazyLock::new(|| [ISSUED, NAMES_A_CARD, NAMES_AN_ID].map(super::compiled));

/// Whether a `number` with a valid checksum is a card number, judging by its layout, by the text
/// `before` it, and by the name of its `field`.
pub(super) fn is_a_card(number: &str, before: &str, field: &str) -> bool {
    let [issued, names_a_card, names_an_id] = &*REGEXES;
    let name = match before {
        "" => field,
        _ => &before[before.ceil_char_boundary(before.len().saturating_sub(NAME_BYTES))..],
    };
    if let Some(id) = names_an_id.find(name) {
        // Words for an id can still introduce a card, as in `card_id`, "the card number is" and "my
        // card for this order is".
        let word_before = name[..id.start()].trim_end().rsplit(' ').next().unwrap_or_default();
        return names_a_card.is_match(word_before)
            || (issued.is_match(number) && names_a_card.is_match(name));
    }
    let is_in_groups = !number.bytes().all(|byte| byte.is_ascii_digit());
    is_in_groups || issued.is_match(number) || names_a_card.is_match(name)
}
