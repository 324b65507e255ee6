//! Converts the detector's probability map to line quads. The model marks only a shrunken core of each line, so the
//! bounding rectangle of each connected component is expanded again.

use super::Quad;
use super::quad::Point2d;

const PIXEL_THRESHOLD: f32 = 0.3;
const MIN_MEAN_PROBABILITY: f32 = 0.5;
const MIN_SIDE_LENGTH: f32 = 3.0;
/// Each side of a rectangle moves outward by this ratio times area over perimeter.
const UNCLIP_RATIO: f32 = 1.6;
/// A rectangle whose height exceeds its width by this factor is vertical text, oriented top to bottom.
const VERTICAL_ASPECT_RATIO: f32 = 1.5;
const MAX_LINE_COUNT: usize = 1000;

/// Extracts the lines from a row-major probability map of `width` columns, in top-to-bottom order.
pub fn extract_line_quads(probabilities: &[f32], width: usize) -> Vec<Quad> {
    let height = probabilities.len() / width;
    let mut mask = vec![false; probabilities.len()];
    for index in (0..mask.len()).filter(|&index| probabilities[index] > PIXEL_THRESHOLD) {
        let (right, below) =
            (usize::from(index % width + 1 < width), if index + width < mask.len() { width } else { 0 });
        [0, right, below, right + below].into_iter().for_each(|offset| mask[index + offset] = true);
    }
    let (mut lines, mut start_index) = (Vec::new(), 0);
    while let Some(skipped) =
        mask[start_index..].iter().position(|is_set| *is_set).filter(|_| lines.len() < MAX_LINE_COUNT)
    {
        start_index += skipped;
        let core =
            find_min_area_rectangle(&compute_convex_hull(take_connected_component(&mut mask, width, start_index)));
        lines.extend(
            core.filter(|core| compute_mean_probability(core, probabilities, width) >= MIN_MEAN_PROBABILITY)
                .map(|core| core.unclip_to_quad(width, height)),
        );
    }
    lines
}

/// Clears the 8-connected component that contains `seed_index`, and returns the endpoints of its horizontal runs.
fn take_connected_component(mask: &mut [bool], width: usize, seed_index: usize) -> Vec<[i32; 2]> {
    let (mut run_endpoints, mut seeds) = (Vec::new(), vec![seed_index]);
    while let Some(seed) = seeds.pop() {
        if !mask[seed] {
            continue;
        }
        let (x, y) = (seed % width, seed / width);
        let row = &mut mask[y * width..][..width];
        let left = row[..x].iter().rposition(|is_set| !is_set).map_or(0, |gap| gap + 1);
        let end = row[x..].iter().position(|is_set| !is_set).map_or(width, |gap| x + gap);
        row[left..end].fill(false);
        run_endpoints.extend([left, end - 1].map(|x| [x as i32, y as i32]));
        for y in [y.wrapping_sub(1), y + 1].into_iter().filter(|y| *y < mask.len() / width) {
            seeds.extend(
                (y * width + left.saturating_sub(1)..y * width + width.min(end + 1)).filter(|index| mask[*index]),
            );
        }
    }
    run_endpoints
}

/// Returns the vertices of the convex hull in order, using Andrew's monotone chain.
fn compute_convex_hull(mut points: Vec<[i32; 2]>) -> Vec<Point2d> {
    points.sort_unstable();
    let build_chain = |points: &mut dyn Iterator<Item = &[i32; 2]>| {
        let mut chain: Vec<[i32; 2]> = Vec::new();
        for &c in points {
            while let [.., a, b] = chain[..]
                && (b[0] - a[0]) * (c[1] - a[1]) <= (b[1] - a[1]) * (c[0] - a[0])
            {
                chain.pop();
            }
            chain.push(c);
        }
        chain.pop();
        chain
    };
    let corners = [build_chain(&mut points.iter()), build_chain(&mut points.iter().rev())].concat();
    corners.into_iter().map(|corner| corner.map(|value| value as f32)).collect()
}

/// A rectangle, as its coordinate ranges along and across `direction`, which is within 45 degrees of horizontal.
struct RotatedRectangle {
    direction: Point2d,
    ranges: [[f32; 2]; 2],
}

fn project_point(direction: Point2d, [x, y]: Point2d) -> Point2d {
    [x * direction[0] + y * direction[1], y * direction[0] - x * direction[1]]
}

/// Tries each edge direction: the minimum-area rectangle is collinear with an edge of the hull.
fn find_min_area_rectangle(hull: &[Point2d]) -> Option<RotatedRectangle> {
    let enclose_along_edge = |(left, right): (&Point2d, &Point2d)| {
        let (x, y) = (right[0] - left[0], right[1] - left[1]);
        let (x, y) = if x.abs() >= y.abs() { (x, y) } else { (y, -x) };
        let direction = [x, y].map(|component| component * x.signum() / x.hypot(y).max(1.0));
        let project_hull = |axis: usize| hull.iter().map(move |corner| project_point(direction, *corner)[axis]);
        let ranges = [0, 1]
            .map(|axis| [project_hull(axis).fold(f32::MAX, f32::min), project_hull(axis).fold(f32::MIN, f32::max)]);
        RotatedRectangle { direction, ranges }
    };
    let compute_area = |rectangle: &RotatedRectangle| rectangle.side_lengths().iter().product::<f32>();
    let min_area_rectangle = hull
        .iter()
        .zip(hull.iter().cycle().skip(1))
        .map(enclose_along_edge)
        .min_by(|left, right| compute_area(left).total_cmp(&compute_area(right)));
    min_area_rectangle.filter(|rectangle| rectangle.side_lengths().iter().all(|side| *side >= MIN_SIDE_LENGTH))
}

fn compute_mean_probability(core: &RotatedRectangle, probabilities: &[f32], width: usize) -> f32 {
    let [left, top, right, bottom] = core.to_quad(0.0).bounds().map(|edge| edge.round() as usize);
    let (mut sum, mut count) = (0.0, 0);
    for (y, row) in probabilities.chunks(width).enumerate().take(bottom + 1).skip(top) {
        for (x, probability) in row.iter().enumerate().take(right + 1).skip(left) {
            let position = project_point(core.direction, [x as f32, y as f32]);
            if position
                .iter()
                .zip(core.ranges)
                .all(|(position, [low, high])| (low - 0.5..=high + 0.5).contains(position))
            {
                (sum, count) = (sum + probability, count + 1);
            }
        }
    }
    sum / count.max(1) as f32
}

impl RotatedRectangle {
    fn side_lengths(&self) -> [f32; 2] {
        self.ranges.map(|[low, high]| high - low)
    }

    fn to_quad(&self, margin: f32) -> Quad {
        let unproject = |point| project_point([self.direction[0], -self.direction[1]], point);
        let [length, height] = self.side_lengths().map(|side| side + 2.0 * margin);
        let origin = unproject(self.ranges.map(|[low, _]| low - margin));
        Quad { origin, width_vector: unproject([length, 0.0]), height_vector: unproject([0.0, height]) }
    }

    /// Expands the core to the full line, clamped to a map of `width` by `height` pixels.
    fn unclip_to_quad(&self, width: usize, height: usize) -> Quad {
        let [length, thickness] = self.side_lengths();
        let quad = self.to_quad(UNCLIP_RATIO * length * thickness / (2.0 * (length + thickness)));
        let [origin, right, below] = [(0.0, 0.0), (1.0, 0.0), (0.0, 1.0)].map(|(u, v)| {
            let [x, y] = quad.interpolate_point(u, v);
            [x.clamp(0.0, width as f32), y.clamp(0.0, height as f32)]
        });
        let subtract_points = |from: Point2d, to: Point2d| [to[0] - from[0], to[1] - from[1]];
        let line = Quad {
            origin,
            width_vector: subtract_points(origin, right),
            height_vector: subtract_points(origin, below),
        };
        if line.aspect_ratio() * VERTICAL_ASPECT_RATIO > 1.0 {
            line
        } else {
            Quad { origin: right, width_vector: line.height_vector, height_vector: subtract_points(right, origin) }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Draws a bar with these half extents, rotated by `angle`, at the center of a 200x200 map.
    fn draw_bar(half_extents: Point2d, angle: f32, probability: f32) -> Vec<f32> {
        let is_inside = |index: usize| {
            let [u, v] =
                project_point([angle.cos(), angle.sin()], [(index % 200) as f32 - 100.0, (index / 200) as f32 - 100.0]);
            u.abs() <= half_extents[0] && v.abs() <= half_extents[1]
        };
        (0..200 * 200).map(|index| if is_inside(index) { probability } else { 0.0 }).collect()
    }

    #[test]
    fn small_and_low_probability_components_are_rejected() {
        assert_eq!(extract_line_quads(&draw_bar([0.0, 0.0], 0.0, 0.9), 200), []);
        assert_eq!(extract_line_quads(&draw_bar([40.0, 5.0], 0.0, 0.4), 200), []);
    }

    #[test]
    fn vertical_line_is_oriented_top_to_bottom() {
        let [column] = extract_line_quads(&draw_bar([5.0, 40.0], 0.0, 0.9), 200)[..] else {
            panic!("one line is expected")
        };
        assert!(column.width_vector[1] > 80.0 && column.height_vector[0] < -10.0, "{column:?}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn rotated_bar_yields_one_quad_with_same_angle(length in 30f32..70.0, height in 3f32..9.0, angle in -0.7f32..0.7) {
            let lines = extract_line_quads(&draw_bar([length, height], angle, 0.9), 200);
            prop_assert_eq!(lines.len(), 1);
            prop_assert!((lines[0].width_vector[1].atan2(lines[0].width_vector[0]) - angle).abs() < 0.03);
            prop_assert!(lines[0].interpolate_point(0.5, 0.5).iter().all(|center| (center - 100.5).abs() < 1.0));
            prop_assert!((3.5 * height..6.5 * height).contains(&lines[0].height()));
        }
    }
}
