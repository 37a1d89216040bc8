//! Whether a process can do its work, as `/readyz` shows it.

#[derive(Clone, Copy, PartialEq)]
pub enum Readiness {
    Ready,
    NoStore,
    NotConsuming,
    BrokerBlocked,
}
