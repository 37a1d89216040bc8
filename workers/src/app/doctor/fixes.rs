//! Says what to do about a check that failed.
//!
//! Juror's own errors are told apart by their [`ErrorCause`]. Drivers, the operating system and
//! providers give their causes only as text, so their words are searched for. In each function,
//! the first arm that matches decides.

use juror_base::model::{Error, ErrorCause};

/// Chooses the advice for one check's error.
pub(super) type Fixes = fn(&Error) -> &'static str;

/// What the TLS library says of a certificate that it does not trust.
const UNTRUSTED: &[&str] = &["certificate", "unknownissuer"];
const TRUST_IT: &str = "Its certificate is not trusted here. Check the host's name, or add its authority with SSL_CERT_FILE.";
/// What the resolver says of an unknown host.
const NO_HOST: &[&str] = &["failed to lookup", "name or service not known", "name resolution"];
const CORRECT_THE_HOST: &str = "Its host's name is not known here. Check how it is spelt.";

pub(super) const STALE_PRICES: &str = "Prices may have risen since. Let Juror reach `prices.url` or a mirror of it, upgrade Juror, or set `usd_per_million`.";

/// Whether the error's message has any of these `words`, which must be in lower case.
fn says(error: &Error, words: &[&str]) -> bool {
    let message = error.to_string().to_lowercase();
    words.iter().any(|words| message.contains(words))
}

pub(super) fn config(error: &Error) -> &'static str {
    if says(error, &["no such file"]) {
        "Correct --config, or write a config with `juror init`."
    } else if says(error, &["permission denied"]) {
        "Let this user read the file."
    } else if says(error, &["juror_"]) {
        // The parser's errors are text that names the setting, and this prefix marks a variable.
        "Correct that environment variable. It overrides the file."
    } else {
        "Mend that place in the file. schemas/config.json describes every key."
    }
}

pub(super) fn store(error: &Error) -> &'static str {
    const GRANT: &str = "The store is up. Grant that right to its user.";
    match error.cause() {
        Some(ErrorCause::NewerStore) => "Upgrade this Juror.",
        Some(ErrorCause::UnfitDatabase) => "Create a database for Juror alone, in UTF8.",
        Some(ErrorCause::MissingRight) => GRANT,
        _ if says(error, &["permission denied for"]) => GRANT,
        _ if says(error, &["authentication failed", "role \"", "no such user", "pg_hba"]) => {
            "The store is up, and refuses the login. Correct the user or the password in `store` or JUROR_STORE."
        }
        _ if says(error, &["does not exist", "no such database"]) => {
            "The store is up, and has no such database. Create it, or correct its name."
        }
        _ if says(error, &["certificate"]) => {
            "Its certificate is not trusted here. Check the host's name and `sslrootcert`."
        }
        _ if says(error, &["tls", "ssl"]) => "The server and `sslmode` disagree about TLS.",
        _ if says(error, NO_HOST) => CORRECT_THE_HOST,
        _ if says(error, &["not a database", "malformed"]) => {
            "That file is no store, or is damaged. Name another, or restore it."
        }
        _ if says(error, &["locked"]) => "Another program holds the file. End it.",
        Some(ErrorCause::PostgresUnreachable) => {
            "Nothing answers there. Start PostgreSQL, or correct the host and the port."
        }
        _ => "Let this user write to that file and its folder, or correct `store` or JUROR_STORE.",
    }
}

pub(super) fn rubrics(error: &Error) -> &'static str {
    match error.cause() {
        Some(ErrorCause::NoBudget) => {
            "Add a budget, with `name`, `usd` and `per`. No judge is called without one."
        }
        Some(ErrorCause::UnknownJudge) => {
            "Add that judge to the config, or name another in the rubric."
        }
        Some(ErrorCause::UnknownRubric) => {
            "Correct the name in `[[rules]]` or `[[sinks]]`, or add the rubric's file."
        }
        _ => "Mend the file. `juror rubric check` checks them all.",
    }
}

pub(super) fn broker(error: &Error) -> &'static str {
    if says(error, &["not_allowed"]) {
        "RabbitMQ is up. It has no such virtual host, or the user may not use it; `/` is written %2f."
    } else if says(error, &["access_refused"]) {
        "RabbitMQ is up, and refuses the login. Correct the user or the password in `broker` or JUROR_BROKER."
    } else if says(error, UNTRUSTED) {
        TRUST_IT
    } else if says(error, &["corrupt message"]) {
        "That port has no TLS. Write amqp://, or give the port that has it."
    } else if says(error, NO_HOST) {
        CORRECT_THE_HOST
    } else {
        "Nothing answers there. Start RabbitMQ, or correct `broker` or JUROR_BROKER. Only `work`, `serve` and `submit` need it."
    }
}

pub(super) fn price(error: &Error) -> &'static str {
    match error.cause() {
        Some(ErrorCause::BadHeader) => "Correct that header.",
        _ => "Correct `model`, or set `usd_per_million`.",
    }
}

pub(super) fn batches(error: &Error) -> &'static str {
    match error.cause() {
        Some(ErrorCause::HttpStatus(200..300 | 404 | 405)) => {
            "Remove `batch`, or point `base_url` at a server that has batches."
        }
        Some(ErrorCause::HttpStatus(401 | 403)) => "The key may not use batches. Check its rights.",
        _ => "No batch can run while this lasts. Mend the judge's own check first.",
    }
}

pub(super) fn sink(_: &Error) -> &'static str {
    "Set that variable here and for the workers. `juror status` says whether the sink takes what they send."
}

pub(super) fn judge(error: &Error) -> &'static str {
    match error.cause() {
        Some(ErrorCause::JudgeHalted) => "Correct that setting, and resume the judge.",
        Some(ErrorCause::JudgePaused) => {
            "A person has paused it, and `juror audit` says why. `juror judge resume` ends that."
        }
        Some(ErrorCause::BudgetExhausted) => {
            "No call was made. `juror budget` shows what is spent, and `juror budget set` raises a cap."
        }
        Some(ErrorCause::KeyCommandFailed) => {
            "Run that command by hand. It must print the key, and nothing else."
        }
        Some(ErrorCause::MissingKey) => {
            "No call was made. Set that variable here and for the workers."
        }
        Some(ErrorCause::HttpStatus(status)) => of_a_reply(status, error),
        Some(ErrorCause::WrongApi) => NO_SUCH_ROUTE,
        Some(ErrorCause::NoConnection) if says(error, UNTRUSTED) => TRUST_IT,
        Some(ErrorCause::NoConnection) if says(error, NO_HOST) => CORRECT_THE_HOST,
        Some(ErrorCause::NoConnection) => {
            "Nothing answers there. Start the server, or correct `base_url`."
        }
        Some(ErrorCause::Timeout) => {
            "The server is slow or stuck. Raise `timeout_seconds`, or use a smaller model."
        }
        Some(ErrorCause::NoUsage) => {
            "Turn on the server's count of tokens, or expect budgets to run out early."
        }
        // Otherwise no call was tried. The trial brings its own rubric and budget, so what stopped
        // it is in the store.
        _ => "The store failed, and the judge may well be right. Mend the store first.",
    }
}

const NO_SUCH_ROUTE: &str =
    "The provider has no such model or route. Check `model`, `api` and `base_url`.";

/// Chooses the advice for a judge that answered. Providers disagree on the status for an empty
/// account or a bad key, so their words count too.
fn of_a_reply(status: u16, error: &Error) -> &'static str {
    match status {
        _ if status == 402 || says(error, &["quota", "credit", "billing", "usage limits"]) => {
            "The provider wants payment. Add credit, or raise the account's limit."
        }
        _ if status == 401 || says(error, &["api key"]) => {
            "The provider refuses the key. Check that it is current, and is for this provider."
        }
        403 => "The key may not use this model, or not from here. Check its rights.",
        300..=399 | 404 | 405 | 410 => NO_SUCH_ROUTE,
        429 => {
            "The provider is limiting the rate. Try again, and set `requests_per_minute` to the account's limit."
        }
        500.. => "The provider is failing, and the settings may well be right. Try again later.",
        400..=499 => "The provider refuses the request. Change the setting that it names.",
        _ => {
            "It answers, and not with a verdict. Try another `structured_output`, or a stronger model."
        }
    }
}
