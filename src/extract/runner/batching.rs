//! Chooses which queued inputs share a batch. A batch always contains the oldest input, so no input starves.

/// Padding may cost up to `1 / PADDING_DIVISOR` of a full batch; beyond that, launching another batch is cheaper.
const PADDING_DIVISOR: usize = 4;

/// The height and width that an input occupies in a batch.
pub type ShapeBucket = [usize; 2];

/// Returns the cost of one input of this shape.
pub fn compute_cost([height, width]: ShapeBucket) -> usize {
    height * width
}

fn compute_union(left: ShapeBucket, right: ShapeBucket) -> ShapeBucket {
    [left[0].max(right[0]), left[1].max(right[1])]
}

/// Returns the indices of the inputs in the next batch, in ascending order. `shapes` lists the oldest input first.
///
/// The batch's padded cost is at most `max_cost`, unless the oldest input alone exceeds it.
pub fn select_batch(shapes: &[ShapeBucket], max_cost: usize) -> Vec<usize> {
    let Some(&oldest_shape) = shapes.first() else { return Vec::new() };
    let mut candidates: Vec<_> = (1..shapes.len()).collect();
    // Orders the candidates by the padding that each would need in a batch of two with the oldest input.
    candidates.sort_by_key(|&index| {
        2 * compute_cost(compute_union(oldest_shape, shapes[index])) - compute_cost(shapes[index])
    });
    let (mut selected, mut batch_shape, mut unpadded_cost) = (vec![0], oldest_shape, compute_cost(oldest_shape));
    for index in candidates {
        let union = compute_union(batch_shape, shapes[index]);
        let padded_cost = (selected.len() + 1) * compute_cost(union);
        let padding_cost = padded_cost - unpadded_cost - compute_cost(shapes[index]);
        if padded_cost <= max_cost && padding_cost <= max_cost / PADDING_DIVISOR {
            selected.push(index);
            (batch_shape, unpadded_cost) = (union, padded_cost - padding_cost);
        }
    }
    selected.sort_unstable();
    selected
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn shape_buckets_share_a_batch_only_if_padding_is_cheap() {
        let shapes = [[2, 20], [20, 2], [2, 20], [2, 18], [20, 2]];
        assert_eq!(select_batch(&shapes, 1_000), [0, 2, 3]);
        assert_eq!(select_batch(&shapes, 10_000), [0, 1, 2, 3, 4]);
        assert_eq!(select_batch(&shapes, 80), [0, 2]);
        assert_eq!(select_batch(&shapes, 1), [0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn batch_contains_oldest_input_and_respects_cost_limits(
            shapes in prop::collection::vec([1usize..12, 1usize..12], 1..40),
            max_cost in 1usize..2_000,
        ) {
            let selected = select_batch(&shapes, max_cost);
            let selected_shapes = || selected.iter().map(|&index| shapes[index]);
            let padded_cost = selected.len() * compute_cost(selected_shapes().fold([0, 0], compute_union));
            let padding_cost = padded_cost - selected_shapes().map(compute_cost).sum::<usize>();
            prop_assert!(selected[0] == 0 && selected.is_sorted_by(|left, right| left < right));
            prop_assert!(padded_cost <= max_cost || selected.len() == 1);
            prop_assert!(padding_cost <= max_cost / PADDING_DIVISOR);
        }
    }
}
