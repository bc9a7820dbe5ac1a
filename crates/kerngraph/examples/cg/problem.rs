//! The matrix: read from a Matrix Market file, or made.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use sprs::{CsMatI, TriMat};

/// A symmetric matrix with a positive diagonal, in compressed rows.
pub struct Matrix {
    /// Where each row begins in `columns` and `values`, and where the last one ends.
    pub starts: Vec<u32>,
    /// The column of each entry, which is less than the number of rows.
    pub columns: Vec<u32>,
    pub values: Vec<f64>,
    pub inverse_diagonal: Vec<f64>,
}

impl Matrix {
    /// Reads a file in the coordinate format: real or integer, and general or symmetric.
    /// The values of an entry that is listed more than once are added up.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Self::parse(&String::from_utf8_lossy(&std::fs::read(path)?));
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    /// The five-point Laplacian on a square grid.
    pub fn poisson(side: usize) -> Result<Self> {
        let n = side * side;
        let mut entries = TriMat::new((n, n));
        for i in 0..n {
            entries.add_triplet(i, i, 4.0);
            let (left, above) = ((i % side > 0).then(|| i - 1), i.checked_sub(side));
            for j in left.into_iter().chain(above) {
                entries.add_triplet(i, j, -1.0);
                entries.add_triplet(j, i, -1.0);
            }
        }
        Self::new(n, &entries)
    }

    pub fn unknowns(&self) -> usize {
        self.inverse_diagonal.len()
    }

    pub fn times(&self, x: &[f64]) -> Vec<f64> {
        multiply(&self.starts, &self.columns, &self.values, x)
    }

    pub fn parse(text: &str) -> Result<Self> {
        let lines = text.trim_start_matches('\u{feff}').lines();
        let lines = lines.flat_map(|line| line.split('\r')).map(str::trim);
        let mut lines = lines.zip(1..).filter(|(line, _)| !line.is_empty());
        let symmetry = symmetry(lines.next().context("the file is empty")?.0)?;
        let mut lines = lines.filter(|(line, _)| !line.starts_with('%'));
        let (n, count) = size(lines.next().context("the file ends before its size")?)?;
        let lines: Vec<(&str, usize)> = lines.collect();
        let found = lines.len();
        ensure!(
            found == count,
            "the size line promises {count} entries and {found} follow: the file is cut short or damaged"
        );

        // `sprs` hangs on a short header and panics on an index out of range. So it gets the entries
        // under a header that admits any index, and `new` checks the range.
        let any = usize::MAX;
        let mut clean =
            format!("%%MatrixMarket matrix coordinate real general\n{any} {any} {count}\n");
        clean.extend(lines.iter().flat_map(|&(line, _)| [line, "\n"]));
        let mut unread = clean.as_bytes();
        let Ok(mut entries) = sprs::io::read_matrix_market_from_bufread(&mut unread) else {
            let after = unread.iter().filter(|&&byte| byte == b'\n').count();
            let (line, number) = lines[count - after - 1];
            bail!("line {number} is {line:?}: expected a row and a column from 1, and a number");
        };
        if symmetry == "symmetric" {
            add_mirror_images(&mut entries)?;
        }
        Self::new(n, &entries)
    }

    fn new(n: usize, entries: &TriMat<f64>) -> Result<Self> {
        let most = i32::MAX as usize;
        ensure!(entries.nnz() <= most, "there are over {most} entries");
        ensure!(
            n <= entries.nnz(),
            "{n} rows have only {} entries, so there is a zero on the diagonal",
            entries.nnz()
        );
        let mut checked = sprs::TriMatI::new((n, n));
        for (&value, (i, j)) in entries {
            let at = (i + 1, j + 1);
            ensure!(i < n && j < n, "entry {at:?} is outside {n} by {n}");
            ensure!(value.is_finite(), "entry {at:?} is {value}");
            checked.add_triplet(i, j, value);
        }
        let a: CsMatI<f64, u32> = checked.to_csr();
        let entry = |i, j| a.get(i, j).copied().unwrap_or(0.0);
        if let Some(i) = (0..n).find(|&i| entry(i, i) <= 0.0) {
            let (row, value) = (i + 1, entry(i, i));
            bail!("the diagonal is {value} in row {row}, so the matrix is not positive definite");
        }
        for (&value, (i, j)) in &a {
            let (i, j) = (i as usize, j as usize);
            let (mirror, scale) = (entry(j, i), entry(i, i).sqrt() * entry(j, j).sqrt());
            ensure!(
                (value - mirror).abs() <= 1e-12 * scale,
                "entry {:?} is {value} and its mirror is {mirror}: the matrix must be symmetric",
                (i + 1, j + 1)
            );
        }
        let inverse_diagonal = (0..n).map(|i| entry(i, i).recip()).collect();
        let (starts, columns, values) = a.into_raw_storage();
        Ok(Self {
            starts,
            columns,
            values,
            inverse_diagonal,
        })
    }
}

/// Completes the entries of a symmetric file, which lists only one of each mirrored pair.
fn add_mirror_images(entries: &mut TriMat<f64>) -> Result<()> {
    let off_diagonal = entries.triplet_iter().filter(|(_, (i, j))| i != j);
    let off_diagonal: Vec<_> = off_diagonal.map(|(&value, at)| (value, at)).collect();
    let listed: HashSet<_> = off_diagonal.iter().map(|&(_, at)| at).collect();
    for (value, (i, j)) in off_diagonal {
        ensure!(
            !listed.contains(&(j, i)),
            "entry {:?} and its mirror are both listed, but a symmetric file holds only one \
             triangle: remove one of them, or write `general` in the first line",
            (i + 1, j + 1)
        );
        entries.add_triplet(j, i, value);
    }
    Ok(())
}

/// Whether the first line announces a general or a symmetric matrix.
fn symmetry(banner: &str) -> Result<&'static str> {
    let banner = banner.to_lowercase();
    let words: Vec<_> = banner.split_whitespace().collect();
    let ["%%matrixmarket", "matrix", format, field, symmetry] = words[..] else {
        bail!(
            "it does not begin like `%%MatrixMarket matrix coordinate real general`: \
             give a Matrix Market file, unpacked and in UTF-8"
        );
    };
    ensure!(
        format == "coordinate",
        "its format is {format:?}: save it as a sparse matrix, in the coordinate format"
    );
    ensure!(
        matches!(field, "real" | "integer"),
        "it is a {field:?} matrix: the solver needs real or integer values"
    );
    ["general", "symmetric"]
        .into_iter()
        .find(|&known| known == symmetry)
        .with_context(|| format!("it is {symmetry:?}: the solver needs a symmetric matrix"))
}

/// The order of the matrix, and the number of entries listed.
fn size((line, number): (&str, usize)) -> Result<(usize, usize)> {
    let numbers: Result<Vec<usize>, _> = line.split_whitespace().map(str::parse).collect();
    let Ok(&[rows, columns, count]) = numbers.as_deref() else {
        bail!("line {number} is {line:?}: expected the numbers of rows, columns and entries");
    };
    ensure!(
        rows == columns && rows > 0,
        "the matrix is {rows} by {columns}: it must be square, and not empty"
    );
    Ok((rows, count))
}

/// The product of a matrix in compressed rows and a vector.
pub fn multiply(starts: &[u32], columns: &[u32], values: &[f64], x: &[f64]) -> Vec<f64> {
    let term = |k: u32| values[k as usize] * x[columns[k as usize] as usize];
    let row = |ends: &[u32]| (ends[0]..ends[1]).map(term).sum();
    starts.windows(2).map(row).collect()
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// `‖a − b‖ / ‖b‖`
pub fn relative_distance(a: &[f64], b: &[f64]) -> f64 {
    let squares: f64 = a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum();
    (squares / dot(b, b)).sqrt()
}
