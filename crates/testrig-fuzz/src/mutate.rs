//! Small changes to an input. Most are at the edges of its syntax, so that it often still parses.

use std::ops::Range;

use fastrand::Rng;

/// `other` is an input to take a piece from.
pub fn once(input: &mut Vec<u8>, other: &[u8], words: &[&str], random: &mut Rng) {
    let word = words[random.usize(..words.len())];
    let anywhere = random.usize(..=input.len());
    let (range, new): (_, &[u8]) = match random.u8(..16) {
        0 => (anywhere..input.len(), b""),
        1 => (anywhere..input.len().min(anywhere + 1), &[random.u8(..)]),
        2 => (anywhere..anywhere, word.as_bytes()),
        3 => (between(input, b"\n", random), b""),
        4 => (after(input, b"\n", random), &other[between(other, b"\n", random)]),
        5 => (between(input, b">,", random), b""),
        6 => (after(input, b">,", random), &other[between(other, b">,", random)]),
        // A word's shape says where it can stand.
        _ => match word.as_bytes() {
            word @ [b'<', ..] => (after(input, b">", random), word),
            word @ [b' ', ..] => (before(input, b" ", random), word),
            word @ [b'"', .., b','] => (after(input, b"{", random), word),
            word @ [b'{', .., b'\n'] => (after(input, b"\n", random), word),
            word @ [b'{', ..] => (after(input, b"[", random), word),
            [b':', value @ ..] => {
                let start = after(input, b":", random).start;
                (start..next(input, start, b",}\n"), value)
            }
            word => {
                let start = after(input, b"\"", random).start;
                (start..next(input, start, b"\""), word)
            }
        },
    };
    input.splice(range, new.iter().copied());
}

fn next(input: &[u8], from: usize, marks: &[u8]) -> usize {
    input[from..].iter().position(|byte| marks.contains(byte)).map_or(input.len(), |at| from + at)
}

fn before(input: &[u8], marks: &[u8], random: &mut Rng) -> Range<usize> {
    let at = next(input, random.usize(..=input.len()), marks);
    at..at
}

fn after(input: &[u8], marks: &[u8], random: &mut Rng) -> Range<usize> {
    let at = input.len().min(before(input, marks, random).start + 1);
    at..at
}

fn between(input: &[u8], marks: &[u8], random: &mut Rng) -> Range<usize> {
    let start = after(input, marks, random).start;
    start..input.len().min(next(input, start, marks) + 1)
}
