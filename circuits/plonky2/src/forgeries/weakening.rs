//! Lets a test write a circuit with one rule left out.

use std::cell::{Cell, RefCell};

use plonky2::iop::target::Target;

use crate::gadgets::Builder;
use crate::rules::Rule;

thread_local! {
    static LEFT_OUT: Cell<Option<Rule>> = const { Cell::new(None) };
    static LOOSE: RefCell<Vec<Target>> = const { RefCell::new(Vec::new()) };
}

/// Also returns the free targets that took the place of those that the rule binds.
pub fn without<T>(rule: Rule, write_circuit: impl FnOnce() -> T) -> (T, Vec<Target>) {
    LEFT_OUT.set(Some(rule));
    let circuit = write_circuit();
    LEFT_OUT.set(None);
    (circuit, LOOSE.take())
}

impl Rule {
    pub fn applies(self) -> bool {
        LEFT_OUT.get() != Some(self)
    }

    /// If this rule is left out, gives free targets instead. They have the same values, unless the prover sets others.
    pub fn bind<T: AsMut<[Target]>>(self, builder: &mut Builder, mut targets: T) -> T {
        for target in targets.as_mut().iter_mut().filter(|_| !self.applies()) {
            let loose = builder.add_virtual_target();
            builder.generate_copy(*target, loose);
            LOOSE.with_borrow_mut(|all| all.push(loose));
            *target = loose;
        }
        targets
    }
}
