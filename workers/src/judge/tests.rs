//! These build requests and read replies. None makes a call.

use juror_core::Rubric;

use super::*;

const FREE: &str = "usd_per_million = { input = 0, output = 0 }\n";

pub(super) fn config(settings: &str) -> JudgeConfig {
    let model = if settings.contains("model =") { "" } else { "model = 'm'" };
    toml::from_str(&format!("{model}\n{settings}")).unwrap()
}

fn judge(settings: &str) -> Result<Judge, String> {
    Judge::new("default", &config(settings))
}

fn request(judge: &Judge, text: &str) -> Request {
    let rubric =
        Rubric::from_yaml("{name: r, category: continuous, prompt: '{{ output }}'}").unwrap();
    let job = juror_core::Job::decode(br#"{"output": ""}"#, &mut Default::default()).unwrap();
    let Ask::Verdict(_, verdict) = rubric.evaluate(&job).unwrap().questions.remove(0).ask else {
        panic!()
    };
    let prompt = juror_core::Prompt { system: "s".to_owned(), user: text.to_owned() };
    judge.request(&Ask::Verdict(prompt, verdict), 100)
}

fn body(settings: &str) -> Value {
    serde_json::from_slice(&request(&judge(&format!("{FREE}{settings}")).unwrap(), "u").body)
        .unwrap()
}

fn keys(body: &Value) -> String {
    body.as_object().unwrap().keys().skip(2).cloned().collect::<Vec<_>>().join(" ")
}

#[test]
fn each_server_gets_one_output_cap_and_no_temperature_unless_asked() {
    for (settings, expected) in [
        ("", "max_completion_tokens response_format service_tier store"),
        (
            "base_url = 'https://a.openai.azure.com/openai/v1'",
            "max_completion_tokens response_format",
        ),
        ("base_url = 'https://openrouter.ai/api/v1'", "max_tokens response_format provider"),
        ("base_url = 'http://h:11434/v1'", "max_tokens response_format"),
        ("base_url = 'http://h'\nstructured_output = 'none'", "max_tokens"),
        (
            "base_url = 'http://h'\noutput_cap_field = 'max_completion_tokens'\ntemperature = 0\n\
             parameters = { seed = 1 }",
            "max_completion_tokens response_format seed temperature",
        ),
        ("api = 'anthropic'", "messages system output_config"),
        ("api = 'anthropic'\nstructured_output = 'none'", "messages system"),
    ] {
        assert_eq!(keys(&body(settings)), expected, "{settings}");
    }
    assert!(!body("api = 'anthropic'").to_string().contains("minimum"));
}

#[test]
fn the_worst_case_allows_for_text_that_grows_when_normalised() {
    let judge = judge(FREE).unwrap();
    let most = |text: &str| {
        request(&judge, text).most.input_tokens - request(&judge, "").most.input_tokens
    };
    assert_eq!(most("hello"), 5);
    assert_eq!(most(&"\u{fdfa}".repeat(100)), 3300);
}

#[test]
fn listed_prices_follow_cache_use_prompt_length_and_date() {
    let nanos = |settings: &str, input_tokens, cache_read_tokens, at: &str| {
        let usage =
            Usage { input_tokens, output_tokens: 100, cache_read_tokens, cache_write_tokens: 0 };
        judge(settings).unwrap().cost(&usage, at.parse().unwrap()).usd.nanos()
    };
    let (now, next_year) = ("2026-12-25T00:00:00Z", "2027-01-02T00:00:00Z");
    let haiku = "api = 'anthropic'\nmodel = 'claude-haiku-5-5'";
    assert_eq!(nanos(haiku, 1000, 0, now), 1000 * 100 + 100 * 500);
    assert_eq!(nanos(haiku, 1000, 900, now), 100 * 100 + 900 * 10 + 100 * 500);
    assert_eq!(nanos(haiku, 200_000, 0, now), 200_000 * 500 + 100 * 2500);
    let gemini = "model = 'gemini-3.8-flash'\nbase_url = 'http://gateway/v1'";
    assert_eq!(2 * nanos(gemini, 1000, 0, now), nanos(gemini, 1000, 0, next_year));
    let overridden = "model = 'gpt-6-luna'\nusd_per_million = { input = 2, output = 3 }";
    assert_eq!(nanos(overridden, 1000, 0, now), 1000 * 2000 + 100 * 3000);
}

#[test]
fn the_worst_case_allows_for_cache_writes() {
    let judge = judge("model = 'gpt-6-luna'").unwrap();
    let request = request(&judge, "hello");
    let worst_case = judge.worst_case(&request, "2026-12-25T00:00:00Z".parse().unwrap());
    assert_eq!(worst_case.usd.nanos(), request.most.input_tokens * 125 + 100 * 500);
}

#[test]
fn a_model_without_a_price_is_refused() {
    for settings in ["base_url = 'http://h/v1'", "api = 'anthropic'\nmodel = 'claude-sonnet-5-6'"] {
        assert!(judge(settings).err().unwrap().contains("no price is known"), "{settings}");
    }
}

#[test]
fn usage_is_read_as_each_provider_counts_it() {
    let usage = |input_tokens, output_tokens, cache_read_tokens, cache_write_tokens| {
        Some(Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens })
    };
    let details = json!({"cached_tokens": 60, "cache_write_tokens": 10});
    let openai =
        json!({"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": details});
    assert_eq!(openai::usage(&openai), usage(100, 5, 60, 10));
    let gemini = json!({"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 400});
    assert_eq!(openai::usage(&gemini), usage(100, 300, 0, 0));
    let anthropic = json!({
        "input_tokens": 30, "output_tokens": 5,
        "cache_read_input_tokens": 60, "cache_creation_input_tokens": 10,
    });
    assert_eq!(anthropic::usage(&anthropic), usage(100, 5, 60, 10));
    assert_eq!(openai::usage(&json!({"prompt_tokens": 100})), None);
    assert_eq!(openai::usage(&json!({"prompt_tokens": -1, "completion_tokens": 5})), None);
}

#[test]
fn anthropic_text_is_read_only_after_a_finished_turn() {
    let reply = |stop_reason: &str| {
        let content =
            json!([{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "{}"}]);
        anthropic::text(&json!({"stop_reason": stop_reason, "content": content}), true)
    };
    assert_eq!(reply("end_turn").unwrap(), "{}");
    assert_eq!(reply("max_tokens"), Err(Fault::CutOff));
    assert!(matches!(reply("refusal"), Err(Fault::Refused(_))));
    assert!(matches!(reply("schema_enforcement_failed"), Err(Fault::Malformed(_))));
}
