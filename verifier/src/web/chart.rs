//! A bar for each round, as inline SVG.

const WIDTH: f64 = 520.0;
const LEFT: f64 = 44.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 130.0;
/// A few rounds do not stretch to fill the chart.
const MIN_SLOTS: usize = 12;

pub struct Bar {
    pub round: u64,
    /// `None` for a round without a result.
    pub value: Option<f64>,
    pub class: &'static str,
}

/// `title` and `unit` are markup already.
pub fn render(title: &str, unit: &str, bars: &[Bar], target: Option<f64>) -> String {
    let highest = bars.iter().filter_map(|bar| bar.value).chain(target).fold(1.0, f64::max).ceil();
    let level = |value: f64| BOTTOM - value / highest * (BOTTOM - TOP);
    let step = (WIDTH - LEFT) / bars.len().max(MIN_SLOTS) as f64;
    let mut shapes = String::new();
    for value in [0.0, highest] {
        let (y, x) = (level(value), LEFT - 6.0);
        shapes += &format!(
            r#"<path class="grid" d="M{LEFT} {y}H{WIDTH}"/><text x="{x}" y="{y}" dy="4" text-anchor="end">{value}</text>"#
        );
    }
    for (index, Bar { round, value, class }) in bars.iter().enumerate() {
        let (x, width) = (LEFT + step * (index as f64 + 0.12), step * 0.76);
        let height = (BOTTOM - level(value.unwrap_or(highest))).max(1.0);
        let (class, label) = match value {
            Some(value) => (*class, format!("{} {unit}", (value * 10.0).round() / 10.0)),
            None => ("absent", "no result".to_owned()),
        };
        shapes += &format!(
            r#"<rect class="{class}" x="{x:.1}" y="{:.1}" width="{width:.1}" height="{height:.1}"><title>round {round}: {label}</title></rect>"#,
            BOTTOM - height
        );
        if index == 0 || index + 1 == bars.len() {
            shapes += &format!(r#"<text x="{:.1}" y="146" text-anchor="middle">{round}</text>"#, x + width / 2.0);
        }
    }
    if let Some(target) = target {
        shapes += &format!(r#"<path class="target" d="M{LEFT} {:.1}H{WIDTH}"/>"#, level(target));
    }
    format!(r#"<svg viewBox="0 0 540 152" role="img" aria-label="{title}">{shapes}</svg>"#)
}
