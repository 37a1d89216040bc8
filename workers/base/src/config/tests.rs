use super::*;

const JUDGE: &str = "[judges.default]\nmodel = 'm'\n";
const BUDGET: &str = "[[budgets]]\nname = 'daily'\nper = 'day'\n";
const SINK: &str = "[[sinks]]\nname = 'hook'\nurl = 'https://host/s3cret'\n";

fn parse(text: &str) -> Result<Config, String> {
    Config::parse(text, Path::new("etc/juror.toml"), |_| None)
}

#[test]
fn mistakes_name_their_place_and_never_a_secret() {
    for (text, cause) in [
        ("\nconcurency = 3".to_owned(), "etc/juror.toml: line 2: unknown field `concurency`"),
        ("concurrency = 0".to_owned(), "`concurrency`: use 1 to 2000"),
        ("broker = amqp://me:s3cret@host".to_owned(), "line 1"),
        ("broker = 'http://me:s3cret@host'".to_owned(), "`broker`: write `amqp://"),
        ("store = 'mysql://me:s3cret@host'".to_owned(), "`store`: write `sqlite://PATH`"),
        ("store = 'postgres://me:12/s3cret@host/db'".to_owned(), "percent-encoded"),
        ("store = 'postgres://me:12#s3cret@host/db'".to_owned(), "percent-encoded"),
        ("store = 'postgres://me:12?s3cret@host/db'".to_owned(), "a parameter other than"),
        ("store = 'postgres://host/db?pasword=s3cret'".to_owned(), "a parameter other than"),
        ("store = 'postgres://me:s3cret@host/db?sslmode=on'".to_owned(), "verify-full"),
        ("broker = 'amqp://me:12/s3cret@host'".to_owned(), "percent-encoded"),
        ("broker = 'amqp://a amqp:/me:s3cret@b'".to_owned(), "percent-encoded"),
        ("broker = ' '".to_owned(), "`broker`: write `amqp://"),
        ("store = 'sqlite://:memory:'".to_owned(), "the path of a file"),
        ("namespace = 'a b'".to_owned(), "`namespace`"),
        (format!("{JUDGE}api_key_env = 'sk-s3cret'"), "not the key itself"),
        (format!("{JUDGE}base_url = 'https://me:s3cret@host'"), "no credentials"),
        (format!("{JUDGE}base_url = 'localhost:8080'"), "must start with http://"),
        (format!("{JUDGE}parameters = {{ n = 5 }}"), "`judges.default`: `parameters.n`"),
        (format!("{JUDGE}usd_per_million = {{ input = 1 }}"), "missing field `output`"),
        (format!("{SINK}kind = 'phoenix'\non = ['alarms']"), "`hook`: only `webhook` and `slack`"),
        (format!("{SINK}kind = 'webhook'\nmax_score = 0"), "add \"results\" to `on`"),
        (format!("{SINK}kind = 'webhook'\nsecret_env = 'whsec_s3cret'"), "hold no secret"),
        (format!("{SINK}kind = 'slack'\n{SINK}kind = 'otlp'"), "two are named `hook`"),
        ("[alarms]\ndrift_samples = 3".to_owned(), "`alarms`: `drift_samples`"),
        (BUDGET.to_owned(), "`daily` caps nothing"),
        (format!("{BUDGET}usd = -1"), "line 4: -1 is not an amount"),
        (format!("{BUDGET}usd = nan"), "not an amount"),
        (format!("{BUDGET}usd = 1\n{BUDGET}usd = 2"), "two are named `daily`"),
        (format!("{BUDGET}usd = 1\njudge = 'typo'"), "`typo`, which is not configured"),
    ] {
        let error = parse(&text).err().expect(&text);
        assert!(error.contains(cause) && !error.contains("s3cret"), "{error} should say {cause}");
    }
}

#[test]
fn paths_start_from_the_config_so_that_the_working_folder_cannot_reset_a_cap() {
    let default = parse("").unwrap();
    assert_eq!(
        (default.store.to_string(), default.store_is_named),
        ("etc/.juror/juror.db".into(), false)
    );
    assert_eq!(default.rubrics, Path::new("etc/rubrics"));
    assert_eq!(parse("store = 'sqlite://a.db'").unwrap().store.to_string(), "etc/a.db");
    assert_eq!(parse("store = 'sqlite:///a.db'").unwrap().store.to_string(), "/a.db");
}

#[test]
fn the_environment_overrides_the_file() {
    let environment = |name: &str| match name {
        "JUROR_STORE" => Some("sqlite://b.db".to_owned()),
        "JUROR_BROKER" => Some("amqp://mq/".to_owned()),
        "JUROR_PRICES_URL" => Some("off".to_owned()),
        _ => Some("0.0.0.0:1".to_owned()),
    };
    let config = Config::parse("store = 'sqlite://a.db'", Path::new("etc/x"), environment).unwrap();
    assert_eq!(config.store.to_string(), "b.db");
    assert_eq!(
        (&*config.broker.nodes[0].authority.host, &*config.broker.nodes[0].vhost),
        ("mq", "/")
    );
    assert_eq!(config.listen.unwrap().to_string(), "0.0.0.0:1");
    assert!(config.prices.source.is_none());
}
