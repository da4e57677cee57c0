//! The differential test on seeded streams: pipelines of valid requests, and the same with damage.

use fastrand::Rng;

use super::compare;

const STREAMS: u64 = 6000;

/// What parsers are known to disagree about.
const DAMAGE: [&[u8]; 22] = [
    b"\r",
    b"\n",
    b"\r\n",
    b"\r\n\r\n",
    b"\r\n ",
    b" ",
    b"\t",
    b"\0",
    b"\x0b",
    b"\xe9",
    b":",
    b";",
    b",",
    b"0",
    b"f",
    b"+",
    b"0\r\n\r\n",
    b"\r\nContent-Length: 3",
    b"\r\nContent-Length: 0",
    b"\r\nTransfer-Encoding: chunked",
    b"\r\nTransfer-Encoding: identity",
    b"GET /smuggled HTTP/1.1\r\n\r\n",
];

fn one_of<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    rng.choice(choices).unwrap()
}

/// Its text looks like framing, and like another request.
fn body(rng: &mut Rng) -> String {
    let parts = [
        "x",
        "\r\n",
        "0\r\n\r\n",
        "5\r\n",
        "GET /inside HTTP/1.1\r\nHost: a\r\n\r\n",
    ];
    (0..rng.usize(..6)).map(|_| one_of(rng, &parts)).collect()
}

fn chunked_body(rng: &mut Rng) -> String {
    let mut wire = String::new();
    for _ in 0..rng.usize(..4) {
        let data = body(rng) + "y";
        let zeros = one_of(rng, &["", "", "00"]);
        let extension = one_of(rng, &["", "", " ", ";a", ";a=\"b\""]);
        wire += &format!("{zeros}{:X}{extension}\r\n{data}\r\n", data.len());
    }
    wire + "0\r\n" + one_of(rng, &["", "", "Sum: 1\r\n", "A: 1\r\nb:2\r\n"]) + "\r\n"
}

fn request(rng: &mut Rng) -> String {
    let end = one_of(rng, &["\r\n", "\r\n", "\r\n", "\n"]);
    let before = one_of(rng, &["", "", "", "\r\n"]);
    let method = one_of(rng, &["GET", "POST", "PUT", "OPTIONS", "HEAD", "M-SEARCH"]);
    let target = one_of(rng, &["/", "/a/b?c=d", "*", "http://a/b", "/{\"é\"}", "/a#b"]);
    let mut wire = format!("{before}{method} {target} HTTP/1.1{end}Host: a{end}");
    for _ in 0..rng.usize(..4) {
        wire += one_of(
            rng,
            &[
                "X-A: 1",
                "x-a:2 ",
                "Empty:",
                "Expect: 100-continue",
                "Connection: keep-alive",
                "TE: trailers",
            ],
        );
        wire += end;
    }
    match rng.u8(..3) {
        0 => wire + end,
        1 => {
            let body = body(rng);
            let name = one_of(rng, &["Content-Length: ", "content-length:", "CONTENT-LENGTH: 0"]);
            format!("{wire}{name}{}{end}{end}{body}", body.len())
        }
        _ => {
            let field = one_of(rng, &["Transfer-Encoding: chunked", "transfer-encoding:\tChunked "]);
            format!("{wire}{field}{end}{end}{}", chunked_body(rng))
        }
    }
}

fn damage(stream: &mut Vec<u8>, rng: &mut Rng) {
    let mut at = rng.usize(..stream.len());
    // The ends of lines are where it matters most.
    if rng.bool() {
        at += stream[at..]
            .iter()
            .position(|byte| matches!(byte, b'\r' | b'\n'))
            .unwrap_or(0);
    }
    let replaced = at..stream.len().min(at + rng.usize(..3));
    let replacement = if rng.u8(..4) == 0 {
        &[]
    } else {
        *rng.choice(&DAMAGE).unwrap()
    };
    stream.splice(replaced, replacement.iter().copied());
}

#[test]
fn both_accept_every_valid_stream_alike() {
    for seed in 0..STREAMS / 4 {
        let mut rng = Rng::with_seed(seed);
        let requests = rng.usize(1..5);
        let stream: String = (0..requests).map(|_| request(&mut rng)).collect();
        let counts = compare(stream.as_bytes());
        assert_eq!([counts.ours, counts.hypers], [requests + 1; 2], "{stream:?}");
    }
}

#[test]
fn what_both_accept_of_a_damaged_stream_has_the_same_boundaries() {
    let mut accepted_by_both = 0;
    let mut refused_by_us_alone = 0;
    for seed in 0..STREAMS {
        let mut rng = Rng::with_seed(seed);
        let mut stream = (0..3).map(|_| request(&mut rng)).collect::<String>().into_bytes();
        for _ in 0..rng.usize(1..4) {
            damage(&mut stream, &mut rng);
        }
        let counts = compare(&stream);
        accepted_by_both += u64::from(counts.ours.min(counts.hypers) > 3);
        refused_by_us_alone += u64::from(counts.ours < counts.hypers);
    }
    // Damage that always, or never, ended a stream would test little.
    assert!(
        (STREAMS / 20..STREAMS / 2).contains(&accepted_by_both),
        "{accepted_by_both}"
    );
    assert!(refused_by_us_alone > 0);
}
