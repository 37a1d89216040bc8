//! Whether a process can do its work, as `/readyz` shows it.

#[derive(Clone, Copy, PartialEq)]
pub enum Readiness {
    Ready,
    NoStore,
    NotConsuming,
    BrokerBlocked,
}

impl Readiness {
    pub fn why_not(self) -> Option<&'static str> {
        match self {
            Self::Ready => None,
            Self::NoStore => Some("the store is out of reach"),
            Self::NotConsuming => Some("not consuming jobs"),
            Self::BrokerBlocked => Some("the broker takes no messages"),
        }
    }
}
