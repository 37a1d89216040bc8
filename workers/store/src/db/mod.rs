//! Talks to SQLite and PostgreSQL: connections, statements, transactions and migrations.
//!
//! The rest of the crate builds a [`sql::Sql`], takes a [`session::Session`] from the
//! [`database::Database`], and seldom needs to know which of the two databases it has.

pub(crate) mod database;
pub(crate) mod group_commit;
pub(crate) mod migrations;
mod postgres;
pub(crate) mod session;
pub(crate) mod sql;
