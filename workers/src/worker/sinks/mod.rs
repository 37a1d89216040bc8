//! Where scores go from the results exchange. Each sink reads a queue of its own.

mod langfuse;

pub use self::langfuse::Langfuse;
