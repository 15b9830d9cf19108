//! Medians, spreads, and the ratios that the targets are set in.

use std::ops::Div;

use crate::measure::Sample;

#[derive(Default)]
pub struct Report {
    cases: Vec<(String, &'static str, Vec<Sample>)>,
}

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

/// One figure, as each round gave it.
#[derive(Clone)]
pub struct Rounds(Vec<f64>);

impl Rounds {
    fn of(samples: &[Sample], figure: fn(&Sample) -> f64) -> Self {
        Self(samples.iter().map(figure).collect())
    }

    /// The lowest, the median and the highest.
    fn spread(mut self) -> Option<[f64; 3]> {
        self.0.sort_by(f64::total_cmp);
        Some([*self.0.first()?, self.0[self.0.len() / 2], *self.0.last()?])
    }

    fn median(self) -> f64 {
        self.spread().map_or(f64::NAN, |[_, median, _]| median)
    }

    /// The median alone, to divide figures from other rounds by.
    pub fn typical(self) -> Self {
        Self(Vec::from_iter(self.spread().map(|[_, median, _]| median)))
    }

    /// Whichever has the higher median.
    pub fn max(self, other: Self) -> Self {
        if self.clone().median() < other.clone().median() { other } else { self }
    }
}

/// Round by round, since a machine's speed drifts less within a round than between them.
impl Div for Rounds {
    type Output = Self;

    fn div(self, other: Self) -> Self {
        Self(self.0.iter().zip(other.0.iter().cycle()).map(|(ours, theirs)| ours / theirs).collect())
    }
}

fn short(figure: f64) -> String {
    match figure {
        1e6.. => format!("{:.2}M", figure / 1e6),
        1e4.. => format!("{:.0}k", figure / 1e3),
        _ => format!("{figure:.1}"),
    }
}

impl Report {
    pub fn add(&mut self, case: &str, unit: &'static str, sample: Sample) {
        match self.cases.iter_mut().find(|(name, ..)| name == case) {
            Some((.., samples)) => samples.push(sample),
            None => self.cases.push((case.to_owned(), unit, vec![sample])),
        }
    }

    /// Adds a figure that has no cost to go with it.
    pub fn note(&mut self, name: &str, unit: &'static str, value: f64) {
        eprintln!("{name}: {value:.2} {unit}");
        self.add(name, unit, Sample { value, ..Sample::default() });
    }

    pub fn values(&self, case: &str) -> Rounds {
        self.rounds(case, |sample| sample.value)
    }

    pub fn rounds(&self, case: &str, figure: fn(&Sample) -> f64) -> Rounds {
        let samples = self.cases.iter().find(|(name, ..)| name == case).map(|(.., samples)| &samples[..]);
        Rounds::of(samples.unwrap_or_default(), figure)
    }

    pub fn print_cases(&self) {
        println!(
            "| case | median | lowest to highest | CPU µs each: client + server | peak MiB |\n|---|---|---|---|---|"
        );
        for (case, unit, samples) in &self.cases {
            let Some(spread) = Rounds::of(samples, |sample| sample.value).spread() else { continue };
            let median = |figure| Rounds::of(samples, figure).median();
            let cost = match median(|sample| sample.peak_mib) {
                0.0 => " | ".to_owned(),
                peak => format!(
                    "{:.2} + {:.2} | {peak:.0}",
                    median(|sample| sample.client_micros),
                    median(|sample| sample.server_micros)
                ),
            };
            let (unit, scale) =
                if *unit == "µs" && spread[0] >= 2000.0 { ("ms", 1e3) } else { (*unit, 1.0) };
            let [low, middle, high] = spread.map(|value| short(value / scale));
            println!("| {case} | {middle} {unit} | {low} to {high} | {cost} |");
        }
    }
}

/// Passes over those that were not measured, and prints no table if none was.
pub fn print_targets(targets: impl IntoIterator<Item = (&'static str, Rounds, Target)>) {
    let measured: Vec<_> = targets
        .into_iter()
        .filter_map(|(path, rounds, target)| Some((path, rounds.spread()?, target)))
        .collect();
    if measured.is_empty() {
        return;
    }
    println!("| path | target | median | lowest to highest | met |\n|---|---|---|---|---|");
    for (path, [low, median, high], target) in measured {
        let (bound, met) = match target {
            Target::AtLeast(bound) => (format!("≥ {bound}"), median >= bound),
            Target::AtMost(bound) => (format!("≤ {bound}"), median <= bound),
        };
        let met = if met { "yes" } else { "**no**" };
        println!("| {path} | {bound} | {median:.2} | {low:.2} to {high:.2} | {met} |");
    }
    println!();
}
