//! How jobs and commands name a rubric.

use std::{fmt, num::NonZeroU32, str::FromStr};

use crate::limits::{NAME_RULE, clip, is_name};

/// A reference to a rubric: `NAME`, or `NAME@N` for one version.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RubricRef {
    pub name: String,
    pub version: Option<u32>,
}

impl FromStr for RubricRef {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, version) = text.split_once('@').map_or((text, None), |(n, v)| (n, Some(v)));
        if !is_name(name) {
            return Err(format!("`{}` is not a rubric name: {NAME_RULE}", clip(name, 80)));
        }
        let version = version.map(str::parse::<NonZeroU32>).transpose().map_err(|_| {
            format!("`{}` names no version: write it like `{name}@3`", clip(text, 80))
        })?;
        Ok(Self { name: name.to_owned(), version: version.map(NonZeroU32::get) })
    }
}

impl fmt::Display for RubricRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.version.map_or(Ok(()), |version| write!(f, "@{version}"))
    }
}
