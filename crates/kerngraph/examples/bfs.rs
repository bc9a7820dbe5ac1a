//! Breadth-first search in one launch, with a frontier whose size only the device knows.
//!
//! The grid of each level comes from the device too, and has a thread for every few vertices of the
//! frontier. It needs a GPU and NVRTC.

use std::collections::VecDeque;
use std::sync::mpsc;

use anyhow::{Result, ensure};
use kerngraph::{Device, DeviceSize, Graph, Loop, Shape, Twin, read, update, write};

const SOURCE: &str = "
__global__ void expand(const unsigned* starts, const unsigned* targets, const unsigned long long* trip,
                       const unsigned* frontier, const unsigned* size,
                       unsigned* levels, unsigned* next, unsigned* next_size) {
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < *size; i += gridDim.x * blockDim.x)
    for (unsigned edge = starts[frontier[i]]; edge < starts[frontier[i] + 1]; ++edge)
      if (atomicCAS(&levels[targets[edge]], ~0u, unsigned(*trip) + 1) == ~0u)
        next[atomicAdd(next_size, 1)] = targets[edge];
}";

const UNREACHED: u32 = u32::MAX;
const THREADS: usize = 256;
const VERTICES_A_THREAD: usize = 4;

/// A directed graph. The edges of vertex `v` are `targets[starts[v]..starts[v + 1]]`.
struct Network {
    starts: Vec<u32>,
    targets: Vec<u32>,
}

impl Network {
    fn random(vertices: u32) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut starts, mut targets) = (vec![0], Vec::new());
        for _ in 0..vertices {
            targets.extend((0..random.u32(1..6)).map(|_| random.u32(..vertices)));
            starts.push(targets.len() as u32);
        }
        Self { starts, targets }
    }

    fn vertices(&self) -> usize {
        self.starts.len() - 1
    }

    fn neighbours(&self, vertex: u32) -> &[u32] {
        let vertex = vertex as usize;
        &self.targets[self.starts[vertex] as usize..self.starts[vertex + 1] as usize]
    }

    fn levels_on_the_host(&self, source: u32) -> Vec<u32> {
        let mut levels = vec![UNREACHED; self.vertices()];
        levels[source as usize] = 0;
        let mut queue = VecDeque::from([source]);
        while let Some(vertex) = queue.pop_front() {
            for &target in self.neighbours(vertex) {
                if levels[target as usize] == UNREACHED {
                    levels[target as usize] = levels[vertex as usize] + 1;
                    queue.push_back(target);
                }
            }
        }
        levels
    }
}

/// What the reference device runs in place of the kernel.
fn expand_twin(k: &Twin<'_>) -> kerngraph::Result<()> {
    let (starts, targets) = (k.read(0)?, k.read(1)?);
    let network = Network { starts, targets };
    let (level, size) = (k.read::<u64>(2)?[0] as u32 + 1, k.read::<u32>(4)?[0]);
    let (mut levels, mut next) = (k.read::<u32>(5)?, Vec::new());
    for &vertex in &k.read::<u32>(3)?[..size as usize] {
        for &target in network.neighbours(vertex) {
            if levels[target as usize] == UNREACHED {
                levels[target as usize] = level;
                next.push(target);
            }
        }
    }
    k.write(5, &levels)?;
    k.write(6, &next)?;
    k.write(7, &[k.read::<u32>(7)?[0] + next.len() as u32])
}

fn search(device: &Device, network: &Network) -> Result<()> {
    let expand = device.compile(SOURCE)?.kernel("expand")?;
    let expand = expand.with_twin(expand_twin);
    let n = network.vertices();
    let starts = device.upload(&network.starts)?;
    let targets = device.upload(&network.targets)?;
    let levels = device.zeros::<u32>(n)?;

    let mut g = Graph::new("bfs");
    let source = g.param_in("source", 0..=n as u32 - 1, None);
    let [frontier, next] = ["frontier", "next"].map(|name| g.temp::<u32>(name, n));
    let [size, next_size] = ["size", "next size"].map(|name| g.temp::<u32>(name, 1));
    g.fill(&levels, UNREACHED);
    g.fill(&levels.at(source), 0);
    g.fill(&frontier.at(0), source);
    g.fill(&size, 1);

    let (sender, sizes) = mpsc::channel();
    let until_empty = Loop::while_(&size)
        .rotate(&[&frontier, &next])
        .rotate(&[&size, &next_size]);
    g.repeat(until_empty, |g| {
        g.emit("frontier size", &size, move |size| sender.send(size[0]));
        g.fill(&next_size, 0);
        let trip = g.trip_index();
        #[rustfmt::skip]
        let args = (read(&starts), read(&targets), read(&trip), read(&frontier), read(&size),
            update(&levels), write(&next), update(&next_size));
        let blocks = DeviceSize::new(&size, n).div_ceil(THREADS * VERTICES_A_THREAD);
        // SAFETY: each edge leads to one of `n` vertices, and each of those joins one frontier.
        unsafe { g.launch(&expand, Shape::blocks_from(blocks, THREADS), args) };
    });

    let mut bfs = g.compile(device)?;
    for from in [0, n as u32 / 2, n as u32 - 1] {
        bfs.set(source, from)?;
        bfs.run()?;
        let sizes: Vec<u32> = sizes.try_iter().collect();
        println!("from {from}, the frontiers hold {sizes:?}");
        let expected = network.levels_on_the_host(from);
        let reached = expected.iter().filter(|&&level| level != UNREACHED).count();
        ensure!(
            levels.download()? == expected,
            "the host finds other levels"
        );
        ensure!(sizes.iter().sum::<u32>() == reached as u32, "a size is off");
    }
    println!("{n} levels agree with the host each time");
    Ok(())
}

pub(crate) fn main() -> Result<()> {
    search(&Device::cuda(0)?, &Network::random(1 << 20))
}

#[cfg(test)]
mod tests {
    use super::*;
    use kerngraph::DeviceOptions;

    #[test]
    fn the_twin_agrees_with_the_host_on_old_and_new_drivers() -> Result<()> {
        for (major, minor) in [(11, 4), (12, 4), (13, 0)] {
            let device = DeviceOptions::reference().driver_cap(major, minor).open()?;
            search(&device, &Network::random(5000))?;
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn it_agrees_with_the_host() -> Result<()> {
        main()
    }
}
