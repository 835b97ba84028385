//! Finds the fields of a schema among the names that a file has for them.

use std::collections::HashMap;

use crate::values::Flaw;

/// A name without what people spell in different ways: letter case, spaces round it, and spaces,
/// hyphens or underscores between its words.
pub(crate) fn loose(name: &str) -> String {
    let name = name.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\u{200b}".contains(c));
    // `_id` is another name than `id`.
    let (start, words) = name.split_at(name.len() - name.trim_start_matches('_').len());
    let letters = words
        .chars()
        .filter(|&c| !c.is_whitespace() && c != '_' && c != '-');
    start
        .chars()
        .chain(letters.flat_map(char::to_lowercase))
        .collect()
}

/// What a row or a header has for one field.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Slot<T> {
    value: Option<T>,
    is_exact: bool,
    is_ambiguous: bool,
}

impl<T> Slot<T> {
    pub(crate) fn is_filled(&self) -> bool {
        self.value.is_some()
    }

    /// A name that is spelt as in the schema goes before one that is only like it.
    #[inline]
    pub(crate) fn offer(&mut self, value: T, is_exact: bool) {
        if self.value.is_none() || (is_exact && !self.is_exact) {
            (self.value, self.is_exact, self.is_ambiguous) = (Some(value), is_exact, false);
        } else if is_exact == self.is_exact {
            self.is_ambiguous = true;
        }
    }

    #[inline]
    pub(crate) fn get(self) -> Result<Option<T>, &'static str> {
        match self.is_ambiguous {
            true => Err("the name is there twice, so it is unclear which value is meant"),
            false => Ok(self.value),
        }
    }
}

/// The names of some fields.
#[derive(Clone, Debug)]
pub(crate) struct Names {
    names: Vec<String>,
    exact: HashMap<String, usize>,
    /// `None` where two fields are alike, so that each has to be spelt exactly.
    loose: HashMap<String, Option<usize>>,
}

impl Names {
    pub(crate) fn new<'a>(names: impl IntoIterator<Item = &'a String>) -> Self {
        let names: Vec<_> = names.into_iter().cloned().collect();
        let mut alike = HashMap::new();
        for (place, name) in names.iter().enumerate() {
            (alike.entry(loose(name)))
                .and_modify(|other| *other = None)
                .or_insert(Some(place));
        }
        Self {
            exact: names.iter().cloned().zip(0..).collect(),
            loose: alike,
            names,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.names.len()
    }

    pub(crate) fn name(&self, place: usize) -> &str {
        &self.names[place]
    }

    /// The place of the field that `name` stands for, and whether it is spelt exactly. The place
    /// `likely` is tried first.
    #[inline]
    pub(crate) fn find(&self, name: &str, likely: usize) -> Option<(usize, bool)> {
        if self.names.get(likely).is_some_and(|it| it == name) {
            return Some((likely, true));
        }
        let exact = self.exact.get(name).map(|&place| (place, true));
        exact.or_else(|| Some(((*self.loose.get(&loose(name))?)?, false)))
    }

    /// Fails for a name whose value would have no place.
    pub(crate) fn check_all_known<S: AsRef<str>>(
        &self,
        given: impl IntoIterator<Item = S>,
    ) -> Result<(), Flaw> {
        let mut is_taken = vec![false; self.len()];
        for (likely, name) in given.into_iter().enumerate() {
            let found = self.find(name.as_ref(), likely);
            if found.is_none_or(|(place, _)| std::mem::replace(&mut is_taken[place], true)) {
                let why = "the schema has no such field. Add it there, or leave it out of the row";
                return Err(Flaw::new(why).within(name.as_ref()));
            }
        }
        Ok(())
    }

    /// For each field, its place among the `given` names.
    pub(crate) fn among<S: AsRef<str>>(
        &self,
        given: impl IntoIterator<Item = S>,
    ) -> Vec<Slot<usize>> {
        let mut slots = vec![Slot::default(); self.len()];
        for (column, name) in given.into_iter().enumerate() {
            if let Some((place, is_exact)) = self.find(name.as_ref(), column) {
                slots[place].offer(column, is_exact);
            }
        }
        slots
    }
}
