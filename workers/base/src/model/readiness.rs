//! Whether a process can do its work, as `/readyz` shows it.

/// Either that a process is ready, or the reason why it is not.
#[derive(Clone, Copy, PartialEq)]
pub enum Readiness {
    Ready,
    NoStore,
    NotConsuming,
    BrokerBlocked,
}

impl Readiness {
    /// The reason in words, or `None` if the process is ready.
    pub fn why_not(self) -> Option<&'static str> {
        match self {
            Self::Ready => None,
            Self::NoStore => Some("the store is out of reach"),
            Self::NotConsuming => Some("not consuming jobs"),
            Self::BrokerBlocked => Some("the broker takes no messages"),
        }
    }
}
