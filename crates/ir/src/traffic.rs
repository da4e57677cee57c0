//! What a proxy has counted for each route, as the console asks for it.

use serde::{Deserialize, Serialize};

use crate::Key;

pub const LATENCY_BUCKETS: usize = 42;
/// The first bucket ends at 2 to this power, in microseconds.
const FIRST_OCTAVE: u32 = 6;

/// The counts only grow, until the route is removed or the proxy starts again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouteTraffic {
    pub route: Key,
    /// By class of status, from 1xx to 5xx.
    pub responses: [u64; 5],
    /// By [`latency_bucket`], without the empty ones at the end. They are counted from when the proxy is first asked.
    pub latencies: Vec<u64>,
}

/// Each doubling has two buckets, and the last takes all that is slower.
pub fn latency_bucket(micros: u64) -> usize {
    if micros < 1 << FIRST_OCTAVE {
        return 0;
    }
    let octave = micros.ilog2();
    let half = (micros >> (octave - 1)) & 1;
    let index = 1 + 2 * (octave - FIRST_OCTAVE) as usize + half as usize;
    index.min(LATENCY_BUCKETS - 1)
}

/// The fewest microseconds that fall into the bucket.
pub fn latency_bucket_start(bucket: usize) -> u64 {
    let Some(index) = bucket.checked_sub(1) else {
        return 0;
    };
    let octave = 1 << (FIRST_OCTAVE as usize + index / 2);
    octave + (index % 2) as u64 * octave / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bucket_begins_where_the_last_one_ends() {
        for bucket in 1..LATENCY_BUCKETS {
            let start = latency_bucket_start(bucket);
            assert_eq!([start - 1, start].map(latency_bucket), [bucket - 1, bucket]);
        }
        assert_eq!(latency_bucket(u64::MAX), LATENCY_BUCKETS - 1);
    }
}
