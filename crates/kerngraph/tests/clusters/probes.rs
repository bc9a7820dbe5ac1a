//! Probes inside kernels.

use anyhow::Result;
use kerngraph::probe::*;
use kerngraph::*;

const KERNELS: &str = include_str!("kernels.cu");

fn median(samples: &Samples, span: &str, mark: Mark) -> Result<u64> {
    let times = samples.span(span)?.cycles(mark);
    Ok(times.expect("the span makes this mark").median().get())
}

#[test]
fn the_header_needs_no_path_and_takes_any_plain_value() -> Result<()> {
    let source = "#include <kerngraph/probe.cuh>
        struct Odd { char a[3]; };
        __global__ void k(volatile double* x, char* c, const float4* v, kerngraph::Probe probe) {
            int few[3] = {c[0], c[1], c[2]};
            kerngraph::Span span(probe, 0, x, few);
            span.arrived(x[0], c[0], v[0], few, *(Odd*)c, c, true);
            span.cluster_finished();
        }";
    for (architecture, on) in [("sm_75", "1"), ("sm_90", "1"), ("sm_90", "0")] {
        let source = Source::new(source).architecture(architecture);
        let module = Device::reference().compile(source.define("KERNGRAPH_PROBES", on))?;
        assert_eq!(module.kernel("k")?.name(), "k");
    }
    Ok(())
}

#[test]
fn a_probe_refuses_bad_names_and_sizes_and_starts_empty() -> Result<()> {
    let device = Device::reference();
    assert!(device.probe(&["a", "a"], 1).is_err());
    assert!(device.probe(&["a"], usize::MAX).is_err());
    assert!(device.probe(&["a"], 0)?.take()?.as_slice().is_empty());
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_probe_subtracts_its_cost_and_tells_issue_from_arrival() -> Result<()> {
    let device = Device::cuda(0)?;
    let (module, stream) = (device.compile(KERNELS)?, device.stream()?);
    let probe = device.probe(&["first", "second"], 32)?;
    let (empty, load) = (module.kernel("empty_spans")?, module.kernel("one_load")?);
    // SAFETY: the kernel touches only the probe.
    unsafe { device.launch(&stream, &empty, Shape::blocks(1, 32), &probe) }?;
    let samples = probe.take()?;
    println!("{samples}");
    assert!(median(&samples, "first", Mark::Issued)? <= 2);
    assert!(median(&samples, "second", Mark::Arrived)? <= 4);

    let x = device.zeros::<u32>(1024)?;
    // SAFETY: the kernel reads within the first 1,024 words.
    unsafe { device.launch(&stream, &load, Shape::blocks(1, 32), (read(&x), &probe)) }?;
    let samples = probe.take()?;
    println!("{samples}");
    assert!(median(&samples, "first", Mark::Issued)? < 20);
    assert!(median(&samples, "first", Mark::Arrived)? > 150);
    assert!((15..45).contains(&median(&samples, "second", Mark::Arrived)?));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn samples_come_from_every_warp_and_trip_of_a_graph_loop() -> Result<()> {
    crate::given_clusters(probe_stragglers)
}

fn probe_stragglers(device: &Device) -> Result<()> {
    let kernel = device.compile(KERNELS)?.kernel("stragglers")?;
    let probe = device.probe(&["pause"], 7 * 8 + 3)?;
    let mut g = Graph::new("probed");
    g.repeat(Loop::times(7), |g| {
        // SAFETY: the kernel touches only the probe.
        unsafe { g.launch(&kernel, Shape::blocks(4, 64), &probe) };
    });
    let mut probed = g.compile(device)?;
    probed.run()?;
    let samples = probe.take()?;
    println!("{samples}");
    assert_eq!(samples.as_slice().len() as u64 + samples.migrated(), 7 * 8);
    assert_eq!(samples.by_block().len(), 4);
    assert!(samples.by_multiprocessor().len() > 1);
    for (block, samples) in samples.by_block() {
        let late = block % 2 * 20_000;
        let least = |mark| samples.cycles(mark).unwrap().quantile(0.25).get();
        let marks = [Mark::Issued, Mark::BlockFinished, Mark::ClusterFinished];
        for (mark, expected) in marks.into_iter().zip([late, late + 5000, 25_000]) {
            assert!(least(mark).abs_diff(expected) < 1000, "{block} {mark:?}");
        }
    }

    probed.run()?;
    probed.run()?;
    let full = probe.take()?;
    assert_eq!(full.as_slice().len(), 7 * 8 + 3);
    assert_eq!(full.dropped() + full.migrated(), 7 * 8 - 3);
    Ok(())
}
