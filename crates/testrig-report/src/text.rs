//! Making text from steps safe and short enough to show.

/// Drops escape sequences, such as colours, and every control character but tab and newline.
pub fn plain(text: &str) -> String {
    // Line by line, so that a sequence that never ends cannot swallow what follows.
    let lines: Vec<String> = text.split('\n').map(plain_line).collect();
    lines.join("\n")
}

fn plain_line(line: &str) -> String {
    anstream::adapter::strip_str(line)
        .flat_map(str::chars)
        .filter(|&c| c == '\t' || !c.is_control())
        .collect()
}
