//! Uninhabited counterparts of the x86-64 types, for architectures that have no kernels.

#![allow(missing_docs, reason = "documented where they are implemented")]

use crate::simd::{FloatVector, Simd};

#[derive(Clone, Copy)]
pub enum InstructionSet {
    Avx2(UnsupportedSimd),
    Vnni(UnsupportedSimd),
}

pub fn get_best_instruction_set() -> Option<InstructionSet> {
    None
}

#[derive(Clone, Copy)]
pub enum UnsupportedSimd {}

impl Simd for UnsupportedSimd {
    type Accumulator = i32;
    const LANE_COUNT: usize = 1;
    const TILE_ROW_COUNT: usize = 1;
    const TILE_REGISTER_COUNT: usize = 2;
    const INPUT_ZERO_POINT: i32 = 128;

    fn run_vectorized<T>(self, _: impl FnOnce() -> T) -> T {
        match self {}
    }

    fn add_products<const IS_INT8: bool>(self, _: i32, _: i32, _: i32) -> i32 {
        match self {}
    }

    fn apply_hadamard(self, _: FloatVector) -> FloatVector {
        match self {}
    }

    fn prefetch_address<const INTO_L1: bool>(self, _: *const u8) {}

    fn load_vector(self, _: &[f32]) -> FloatVector {
        match self {}
    }

    fn store_vector(self, _: FloatVector, _: &mut [f32]) {}
}

pub fn has_bf16() -> bool {
    false
}

pub enum PackedKeys {}

impl PackedKeys {
    pub fn new(_keys: &[f32], _values: &[f32], _head_count: usize) -> Option<Self> {
        None
    }

    pub fn compute_attention(&self, _queries: &[f32], _output: &mut [f32]) {
        match *self {}
    }
}
