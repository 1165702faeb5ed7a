//! The output that the README and the walk-through show is what the commands print.
//!
//! After a change to that output, `FATLINK_UPDATE_DOCS=1 cargo test --test suite docs::` rewrites the pages.

use std::fs;

use super::updates_docs;
use crate::support::{FATLINK, Run, Scratch, project, reference};

/// A compressed size may drift by this share before the page must be updated.
const TOLERANCE: f64 = 0.05;

#[test]
fn the_walk_through_shows_real_output() {
    check("docs/walk-through.md");
}

#[test]
fn the_readme_shows_real_output() {
    check("README.md");
}

fn check(name: &str) {
    let shown = fs::read_to_string(project(name)).unwrap();
    let real = with_real_output(&shown);
    if updates_docs() {
        return fs::write(project(name), real).unwrap();
    }
    let difference = shown.lines().zip(real.lines()).find(|(shown, real)| !are_alike(shown, real));
    assert!(
        difference.is_none() && shown.lines().count() == real.lines().count(),
        "{name} is out of date; run this test with FATLINK_UPDATE_DOCS=1. Shown and real: {difference:#?}"
    );
}

/// Runs the commands of the page's `console` blocks in order, beside the wheel, and puts each one's output below it.
fn with_real_output(page: &str) -> String {
    let scratch = Scratch::new();
    let wheels = reference("ftllm-wheel");
    scratch.command("sh").args(["-c", r#"cp "$0"/*.whl ."#]).arg(wheels).succeeds();
    let (mut text, mut in_block, mut commands) = (String::new(), false, 0);
    let mut lines = page.lines().peekable();
    while let Some(line) = lines.next() {
        text += &format!("{line}\n");
        in_block = if line.starts_with("```") { line == "```console" } else { in_block };
        let Some(command) = line.strip_prefix("$ ").filter(|_| in_block) else { continue };
        while lines.next_if(|line| !line.starts_with("$ ") && *line != "```").is_some() {}
        let script = format!("fatlink() {{ \"$0\" \"$@\"; }}\n{command} 2>&1");
        let outcome = scratch.command("bash").args(["-c", &script, FATLINK]).env("LC_ALL", "C").outcome();
        assert_eq!(outcome.code, Some(outcome.stdout.contains("error: ").into()), "{command}: {outcome:?}");
        text += &outcome.stdout;
        commands += 1;
    }
    assert!(commands > 0);
    text
}

/// Spacing and the length of bars do not count. Sizes and percentages may drift, and all other numbers must be equal.
fn are_alike(shown: &str, real: &str) -> bool {
    let (shown, real) = (fields(shown), fields(real));
    let is_close = |(shown, real): (&Field, &Field)| match (shown, real) {
        (Field::Text(shown), Field::Text(real)) => shown == real,
        (&Field::Measure { value: shown, step }, &Field::Measure { value: real, .. }) => {
            (shown - real).abs() <= shown * TOLERANCE + step
        }
        _ => false,
    };
    shown.len() == real.len() && shown.iter().zip(&real).all(is_close)
}

enum Field<'a> {
    Text(&'a str),
    /// `step` is the value of the last digit, by which rounding alone can change it.
    Measure {
        value: f64,
        step: f64,
    },
}

fn fields(line: &str) -> Vec<Field<'_>> {
    let mut parts = line.split([' ', ',', ';', '(', ')', '█']).filter(|part| !part.is_empty()).peekable();
    let mut fields = Vec::new();
    while let Some(part) = parts.next() {
        let unit = ["kB", "MB", "GB"].iter().zip([1e3, 1e6, 1e9]).find(|(name, _)| parts.peek() == Some(name));
        fields.push(match (part.parse::<f64>(), unit, part.strip_suffix('%').map(str::parse)) {
            (Ok(number), Some((_, bytes)), _) => {
                parts.next();
                Field::Measure { value: number * bytes, step: 0.1 * bytes }
            }
            (_, _, Some(Ok(value))) => Field::Measure { value, step: 1.0 },
            _ => Field::Text(part),
        });
    }
    fields
}

#[test]
fn only_harmless_variation_is_tolerated() {
    assert!(are_alike("a.so: 990.0 kB -> 2.3 MB  14%  ███", "a.so:  1.0 MB -> 2.4 MB 15% ████"));
    for real in ["1 file: 3.0 MB", "2 file: 2.3 MB", "1 wheel: 2.3 MB", "1 file: 2.3 kB", "1 file:"] {
        assert!(!are_alike("1 file: 2.3 MB", real), "{real}");
    }
}
