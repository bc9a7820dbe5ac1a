//! A kernel that has faulted: how, and what was launched last.

use rustc_hash::FxHashMap;

use super::executables::Executables;
use super::graph::kernel_words;
use super::{Failure, Found, Site};
use crate::finding::{Code, Related};
use crate::record::{Handle, LastLaunch, What, Work};

/// What a kernel has done, if the error is one that every later call repeats.
pub fn in_words(code: u32) -> Option<&'static str> {
    Some(match code {
        700 => "used an illegal address",
        702 => "run past the device's time limit",
        710 => "failed an assertion",
        714 => "overflowed or corrupted its stack",
        715 => "met an illegal instruction",
        716 => "used a misaligned address",
        717 => "used an address in the wrong memory space",
        718 => "jumped to an invalid address",
        719 => "trapped or failed in an unspecified way",
        _ => return None,
    })
}

#[derive(Debug, Default)]
pub struct Launches {
    /// The name and the first launch of each kernel.
    kernels: FxHashMap<Handle, (String, Site)>,
    last: Option<LastLaunch>,
}

fn in_clusters(name: &str, site: &Site, message: String) -> Related<Site> {
    Related {
        message,
        site: site.clone(),
        cluster_kernel: Some(name.into()),
    }
}

impl Launches {
    pub fn apply(&mut self, what: &What, site: &Site) {
        match what {
            What::KernelNamed { kernel, name } => {
                self.kernels.insert(*kernel, (name.clone(), site.clone()));
            }
            What::LastLaunch(last) => self.last = Some(*last),
            _ => {}
        }
    }

    pub fn fault(&self, how: &str, failure: &Failure, executables: &Executables) -> Found {
        let message = format!("a kernel has {how}, and no later CUDA call can succeed");
        let mut finding = failure
            .quote(Found::error(Code::DeviceFault, &failure.site, message))
            .note("this call only reports the fault, which may be that of any launch since the last wait");
        if let Some(last) = self.last {
            finding = self.name_the_launch(finding, last, executables);
        }
        if finding
            .related
            .iter()
            .any(|related| related.cluster_kernel.is_some())
        {
            finding = finding.help(
                "a block faults if it touches the shared memory of one that has not started or has \
                 exited: call cluster.sync() before the first such access, and after the last",
            );
        }
        finding.help("run the program under compute-sanitizer to find the kernel and its line")
    }

    fn name_the_launch(
        &self,
        mut finding: Found,
        last: LastLaunch,
        executables: &Executables,
    ) -> Found {
        if let Some((name, first)) = self.kernels.get(&last.kernel) {
            let kernel = kernel_words(name);
            let message = format!("the last launch was of {kernel}, which was first launched here");
            match last.clustered {
                true => finding.related.push(in_clusters(name, first, message)),
                false => finding = finding.related(first, message),
            }
        }
        if let Some((made, steps)) = executables.contents(last.exec) {
            finding = finding.related(
                made,
                "the last launch was of the graph that was instantiated here",
            );
            let mut named = Vec::new();
            for step in steps {
                if let (Work::Kernel(kernel), Some(made)) = (&step.work, &step.made)
                    && (kernel.compiled_cluster || kernel.cluster_size().is_some())
                    && !named.contains(&&kernel.name)
                    && named.len() < 4
                {
                    named.push(&kernel.name);
                    let message = format!("its {} runs in clusters", step.work.words());
                    finding
                        .related
                        .push(in_clusters(&kernel.name, made, message));
                }
            }
        }
        match last.graphs_watched || executables.made == 0 {
            true => finding,
            false => finding
                .note("repeated launches of graphs are not watched, so one may have come later"),
        }
    }
}
