//! An update of an executable that the driver refused: which node differs, and how.

use kerngraph_plan::diagnostic::counted;
use kerngraph_plan::placement::NodeKind;

use super::executables::Step;
use super::{Failure, Found};
use crate::finding::Code;
use crate::record::{Handle, Work};

const SAME_TOPOLOGY: &str = "an update may change parameters, but not nodes, edges or their order: \
     build the graph the same way each time and skip work with cudaGraphNodeSetEnabled, or \
     instantiate it again";
const INSTANTIATE: &str = "keep that the same, or instantiate the graph again";

struct Difference<'a> {
    how: String,
    old: Option<&'a Step>,
    new: Option<&'a Step>,
    help: &'static str,
}

fn same_type(old: &Step, new: &Step) -> bool {
    std::mem::discriminant(&old.work) == std::mem::discriminant(&new.work)
}

/// The first position at which the steps are not the same work. It shows where one was put in or
/// left out, which the types alone would not.
fn first_unlike(old: &[Step], new: &[Step]) -> usize {
    let pairs = old.iter().zip(new);
    pairs
        .take_while(|(old, new)| old.work.words() == new.work.words())
        .count()
}

fn in_count<'a>(old: &'a [Step], new: &'a [Step]) -> Difference<'a> {
    let at = first_unlike(old, new);
    let (has, had) = (counted(new.len(), "node"), old.len());
    let (extra, verb) = match new.len() > old.len() {
        true => (&new[at], "is new"),
        false => (&old[at], "is gone"),
    };
    let node = extra.work.words();
    Difference {
        how: format!(
            "the graph has {has} where it had {had}; node {}, {node}, {verb}",
            at + 1
        ),
        old: (new.len() < old.len()).then_some(extra),
        new: (new.len() > old.len()).then_some(extra),
        help: SAME_TOPOLOGY,
    }
}

fn positions(after: &[usize]) -> String {
    let numbers: Vec<_> = after.iter().map(|at| (at + 1).to_string()).collect();
    match numbers.len() {
        0 => "no node".into(),
        1 => format!("node {}", numbers[0]),
        _ => format!("nodes {}", numbers.join(", ")),
    }
}

/// What an update may not change in a node.
fn in_work(old: &Work, new: &Work) -> Option<String> {
    let rows = |extent: &[u64]| extent[1..].iter().any(|&side| side > 1);
    let reshaped = |old: &[u64], new: &[u64]| {
        (old != new && (rows(old) || rows(new)))
            .then(|| format!("has the extent {new:?} where it had {old:?}"))
    };
    match (old, new) {
        (Work::Copy { extent: a, .. }, Work::Copy { extent: b, .. }) => {
            let other_spaces = old.words() != new.words();
            let spaces = other_spaces.then(|| format!("was {}", old.words()));
            spaces.or_else(|| reshaped(a, b))
        }
        (Work::Memset { extent: a, .. }, Work::Memset { extent: b, .. }) => reshaped(a, b),
        _ if old.kind() == new.kind() => None,
        _ if new.kind() == Some(NodeKind::CooperativeKernel) => Some("became cooperative".into()),
        _ => Some("is no longer cooperative".into()),
    }
}

/// The first difference. One in parameters counts only in the node that the driver `blames`, if it
/// blames any.
fn difference<'a>(
    old: &'a [Step],
    new: &'a [Step],
    blames: &dyn Fn(&Step, &Step) -> Option<&'static str>,
) -> Option<Difference<'a>> {
    if old.len() != new.len() {
        return Some(in_count(old, new));
    }
    old.iter().zip(new).zip(1..).find_map(|((old, new), at)| {
        let (was, is) = (old.work.words(), new.work.words());
        let (how, help) = if !same_type(old, new) {
            (
                format!("node {at} was {was}, and is now {is}"),
                SAME_TOPOLOGY,
            )
        } else if old.after != new.after {
            let (before, now) = (positions(&old.after), positions(&new.after));
            let how = format!("node {at}, {is}, depends on {now} where it depended on {before}");
            (how, SAME_TOPOLOGY)
        } else if !new.inner.is_empty() {
            let mut pairs = old.inner.iter().zip(&new.inner);
            let mut inner = pairs.find_map(|(old, new)| difference(old, new, blames))?;
            inner.how = format!("inside node {at}, {is}: {}", inner.how);
            return Some(inner);
        } else {
            let reason = blames(old, new)?;
            let how = in_work(&old.work, &new.work).unwrap_or(reason.into());
            (format!("node {at}, {is}, {how}"), INSTANTIATE)
        };
        Some(Difference {
            how,
            old: Some(old),
            new: Some(new),
            help,
        })
    })
}

/// `result` and `node` are what the driver gave.
pub fn refused(old: &[Step], new: &[Step], result: u32, node: Handle, failure: &Failure) -> Found {
    let reason = match result {
        2 => "has other edges, or edges of another type",
        4 | 7 => "has a kernel that cannot take the place of the old one",
        5 => "has parameters that cannot be changed",
        6 => "is of a kind that cannot be updated",
        8 => "has attributes that cannot be changed, such as its priority or cluster size",
        _ => "cannot be updated",
    };
    let named = difference(old, new, &|_, new| (new.id == node).then_some(reason));
    let guessed = || {
        difference(old, new, &|old, new| {
            in_work(&old.work, &new.work).map(|_| reason)
        })
    };
    let difference = named.or_else(guessed).unwrap_or_else(|| Difference {
        how: format!("some node {reason}"),
        old: None,
        new: None,
        help: INSTANTIATE,
    });
    finding(&difference, failure)
}

/// One node was to be set. It is not in the executable if there is no `old`.
pub fn node_refused(old: Option<&Step>, new: &Step, failure: &Failure) -> Found {
    let is = new.work.words();
    let (how, help) = match old {
        None => (
            "the node is not in the graph that it was instantiated from".into(),
            "pass a node of that very graph, and keep the graph alive",
        ),
        Some(old) if !same_type(old, new) => (
            format!("the node is {}, and cannot become {is}", old.work.words()),
            SAME_TOPOLOGY,
        ),
        Some(old) => match new.work {
            Work::Kernel(_) => None,
            _ => in_work(&old.work, &new.work),
        }
        .map_or_else(
            || {
                (
                    format!("{is} cannot be given these parameters"),
                    INSTANTIATE,
                )
            },
            |how| (format!("{is} {how}"), INSTANTIATE),
        ),
    };
    let new = None;
    finding(
        &Difference {
            how,
            old,
            new,
            help,
        },
        failure,
    )
}

fn finding(difference: &Difference<'_>, failure: &Failure) -> Found {
    let message = format!("the executable cannot be updated: {}", difference.how);
    let made = |step: Option<&Step>| step?.made.clone();
    let finding = Found::error(Code::UpdateRefused, &failure.site, message)
        .related(&made(difference.new), "the new node was made here")
        .related(&made(difference.old), "the old node was made here");
    failure.quote(finding).help(difference.help)
}
