//! Keeps secrets out of text.

mod escapes;
mod parts;

use std::collections::{HashMap, HashSet};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use escapes::{Syntax, Unescaped};
use parts::Pattern;
use testrig_report::text::one_line;

/// What is shown in place of a secret.
pub const MASK: &str = "***";
/// Shorter lines of a secret with several, such as `}`, would mask what gives nothing away.
const SHORTEST_LINE: usize = 4;
/// Of a message or a progress line, only the last 4 KiB are read, and then trimmed.
const SURELY_WHOLE: usize = 4000;
/// How much of a line stays in view once it is released, so that no escape is read from its middle.
const CONTEXT: usize = 256;
/// How far apart control sequences may have pushed the ends of a secret, in a line that goes on.
const CONTROLS_REACH: usize = 64 << 10;
const FILE_CHUNK: usize = 256 << 10;

/// Every secret that a run has met. Each step's output is masked for all of them.
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    patterns: HashSet<Pattern>,
    /// The patterns that `masker` does not have yet.
    fresh: Vec<Pattern>,
    masker: Arc<Masker>,
}

impl Secrets {
    /// From now on these values are masked, by every clone.
    pub fn learn<'a>(&self, values: impl IntoIterator<Item = &'a [u8]>) {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for pattern in values.into_iter().flat_map(patterns) {
            if known.patterns.insert(pattern.clone()) {
                known.fresh.push(pattern);
            }
        }
    }

    /// For the values learned so far; it does not learn later ones.
    pub fn masker(&self) -> Arc<Masker> {
        let Known { fresh, masker, .. } =
            &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if !fresh.is_empty() {
            *masker = Arc::new(masker.with(std::mem::take(fresh)));
        }
        masker.clone()
    }
}

/// A secret is masked line by line, so indenting it or changing its line ends does not reveal it.
/// Each line is also masked as JSON spells it, since that is how `TESTRIG_CONFIG` holds it.
fn patterns(value: &[u8]) -> Vec<Pattern> {
    let value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value);
    let mut lines = Vec::from_iter(value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii));
    if lines.iter().any(|line| !line.is_empty() && !parts::is_armour(line)) {
        lines.retain(|line| !parts::is_armour(line));
    }
    let longest = lines.iter().map(|line| line.len()).max().unwrap_or(0);
    lines.retain(|line| line.len() >= longest.clamp(1, SHORTEST_LINE));
    let mut patterns = Vec::new();
    for (number, &line) in (1..).zip(&lines) {
        let json = serde_json::Value::from(String::from_utf8_lossy(line)).to_string();
        let line = Arc::from(line);
        patterns.extend(Pattern::parts_of(&line, number == lines.len()));
        patterns.extend([line, json.as_bytes()[1..json.len() - 1].into()].map(Pattern::Whole));
    }
    patterns
}

/// Whether starts and ends of secrets are searched for too.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    Whole,
    Parts,
}

/// An automaton cannot be added to, and building one for all secrets at each new one would take
/// quadratic time. So there are several, each over twice the size of the next.
#[derive(Default)]
pub struct Masker {
    groups: Vec<Arc<Group>>,
    longest: usize,
    /// Whether some secret has a space in it.
    has_spaces: bool,
}

struct Group {
    patterns: Vec<Pattern>,
    bytes: usize,
    /// Absent if the patterns are too many to search for, so that no text is safe.
    finder: Option<AhoCorasick>,
}

impl Masker {
    /// Builds one new group, which takes in those that are not much larger.
    fn with(&self, mut patterns: Vec<Pattern>) -> Self {
        let longest = patterns.iter().map(|it| it.as_ref().len()).fold(self.longest, usize::max);
        let has_spaces = self.has_spaces || patterns.iter().any(|it| it.as_ref().contains(&b' '));
        let mut bytes: usize = patterns.iter().map(|it| it.as_ref().len()).sum();
        let mut groups = self.groups.clone();
        while let Some(smallest) = groups.pop_if(|last| last.bytes <= 2 * bytes) {
            patterns.extend_from_slice(&smallest.patterns);
            bytes += smallest.bytes;
        }
        let mut builder = AhoCorasick::builder();
        let finder = builder.kind(Some(AhoCorasickKind::ContiguousNFA)).build(&patterns).ok();
        groups.push(Arc::new(Group { patterns, bytes, finder }));
        Self { groups, longest, has_spaces }
    }

    /// Whether it knows no secret.
    pub fn is_empty(&self) -> bool {
        self.longest == 0
    }

    /// Whether `bytes` have a whole secret in them.
    pub fn finds(&self, bytes: &[u8]) -> bool {
        !self.ranges(bytes, Reach::Whole).is_empty()
    }

    /// The pieces of `bytes` that it would mask.
    pub(crate) fn found_in<'a>(&self, bytes: &'a [u8]) -> Vec<&'a [u8]> {
        self.ranges(bytes, Reach::Parts).into_iter().map(|range| &bytes[range]).collect()
    }

    /// `text`, with [`MASK`] in place of each secret.
    pub fn mask_text(&self, text: &str) -> String {
        let mask = |text: &str| {
            String::from_utf8_lossy(&Stream::default().finish(self, text.as_bytes())).into_owned()
        };
        let masked = mask(text);
        // Summaries show a message on one line, which would join a secret that was wrapped.
        let line = self.has_spaces.then(|| one_line(&masked, usize::MAX));
        let joined = line.filter(|line| *line != masked).map(|line| (mask(&line), line));
        joined.filter(|(again, line)| again != line).map_or(masked, |(again, _)| again)
    }

    /// Masks the end of a file. If it was cut, it may start in the middle of a secret.
    pub fn mask_end(&self, text: &str) -> String {
        let first_line = text.find('\n').unwrap_or(text.len());
        let hidden = if text.len() > SURELY_WHOLE { first_line.min(self.longest) } else { 0 };
        let rest = Stream { hidden, ..Stream::default() }.finish(self, text.as_bytes());
        let rest = String::from_utf8_lossy(&rest);
        let rest = if self.has_spaces { self.mask_text(&rest).into() } else { rest };
        format!("{}{rest}", if hidden > 0 { MASK } else { "" })
    }

    /// Copies a file of any size with its secrets masked, and returns whether it has any.
    pub fn mask_file(&self, mut from: impl Read, mut to: impl Write) -> io::Result<bool> {
        // What is held back is searched again with each chunk, so it must not be the larger part.
        let size = FILE_CHUNK.max(self.longest * escapes::GROWTH) as u64;
        let (mut stream, mut chunk) = (Stream::default(), Vec::new());
        while (&mut from).take(size).read_to_end(&mut chunk)? > 0 {
            to.write_all(&stream.push(self, &chunk))?;
            chunk.clear();
        }
        to.write_all(&stream.finish(self, &[]))?;
        Ok(stream.has_masked)
    }

    /// What to hide, in order, with overlapping secrets joined.
    fn ranges(&self, bytes: &[u8], reach: Reach) -> Vec<Range<usize>> {
        if self.is_empty() {
            return Vec::new();
        }
        let mut found = self.ranges_under_escapes(bytes, escapes::NESTING, reach);
        // Reports drop colour codes, which would join a secret that one has split.
        if escapes::may_have_controls(bytes) {
            let decoded = Unescaped::decoded(bytes);
            let text = String::from_utf8_lossy(&decoded.text);
            // The terminal ends a line at a carriage return, and with it any escape sequence.
            let by_rows =
                (text.contains('\x1b') && text.contains('\r')).then(|| text.replace('\r', "\n"));
            for shown in [&*text].into_iter().chain(by_rows.as_deref()).map(Unescaped::shown) {
                let inside = self.ranges_under_escapes(&shown.text, escapes::NESTING, reach);
                found.extend(inside.into_iter().map(|range| decoded.origin(shown.origin(range))));
            }
            found.sort_by_key(|range| range.end);
        }
        join_overlapping(found)
    }

    fn ranges_under_escapes(
        &self,
        bytes: &[u8],
        nesting: usize,
        reach: Reach,
    ) -> Vec<Range<usize>> {
        let mut found = Vec::from_iter(self.groups.iter().flat_map(|it| it.ranges(bytes, reach)));
        let syntaxes = Syntax::BOTH.into_iter().filter(|_| nesting > 0);
        for unescaped in syntaxes.filter_map(|syntax| syntax.unescape(bytes)) {
            let inside = self.ranges_under_escapes(&unescaped.text, nesting - 1, reach);
            found.extend(inside.into_iter().map(|range| unescaped.origin(range)));
        }
        found.sort_by_key(|range| range.end);
        join_overlapping(found)
    }
}

impl Group {
    /// In no order.
    fn ranges(&self, bytes: &[u8], reach: Reach) -> Vec<Range<usize>> {
        let Some(finder) = &self.finder else {
            return Vec::from_iter(std::iter::once(0..bytes.len()));
        };
        let (mut found, mut reached) = (Vec::<Range<usize>>::new(), HashMap::new());
        for find in finder.find_overlapping_iter(bytes) {
            let range = match &self.patterns[find.pattern().as_usize()] {
                Pattern::Whole(_) => find.range(),
                _ if reach == Reach::Whole => continue,
                part => {
                    let reached = reached.entry(find.pattern()).or_insert(0);
                    let range = part.grow(bytes, find.range(), *reached);
                    *reached = range.end.max(*reached);
                    range
                }
            };
            match found.last_mut().filter(|last| range.start < last.end && last.start < range.end) {
                Some(last) => *last = last.start.min(range.start)..last.end.max(range.end),
                None => found.push(range),
            }
        }
        found
    }
}

/// `found` must be in the order of its ends.
fn join_overlapping(found: impl IntoIterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut joined: Vec<Range<usize>> = Vec::new();
    for mut range in found {
        while let Some(overlapped) = joined.pop_if(|last| range.start < last.end) {
            range.start = range.start.min(overlapped.start);
        }
        joined.push(range);
    }
    joined
}

/// Masks text that arrives in pieces, holding back only what may be the start of a secret.
#[derive(Default)]
pub struct Stream {
    pending: Vec<u8>,
    /// How much of `pending` is released, or a mask already stands for.
    hidden: usize,
    has_masked: bool,
}

impl Stream {
    /// The next bytes, masked. What may be the start of a secret is kept for the next call.
    pub fn push(&mut self, masker: &Masker, bytes: &[u8]) -> Vec<u8> {
        self.pending.extend_from_slice(bytes);
        let has_controls = !masker.is_empty() && escapes::may_have_controls(&self.pending);
        let is_escaped = has_controls || !masker.is_empty() && escapes::may_be_in(&self.pending);
        let longest = masker.longest * if is_escaped { escapes::GROWTH } else { 1 };
        let longest = longest + if has_controls { CONTROLS_REACH } else { 0 };
        let earliest = self.pending.len().saturating_sub(longest.saturating_sub(1));
        match self.pending[earliest..].iter().rposition(|&byte| byte == b'\n') {
            Some(at) => self.release(masker, earliest + at + 1, 0),
            None if is_escaped => self.release(masker, earliest, earliest.min(CONTEXT)),
            None => self.release(masker, earliest, 0),
        }
    }

    /// The last bytes, masked, with all that was kept.
    pub fn finish(&mut self, masker: &Masker, bytes: &[u8]) -> Vec<u8> {
        self.pending.extend_from_slice(bytes);
        self.release(masker, self.pending.len(), 0)
    }

    /// No secret that starts before `end` can be waiting for more bytes. The last `kept` bytes
    /// before it stay, to be read again but not released again.
    fn release(&mut self, masker: &Masker, end: usize, kept: usize) -> Vec<u8> {
        let mut masked = Vec::with_capacity(end);
        let mut done = self.hidden;
        for range in
            masker.ranges(&self.pending, Reach::Parts).into_iter().take_while(|it| it.start < end)
        {
            if range.start >= done {
                masked.extend_from_slice(&self.pending[done..range.start]);
                masked.extend_from_slice(MASK.as_bytes());
                self.has_masked = true;
            }
            done = done.max(range.end);
        }
        masked.extend_from_slice(&self.pending[done.min(end)..end]);
        self.pending.drain(..end - kept);
        self.hidden = done.saturating_sub(end) + kept;
        masked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn masker(values: &[&str]) -> Arc<Masker> {
        let secrets = Secrets::default();
        secrets.learn(values.iter().map(|value| value.as_bytes()));
        secrets.masker()
    }

    #[test]
    fn the_result_is_the_same_however_the_text_is_split() {
        let masker = masker(&["hunter2\n", "ter2abc", "aaa", "x"]);
        let text = b"<hunter2abc> hunter aaaaaaaaaaaaaa\nxx hunter2";
        for size in 1..text.len() {
            let mut stream = Stream::default();
            let mut masked: Vec<u8> =
                text.chunks(size).flat_map(|chunk| stream.push(&masker, chunk)).collect();
            masked.extend(stream.finish(&masker, b""));
            assert_eq!(String::from_utf8_lossy(&masked), "<***> hunter ***\n****** ***", "{size}");
        }
    }

    #[test]
    fn secrets_that_overlap_are_joined_whenever_they_were_learned() {
        let secrets = Secrets::default();
        for value in ["a rather long secret", "retake", "g s"] {
            secrets.learn([value.as_bytes()]);
            secrets.masker();
        }
        let masker = secrets.masker();
        assert!(masker.groups.len() > 1);
        assert_eq!(masker.mask_text("retake a rather long secretake, g s"), "*** ***, ***");
    }

    #[test]
    fn a_new_secret_does_not_cost_a_search_for_all_to_be_built_again() {
        const COUNT: usize = 2000;
        let (secrets, mut built) = (Secrets::default(), 0);
        let value = |number| format!("secret-{number:04}");
        for number in 0..COUNT {
            secrets.learn([value(number).as_bytes()]);
            built += secrets.masker().groups.last().unwrap().patterns.len();
        }
        let masker = secrets.masker();
        assert!(built < 12 * COUNT && masker.groups.len() < 12, "{built} patterns were built");
        assert!((0..COUNT).all(|number| masker.mask_text(&value(number)) == MASK));
    }

    #[test]
    fn a_secret_that_was_cut_stays_hidden() {
        let (masker, filler) = (masker(&["hunter2"]), ".".repeat(SURELY_WHOLE));
        assert_eq!(masker.mask_end(&format!("er2 hunter2{filler}")), format!("***{filler}"));
        assert_eq!(masker.mask_end(&format!("er2\n{filler}")), format!("***\n{filler}"));
        assert_eq!(masker.mask_end("whole hunter2"), "whole ***");
    }

    #[test]
    fn a_secret_that_a_summary_or_the_terminal_would_join_is_masked() {
        let masker = masker(&["to be", "hunter2"]);
        assert_eq!(masker.mask_text("or\tnot to\n  be"), "or not ***");
        assert_eq!(masker.mask_text("or\tnot to be"), "or\tnot ***");
        assert_eq!(masker.mask_text("\x1b]0;\rhun\x01ter2"), "\x1b]0;\r***");
    }

    #[test]
    fn a_byte_order_mark_is_no_part_of_a_secret() {
        assert_eq!(masker(&["\u{feff}hunter2\r\n"]).mask_text("is hunter2"), "is ***");
    }

    #[test]
    fn a_whole_line_is_never_held_back() {
        assert_eq!(Stream::default().push(&masker(&["a long secret"]), b"ok\na lo"), b"ok\n");
    }

    #[test]
    fn a_secret_is_masked_when_indented_or_quoted_as_json() {
        let masker = masker(&["{\r\nfirst \"line\"\r\nsecond\r\n}", ""]);
        assert_eq!(masker.mask_text("{\n  first \\\"line\\\"\n  second\n}"), "{\n  ***\n  ***\n}");
    }
}
