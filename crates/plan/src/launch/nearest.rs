//! The launch closest to a refused one. It keeps what is legal, and covers at least the same
//! threads unless the grid's own limits forbid that.

use super::rules::Rules;
use super::{Launcher, volume};
use crate::features::Feature;
use crate::step::Shape;

/// A candidate, which the caller judges again: a kernel may have no legal launch on a device.
pub(super) fn repair(rules: &Rules<'_>, asked: &Shape<i64>) -> Option<Shape<i64>> {
    let (kernel, target) = (rules.kernel, rules.target);
    let block = match kernel.required_block {
        Some(required) => required.map(i64::from),
        None => {
            let legal = |axis: usize| asked.block[axis].clamp(1, target.block[axis].into());
            shrink([0, 1, 2].map(legal), rules.most_threads().into())
        }
    };
    let mut shape = Shape {
        grid: asked.grid,
        block,
        shared_bytes: asked.shared_bytes.clamp(0, rules.shared_allowed().into()),
        cluster: None,
        cooperative: asked.cooperative && target.cooperative,
    };
    if target.has(Feature::Clusters) && kernel.required_cluster.is_some() {
        shape.cluster = kernel.required_cluster;
    } else if target.has(Feature::Clusters) && (asked.cluster.is_some() || kernel.needs_cluster) {
        let most = rules.cluster_allowed();
        let mut most = i64::from(most.min(kernel.max_cluster.unwrap_or(most)));
        let wanted = asked.cluster.unwrap_or([1; 3]);
        loop {
            let sides = shrink(wanted.map(|side| side.max(1).into()), most);
            shape.cluster = Some(sides.map(|side| side as u32));
            most = volume(sides) - 1;
            if most == 0 || (rules.resident)(&shape) != Some(0) {
                break;
            }
        }
    }

    let cluster = shape.cluster.unwrap_or([1; 3]).map(u64::from);
    let mut clusters = [0; 3];
    for axis in 0..3 {
        let fewest = i64::from(rules.launcher != Launcher::Kerngraph || asked.grid[axis] != 0);
        let threads = asked.grid[axis]
            .max(fewest)
            .saturating_mul(asked.block[axis].max(1)) as u64;
        let most = u64::from(rules.largest_grid()[axis]).checked_div(cluster[axis])?;
        let covering = threads.div_ceil(block[axis].max(1) as u64 * cluster[axis]);
        clusters[axis] = covering.min(most) as i64;
    }
    let cluster = cluster.map(|side| side as i64);
    if shape.cooperative
        && let Some(resident) = (rules.resident)(&shape)
    {
        clusters = shrink(clusters, resident as i64 / volume(cluster));
    }
    shape.grid = [0, 1, 2].map(|axis| clusters[axis] * cluster[axis]);
    Some(shape)
}

/// Shortens z, then y, then x, until the product is at most `most` or all are 1.
fn shrink(mut sides: [i64; 3], most: i64) -> [i64; 3] {
    for axis in [2, 1, 0] {
        if volume(sides) > most {
            sides[axis] = 1;
            sides[axis] = (most / volume(sides).max(1)).max(1);
        }
    }
    sides
}
