//! Bytes that wait for a slow reader.

use std::{collections::VecDeque, mem};

use bytes::Bytes;

use crate::budget::Charge;

const BLOCK_BYTES: usize = 16 << 10;

/// What is pushed is copied into blocks. So small pieces take no more than their length, and none keeps alive the
/// buffer that it was read into.
#[derive(Default)]
pub struct Backlog {
    full_blocks: VecDeque<Bytes>,
    last_block: Vec<u8>,
    charge: Charge,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.full_blocks.len() * BLOCK_BYTES + self.last_block.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn push(&mut self, mut data: &[u8]) {
        while !data.is_empty() {
            let (fitting, rest) = data.split_at(data.len().min(BLOCK_BYTES - self.last_block.len()));
            let capacity = (self.last_block.len() + fitting.len()).next_power_of_two();
            self.last_block.reserve_exact(capacity - self.last_block.len());
            self.last_block.extend_from_slice(fitting);
            if self.last_block.len() == BLOCK_BYTES {
                self.full_blocks.push_back(mem::take(&mut self.last_block).into());
            }
            data = rest;
        }
        self.update_charge();
    }

    /// The oldest bytes, as many as are in one block.
    pub fn pop(&mut self) -> Option<Bytes> {
        if self.is_empty() {
            return None;
        }
        let block = match self.full_blocks.pop_front() {
            Some(block) => block,
            None => mem::take(&mut self.last_block).into(),
        };
        self.update_charge();
        Some(block)
    }

    fn update_charge(&mut self) {
        self.charge
            .set(self.full_blocks.len() * BLOCK_BYTES + self.last_block.capacity());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_any_size_come_out_in_order_and_take_little_more_than_their_length() {
        let all: Vec<u8> = (0..100_000_u32).map(|number| (number % 251) as u8).collect();
        for piece in [1, 10, BLOCK_BYTES - 1, BLOCK_BYTES, 50_000] {
            let mut backlog = Backlog::default();
            for part in all.chunks(piece) {
                backlog.push(part);
            }
            assert!((all.len()..all.len() + BLOCK_BYTES).contains(&backlog.charge.bytes()));
            assert_eq!(std::iter::from_fn(|| backlog.pop()).collect::<Vec<_>>().concat(), all);
            assert_eq!(backlog.charge.bytes(), 0);
        }
    }
}
