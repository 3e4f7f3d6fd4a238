//! Line plots on logarithmic axes, as SVG.

const LEFT: f64 = 48.0;
const RIGHT: f64 = 282.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 180.0;

/// Runs from one power of ten to another.
pub(super) struct Axis {
    unit: &'static str,
    lowest: i32,
    highest: i32,
}

pub(super) struct Series {
    /// Also its CSS class.
    pub name: &'static str,
    pub points: Vec<[f64; 2]>,
}

impl Axis {
    pub fn around(unit: &'static str, values: impl Iterator<Item = f64> + Clone) -> Self {
        let exponents = values.filter(|value| *value > 0.0).map(f64::log10);
        let lowest = exponents.clone().map(|exponent| exponent.floor() as i32).min().unwrap_or(0);
        let highest = exponents.map(|exponent| exponent.ceil() as i32).fold(lowest + 1, i32::max);
        Self { unit, lowest, highest }
    }

    fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        let share = (value.log10() - f64::from(self.lowest)) / f64::from(self.highest - self.lowest);
        from + (to - from) * share.max(0.0)
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (self.lowest..=self.highest).map(|exponent| 10f64.powi(exponent))
    }
}

/// `title` must already be escaped.
pub(super) fn plot(title: &str, across: &Axis, up: &Axis, series: impl Iterator<Item = Series>) -> String {
    let (x, y) = (|value| across.place(value, LEFT, RIGHT), |value| up.place(value, BOTTOM, TOP));
    let mut svg =
        format!(r#"<svg viewBox="0 0 300 216" role="img" aria-label="{title}: {} by {}">"#, up.unit, across.unit);
    for tick in across.ticks() {
        let (x, below) = (x(tick), BOTTOM + 15.0);
        svg += &format!(r#"<path class="rule" d="M{x:.1} {TOP}V{BOTTOM}"/>"#);
        svg += &format!(r#"<text x="{x:.1}" y="{below}" text-anchor="middle">{tick}</text>"#);
    }
    for tick in up.ticks() {
        let (y, beside) = (y(tick), LEFT - 5.0);
        svg += &format!(r#"<path class="rule" d="M{LEFT} {y:.1}H{RIGHT}"/>"#);
        svg += &format!(r#"<text x="{beside}" y="{y:.1}" dy="4" text-anchor="end">{tick}</text>"#);
    }
    let (centre, middle) = (LEFT.midpoint(RIGHT), TOP.midpoint(BOTTOM));
    svg += &format!(r#"<text x="{centre}" y="211" text-anchor="middle">{}</text>"#, across.unit);
    svg += &format!(r#"<text transform="translate(10 {middle}) rotate(-90)" text-anchor="middle">{}</text>"#, up.unit);
    for Series { name, points } in series {
        let line: String = points.iter().map(|&[size, value]| format!("{:.1},{:.1} ", x(size), y(value))).collect();
        svg += &format!(r#"<g class="series {name}"><polyline points="{line}"/>"#);
        for [size, value] in points {
            let tip = format!("{name}, {size} {}: {} {}", across.unit, (value * 100.0).round() / 100.0, up.unit);
            svg += &format!(r#"<circle cx="{:.1}" cy="{:.1}" r="2"><title>{tip}</title></circle>"#, x(size), y(value));
        }
        svg += "</g>";
    }
    svg + "</svg>"
}

pub(super) fn legend_entry(name: &str) -> String {
    format!(
        r#"<span><svg class="series {name}" width="30" height="10"><polyline points="0,5 30,5"/></svg> {name}</span>"#
    )
}
