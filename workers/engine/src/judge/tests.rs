//! Tests that build requests and read replies. None of them makes a call.

use juror_core::Rubric;

use super::*;

const FREE: &str = "usd_per_million = { input = 0, output = 0 }\n";

/// A judge's config from TOML, with the model `m` unless `settings` names another.
pub(super) fn config(settings: &str) -> JudgeConfig {
    let model = if settings.contains("model =") { "" } else { "model = 'm'" };
    toml::from_str(&format!("{model}\n{settings}")).unwrap()
}

fn judge(settings: &str) -> Result<Judge, String> {
    Judge::new("default", &config(settings))
}

/// The request for a verdict on the user message `text`, with an output cap of 100 tokens.
fn request(judge: &Judge, text: &str) -> Request {
    let rubric =
        Rubric::from_yaml("{name: r, category: continuous, prompt: '{{ output }}'}").unwrap();
    let job = juror_core::Job::decode(br#"{"output": ""}"#, &mut Default::default()).unwrap();
    let Ask::Verdict(_, verdict) = rubric.evaluate(&job).unwrap().questions.remove(0).ask else {
        panic!()
    };
    let prompt = juror_core::Prompt { system: "s".to_owned(), user: text.to_owned() };
    judge.build_request(RequestOptions::default(), &Ask::Verdict(prompt, verdict), 100)
}

/// The body that a free judge with these settings sends.
fn body(settings: &str) -> Value {
    serde_json::from_slice(&request(&judge(&format!("{FREE}{settings}")).unwrap(), "u").body)
        .unwrap()
}

/// The names of a body's fields, without `model` and `messages`, which every body must have.
fn keys(body: &Value) -> String {
    let (common, others): (Vec<_>, Vec<_>) = (body.as_object().unwrap().keys())
        .map(String::as_str)
        .partition(|key| ["model", "messages"].contains(key));
    assert_eq!(common, ["model", "messages"]);
    others.join(" ")
}

#[test]
fn each_server_gets_one_output_cap_and_no_temperature_unless_asked() {
    for (settings, expected) in [
        ("", "max_completion_tokens response_format store service_tier"),
        (
            "base_url = 'https://a.openai.azure.com/openai/v1'",
            "max_completion_tokens response_format service_tier",
        ),
        (
            "base_url = 'http://h/openai/deployments/d?api-version=2024-10-21'",
            "max_completion_tokens response_format",
        ),
        (
            "base_url = 'http://h/openai/deployments/d?api-version=2025-12-01'",
            "max_completion_tokens response_format service_tier",
        ),
        (
            "base_url = 'http://h'\nservice_tier = 'default'",
            "max_tokens response_format service_tier",
        ),
        ("base_url = 'https://openrouter.ai/api/v1'", "max_tokens response_format provider"),
        ("base_url = 'http://h:11434/v1'", "max_tokens response_format"),
        ("base_url = 'http://h'\nstructured_output = 'none'", "max_tokens"),
        (
            "base_url = 'http://h'\noutput_cap_field = 'max_completion_tokens'\ntemperature = 0\n\
             parameters = { seed = 1 }",
            "max_completion_tokens response_format seed temperature",
        ),
        ("api = 'anthropic'", "max_tokens system output_config service_tier"),
        ("api = 'anthropic'\nstructured_output = 'none'", "max_tokens system service_tier"),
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
        judge(settings).unwrap().price.expected(&usage, at.parse().unwrap()).nanos()
    };
    let now = "2026-12-25T00:00:00Z";
    let next_year = "2027-01-02T00:00:00Z";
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
    for settings in ["base_url = 'http://h/v1'", "api = 'anthropic'\nmodel = 'claude-sonnet-99'"] {
        assert!(judge(settings).err().unwrap().contains("no price is known"), "{settings}");
    }
}

#[test]
fn a_resold_model_has_its_makers_price_only_on_request() {
    for (base_url, model, is_priced) in [
        ("http://litellm:4000", "gpt-4.1", true),
        ("http://10.0.0.5", "claude-haiku-5-5", true),
        ("http://gateway.ml.svc.cluster.local", "gpt-4.1", true),
        ("https://api.deepseek.com", "deepseek-chat", true),
        ("http://litellm:4000", "deepseek-chat", false),
        ("https://api.reseller.example/v1", "gpt-4.1", false),
        ("http://8.8.8.8", "gpt-4.1", false),
        ("https://acme.openai.azure.com/openai/v1", "deepseek-chat", false),
    ] {
        let settings = format!("base_url = '{base_url}'\nmodel = '{model}'");
        let Err(refusal) = judge(&settings) else {
            assert!(is_priced, "{settings}");
            continue;
        };
        assert!(!is_priced, "{refusal}");
        let asked = refusal.split('`').find(|part| part.starts_with("priced_as")).unwrap();
        assert!(judge(&format!("{settings}\n{asked}")).is_ok(), "{asked}");
    }
}

#[test]
fn a_price_for_one_token_or_a_thousand_is_refused() {
    for (model, rates, wrong) in [
        ("m", "input = 0.000002, output = 8", Some("input")),
        ("m", "input = 2, output = 0.0006", Some("output")),
        ("m", "input = 2, output = 8, cache_read = 0.0000005", Some("cache_read")),
        ("m", "input = 2, output = 8, cache_write = 0.0000025", Some("cache_write")),
        ("gpt-4.1", "input = 0.002, output = 0.008", Some("input")),
        ("gpt-4.1", "input = 0, output = 0", None),
        ("gpt-4.1", "input = 0.5, output = 2, cache_read = 0.01", None),
        ("m", "input = 0.003, output = 0", None),
    ] {
        let refusal = judge(&format!("model = '{model}'\nusd_per_million = {{ {rates} }}")).err();
        assert_eq!(refusal.is_some(), wrong.is_some(), "{rates}: {refusal:?}");
        assert!(refusal.unwrap_or_default().contains(wrong.unwrap_or_default()), "{rates}");
    }
}

#[test]
fn a_call_settles_at_what_its_reply_says() {
    let listed = "model = 'gpt-4.1'";
    let asked = "model = 'gpt-4.1'\nservice_tier = 'priority'";
    let own = "usd_per_million = { input = 2, output = 8 }";
    let haiku = "api = 'anthropic'\nmodel = 'claude-haiku-4-5'";
    let byok = json!({"cost": 0.0001, "is_byok": true, "cost_details": {"upstream_inference_cost": 0.002}});
    for (settings, reply, micros, halts) in [
        (listed, json!({"service_tier": "default"}), 520, false),
        (listed, json!({"service_tier": "priority"}), 910, true),
        (listed, json!({"service_tier": "ultra"}), 1560, true),
        (asked, json!({"service_tier": "priority"}), 910, false),
        (asked, json!({"service_tier": "default"}), 520, false),
        (own, json!({"service_tier": "flex"}), 520, false),
        (own, json!({"service_tier": "priority"}), 1560, true),
        (own, json!({"usage": {"cost": 0.0009}}), 900, false),
        (own, json!({"usage": {"cost": 0}}), 520, false),
        (own, json!({"usage": {"cost": -1}}), 520, false),
        (own, json!({"usage": {"cost": {"total_cost": 0.005}}}), 5000, false),
        (own, json!({"usage": byok}), 2100, false),
        (haiku, json!({"usage": {"service_tier": "standard", "inference_geo": "us"}}), 330, false),
        (haiku, json!({"usage": {"speed": "fast"}}), 900, true),
    ] {
        let usage = Usage { input_tokens: 100, output_tokens: 40, ..Usage::default() };
        let Billed::Reported(bill) = Billed::of_reply(&reply, Some(usage)) else { panic!() };
        let judge = judge(settings).unwrap();
        let cost = judge.cost(&bill, "2026-12-25T00:00:00Z".parse().unwrap()).usd.nanos();
        assert_eq!((cost, judge.unasked_tier(&bill).is_some()), (micros * 1000, halts), "{reply}");
    }
}

#[test]
fn holds_allow_for_the_tier_and_the_cache_that_are_asked_for() {
    let rate = |settings: &str| {
        let judge = judge(settings).unwrap();
        let mut request = request(&judge, "");
        request.most.output_tokens = 0;
        let held = judge.worst_case(&request, "2026-12-25T00:00:00Z".parse().unwrap());
        held.usd.nanos() / request.most.input_tokens
    };
    let haiku = "api = 'anthropic'\nmodel = 'claude-haiku-4-5'\n";
    assert_eq!(rate("model = 'gpt-4.1'\nservice_tier = 'priority'"), 3500);
    assert_eq!(rate(haiku), 1250);
    assert_eq!(rate(&format!("{haiku}parameters.cache_control.ttl = '1h'")), 2000);
}

#[test]
fn openrouter_is_told_the_prices_that_the_hold_assumes() {
    let settings = "base_url = 'https://openrouter.ai/api/v1'\n\
                    usd_per_million = { input = 0.15, output = 0.6 }";
    let body: Value =
        serde_json::from_slice(&request(&judge(settings).unwrap(), "u").body).unwrap();
    let max_price = json!({"prompt": 0.15, "completion": 0.6});
    assert_eq!(body["provider"], json!({"require_parameters": true, "max_price": max_price}));
}

#[test]
fn effort_joins_the_format_and_cache_options_change_no_identity() {
    let effort = body("api = 'anthropic'\nparameters.output_config.effort = 'low'");
    assert_eq!(effort["output_config"]["effort"], "low");
    assert_eq!(effort["output_config"]["format"]["type"], "json_schema");
    assert_eq!(effort["service_tier"], "standard_only");

    let hour = "api = 'anthropic'\nparameters.cache_control = { type = 'ephemeral', ttl = '1h' }";
    assert_eq!(body(hour)["cache_control"]["ttl"], "1h");
    let on_system = body(&format!("{hour}\nprompt_cache = true"));
    assert_eq!(on_system["system"][0]["cache_control"]["ttl"], "1h");
    assert_eq!(on_system.get("cache_control"), None);
    let identity = |settings: &str| judge(&format!("{FREE}{settings}")).unwrap().identity();
    assert_eq!(identity("parameters.prompt_cache_key = 'k'"), identity(""));
    assert_ne!(identity("parameters.output_config.effort = 'low'"), identity(""));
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
    assert_eq!(reply("max_tokens"), Err(Fault::cut_off(Some("output_config.effort"))));
    assert!(matches!(reply("refusal"), Err(Fault::Refused(_))));
    assert!(matches!(reply("schema_enforcement_failed"), Err(Fault::Malformed(_))));
}

#[test]
fn a_lost_calls_worst_case_falls_to_what_the_judge_counted() {
    let lowered = |settings: &str, input_tokens| {
        let judge =
            judge(&format!("usd_per_million = {{ input = 1, output = 5 }}\n{settings}")).unwrap();
        let bill = Bill { usage: Usage { input_tokens, ..Usage::default() }, ..Bill::default() };
        let request = request(&judge, &"word ".repeat(1000));
        let lowered = judge.worst_case_after(&request, &bill, Timestamp::now())?;
        Some(lowered.tokens - request.most.output_tokens)
    };
    assert_eq!(lowered("base_url = 'http://h'", 1000), Some(1100));
    assert_eq!(lowered("base_url = 'http://h'", 100_000), None);
    assert_eq!(lowered("base_url = 'https://openrouter.ai/api/v1'", 1000), None);
}

/// Any reply gives a fault or a score on the scale, and a bill that can be priced.
#[test]
fn fuzzing_replies() {
    let file = |bytes: Vec<u8>| serde_json::from_slice::<Value>(&bytes).unwrap()["body"].take();
    let mut bodies =
        Vec::from_iter(juror_tests::corpus("replies", &["json"]).into_iter().map(file));
    let verdict = r#"{"reason": "Fine.", "score": 0.5}"#;
    for text in [verdict, &format!("<think>Hm.</think>\n```json\n{verdict}\n```")].repeat(10) {
        let tokens =
            text.split_inclusive(' ').map(|token| json!({"token": token, "logprob": -0.1}));
        bodies.push(json!({
            "model": "m", "service_tier": "default", "stop_reason": "end_turn",
            "choices": [{"finish_reason": "stop", "message": {"content": text}, "logprobs": {"content": Vec::from_iter(tokens)}}],
            "content": [{"type": "text", "text": text}],
            "usage": {
                "prompt_tokens": 90, "completion_tokens": 9, "total_tokens": 99, "input_tokens": 90, "output_tokens": 9,
                "cache_read_input_tokens": 1, "cache_creation_input_tokens": 1, "cost": 0.1,
                "prompt_tokens_details": {"cached_tokens": 1}, "completion_tokens_details": {"reasoning_tokens": 1},
            },
        }));
    }
    let judges = ["model = 'gpt-4.1'", "api = 'anthropic'\nmodel = 'claude-haiku-4-5'"];
    let judges = judges.map(|settings| judge(settings).unwrap());
    let mut requests = judges.each_ref().map(|judge| request(judge, "Hello."));
    requests[0].options.with_confidence = true;
    let bodies = Vec::from_iter(bodies.iter().map(|body| body.to_string().into_bytes()));
    juror_tests::fuzz(&bodies, |body, random| {
        let at = random.usize(..2);
        let status = random.choice([200, 200, 200, 200, 400, 403, 429, 500]).unwrap();
        let body = String::from_utf8_lossy(body).into_owned();
        let response = endpoint::Response { status, retry_after: None, body, oversized: false };
        let reply = judges[at].reply(&requests[at], &response);
        assert!(
            reply.confidence.is_none_or(|sure| (0.0..=1.0).contains(&sure)),
            "{:?}",
            reply.confidence
        );
        if let Billed::Reported(bill) = &reply.billed {
            assert!(judges[at].cost(bill, Timestamp::now()).usd > Usd::ZERO, "{bill:?}");
            judges[at].worst_case_after(&requests[at], bill, Timestamp::now());
        }
        let schema = requests[at].verdict.as_ref().unwrap();
        if let Some((answer, _)) = reply.text.ok().and_then(|text| schema.read_answer(&text).ok()) {
            let score = serde_json::to_value(answer).unwrap()["score"].as_f64().unwrap();
            assert!(status == 200 && (0.0..=1.0).contains(&score), "{status}, {score}");
        }
    });
}
