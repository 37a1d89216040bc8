//! The flags that choose stored results. `app/results/filters.rs` lists them.

use jiff::Timestamp;
use juror_base::model::moment;
use juror_core::{CauseKind, Lane, RubricRef, Slice, Status};
use juror_store::ResultQuery;

use crate::{
    app::results::result_filters,
    cli::flags::{named, pair},
};

/// Declares `FilterFlags`, with a flag for each filter.
macro_rules! declare_flags {
    ($(
        #[doc = $help:tt]
        #[flag $flag:tt]
        $(#[parameter($($attribute:meta),*)])?
        $name:ident => $field:ident: $type:ty $(as $text:ty)?,
    )*) => {
        #[derive(clap::Args)]
        pub(super) struct FilterFlags {
            $(
                #[doc = $help]
                #[arg $flag]
                $name: $type,
            )*
        }

        impl FilterFlags {
            pub(super) fn are_unset(&self) -> bool {
                [$(self.$name == <$type>::default()),*].into_iter().all(|is_unset| is_unset)
            }
        }

        impl From<FilterFlags> for ResultQuery {
            fn from(flags: FilterFlags) -> Self {
                Self { $($field: flags.$name,)* ..Self::default() }
            }
        }
    };
}

result_filters!(declare_flags);
