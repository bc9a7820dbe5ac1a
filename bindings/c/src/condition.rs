//! What decides a branch or a loop.

use std::ffi::c_void;
use std::sync::Arc;

use kerngraph::{Comparand, Condition, Selector, View};

use crate::arg::kg_arg;
use crate::buffer::kg_buffer;
use crate::callback::{Callback, kg_destructor, kg_function, sort};
use crate::handle::{get, make};
use crate::pointer::{Text, choice};
use crate::status::{Result, kg_site, kg_status};
use crate::types::{Number, typed, wrong_type};

pub const KG_EQ: u32 = 0;
/// The only comparison that holds for a NaN.
pub const KG_NE: u32 = 1;
pub const KG_LT: u32 = 2;
pub const KG_LE: u32 = 3;
pub const KG_GT: u32 = 4;
pub const KG_GE: u32 = 5;

/// What decides an if, a loop or a switch.
#[derive(Debug)]
pub struct kg_condition(Condition, pub(crate) Option<Selector>);

pub(crate) fn condition_of(condition: *mut kg_condition) -> Result<Condition> {
    Ok(get(condition, "condition")?.0.clone())
}

/// One integer element. It holds if that is not zero; for a switch it is the number of the arm.
#[unsafe(no_mangle)]
pub extern "C" fn kg_condition_element_at(
    at: kg_site,
    element: *mut kg_buffer,
    out: Option<&mut *mut kg_condition>,
) -> kg_status {
    make(at, out, || {
        let element = get(element, "element")?;
        typed!(integer element.ty, T => {
            let view = &element.view.cast::<T>();
            kg_condition(view.into(), Some(view.into()))
        })
        .ok_or_else(|| {
            wrong_type(
                "element",
                element.ty,
                "an integer; compare any other number",
            )
        })
    })
}

fn compare<T: Number, B: Comparand<T>>(
    view: &View<T>,
    comparison: u32,
    bound: B,
) -> Result<kg_condition> {
    type Compare<T, B> = fn(&View<T>, B) -> Condition;
    let all: [(_, Compare<T, B>); 6] = [
        (KG_EQ, View::eq),
        (KG_NE, View::ne),
        (KG_LT, View::lt),
        (KG_LE, View::le),
        (KG_GT, View::gt),
        (KG_GE, View::ge),
    ];
    Ok(kg_condition(
        choice(&all, comparison, "KG_EQ")?(view, bound),
        None,
    ))
}

/// Compares one element, by `KG_GT` or one of its kin, with a number, parameter or size of its type.
#[unsafe(no_mangle)]
pub extern "C" fn kg_condition_compare_at(
    at: kg_site,
    element: *mut kg_buffer,
    comparison: u32,
    bound: kg_arg,
    out: Option<&mut *mut kg_condition>,
) -> kg_status {
    make(at, out, || {
        let element = get(element, "element")?;
        typed!(number element.ty, T => compare(&element.view.cast::<T>(), comparison, bound.operand::<T>("bound")?)?)
            .ok_or_else(|| wrong_type("element", element.ty, "a number"))
    })
}

/// Compares two elements of one type.
#[unsafe(no_mangle)]
pub extern "C" fn kg_condition_compare_elements_at(
    at: kg_site,
    left: *mut kg_buffer,
    comparison: u32,
    right: *mut kg_buffer,
    out: Option<&mut *mut kg_condition>,
) -> kg_status {
    make(at, out, || {
        let (left, right) = (get(left, "left")?, get(right, "right")?);
        typed!(number left.ty, T => compare(&left.view.cast::<T>(), comparison, &right.typed::<T>("right")?)?)
            .ok_or_else(|| wrong_type("left", left.ty, "a number"))
    })
}

/// A host step whose `call->result` decides.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_condition_host_at(
    at: kg_site,
    label: Text,
    args: *const kg_arg,
    count: usize,
    function: kg_function,
    data: *mut c_void,
    destroy: kg_destructor,
    out: Option<&mut *mut kg_condition>,
) -> kg_status {
    let function = Callback::new(function, data, destroy);
    make(at, out, || {
        // SAFETY: the caller vouches for the array.
        let (function, (lists, order)) = (function?, unsafe { sort(args, count) }?);
        let (label, selects) = (label.get("label")?, Arc::new((function, order)));
        let decides = selects.clone();
        let condition = Condition::host(&label, lists.clone(), move |slices| {
            decides
                .1
                .on_host(&decides.0, slices)
                .map(|result| result != 0)
        });
        let selector = Selector::host(&label, lists, move |slices| {
            selects.1.on_host(&selects.0, slices)
        });
        Ok(kg_condition(condition, Some(selector)))
    })
}

/// Holds if both do. Both are always worked out, by one small kernel.
#[unsafe(no_mangle)]
pub extern "C" fn kg_condition_and_at(
    at: kg_site,
    first: *mut kg_condition,
    second: *mut kg_condition,
    out: Option<&mut *mut kg_condition>,
) -> kg_status {
    make(at, out, || {
        Ok(kg_condition(
            condition_of(first)? & condition_of(second)?,
            None,
        ))
    })
}

/// Holds if either does. Both are always worked out, by one small kernel.
#[unsafe(no_mangle)]
pub extern "C" fn kg_condition_or_at(
    at: kg_site,
    first: *mut kg_condition,
    second: *mut kg_condition,
    out: Option<&mut *mut kg_condition>,
) -> kg_status {
    make(at, out, || {
        Ok(kg_condition(
            condition_of(first)? | condition_of(second)?,
            None,
        ))
    })
}

/// Holds if the condition does not. The opposite of a comparison holds for a NaN.
#[unsafe(no_mangle)]
pub extern "C" fn kg_condition_not_at(
    at: kg_site,
    condition: *mut kg_condition,
    out: Option<&mut *mut kg_condition>,
) -> kg_status {
    make(at, out, || {
        Ok(kg_condition(!condition_of(condition)?, None))
    })
}
