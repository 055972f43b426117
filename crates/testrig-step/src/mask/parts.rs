//! Starts and ends of secrets, as tools print them when they cut a long value short.

use std::ops::Range;
use std::sync::Arc;

/// In characters. A shorter part could as well be other text.
const SHORTEST_PART: usize = 12;
/// How far a start must go beyond what all secrets of its kind start with.
const SHORTEST_OWN: usize = 4;
/// A word of base64 that is this long is a key, and not a name or an address.
const SHORTEST_KEY: usize = 40;

/// What to search for: a line of a secret, or the shortest start or end of it that is masked.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Pattern {
    Whole(Arc<[u8]>),
    /// The line, and the length of that part.
    Start(Arc<[u8]>, usize),
    End(Arc<[u8]>, usize),
}

impl AsRef<[u8]> for Pattern {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Whole(line) => line,
            Self::Start(line, length) => &line[..*length],
            Self::End(line, length) => &line[line.len() - length..],
        }
    }
}

impl Pattern {
    /// Lines before the last are those of a file, such as a kubeconfig, and mostly end in names and
    /// addresses that logs are full of.
    pub fn parts_of(line: &Arc<[u8]>, is_last: bool) -> impl Iterator<Item = Self> {
        let bounds = || (1..line.len()).filter(|&at| !continues(line[at]));
        let (opening, closing) = common_ends(line);
        let start = bounds().skip(SHORTEST_PART - 1).find(|&at| at >= opening + SHORTEST_OWN);
        let mut ends = bounds().rev().map(|at| line.len() - at).skip(SHORTEST_PART - 1);
        let end = ends.find(|&length| length >= closing + SHORTEST_OWN);
        let is_base64 = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
        let ends_in_key = line.iter().rev().take_while(is_base64).count() >= SHORTEST_KEY;
        let end = end.filter(|_| is_last || ends_in_key);
        let start = start.map(|length| Self::Start(line.clone(), length));
        start.into_iter().chain(end.map(|length| Self::End(line.clone(), length)))
    }

    /// All of the line that `text` has around a place where the pattern was `found`. The pattern's
    /// last find `reached` so far; not reading that again keeps repetitive text linear.
    pub fn grow(&self, text: &[u8], found: Range<usize>, reached: usize) -> Range<usize> {
        let Range { mut start, mut end } = found;
        let splits_character = |at: usize| text.get(at).is_some_and(|&byte| continues(byte));
        match self {
            Self::Start(line, length) if end > reached => {
                end += alike(text[end..].iter(), line[*length..].iter());
                while end > found.end && splits_character(end) {
                    end -= 1;
                }
            }
            Self::End(line, length) => {
                let before = &text[reached.saturating_sub(1).min(start)..start];
                start -= alike(before.iter().rev(), line[..line.len() - length].iter().rev());
                while start < found.start && splits_character(start) {
                    start += 1;
                }
            }
            _ => {}
        }
        start..end
    }
}

fn continues(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

fn alike<'a>(a: impl Iterator<Item = &'a u8>, b: impl Iterator<Item = &'a u8>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).count()
}

/// Whether it is the first or the last line of every PEM file of some kind.
pub(super) fn is_armour(line: &[u8]) -> bool {
    let (opening, closing) = common_ends(line);
    line.starts_with(b"-----") && opening.max(closing) == line.len()
}

/// How much of a line's start and end says only what kind of secret it is: PEM's armour, a URL's
/// scheme, a field's name.
fn common_ends(line: &[u8]) -> (usize, usize) {
    let after = |from: usize, mark: &[u8]| {
        memchr::memmem::find(&line[from..], mark).map(|at| from + at + mark.len())
    };
    let name =
        line.iter().take_while(|it| it.is_ascii_alphabetic() || b"-_+\"".contains(it)).count();
    let opening = match line.starts_with(b"-----BEGIN ") {
        true => after(5, b"-----"),
        false => [&b"://"[..], b": ", b" = "]
            .into_iter()
            .find(|mark| line[name..].starts_with(mark))
            .map(|mark| name + mark.len()),
    };
    let footer = memchr::memmem::rfind(line, b"-----END ").filter(|_| line.ends_with(b"-----"));
    (opening.unwrap_or(0), footer.map_or(0, |at| line.len() - at))
}

#[cfg(test)]
mod tests {
    use crate::mask::Stream;
    use crate::mask::tests::masker;

    #[test]
    fn a_start_or_an_end_of_twelve_characters_is_masked_with_all_that_goes_on_from_it() {
        let masker = masker(&["äbcdefghijklmnöpqrstuvwxyz"]);
        for (text, expected) in [
            ("'äbcdefghijklmn...", "'***..."),
            ("'äbcdefghijkl...öpqrstuvwxyz'", "'***...***'"),
            ("äbcdefghijklmnü Ķpqrstuvwxyz", "***ü Ķpqrstuvwxyz"),
            ("äbcdefghijk pqrstuvwxyz", "äbcdefghijk pqrstuvwxyz"),
            (r"\u00e4bcdefghijklm…", "***…"),
        ] {
            assert_eq!(masker.mask_text(text), expected);
            for size in 1..text.len() {
                let mut stream = Stream::default();
                let chunks = text.as_bytes().chunks(size);
                let mut masked = Vec::from_iter(chunks.flat_map(|it| stream.push(&masker, it)));
                masked.extend(stream.finish(&masker, b""));
                assert_eq!(String::from_utf8_lossy(&masked), expected, "{size}");
            }
        }
        assert!(!masker.finds("äbcdefghijklmn".as_bytes()), "a part does not make a value secret");
    }

    #[test]
    fn what_all_secrets_of_a_kind_start_or_end_with_is_left() {
        let body = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj";
        let pem = format!(
            "-----BEGIN RSA PRIVATE KEY-----\n{body}\nAbCd\n-----END RSA PRIVATE KEY-----\n"
        );
        let config = "server: https://127.0.0.1:6443\nclient-key-data: c2VjcmV0c2VjcmV0";
        let masker = masker(&[&pem, &pem.replace('\n', " "), "postgresql://app:pw@db/app", config]);
        for harmless in [
            "-----BEGIN RSA PUBLIC KEY-----",
            "no -----BEGIN RSA PRIVATE KEY-----",
            "-----END RSA PRIVATE KEY-----",
            "postgresql://localhost",
            "client-key-data: DATA+OMITTED at https://127.0.0.1:6443",
        ] {
            assert_eq!(masker.mask_text(harmless), harmless);
        }
        for cut in [&body[..20], &body[50..], "postgresql://app:p", "client-key-data: c2Vjc"] {
            assert_eq!(masker.mask_text(cut), "***");
        }
    }

    #[test]
    fn a_repetitive_secret_is_masked_whole_in_a_longer_repetition() {
        let masker = masker(&[&"a".repeat(50_000)]);
        assert_eq!(masker.mask_text(&format!("<{}>", "a".repeat(120_000))), "<***>");
    }
}
