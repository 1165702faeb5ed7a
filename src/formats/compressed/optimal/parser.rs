//! The cheapest way through one part of the content.
//!
//! At each position, the paths that reach it try their repeats and the candidates. A match that is worth its price
//! becomes a step, which joins the paths where it ends. A path is dropped once it costs clearly more than a step that
//! ends further on. So a few bytes into a long match none is left, and the parser jumps to the match's end.

use std::iter::successors;

use super::super::matches::{Match, SHORTEST_MATCH};
use super::candidates::{Finder, LOOKAHEAD};
use super::effort::Effort;
use super::index::Chain;
use super::paths::{Path, Paths};
use super::prices::{BIT, FIRST_REPEATS, Prices, Repeats, offset_value};

/// Candidates are sought while the cheapest path costs at most this much more than a step that ends further on.
const SEARCH_MARGIN: u32 = 2 * BIT;
/// Prices are set anew after this many searches.
const SEARCHES_PER_UPDATE: usize = 384;
/// A match may end this much sooner. It often runs into a changed word by chance, and whole words are cheaper to code.
const MOST_CUT: usize = 3;
const UNREACHED: u32 = u32::MAX / 2;

/// A way to code the part up to the end of a match. Step 0 is the empty start, and otherwise stands for none.
#[derive(Clone, Copy)]
struct Step {
    /// It includes the price of a run of no literals.
    cost: u32,
    /// The first is the distance of this match.
    repeats: Repeats,
    start: u32,
    end: u32,
    previous: u32,
    /// Another step that ends at the same position.
    rival: u32,
}

impl Step {
    fn to_match(self) -> Match {
        Match { start: self.start as usize, end: self.end as usize, distance: self.repeats[0] as usize }
    }
}

pub struct Parser<'a> {
    data: &'a [u8],
    start: usize,
    effort: Effort,
    finder: Finder<'a>,
    prices: Prices,
    /// The prices have learnt from the content up to here.
    learnt: usize,
    paths: Paths,
    steps: Vec<Step>,
    /// For each position of the part, the latest step that ends there.
    arrivals: Vec<u32>,
    /// For each position of the part, the least cost of a step that ends there or later.
    floor: Vec<u32>,
}

impl<'a> Parser<'a> {
    /// The part runs from `start` to the end of `data`.
    pub fn new(data: &'a [u8], start: usize, chains: &'a [Chain], effort: Effort, raw_literals: bool) -> Self {
        let (positions, repeats) = (data.len() - start + 1, FIRST_REPEATS);
        Self {
            data,
            start,
            effort,
            finder: Finder::new(data, chains),
            prices: Prices::new(raw_literals),
            learnt: start,
            paths: Paths::new(Path { cost: 0, repeats, step: 0, literals: 0, run_price: 0 }, effort.paths),
            steps: vec![Step { cost: 0, repeats, start: start as u32, end: start as u32, previous: 0, rival: 0 }],
            arrivals: vec![0; positions],
            floor: vec![UNREACHED; positions],
        }
    }

    pub fn run(mut self) -> Vec<Match> {
        let (mut position, mut searches, mut candidates) = (self.start, 0, Vec::new());
        while position < self.data.len() {
            if position > 0 && position + LOOKAHEAD <= self.data.len() {
                self.try_repeats(position);
                if self.paths[0].cost <= self.floor[position + 1 - self.start] + SEARCH_MARGIN {
                    self.try_candidates(position, &mut candidates);
                    searches += 1;
                    if searches % SEARCHES_PER_UPDATE == 0 {
                        self.learn();
                    }
                }
            }
            self.paths.add_literal(self.data[position], &self.prices);
            position = self.arrive(position + 1);
        }
        let steps = successors(Some(self.paths[0].step), |&step| Some(self.steps[step as usize].previous));
        let mut matches: Vec<_> =
            steps.take_while(|&step| step != 0).map(|step| self.steps[step as usize].to_match()).collect();
        matches.reverse();
        matches
    }

    /// Goes to the first position from this one that a path reaches, and returns it.
    #[inline(always)]
    fn arrive(&mut self, position: usize) -> usize {
        let mut place = position - self.start;
        // This is exact for as long as the loop runs, since the step that sets the floor ends the loop.
        let limit = self.floor[place] + self.effort.margin;
        self.paths.drop_above(limit);
        loop {
            let mut step = self.arrivals[place];
            while step != 0 {
                let Step { cost, repeats, rival, .. } = self.steps[step as usize];
                if cost <= limit {
                    self.paths.add(Path { cost, repeats, step, literals: 0, run_price: self.prices.run(0) });
                }
                step = rival;
            }
            if !self.paths.is_empty() {
                return self.start + place;
            }
            place += 1 + self.arrivals[place + 1..].iter().take_while(|&&step| step == 0).count();
        }
    }

    #[inline(always)]
    fn try_repeats(&mut self, position: usize) {
        for index in 0..self.paths.len() {
            let path = self.paths[index];
            for distance in path.repeats {
                // The first literal changes what a repeat costs. After that, to start one later gains nothing.
                if let Some(found) = self.finder.match_at(position, distance as usize, path.literals > 1) {
                    self.offer(path, found);
                }
            }
        }
    }

    fn try_candidates(&mut self, position: usize, candidates: &mut Vec<Match>) {
        let path = self.paths[0];
        let last = (path.literals == 0 && path.step != 0).then(|| self.steps[path.step as usize]);
        last.inspect(|last| self.finder.remember(last.to_match()));
        self.finder.find(position, self.effort.is_thorough, candidates);
        for &found in &*candidates {
            self.offer(path, found);
            if let Some(last) = last {
                self.offer_from_within(path, last, found);
            }
        }
    }

    /// Where `found` also covers the end of the `last` match, it may be cheaper to change over sooner.
    #[inline(always)]
    fn offer_from_within(&mut self, path: Path, last: Step, found: Match) {
        let last_start = last.start as usize;
        let sooner = found.extended_back(self.data, last_start + SHORTEST_MATCH);
        let price = |from: usize, to: usize| self.prices.length(to - from);
        let cost = (last.cost + price(last_start, sooner.start)).saturating_sub(price(last_start, found.start));
        if cost + price(sooner.start, found.end) < last.cost + price(found.start, found.end) {
            self.steps.push(Step { cost, end: sooner.start as u32, ..last });
            let path = Path { cost, step: self.steps.len() as u32 - 1, ..path };
            if !self.add_step(self.step(path, sooner), self.effort.margin) {
                self.steps.pop();
            }
        }
    }

    #[inline(always)]
    fn step(&self, path: Path, found: Match) -> Step {
        let (value, repeats) = offset_value(path.repeats, found.distance as u32, path.literals > 0);
        let cost =
            path.cost + self.prices.offset(value) + self.prices.length(found.end - found.start) + self.prices.run(0);
        Step { cost, repeats, start: found.start as u32, end: found.end as u32, previous: path.step, rival: 0 }
    }

    #[inline(always)]
    fn offer(&mut self, path: Path, found: Match) {
        let whole = self.step(path, found);
        if self.add_step(whole, self.effort.margin) && self.effort.is_thorough {
            let length = found.end - found.start;
            let before_length = whole.cost - self.prices.length(length);
            for cut in 1..(length - SHORTEST_MATCH).min(MOST_CUT) + 1 {
                let cost = before_length + self.prices.length(length - cut);
                if cost + BIT / 2 <= self.floor[found.end - cut - self.start] {
                    self.add_step(Step { cost, end: whole.end - cut as u32, ..whole }, 0);
                }
            }
        }
    }

    /// Returns false if the step is more than `margin` above the floor, or its rivals leave it no use.
    #[inline(always)]
    fn add_step(&mut self, new: Step, margin: u32) -> bool {
        let place = new.end as usize - self.start;
        if new.cost > self.floor[place] + margin {
            return false;
        }
        let (mut rival, mut cheaper) = (self.arrivals[place], 0);
        while rival != 0 {
            let step = &self.steps[rival as usize];
            cheaper += usize::from(step.cost <= new.cost);
            if step.cost <= new.cost && (step.repeats[..2] == new.repeats[..2] || cheaper >= self.effort.paths) {
                return false;
            }
            rival = step.rival;
        }
        let rival = std::mem::replace(&mut self.arrivals[place], self.steps.len() as u32);
        self.steps.push(Step { rival, ..new });
        let covered = self.floor[new.start as usize - self.start..=place].iter_mut().rev();
        covered.take_while(|floor| **floor > new.cost).for_each(|floor| *floor = new.cost);
        true
    }

    /// Updates the prices by what the cheapest path has chosen since the last time.
    fn learn(&mut self) {
        let mut step = self.steps[self.paths[0].step as usize];
        let learnt = self.learnt;
        self.learnt = learnt.max(step.end as usize);
        while step.end as usize > learnt {
            let (found, previous) = (step.to_match(), self.steps[step.previous as usize]);
            let run = found.start - previous.end as usize;
            let (value, _) = offset_value(previous.repeats, step.repeats[0], run > 0);
            self.prices.count_literals(&self.data[learnt.clamp(found.start - run, found.start)..found.start]);
            self.prices.count_sequence(run, found.end - found.start, value);
            step = previous;
        }
        self.prices.update();
    }
}
