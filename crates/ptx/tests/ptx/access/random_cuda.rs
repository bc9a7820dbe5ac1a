//! Random kernels in CUDA C++, for the forms that nvcc gives to indices and loops.

use fastrand::Rng;

fn pick<'a>(random: &mut Rng, all: &[&'a str]) -> &'a str {
    all[random.usize(..all.len())]
}

/// An index that depends on `i`, and is often just that.
fn index(random: &mut Rng, depth: u32) -> String {
    if depth == 2 || random.u8(..5) < 3 {
        return "i".to_owned();
    }
    let a = index(random, depth + 1);
    let b = pick(
        random,
        &["1", "2", "3", "7", "8", "10", "32", "m", "m", "n", "width"],
    );
    match random.u8(..12) {
        0..6 => format!(
            "({a} {} {b})",
            pick(random, &["+", "-", "*", "/", "%", "&", "|", "^"])
        ),
        6 => format!(
            "({a} / {b} * {} + {a} % {b})",
            pick(random, &[b, "16", "m"])
        ),
        7 => format!("({a} % {b} * n + {a} / {b})"),
        8 => format!(
            "({a} {} {b} ? {a} : {})",
            pick(random, &["<", ">", "!="]),
            index(random, depth + 1)
        ),
        9 => format!("(n - 1 - {a})"),
        10 => format!(
            "({}){a}",
            pick(
                random,
                &["signed char", "unsigned short", "unsigned", "int"]
            )
        ),
        _ => format!(
            "({a} {})",
            pick(random, &[">> 1", "<< 2", "* 0x10000000u", "+ (in[i] & 3)"])
        ),
    }
}

pub fn kernel(random: &mut Rng, name: &str) -> String {
    let ty = pick(random, &["int", "int", "unsigned", "long", "size_t"]);
    let header = pick(
        random,
        &[
            "T i = id; if (i < n)",
            "T i = id; if (i > 0 && i < n - 1)",
            "for (T i = id; i < n; i += all)",
            "for (T i = id; i <= n; i += all)",
            "for (T i = id; i < n; i += width)",
            "for (T i = id * m; i < id * m + m && i < n; i++)",
            "for (T k = 0; k < m; k++) if (T i = id * m + k; i < n)",
            "for (T k = 0; k < m; k += 2) if (T i = id + k * all; true)",
            "for (T k = m; k > 0; k--) if (T i = id * m + k; true)",
            "for (T k = threadIdx.x; k < m; k += width) if (T i = blockIdx.x * m + k; true)",
            "for (T k = 0; k < id % 7; k++) if (T i = id * 6 + k; true)",
            "if (T i = row * m + id; id < m && row < n)",
            "for (T y = row; y < 9; y += gridDim.y * blockDim.y) for (T x = id; x < m; x += all) if (T i = y * m + x; true)",
        ],
    );
    let [to, from, other] = [(); 3].map(|()| index(random, 0));
    let body = match random.u8(..6) {
        0 => format!("if (in[{from}] > 9) out[{to}] = 1; else out[{other}] = 2;"),
        1 => format!(
            "out[{to}] = (({}*)in)[{from}];",
            pick(random, &["short", "long"])
        ),
        _ => format!("out[{to}] += in[{from}];"),
    };
    format!(
        "extern \"C\" __global__ void {name}(int* out, int* in, int n, int m) {{
            using T = {ty};
            T width = blockDim.x, id = blockIdx.x * width + threadIdx.x, all = gridDim.x * width;
            T row = blockIdx.y * blockDim.y + threadIdx.y;
            {header} {{ {body} }}
        }}\n"
    )
}
