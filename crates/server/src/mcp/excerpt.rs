//! As much of a long output as a model should be given: its head and its tail. No I/O.

use std::collections::VecDeque;

/// In bytes, of each.
const KEPT: usize = 8000;

#[derive(Default)]
pub struct Excerpt {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    cut_bytes: usize,
    cut_lines: usize,
}

impl Excerpt {
    pub fn add(&mut self, bytes: &[u8]) {
        let (head, rest) = bytes.split_at(bytes.len().min(KEPT - self.head.len()));
        self.head.extend(head);
        self.tail.extend(rest);
        let surplus = self.tail.len().saturating_sub(KEPT);
        self.cut_bytes += surplus;
        self.cut_lines += self.tail.drain(..surplus).filter(|byte| *byte == b'\n').count();
    }

    /// On a line of its own.
    pub fn add_line(&mut self, text: &str) {
        if self.tail.back().or(self.head.last()).is_some_and(|last| *last != b'\n') {
            self.add(b"\n");
        }
        self.add(text.trim_end_matches('\n').as_bytes());
        self.add(b"\n");
    }

    /// `remedy` says how to get at what was cut.
    pub fn finish(self, remedy: &str) -> String {
        let mut head = self.head;
        let tail = Vec::from(self.tail);
        if self.cut_bytes == 0 {
            head.extend(tail);
            return String::from_utf8_lossy(&head).into_owned();
        }
        // Cut between lines if that loses little, and else between characters.
        let is_start = |byte: &u8| byte & 0xc0 != 0x80;
        let line_end =
            head.iter().rposition(|byte| *byte == b'\n').filter(|at| *at > KEPT / 2).map(|at| at + 1);
        let end = line_end.or(head.iter().rposition(is_start)).unwrap_or(0);
        let line_start =
            tail.iter().position(|byte| *byte == b'\n').filter(|at| *at < KEPT / 2).map(|at| at + 1);
        let start = line_start.or(tail.iter().position(is_start)).unwrap_or(0);
        let bytes = self.cut_bytes + head.len() - end + start;
        let lines = self.cut_lines + usize::from(line_start.is_some());
        let (head, tail) = (String::from_utf8_lossy(&head[..end]), String::from_utf8_lossy(&tail[start..]));
        format!(
            "{}\n[{bytes} bytes, in {lines} lines, are cut here; {remedy}]\n{tail}",
            head.trim_end_matches('\n')
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpt(text: &str, step: usize) -> String {
        let mut excerpt = Excerpt::default();
        text.as_bytes().chunks(step).for_each(|chunk| excerpt.add(chunk));
        excerpt.finish("sorry")
    }

    #[test]
    fn what_is_kept_and_what_is_said_to_be_cut_add_up() {
        let (short, long) = ("é".repeat(KEPT), "123456\n".repeat(10_000));
        for step in [1, 7, 100_000] {
            assert_eq!(excerpt(&short, step), short);
            assert!(!excerpt(&format!("a{short}{short}b"), step).contains('\u{fffd}'));
            let text = excerpt(&long, step);
            let lines = 10_000 - text.lines().filter(|line| *line == "123456").count();
            assert!(
                text.contains(&format!("\n[{} bytes, in {lines} lines, are cut here; sorry]\n", 7 * lines)),
                "{text}"
            );
        }
    }
}
