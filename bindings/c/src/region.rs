//! Branches, loops and timed regions.

use kerngraph::{Loop, Region};

use crate::buffer::kg_buffer;
use crate::condition::{condition_of, kg_condition};
use crate::graph::{add, kg_graph};
use crate::handle::{Draft, get, make};
use crate::pointer::{Text, items};
use crate::shape::kg_device_size;
use crate::size::{kg_size, size};
use crate::status::{Result, invalid, kg_site, kg_status};
use crate::types::same_type;

/// How a loop runs. Like a graph, it remembers a call on it that failed.
#[derive(Debug)]
pub struct kg_loop(Draft<Loop>);

impl AsRef<Draft<Loop>> for kg_loop {
    fn as_ref(&self) -> &Draft<Loop> {
        &self.0
    }
}

/// A loop of this many trips.
#[unsafe(no_mangle)]
pub extern "C" fn kg_loop_times_at(
    at: kg_site,
    trips: kg_size,
    out: Option<&mut *mut kg_loop>,
) -> kg_status {
    make(at, out, || {
        Ok(kg_loop(Draft::new(Loop::times(size(trips, "trips")?))))
    })
}

/// A loop whose number of trips is read from device memory each time that it begins.
#[unsafe(no_mangle)]
pub extern "C" fn kg_loop_times_from_at(
    at: kg_site,
    trips: *mut kg_device_size,
    out: Option<&mut *mut kg_loop>,
) -> kg_status {
    make(at, out, || {
        Ok(kg_loop(Draft::new(get(trips, "trips")?.0.clone().into())))
    })
}

/// A loop that tests the condition before each trip.
#[unsafe(no_mangle)]
pub extern "C" fn kg_loop_while_at(
    at: kg_site,
    condition: *mut kg_condition,
    out: Option<&mut *mut kg_loop>,
) -> kg_status {
    make(at, out, || {
        Ok(kg_loop(Draft::new(Loop::while_(condition_of(condition)?))))
    })
}

/// A loop that runs a first trip, and tests the condition before each further one.
#[unsafe(no_mangle)]
pub extern "C" fn kg_loop_do_while_at(
    at: kg_site,
    condition: *mut kg_condition,
    out: Option<&mut *mut kg_loop>,
) -> kg_status {
    make(at, out, || {
        Ok(kg_loop(Draft::new(Loop::do_while(condition_of(
            condition,
        )?))))
    })
}

fn change<F: FnOnce(Loop) -> Result<Loop>>(at: kg_site, how: *mut kg_loop, body: F) -> kg_status {
    Draft::edit::<F, _>(at, (how, "how"), |how| {
        let mut how = how?.lock();
        *how = body(how.clone())?;
        Ok(())
    })
}

/// Ends it after this many trips at the latest, which is no error.
#[unsafe(no_mangle)]
pub extern "C" fn kg_loop_max_trips_at(
    at: kg_site,
    how: *mut kg_loop,
    limit: kg_size,
) -> kg_status {
    change(at, how, |how| Ok(how.max_trips(size(limit, "limit")?)))
}

/// Tunes it for about this many trips, until runs have shown how many it takes.
#[unsafe(no_mangle)]
pub extern "C" fn kg_loop_expect_trips_at(at: kg_site, how: *mut kg_loop, trips: u64) -> kg_status {
    change(at, how, |how| Ok(how.expect_trips(trips)))
}

/// After each trip, each of these buffers holds what the next one held, and the last what the first
/// held. No trip copies anything.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kg_loop_rotate_at(
    at: kg_site,
    how: *mut kg_loop,
    buffers: *const *mut kg_buffer,
    count: usize,
) -> kg_status {
    change(at, how, |how| {
        // SAFETY: the caller vouches for the array.
        let buffers = unsafe { items(buffers, count, "buffers") }?.iter();
        let buffers: Vec<_> = buffers
            .map(|&it| get(it, "buffers"))
            .collect::<Result<_>>()?;
        buffers
            .iter()
            .try_for_each(|it| same_type("buffers", it.ty, buffers[0].ty))?;
        Ok(how.rotate(&buffers.iter().map(|it| &it.view).collect::<Vec<_>>()))
    })
}

/// When it ends, writes the number of trips that it ran to one `KG_U64`.
#[unsafe(no_mangle)]
pub extern "C" fn kg_loop_count_into_at(
    at: kg_site,
    how: *mut kg_loop,
    count: *mut kg_buffer,
) -> kg_status {
    change(at, how, |how| {
        Ok(how.count_into(&get(count, "count")?.typed("count")?))
    })
}

/// When it ends, writes 1 to one `KG_U32` if only its limit stopped it, or else 0.
#[unsafe(no_mangle)]
pub extern "C" fn kg_loop_hit_limit_into_at(
    at: kg_site,
    how: *mut kg_loop,
    hit: *mut kg_buffer,
) -> kg_status {
    change(at, how, |how| {
        Ok(how.hit_limit_into(&get(hit, "hit")?.typed("hit")?))
    })
}

/// Begins a region whose arms are then and, optionally, else.
#[unsafe(no_mangle)]
pub extern "C" fn kg_graph_if_at(
    at: kg_site,
    graph: *mut kg_graph,
    condition: *mut kg_condition,
) -> kg_status {
    add(at, graph, |g| {
        g.begin(Region::If(condition_of(condition)?));
        Ok(())
    })
}

/// Begins a region whose arms are numbered from 0. If there is no such arm, nothing runs.
#[unsafe(no_mangle)]
pub extern "C" fn kg_graph_switch_at(
    at: kg_site,
    graph: *mut kg_graph,
    selector: *mut kg_condition,
) -> kg_status {
    add(at, graph, |g| {
        let refusal = || {
            invalid(
                "`selector` is a comparison, which picks no arm: pass an element or a host step",
            )
        };
        g.begin(Region::Switch(
            get(selector, "selector")?.1.clone().ok_or_else(refusal)?,
        ));
        Ok(())
    })
}

/// Begins a region whose one arm is the body of a loop.
#[unsafe(no_mangle)]
pub extern "C" fn kg_graph_loop_at(
    at: kg_site,
    graph: *mut kg_graph,
    how: *mut kg_loop,
) -> kg_status {
    add(at, graph, |g| {
        g.begin(Region::Loop(get(how, "how")?.0.finished("how")?));
        Ok(())
    })
}

/// Ends the innermost loop, and skips the rest of its trip, which is counted. Put it in a branch.
#[unsafe(no_mangle)]
pub extern "C" fn kg_graph_break_at(at: kg_site, graph: *mut kg_graph) -> kg_status {
    add(at, graph, |g| {
        g.break_();
        Ok(())
    })
}

/// Begins a region that is timed on the device each time that it runs.
#[unsafe(no_mangle)]
pub extern "C" fn kg_graph_timed_at(at: kg_site, graph: *mut kg_graph, label: Text) -> kg_status {
    add(at, graph, |g| {
        g.begin(Region::Timed).label(&label.get("label")?);
        Ok(())
    })
}

/// Ends an arm of the innermost region, and begins its next.
#[unsafe(no_mangle)]
pub extern "C" fn kg_graph_next_arm_at(at: kg_site, graph: *mut kg_graph) -> kg_status {
    add(at, graph, |g| {
        g.next_arm();
        Ok(())
    })
}

/// Ends the innermost region.
#[unsafe(no_mangle)]
pub extern "C" fn kg_graph_end_at(at: kg_site, graph: *mut kg_graph) -> kg_status {
    add(at, graph, |g| {
        g.end();
        Ok(())
    })
}
