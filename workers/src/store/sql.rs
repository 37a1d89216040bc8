//! A statement with its parameters, in the SQL that both databases share.

use std::{borrow::Cow, fmt::Write};

const MOST_ROWS: usize = 64;
pub(super) const MOST_KEYS: usize = 256;

/// A null has a type too, since PostgreSQL prepares a statement for the types that it first sees.
pub(super) enum Param<'a> {
    Int(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<&'a [u8]>),
    Bool(bool),
    /// Only for PostgreSQL.
    Column(Column<'a>),
}

/// One value for each of many rows.
pub(super) enum Column<'a> {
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
    bool => |value| Self::Bool(value);
}

/// Its text is made of literals and placeholders alone, so no value can become SQL.
pub(super) struct Sql<'a> {
    text: String,
    params: Vec<Param<'a>>,
    /// Whether the placeholders come in order, each once.
    is_in_order: bool,
}

impl<'a> Sql<'a> {
    pub(super) fn new(text: &'static str) -> Self {
        Self { text: text.to_owned(), params: Vec::new(), is_in_order: true }
    }

    /// Fills the next of `$1`, `$2` and so on.
    pub(super) fn bind(mut self, value: impl Into<Param<'a>>) -> Self {
        self.params.push(value.into());
        self.is_in_order = false;
        self
    }

    pub(super) fn then(mut self, text: &'static str) -> Self {
        self.text += text;
        self
    }

    /// Appends `text` and a placeholder for `value`.
    pub(super) fn with(mut self, text: &'static str, value: impl Into<Param<'a>>) -> Self {
        self.params.push(value.into());
        let _ = write!(self.text, "{text}${}", self.params.len());
        self
    }

    /// The same if there is a value, and else nothing.
    pub(super) fn with_some(self, text: &'static str, value: Option<impl Into<Param<'a>>>) -> Self {
        match value {
            Some(value) => self.with(text, value),
            None => self,
        }
    }

    /// Appends `($1, $2, ...)`.
    pub(super) fn list(mut self, values: impl IntoIterator<Item = impl Into<Param<'a>>>) -> Self {
        let mut before = " (";
        for value in values {
            self.params.push(value.into());
            let _ = write!(self.text, "{before}${}", self.params.len());
            before = ", ";
        }
        self.then(")")
    }

    /// Appends `IN` and the keys, of which there is at least one. The last is repeated up to a power of two, for the
    /// same reason as [`runs`].
    pub(super) fn among<T, P: Into<Param<'a>>>(
        self,
        keys: &'a [T],
        param: impl Fn(&'a T) -> P,
    ) -> Self {
        let padded = keys.iter().chain(keys.last().into_iter().cycle());
        self.then(" IN").list(padded.take(keys.len().next_power_of_two()).map(param))
    }

    /// Appends `VALUES` and a list for each row.
    pub(super) fn values<const N: usize>(
        self,
        rows: impl IntoIterator<Item = [Param<'a>; N]>,
    ) -> Self {
        let before = std::iter::once(" VALUES").chain(std::iter::repeat(","));
        rows.into_iter().zip(before).fold(self, |sql, (row, before)| sql.then(before).list(row))
    }

    /// The same for PostgreSQL, with an array for each column. Its text is one for any number of rows.
    pub(super) fn columns<const N: usize>(
        self,
        rows: impl IntoIterator<Item = [Param<'a>; N]>,
    ) -> Self {
        let mut columns = [const { None }; N];
        for row in rows {
            columns.iter_mut().zip(row).for_each(|(column, value)| Column::add(column, value));
        }
        self.then(" SELECT * FROM UNNEST").list(columns.into_iter().flatten().map(Param::Column))
    }

    /// SQLite finds a numbered placeholder by searching them all, and a bare one at once.
    pub(super) fn for_sqlite(mut self) -> Self {
        if self.is_in_order && !self.params.is_empty() {
            let pieces =
                self.text.split('$').map(|it| it.trim_start_matches(|c: char| c.is_ascii_digit()));
            self.text = pieces.collect::<Vec<_>>().join("?");
        }
        self
    }

    pub(super) fn into_parts(self) -> (sqlx::AssertSqlSafe<String>, Vec<Param<'a>>) {
        (sqlx::AssertSqlSafe(self.text), self.params)
    }
}

/// Splits rows into runs whose lengths are powers of two. A statement's text depends on its
/// number of rows, and few distinct texts keep them all prepared.
pub(super) fn runs<T>(mut rows: &[T]) -> Vec<&[T]> {
    let mut runs = Vec::new();
    while let Some(power) = rows.len().checked_ilog2() {
        runs.extend(rows.split_off(..MOST_ROWS.min(1 << power)));
    }
    runs
}
