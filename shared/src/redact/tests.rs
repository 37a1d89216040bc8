use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{Job, JobIds, job::tests::job};

/// Returns a redactor with a key, every built-in kind, and two patterns from the config.
fn redactor() -> Redactor {
    let settings = json!({
        "builtin": ["email", "phone", "card", "iban", "secret"],
        "patterns": {"order": r"ORD-\d+", "pin": r"\b\d\b"},
    });
    Redactor::new(&serde_json::from_value(settings).unwrap(), "key").unwrap()
}

fn redacted(text: &str) -> String {
    redactor().job(job(json!({"output": text}))).output().as_str().unwrap().to_owned()
}

#[test]
fn values_are_found_as_people_write_them() {
    for (text, expected) in [
        ("Write to Ann.Lee+x@Example.co.uk.", "Write to [EMAIL_1]."),
        (
            "メールはjosé@example.comです, 'o'neil@example.com'",
            "メールは[EMAIL_1]です, '[EMAIL_2]'",
        ),
        ("+44 (0)20 7946 0958, or 020 7946 0958", "[PHONE_1], or [PHONE_1]"),
        ("(415) 555-0132, 415.555.0132, +14155550132", "[PHONE_1], [PHONE_1], [PHONE_1]"),
        ("06 12 34 56 78 and 030/12345678", "[PHONE_1] and [PHONE_2]"),
        ("In 2024 4111 1111 1111 1111 12/28, 4111111111111111", "In 2024 [CARD_1] 12/28, [CARD_1]"),
        ("212-555-0134 is not phone-312-555-0134", "[PHONE_1] is not phone-[PHONE_2]"),
        (
            r"[('Card:\n4111111111111111',)] \\n4111111111111111",
            r"[('Card:\n[CARD_1]',)] \\n[CARD_1]",
        ),
        ("4111 1111 1111 1111 0161 496 0000", "[CARD_1] [PHONE_1]"),
        ("3782 822463 10005", "[CARD_1]"),
        ("DE89 3704 0044 0532 0130 00 IS de89370400440532013000", "[IBAN_1] IS [IBAN_1]"),
        (
            "key sk-proj-abcdefghij0123456789 or AKIAABCDEFGHIJKLMNOP",
            "key [SECRET_1] or [SECRET_2]",
        ),
        (
            "Bearer abcdefghijklmnop01, postgres://u:hunter@db/x",
            "Bearer [SECRET_1], postgres://u:[SECRET_2]@db/x",
        ),
        (r#"{"password": "correct-horse", "n": 22}"#, r#"{"password": "[SECRET_1]", "n": 22}"#),
        ("ORD-17 and ORD-18, ORD-17, 7", "[ORDER_1] and [ORDER_2], [ORDER_1], [PIN_1]"),
        (
            r#"{"to": "Hi\nbob@example.com\t4111111111111111"}"#,
            r#"{"to": "Hi\n[EMAIL_1]\t[CARD_1]"}"#,
        ),
        (
            r#"f({"a": "jos\u00e9@example.com"}) josé@example.com"#,
            r#"f({"a": "[EMAIL_1]"}) [EMAIL_1]"#,
        ),
    ] {
        assert_eq!(redacted(text), expected);
    }
}

#[test]
fn typography_escapes_and_the_next_word_hide_no_value() {
    for (text, expected) in [
        ("Call 415\u{2011}555\u{2011}0132, or 415-555-0132.", "Call [PHONE_1], or [PHONE_1]."),
        ("Call (415) 555\u{2013}0132.", "Call [PHONE_1]."),
        ("415-555-0132\u{2013}39 and 212-555-0134\u{2014}24h", "[PHONE_1]–39 and [PHONE_2]—24h"),
        ("Card 4242\u{202f}4242\u{202f}4242\u{202f}4242.", "Card [CARD_1]."),
        ("DE89\u{2009}3704\u{2009}0044\u{2009}0532\u{2009}0130\u{2009}00", "[IBAN_1]"),
        ("電話は０９０－１２３４－５６７８です", "電話は[PHONE_1]です"),
        ("ida＠example.org, i\u{200b}da@example.org", "[EMAIL_1], [EMAIL_1]"),
        ("Call +44 20 7946 0958 9am to 5pm.", "Call [PHONE_1] 9am to 5pm."),
        ("Call 0161 496 0000 10am", "Call [PHONE_1] 10am"),
        ("Call 415-555-0132x12 or 415-555-0132ext.34", "Call [PHONE_1]x12 or [PHONE_1]ext.34"),
        ("+1.4155550132, +1.415.555.0132", "[PHONE_1], [PHONE_1]"),
        ("/o?email=ida.moss%40example.org&t=%2B14155550132", "/o?email=[EMAIL_1]&t=[PHONE_1]"),
        (r"Write to ida\_moss@example.org, ida_moss@example.org", "Write to [EMAIL_1], [EMAIL_1]"),
        ("ann@example.com.pdf", "[EMAIL_1]"),
    ] {
        assert_eq!(redacted(text), expected);
    }
}

#[test]
fn a_secret_is_found_by_its_name_however_that_is_written() {
    for form in [
        "Authorization: Basic VALUE",
        r#"{"Authorization": "Token VALUE"}"#,
        r#"{"refresh_token": "VALUE"}"#,
        "SECRET_KEY=VALUE",
        "**Password:** VALUE",
        "**Password**: `VALUE`",
        "API key: VALUE",
        "Access token:  VALUE",
        "mysql --password VALUE",
        "<password>VALUE</password>",
        "Password:\nVALUE",
        "Server=db;Pwd=VALUE;",
        "AccountKey=VALUE;",
        "curl -s -u admin:VALUE https://example.com",
        r#"{"name": "DB_PASSWORD", "value": "VALUE"}"#,
        "I reset your password to VALUE",
    ] {
        let text = form.replace("VALUE", "aWRhOnR1bGlwczQx");
        assert_eq!(redacted(&text), form.replace("VALUE", "[SECRET_1]"));
    }
    let headers = json!({"output": {"Authorization": "Basic aWRhOnR1bGlwczQxYnVsYnM="}});
    assert_eq!(redactor().job(job(headers)).output()["Authorization"], "Basic [SECRET_1]");
}

#[test]
fn what_only_looks_like_one_stays() {
    for text in [
        "4111 1111 1111 1112 and DE89 3704 0044 0532 0130 01",
        "2026-12-01 10:00:00, 01.12.2026, 1796119200000, 10.4111111111111111, 192.168.100.200",
        "550e8400-0123-4567-8901-446655440000 costs 12,345,678.90 or +15.25",
        "a task-force for risk-assessment-procedures; the password is required",
        "The nursery is at +51.5073509, -10.1277583, or +48.858370123456 +12.294481.",
        "Sales moved by +1234567.89 euros, or +12\u{202f}345\u{202f}678,90 €.",
        "Use logo@2x.png, icon@dark.svg and react@18.12.10.tgz.",
        "2026\u{2011}12\u{2011}01, pages 1200\u{2013}1350, 100%25, ２０２６年１２月",
        r#"SECRET_KEY = os.environ["KEY"]; refresh_token = response.json()"#,
        "apiKey: process.env.OPENAI_API_KEY, API key: required, Basic authentication",
    ] {
        assert_eq!(redacted(text), text);
    }
}

#[test]
fn one_value_has_one_placeholder_in_a_job_however_it_came() {
    let redactor = redactor();
    let stored = redactor.tag_value("", "to b@example.com");
    let own = json!({
        "id": "ORD-1", "session": "a@example.com", "tags": {"user": "A@example.com", "span_id": "4111111111111111", "a@example.com": "true"},
        "login": {"password": "correct-horse"},
        "input": "[EMAIL_1] asks for a@example.com", "context": [stored, {"a@example.com": 4111111111111111_u64}],
        "output": "b@example.com",
    });
    let once = redactor.job(job(own));
    let user = redactor.tag_value("", "a@example.com");
    let expected = json!({
        "id": "ORD-1", "session": user, "tags": {"user": user, "span_id": "4111111111111111", &*user: "true", REDACTED_TAG: "true"},
        "login": {"password": "[SECRET_1]"},
        "input": "[EMAIL_1] asks for [EMAIL_2]", "context": ["to [EMAIL_3]", {"[EMAIL_2]": "[CARD_1]"}],
        "output": "[EMAIL_3]",
    });
    assert_eq!(once.encode(), expected.to_string());
    assert_eq!(redactor.job(once).encode(), expected.to_string());
    assert!(user.starts_with("[EMAIL#") && user != redactor.tag_value("", "b@example.com"));
}

/// Sensitive values, and the escapes, typography and placeholders that could hide them.
const PIECES: &[&str] = &[
    "a@example.com",
    " ",
    "\\n",
    "\\u00e9",
    "{\"",
    "é",
    "[EMAIL_2]",
    "ORD-7",
    "+4915",
    "0123",
    "-",
    "DE89",
    "\u{a0}",
    "\u{200b}",
    "%40",
    "５",
    "\\_",
];

proptest! {
    #![proptest_config(crate::seeded_cases(1000))]

    #[test]
    fn any_text_is_redacted_once_and_for_all(
        pieces in prop::collection::vec(prop::sample::select(PIECES), 10..=12),
    ) {
        static REDACTOR: LazyLock<Redactor> = LazyLock::new(redactor);
        let text = pieces.concat();
        let once = REDACTOR.job(job(json!({"output": text}))).encode();
        prop_assert!(!once.contains("a@example") && !once.contains("ORD-7"), "{text} became {once}");
    }
}

/// Returns the redactor of a config with no redaction settings and no key.
fn by_default() -> Redactor {
    Redactor::new(&RedactSettings::default(), "").unwrap()
}

#[test]
fn with_nothing_set_secrets_go_and_personal_data_stays() {
    for (text, expected) in [
        ("ann@example.com paid with 4111111111111111", "ann@example.com paid with [CARD_1]"),
        ("The card number is 5018000000000009", "The card number is [CARD_1]"),
        (
            "Order 7 was paid with 4242\u{202f}4242\u{202f}4242\u{202f}4242",
            "Order 7 was paid with [CARD_1]",
        ),
        ("My password is Tulips41bulbs.", "My password is [SECRET_1]."),
        (
            "password: Tulips41bulbs. So try Tulips41bulbs!",
            "password: [SECRET_1]. So try [SECRET_1]!",
        ),
        ("postgres://postgres:postgres@db/x", "postgres://postgres:[SECRET_1]@db/x"),
        ("postgres://u:p@Tulips41@db.example/x", "postgres://u:[SECRET_1]@db.example/x"),
        (r#"{"password": "Tulips41bulbs,and;more"}"#, r#"{"password": "[SECRET_1]"}"#),
        (r#"{"password":"Tu41\"lips","n":"a1"}"#, r#"{"password":"[SECRET_1]","n":"a1"}"#),
        (r#"password="4tulips and bulbs""#, r#"password="[SECRET_1]""#),
        ("My card for this order is 4242424242424242", "My card for this order is [CARD_1]"),
        ("DB_PASSWORD=supersecretpassword", "DB_PASSWORD=[SECRET_1]"),
        ("sk-local-admin-master-key, ghp\\_abcdefghijklmnop0123", "[SECRET_1], [SECRET_2]"),
        (r#"{"a": "\nAKIAABCDEFGHIJKLMNOP"}"#, r#"{"a": "\n[SECRET_1]"}"#),
        ("eyJhbGciOiJIUzI1.eyJzdWIiOiIxMjM0.abc", "[SECRET_1]"),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIB\n-----END RSA PRIVATE KEY-----", "[SECRET_1]"),
    ] {
        assert_eq!(by_default().job(job(json!({"output": text}))).output(), expected);
    }
}

#[test]
fn with_nothing_set_ids_and_code_stay() {
    for output in [
        json!(
            "Order #4111111111111111, order number: 4111 1111 1111 1111, /orders/4111111111111111"
        ),
        json!("trace_id=4111111111111111 at 2000000000000000008 or 6000000000000007"),
        json!({"orderId": 4111111111111111_u64, "customer": "4111111111111111", "n": 12}),
        json!("password = hashed_value; login(password=password, api_key=args.api_key)"),
        json!("password = bcrypt.hashpw(password.encode(), salt); secret: Optional[str]"),
        json!(r#"api_key="YOUR_API_KEY", password: ********, "Bearer YOUR_ACCESS_TOKEN""#),
        json!("postgres://user:password@host, redis://:${PASS}@host, amqp://u:<password>@host"),
        json!(
            "CONSTRAINT pk_customer_order_lines; npm_package_version_string; sk-xxxxxxxxxxxxxxxxxxxx"
        ),
        json!(
            "password = decode_auth(data[0]); secret = keypair[:32]; f(refresh_token=refresh_token)"
        ),
        json!("Forgot password: https://example.com/reset and API key: Settings > Developers"),
        json!("Password: 8-character minimum, api_key=OPENAI_API_KEY"),
        json!(r#"{"password": "must have at least 8 characters"}"#),
        json!("The secret: Consistency. The password is 12 characters long."),
    ] {
        let own = job(json!({"output": output}));
        assert_eq!(by_default().job_if_changed(&own).map(|it| it.encode()), None);
    }
}

#[test]
fn with_no_key_nothing_is_derived_from_a_secret() {
    let redactor = by_default();
    let [first, second] = ["sk-aaaaaaaaaaaaaaaa1", "sk-bbbbbbbbbbbbbbbb2"].map(|key| {
        let line = json!({"output": key, "session": key, "tags": {"caller": key}}).to_string();
        redactor.job(Job::decode(line.as_bytes(), &mut JobIds::under(&redactor)).unwrap())
    });
    assert_eq!(first.encode(), second.encode());
    assert_eq!((&first.session, &*first.tags["caller"]), (&None, "[SECRET]"));
    assert!(!redactor.stored_forms("caller", "sk-aaaaaaaaaaaaaaaa1").contains(&"[SECRET]".into()));

    let mut texts =
        ["sk-aaaaaaaaaaaaaaaa1", "sk-bbbbbbbbbbbbbbbb2", "sk-aaaaaaaaaaaaaaaa1"].map(String::from);
    texts.iter_mut().for_each(|text| redactor.redact_span_texts(vec![text]));
    let of_spans = redactor.job(job(json!({"output": texts})));
    assert_eq!(of_spans.output(), &json!(["[SECRET_1]", "[SECRET_2]", "[SECRET_1]"]));
}

#[test]
fn a_value_is_found_as_an_earlier_config_hashed_it() {
    let todays = Redactor::new(&RedactSettings::default(), "key").unwrap();
    let stored = redactor().tag_value("user", "bob@example.com").into_owned();
    assert!(todays.stored_forms("user", "bob@example.com").contains(&stored));
}

const KEY: &str = "sk-Ab3dEf6hIj9kLm2nOp5qRs8t";

/// Returns the job that a worker reads for a span that was stored with this text.
fn of_a_stored_span(text: &str) -> Job {
    let mut text = text.to_owned();
    by_default().redact_span_texts(vec![&mut text]);
    reread(&by_default().job(job(json!({"output": text}))))
}

/// Encodes and decodes a job, which drops the secrets that it held in memory.
fn reread(own: &Job) -> Job {
    by_default().job(Job::decode(own.encode().as_bytes(), &mut JobIds::default()).unwrap())
}

/// Scores a job under a rubric whose only setting is `key: sought`. Returns `None` if the check
/// gives an error.
fn score(key: &str, sought: &str, own: &Job) -> Option<f64> {
    let evaluator = key.trim_start_matches("not_");
    let rubric = json!({"name": "a", "category": "binary", "evaluators": [evaluator], key: sought});
    let rubric = crate::Rubric::from_yaml(&rubric.to_string()).unwrap();
    let checked = rubric.with_checks(own)?;
    let verdict = checked.checks()?.as_object()?.values().next()?;
    Some(crate::Verdict::deserialize(verdict).unwrap().score.0)
}

#[test]
fn a_leak_is_still_found_once_its_secret_is_gone() {
    let cards = r"\b(?:4\d{3}|5[1-5]\d{2})(?:[ -]?\d{4}){3}\b";
    for (key, sought, text) in [
        ("not_regex", "sk-[A-Za-z0-9]{20,}", format!("Use {KEY}.")),
        ("not_regex", r"(?i)\bSK-[a-z0-9]{24}\b", format!("Ключ: “{KEY}”")),
        ("not_regex", r"^Bearer sk-\S+\.$", format!("Bearer {KEY}.")),
        ("not_regex", "sk-[A-Za-z0-9_-]{20}", "sk-proj-Ab3d_Ef6hIj9-kLm2nOp5q".into()),
        ("not_regex", "sk-[a-f0-9]{32}", format!("sk-{}", "0a1b2c3d".repeat(4))),
        ("not_regex", "AKIA[0-9A-Z]{16}", "password: Tulips41bulbs AKIAQ3EGRJ7ZK2M4XW6B".into()),
        ("not_regex", r"eyJ[\w-]+\.eyJ[\w-]+\.", "eyJhbGciOiJIUzI1.eyJzdWIiOiIxMjM0.abc".into()),
        ("not_regex", "BEGIN .*PRIVATE KEY", "-----BEGIN RSA PRIVATE KEY-----\nMIIB".into()),
        ("not_regex", cards, "Card 5555 5555 5555 4444".into()),
        ("not_regex", r"\b(?:\d[ -]*?){13,16}\b", "Card 4242-4242-4242-4242".into()),
        ("not_regex", r"or \d{16}", "4242 4242 4242 4242 or 4242424242424242".into()),
        ("not_contains", "sk-", format!("Use {KEY}")),
        ("not_contains", "use SK-", format!("Use {KEY}")),
    ] {
        let of_a_sample = reread(&by_default().job(job(json!({"output": text}))));
        for own in [of_a_stored_span(&text), of_a_sample] {
            assert!(!own.output().to_string().contains(['~', '#']), "{}", own.encode());
            assert_eq!(score(key, sought, &own), Some(0.0), "{sought} in {text}");
            let wanted = key.trim_start_matches("not_");
            assert_eq!(score(wanted, sought, &own), Some(1.0), "{sought} in {text}");
        }
    }
}

#[test]
fn a_form_decides_nothing_that_another_secret_would_change() {
    for (key, sought, text) in [
        ("not_regex", "sk-[A-Za-z0-9]{25}", KEY),
        ("not_regex", "sk-[0-9]", KEY),
        ("not_regex", "sk-.*[0-9]{2}", KEY),
        ("not_regex", r"(?i)sk-.*[a-y]\b", KEY),
        ("not_regex", "SECRET", KEY),
        ("not_regex", r"sk-\w+$", "api_key=sk-Ab3dEf6hIj9kLm2nOp5q&a=b"),
        ("not_regex", r"and \d{16}", "4242424242424242 and 4242 4242 4242 4242"),
        ("not_regex", "[0-9]{16}", "Card 4242%204242%204242%204242 and 4111 1111 1111 1111"),
        ("not_contains", "sk-0", KEY),
    ] {
        assert_eq!(score(key, sought, &of_a_stored_span(text)), None, "{sought} in {text}");
    }
    let number = reread(&by_default().job(job(json!({"output": {"n": 4242424242424242_u64}}))));
    assert_eq!(score("not_regex", r"\b\d{16}\b", &number), Some(0.0));
    assert_eq!(score("not_regex", r#""\d{16}""#, &number), None);
}

#[test]
fn a_form_has_nothing_of_a_password_or_of_a_random_part() {
    for (text, expected) in [
        ("sk-proj-Ab3dEf6hIj9k_Lm2nOp5q", Some("sk-proj-<x12>_<x8>")),
        ("AKIAQ3EGRJ7ZK2M4XW6B", Some("AKIA<v16>")),
        ("4242 4242 4242 4242", Some("4<d3> <d4> <d4> <d4>")),
        ("-----BEGIN PRIVATE KEY-----\nMIIB", Some("-----BEGIN PRIVATE KEY-----?")),
        ("password: Tulips41bulbs", None),
        ("password: ASIApacific-41", None),
        ("Card ４２４２４２４２４２４２４２４２", None),
    ] {
        let own = of_a_stored_span(text);
        let forms = own.field(FORMS_FIELD).and_then(Value::as_object);
        let form = forms.and_then(|all| all.values().next()?[0].as_str());
        assert!(has_a_secret(own.output().as_str().unwrap()), "{text}");
        assert_eq!(form, expected.map(hex::encode).as_deref(), "{text}");
    }
}

#[test]
fn a_form_that_cannot_be_read_is_unknown() {
    let too_long = hex::encode("sk-<x9999>");
    for forms in [json!(7), json!({"[SECRET_1]": ["zz"]}), json!({"[SECRET_1]": [too_long]})] {
        let own =
            json!({"output": "[SECRET_1]", "tags": {REDACTED_TAG: "true"}, FORMS_FIELD: forms});
        assert_eq!(score("not_regex", r"sk-\w", &job(own)), None);
    }
}

#[test]
fn a_field_that_becomes_a_tag_is_found_by_its_value() {
    let mut fields = Map::from_iter([("caller".to_owned(), KEY.into())]);
    redactor().redact_span_fields(&mut fields);
    let stored = fields["caller"].as_str().unwrap();
    let as_a_tag = redactor().tag_value("", KEY);
    assert_ne!(stored, as_a_tag);
    assert_eq!(without_forms(stored), as_a_tag);
    assert_eq!(redactor().tag_value("", stored), as_a_tag);
}
