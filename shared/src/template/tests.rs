use serde_json::json;

use super::*;
use crate::job::tests::job;

fn render(template: &str, fields: serde_json::Value) -> Result<String, String> {
    Ok(Templates::compile("", template)?.render(&job(fields), None)?.user)
}

#[test]
fn sample_text_is_neither_escaped_nor_expanded() {
    let text = "<b>& {{ x }} {% raw %} \"q\" \0 \u{202e}😀\n";
    assert_eq!(render("[{{ output }}]", json!({"output": text})).unwrap(), format!("[{text}]"));
}

#[test]
fn nested_values_render_as_json_in_their_own_order() {
    let fields = json!({"output": {"z": [true, null, 1.5], "a": "<b>&'"}});
    for template in [
        "{{ output }}",
        "{{ output | tojson }}",
        "{{ output | string }}",
        "{{ output | trim }}",
        "{{ '' ~ output }}",
        "{{ [output] | join }}",
    ] {
        let rendered = render(template, fields.clone()).unwrap();
        assert_eq!(rendered, r#"{"z":[true,null,1.5],"a":"<b>&'"}"#);
    }
}

#[test]
fn a_missing_field_is_an_error_however_it_is_used() {
    for template in [
        "{{ input }}",
        "{{ input | fence }}",
        "{{ input | tojson }}",
        "{{ input | upper }}",
        "{{ input.text }}",
        "{{ input | join }}",
        "{% if input %}{% endif %}",
        "{{ input[:5] }}",
        "{{ input[:5] | fence }}",
        "{{ [input] }}",
        "{{ {'a': input} }}",
        "{{ 'a' ~ input }}",
        "{% for turn in input %}{% endfor %}",
    ] {
        let error = render(template, json!({"output": "", "input": null})).unwrap_err();
        assert!(error.contains("the job has no `input`"), "{template}: {error}");
    }
    for template in ["{{ output.text }}", "{{ output.text[:5] }}"] {
        assert!(render(template, json!({"output": {}})).unwrap_err().contains(template));
    }
    assert!(
        render("{{ output | map(attribute='text') | join }}", json!({"output": [{}]})).is_err()
    );
}

#[test]
fn nested_values_can_be_walked() {
    let turns = json!({"output": [{"role": "user", "content": [{"ok": true}]}, {"role": "bot"}]});
    let template = "{% for key, value in output[0] | items %}{{ key }}={{ value | trim }} {% endfor %}\
                    {% for turn in output %}{{ turn | trim | length }} {% endfor %}{{ output[-1].role }}";
    assert_eq!(render(template, turns).unwrap(), r#"role=user content=[{"ok":true}] 39 14 bot"#);
}

#[test]
fn an_optional_field_can_be_asked_for() {
    let template = "{% if input is defined %}x{% endif %}{{ input | default('none') }}{{ 'y' if input is defined }}";
    assert_eq!(render(template, json!({"output": ""})).unwrap(), "none");
}

#[test]
fn a_sample_cannot_close_its_own_fence() {
    let fenced = |text: &str| render("{{ output | fence }}", json!({"output": text})).unwrap();
    let first = fenced("hello");
    let second = fenced(&first);
    assert_eq!(second.matches(second.lines().last().unwrap()).count(), 1);
    assert!(second.contains(&first));
}

#[test]
fn the_fence_depends_only_on_what_is_rendered_and_works_in_macros() {
    let template = "{{ output | fence('reply') }}";
    let plain = render(template, json!({"output": "a"})).unwrap();
    // Later releases must render a published version in the same way, so this exact text is pinned.
    assert_eq!(plain, "<reply-9cc5e86ca3235dc6>\na\n</reply-9cc5e86ca3235dc6>");
    assert_eq!(plain, render(template, json!({"output": "a", "id": "x", "n": 1})).unwrap());
    let in_macro = "{% macro m(x) %}{{ x | fence('reply') }}{% endmacro %}{{ m(output) }}";
    assert_eq!(plain, render(in_macro, json!({"output": "a"})).unwrap());
}

#[test]
fn work_and_size_are_bounded() {
    let spin =
        "{{ output }}{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    assert!(render(spin, json!({"output": ""})).unwrap_err().contains("1000000 steps"));
    let flood = "{% for a in range(9999) %}{{ output }}{% endfor %}";
    let error = render(flood, json!({"output": "x".repeat(1 << 20)})).unwrap_err();
    assert!(error.contains("8 MiB"), "{error}");
}

#[test]
fn a_field_reaches_the_template_however_it_is_named() {
    for template in [
        "{{ output[:2] }}",
        "{% set output = output | trim %}{{ output[:2] }}",
        "{% for c in output[:2] %}{{ c }}{% endfor %}",
        "{{ output.strip()[:2] }}",
        "{{ output | truncate(length=2, end='', leeway=0, killwords=true) }}",
    ] {
        assert_eq!(render(template, json!({"output": "good"})).unwrap(), "go", "{template}");
        assert!(Templates::compile("", template).unwrap().try_out().is_ok());
    }
}

#[test]
fn only_the_field_at_fault_is_named() {
    let error =
        render("{% if input is defined %}{% endif %}{{ expected | fence }}", json!({"output": ""}));
    let error = error.unwrap_err();
    assert!(error.contains("the job has no `expected`") && !error.contains("input"), "{error}");
}

#[test]
fn a_template_that_can_never_render_is_refused_at_once() {
    for (template, cause) in [
        ("{{ output | shorten }}", "unknown filter"),
        ("{% for turn in input %}{{ turn.text | shorten }}{% endfor %}", "unknown filter"),
        ("{% if input is defined %}{% else %}{{ 1 | shorten }}{% endif %}", "unknown filter"),
        ("{output} {{ range(2) | length }}", "nothing of the job"),
    ] {
        assert!(
            Templates::compile("", template).unwrap().try_out().unwrap_err().contains(cause),
            "{template}"
        );
    }
}

#[test]
fn nothing_multiplies_sizes_past_the_limit() {
    let fields = json!({
        "output": "x".repeat(200_000),
        "context": vec![json!({}); 500],
        "nested": {"text": "x".repeat(200_000)},
        "braces": "{0}".repeat(500),
        "percents": "%(a)s".repeat(500),
        "wide": "{:>99999999}",
    });
    let uses = [
        "LIST",
        "LIST | join",
        "LIST | string",
        "LIST | tojson(indent=2)",
        "LIST | fence",
        "LIST | trim",
        "LIST | upper",
        "LIST | lower",
        "LIST | title",
        "LIST | capitalize",
        "LIST | safe",
        "LIST | e",
        "LIST | escape",
        "LIST | pprint",
        "LIST | indent",
        "LIST | replace('a', 'b')",
        "'a' | replace('a', LIST)",
        "'%s' | format(LIST)",
        "[LIST] | map('trim') | first",
        "LIST | sum(start='')",
        "LIST | sort",
        "'' ~ LIST",
        "'a' ~ 'b' ~ (LIST ~ '') ~ 'c'",
        "'{}'.format(LIST)",
        "''.join(LIST)",
        "''.join([LIST])",
        "LIST is startingwith('a')",
        "LIST is endingwith('a')",
    ];
    let lists = ["([output] * 500)", "(context | map(attribute='a', default=nested))"];
    let listed = uses.iter().flat_map(|used| lists.map(|list| used.replace("LIST", list)));
    let others = [
        "context | join(output)",
        "'' ~ [output] * 500",
        "braces.format(output)",
        "braces.format(nested)",
        "wide.format(1)",
        "percents | format({'a': output})",
        "percents | format(a=output)",
        "(output * 30) | split('x')",
        "(output * 30).split('x')",
        "('\n' * 6000000) | lines",
        "('\n' * 6000000).splitlines()",
    ];
    for expression in listed.chain(others.map(str::to_owned)) {
        let error = render(&format!("{{{{ {expression} }}}}"), fields.clone()).unwrap_err();
        assert!(error.contains("limit of 32 MiB"), "{expression}: {error}");
    }
    // The engine's own limits refuse these templates before their text is built.
    for template in [
        "{{ output | replace('x', output) }}",
        "{{ output.replace('x', output) }}",
        "{{ output.join(context) }}",
        "{{ output * 400 }}",
        "{{ ('\n' * 9999) | indent(99999) }}",
        "{{ '%99999999s' | format('') }}",
        "{{ context | batch(99999999, output) | length }}",
        "{% set all %}{% for _ in context %}{{ output }}{% endfor %}{% endset %}",
        "{% macro m() %}{% for _ in context %}{{ nested }}{% endfor %}{% endmacro %}{{ m()[:1] }}",
        "{% set n = namespace(s=output) %}{% for _ in context %}{% set n.s = n.s ~ n.s %}{% endfor %}",
    ] {
        let error = render(template, fields.clone()).unwrap_err();
        assert!(error.contains("limit of"), "{template}: {error}");
    }
    let doubling = "{% set n = namespace(l=[]) %}{% for _ in range(60) %}{% set n.l = [n.l, n.l] %}\
                    {% endfor %}{{ n.l }}";
    assert!(render(doubling, fields).unwrap_err().contains("limit of 32 MiB"));
}

#[test]
fn what_is_guarded_gives_what_it_gave() {
    for (template, expected) in [
        ("{{ 'é~' ~ output ~ 2 * 3 ~ (1 ~ [n ~ 'x'])|upper ~ -n }}", "é~a b61['7X']-7"),
        ("{{ 'a' ~ 'b' ~ n }} ~ {{ n ~\n n if n is odd else 0 }}", "ab7 ~ 77"),
        ("{{ (n ~ n) | int + 1 }}{{ n is odd ~ n }}{{ {'k' ~ n: n ~ ''}.k7 }}", "78True77"),
        (
            "{% macro m(a='x' ~ n) %}{{ a ~ output[:n ~ '' | length and 1] }}{% endmacro %}{{ m() }}",
            "x7a",
        ),
        ("{{ output | replace(' ', '-', count=1) | indent(width=2, first=true) }}", "  a-b"),
        (
            "{{ '%s=%03d' | format(output, n) }} {{ '{}:{:>3}'.format(output, n) }}",
            "a b=007 a b:  7",
        ),
        ("{{ output.split() | sort(reverse=true) | join('+') }} {{ [n, n] | sum }}", "b+a 14"),
        ("{{ output is startingwith('a') }} {{ output | split(' ') | last | title }}", "true B"),
    ] {
        assert_eq!(render(template, json!({"output": "a b", "n": 7})).unwrap(), expected);
    }
    let error = render("\n{{ 'a' ~ output.text }}", json!({"output": {}})).unwrap_err();
    assert!(error.contains("line 2") && error.contains("`{{ 'a' ~ output.text }}`"), "{error}");
}
