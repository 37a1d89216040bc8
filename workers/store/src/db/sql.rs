//! A statement with its parameters, in the SQL that both databases share.

use std::{borrow::Cow, fmt::Write};

/// The most rows in one of the slices that [`runs`] gives.
const MOST_ROWS: usize = 64;
/// The most keys that callers put in one `IN` list.
pub(crate) const MOST_KEYS: usize = 256;

/// The value of one placeholder. A null has a type too, since PostgreSQL prepares a statement for
/// the types that it first sees.
pub(crate) enum Param<'a> {
    Int(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<&'a [u8]>),
    /// Bytes that were made for this statement. They cannot go into a [`Column`].
    OwnedBytes(Vec<u8>),
    Bool(bool),
    /// An array, which only PostgreSQL takes.
    Column(Column<'a>),
}

/// The values of one column, for many rows.
pub(crate) enum Column<'a> {
    Int(Vec<Option<i64>>),
    Text(Vec<Option<Cow<'a, str>>>),
    Bytes(Vec<Option<&'a [u8]>>),
    Bool(Vec<bool>),
}

impl<'a> Column<'a> {
    fn add(column: &mut Option<Self>, value: Param<'a>) {
        match (column, value) {
            (Some(Self::Int(all)), Param::Int(value)) => all.push(value),
            (Some(Self::Text(all)), Param::Text(value)) => all.push(value),
            (Some(Self::Bytes(all)), Param::Bytes(value)) => all.push(value),
            (Some(Self::Bool(all)), Param::Bool(value)) => all.push(value),
            (empty @ None, Param::Int(value)) => *empty = Some(Self::Int(vec![value])),
            (empty @ None, Param::Text(value)) => *empty = Some(Self::Text(vec![value])),
            (empty @ None, Param::Bytes(value)) => *empty = Some(Self::Bytes(vec![value])),
            (empty @ None, Param::Bool(value)) => *empty = Some(Self::Bool(vec![value])),
            _ => unreachable!("a column has one type"),
        }
    }
}

macro_rules! params {
    ($($type:ty => |$value:ident| $param:expr;)*) => {$(
        impl<'a> From<$type> for Param<'a> {
            fn from($value: $type) -> Self {
                $param
            }
        }
    )*};
}

params! {
    i64 => |value| Self::Int(Some(value));
    Option<i64> => |value| Self::Int(value);
    Option<u32> => |value| Self::Int(value.map(i64::from));
    // Counts saturate, so that absurd usage from a judge exhausts a budget and cannot wrap round.
    u64 => |value| Self::Int(Some(i64::try_from(value).unwrap_or(i64::MAX)));
    jiff::Timestamp => |value| Self::Int(Some(value.as_millisecond()));
    &'a str => |value| Self::Text(Some(value.into()));
    &'a String => |value| Self::Text(Some(value.into()));
    String => |value| Self::Text(Some(value.into()));
    Option<&'a str> => |value| Self::Text(value.map(Cow::from));
    &'a [u8] => |value| Self::Bytes(Some(value));
    Option<&'a [u8]> => |value| Self::Bytes(value);
    Vec<u8> => |value| Self::OwnedBytes(value);
    bool => |value| Self::Bool(value);
}

/// A statement and its parameters. Its text is made only of literals and placeholders, so no value
/// can be injected as SQL.
pub(crate) struct Sql<'a> {
    text: String,
    params: Vec<Param<'a>>,
}

impl<'a> Sql<'a> {
    pub(crate) fn new(text: &'static str) -> Self {
        Self { text: text.to_owned(), params: Vec::new() }
    }

    /// Gives a value to the next of the placeholders `$1`, `$2` and so on that the text has
    /// already.
    pub(crate) fn bind(mut self, value: impl Into<Param<'a>>) -> Self {
        self.params.push(value.into());
        self
    }

    /// Appends `text`.
    pub(crate) fn then(mut self, text: &'static str) -> Self {
        self.text += text;
        self
    }

    /// Appends `text` and a placeholder for `value`.
    pub(crate) fn with(mut self, text: &'static str, value: impl Into<Param<'a>>) -> Self {
        self.params.push(value.into());
        let _ = write!(self.text, "{text}${}", self.params.len());
        self
    }

    /// Appends `text` and a placeholder if there is a value, and otherwise nothing.
    pub(crate) fn with_some(self, text: &'static str, value: Option<impl Into<Param<'a>>>) -> Self {
        match value {
            Some(value) => self.with(text, value),
            None => self,
        }
    }

    /// Appends `($1, $2, ...)`.
    pub(crate) fn list(mut self, values: impl IntoIterator<Item = impl Into<Param<'a>>>) -> Self {
        let mut before = " (";
        for value in values {
            self.params.push(value.into());
            let _ = write!(self.text, "{before}${}", self.params.len());
            before = ", ";
        }
        self.then(")")
    }

    /// Appends `IN` and the keys, of which there must be at least one. The last key is repeated
    /// until their number is a power of two, so that few distinct statements need to be prepared.
    pub(crate) fn among<T, P: Into<Param<'a>>>(
        self,
        keys: &'a [T],
        param: impl Fn(&'a T) -> P,
    ) -> Self {
        let padded = keys.iter().chain(keys.last().into_iter().cycle());
        self.then(" IN").list(padded.take(keys.len().next_power_of_two()).map(param))
    }

    /// Appends `VALUES` and a list for each row.
    pub(crate) fn values<const N: usize>(
        self,
        rows: impl IntoIterator<Item = [Param<'a>; N]>,
    ) -> Self {
        let before = std::iter::once(" VALUES").chain(std::iter::repeat(","));
        rows.into_iter().zip(before).fold(self, |sql, (row, before)| sql.then(before).list(row))
    }

    /// Appends the rows for PostgreSQL, as an array for each column. The statement's text is then
    /// the same for any number of rows.
    pub(crate) fn columns<const N: usize>(
        self,
        rows: impl IntoIterator<Item = [Param<'a>; N]>,
    ) -> Self {
        let mut columns = [const { None }; N];
        for row in rows {
            columns.iter_mut().zip(row).for_each(|(column, value)| Column::add(column, value));
        }
        self.then(" SELECT * FROM UNNEST").list(columns.into_iter().flatten().map(Param::Column))
    }

    /// Writes the placeholders as `?` where possible. SQLite finds a numbered placeholder by
    /// searching them all, and a bare one at once.
    pub(crate) fn for_sqlite(mut self) -> Self {
        if !self.params.is_empty()
            && let Some(text) = with_bare_placeholders(&self.text)
        {
            self.text = text;
        }
        self
    }

    pub(crate) fn into_parts(self) -> (sqlx::AssertSqlSafe<String>, Vec<Param<'a>>) {
        (sqlx::AssertSqlSafe(self.text), self.params)
    }
}

/// Returns `text` with a `?` for each placeholder. A bare placeholder takes the next value, so this
/// gives `None` unless they are `$1`, `$2` and so on, in that order and without a repeat.
fn with_bare_placeholders(text: &str) -> Option<String> {
    let mut pieces = text.split('$');
    let mut bare = pieces.next()?.to_owned();
    for (piece, expected) in pieces.zip(1_usize..) {
        let rest = piece.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let number = &piece[..piece.len() - rest.len()];
        if number.parse() != Ok(expected) {
            return None;
        }
        bare.extend(["?", rest]);
    }
    Some(bare)
}

/// Splits rows into runs whose lengths are powers of two. A statement's text depends on its
/// number of rows, and few distinct texts keep them all prepared.
pub(crate) fn runs<T>(mut rows: &[T]) -> Vec<&[T]> {
    let mut runs = Vec::new();
    while let Some(power) = rows.len().checked_ilog2() {
        runs.extend(rows.split_off(..MOST_ROWS.min(1 << power)));
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_placeholders_that_come_in_order_and_once_become_bare() {
        let start = || Sql::new("SELECT").with(" ", 1_i64);
        for (sql, expected) in [
            (start().with(", ", 2_i64), "SELECT ?, ?"),
            (start().then(", $1").with(", ", 2_i64), "SELECT $1, $1, $2"),
            (Sql::new("SELECT $2, $1").bind(1_i64).bind(2_i64), "SELECT $2, $1"),
            (start().then(", json_extract(a, '$.b')"), "SELECT $1, json_extract(a, '$.b')"),
        ] {
            assert_eq!(sql.for_sqlite().text, expected);
        }
    }
}
