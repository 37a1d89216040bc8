//! Query strings and forms, as the API and the pages both read them.

use axum::{extract::FromRequestParts, http::request::Parts};
use jiff::Timestamp;
use juror_base::model::{Error, Result, moment, pair};
use juror_core::{CauseKind, Lane, RubricRef, Slice, Status, limits::clip};
use juror_store::{Cursor, Order, ResultQuery};
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use url::form_urlencoded;

use super::error::{Handled, HttpError};
use crate::app::results::result_filters;

pub(super) const MOST_IN_A_PAGE: usize = 1000;
const MOST_TAGS: usize = 32;

/// Extracts a query string as [`form`] reads it.
pub(super) struct Query<T>(pub(super) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Handled<Self> {
        Ok(Self(form(parts.uri.query().unwrap_or_default().as_bytes())?))
    }
}

/// Parses a form or a query string. An empty field counts as absent, since a browser sends the
/// fields that were left blank too.
pub(super) fn form<T: DeserializeOwned>(encoded: &[u8]) -> Result<T> {
    let given = form_urlencoded::parse(encoded).filter(|(_, value)| !value.is_empty());
    let given = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(given.as_bytes()))
        .map_err(|error| Error::invalid(clip(&error.to_string(), 600)))
}

/// The type in which a filter is sent: its type as text if it has one, and otherwise its own.
macro_rules! sent_as {
    ($type:ty) => {
        $type
    };
    ($type:ty, $text:ty) => {
        $text
    };
}

/// Declares `ResultFilter`, with a parameter for each filter and those that only HTTP has.
macro_rules! declare_parameters {
    ($(
        #[doc = $help:tt]
        #[flag $flag:tt]
        $(#[parameter($($attribute:meta),*)])?
        $name:ident => $field:ident: $type:ty $(as $text:ty)?,
    )*) => {
        #[derive(Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub(super) struct ResultFilter {
            $(
                #[doc = $help]
                $($(#[$attribute])*)?
                pub(super) $name: sent_as!($type $(, $text)?),
            )*
            /// With `rubric`.
            pub(super) version: Option<u32>,
            /// What a person chose, or `any`.
            pub(super) reviewed: Option<String>,
            /// `oldest` first by default.
            pub(super) order: Option<Order>,
            /// Whether each result has its `job`.
            pub(super) samples: Option<bool>,
            /// 100 by default.
            #[schemars(range(min = 1, max = MOST_IN_A_PAGE))]
            pub(super) limit: Option<usize>,
            /// The `next` of the page before.
            pub(super) cursor: Option<String>,
        }

        impl ResultFilter {
            /// Parses the filters that the command line has too.
            fn shared_filters(&self) -> Result<ResultQuery> {
                Ok(ResultQuery {
                    $($field: Parameter::read(&self.$name, stringify!($name))?,)*
                    ..ResultQuery::default()
                })
            }
        }
    };
}

result_filters!(declare_parameters);

impl ResultFilter {
    /// Returns the store's query, and the person's label that `reviewed` asks for.
    pub(super) fn query(&self) -> Result<(ResultQuery, Option<&str>)> {
        let mut query = self.shared_filters()?;
        if self.version.is_some() {
            let no_rubric = || Error::invalid("version: name its `rubric` too");
            query.rubric.as_mut().ok_or_else(no_rubric)?.version = self.version;
        }
        Ok((query, self.reviewed.as_deref()))
    }
}

/// Turns a parameter, as it was sent, into the filter's value. An error starts with `name`.
trait Parameter<T> {
    fn read(&self, name: &'static str) -> Result<T>;
}

impl<T: Clone> Parameter<T> for T {
    fn read(&self, _: &'static str) -> Result<T> {
        Ok(self.clone())
    }
}

impl Parameter<Option<RubricRef>> for Option<String> {
    fn read(&self, _: &'static str) -> Result<Option<RubricRef>> {
        rubric(self.as_deref())
    }
}

impl Parameter<Option<Timestamp>> for Option<String> {
    fn read(&self, name: &'static str) -> Result<Option<Timestamp>> {
        time(name, self)
    }
}

impl Parameter<Vec<(String, String)>> for Vec<String> {
    fn read(&self, _: &'static str) -> Result<Vec<(String, String)>> {
        tags(self)
    }
}

impl Parameter<Vec<Slice>> for Vec<String> {
    fn read(&self, _: &'static str) -> Result<Vec<Slice>> {
        slices(self)
    }
}

pub(super) fn slices(texts: &[String]) -> Result<Vec<Slice>> {
    if texts.len() > MOST_TAGS {
        return Err(Error::invalid(format!("slice: give at most {MOST_TAGS}")));
    }
    texts.iter().map(|text| text.parse().map_err(wrong("slice"))).collect()
}

pub(super) fn time(name: &'static str, text: &Option<String>) -> Result<Option<Timestamp>> {
    text.as_deref().map(moment).transpose().map_err(wrong(name))
}

pub(super) fn named_rubric(text: &str) -> Result<RubricRef> {
    text.parse().map_err(wrong("rubric"))
}

pub(super) fn rubric(text: Option<&str>) -> Result<Option<RubricRef>> {
    text.map(named_rubric).transpose()
}

pub(super) fn tags(pairs: &[String]) -> Result<Vec<(String, String)>> {
    if pairs.len() > MOST_TAGS {
        return Err(Error::invalid(format!("tag: give at most {MOST_TAGS}")));
    }
    pairs.iter().map(|text| pair(text).map_err(wrong("tag"))).collect()
}

pub(super) fn cursor(text: &Option<String>) -> Result<Option<Cursor>> {
    text.as_deref().map(str::parse).transpose().map_err(wrong("cursor"))
}

pub(super) fn limit(given: Option<usize>, default: usize) -> Result<usize> {
    let limit = Some(given.unwrap_or(default)).filter(|limit| (1..=MOST_IN_A_PAGE).contains(limit));
    limit.ok_or_else(|| Error::invalid(format!("limit: use 1 to {MOST_IN_A_PAGE}")))
}

/// Turns a parser's error into one that names the parameter.
fn wrong<E: std::fmt::Display>(name: &'static str) -> impl Fn(E) -> Error {
    move |why| Error::invalid(why).context(name)
}
