//! What reviewers are shown: the next sample of a queue, and how a rubric has fared.

mod history;
mod queues;
mod random;

pub use self::{
    history::{History, Rival, history},
    queues::{Queue, Request, is_drawn_for, next},
};
