//! Field arithmetic on several elements at once, and the choice of instructions at run time.
//!
//! Kernels are generic over [`Arithmetic`]. They get their vector instructions by being inlined into
//! [`Arithmetic::enter`], so they are `#[inline(always)]` and use plain loops in place of closures.

#[cfg(test)]
pub(crate) mod bounded;
pub(crate) mod scalar;
pub(crate) mod vector;

use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::str::FromStr;
use std::sync::OnceLock;

use plonky2::field::types::Field64;

use crate::{Error, F};

/// The elements in a [`Block`], whatever the processor's vector width.
pub(crate) const BLOCK: usize = 8;

/// Eight field elements as they lie in memory.
pub(crate) type Block = [u64; BLOCK];

/// Eight blocks, such as eight polynomials at eight points.
pub(crate) type Tile = [Block; BLOCK];

/// A block's elements in working form, which only the arithmetic that wrote them can read.
pub(crate) type Stash = [Block; 2];

/// Field elements in lanes, held loosely reduced.
///
/// Sums and products grow, and are exact only within the limits in [`vector`]. Kernels call [`Element::reduce`] to stay
/// inside them, and the tests run every kernel on worst-case magnitudes to show that they do.
pub(crate) trait Element:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Neg<Output = Self>
{
    /// A sum of products that is still being gathered, which is cheaper than finishing each product.
    type Sum: Copy;

    /// The sum that begins with `self * other`.
    fn start_sum(self, other: Self) -> Self::Sum;

    fn add_product(sum: Self::Sum, left: Self, right: Self) -> Self::Sum;

    fn finish_sum(sum: Self::Sum) -> Self;

    fn square(self) -> Self;

    fn times(self, factor: i32) -> Self;

    /// `self * factor + addend`.
    fn times_add(self, factor: i32, addend: Self) -> Self;

    /// The same elements at their smallest magnitude.
    fn reduce(self) -> Self;
}

/// An instruction set. It covers a [`Block`] in `PARTS` steps.
pub(crate) trait Arithmetic: Copy {
    type Element: Element;

    const PARTS: usize;

    /// Runs `kernel` with this instruction set enabled.
    fn enter<T>(self, kernel: impl FnOnce() -> T) -> T;

    fn constant(self, constant: &Constant) -> Self::Element;

    fn load(self, block: &Block, part: usize) -> Self::Element;

    /// Loads words made by [`centre`], which come out already reduced.
    fn load_centred(self, block: &Block, part: usize) -> Self::Element;

    /// Stores canonical elements.
    fn store(self, element: Self::Element, block: &mut Block, part: usize);

    fn stash(self, element: Self::Element, stash: &mut Stash, part: usize);

    fn unstash(self, stash: &Stash, part: usize) -> Self::Element;

    #[inline(always)]
    fn transpose(self, tile: &mut Tile) {
        *tile = std::array::from_fn(|lane| tile.map(|block| block[lane]));
    }

    /// Hints that these blocks will be used soon. Another stage has usually pushed them out of the caches.
    #[inline(always)]
    fn prefetch(self, _blocks: &[Block]) {}

    #[inline(always)]
    fn zero(self) -> Self::Element {
        self.constant(&const { Constant::new(0) })
    }

    #[inline(always)]
    fn empty_sum(self) -> <Self::Element as Element>::Sum {
        self.zero().start_sum(self.zero())
    }

    #[inline(always)]
    fn one(self) -> Self::Element {
        self.constant(&const { Constant::new(1) })
    }
}

/// What [`centre`] adds: half the range of each 32-bit half.
const CENTRE: u64 = 1 << 63 | 1 << 31;

/// The word whose halves, each less 2^31, are the limbs of `value`.
pub(crate) const fn centre(value: u64) -> u64 {
    match value.overflowing_add(CENTRE) {
        (sum, false) => sum,
        (sum, true) => sum.wrapping_sub(F::ORDER),
    }
}

/// One field element, prepared to be copied into every lane.
#[derive(Clone, Copy)]
pub(crate) struct Constant {
    word: u64,
    limbs: [f64; 2],
}

impl Constant {
    pub(crate) const fn new(word: u64) -> Self {
        Self { word, limbs: vector::centred_limbs(centre(word)) }
    }
}

impl From<F> for Constant {
    fn from(value: F) -> Self {
        Self::new(value.0)
    }
}

/// The vector instructions that the prover runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lanes {
    /// AVX-512 as in Ice Lake, Zen 4 and later.
    Avx512,
    /// AVX2 with fused multiply-add.
    Avx2,
    Neon,
    Scalar,
}

impl Lanes {
    const WIDEST_FIRST: [Self; 4] = [Self::Avx512, Self::Avx2, Self::Neon, Self::Scalar];

    /// The lanes that the environment variable `SHOAL_LANES` names, or else the widest available.
    pub fn selected() -> Result<Self, Error> {
        match std::env::var_os("SHOAL_LANES").filter(|name| !name.is_empty()) {
            Some(name) => name.to_string_lossy().parse().and_then(|lanes| Backend::new(lanes).map(|_| lanes)),
            None => Ok(Self::widest()),
        }
    }

    /// The lanes that this processor has, widest first.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::WIDEST_FIRST.into_iter().filter(|&lanes| Backend::new(lanes).is_ok())
    }

    fn widest() -> Self {
        Self::available().next().unwrap_or(Self::Scalar)
    }
}

impl fmt::Display for Lanes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Avx512 => "avx512",
            Self::Avx2 => "avx2",
            Self::Neon => "neon",
            Self::Scalar => "scalar",
        })
    }
}

impl FromStr for Lanes {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::WIDEST_FIRST.into_iter().find(|lanes| lanes.to_string().eq_ignore_ascii_case(name.trim()));
        found.ok_or_else(|| Error::UnknownLanes(name.into()))
    }
}

/// An instruction set that this processor is known to have.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Backend {
    #[cfg(target_arch = "x86_64")]
    Avx512(fearless_simd::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(fearless_simd::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(fearless_simd::Neon),
    Scalar,
    #[cfg(test)]
    Bounded,
}

impl Backend {
    pub(crate) fn new(lanes: Lanes) -> Result<Self, Error> {
        let backend = match lanes {
            #[cfg(target_arch = "x86_64")]
            Lanes::Avx512 => fearless_simd::Level::new().as_avx512().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            Lanes::Avx2 => fearless_simd::Level::new().as_avx2().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            Lanes::Neon => fearless_simd::Level::new().as_neon().map(Self::Neon),
            Lanes::Scalar => Some(Self::Scalar),
            _ => None,
        };
        backend.ok_or(Error::UnavailableLanes(lanes))
    }

    pub(crate) fn selected() -> Result<Self, Error> {
        Self::new(Lanes::selected()?)
    }

    /// For callers that cannot fail: every backend gives the same results, so a bad `SHOAL_LANES` is passed over.
    pub(crate) fn selected_or_widest() -> Self {
        static CHOICE: OnceLock<Backend> = OnceLock::new();
        *CHOICE.get_or_init(|| Self::selected().or_else(|_| Self::new(Lanes::widest())).unwrap_or(Self::Scalar))
    }

    #[cfg(test)]
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Lanes::available().map(|lanes| Self::new(lanes).unwrap()).chain([Self::Bounded])
    }
}

/// Calls `kernel(arithmetic, arguments...)` with the backend's [`Arithmetic`].
macro_rules! dispatch {
    ($backend:expr, $kernel:ident($($argument:expr),*)) => {{
        use $crate::lanes::{self, Backend, dispatch};
        match $backend {
            #[cfg(target_arch = "x86_64")]
            Backend::Avx512(simd) => dispatch!(@enter lanes::vector::Vector(simd), $kernel($($argument),*)),
            #[cfg(target_arch = "x86_64")]
            Backend::Avx2(simd) => dispatch!(@enter lanes::vector::Vector(simd), $kernel($($argument),*)),
            #[cfg(target_arch = "aarch64")]
            Backend::Neon(simd) => dispatch!(@enter lanes::vector::Vector(simd), $kernel($($argument),*)),
            Backend::Scalar => dispatch!(@enter lanes::scalar::Scalar, $kernel($($argument),*)),
            #[cfg(test)]
            Backend::Bounded => dispatch!(@enter lanes::bounded::Bounded, $kernel($($argument),*)),
        }
    }};
    (@enter $arithmetic:expr, $kernel:ident($($argument:expr),*)) => {
        lanes::Arithmetic::enter($arithmetic, #[inline(always)] || $kernel($arithmetic, $($argument),*))
    };
}
pub(crate) use dispatch;

/// Implements an operator for an [`Element`], inlined as kernels need.
macro_rules! operator {
    ($(<$generic:ident: $bound:path>)? $trait:ident for $type:ty, fn $name:ident($this:ident $(, $other:ident)?) $body:block) => {
        impl$(<$generic: $bound>)? std::ops::$trait for $type {
            type Output = Self;

            #[inline(always)]
            fn $name($this $(, $other: Self)?) -> Self $body
        }
    };
}
use operator;
