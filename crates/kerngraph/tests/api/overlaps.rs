//! Borrowed buffers that share memory.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use kerngraph::*;

use crate::rig::{Rig, soon};

on_both!(
    steps_on_overlapping_borrows_keep_their_order,
    a_part_of_pinned_memory_can_be_borrowed,
    a_copy_between_overlapping_borrows_is_refused,
    a_slot_cannot_be_bound_to_a_borrow_of_memory_that_the_graph_writes,
    a_host_step_cannot_reach_its_runs_memory_through_a_borrow,
    a_transfer_follows_a_run_on_another_borrow,
    a_borrow_at_an_odd_address_leaves_the_others_aligned,
    each_owner_lives_as_long_as_the_executable,
);

fn borrow<T: Element>(rig: &Rig, of: &Buffer<u32>, range: Range<usize>) -> Result<Buffer<T>> {
    let start = (of.address() as *mut T).wrapping_add(range.start);
    // SAFETY: the tests take ranges within `of`, which the owner keeps alive.
    Ok(unsafe { rig.device.borrow_buffer(start, range.len(), of.clone()) }?)
}

fn steps_on_overlapping_borrows_keep_their_order(rig: &Rig) -> Result<()> {
    let x = rig.device.zeros::<u32>(5)?;
    let mut g = Graph::new("overlaps");
    for (digit, range) in (1..).zip([2..3, 0..3, 2..5, 0..5, 2..3, 1..4]) {
        let part = borrow::<u32>(rig, &x, range.clone())?;
        rig.append(&mut g, &part.at(2 - range.start), digit);
    }
    rig.append(&mut g, &x.at(2), 7);
    g.compile(&rig.device)?.run()?;
    assert_eq!(x.download()?, [0, 0, 1_234_567, 0, 0]);
    Ok(())
}

fn a_part_of_pinned_memory_can_be_borrowed(rig: &Rig) -> Result<()> {
    let (x, mut g) = (rig.device.pinned::<u32>(4)?, Graph::new("pinned"));
    let part = borrow::<u32>(rig, &x, 1..3)?;
    rig.append(&mut g, &part.at(0), 7);
    g.host("follow", update(&part), |part| part[1] = part[0] + 1);
    g.compile(&rig.device)?.run()?;
    assert_eq!(x.download()?, [0, 7, 8, 0]);
    Ok(())
}

fn a_copy_between_overlapping_borrows_is_refused(rig: &Rig) -> Result<()> {
    let x = rig.device.upload(&[1, 2, 3, 4])?;
    let copy = |to| -> Result<_> {
        let (to, from) = (borrow::<u32>(rig, &x, to)?, borrow(rig, &x, 0..2)?);
        let mut g = Graph::new("shift");
        g.copy(&to, &from);
        Ok(g.compile(&rig.device))
    };
    assert!(copy(1..3)?.unwrap_err().to_string().contains("overlap"));
    copy(2..4)??.run()?;
    assert_eq!(x.download()?, [1, 2, 1, 2]);
    Ok(())
}

fn a_slot_cannot_be_bound_to_a_borrow_of_memory_that_the_graph_writes(rig: &Rig) -> Result<()> {
    let x = rig.device.zeros::<u32>(8)?;
    let part = |range| borrow::<u32>(rig, &x, range);
    let mut g = Graph::new("slots");
    let (a, b) = (g.slot::<u32>("a", 2), g.slot::<u32>("b", 2));
    g.fill(&a, 1);
    g.fill(&b, 2);
    g.fill(&*part(5..7)?, 3);
    let mut executable = g.compile(&rig.device)?;
    executable.bind(&a, &*part(0..2)?)?;
    for (range, fits) in [(1..3, false), (4..6, false), (6..8, false), (3..5, true)] {
        executable.bind(&b, &*part(range)?)?;
        assert_eq!(executable.run().is_ok(), fits);
    }
    assert_eq!(x.download()?, [1, 1, 0, 2, 2, 3, 3, 0]);
    Ok(())
}

fn a_host_step_cannot_reach_its_runs_memory_through_a_borrow(rig: &Rig) -> Result<()> {
    let x = rig.device.zeros::<u32>(4)?;
    let part = |range| borrow::<u32>(rig, &x, range);
    let (written, overlapping, apart) = (part(0..2)?, part(1..3)?, part(2..4)?);
    let mut g = Graph::new("reach");
    g.host("peek", write(&written), move |_| {
        assert_eq!(overlapping.download().unwrap_err().kind(), ErrorKind::Busy);
        apart.download().map(drop)
    });
    Ok(g.compile(&rig.device)?.run()?)
}

fn a_transfer_follows_a_run_on_another_borrow(rig: &Rig) -> Result<()> {
    let x = rig.device.zeros::<u32>(3)?;
    let (left, right) = (borrow::<u32>(rig, &x, 0..2)?, borrow::<u32>(rig, &x, 1..3)?);
    let mut g = Graph::new("slow");
    g.repeat(2000, |g| rig.add(g, &left, 1));
    let mut slow = g.compile(&rig.device)?;
    let _run = slow.launch(&rig.device.stream()?)?;
    assert_eq!(right.download()?, [2000, 0]);
    Ok(())
}

fn a_borrow_at_an_odd_address_leaves_the_others_aligned(rig: &Rig) -> Result<()> {
    let x = rig.device.zeros::<u32>(3)?;
    let (bytes, words) = (borrow::<u8>(rig, &x, 3..5)?, borrow::<u32>(rig, &x, 1..3)?);
    let mut g = Graph::new("odd");
    g.fill(&bytes, 1);
    rig.add(&mut g, &words, 4);
    g.compile(&rig.device)?.run()?;
    assert_eq!(x.download()?, [1 << 24, 5, 4]);
    Ok(())
}

fn each_owner_lives_as_long_as_the_executable(rig: &Rig) -> Result<()> {
    let (x, owner) = (rig.device.zeros::<u32>(2)?, Arc::new(()));
    let mut g = Graph::new("owners");
    for len in [1, 2] {
        let start = x.address() as *mut u32;
        // SAFETY: the range lies in `x`, which outlives the executable.
        let part = unsafe { rig.device.borrow_buffer(start, len, owner.clone()) }?;
        g.fill(&part, 1);
    }
    let executable = g.compile(&rig.device)?;
    drop(g);
    assert_eq!(Arc::strong_count(&owner), 3);
    drop(executable);
    // A release is put off while another test captures.
    assert!(soon(|| Arc::strong_count(&owner) == 1));
    Ok(())
}

#[test]
fn the_check_of_writes_sees_the_borrowed_bytes_and_no_others() -> Result<()> {
    let rig = Rig::new(Device::reference())?;
    let x = rig.device.zeros::<u32>(4)?;
    let (left, right) = (
        borrow::<u32>(&rig, &x, 1..3)?,
        borrow::<u32>(&rig, &x, 2..4)?,
    );
    for (index, is_borrowed) in [(0, false), (1, true)] {
        let (mut g, address) = (Graph::new("stray"), x.address() + 4 * index);
        // SAFETY: the step writes an element of `x` on the host, while no other step runs.
        unsafe {
            g.capture("poke", (read(&left), read(&right)), move |_, _| {
                *(address as *mut u32) = 1;
            })
        };
        let mut checked = g.compile_with(&rig.device, &Options::default().check_writes())?;
        assert_eq!(checked.run().is_err(), is_borrowed);
    }
    Ok(())
}
