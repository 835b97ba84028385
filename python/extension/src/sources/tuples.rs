//! Makes thousands of tuples at a time, for less than Python would spend on them.

#![allow(unsafe_code)]

use std::ptr;

use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};

/// Makes instances of a named tuple with so many fields. Its own `__new__` is written in Python, and a
/// call of `tuple.__new__` would make three more tuples for each.
pub(super) struct NamedTuple<'py> {
    class: Bound<'py, PyType>,
    new: ffi::newfunc,
    /// `(fields,)`, where nothing else refers to `fields`, so that it can be filled again.
    arguments: Bound<'py, PyTuple>,
}

impl<'py> NamedTuple<'py> {
    pub(super) fn new(class: Bound<'py, PyAny>) -> PyResult<Self> {
        let (py, class) = (class.py(), class.cast_into::<PyType>()?);
        // SAFETY: this slot of a type holds a function of this signature, or null.
        let new: Option<ffi::newfunc> = unsafe {
            let tuple = py.get_type::<PyTuple>();
            std::mem::transmute(ffi::PyType_GetSlot(tuple.as_type_ptr(), ffi::Py_tp_new))
        };
        let (Some(new), true) = (new, class.is_subclass_of::<PyTuple>()?) else {
            return Err(PyTypeError::new_err(format!("{class} is no named tuple")));
        };
        let fields = class.getattr("_fields")?.len()?;
        let arguments = PyTuple::new(py, [PyTuple::new(py, vec![0; fields])?])?;
        Ok(Self {
            class,
            new,
            arguments,
        })
    }

    pub(super) fn of<const N: usize>(
        &self,
        fields: [Bound<'py, PyAny>; N],
    ) -> PyResult<Bound<'py, PyAny>> {
        self.of_each(fields.into_iter().map(Ok))
    }

    /// `fields` gives one for each of the class's.
    #[inline]
    pub(super) fn of_each(
        &self,
        fields: impl Iterator<Item = PyResult<Bound<'py, PyAny>>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, slots) = (self.class.py(), self.arguments.get_borrowed_item(0)?);
        for (place, field) in (0..).zip(fields) {
            // SAFETY: it takes over the reference, and checks the place and that the tuple is not shared.
            if unsafe { ffi::PyTuple_SetItem(slots.as_ptr(), place, field?.into_ptr()) } != 0 {
                return Err(PyErr::fetch(py));
            }
        }
        // SAFETY: the class is a subclass of `tuple`, and the result is a new reference or null.
        unsafe {
            let made = (self.new)(
                self.class.as_type_ptr(),
                self.arguments.as_ptr(),
                ptr::null_mut(),
            );
            Bound::from_owned_ptr_or_err(py, made)
        }
    }
}

/// Hides a tuple of strings, numbers and bytes from the garbage collector, as it can be in no cycle.
/// A chunk of them would otherwise set off collections of Beam's whole heap.
pub(super) fn untracked(tuple: Bound<'_, PyAny>) -> Bound<'_, PyAny> {
    if tuple.is_instance_of::<PyTuple>() {
        // SAFETY: a tuple supports collection, and may be untracked at any time, as Python's own are.
        unsafe { ffi::PyObject_GC_UnTrack(tuple.as_ptr().cast()) }
    }
    tuple
}

/// Runs `make` with the garbage collector off, which would otherwise run for every 700 tuples.
/// `make` must run no Python code, or another thread could find it off.
pub(super) fn uncollected<T>(_: Python<'_>, make: impl FnOnce() -> T) -> T {
    // SAFETY: both calls need only the GIL.
    let was_on = unsafe { ffi::PyGC_Disable() } == 1;
    let made = make();
    if was_on {
        // SAFETY: as above.
        unsafe { ffi::PyGC_Enable() };
    }
    made
}
