//! What to do about a check that failed. Servers and drivers give their causes only as words, so each
//! table has the words, in small letters, and the first that a message has decides.

pub(super) type Fixes = &'static [(&'static [&'static str], &'static str)];

/// Every message has it.
const OTHERWISE: &[&str] = &[""];
const CERTIFICATE: (&[&str], &str) = (
    &["certificate", "unknownissuer"],
    "Its certificate is not trusted here. Check the host's name, or add its authority with SSL_CERT_FILE.",
);
const NO_HOST: (&[&str], &str) = (
    &["failed to lookup", "name or service not known", "name resolution"],
    "Its host's name is not known here. Check how it is spelt.",
);

pub(super) const CONFIG: Fixes = &[
    (&["no such file"], "Correct --config, or write a config with `juror init`."),
    (&["permission denied"], "Let this user read the file."),
    (&["juror_"], "Correct that environment variable. It overrides the file."),
    (OTHERWISE, "Mend that place in the file. schemas/config.json describes every key."),
];

pub(super) const STORE: Fixes = &[
    (&["a newer juror"], "Upgrade this Juror."),
    (&["another program", "its encoding"], "Create a database for Juror alone, in UTF8."),
    (&["must grant", "permission denied for"], "The store is up. Grant that right to its user."),
    (
        &["authentication failed", "role \"", "no such user", "pg_hba"],
        "The store is up, and refuses the login. Correct the user or the password in `store` or JUROR_STORE.",
    ),
    (
        &["does not exist", "no such database"],
        "The store is up, and has no such database. Create it, or correct its name.",
    ),
    (
        &["certificate"],
        "Its certificate is not trusted here. Check the host's name and `sslrootcert`.",
    ),
    (&["tls", "ssl"], "The server and `sslmode` disagree about TLS."),
    NO_HOST,
    (
        &["not a database", "malformed"],
        "That file is no store, or is damaged. Name another, or restore it.",
    ),
    (&["locked"], "Another program holds the file. End it."),
    (
        &["postgres://"],
        "Nothing answers there. Start PostgreSQL, or correct the host and the port.",
    ),
    (
        OTHERWISE,
        "Let this user write to that file and its folder, or correct `store` or JUROR_STORE.",
    ),
];

pub(super) const RUBRICS: Fixes = &[
    (
        &["[[budgets]]"],
        "Add a budget, with `name`, `usd` and `per`. No judge is called without one.",
    ),
    (&["needs a model"], "Add that judge to the config, or name another in the rubric."),
    (
        &["there is no rubric"],
        "Correct the name in `[[rules]]` or `[[sinks]]`, or add the rubric's file.",
    ),
    (OTHERWISE, "Mend the file. `juror rubric check` checks them all."),
];

pub(super) const BROKER: Fixes = &[
    (
        &["not_allowed"],
        "RabbitMQ is up. It has no such virtual host, or the user may not use it; `/` is written %2f.",
    ),
    (
        &["access_refused"],
        "RabbitMQ is up, and refuses the login. Correct the user or the password in `broker` or JUROR_BROKER.",
    ),
    CERTIFICATE,
    (&["corrupt message"], "That port has no TLS. Write amqp://, or give the port that has it."),
    NO_HOST,
    (
        OTHERWISE,
        "Nothing answers there. Start RabbitMQ, or correct `broker` or JUROR_BROKER. Only `work`, `serve` and `submit` need it.",
    ),
];

pub(super) const PRICE: Fixes = &[
    (&["header"], "Correct that header."),
    (OTHERWISE, "Correct `model`, or set `usd_per_million`."),
];

pub(super) const SINK: Fixes = &[(
    OTHERWISE,
    "Set that variable here and for the workers. `juror status` says whether the sink takes what they send.",
)];

pub(super) const JUDGE: Fixes = &[
    (&["is halted"], "Correct that setting, and resume the judge."),
    (
        &["is paused by"],
        "A person has paused it, and `juror audit` says why. `juror judge resume` ends that.",
    ),
    (&["no budget covers", "[[budgets]]"], "Add a budget that covers this judge."),
    (
        &["the budget `"],
        "No call was made. `juror budget` shows what is spent, and `juror budget set` raises a cap.",
    ),
    (&["`api_key_command`"], "Run that command by hand. It must print the key, and nothing else."),
    (
        &["to its api key", "is not set", "its key holds"],
        "No call was made. Set that variable here and for the workers.",
    ),
    (
        &["quota", "credit", "billing", "http 402", "usage limits"],
        "The provider wants payment. Add credit, or raise the account's limit.",
    ),
    (
        &["http 401", "api key"],
        "The provider refuses the key. Check that it is current, and is for this provider.",
    ),
    (&["http 403"], "The key may not use this model, or not from here. Check its rights."),
    (
        &["http 404", "http 405", "http 410", "a redirect", "not a reply of this api"],
        "The provider has no such model or route. Check `model`, `api` and `base_url`.",
    ),
    (
        &["429"],
        "The provider is limiting the rate. Try again, and set `requests_per_minute` to the account's limit.",
    ),
    (&["http 5"], "The provider is failing, and the settings may well be right. Try again later."),
    CERTIFICATE,
    NO_HOST,
    (
        &["cannot connect", "connection broke"],
        "Nothing answers there. Start the server, or correct `base_url`.",
    ),
    (
        &["no reply within"],
        "The server is slow or stuck. Raise `timeout_seconds`, or use a smaller model.",
    ),
    (
        &["reports no usage"],
        "Turn on the server's count of tokens, or expect budgets to run out early.",
    ),
    (&["http 4"], "The provider refuses the request. Change the setting that it names."),
    (&["the store"], "The store failed, and the judge may well be right. Mend the store first."),
    (
        OTHERWISE,
        "It answers, and not with a verdict. Try another `structured_output`, or a stronger model.",
    ),
];

pub(super) fn choose(fixes: Fixes, message: &str) -> Option<&'static str> {
    let message = message.to_lowercase();
    let fits = |words: &[&str]| words.iter().any(|words| message.contains(words));
    fixes.iter().find(|(words, _)| fits(words)).map(|(_, fix)| *fix)
}
