//! The accounts of tag values that have been forgotten, and how their later calls find them.
//!
//! Such an account is named by a hash of the value, salted for its window. If the fleet has a
//! redaction key, the hash is keyed and long. Otherwise it is so short that countless names share
//! it, so it identifies nobody. A value that shares the hash by chance shares the account too,
//! which leaves both less to spend and neither more.

use std::collections::{HashMap, HashSet};

use juror_core::{Budget, Hasher, Redactor, Usd};

use super::rows::AccountKey;
use crate::{
    Result,
    session::Session,
    sql::{MOST_KEYS, Sql},
};

/// What stands for a value where nothing has to recognise it.
pub(super) const FORGOTTEN: &str = "(forgotten)";
/// One name in 4,096 has a given hash of this many hexadecimal digits.
const SHORT_DIGITS: usize = 3;
const KEYED_DIGITS: usize = 16;

/// The salt of one window's pseudonyms. It is deleted when the window ends, and no guess can be
/// tested against that window's hashes after that.
pub(super) struct Salt {
    pub(super) period: String,
    pub(super) window_start: i64,
    pub(super) salt: String,
}

/// The account of a forgotten value that a budget's name hashes to.
pub(super) struct Match {
    pub(super) account: String,
    /// The lower cap that `juror budget set` had given the value before it was forgotten.
    pub(super) cap: Option<Usd>,
    /// Whether the keyed hash matches, and not only the short one.
    pub(super) is_certain: bool,
}

/// The names that one process derives for one value's budget in one window.
struct Pseudonym {
    /// The name with the short hash. It is stored beside a keyed name too, so that a process
    /// without that key still finds the spend.
    short_name: String,
    /// The name that the spend is booked under: the keyed one if there is a key, or else the short
    /// one.
    account: String,
    /// A hash that is equal in processes with the same key, and empty in those with none.
    key_check: String,
}

impl Pseudonym {
    fn of(name: &str, salt: &str, redactor: &Redactor) -> Self {
        let named = |hash: &str| format!("{}=(forgotten {hash})", Budget::base_name(name));
        let keyed = |text: &str| {
            let hash = redactor.keyed_hash(&format!("forgotten value {salt}"), text)?;
            Some(hash.short()[..KEYED_DIGITS].to_owned())
        };
        let hash = Hasher::new("forgotten value").part(salt).part(name).finish().short();
        let short_name = named(&hash[..SHORT_DIGITS]);
        Self {
            account: keyed(name).map_or_else(|| short_name.clone(), |hash| named(&hash)),
            key_check: keyed("").unwrap_or_default(),
            short_name,
        }
    }
}

/// Whether `account` belongs to a forgotten value of the same split budget as `name`.
pub(super) fn may_stand_for(account: &str, name: &str) -> bool {
    Budget::value_of(account).is_some_and(|value| value.starts_with("(forgotten"))
        && Budget::base_name(account) == Budget::base_name(name)
}

/// Records that this account's value is forgotten, and gives the name of the account that replaces it.
pub(super) async fn add(
    locked: &mut Session,
    key: &AccountKey,
    redactor: &Redactor,
) -> Result<String> {
    let AccountKey { budget: name, period, window_start: start } = key;
    let sql = Sql::new(
        "INSERT INTO forgotten_salts (period, window_start, salt) VALUES ($1, $2, $3)
         ON CONFLICT (period, window_start) DO UPDATE SET salt = forgotten_salts.salt RETURNING salt",
    );
    let sql = sql.bind(period).bind(*start).bind(format!("{:032x}", fastrand::u128(..)));
    let (salt,) = locked.row::<(String,)>(sql).await?.expect("the statement returns one row");
    let Pseudonym { short_name, account, key_check } = Pseudonym::of(name, &salt, redactor);
    let sql = Sql::new(
        "INSERT INTO forgotten_values (short_name, period, window_start, account, key_check)
         VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
    );
    locked
        .run(sql.bind(short_name).bind(period).bind(*start).bind(&account).bind(key_check))
        .await?;
    Ok(account)
}

/// For each of `keys` whose value may have been forgotten, the account that has its spend.
pub(super) async fn matches(
    session: &mut Session,
    keys: HashSet<AccountKey>,
    salts: &[Salt],
    redactor: &Redactor,
) -> Result<HashMap<AccountKey, Match>> {
    let with_pseudonym = |key: AccountKey| {
        let salt = salts
            .iter()
            .find(|it| it.period == key.period && it.window_start == key.window_start)?;
        let pseudonym = Pseudonym::of(&key.budget, &salt.salt, redactor);
        Some((key, pseudonym))
    };
    let of_values = keys.into_iter().filter(|key| Budget::value_of(&key.budget).is_some());
    let wanted = Vec::from_iter(of_values.filter_map(with_pseudonym));

    let mut matches = HashMap::new();
    for some in wanted.chunks(MOST_KEYS) {
        let sql = Sql::new(
            "SELECT short_name, period, window_start, account, key_check,
                 (SELECT nanos FROM budget_overrides WHERE budget = account)
             FROM forgotten_values WHERE short_name",
        );
        let sql = sql.among(some, |(_, own)| &own.short_name).then(" ORDER BY account");
        let rows: Vec<Row> = session.rows(sql).await?;
        for (short_name, period, start, account, key_check, nanos) in rows {
            let found = AccountKey { budget: short_name, period, window_start: start };
            for (key, own) in some.iter().filter(|(key, own)| key.named(&own.short_name) == found) {
                let has_its_key = !key_check.is_empty() && key_check == own.key_check;
                let is_certain = has_its_key && account == own.account;
                // With the key that made the row, only the keyed name counts. Without that key, the
                // first row with the same short name is taken.
                if is_certain || !(has_its_key || matches.contains_key(key)) {
                    let cap = nanos.map(|nanos| Usd::from_nanos(nanos as u64));
                    matches
                        .insert(key.clone(), Match { account: account.clone(), cap, is_certain });
                }
            }
        }
    }
    Ok(matches)
}

/// The columns of `forgotten_values`, and the account's override.
type Row = (String, String, i64, String, String, Option<i64>);
