//! A value that a program has made, and that is to be written.

use std::sync::Arc;

use super::Cell;

/// It owns what a [`Cell`] of the same name borrows.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the variants are those of `Cell`")]
pub enum Value {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Number(String),
    Text(String),
    Bytes(Vec<u8>),
    Date(i64),
    Time(i128),
    Timestamp(i128, bool),
    Duration(i128),
    Items(Vec<Value>),
    Fields(Vec<(Arc<str>, Value)>),
}

impl Value {
    /// The same value, borrowed.
    #[inline]
    pub fn cell(&self) -> Cell<'_> {
        match self {
            Self::Null => Cell::Null,
            &Self::Bool(value) => Cell::Bool(value),
            &Self::Int(value) => Cell::Int(value),
            &Self::Float(value) => Cell::Float(value),
            Self::Number(text) => Cell::Number(text),
            Self::Text(text) => Cell::Text(text),
            Self::Bytes(bytes) => Cell::Bytes(bytes),
            &Self::Date(days) => Cell::Date(days),
            &Self::Time(nanos) => Cell::Time(nanos),
            &Self::Timestamp(nanos, is_utc) => Cell::Timestamp(nanos, is_utc),
            &Self::Duration(nanos) => Cell::Duration(nanos),
            Self::Items(items) => Cell::Items(items),
            Self::Fields(fields) => Cell::Fields(fields),
        }
    }
}
