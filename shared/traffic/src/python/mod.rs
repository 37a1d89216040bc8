//! Values that Python wrote with `repr()`, in place of text or JSON.

mod literals;
mod objects;

pub(super) use self::{
    literals::{is_unread_list, message_text, structured},
    objects::{holds_a_repr, is_repr, may_be_repr, only_a_repr},
};
