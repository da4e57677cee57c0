//! The bounds on what a peer can make the proxy wait for or hold.

use std::time::Duration;

/// The budget of a proxy whose container has no limit.
pub const MEMORY: usize = 512 << 20;
/// How long a request waits for room in a budget that is full.
pub const ADMISSION_WAIT: Duration = Duration::from_secs(1);
/// What any request in progress is counted as, for its state and its small buffers.
pub const REQUEST_BYTES: usize = 8 << 10;

/// The request line and headers, and likewise a response's.
pub const HEADER_BYTES: usize = 64 << 10;
/// The interim (1xx) responses that a backend may send before its final one.
pub const INTERIM_RESPONSES: u8 = 16;
/// How much of them is passed on.
pub const INTERIM_BYTES: usize = 64 << 10;
/// How long a backend has to answer `Expect: 100-continue` before the proxy does.
pub const CONTINUE_TIMEOUT: Duration = Duration::from_secs(1);
/// For a TLS handshake, and for a request's headers from their first byte.
pub const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the 60 s of common load balancers, so that they close first.
pub const CLIENT_IDLE: Duration = Duration::from_secs(75);
/// For a client that stops in the middle of a body, in either direction.
pub const CLIENT_STALL: Duration = Duration::from_secs(60);
/// How long a connection that is closing waits for a silent peer.
pub const LINGER: Duration = Duration::from_secs(2);
/// The same for HTTP/2, whose clients speak only after each part of the window that they read.
pub const HTTP2_LINGER: Duration = Duration::from_secs(5);
/// The same for a peer that goes on sending.
pub const LINGER_MOST: Duration = Duration::from_secs(60);
/// How much of a body that nobody wanted is read and discarded, so that its connection can go on.
pub const DISCARD_BYTES: u64 = 64 << 10;
/// How often a client that has closed its sending side is checked for having left altogether.
pub const HALF_CLOSE_CHECK: Duration = Duration::from_millis(500);
pub const CLIENT_STREAMS: u32 = 200;
/// What a peer may send on one HTTP/2 stream before the next hop has taken any of it.
pub const STREAM_WINDOW: u32 = 256 << 10;

/// Covers TCP, TLS and the HTTP/2 preface.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How often a request that no backend has seen moves on to another endpoint.
pub const FAILOVERS: u32 = 3;
/// For a backend that sends nothing, when the rule sets no timeout.
pub const BACKEND_SILENCE: Duration = Duration::from_secs(300);
/// For a gRPC stream, WebSocket or TCP connection with no traffic.
pub const STREAM_IDLE: Duration = Duration::from_secs(3600);
/// For a connection that a sidecar merely passes on. Its ends do not know of a proxy, and may keep it for good.
pub const PASSTHROUGH_IDLE: Duration = Duration::from_secs(30 * 24 * 3600);
/// For a request that waits its turn under a backend's limit, when the rule sets no timeout.
pub const PENDING_TIMEOUT: Duration = Duration::from_secs(30);
pub const POOL_IDLE: Duration = Duration::from_secs(55);
/// Idle connections to one endpoint, on one thread.
pub const POOL_SIZE: usize = 1024;
/// The endpoints to which one client may have connections of its own, for NTLM or Negotiate.
pub const PRIVATE_ENDPOINTS: usize = 16;
pub const DNS_REFRESH: Duration = Duration::from_secs(5);

/// For spliced bodies, on one thread. Further bodies are copied.
pub const PIPES: usize = 8;
pub const PIPE_BYTES: usize = 1 << 20;

/// How much of a request's body is kept for a second attempt.
pub const REPLAY_BYTES: usize = 64 << 10;
/// The same while memory is short. It is enough for a small request to survive a pooled connection that has closed.
pub const SHORT_REPLAY_BYTES: usize = 4 << 10;
/// How far a mirror may fall behind before it is abandoned.
pub const MIRROR_BYTES: usize = 1 << 20;
pub const MIRROR_TIMEOUT: Duration = Duration::from_secs(30);
/// Mirrored requests in progress on one thread.
pub const MIRRORS: usize = 256;
pub const AUTH_TIMEOUT: Duration = Duration::from_secs(10);
pub const AUTH_RESPONSE_BYTES: usize = 1 << 20;
/// For a Service that is asked for an error page.
pub const ERROR_PAGE_TIMEOUT: Duration = Duration::from_secs(2);
/// The headers that a gRPC authorization server may set on one message.
pub const AUTH_HEADERS: usize = 256;

/// On one port of one thread. The oldest gives way.
pub const UDP_SESSIONS: usize = 4096;
pub const UDP_IDLE: Duration = Duration::from_secs(30);
