//! Small tables that describe the database, built a column at a time.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int32Array, ListBuilder, RecordBatch, StringBuilder,
    StringViewArray, TimestampMillisecondArray, UInt64Array,
};
use datafusion::error::Result;

/// A row for each of some items.
pub(crate) struct Report<'a, T> {
    items: &'a [T],
    columns: Vec<(&'static str, ArrayRef, bool)>,
}

impl<'a, T> Report<'a, T> {
    pub fn of(items: &'a [T]) -> Self {
        Self { items, columns: Vec::new() }
    }

    fn with(mut self, name: &'static str, values: ArrayRef) -> Self {
        self.columns.push((name, values, true));
        self
    }

    pub fn text<S: AsRef<str>>(self, name: &'static str, value: impl Fn(&'a T) -> S) -> Self {
        let values = StringViewArray::from_iter_values(self.items.iter().map(value));
        self.with(name, Arc::new(values))
    }

    pub fn text_or_null(
        self,
        name: &'static str,
        value: impl Fn(&'a T) -> Option<&'a str>,
    ) -> Self {
        let values: StringViewArray = self.items.iter().map(value).collect();
        self.with(name, Arc::new(values))
    }

    pub fn integer(self, name: &'static str, value: impl Fn(&'a T) -> Option<i32>) -> Self {
        let values: Int32Array = self.items.iter().map(value).collect();
        self.with(name, Arc::new(values))
    }

    pub fn texts(self, name: &'static str, value: impl Fn(&'a T) -> Vec<&'a str>) -> Self {
        let mut lists = ListBuilder::new(StringBuilder::new());
        self.items.iter().for_each(|item| lists.append_value(value(item).into_iter().map(Some)));
        self.with(name, Arc::new(lists.finish()))
    }

    pub fn count<N: Into<Option<u64>>>(
        self,
        name: &'static str,
        value: impl Fn(&'a T) -> N,
    ) -> Self {
        let values: UInt64Array = self.items.iter().map(|item| value(item).into()).collect();
        self.with(name, Arc::new(values))
    }

    pub fn number(self, name: &'static str, value: impl Fn(&'a T) -> f64) -> Self {
        let values = Float64Array::from_iter_values(self.items.iter().map(value));
        self.with(name, Arc::new(values))
    }

    pub fn flag(self, name: &'static str, value: impl Fn(&'a T) -> bool) -> Self {
        let values: BooleanArray = self.items.iter().map(|item| Some(value(item))).collect();
        self.with(name, Arc::new(values))
    }

    /// From milliseconds since 1970.
    pub fn time(self, name: &'static str, value: impl Fn(&'a T) -> i64) -> Self {
        let values = TimestampMillisecondArray::from_iter_values(self.items.iter().map(value));
        self.with(name, Arc::new(values))
    }

    pub fn finish(self) -> Result<RecordBatch> {
        Ok(RecordBatch::try_from_iter_with_nullable(self.columns)?)
    }
}
