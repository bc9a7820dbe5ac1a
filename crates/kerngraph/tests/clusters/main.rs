//! Launch rules, direct launches, residency and probes, through the public API.

mod direct;
mod probes;
mod sweep;

/// Runs a test that needs clusters. On a driver that has none, it must end in their refusal.
fn given_clusters(
    test: impl FnOnce(&kerngraph::Device) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let device = kerngraph::Device::cuda(0)?;
    match test(&device) {
        outcome if device.driver_version() >= (11, 8) => outcome,
        Err(error) if error.to_string().contains("clusters need CUDA 11.8") => Ok(()),
        outcome => anyhow::bail!("clusters were not refused: {outcome:?}"),
    }
}
