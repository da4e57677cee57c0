//! Counts the heads that h2 has been given and has not yet written. They outlive the streams' own tasks.

use portico_net::budget::Charge;

use crate::Fields;

/// A head may keep alive the buffer that it was read into.
const HEAD_OVERHEAD: usize = 8 << 10;
/// Less than this is charged only if the socket makes it wait.
const LARGE_TOTAL: usize = 256 << 10;

/// A charge keeps its owner for as long as it is above zero.
const BASE_BYTES: usize = 1;

/// One connection's.
pub struct UnwrittenHeads {
    /// Since h2 last wrote all that it had.
    total_bytes: usize,
    largest_bytes: usize,
    /// How many can be waiting at once. A peer that is always behind has had all of the others.
    most_heads: usize,
    charge: Charge,
}

impl UnwrittenHeads {
    /// They are charged to the connection whose task is running.
    pub fn for_client(most_heads: usize) -> Self {
        Self::new(most_heads, Charge::new(BASE_BYTES))
    }

    pub fn for_backend(most_heads: usize) -> Self {
        Self::new(most_heads, Charge::unowned(BASE_BYTES))
    }

    fn new(most_heads: usize, charge: Charge) -> Self {
        Self {
            total_bytes: 0,
            largest_bytes: 0,
            most_heads,
            charge,
        }
    }

    pub fn bytes(&self) -> usize {
        self.total_bytes.min(self.most_heads * self.largest_bytes)
    }

    pub fn add(&mut self, fields: &Fields, other_bytes: usize) {
        // A map grows by doubling, and the allocator rounds long values up.
        let bytes = HEAD_OVERHEAD + (fields.footprint() + other_bytes) * 3 / 2;
        self.total_bytes += bytes;
        self.largest_bytes = self.largest_bytes.max(bytes);
        if self.total_bytes >= LARGE_TOTAL {
            self.note_blocked();
        }
    }

    pub fn note_blocked(&mut self) {
        self.charge.set(BASE_BYTES + self.bytes());
    }

    pub fn note_all_written(&mut self) {
        self.total_bytes = 0;
        self.largest_bytes = 0;
        self.charge.set(BASE_BYTES);
    }
}
