//! The key of redaction's hashes, and which settings cannot do without one.

use std::{
    fs,
    io::ErrorKind::{NotFound, PermissionDenied},
    path::Path,
};

use juror_core::{Budget, Redactor};
use juror_traffic::Rule;

/// The key's path, from the config's folder. It is outside the store's folder, so that a backup of
/// the store does not include it.
pub const KEY_FILE: &str = ".juror-key/redact.key";

/// Reads the key from the environment, or else from [`KEY_FILE`]. It is empty if there is none.
pub(super) fn read_key(
    folder: &Path,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<String, String> {
    let path = folder.join(KEY_FILE);
    let key = match environment("JUROR_REDACT_KEY").filter(|key| !key.trim().is_empty()) {
        Some(key) => key,
        None => match fs::read_to_string(&path) {
            Ok(key) => key,
            // Another account may share the folder, and most configs need no key.
            Err(error) if matches!(error.kind(), NotFound | PermissionDenied) => String::new(),
            Err(error) => {
                return Err(format!("cannot read {}: {error}", path.display()));
            }
        },
    };
    Ok(key.trim().to_owned())
}

/// Fails if the settings need a key and there is none. Without a key, a hash of personal data could
/// be matched to a guess, and all secrets in tags are redacted to the same text.
pub(super) fn check_has_a_key(
    redactor: &Redactor,
    budgets: &[Budget],
    rules: &[Rule],
) -> Result<(), String> {
    if redactor.has_a_key() {
        return Ok(());
    }
    let tells_secrets_apart = |budget: &Budget| {
        let Some(tag) = &budget.each else { return false };
        // The made-up value finds a tag whose very name makes each of its values a secret.
        let mut values = budget.overrides.keys().map(String::as_str).chain(["a1b2c3d4e5f6"]);
        values.any(|value| !redactor.can_tell_apart(tag, value))
    };
    let mut conditions = rules.iter().flat_map(Rule::conditions);
    let needs_it = if redactor.needs_a_key() {
        "`[redact]` hashes personal data"
    } else if budgets.iter().any(tells_secrets_apart) {
        "a budget's `each` tells customers apart by a secret"
    } else if conditions.any(|(name, wanted)| !redactor.can_tell_apart(name, wanted)) {
        "a rule's `match` looks for a secret"
    } else {
        return Ok(());
    };
    Err(format!(
        "{needs_it}, which needs a key. Run `juror init` in this file's folder to make \
         {KEY_FILE}, or set JUROR_REDACT_KEY to a long secret. Give every process the same one, \
         and let its user read that file"
    ))
}
