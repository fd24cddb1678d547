//! Connections between hosts: TLS 1.3, and then each end proves who it is.
//!
//! The TLS keys are made afresh and trusted for nothing. Each proof is bound to a value that only the
//! two ends of this one session know, so it is of no use to anyone who copies it or sits between them.

mod contact;
mod munge;
mod proof;
mod stream;
pub mod tls;

pub use contact::{Contact, SERVER_VARIABLE};
pub use munge::Munge;
pub use proof::{Auth, Key, Method, Proof, Side};
pub use stream::{Stream, tune};
