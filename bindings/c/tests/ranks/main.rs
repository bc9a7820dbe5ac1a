//! Several ranks of NCCL on one GPU. Their processes talk only to each other, over the loopback interface.

#[expect(dead_code, reason = "the front's tests use the rest")]
#[path = "../front/project.rs"]
mod project;

mod ranks {
    use std::path::Path;
    use std::process::Command;
    use std::sync::LazyLock;
    use std::{fs, thread};

    use anyhow::Result;

    use crate::project::{Project, example, run};

    const LOOPBACK: [(&str, &str); 4] = [
        ("NCCL_SOCKET_IFNAME", "=lo"),
        ("NCCL_IB_DISABLE", "1"),
        ("NCCL_NET_PLUGIN", "none"),
        ("NCCL_RAS_ENABLE", "0"),
    ];

    static PEERS: LazyLock<Project> = LazyLock::new(|| {
        let project = Project::beside_prefix().unwrap();
        fs::write(project.path("peers.cu"), include_str!("peers.cu")).unwrap();
        run((project.nvcc("peers")).args(["peers.cu", "-lkerngraph", "-lnccl"])).unwrap();
        project
    });

    /// NCCL refuses two ranks on one GPU unless it takes them for two hosts.
    fn host_of(rank: usize) -> String {
        format!("host{rank}")
    }

    fn peer(case: &str, (rank, ranks): (usize, usize), folder: &Path) -> Command {
        let mut command = PEERS.program("peers");
        command.envs(LOOPBACK).env("NCCL_HOSTID", host_of(rank));
        command.args([case, &rank.to_string(), &ranks.to_string()]);
        command.arg(folder.join("identifier"));
        command
    }

    fn both_pass(case: &str) -> Result<()> {
        let folder = tempfile::tempdir()?;
        let start = |rank| {
            let mut command = peer(case, (rank, 2), folder.path());
            thread::spawn(move || run(&mut command))
        };
        let outputs = [0, 1].map(start).map(|it| it.join().unwrap());
        let passed = |it: &Result<String>| it.as_ref().is_ok_and(|it| it.contains("passed\n"));
        assert!(outputs.iter().all(passed), "{outputs:#?}");
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn collectives_stay_paired_whatever_each_rank_plans_and_records() -> Result<()> {
        both_pass("in-step")
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_rank_ends_with_an_error_when_its_peer_dies() -> Result<()> {
        both_pass("dies")
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn all_end_with_an_error_when_one_is_cancelled() -> Result<()> {
        both_pass("cancelled")
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn without_graph_mixing_the_loop_stays_on_the_device() -> Result<()> {
        let with_mixing = |setting| {
            let folder = tempfile::tempdir()?;
            run(peer("alone", (0, 1), folder.path()).env("NCCL_GRAPH_MIXING_SUPPORT", setting))
        };
        let (on, off) = (with_mixing("1")?, with_mixing("0")?);
        let has_while_nodes = kerngraph::Device::cuda(0)?.driver_version() >= (12, 4);
        assert_eq!(off.contains("while-node "), has_while_nodes, "{off}");
        assert!(on.contains("host-driven "), "{on}");
        if has_while_nodes {
            let names = ["graph-mixing", "NCCL_GRAPH_MIXING_SUPPORT=0"];
            assert!(names.iter().all(|name| on.contains(name)), "{on}");
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn conjugate_gradient_under_mpirun_gives_the_solution_of_one_rank() -> Result<()> {
        let project = Project::new()?;
        let mut nvcc = project.nvcc("cg_ranks");
        nvcc.args(["-ccbin", "mpicxx"]).arg(example("cg_ranks.cu"));
        run(nvcc.args(["-DOMPI_SKIP_MPICXX", "-lkerngraph", "-lnccl"]))?;
        let solve = |ranks: usize| -> Result<Vec<f64>> {
            let mut mpirun = project.with_library("mpirun");
            mpirun.envs(LOOPBACK).args(["--timeout", "90"]);
            mpirun.args(["--allow-run-as-root", "--oversubscribe"]);
            let settings = [
                ("pml", "ob1"),
                ("btl", "self,tcp"),
                ("btl_tcp_if_include", "lo"),
                ("oob_tcp_if_include", "lo"),
            ];
            mpirun.envs(settings.map(|(name, value)| (format!("OMPI_MCA_{name}"), value)));
            for rank in 0..ranks {
                mpirun.args((rank > 0).then_some(":"));
                mpirun.args(["-n", "1", "env", &format!("NCCL_HOSTID={}", host_of(rank))]);
                mpirun.args(["./cg_ranks", "solution"]);
            }
            println!("{ranks}: {}", run(&mut mpirun)?);
            let bytes = fs::read(project.path("solution"))?;
            Ok(bytemuck::allocation::pod_collect_to_vec(&bytes))
        };
        let (one, two) = (solve(1)?, solve(2)?);
        const SIDE: usize = 48;
        assert_eq!((one.len(), two.len()), (SIDE * SIDE, SIDE * SIDE));
        // A row or column before the first wraps around to one after the last.
        let at = |row, column| match row < SIDE && column < SIDE {
            true => two[row * SIDE + column],
            false => 0.0,
        };
        for (i, expected) in one.iter().enumerate() {
            let (row, column) = (i / SIDE, i % SIDE);
            assert!((two[i] - expected).abs() < 1e-7, "{i}: {}", two[i]);
            let vertical = at(row.wrapping_sub(1), column) + at(row + 1, column);
            let horizontal = at(row, column.wrapping_sub(1)) + at(row, column + 1);
            let residual = 4.0 * two[i] - vertical - horizontal - (1 + i % 7) as f64;
            assert!(residual.abs() < 1e-7, "{i}: {residual}");
        }
        Ok(())
    }
}
