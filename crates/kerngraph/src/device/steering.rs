//! Loads the kernels that work out compound conditions and sizes from device memory, each with its twin.

use std::sync::Arc;

use kerngraph_plan::features::Feature;
use kerngraph_plan::steering::{SteeringKernels, SteeringNeeds, TermCode};
use kerngraph_plan::target::{self, KernelParam};
use kerngraph_plan::value::Value;
use kerngraph_ptx::Generator;

use super::Device;
use super::kernel::Code;
use super::module::Module;
use super::twin::Twin;
use crate::error::{MapDriverError, Result};

/// `kg_compare`, `kg_read_size` and `kg_count_down`.
pub(super) type Loaded = [Arc<Code>; 3];

impl Device {
    /// What a graph with these needs is laid out with.
    pub(crate) fn steering_kernels(
        &self,
        needs: &SteeringNeeds,
    ) -> Result<Option<SteeringKernels>> {
        if !needs.any {
            return Ok(None);
        }
        let [compare, read_size, count_down] = self.load_steering_kernels()?;
        let resized = (needs.resized.iter())
            .map(|(&id, kernel)| Ok((id, self.resized(Code::of(&**kernel))?)));
        Ok(Some(SteeringKernels {
            compare,
            read_size,
            count_down,
            resized: resized.collect::<Result<_>>()?,
        }))
    }

    fn load_steering_kernels(&self) -> Result<Loaded> {
        if let Some(loaded) = self.0.steering_kernels.get() {
            return Ok(loaded.clone());
        }
        let text = include_str!("builtins/conditions.ptx");
        let module = Module::from_ptx(self, text, Vec::new()).driver_err()?;
        let kernel = |name: &str, twin: fn(&Twin<'_>) -> Result<()>| {
            let kernel = module.kernel(&format!("kg_{name}"))?.with_twin(twin);
            Ok(Arc::new(Code::of_ours(kernel, name)))
        };
        let loaded: [Result<_>; 3] = [
            kernel("compare", compare),
            kernel("read_size", read_size),
            kernel("count_down", count_down),
        ];
        let [compare, read_size, count_down] = loaded;
        let loaded = [compare?, read_size?, count_down?];
        Ok(self.0.steering_kernels.get_or_init(|| loaded).clone())
    }

    /// A copy of a kernel that reads the first side of its grid from memory. The inner error says why
    /// there is none, in a clause that follows "it".
    fn resized(&self, original: &Code) -> Result<Result<Arc<dyn target::Kernel>, String>> {
        let mut code = match (&original.facts.variant, &original.ptx) {
            (Err(why), _) => return Ok(Err(why.to_string())),
            (Ok(()), None) => {
                let mut twin_alone = original.clone();
                let address = KernelParam {
                    bytes: 8,
                    float: None,
                };
                twin_alone
                    .facts
                    .params
                    .iter_mut()
                    .for_each(|params| params.push(address));
                twin_alone
            }
            (Ok(()), Some((module, entry))) => {
                let (source, ptx) = (module.generator.module(), original.facts.ptx.as_ref());
                // The reference device runs no code, and so needs no address.
                let address_of =
                    |symbol: &str| ptx?.variable(symbol).or(self.is_reference().then_some(0));
                let waits = self.0.target.has(Feature::ProgrammaticEdges);
                let text = Generator::for_loaded(source.source(), waits)
                    .map_err(|why| format!("cannot be read: {why}"))
                    .and_then(|it| {
                        (it.with_grid_in_memory(*entry, address_of)).map_err(|why| why.to_string())
                    });
                let module = match text {
                    Ok(text) => Module::from_ptx(self, &text, Vec::new()).driver_err()?,
                    Err(why) => return Ok(Err(why)),
                };
                Arc::unwrap_or_clone(module.kernel(&source.entries()[*entry].name)?.0)
            }
        };
        if let (Some(copy), Some(original)) = (&code.plain, &original.plain) {
            copy.copy_carveout(original).driver_err()?;
        }
        // The copy uses the variables of the original's module.
        (code.module, code.twin) = (original.module.clone(), original.twin.clone());
        (code.facts.name, code.facts.reads_its_grid) = (original.facts.name.clone(), true);
        Ok(Ok(Arc::new(code)))
    }
}

/// The bits of the one element that an argument points to.
fn bits(k: &Twin<'_>, index: usize) -> Result<u64> {
    let bytes = k.read::<u8>(index)?.into_iter().rev();
    Ok(bytes.fold(0, |bits, byte| bits << 8 | u64::from(byte)))
}

fn compare(k: &Twin<'_>) -> Result<()> {
    let term = |at| {
        let operands = [bits(k, at)?, bits(k, at + 1)?, k.value(at + 2)?];
        Result::Ok(TermCode(k.value(at + 3)?).holds(operands))
    };
    let holds = match (term(1)?, term(5)?, k.value::<u32>(9)?) {
        (first, second, 0) => first && second,
        (first, second, _) => first || second,
    };
    k.write(0, &[u32::from(holds)])
}

fn read_size(k: &Twin<'_>) -> Result<()> {
    let (ty, bits) = (TermCode(k.value(2)?).ty(), bits(k, 1)?);
    let (value, most) = (Value { ty, bits }.as_integer(), k.value::<u64>(3)?);
    if (0..=most.into()).contains(&value) {
        return k.write(0, &[(value as u64).div_ceil(k.value(4)?)]);
    }
    if k.read::<u64>(6)?[0] == 0 {
        let step = u64::from(k.value::<u32>(5)?) + 1;
        k.write(6, &[step, value as u64, (value < 0).into(), most])?;
    }
    k.write(7, &[kerngraph_plan::program::mailbox::CANCEL_OBEYED])?;
    k.write(0, &[0_u64])
}

fn count_down(k: &Twin<'_>) -> Result<()> {
    k.write(0, &[bits(k, 0)?.wrapping_sub(1)])
}

/// The PTX, run on the emulator.
#[cfg(test)]
mod tests {
    use kerngraph_emulator::{Launch, Memory, Module};
    use kerngraph_plan::value::{Class, Comparison, Type};

    use super::*;

    const TEXT: &str = include_str!("builtins/conditions.ptx");

    fn types() -> impl Iterator<Item = Type> {
        let sizes =
            |class, sizes: &'static [u8]| sizes.iter().map(move |&bytes| Type { class, bytes });
        (sizes(Class::Unsigned, &[1, 2, 4, 8]).chain(sizes(Class::Signed, &[1, 2, 4, 8])))
            .chain(sizes(Class::Float, &[2, 4, 8]))
            .chain(sizes(Class::Bfloat, &[2]))
    }

    /// Those at which either kind of number wraps or changes its meaning, with their neighbours.
    fn edges(ty: Type) -> Vec<Value> {
        let sign = 1_i128 << (8 * ty.bytes - 1);
        let infinity = ty.is_float().then(|| ty.float(f64::INFINITY).bits.into());
        let edges = [0, 5]
            .into_iter()
            .chain(infinity)
            .flat_map(|it| [it, it | sign]);
        Vec::from_iter(
            edges
                .flat_map(|it| [it - 1, it, it + 1])
                .map(|it| ty.integer(it)),
        )
    }

    fn launch(module: &Module, name: &str, args: &[&[u8]]) {
        let mut launch = Launch::new([1; 3], [1; 3]);
        launch.args = args.iter().map(|it| it.to_vec()).collect();
        module.launch(name, &launch).unwrap();
    }

    #[test]
    fn the_device_and_the_twin_compare_as_a_guard_does() {
        use Comparison::*;
        let (memory, mut rng) = (Memory::default(), fastrand::Rng::with_seed(1));
        let (module, result) = (Module::load(TEXT, &memory).unwrap(), memory.upload(&[0; 4]));
        for ty in types() {
            assert_eq!(TermCode::of_type(ty).ty(), ty);
            let values = edges(ty);
            let place = |value: &Value| memory.upload(&value.bits.to_le_bytes()[..ty.bytes.into()]);
            let places = Vec::from_iter(values.iter().map(place));
            for _ in 0..1000 {
                let [(first, a), (second, b)] = [(); 2].map(|()| {
                    let [i, j, k] = [(); 3].map(|()| rng.usize(..values.len()));
                    let comparison = rng.choice([Eq, Ne, Lt, Le, Gt, Ge]).unwrap();
                    let (negated, is_element) = (rng.bool(), rng.bool());
                    let code = TermCode::new(ty, comparison, negated, is_element);
                    let bound = values[if is_element { j } else { k }];
                    let holds = comparison.window(bound).holds(values[i]) != negated;
                    assert_eq!(code.holds([i, j, k].map(|it| values[it].bits)), holds);
                    let words = [places[i], places[j], values[k].bits].map(u64::to_le_bytes);
                    ((words, code.0.to_le_bytes()), holds)
                });
                let (is_or, result_at) = (rng.bool(), result.to_le_bytes());
                let (mut args, junction) = (vec![&result_at[..]], [is_or.into(), 0, 0, 0]);
                for (words, code) in [&first, &second] {
                    args.extend(words.iter().map(|it| &it[..]).chain([&code[..]]));
                }
                args.push(&junction);
                launch(&module, "kg_compare", &args);
                let expected = if is_or { a || b } else { a && b };
                assert_eq!(
                    memory.download(result, 4),
                    [expected.into(), 0, 0, 0],
                    "{ty}"
                );
            }
        }
    }

    #[test]
    fn a_size_is_divided_or_else_reported() {
        let memory = Memory::default();
        let module = Module::load(TEXT, &memory).unwrap();
        for value in types().filter(|ty| !ty.is_float()).flat_map(edges) {
            let element = memory.upload(&value.bits.to_le_bytes()[..value.ty.bytes.into()]);
            let (out, code) = (memory.upload(&[0; 48]), TermCode::of_type(value.ty).0);
            let [size, element, most, divisor, report, cancel] =
                [out, element, 5, 4, out + 8, out + 40].map(u64::to_le_bytes);
            let (code, step) = (code.to_le_bytes(), [9, 0, 0, 0]);
            let args: [&[u8]; 8] = [
                &size, &element, &code, &most, &divisor, &step, &report, &cancel,
            ];
            launch(&module, "kg_read_size", &args);
            let expected = match value.as_integer() {
                fits @ 0..=5 => [(fits as u64).div_ceil(4), 0, 0, 0, 0, 0],
                bad => [0, 10, bad as u64, (bad < 0).into(), 5, 2],
            };
            assert_eq!(
                memory.download(out, 48),
                expected.map(u64::to_le_bytes).concat(),
                "{value}"
            );
        }
    }
}
