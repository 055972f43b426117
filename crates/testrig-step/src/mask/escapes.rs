//! Reads text as an XML or a JSON parser or a report would, and keeps track of where each piece came from.
//!
//! Writers differ in what they escape and how, so undoing escapes finds more than listing spellings.

use std::ops::Range;

use testrig_report::text::plain_pieces;

/// Longer than any escape, with room for leading zeros.
const LONGEST_ESCAPE: usize = 16;
/// As deep as pytest's HTML report: a quoted value, as HTML, in JSON, in an attribute.
pub(super) const NESTING: usize = 4;
/// The most that escaping is taken to multiply a text's length by.
pub(super) const GROWTH: usize = 16;

pub(super) fn may_be_in(text: &[u8]) -> bool {
    memchr::memchr2(b'&', b'\\', text).is_some()
}

#[derive(Clone, Copy)]
pub(super) enum Syntax {
    Xml,
    Json,
}

pub(super) struct Unescaped {
    pub text: Vec<u8>,
    /// Each escape's place in `text`, and in the original.
    escapes: Vec<(Range<usize>, Range<usize>)>,
}

impl Syntax {
    pub const BOTH: [Self; 2] = [Self::Xml, Self::Json];

    /// Nothing if the text has no escape. What is not a valid escape stays as it is.
    pub fn unescape(self, original: &[u8]) -> Option<Unescaped> {
        let (lead, read): (_, fn(&[u8]) -> _) = match self {
            Self::Xml => (b'&', xml_escape),
            Self::Json => (b'\\', json_escape),
        };
        let (mut text, mut escapes, mut done) = (Vec::new(), Vec::new(), 0);
        for start in memchr::memchr_iter(lead, original) {
            let rest = &original[start + 1..original.len().min(start + LONGEST_ESCAPE)];
            let Some((character, length)) = read(rest).filter(|_| start >= done) else { continue };
            text.extend_from_slice(&original[done..start]);
            done = start + 1 + length;
            escapes.push((text.len()..text.len() + character.len_utf8(), start..done));
            text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        }
        (done > 0).then(|| {
            text.extend_from_slice(&original[done..]);
            Unescaped { text, escapes }
        })
    }
}

/// Whether reports might drop some of `text`. `0xc2` leads the second range of control characters.
pub(super) fn may_have_controls(text: &[u8]) -> bool {
    text.iter().any(|&byte| byte == 0xc2 || byte.is_ascii_control() && !b"\t\n".contains(&byte))
}

impl Unescaped {
    /// As UTF-8, with U+FFFD for what is not.
    pub fn decoded(original: &[u8]) -> Self {
        let (mut text, mut escapes, mut done) = (Vec::new(), Vec::new(), 0);
        for chunk in original.utf8_chunks() {
            text.extend_from_slice(chunk.valid().as_bytes());
            let invalid = done + chunk.valid().len();
            done = invalid + chunk.invalid().len();
            if done > invalid {
                escapes.push((text.len()..text.len() + '\u{fffd}'.len_utf8(), invalid..done));
                text.extend_from_slice("\u{fffd}".as_bytes());
            }
        }
        Self { text, escapes }
    }

    /// As reports show it: without colour codes and other control characters.
    pub fn shown(original: &str) -> Self {
        let (mut text, mut escapes, mut done) = (Vec::new(), Vec::new(), 0);
        for piece in plain_pieces(original).filter(|piece| !piece.is_empty()) {
            let start = piece.as_ptr().addr() - original.as_ptr().addr();
            escapes.extend((start > done).then_some((text.len()..text.len(), done..start)));
            text.extend_from_slice(piece.as_bytes());
            done = start + piece.len();
        }
        Self { text, escapes }
    }

    /// The part of the original that spells a part of `text`, which must not be empty.
    pub fn origin(&self, part: Range<usize>) -> Range<usize> {
        self.origin_of_byte(part.start).start..self.origin_of_byte(part.end - 1).end
    }

    fn origin_of_byte(&self, at: usize) -> Range<usize> {
        let begun = self.escapes.partition_point(|(here, _)| here.start <= at);
        let start = match self.escapes[..begun].last() {
            Some((here, there)) if here.contains(&at) => return there.clone(),
            Some((here, there)) => there.end + (at - here.end),
            None => at,
        };
        start..start + 1
    }
}

/// What follows a `&`: the character that it stands for, and its length.
fn xml_escape(rest: &[u8]) -> Option<(char, usize)> {
    let name = &rest[..memchr::memchr(b';', rest)?];
    let character = match name {
        b"amp" => '&',
        b"lt" => '<',
        b"gt" => '>',
        b"quot" => '"',
        b"apos" => '\'',
        [b'#', b'x' | b'X', digits @ ..] => char::from_u32(number(digits, 16)?)?,
        [b'#', digits @ ..] => char::from_u32(number(digits, 10)?)?,
        _ => return None,
    };
    Some((character, name.len() + 1))
}

/// The same for a `\`. Failure messages quote values as Python or JavaScript do, so `\'` counts too.
fn json_escape(rest: &[u8]) -> Option<(char, usize)> {
    let character = match *rest.first()? {
        b'u' => return utf16_escape(rest),
        b'b' => '\x08',
        b'f' => '\x0c',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        itself @ (b'"' | b'\'' | b'\\' | b'/') => itself.into(),
        _ => return None,
    };
    Some((character, 1))
}

/// `uXXXX`, or the pair `uXXXX\uXXXX`.
fn utf16_escape(rest: &[u8]) -> Option<(char, usize)> {
    let unit = |digits: &[u8]| u16::try_from(number(digits.get(..4)?, 16)?).ok();
    let first = unit(rest.get(1..)?)?;
    let second = rest.get(5..)?.strip_prefix(b"\\u").and_then(unit);
    let character = char::decode_utf16([first].into_iter().chain(second)).next()?.ok()?;
    Some((character, 6 * character.len_utf16() - 1))
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

#[cfg(test)]
mod tests {
    use testrig_report::text::plain;

    use crate::mask::Stream;
    use crate::mask::tests::masker;

    const SECRET: &str = r#"<a&b>"c'\né/😀"#;
    const SPELLINGS: [&str; 10] = [
        SECRET,
        r#"&lt;a&amp;b&gt;"c'\né/😀"#,
        r"&lt;a&amp;b>&quot;c&apos;\né/😀",
        r"&#60;a&#x26;b&#X3E;&#34;c&#039;\n&#233;/&#x1F600;",
        r#"<a&b>\"c'\\n\u00e9\/\ud83d\ude00"#,
        r"\u003Ca\u0026b\u003e\u0022c\u0027\\né/😀",
        // Python's `repr` in XML, XML in JSON, and that in XML again.
        r#"&lt;a&amp;b&gt;"c\'\\né/😀"#,
        r"\u0026lt;a\u0026amp;b\u0026gt;\u0026quot;c'\\né/😀",
        r"&amp;lt;a&amp;amp;b&amp;gt;&amp;quot;c&amp;#x27;\\n\u00e9/\ud83d\ude00",
        // pytest's HTML report: all four in one another.
        r"&amp;lt;a&amp;amp;b&amp;gt;&amp;quot;c\\&amp;#x27;\\\\n\u00e9/\ud83d\ude00",
    ];

    fn masked(secret: &str, text: &str, chunk: usize) -> String {
        let (masker, mut stream) = (masker(&[secret]), Stream::default());
        let chunks = text.as_bytes().chunks(chunk);
        let mut masked = Vec::from_iter(chunks.flat_map(|chunk| stream.push(&masker, chunk)));
        masked.extend(stream.finish(&masker, b""));
        String::from_utf8(masked).unwrap()
    }

    #[test]
    fn every_spelling_is_masked_and_the_escapes_around_it_stay() {
        for spelling in SPELLINGS {
            let shown = masked(SECRET, &format!(r"&amp;\\{spelling}\n&lt;"), usize::MAX);
            assert_eq!(shown, r"&amp;\\***\n&lt;", "{spelling}");
        }
    }

    #[test]
    fn the_result_is_the_same_wherever_a_chunk_ends() {
        let text = SPELLINGS.map(|spelling| format!(r"\\{spelling}&gt;")).concat().repeat(4);
        let expected = r"\\***&gt;".repeat(4 * SPELLINGS.len());
        for chunk in [3, 7, 50, 101, 333, 1000] {
            assert_eq!(masked(SECRET, &text, chunk), expected, "{chunk}");
        }
    }

    #[test]
    fn no_report_shows_a_secret_whatever_splits_or_surrounds_it() {
        const SECRET: &str = "hünter2-tok3n";
        let noise: [&[u8]; 14] = [
            b"\x1b[01;31m",
            b"\x1b[m\x1b[K",
            b"\x1b]0;a title\x07",
            b"\x1b[\xff1m",
            b"\x1b",
            b"\x1b[",
            b"\0",
            b"\r",
            b"\x08",
            b"\x7f",
            "\u{85}".as_bytes(),
            b"\xff",
            b"\n",
            b"&\\",
        ];
        let (masker, mut random) = (masker(&[SECRET]), fastrand::Rng::with_seed(14));
        let shows = |bytes: &[u8]| plain(&String::from_utf8_lossy(bytes)).contains(SECRET);
        let mut revealing = 0;
        for _ in 0..3000 {
            let mut text = Vec::new();
            for character in format!("<{SECRET}>{SECRET}").chars() {
                let count = if random.u8(..5) == 0 { random.usize(1..4) } else { 0 };
                (0..count).for_each(|_| text.extend(*random.choice(&noise).unwrap()));
                text.extend(character.to_string().bytes());
            }
            let (mut stream, size) = (Stream::default(), random.usize(1..40));
            let mut masked =
                Vec::from_iter(text.chunks(size).flat_map(|it| stream.push(&masker, it)));
            masked.extend(stream.finish(&masker, b""));
            revealing += usize::from(shows(&text));
            assert!(!shows(&masked), "{}, by {size}", text.escape_ascii());
        }
        assert!(revealing > 500, "only {revealing} texts had a secret to mask");
    }

    #[test]
    fn the_colours_around_a_split_secret_stay() {
        let grepped = "\x1b[1mtoken=hun\x1b[01;31m\x1b[Kter\x1b[m\x1b[K2\x1b[0m\n";
        assert_eq!(masked("hunter2", grepped, 5), "\x1b[1mtoken=***\x1b[0m\n");
    }

    #[test]
    fn what_only_looks_like_an_escape_is_left_alone() {
        let text = r"&; &#; &#x110000; &#99999999999; &nbsp; \ud83d \ud83d\u0041 \u12 \q &amp \";
        assert_eq!(masked("absent", text, usize::MAX), text);
    }
}
