//! The version and the target of a fused module, and the limit that they set on its parameters.

use super::{CannotFuse, FusedParam};
use crate::generator::Generator;
use crate::prologue::Prologue;
use crate::support::INDEPENDENT_THREADS_SM;

/// The first version that has sm_70. Every instruction that fusion adds is older.
const OLDEST_VERSION: (u32, u32) = (6, 0);
/// The target of a module with no members.
const OLDEST_TARGET: (u32, &str) = (50, "");

/// The directives that open the module: the latest version and target of any member.
///
/// Members rely on nothing that a later target changes, unless their own has a suffix as in `sm_90a`.
pub(super) fn header(
    generators: &[&Generator],
    params: &[FusedParam],
) -> Result<String, CannotFuse> {
    let target_of = |generator: &&'_ Generator| {
        let module = &generator.module;
        let suffix = ["a", "f"]
            .into_iter()
            .find(|it| module.text(&module.header.sm_span).ends_with(it));
        (module.header.sm, suffix.unwrap_or(""))
    };
    let targets = || generators.iter().map(target_of);
    // The features of an `a` target include those of the `f` target with its number.
    let latest = targets().max_by_key(|&(sm, suffix)| (sm, suffix == "a", suffix == "f"));
    let (mut sm, suffix) = latest.unwrap_or(OLDEST_TARGET);
    if let Some((own, suffix)) = targets().find(|&(own, suffix)| own < sm && !suffix.is_empty()) {
        return Err(CannotFuse::Target(format!("sm_{own}{suffix}")));
    }
    // Below this, a variant would not wait because of the volatile read of the cancel word.
    if generators.iter().any(|it| it.programmatic_launch) {
        sm = sm.max(INDEPENDENT_THREADS_SM);
    }
    let versions = generators.iter().map(|it| it.module.header.version);
    let (major, minor) = versions.fold(OLDEST_VERSION, Ord::max);

    let bytes = params.iter().fold(0_u64, |end, param| {
        end.next_multiple_of(param.align.into()) + u64::from(param.bytes)
    });
    // The higher limit of newer drivers cannot be relied on.
    let limit = 4096 - size_of::<Prologue>() as u64;
    if bytes > limit {
        return Err(CannotFuse::ParameterSize { bytes, limit });
    }
    Ok(format!(
        ".version {major}.{minor}\n.target sm_{sm}{suffix}\n.address_size 64\n"
    ))
}
