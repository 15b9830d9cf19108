//! Medians, spreads, and the ratios that the targets are set in.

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

fn sorted(samples: &[Sample], figure: fn(&Sample) -> f64) -> Vec<f64> {
    let mut figures: Vec<_> = samples.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures
}

fn median(samples: &[Sample], figure: fn(&Sample) -> f64) -> f64 {
    sorted(samples, figure).get(samples.len() / 2).copied().unwrap_or(f64::NAN)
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

    pub fn median(&self, case: &str, figure: fn(&Sample) -> f64) -> f64 {
        self.cases
            .iter()
            .find(|(name, ..)| name == case)
            .map_or(f64::NAN, |(.., samples)| median(samples, figure))
    }

    pub fn print_cases(&self) {
        println!(
            "| case | median | lowest to highest | CPU µs each: client + server | peak MiB |\n|---|---|---|---|---|"
        );
        for (case, unit, samples) in &self.cases {
            let values = sorted(samples, |sample| sample.value);
            let cost = match median(samples, |sample| sample.peak_mib) {
                0.0 => " | ".to_owned(),
                peak => format!(
                    "{:.2} + {:.2} | {peak:.0}",
                    median(samples, |s| s.client_micros),
                    median(samples, |s| s.server_micros)
                ),
            };
            let (unit, scale) =
                if *unit == "µs" && values[0] >= 2000.0 { ("ms", 1e3) } else { (*unit, 1.0) };
            let [low, middle, high] =
                [0, values.len() / 2, values.len() - 1].map(|place| short(values[place] / scale));
            println!("| {case} | {middle} {unit} | {low} to {high} | {cost} |");
        }
    }
}

/// Passes over those that were not measured.
pub fn print_targets(targets: &[(&str, f64, Target)]) {
    println!("| path | target | measured | met |\n|---|---|---|---|");
    for (path, figure, target) in targets.iter().filter(|(_, figure, _)| figure.is_finite()) {
        let (bound, met) = match *target {
            Target::AtLeast(bound) => (format!("≥ {bound}"), *figure >= bound),
            Target::AtMost(bound) => (format!("≤ {bound}"), *figure <= bound),
        };
        println!("| {path} | {bound} | {figure:.2} | {} |", if met { "yes" } else { "**no**" });
    }
}
