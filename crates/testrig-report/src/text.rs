//! Making text from steps safe and short enough to show.

/// Drops escape sequences, such as colours, and every control character but tab and newline.
pub fn plain(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_plain { text.into() } else { plain_pieces(text).collect() }
}

/// The parts of `text` that [`plain`] keeps, in order.
pub fn plain_pieces(text: &str) -> impl Iterator<Item = &str> {
    // Line by line, so that a sequence that never ends cannot swallow what follows.
    text.split_inclusive('\n').flat_map(|line| {
        let (content, end) = line.split_at(line.strip_suffix('\n').unwrap_or(line).len());
        let printable = anstream::adapter::strip_str(content);
        printable.flat_map(|piece| piece.split(|c: char| c != '\t' && c.is_control())).chain([end])
    })
}

/// [`plain`], cut to `max_bytes` with an ellipsis.
pub fn shorten(text: &str, max_bytes: usize) -> String {
    let mut text = plain(text);
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes));
        text.push('…');
    }
    text
}

/// [`shorten`], with each run of white space made one space.
pub fn one_line(text: &str, max_bytes: usize) -> String {
    shorten(text, max_bytes).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A length of time as people say it: `80ms`, `4.2s`, `3m 07s`, `2h 05m`.
pub fn duration(millis: u64) -> String {
    let seconds = millis / 1000;
    match seconds {
        0 => format!("{millis}ms"),
        1..60 => format!("{seconds}.{}s", millis % 1000 / 100),
        60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h {:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

/// `1 test`, `2 tests`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A case's name after those of the suites around it.
pub(crate) fn qualified(suite: &[String], name: &str) -> String {
    suite.iter().map(String::as_str).chain([name]).collect::<Vec<_>>().join(" › ")
}

pub(crate) fn timestamp(millis: u64) -> jiff::Timestamp {
    let millis = i64::try_from(millis).unwrap_or(i64::MAX);
    jiff::Timestamp::from_millisecond(millis).unwrap_or(jiff::Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_keeps_text_tabs_and_newlines_only() {
        for (raw, expected) in [
            ("\x1b[1;31mred\x1b[0m\tné\r\n", "red\tné\n"),
            ("\x1b[2J\x1b[Ha\0\x07\x08\x0c\x7f\u{9b}b", "ab"),
            ("\x1b]0;title\x07a\x1b]8;;file:///x\x1b\\link", "alink"),
            ("a\x1b]never ends\nb", "a\nb"),
        ] {
            assert_eq!(plain(raw), expected, "{raw:?}");
        }
    }

    #[test]
    fn shortening_ends_between_characters() {
        assert_eq!(shorten("ééé", 3), "é…");
        assert_eq!(shorten("\x1b[31mabc", 3), "abc");
        assert_eq!(one_line(" a\n\tb ", 80), "a b");
    }

    #[test]
    fn durations_use_the_two_largest_units() {
        let shown = [0, 999, 1000, 59_999, 187_000, 7_500_000].map(duration);
        assert_eq!(shown, ["0ms", "999ms", "1.0s", "59.9s", "3m 07s", "2h 05m"]);
    }
}
