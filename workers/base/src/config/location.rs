//! Where a store is.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use sqlx::{ConnectOptions, postgres::PgConnectOptions};
use url::Url;

/// The query parameters that a PostgreSQL URL may have. sqlx would ignore any other and log it with
/// its value, and a misspelt `sslmode` must not pass.
const PARAMETERS: [&str; 11] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

/// A SQLite file or a PostgreSQL database. It can hold a password, so it has no `Debug`, and
/// `Display` leaves the password out.
#[derive(Clone)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(Box<PgConnectOptions>),
}

impl Location {
    /// False for a SQLite file that is not there. A PostgreSQL database is assumed to exist.
    pub fn exists(&self) -> bool {
        !matches!(self, Self::Sqlite(path) if !path.exists())
    }

    /// Parses a store's URL. A relative path starts from `folder`. No error quotes the URL, which
    /// may hold a password.
    pub fn parse(url: &str, folder: &Path) -> Result<Self, String> {
        match url.split_once("://") {
            Some(("postgres" | "postgresql", _)) => postgres(url),
            Some(("sqlite", path))
                if !path.is_empty() && !path.contains(":memory:") && !path.contains('?') =>
            {
                Ok(Self::Sqlite(folder.join(path)))
            }
            _ => Err("write `sqlite://PATH`, with the path of a file and no options, or \
                      `postgres://USER:PASSWORD@HOST:PORT/DATABASE`"
                .to_owned()),
        }
    }
}

fn postgres(url: &str) -> Result<Location, String> {
    let malformed = "write `postgres://USER:PASSWORD@HOST:PORT/DATABASE`, with special characters \
                     percent-encoded";
    let url = Url::parse(url).map_err(|_| malformed)?;
    // A bare `/` or `#` in a password would pass its two halves off as other parts.
    if url.path().contains('@') || url.fragment().is_some() {
        return Err(malformed.to_owned());
    }
    if url.query_pairs().any(|(name, _)| !PARAMETERS.contains(&&*name)) {
        return Err(format!("the URL has a parameter other than {}", PARAMETERS.join(", ")));
    }
    let options = PgConnectOptions::from_url(&url).map_err(
        |_| "check the URL's `port` and `sslmode` (disable, prefer, require, verify-ca, verify-full)",
    )?;
    let name = options.get_application_name().unwrap_or("juror").to_owned();
    // PgBouncer refuses `extra_float_digits`, and no column holds a float.
    Ok(Location::Postgres(options.application_name(&name).extra_float_digits(None).into()))
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(options) => {
                let database = options.get_database().unwrap_or_default();
                write!(f, "postgres://{}:{}/{database}", options.get_host(), options.get_port())
            }
        }
    }
}
