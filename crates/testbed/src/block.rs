//! Memory to read into and write from.

/// Suits `O_DIRECT` on any device.
pub const ALIGNMENT: usize = 4096;

/// Aligned, and full of noise, so that storage can neither compress nor skip it.
pub struct Block {
    memory: Vec<u8>,
    length: usize,
}

impl Block {
    pub fn new(length: usize) -> Self {
        let mut state = u64::from(rustix::thread::gettid().as_raw_nonzero().get().unsigned_abs());
        let mut memory: Vec<u8> = Vec::with_capacity(length + ALIGNMENT + 8);
        while memory.len() < length + ALIGNMENT {
            state = state
                .wrapping_mul(6_364_136_223_846_793_005)
                .wrapping_add(1_442_695_040_888_963_407);
            memory.extend((state ^ state >> 32).to_le_bytes());
        }
        Self { memory, length }
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        let start = self.memory.as_ptr().align_offset(ALIGNMENT);
        &mut self.memory[start..start + self.length]
    }
}
