//! The gates for Poseidon and for its linear layer.

use super::extension::Pair;
use super::{Row, Sink, are_bits};
use crate::D;
use crate::lanes::{Arithmetic, Element};
use crate::poseidon::{self, TOGETHER, Tap, WIDTH};

/// The words in each of the two digests that the gate can swap.
const DIGEST: usize = 4;

// The wires are the input, the output, the swap bit, what the swap moves, then the input of each later S-box.
const SWAP: usize = 2 * WIDTH;
const MOVED: usize = SWAP + 1;
const SBOX_INPUTS: usize = MOVED + DIGEST;

/// Compares each S-box input with its wire, and goes on from the wire.
struct WireTap<'a, E> {
    rows: &'a [Row<'a, E>; TOGETHER],
    constraints: &'a mut [[E; TOGETHER]],
}

impl<E: Element> Tap<E> for WireTap<'_, E> {
    #[inline(always)]
    fn tap(&mut self, state: usize, sbox: usize, input: E) -> E {
        let wire = self.rows[state].wires[SBOX_INPUTS + sbox];
        self.constraints[sbox][state] = (input - wire).reduce();
        wire
    }
}

#[inline(always)]
pub(super) fn poseidon<A: Arithmetic>(
    arithmetic: A,
    rows: &[Row<A::Element>; TOGETHER],
    constraints: &mut [[A::Element; TOGETHER]],
) {
    let (swapping, constraints) = constraints.split_at_mut(1 + DIGEST);
    let mut states = [[arithmetic.zero(); WIDTH]; TOGETHER];
    for (row, (Row { wires, .. }, state)) in rows.iter().zip(&mut states).enumerate() {
        let sink = &mut Sink { slots: swapping.iter_mut(), row };
        are_bits(&wires[SWAP..MOVED], sink);
        state.copy_from_slice(&wires[..WIDTH]);
        for (word, &moved) in wires[MOVED..SBOX_INPUTS].iter().enumerate() {
            sink.push(wires[SWAP] * (state[DIGEST + word] - state[word]) - moved);
            state[word] = state[word] + moved;
            state[DIGEST + word] = state[DIGEST + word] - moved;
        }
    }
    let (constraints, outputs) = constraints.split_at_mut(constraints.len() - WIDTH);
    poseidon::permute_tapped(arithmetic, &mut states, &mut WireTap { rows, constraints });
    for (word, constraints) in outputs.iter_mut().enumerate() {
        for index in 0..TOGETHER {
            constraints[index] = states[index][word] - rows[index].wires[WIDTH + word];
        }
    }
}

/// The wires are twelve extension elements in and twelve out.
#[inline(always)]
pub(super) fn linear_layer<E: Element>(wires: &[E], sink: &mut Sink<E>) {
    let mut parts = [[wires[0]; WIDTH]; D];
    for (offset, part) in parts.iter_mut().enumerate() {
        for word in 0..WIDTH {
            part[word] = wires[D * word + offset];
        }
        *part = poseidon::linear_layer(part);
    }
    for (word, (&first, &second)) in parts[0].iter().zip(&parts[1]).enumerate() {
        sink.push_pair(Pair::at(wires, D * (WIDTH + word)) - Pair(first, second));
    }
}
