//! Runs the library's witness generators.
//!
//! The library retries a generator whenever any of its inputs arrives. Here a generator that cannot run waits on one
//! missing input, which needs no index from targets to generators.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use plonky2::field::types::Field;
use plonky2::iop::generator::{GeneratedValues, WitnessGeneratorRef};
use plonky2::iop::target::Target;
use plonky2::iop::witness::{PartialWitness, PartitionWitness, Witness as _};
use rayon::prelude::*;
use zeroize::Zeroize;

use crate::{Circuit, D, Error, F};

/// glibc keeps smaller allocations for itself when they are freed. The part that is never touched costs nothing.
const RETURNED_BYTES: usize = 33 << 20;

/// What the library's generators need to fill a circuit.
pub(crate) struct Generators {
    pub(crate) list: Vec<WitnessGeneratorRef<F, D>>,
    /// For each target, the class of those that copy constraints tie to it. Classes count up by their first member.
    pub(crate) classes: Vec<usize>,
    pub(crate) class_count: usize,
    pub(crate) public_inputs: Vec<Target>,
}

impl Generators {
    /// `representatives` names any one member of each target's class.
    pub(crate) fn new(
        list: Vec<WitnessGeneratorRef<F, D>>,
        representatives: &[usize],
        public_inputs: Vec<Target>,
    ) -> Self {
        let mut numbers = vec![None; representatives.len()];
        let mut class_count = 0;
        let classes = representatives.iter().map(|&representative| {
            *numbers[representative].get_or_insert_with(|| {
                class_count += 1;
                class_count - 1
            })
        });
        Self { list, classes: classes.collect(), class_count, public_inputs }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Checks {
    Refuse,
    /// On a conflict the first value stays, and wires that nothing could fill are zero.
    Skip,
}

/// The value of every target. Wiped on drop.
pub(crate) struct Witness<'a> {
    partition: PartitionWitness<'a, F>,
    generators: &'a Generators,
}

impl<'a> Witness<'a> {
    /// Sets `overrides`, then `inputs` in the order of their targets, then runs the generators.
    pub(crate) fn generate(
        circuit: &'a Circuit,
        overrides: &[(Target, F)],
        mut inputs: PartialWitness<F>,
        checks: Checks,
    ) -> Result<Self, Error> {
        let generators = &circuit.generators;
        let mut values = Vec::with_capacity(generators.class_count.max(RETURNED_BYTES / size_of::<Option<F>>()));
        values.par_extend(rayon::iter::repeat_n(None, generators.class_count));
        let (num_wires, degree) = (circuit.common().config.num_wires, circuit.common().degree());
        let partition = PartitionWitness { values, representative_map: &generators.classes, num_wires, degree };
        let mut schedule = Schedule {
            witness: Self { partition, generators },
            checks,
            awaited: vec![false; generators.class_count],
            waiting: HashMap::new(),
            woken: Vec::new(),
            finished: vec![false; generators.list.len()],
            generated: GeneratedValues::empty(),
        };
        let mut given: Vec<_> = inputs.target_values.iter().collect();
        given.sort_unstable_by_key(|(target, _)| target.index(num_wires, degree));
        let mut given = overrides.iter().map(|(target, value)| (target, value)).chain(given);
        let outcome = given.try_for_each(|(&target, &value)| schedule.set(target, value));
        let outcome = outcome.and_then(|()| schedule.run_all());
        inputs.target_values.values_mut().for_each(|value| value.0.zeroize());
        schedule.generated.target_values.clear();
        schedule.generated.target_values.spare_capacity_mut().zeroize();
        outcome.map(|()| schedule.witness)
    }

    #[inline]
    pub(crate) fn wire(&self, wire: usize, row: usize) -> F {
        self.partition.values[self.generators.classes[row * self.partition.num_wires + wire]].unwrap_or(F::ZERO)
    }

    pub(crate) fn public_inputs(&self) -> Vec<F> {
        let value = |&target| self.partition.try_get_target(target).unwrap_or(F::ZERO);
        self.generators.public_inputs.iter().map(value).collect()
    }

    fn class(&self, target: Target) -> Result<usize, Error> {
        let class = self.generators.classes.get(target.index(self.partition.num_wires, self.partition.degree));
        class.copied().ok_or_else(|| Error::Unsatisfied(format!("{target:?} is not part of the circuit")))
    }
}

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        self.partition.values.clear();
        self.partition.values.spare_capacity_mut()[..self.generators.class_count].zeroize();
    }
}

struct Schedule<'a> {
    witness: Witness<'a>,
    checks: Checks,
    /// For each class, whether it may be in `waiting`. Few are, and this is far quicker to look up.
    awaited: Vec<bool>,
    waiting: HashMap<usize, Vec<usize>>,
    woken: Vec<usize>,
    finished: Vec<bool>,
    generated: GeneratedValues<F>,
}

impl Schedule<'_> {
    fn run_all(&mut self) -> Result<(), Error> {
        let generators = &self.witness.generators.list;
        let mut unfinished = generators.len();
        // One sweep is enough unless a generator can finish without all that it watches.
        while unfinished > 0 {
            for index in 0..generators.len() {
                self.woken.push(index);
                while let Some(index) = self.woken.pop() {
                    self.attempt(index)?;
                }
            }
            let before = unfinished;
            unfinished = self.finished.iter().filter(|&&finished| !finished).count();
            if unfinished == before {
                break;
            }
        }
        match self.finished.iter().position(|&finished| !finished) {
            Some(stuck) if self.checks == Checks::Refuse => Err(Error::Unsatisfied(format!(
                "an input is missing or out of range, so {} and {} more generators could not run",
                generators[stuck].0.id(),
                unfinished - 1
            ))),
            _ => Ok(()),
        }
    }

    fn attempt(&mut self, index: usize) -> Result<(), Error> {
        if self.finished[index] {
            return Ok(());
        }
        let generator = &self.witness.generators.list[index].0;
        // Some generators panic on a false statement, for instance on a division by zero.
        let outcome = catch_unwind(AssertUnwindSafe(|| generator.run(&self.witness.partition, &mut self.generated)));
        if outcome.is_err() && self.checks == Checks::Refuse {
            return Err(Error::Unsatisfied(format!("{} found no value", generator.id())));
        }
        self.finished[index] = outcome.unwrap_or(true);
        for position in 0..self.generated.target_values.len() {
            let (target, value) = self.generated.target_values[position];
            self.set(target, value)?;
        }
        self.generated.target_values.clear();
        if !self.finished[index]
            && let Some(missing) =
                generator.watch_list().into_iter().find(|&input| !self.witness.partition.contains(input))
        {
            let class = self.witness.class(missing)?;
            self.awaited[class] = true;
            self.waiting.entry(class).or_default().push(index);
        }
        Ok(())
    }

    #[inline]
    fn set(&mut self, target: Target, value: F) -> Result<(), Error> {
        let class = self.witness.class(target)?;
        match &mut self.witness.partition.values[class] {
            Some(first) if *first != value && self.checks == Checks::Refuse => {
                return Err(Error::Unsatisfied(format!("{target:?} would need two different values")));
            }
            Some(_) => {}
            empty => {
                *empty = Some(value);
                if self.awaited[class] {
                    self.woken.extend(self.waiting.remove(&class).unwrap_or_default());
                }
            }
        }
        Ok(())
    }
}
