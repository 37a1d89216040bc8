//! The ledger's part of `juror forget --tag`.

use juror_store::{Author, ForgottenValue, Ledger, Store, StoreError};

use crate::app::{App, alarms};

/// The value of a tag, which a budget with `each` may have an account for.
pub struct ValueToForget<'a> {
    app: &'a App,
    tag: String,
    /// Each form in which the store may have the value. It is empty if no value is to be forgotten.
    spellings: Vec<String>,
}

impl<'a> ValueToForget<'a> {
    /// The value that `tags` name. Only a single tag names one, since several select only some of a
    /// value's jobs.
    pub fn of(app: &'a App, tags: &[(String, String)]) -> Self {
        match tags {
            // Jobs without the tag have the empty value, which is nobody's name.
            [(tag, value)] if !value.is_empty() => Self {
                app,
                tag: tag.clone(),
                spellings: app.config.redactor.stored_forms(tag, value),
            },
            _ => Self { app, tag: String::new(), spellings: Vec::new() },
        }
    }

    /// The author for the audit trail, with the value removed from the reason.
    pub fn left_out_of(&self, by: &Author) -> Author {
        let reason = by.reason.as_ref().map(|it| Ledger::reason_without(it, &self.spellings));
        Author { actor: by.actor.clone(), reason }
    }

    /// Erases the value from the ledger, and tells the user of any cap or config that this affects.
    pub async fn erase(&self, store: &Store) -> Result<ForgottenValue, StoreError> {
        let Self { app, tag, spellings } = self;
        if spellings.is_empty() {
            return Ok(ForgottenValue::default());
        }
        let own = &app.config.budgets;
        store.ledger.use_key_of(&app.config.redactor);
        let forgotten = Box::pin(store.ledger.forget_value(tag, spellings, own)).await?;
        alarms::void_watch_cycle(store).await?;

        for name in &forgotten.dropped_caps {
            app.note(format_args!(
                "The cap that `juror budget set` gave this value in `{name}` is gone with its name. \
                 If that was lower than the config's, it binds until this window ends."
            ));
        }
        for split in own.iter().filter(|split| split.overrides_any(tag, spellings)) {
            app.note(format_args!(
                "The `overrides` of the budget `{}` name this value, and Juror cannot erase it from {}. \
                 `juror budget` shows it until you remove it there.",
                split.name,
                app.config.path.display()
            ));
        }
        Ok(forgotten)
    }
}
