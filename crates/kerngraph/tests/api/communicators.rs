//! What becomes of a communicator when runs end early. Its steps here move no data.

use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use kerngraph::*;

fn communicator() -> (Communicator, Receiver<&'static str>) {
    let (sender, endings) = channel();
    let ending = |name| {
        let sender = sender.clone();
        move || sender.send(name).unwrap()
    };
    let communicator = Communicator::new(ending("destroy"), ending("abort"));
    (communicator, endings)
}

fn collective(
    g: &mut Graph,
    communicator: &Communicator,
    call: impl Fn() -> Result<()> + Send + Sync + 'static,
) {
    let options = CaptureOptions::default().communicator(communicator);
    // SAFETY: it touches no memory.
    unsafe { g.capture_with("sum", options.lane(Token::new()), (), move |_, ()| call()) };
}

fn looping(communicator: &Communicator, trips: usize) -> Result<Executable> {
    let mut g = Graph::new("ranks");
    g.repeat(Loop::times(trips), |g| {
        collective(g, communicator, || Ok(()))
    });
    Ok(g.compile(&Device::reference())?)
}

#[test]
fn it_is_destroyed_after_the_last_executable() -> Result<()> {
    let (communicator, endings) = communicator();
    let mut executable = looping(&communicator, 3)?;
    drop(communicator);
    executable.run()?;
    // There is no run to stop.
    executable.canceller().cancel();
    executable.run_within(Duration::from_secs(60))?;
    let refusal = executable.benchmark(&BenchmarkOptions::default());
    assert!(refusal.unwrap_err().to_string().contains("some ranks"));
    assert!(endings.try_recv().is_err());
    drop(executable);
    assert_eq!(Vec::from_iter(endings), ["destroy"]);
    Ok(())
}

#[test]
fn a_time_limit_aborts_it_and_ends_every_run_that_uses_it() -> Result<()> {
    let (communicator, endings) = communicator();
    let (started, has_started) = channel();
    let mut g = Graph::new("other");
    g.repeat(Loop::times(1 << 60), |g| {
        collective(g, &communicator, move || Ok(started.send(())?));
    });
    let mut other = g.compile(&Device::reference())?;
    let other = thread::spawn(move || other.run().is_err());
    has_started.recv()?;

    let mut executable = looping(&communicator, 1 << 60)?;
    let error = executable.run_within(Duration::from_millis(5)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled);
    assert!(error.to_string().contains("communicator has been aborted"));
    assert_eq!(endings.recv()?, "abort");
    assert!(other.join().unwrap() && communicator.is_aborted());
    assert_eq!(
        executable.run().unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    drop((g, executable, communicator));
    assert_eq!(endings.iter().count(), 0);
    Ok(())
}

#[test]
fn a_failed_step_aborts_it() -> Result<()> {
    let (communicator, endings) = communicator();
    let mut g = Graph::new("ranks");
    collective(&mut g, &communicator, || bail!("no"));
    let error = g.compile(&Device::reference())?.run().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Callback);
    drop((g, communicator));
    assert_eq!(Vec::from_iter(endings), ["abort"]);
    Ok(())
}

#[test]
fn its_steps_run_in_the_order_written_whatever_their_lanes() -> Result<()> {
    for seed in 0..10 {
        let ((communicator, _endings), (sender, order)) = (communicator(), channel());
        let mut g = Graph::new("ranks");
        for step in 0..5 {
            let sender = sender.clone();
            collective(&mut g, &communicator, move || Ok(sender.send(step)?));
        }
        let device = DeviceOptions::reference().seed(seed).open()?;
        g.compile(&device)?.run()?;
        assert_eq!(Vec::from_iter(order.try_iter()), [0, 1, 2, 3, 4]);
        drop((g, communicator));
    }
    Ok(())
}
